"""The columns of `adjust` and `auxiliary`. Each study uses its own, so none need agree on terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trialbridge.core import Floats, InputError, Ints, note
from trialbridge.data import limits
from trialbridge.data.check.encoded import arms_without
from trialbridge.data.check.plausibility import check_absurd, code_note
from trialbridge.data.findings import Findings
from trialbridge.data.harmonise.covariates import declared, encode, inferred
from trialbridge.data.harmonise.keys import HarmonisedTable
from trialbridge.data.options import Options
from trialbridge.data.studies import Covariate, Study

Ancillary = Mapping[str, tuple[Covariate, Floats]]
"""By name, the columns that a table has, encoded as covariates are."""
FEWEST_TO_MATCH = 20


def read_ancillary(part: HarmonisedTable, options: Options, findings: Findings) -> Ancillary:
    columns = {}
    for name in (name for name in options.ancillary_columns if name in part.columns):
        with findings.gathering():
            variable = options.variable(name)
            if (covariate := declared(name, variable)) == Covariate(name=name):
                covariate = inferred(name, [part], findings.notes)
            values = encode(part, covariate, variable, fitting=True)
            if covariate.levels is None:
                check_absurd(by_study := part.by_study(values), name, variable)
                findings.notes += code_note(by_study, name, variable)
            columns[name] = covariate, values
    return columns


def check_somewhere(parts: Sequence[HarmonisedTable], options: Options, findings: Findings) -> None:
    """A column that no table has is more likely misspelt than unmeasured."""
    for option, names in options.ancillary.items():
        for name in names:
            if not any(name in part.columns or name in part.failed for part in parts):
                cause = parts[0].table.lacks(name) if parts else "It needs patients' rows."
                findings.problems.append(f"{option} lists '{name}', which no study has. {cause}")


def with_ancillary(study: Study, columns: Ancillary, rows: Ints, options: Options) -> Study:
    """`rows` are the study's, in its table."""
    blocks: dict[str, Any] = {}
    notes = list(study.notes)
    for option, names in options.ancillary.items():
        terms, lacking = [], []
        for name in sorted(names):
            if name not in columns or np.isnan(values := columns[name][1][rows]).all():
                lacking.append(name)
            # Adjusting for it would confound it with the arm.
            elif option == "adjust" and (arms := arms_without(study, values)):
                notes.append(note("one_sided_covariate", [study.name], column=name, arms=arms))
            else:
                _check_not_outcome(study, values, name, option)
                lost = np.isnan(study.y)
                if option == "adjust" and lost.any() and (np.isnan(values) == lost).all():
                    notes.append(note("adjust_lost_too", [study.name], column=name))
                terms += _varying_terms(columns[name][0], values)
        if lacking:
            notes.append(note("lacks_ancillary", [study.name], option=option, columns=lacking))
        way_out = "Use fewer columns or levels."
        limits.check_limit(len(terms), limits.TERMS, f"{option} has", "terms", way_out)
        blocks[option] = np.column_stack(terms) if terms else None
    return replace(study, notes=tuple(notes), **blocks)


def _varying_terms(covariate: Covariate, values: Floats) -> list[Floats]:
    """The reference is the first level that the study has."""
    terms = [term for term in covariate.columns(values).T if np.nanmax(term) > np.nanmin(term)]
    return terms[1:] if covariate.levels and np.nanmin(values) > 0 else terms


def _check_not_outcome(study: Study, values: Floats, name: str, option: str) -> None:
    """A copy with its gaps filled, as by LOCF, would pass those fillings off as observations."""
    both = ~np.isnan(values + study.y)
    ours, y = values[both], study.y[both]
    # Few values, or a rare event, can agree by chance.
    enough = (
        len(y) and min(np.count_nonzero(v != np.median(v)) for v in (ours, y)) >= FEWEST_TO_MATCH
    )
    if enough and abs(np.corrcoef(ours, y)[0, 1]) > 1 - 1e-9:
        raise InputError(
            f"In study '{study.name}', '{name}' repeats the outcome wherever both are known. Take "
            f"it out of {option}, or check which visit it comes from."
        )
