"""Natural cubic splines."""

from collections.abc import Sequence

import numpy as np

from trialbridge.core.arrays import Floats

KNOT_QUANTILES = (0, 0.05, 0.25, 0.5, 0.75, 0.95, 1)
"""They reach into the tails, where steep prognosis and dropout meet."""


def natural_spline(values: Floats, knots: Floats) -> Floats:
    """Harrell's restricted cubic spline: x, then a term for each knot but the last two."""
    return np.column_stack([values, _curves(values, knots, power=3)])


def _curves(values: Floats, knots: Floats, power: int) -> Floats:
    past = np.maximum(values[:, None] - knots, 0)
    powers = past * past * past if power == 3 else past
    share = (knots[-1] - knots[:-2]) / (knots[-1] - knots[-2])
    curves = powers[:, :-2] - powers[:, [-2]] * share + powers[:, [-1]] * (share - 1)
    return curves / (knots[-1] - knots[0]) ** 2


def curvature_columns(
    values: Floats, train: Floats, quantiles: Sequence[float] = KNOT_QUANTILES
) -> Floats:
    """What a spline adds to a straight line, in a basis where ∫f″² is the coefficients' Σβ².

    The knots come from `train`, over which the columns are orthogonal to a line and have a total
    variance of 1. With four distinct values or fewer, there are no columns.
    """
    knots = np.unique(np.quantile(train, quantiles, method="inverted_cdf"))
    if len(knots) < 3 or len(np.unique(train)) < 5:
        return np.empty((len(values), 0))
    # f″ is linear between knots, so its square integrates exactly.
    bends, gaps = _curves(knots, knots, power=1), np.diff(knots)[:, None]
    middle, rise = (bends[1:] + bends[:-1]) / 2, bends[1:] - bends[:-1]
    roughness = middle.T @ (gaps * middle) + rise.T @ (gaps * rise) / 12
    rotation = np.linalg.inv(np.linalg.cholesky(roughness)).T
    both = np.concatenate([train, values])
    curves = _curves(both, knots, power=3) @ rotation
    line = np.column_stack([np.ones(len(both)), both])
    n = len(train)
    curves -= line @ np.linalg.solve(line[:n].T @ line[:n], line[:n].T @ curves[:n])
    return curves[n:] / np.sqrt(np.sum(curves[:n] ** 2) / n)
