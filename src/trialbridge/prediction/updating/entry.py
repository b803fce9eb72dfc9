"""What `Model.validate` takes: rows, or the scores that sites made of theirs."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from trialbridge.core import InputError
from trialbridge.core.parallel import on_one_thread
from trialbridge.core.stored import read_stored
from trialbridge.data.findings import Findings
from trialbridge.data.sources import as_tables, is_json
from trialbridge.prediction.equation.record import Equation
from trialbridge.prediction.updating.result import ModelValidation, from_scores, validated
from trialbridge.prediction.updating.rows import new_rows, options_for
from trialbridge.prediction.updating.scoring import ScoredStudy


def validate(model: Equation, studies: Any, given: Mapping[str, Any]) -> ModelValidation:
    tables = as_tables(studies)
    files = [one for one in tables if is_json(one)]
    if not files:
        return on_one_thread(partial(validated, model), new_rows(model, tables, given, "validate"))
    if len(files) < len(tables):
        raise InputError("Give either tables of patients or sites' scores, not both.")
    if "registries" in given:
        raise InputError("validate: each site's scores already say whether it was randomised.")
    scored, findings = [read_stored(file, ScoredStudy) for file in files], Findings()
    for file in files:
        findings.record_input(file)
    result = from_scores(model, scored, options_for(model, given, "validate"))
    return replace(result, inputs=findings.inputs())
