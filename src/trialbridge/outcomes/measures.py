"""Measures of predicted risks that need the rows, each with every patient's influence on it."""

from typing import NamedTuple

import numpy as np

from trialbridge.core import FitError, Floats, Ints
from trialbridge.learners.glm import BINOMIAL, expit, logistic, with_intercept
from trialbridge.learners.matrices import solve

# Above this many patients, predictions are rounded to as many steps, which spares a sort.
STEPS = 4096


class RowMeasure(NamedTuple):
    value: float
    influence: Floats
    """Its error is, to first order, the sum of these."""


def ranked(scores: Floats) -> tuple[Ints, Floats]:
    """Each score's place among rising values."""
    if len(scores) <= STEPS:
        values, codes = np.unique(np.round(scores, 9), return_inverse=True)
        return codes, values
    # Even in asinh, so that one wild prediction leaves the others their steps.
    centre, spread = scores.mean(), scores.std() + 1e-9
    squeezed = np.arcsinh((scores - centre) / spread)
    low, step = squeezed.min(), (np.ptp(squeezed) + 1e-3) / STEPS
    codes = ((squeezed - low) / step).astype(int)
    sizes = np.bincount(codes)
    return (np.cumsum(sizes > 0) - 1)[codes], np.bincount(codes, scores)[sizes > 0] / sizes[
        sizes > 0
    ]


def concordance(score: Floats, observed: Floats) -> RowMeasure | None:
    """Of the pairs that differ in the whole number `observed`, the share that `score` orders alike.

    Ties in the score count a half. For an outcome of 0 or 1 this is the AUC, and the influences
    give the variance of DeLong et al. (Biometrics 1988;44:837).
    """
    codes, values = ranked(score)
    level = (observed - observed.min()).astype(int)
    cell, levels = level * len(values) + codes, level.max() + 1
    counts = np.bincount(cell, minlength=levels * len(values)).reshape(levels, -1)
    below, totals = np.cumsum(counts, axis=1) - counts / 2, counts.sum(axis=1, keepdims=True)
    lower = np.tri(levels, k=-1)
    agree = lower @ below + lower.T @ (totals - below)
    return share_of_pairs(agree.ravel()[cell], float(len(score)) - totals[level, 0])


def share_of_pairs(agree: Floats, pairs: Floats) -> RowMeasure | None:
    """From each patient's pairs, and those of them that agree. Every pair is counted twice."""
    if not (total := pairs.sum()):
        return None
    share = float(agree.sum() / total)
    return RowMeasure(share, 2 * (agree - share * pairs) / total)


def c_for_benefit(
    effect: Floats, y: Floats, arms: tuple[Ints, Ints], rng: np.random.Generator
) -> RowMeasure | None:
    """Van Klaveren et al.'s statistic, from the rows of the control and of a treatment.

    Patients are paired across the arms by the rank of their predicted effect; the larger arm gives
    evenly spaced ranks. `rng` breaks ties, which the order of rows must not do.
    """
    pairs, chosen = min(map(len, arms)), []
    for rows in arms:
        order = np.lexsort([rng.random(len(rows)), np.round(effect[rows], 9)])
        chosen.append(rows[order[((np.arange(pairs) + 0.5) * len(rows) / pairs).astype(int)]])
    control, treated = chosen
    c = concordance((effect[control] + effect[treated]) / 2, y[treated] - y[control])
    if c is None:
        return None
    influence = np.zeros(len(y))
    influence[control] = influence[treated] = c.influence / np.sqrt(2)  # Half the variance each.
    return RowMeasure(c.value, influence)


def logistic_calibration(
    codes: Ints, eta: Floats, y: Floats, weights: Floats
) -> dict[str, RowMeasure]:
    """The intercept with the predicted log odds, `ranked`, as an offset; and their slope."""
    totals = np.bincount(codes, weights).astype(float)
    shares = np.bincount(codes, weights * y) / np.maximum(totals, 1e-300)
    if not 1e-9 < totals @ shares < totals.sum() - 1e-9:
        return {}
    measures = {}
    for name, columns in (("calibration_intercept", 1), ("calibration_slope", 2)):
        if columns == 2 and np.ptp(eta) < 1e-6:
            continue
        z = with_intercept(eta)[:, :columns]
        try:
            fit = logistic(z, shares, totals, offset=eta)
            risk = expit(eta + z @ fit.coefficients)
            lever = z @ solve((z.T * (totals * BINOMIAL.variance(risk))) @ z, np.eye(columns)[-1])
        except FitError:
            continue
        if fit.converged:  # Under separation there is no such number.
            value = float(fit.coefficients[-1]) + columns - 1
            measures[name] = RowMeasure(value, weights * (y - risk[codes]) * lever[codes])
    return measures
