"""Whether a summary of these rows could single a patient out. Its messages stay at the site."""

from collections.abc import Iterable, Iterator
from itertools import combinations, pairwise

import numpy as np

from trialbridge.core.arrays import Bools, Floats
from trialbridge.core.errors import InputError, count
from trialbridge.data.describe import two_valued
from trialbridge.data.encoding import Covariate, Encoding
from trialbridge.data.findings import Findings
from trialbridge.data.labels import label
from trialbridge.data.options import MIN_CELL
from trialbridge.data.studies import Population, Study


def review(
    exported: Iterable[tuple[Study | Population, int]],
    encoding: Encoding,
    *,
    min_cell: int,
    binary: bool,
) -> list[str]:
    """Stop, naming every problem; or list the small counts that the custodian should approve.

    `exported` holds each set of rows that a file describes, with its model's parameters.
    """
    findings, listed = Findings(), []
    for rows, parameters in exported:
        with findings.gathering():
            check_disclosure(
                rows, encoding, min_cell=min_cell, parameters=parameters, binary=binary
            )
        listed += small_two_way_counts(rows, encoding, min_cell=min_cell, binary=binary)
    findings.stop_if_any()
    return list(dict.fromkeys(listed))


def check_disclosure(
    study: Study | Population,
    encoding: Encoding,
    *,
    min_cell: int = MIN_CELL,
    parameters: int = 0,
    binary: bool = False,
) -> None:
    """Stop if a cell holds 1 to `min_cell` - 1 patients, or the model nearly gives the rows back.

    Call it on the rows that are summarised, before imputing. `parameters` counts the model's.
    """
    problems = []
    for where, x, y in _groups(study):
        if 0 < len(x) < min_cell:
            problems.append(f"{where} has {count(len(x), 'patient')}. Merge it or leave it out.")
            continue
        for cell, rows, way_out in _cells(x, y, encoding, binary):
            if 0 < (size := int(rows.sum())) < min_cell:
                problems.append(
                    f"{where} has {count(size, 'patient')} with {cell}, under the least that may "
                    f"be exported ({min_cell}). {way_out}"
                )
    if isinstance(study, Study):
        where, n = f"Study '{study.name}'", int(np.isfinite(study.y).sum())
    else:
        where, n = "The target", len(study.x)
    if 3 * parameters > n:
        widest = max(encoding.covariates, key=lambda covariate: len(covariate.terms))
        merge = f", or use fewer terms for '{widest.name}'" if len(widest.terms) > 1 else ""
        problems.append(
            f"{where} has {count(parameters, 'parameter')} for {count(n, 'patient')}; at most a "
            f"third as many may be exported. Drop covariates{merge}."
        )
    if problems:
        raise InputError("\n".join(problems))


def small_two_way_counts(
    study: Study | Population, encoding: Encoding, *, min_cell: int = MIN_CELL, binary: bool = False
) -> list[str]:
    """Small counts that a reader could work out, for the custodian to approve.

    A covariance gives the count of each pair of categories, and two steps give the count between
    them.
    """
    found = []
    for where, x, y in _groups(study):
        factors = [_categories(c, v) for c, v in zip(encoding.covariates, x.T, strict=True)]
        if binary and y is not None:
            factors.append({"the event": y == 1, "no event": y == 0})
        for first, second in combinations(factors, 2):
            found += [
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
        found += [
            f"{where} loses {count(size, 'patient')} at the step: {after.step}."
            for where, size in (lost | {name: before.n - after.n}).items()
            if 0 < size < min_cell
        ]
    return found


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


def _cells(
    x: Floats, y: Floats | None, encoding: Encoding, binary: bool
) -> Iterator[tuple[str, Bools, str]]:
    """Each set of patients that an exported number describes, and what to do if it is small."""
    for covariate, values in zip(encoding.covariates, x.T, strict=True):
        drop = f"drop '{covariate.name}'."
        categories = _categories(covariate, values)
        for cell, rows in categories.items():
            merge = "Merge it with another category" if len(categories) > 2 else "Filter them out"
            yield cell, rows, f"{merge}, or {drop}"
        if not categories:
            yield f"a value of '{covariate.name}'", ~np.isnan(values), f"Filter them out, or {drop}"
        # A spline's term is zero below its knot, so it describes only the patients above it.
        for knot in (covariate.knots or [])[:-2]:
            yield f"'{covariate.name}' over the knot {label(knot)}", values > knot, "Move the knot."
    if y is not None:
        cells = (
            {"the event": y == 1, "no event": y == 0} if binary else {"an outcome": ~np.isnan(y)}
        )
        for cell, rows in cells.items():
            yield cell, rows, "Merge arms, or leave this one out."
