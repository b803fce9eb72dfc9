"""The one encoding that all tables share, and each table's columns in it."""

from collections.abc import Mapping

import numpy as np

from trialbridge.core import Floats, InputError, listing
from trialbridge.data import limits
from trialbridge.data.findings import Findings
from trialbridge.data.harmonise.covariates import declared, encode, inferred
from trialbridge.data.harmonise.gathering import Sources
from trialbridge.data.harmonise.keys import HarmonisedTable
from trialbridge.data.labels import fold
from trialbridge.data.options import Options, Variable
from trialbridge.data.published.baseline import levels_named
from trialbridge.data.read.columns import as_text
from trialbridge.data.read.numerals import kind_of
from trialbridge.data.studies import Covariate, Encoding


def choose_encoding(
    sources: Sources, options: Options, partial: bool, findings: Findings
) -> Encoding:
    covariates = []
    for name in sources.covariates:
        covariate = declared(name, options.variable(name))
        parts = [part for part in sources.parts if name in part.columns]
        if covariate == Covariate(name=name):
            try:
                printed = levels_named(name, sources.published)
                if not parts and not {fold(level) for level in printed} <= {"0", "1"}:
                    if partial or len(printed) < 2:
                        raise InputError(
                            f"'{name}' has shares for {listing(printed, 6)}, but no patients' rows "
                            f"show all its levels. Declare variables.{name}.levels."
                        )
                    covariate = Covariate(name=name, levels=sorted(printed, key=fold))
                elif not partial:
                    covariate = inferred(name, parts, findings.notes)
                elif texts := [part for part in parts if kind_of(part.columns[name]) == "text"]:
                    raise InputError(
                        f"{texts[0].subject(name)} is text, with "
                        f"{listing(as_text(texts[0].columns[name]).counts, 6)}. Every site must "
                        f"use the same categories, so declare variables.{name}.levels."
                    )
            except InputError as error:
                findings.problems.append(str(error))
                findings.unusable.add(name)
        covariates.append(covariate)
    encoding = Encoding(covariates=covariates)
    way_out = "Use fewer covariates or levels."
    limits.check_limit(len(encoding.terms), limits.TERMS, "The model has", "terms", way_out)
    return encoding


def encoded_columns(
    part: HarmonisedTable,
    encoding: Encoding,
    variables: Mapping[str, Variable],
    findings: Findings,
    *,
    fitting: bool = True,
) -> list[Floats]:
    """A column for each covariate: NaN where the table lacks it, or it has a problem."""
    findings.unusable |= part.failed
    columns = []
    for covariate in encoding.covariates:
        name, values = covariate.name, np.broadcast_to(np.nan, len(part.ids))
        if name not in part.columns:
            findings.absences.setdefault(name, []).append(part.table.lacks(name))
        elif name not in findings.unusable or covariate.levels is not None:
            try:
                values = encode(part, covariate, variables.get(name, Variable()), fitting=fitting)
            except InputError as error:
                findings.problems.append(str(error))
                findings.unusable.add(name)
        columns.append(values)
    return columns
