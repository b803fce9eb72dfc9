"""Whether a summary of these rows could single a patient out. Its messages stay at the site."""

from collections.abc import Collection, Iterable, Iterator
from itertools import combinations, pairwise

import numpy as np

from trialbridge.core import Bools, Floats, InputError, Ints, count, series, significant, two_valued
from trialbridge.data.description.follow_up import counted
from trialbridge.data.dominance import dominant, heaviest, is_scale, stands_apart
from trialbridge.data.findings import Findings
from trialbridge.data.labels import label
from trialbridge.data.options import Options
from trialbridge.data.studies import Covariate, Encoding, Population, Study
from trialbridge.outcomes.base import OutcomeType

# No message offers to remove patients: that biases the answer, and two exports would then differ
# by exactly those patients.
LAST_RESORT = "Where the custodian accepts the risk, a lower min_cell lets fewer patients show."
PATIENTS_A_PARAMETER = 3


def is_small(counts: Ints, min_cell: int) -> Bools:
    return (counts > 0) & (counts < min_cell)


def review(
    exported: Iterable[tuple[Study | Population, int]], encoding: Encoding, options: Options
) -> list[str]:
    """Stop, naming every problem; or list the small counts that the custodian should approve.

    `exported` holds each set of rows that a file describes, with its model's parameters.
    """
    findings, listed = Findings(), []
    for rows, parameters in exported:
        with findings.gathering():
            check_disclosure(rows, encoding, options, parameters)
        listed += small_two_way_counts(rows, encoding, options)
        listed += small_intervals(rows, options) if isinstance(rows, Study) else []
    if findings.problems:
        findings.problems.append(LAST_RESORT)
    findings.stop_if_any()
    return list(dict.fromkeys(listed))


def check_disclosure(
    study: Study | Population, encoding: Encoding, options: Options, parameters: int = 0
) -> None:
    """Call it on the rows that are summarised, before imputing. `parameters` counts the model's."""
    if problems := refusals(study, encoding, options, parameters):
        raise InputError("\n".join(problems))


def refusals(
    study: Study | Population,
    encoding: Encoding,
    options: Options,
    parameters: int = 0,
    *,
    blind: bool = False,
) -> list[str]:
    """Where too few patients fill a cell or dominate a variable, or the model gives rows back.

    If `blind`, no arm's number of events is told.
    """
    problems, min_cell = [], options.min_cell
    for where, x, y in _groups(study):
        if 0 < len(x) < min_cell:
            way_out = "Widen it." if y is None else "Merge it with another arm."
            problems.append(f"{where} has {count(len(x), 'patient')}. {way_out}")
            continue
        of_outcome = [] if y is None else list(_outcome_cells(y, options.outcome_type))
        for cell, rows, way_out in [*_cells(x, encoding), *of_outcome]:
            if 0 < (size := int(rows.sum())) < min_cell:
                who = f"{where} has {count(size, 'patient')}"
                if blind and isinstance(study, Study) and any(cell == c for c, *_ in of_outcome):
                    who = f"An arm of study '{study.name}' has a few patients"
                problems.append(
                    f"{who} with {cell}, under the least that may be exported ({min_cell}). "
                    + way_out
                )
    problems += dominated(study, encoding, options, exported=True)
    if min_cell > 1 and not problems:  # Or else a lone category would be named twice.
        problems += apart(study, encoding)
    if isinstance(study, Study):
        where, n = f"Study '{study.name}'", int(np.isfinite(study.y).sum())
    else:
        where, n = "The target", len(study.x)
    if PATIENTS_A_PARAMETER * parameters > n:
        widest = max(encoding.covariates, key=lambda covariate: len(covariate.terms))
        merge = f", or use fewer terms for '{widest.name}'" if len(widest.terms) > 1 else ""
        problems.append(
            f"{where} has {count(parameters, 'parameter')} for {count(n, 'patient')}; at most a "
            f"third as many may be exported. Use fewer covariates{merge}."
        )
    return list(dict.fromkeys(problems))


def parameters(study: Study, encoding: Encoding) -> int:
    """Of a regression in each arm. What is constant there, or absent, takes none."""
    total = 0
    for arm in np.unique(study.arm):
        total += 1
        for covariate, values in zip(encoding.covariates, study.x[study.arm == arm].T, strict=True):
            seen = values[~np.isnan(values)]
            if len(seen) and np.ptp(seen):
                total += len(np.unique(seen)) - 1 if covariate.levels else len(covariate.terms)
    return total


def reveals(covariate: Covariate, values: Floats, arms: Collection[Bools], min_cell: int) -> bool:
    """Whether this one covariate has a small cell or is dominated, in an arm or over them all."""
    alone = Encoding(covariates=[covariate])
    for rows in [*arms, np.any(list(arms), axis=0)] if arms else ():
        x = values[rows, None]
        if any(0 < cell.sum() < min_cell for _, cell, _ in _cells(x, alone)):
            return True
        if any(dominant(term, min_cell) for _, term, _ in _numbers(x, alone, True)):
            return True
    return False


def dominated(
    rows: Study | Population, encoding: Encoding, options: Options, *, exported: bool = False
) -> list[str]:
    """A sentence, with its way out, for each variable that under `min_cell` patients dominate.

    Results on one machine describe covariates only over a whole study, and show small counts of
    categories, and so of a scale's points. An `exported` summary is held to more.
    """
    groups, min_cell = list(_groups(rows)), options.min_cell
    if isinstance(rows, Study):
        groups.append((f"Study '{rows.name}'", rows.x, rows.y))
    weights = rows.weights if isinstance(rows, Population) else None
    by_variable: dict[str, list[str]] = {}
    for position, (where, x, y) in enumerate(groups, 1):
        whole = position == len(groups)
        variables = list(_numbers(x, encoding, exported)) if exported or whole else []
        if y is not None and options.outcome_type.is_number:
            variables.append(("the outcome", y, _OTHER_OUTCOME))
        for name, values, way_out in variables:
            if (whole and name in by_variable) or not (exported or _shown(values, min_cell)):
                continue
            if few := dominant(values, min_cell, weights):
                by_variable.setdefault(name, []).append(
                    f"{where}: nearly all the variation in {name} comes from "
                    f"{count(few, 'patient')}, whose values would follow from its mean and SD. "
                    + way_out
                )
    problems = [sentence for sentences in by_variable.values() for sentence in sentences]
    if isinstance(rows, Study):
        problems += _totals(rows, options, exported and "the outcome" not in by_variable)
    if weights is not None and (few := heaviest(weights, min_cell)):
        problems.append(
            f"The target: nearly all the weight is that of {count(few, 'person', 'people')}, whose "
            "values would follow from its means. Check the weights, or trim them."
        )
    return problems


_OTHER_OUTCOME = "Cap or transform the outcome in every study, merge arms, or use another outcome."


def _totals(study: Study, options: Options, events_too: bool) -> Iterator[str]:
    """A count's totals, where one patient's own would be nearly all of them."""
    for where, y, exposure in _counts(study, options):
        if options.min_cell > 1 and events_too and y.sum() > 1 and heaviest(y, 2):
            yield f"{where}: nearly all the events are one patient's. {_OTHER_OUTCOME}"
        if len(y) >= options.min_cell and (few := heaviest(exposure, options.min_cell)):
            yield (
                f"{where}: nearly all the exposure is that of {count(few, 'patient')}, which would "
                "follow from the total. Check its units, or count events over one period in all."
            )


def _counts(study: Study, options: Options) -> Iterator[tuple[str, Floats, Floats]]:
    """Each arm's known counts and exposures; nothing for another type of outcome."""
    if options.outcome_type.per_exposure and study.exposure is not None:
        for position, arm in enumerate(study.arms):
            rows = (study.arm == position) & ~np.isnan(study.y)
            yield f"Study '{study.name}', arm '{arm}'", study.y[rows], study.exposure[rows]


def _shown(values: Floats, min_cell: int) -> bool:
    """Whether results on one machine would say more of these values than a count of categories."""
    return int(np.count_nonzero(~np.isnan(values))) >= min_cell and not is_scale(values)


def _numbers(x: Floats, encoding: Encoding, exported: bool) -> Iterator[tuple[str, Floats, str]]:
    """Each term that is a number, and what to do if it is dominated. `_cells` has the others."""
    for covariate, values in zip(encoding.covariates, x.T, strict=True):
        if covariate.levels is not None or (exported and _categories(covariate, values)):
            continue
        name = f"'{covariate.name}'"
        way_out = f"Cap or transform {name} everywhere, give it bands, or {_without(covariate)}"
        yield name, values, way_out
        for term in covariate.columns(values).T[1:] if exported else ():
            yield f"the spline of {name}", term, "Move the knots inwards."


def _without(covariate: Covariate) -> str:
    return f"take '{covariate.name}' out of the covariates."


def apart(study: Study | Population, encoding: Encoding) -> list[str]:
    problems = []
    for where, x, y in _groups(study):
        terms = encoding.design(x)
        if stands_apart(terms) or (y is not None and stands_apart(np.column_stack([terms, y]))):
            problems.append(
                f"{where}: some variables repeat each other in all but one patient, whose values "
                "would follow from their covariance. Take one of those covariates out, or merge "
                "its categories."
            )
    return problems


def small_two_way_counts(
    study: Study | Population, encoding: Encoding, options: Options
) -> list[str]:
    """Small counts that a reader could work out, for the custodian to approve.

    A covariance gives the count of each pair of categories, and two steps give the count between
    them.
    """
    listed, min_cell = [], options.min_cell
    for where, x, y in _groups(study):
        factors = [
            _categories(c, v) or _unusual(f"'{c.name}'", v)
            for c, v in zip(encoding.covariates, x.T, strict=True)
        ]
        if y is not None:
            factors.append(options.outcome_type.cells(y) or _unusual("the outcome", y))
        for first, second in combinations(factors, 2):
            listed += [
                f"{where} has {count(size, 'patient')} with {one} and {other}."
                for one, these in first.items()
                for other, those in second.items()
                if 0 < (size := int(np.count_nonzero(these & those))) < min_cell
            ]
    name = f"Study '{study.name}'" if isinstance(study, Study) else "The target"
    for before, after in pairwise(study.steps):
        lost = {
            f"{name}, arm '{arm}'": n - after.by_arm.get(arm, 0) for arm, n in before.by_arm.items()
        }
        listed += [
            f"{where} loses {count(size, 'patient')} at the step: {after.step}."
            for where, size in (lost | {name: before.n - after.n}).items()
            if 0 < size < min_cell
        ]
    return listed


def small_intervals(study: Study, options: Options) -> Iterator[str]:
    """A line for each arm whose follow-up or total exposure tells when a few patients left."""
    grid, least = options.outcome_type.grid, options.min_cell
    for where, _, exposure in _counts(study, options):
        if few := dominant(exposure, least):
            yield (
                f"{where} has {count(few, 'patient')} with other than the usual exposure, so its "
                "total tells the sum of theirs."
            )
    for arm, own in (counted(study, options.outcome_type) or {}).items():
        assert grid is not None
        counts = {
            "events in the intervals to": own.events,
            "censored in the intervals to": own.censored.tolist(),
            "at risk at": own.at_risk[1:],
        }
        parts = [
            f"{words} {series(times)}"
            for words, sizes in counts.items()
            if (
                times := [
                    f"{significant(t, 4)}"
                    for t, n in zip(grid[1:], sizes, strict=True)
                    if 0 < n < least
                ]
            )
        ]
        if parts:
            yield f"Study '{study.name}', arm '{arm}' has under {least} {'; '.join(parts)}."


def _groups(study: Study | Population) -> Iterator[tuple[str, Floats, Floats | None]]:
    if isinstance(study, Population):
        yield "The target", study.x, None
        return
    for position, arm in enumerate(study.arms):
        rows = study.arm == position
        yield f"Study '{study.name}', arm '{arm}'", study.x[rows], study.y[rows]


def _categories(covariate: Covariate, values: Floats) -> dict[str, Bools]:
    if covariate.levels is not None:
        return {
            f"{covariate.name}={level}": values == i for i, level in enumerate(covariate.levels)
        }
    observed = values[~np.isnan(values)]
    distinct = np.unique(observed) if two_valued(observed) else ()
    return {f"{covariate.name}={label(value)}": values == value for value in distinct}


def _unusual(name: str, values: Floats) -> dict[str, Bools]:
    """Where most have one value, such as no cost, a category's total is that of the others."""
    seen = ~np.isnan(values)
    others = seen & (values != np.median(values[seen])) if seen.any() else seen
    return (
        {f"other than the usual value of {name}": others} if others.sum() < seen.sum() / 2 else {}
    )


def _cells(x: Floats, encoding: Encoding) -> Iterator[tuple[str, Bools, str]]:
    """Each set of patients that an exported number describes, and what to do if it is small."""
    for covariate, values in zip(encoding.covariates, x.T, strict=True):
        without = _without(covariate)
        alone = without[0].upper() + without[1:]
        categories = _categories(covariate, values)
        for cell, rows in categories.items():
            merge = f"Merge it with another category, or {without}"
            yield cell, rows, merge if len(categories) > 2 else alone
        if not categories:
            yield f"a value of '{covariate.name}'", ~np.isnan(values), alone
        # A spline's term is zero below its knot, so it describes only the patients above it.
        for knot in (covariate.knots or [])[:-2]:
            yield f"'{covariate.name}' over the knot {label(knot)}", values > knot, "Move the knot."


def _outcome_cells(y: Floats, outcome: OutcomeType) -> Iterator[tuple[str, Bools, str]]:
    cells = {cell: rows for cell, rows in outcome.cells(y).items() if rows.any()}
    for cell, rows in (cells or {"an outcome": ~np.isnan(y)}).items():
        yield cell, rows, outcome.if_few
