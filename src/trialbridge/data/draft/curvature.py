"""Which covariates are clearly curved in their relation with the outcome.

A spline's two curved terms get a score test with a sandwich variance (Boos, 1992), beside a line
for every covariate and an intercept for each study's arm. The clearest curve then joins the model
and the others are tested again, so that none is blamed for its neighbour's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trialbridge.core import FitError, Floats, Ints
from trialbridge.core.arrays import in_round_steps
from trialbridge.learners.glm import BINOMIAL, GAUSSIAN, POISSON, Family
from trialbridge.learners.matrices import solve
from trialbridge.learners.splines import natural_spline

QUANTILES = (0.05, 0.35, 0.65, 0.95)
"""Harrell's, for four knots."""
FEWEST_ROWS, FEWEST_VALUES = 100, 8
CHANCE = 0.001
"""That a straight covariate is flagged."""
LEAST_SHARE = 0.002
"""Of the residual variance. A large file would show curves that are too slight to matter."""
MOST_CURVES = 5
INTERVALS = 6
RIDGE = 1e-3


@dataclass(frozen=True)
class Regression:
    """One way to model the outcome. Its rows are patients, or their spells of follow-up."""

    family: Family
    y: Floats
    patient: Ints
    offset: Floats | float = 0.0
    interval: Ints | None = None


def of_values(y: Floats, exposure: Floats | None = None) -> list[Regression]:
    """A draft cannot tell a count or a level from a score, so a curve must show on each scale."""
    rows, values = np.arange(len(y)), np.unique(y)
    if len(values) <= 2:
        return [Regression(BINOMIAL, 1.0 * (y > values[0]), rows)]
    ways = [Regression(GAUSSIAN, (y - y.mean()) / y.std(), rows)]
    if values[0] >= 0 and not (values % 1).any():
        ways.append(Regression(POISSON, y, rows))
        if exposure is not None:
            rows = np.flatnonzero(exposure > 0)
            ways.append(Regression(POISSON, y[rows], rows, np.log(exposure[rows])))
    if len(values) <= FEWEST_VALUES:
        cut = min(values[:-1], key=lambda value: abs(np.mean(y > value) - 0.5))
        ways.append(Regression(BINOMIAL, 1.0 * (y > cut), np.arange(len(y))))
    return ways


def of_times(times: Floats, event: Floats) -> list[Regression]:
    """Proportional hazards, with a constant baseline in each of a few intervals."""
    ends = times[(event > 0) & (times > 0)]
    if not len(ends):
        return []
    edges = np.unique([0, *np.quantile(ends, np.arange(1, INTERVALS) / INTERVALS), times.max()])
    patient, interval = np.nonzero(times[:, None] > edges[:-1])
    stop = np.minimum(times[patient], edges[interval + 1])
    y = event[patient] * (stop == times[patient])
    return [
        Regression(POISSON, y, patient, np.log((stop - edges[interval]) / ends.mean()), interval)
    ]


def rounded_knots(values: Floats) -> Floats | None:
    """Quantiles in round steps, so that none is a patient's own value. None if too few differ."""
    values = values[~np.isnan(values)]
    if len(values) < FEWEST_ROWS or len(np.unique(values)) < FEWEST_VALUES:
        return None
    quantiles = np.unique(np.quantile(values, QUANTILES))
    return (
        in_round_steps(quantiles, 0.75 * np.diff(quantiles).min()) if len(quantiles) > 2 else None
    )


def curved(
    numbers: Mapping[str, Floats], groups: Sequence[Ints], ways: Sequence[Regression]
) -> dict[str, Floats]:
    """Their knots, by name. `groups` are columns of categories, to adjust for."""
    knots = {name: k for name, x in numbers.items() if (k := rounded_knots(x)) is not None}
    curves = {name: _scaled(natural_spline(numbers[name], k)[:, 1:]) for name, k in knots.items()}
    if not curves or not ways:
        return {}
    lines = [_scaled(x[:, None]) for x in numbers.values()]
    gaps = [np.isnan(x)[:, None] for x in numbers.values() if np.isnan(x).any()]
    z = np.hstack([*map(_indicators, groups), *lines, *gaps])

    def evidence(tested: Sequence[str], beside: Sequence[str]) -> Floats:
        model = np.hstack([z, *(curves[name] for name in beside)])
        return np.min([_evidence(way, model, [curves[k] for k in tested]) for way in ways], axis=0)

    flagged: list[str] = []
    try:
        while len(flagged) < MOST_CURVES and (rest := [k for k in curves if k not in flagged]):
            if not (strengths := evidence(rest, flagged)).max() > 1:
                break
            flagged.append(rest[strengths.argmax()])
        for name in flagged[:-1]:  # An early one may have stood in for a later.
            if not evidence([name], [other for other in flagged if other != name])[0] > 1:
                flagged.remove(name)
    except FitError:
        return {}
    return {name: own for name, own in knots.items() if name in flagged}


def _scaled(columns: Floats) -> Floats:
    """A missing value takes the mean."""
    centred = np.nan_to_num(columns - np.nanmean(columns, axis=0))
    return centred / np.maximum(centred.std(axis=0), 1e-300)


def _indicators(codes: Ints) -> Floats:
    return 1.0 * (codes[:, None] == np.unique(codes))


def _precisions(z: Floats, y: Floats) -> Floats:
    """Unweighted, the few largest of a skewed outcome would drown the rest."""
    sizes = np.abs(y - z @ GAUSSIAN.fit(z, y, penalty=RIDGE).coefficients)
    spread = np.exp(z @ POISSON.fit(z, sizes, penalty=1.0, tolerance=1e-3).coefficients)
    return np.maximum(spread / np.median(spread), 0.5) ** -2


def _evidence(way: Regression, covariates: Floats, curves: Sequence[Floats]) -> list[float]:
    """Each curve's score statistic, as a multiple of what it must pass."""
    z = covariates[way.patient]
    if way.interval is not None:
        z = np.hstack([z, _indicators(way.interval)])
    weights = _precisions(z, way.y) if way.family is GAUSSIAN else 1.0
    fit = way.family.fit(z, way.y, weights, offset=way.offset, penalty=RIDGE, tolerance=1e-5)
    mean = way.family.mean(z @ fit.coefficients + way.offset)
    weighted = z * (weights * way.family.variance(mean))[:, None]
    added = np.hstack(curves)[way.patient]
    added -= z @ solve(weighted.T @ z + RIDGE * np.eye(z.shape[1]), weighted.T @ added)
    # With two degrees of freedom, P(χ² > x) = exp(-x / 2).
    bar = max(-2 * np.log(CHANCE), LEAST_SHARE * len(covariates))
    evidence = []
    for own in np.hsplit(added, np.cumsum([curve.shape[1] for curve in curves])[:-1]):
        scores = own * (weights * (way.y - mean))[:, None]
        total = scores.sum(axis=0)
        # A curve that the other columns determine has nothing left to test.
        left = np.mean(own**2) > 1e-8
        evidence.append(left * float(total @ np.linalg.pinv(scores.T @ scores) @ total) / bar)
    return evidence
