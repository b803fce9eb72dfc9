"""Natural cubic splines."""

from collections.abc import Sequence

import numpy as np

from trialbridge.core import Floats

KNOT_QUANTILES = (0, 0.05, 0.25, 0.5, 0.75, 0.95, 1)
"""They reach into the tails, where steep prognosis and dropout meet."""
NEAREST_KNOTS = 1e-5
"""As a share of their range."""


def natural_spline(values: Floats, knots: Floats) -> Floats:
    """Harrell's restricted cubic spline: x, then a term for each knot but the last two."""
    return np.column_stack([values, _curves(values, knots, power=3)])


def _curves(values: Floats, knots: Floats, power: int) -> Floats:
    past = np.maximum(values - knots[:, None], 0)  # By knot, so that numpy's loops are long.
    powers = past * past * past if power == 3 else past
    share = (knots[-1] - knots[:-2, None]) / (knots[-1] - knots[-2])
    curves = powers[:-2] - powers[-2] * share + powers[-1] * (share - 1)
    return curves.T / (knots[-1] - knots[0]) ** 2


def curvature_columns(
    values: Floats, train: Floats, quantiles: Sequence[float] = KNOT_QUANTILES
) -> Floats:
    """What a spline adds to a straight line, in a basis where ∫f″² is the coefficients' Σβ².

    The knots come from `train`, over which the columns are orthogonal to a line and have a total
    variance of 1. With four distinct values or fewer, there are no columns.
    """
    ordered = np.sort(train)
    ranks = np.maximum(np.ceil(np.multiply(quantiles, len(train)) - 1), 0).astype(int)
    knots = np.unique(ordered[ranks])
    # A spline's own term is all but zero near its knot, which would make `roughness` singular.
    knots = knots[np.diff(knots, append=np.inf) > NEAREST_KNOTS * np.ptp(knots)]
    if len(knots) < 3 or np.count_nonzero(ordered[1:] != ordered[:-1]) < 4:
        return np.empty((len(values), 0))
    # f″ is linear between knots, so its square integrates exactly.
    bends, gaps = _curves(knots, knots, power=1), np.diff(knots)[:, None]
    middle, rise = (bends[1:] + bends[:-1]) / 2, bends[1:] - bends[:-1]
    roughness = middle.T @ (gaps * middle) + rise.T @ (gaps * rise) / 12
    rotation = np.linalg.inv(np.linalg.cholesky(roughness))
    own, centred = rotation @ _curves(train, knots, power=3).T, train - train.mean()
    means, slopes = own.mean(axis=1)[:, None], (own @ centred / (centred @ centred))[:, None]
    curves = own = own - means - slopes * centred
    if not np.array_equal(values, train):
        curves = rotation @ _curves(values, knots, power=3).T
        curves = curves - means - slopes * (values - train.mean())
    return curves.T / np.sqrt(np.sum(own**2) / len(train))
