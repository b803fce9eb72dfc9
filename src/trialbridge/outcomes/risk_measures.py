"""Measures for a binary outcome that need the rows, and so are worked out at the study's site."""

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.core.errors import FitError
from trialbridge.learners.glm import logistic, with_intercept


def concordance(score: Floats, observed: Floats) -> float | None:
    """Of the pairs that differ in `observed`, the share that `score` puts in the same order.

    Ties in the score count a half. For an outcome of 0 or 1 this is the AUC.
    """
    groups = [np.sort(np.round(score[observed == value], 9)) for value in np.unique(observed)]
    agree = pairs = 0.0
    for k, lower in enumerate(groups):
        for higher in groups[k + 1 :]:
            below = np.searchsorted(lower, higher, "left") + np.searchsorted(lower, higher, "right")
            agree, pairs = agree + below.sum() / 2, pairs + len(lower) * len(higher)
    return float(agree / pairs) if pairs else None


def risk_measures(log_odds: Floats, y: Floats) -> dict[str, float]:
    """The AUC; the intercept with the predicted log odds as an offset; and their slope."""
    auc = concordance(log_odds, y)
    if auc is None:
        return {}
    measures, z = {"auc": auc}, with_intercept(log_odds)
    for name, columns in (("calibration_intercept", 1), ("calibration_slope", 2)):
        if columns == 2 and np.ptp(log_odds) < 1e-6:
            continue
        try:
            fit = logistic(z[:, :columns], y, offset=log_odds)
        except FitError:
            continue
        if fit.converged:  # Under separation there is no such number.
            measures[name] = float(fit.coefficients[-1]) + columns - 1
    return measures


def c_for_benefit(
    control: tuple[Floats, Floats], treated: tuple[Floats, Floats], rng: np.random.Generator
) -> float | None:
    """Van Klaveren et al.'s statistic, from each arm's predicted effects and outcomes.

    Patients are paired across the arms by the rank of their predicted effect; the larger arm gives
    evenly spaced ranks. `rng` breaks ties, which the order of rows must not do.
    """
    pairs = min(len(control[0]), len(treated[0]))
    chosen = []
    for effect, y in (control, treated):
        order = np.lexsort([rng.random(len(y)), np.round(effect, 9)])
        rows = order[((np.arange(pairs) + 0.5) * len(y) / pairs).astype(int)]
        chosen.append((effect[rows], y[rows]))
    return concordance((chosen[0][0] + chosen[1][0]) / 2, chosen[1][1] - chosen[0][1])
