"""New patients with outcomes, read and checked as the model's own were."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from trialbridge.core import InputError, Note, note, suggest
from trialbridge.core.arrays import fillable
from trialbridge.core.text import significant
from trialbridge.data.canonical import in_content_order
from trialbridge.data.findings import Findings
from trialbridge.data.harmonise.gathering import Sources, read_sources
from trialbridge.data.labels import fold
from trialbridge.data.load import Loaded, load_sources
from trialbridge.data.sources import Data, Published, as_tables
from trialbridge.data.studies import Study
from trialbridge.outcomes.base import OutcomeType
from trialbridge.prediction.disclosure import protect
from trialbridge.prediction.equation.predict import extrapolated
from trialbridge.prediction.equation.record import Equation
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.updating.record import Columns

OPTIONS = (
    "study", "arm", "outcome", "event", "time", "censored", "exposure", "id", "registries",
    "better", "min_cell", "level", "seed", "title", "about",
)  # fmt: skip
"""Those of `develop` that describe a table or a report. The model settles the others."""
UNNAMED = "New data"
# Of a study's patients.
MANY = 0.1
# To judge that share by.
ENOUGH = 5000
FEWEST_TOLD = 20


@dataclass(frozen=True)
class NewRows:
    options: DevelopOptions
    loaded: Loaded
    studies: list[Study]
    """On the model's treatments, in arms that are large enough, and in content order."""
    notes: list[Note]
    """On the studies that were left out whole. The others hold their own."""


def new_rows(model: Equation, tables: Any, given: Mapping[str, Any], where: str) -> NewRows:
    """`where` opens a message about the `given` options."""
    tables = as_tables(tables)
    if any(isinstance(table, Published) for table in tables):
        raise InputError(f"{where} needs patients' rows, which a published table does not have.")
    options, findings = options_for(model, given, where), Findings()
    sources = read_sources(tables, None, options, (), findings)
    if "study" not in given and sources.complete:
        sources = _each_named(sources, tables, options, findings)
    if "id" not in given and not all(part.table.has_id for part in sources.parts):
        options = options.model_copy(update={"id": None})
    for name in model.encoding.names:
        if sources.parts and not any(name in part.columns for part in sources.parts):
            way_out = " If it was not measured, add it as an empty column."
            sources.parts[0].require(name, findings, way_out)
    loaded = load_sources(sources, options, findings, lacking="allow", partial=True)
    names = [study.name for study in loaded.studies]
    for name in options.registries if "registries" in given else ():
        if fold(name) not in map(fold, [*names, *model.studies]):
            hint = suggest(name, names)
            raise InputError(f"registries names '{name}', which is not among the studies. {hint}")
    studies, notes = [], []
    for study in loaded.studies:
        known, remarks = _on_known_treatments(model, study)
        protected = protect([known] if len(known.y) else [], options)
        notes += protected.notes if protected.studies else [*remarks, *protected.notes]
        for kept in protected.studies:
            ordered = in_content_order(kept, model.encoding)
            said = [one for one in kept.notes if one.code != "lacks_covariates"]
            studies.append(replace(ordered, notes=(*said, *remarks, *_doubts(model, ordered))))
    if not studies:
        raise InputError("\n".join(["No patient is left.", *map(str, notes)]))
    return NewRows(options.worded(loaded.captions), loaded, studies, notes)


def options_for(model: Equation, given: Mapping[str, Any], where: str) -> DevelopOptions:
    """Those under which a table is read into the model's own terms and outcome."""
    for key in given:
        if key not in OPTIONS:
            hint = suggest(key, OPTIONS)
            if key in ("cluster", "rename", "recode", "keep", "drop", "missing", "multiply"):
                hint = f"It is a key of a table: tb.Data(table, {key}=...), or [[data]]."
            raise InputError(f"{where}: '{key}' is not an option here. {hint}")
    own = {
        "control": model.treatments[0],
        "covariates": model.encoding.names,
        "outcome_type": model.outcome_type,
        "outcome_levels": model.levels,
        "registries": model.settings.get("registries", []),
        **model.model_dump(include={"outcome", "event", "exposure", "id", "better", "level"}),
        **(model.timing.model_dump(include={"time", "horizon"}) if model.timing else {}),
        **(model.columns or Columns()).model_dump(),
    }
    if "event" in given:  # The other statuses are then coded anew too.
        own["censored"] = None
    if model.exposure and not given.get("exposure", True):
        raise InputError(f"{where}: the model's rates are per '{model.exposure}', so it is needed.")
    if given.get("exposure") and model.typed_outcome.per_exposure and not model.exposure:
        raise InputError(
            f"{where}: the model predicts a count per patient, over the period that its studies "
            "had, so it takes no exposure."
        )
    forms = {c.name: c.model_dump(exclude={"name"}) for c in model.encoding.covariates}
    roles = {own[k]: given.get(k, own[k]) for k in ("outcome", "time", "exposure") if own.get(k)}
    variables = {
        new: forms.get(old, {})
        | (model.ranges[old].model_dump(include={"min", "max"}) if old in model.ranges else {})
        | (model.wording[old].model_dump() if old in model.wording else {})
        for old, new in ({name: name for name in forms} | roles).items()
        if isinstance(new, str)
    }
    return DevelopOptions.parse({**own, "variables": variables, **given}, where)


def _each_named(
    sources: Sources, tables: Sequence[Any], options: DevelopOptions, findings: Findings
) -> Sources:
    """A table without the column of studies is one, named after its file."""
    named = []
    for number, (table, (part, keys)) in enumerate(zip(tables, sources.studies, strict=True), 1):
        if keys.study is None and options.study not in {*part.columns, *part.failed}:
            source = table.table if isinstance(table, Data) else table
            name = UNNAMED if len(tables) == 1 else f"{UNNAMED} {number}"
            name = Path(source).stem if isinstance(source, str | os.PathLike) else name
            findings.notes.append(note("taken_as_one_study", [name], column=options.study))
            part, keys = replace(part, study=name), keys.model_copy(update={"study": name})
        named.append((part, keys))
    return replace(sources, studies=named)


def _on_known_treatments(model: Equation, study: Study) -> tuple[Study, list[Note]]:
    """With those spelt as the model spells them."""
    spelt = {fold(name): name for name in model.treatments}
    known = np.array([fold(arm) in spelt for arm in study.arms])
    study = replace(study, arms=tuple(spelt.get(fold(arm), arm) for arm in study.arms))
    if known.all():
        return study, []
    arms = np.compress(~known, study.arms).tolist()
    said = note("unknown_arms", [study.name], doubt=True, arms=arms, known=model.treatments)
    return study.after("On the model's treatments", known[study.arm]), [said]


def _doubts(model: Equation, study: Study) -> Iterator[Note]:
    """Shares are in twentieths, so that they count no few patients."""
    own, seen = [study.name], ~np.isnan(study.y)
    if (lost := 1 - seen.mean()) > MANY:
        yield note("new_outcomes_missing", own, doubt=True, share=round(20 * lost) / 20)
    elif lost:
        yield note("dropout_omitted", own)
    study = study.take(seen)
    if lacks := np.compress(np.isnan(study.x).all(axis=0), model.encoding.names).tolist():
        yield note("new_covariates_lacking", own, doubt=True, columns=lacks)
    if some := np.compress(fillable(study.x).any(axis=0), model.encoding.names).tolist():
        yield note("new_covariates_filled", own, columns=some)
    study = study.take(np.arange(0, len(study.y), 1 + len(study.y) // ENOUGH))
    place = [model.treatments.index(a) if a in model.treatments else 0 for a in study.arms]
    received, beyond = (np.arange(len(study.y)), np.take(place, study.arm)), []
    for j, name in enumerate(model.encoding.names):
        alone = np.where(np.arange(study.x.shape[1]) == j, study.x, np.nan)
        numbers = {name: study.behind_bands[name]} if name in study.behind_bands else {}
        if extrapolated(model, alone, numbers)[received].mean() > MANY:
            beyond.append(name)
    if beyond:
        yield note("new_patients_beyond", own, doubt=True, columns=beyond, share=MANY)


def fingerprint(study: Study, outcome: OutcomeType) -> str:
    """Of a few totals. One of the rows themselves would confirm a guess at everyone's outcomes."""
    seen = study.take(~np.isnan(study.y))
    rare = any(cell.sum() < FEWEST_TOLD for cell in outcome.cells(seen.y).values())
    totals = len(seen.y), np.nansum(seen.x), 0 if rare else seen.y.sum()
    return hashlib.sha256(" ".join(significant(total, 7) for total in totals).encode()).hexdigest()[
        :8
    ]
