"""The part of a large target that one imputation of one trial works with."""

from dataclasses import replace

import numpy as np

from trialbridge.core.arrays import effective_size, moments
from trialbridge.effects.comparison import TargetView, enough_rows
from trialbridge.learners.matrices import pseudo_power


def sample_of(target: TargetView, patients: int, rng: np.random.Generator) -> TargetView:
    """As many rows as so many patients can use, reweighted to the whole target's means.

    Each trial and imputation draws its own, so the little error that is left averages out, and
    Rubin's rules count it. The calibration is linear (Deville and Särndal, JASA 1992;87:376).
    """
    if target.rows is None or target.weights is None:
        return target
    size = round(enough_rows(patients) * len(target.rows) / effective_size(target.weights))
    if 2 * size > len(target.rows):
        return target
    chosen = np.sort(rng.choice(len(target.rows), size, replace=False))
    rows, weights = target.rows[chosen], target.weights[chosen]
    means, covariance = moments(rows, weights)
    sds = np.sqrt(np.diag(covariance))
    sds[sds == 0] = np.inf
    precision = pseudo_power(covariance / np.outer(sds, sds), -1, rtol=1e-9)
    tilt = (rows - means) / sds @ (precision @ ((target.means - means) / sds))
    weights = weights * np.maximum(1 + tilt.round(9), 0)
    return replace(target, rows=rows, weights=weights / weights.mean())
