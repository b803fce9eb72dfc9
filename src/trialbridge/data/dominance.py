"""Whether a few patients stand so far from the rest that aggregates give their values away.

If nearly everyone has about one value, a mean and an SD are two equations in the others' values,
and a covariance with that variable is a multiple of their other values.
"""

import numpy as np

from trialbridge.core import Floats

# At this ratio of squares, an SD gives the furthest patient's distance to within 1%.
RATIO = 50
# A search over all combinations of variables finds wider gaps by chance, and must beat them.
SEARCH = 10
# A survey's weighted means are then at least 90% those of its heaviest people.
WEIGHT_RATIO = 9
# Whole numbers that span no more than this are a scale's points, such as a count of relapses.
SCALE_SPAN = 10


def dominant(values: Floats, min_cell: int, weights: Floats | None = None) -> int:
    """How many patients, under `min_cell`, dominate the observed values; 0 if none do.

    They do if the squared distance of each from the median is over `RATIO` times the sum of
    everyone else's. Skew alone leaves no such gap.
    """
    seen = ~np.isnan(values)
    values = values[seen]
    if not (n := len(values)):
        return 0
    middle = np.partition(values, n // 2)[n // 2]
    distances = np.abs(values - middle)
    distances[distances <= 1e-12 * abs(middle)] = 0  # A unit factor may have moved the last digit.
    squares = (distances / (distances.max() or 1)) ** 2
    ordered = np.sort(squares if weights is None else squares * weights[seen])
    rest = np.cumsum(ordered)
    minority = range(1, min(min_cell, (n + 1) // 2))
    return next((k for k in minority if ordered[-k] > _ratio(n - k) * rest[-k - 1]), 0)


def heaviest(weights: Floats, min_cell: int) -> int:
    """How many people, under `min_cell`, hold nearly all of a survey's weight; 0 if none do."""
    ordered = np.sort(weights)
    rest = np.cumsum(ordered)
    few = range(1, min(min_cell, (len(ordered) + 1) // 2))
    return next((k for k in few if ordered[-k:].sum() > WEIGHT_RATIO * rest[-k - 1]), 0)


def stands_apart(columns: Floats) -> bool:
    """Whether one patient dominates a combination of the columns, though no single one.

    Two measurements that agree in everyone else are an example. The largest ratio over all
    combinations is h / (1 - h), for the patient's leverage h.
    """
    columns = columns[:, ~np.isnan(columns).all(axis=0)]
    columns = columns[~np.isnan(columns).any(axis=1)]
    if not (n := len(columns)):
        return False
    columns = columns[:, [np.ptp(c) > 0 and not dominant(c, 2) for c in columns.T]]
    # Among few patients, everyone is apart in some direction; the limit on parameters is for that.
    if columns.shape[1] < 2 or n < 3 * (columns.shape[1] + 1):
        return False
    centred = (columns - columns.mean(axis=0)) / np.ptp(columns, axis=0)
    directions, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    leverage = (directions[:, sizes > 1e-9 * sizes[0]] ** 2).sum(axis=1).max() + 1 / n
    return bool(leverage > SEARCH * _ratio(n - columns.shape[1]) * (1 - leverage))


def is_scale(values: Floats) -> bool:
    """Whether the values are a few whole numbers, which say no more than categories do."""
    seen = values[~np.isnan(values)]
    return not len(seen) or bool((seen == seen.round()).all() and np.ptp(seen) <= SCALE_SPAN)


def _ratio(others: int) -> float:
    """A handful of values often lie close by chance, so fewer than seven need a wider gap."""
    return max(RATIO, 1e10 ** (1 / (others - 1)))
