"""A form of the data that neither units nor the order of rows or columns can change."""

import numpy as np

from trialbridge.core import Floats, Ints
from trialbridge.data.studies import Encoding, Study


def standardised(values: Floats, centre: Floats | float, scale: Floats | float) -> Floats:
    """Rounded, so that a change of units cannot break a tie or move a value across a cut point."""
    return np.round((values - centre) / scale, 9)


def content_order(x: Floats, encoding: Encoding, *last: Floats | Ints) -> Ints:
    """Rows by their covariates (taken by name), with ties broken by `last`."""
    by_name = np.argsort(encoding.names)
    keys = [*(x[:, j] for j in by_name), *last[::-1]]
    if not keys:
        return np.arange(len(x))
    if len(x) < 2000:
        return np.lexsort(keys[::-1])
    # The same order, faster: pack the leading keys' ranks into one number, then settle its ties.
    packed, span = np.zeros(len(x), np.int64), 1
    while keys and span < 2**62 // len(x):
        rank, size = _ranks(keys.pop(0))
        packed, span = packed * size + rank, span * size
    order = np.argsort(packed)
    same = np.diff(packed[order]) == 0
    tied = np.append(same, False) | np.append(False, same)
    rows = np.sort(order[tied])
    order[tied] = rows[np.lexsort([key[rows] for key in [*keys[::-1], packed]])]
    return order


def _ranks(values: Floats | Ints) -> tuple[Ints, int]:
    """Each value's place among the distinct ones, with NaN last, and how many those are."""
    if len(np.unique(values[:: len(values) // 1000])) < 200:
        distinct = np.unique(values)
        return np.searchsorted(distinct, values), len(distinct)
    distinct, rank = np.unique(values, return_inverse=True)
    return rank, len(distinct)


def in_content_order(study: Study, encoding: Encoding) -> Study:
    last = [study.exposure, study.y, study.arm, study.cluster, *study.ancillary]
    return study.take(content_order(study.x, encoding, *(key for key in last if key is not None)))
