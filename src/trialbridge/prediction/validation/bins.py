"""Calibration in groups of patients, so that nobody shows."""

import numpy as np
from pydantic import Field

from trialbridge.core import Floats, Ints, Record

BINS, FEWEST_IN_BIN = 10, 20


class Bin(Record):
    """Patients with neighbouring predictions."""

    n: int = Field(ge=1)
    predicted: float
    observed: float
    se: float


def binned(
    predicted: Floats,
    y: Floats,
    weights: Floats,
    cluster: Ints | None,
    fewest: int,
    used: set[int],
    min_cell: int,
) -> list[Bin]:
    """Up to `BINS` groups by prediction, of at least `fewest` each. Ties stay together.

    `used` gathers where the arm has been cut, for any model. Two cuts a few patients apart would
    give those patients' outcomes as a difference.
    """
    n, groups = len(y), min(BINS, len(y) // fewest)
    if not groups:
        return []
    order = np.argsort(predicted)
    predicted, y, weights = predicted[order], y[order], weights[order]
    tolerance = 1e-9 * (predicted[-1] - predicted[0]) + 1e-13 * np.abs(predicted).max()
    steps = np.r_[np.flatnonzero(np.diff(predicted) > tolerance) + 1, n]
    cuts = [0]
    for cut in steps[np.searchsorted(steps, np.arange(1, groups) * n // groups)]:
        close = any(0 < abs(cut - other) < min_cell for other in used)
        if cuts[-1] + fewest <= cut <= n - fewest and not close:
            cuts.append(cut)
    used.update(cuts[1:])
    sizes = np.diff([*cuts, n])
    totals = np.add.reduceat(weights, cuts)
    means, observed = (np.add.reduceat(weights * own, cuts) / totals for own in (predicted, y))
    errors = weights * (y - np.repeat(observed, sizes))
    squares = np.add.reduceat(errors**2, cuts)
    if cluster is not None:
        pairs = zip(np.split(cluster[order], cuts[1:]), np.split(errors, cuts[1:]), strict=True)
        squares = np.maximum(squares, [np.sum(np.bincount(*pair) ** 2) for pair in pairs])
    columns = sizes, means, observed, np.sqrt(squares * sizes / (sizes - 1)) / totals
    return [
        Bin(n=size, predicted=mean, observed=seen, se=se)
        for size, mean, seen, se in zip(*(column.tolist() for column in columns), strict=True)
    ]
