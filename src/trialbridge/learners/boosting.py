"""Odds of belonging to the target, by boosted trees stopped at the best balance.

This is Friedman's (2001) algorithm, which `twang::ps` runs through `gbm`: a tree is fitted to the
gradient of the logistic loss by least squares, and each leaf then takes one Newton step. Libraries
that bin coarsely and split on the second-order gain move the effect by up to a standard error.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trialbridge.core import Floats
from trialbridge.core.jit import jit

Bins = NDArray[np.uint16]
Indices = NDArray[np.uint32]

SPLITS = 3
LEAST_ROWS = 10
MOST_BINS = 4096
BIN_BITS = 2**24 - 1
BALANCED = 1e-4
"""A mean SMD that further trees need not improve."""
WORSENED = 1.35
"""From so many times its least, the mean SMD seldom comes back."""


@dataclass(frozen=True)
class BoostedOdds:
    odds: Floats
    """e/(1 − e) for each of the trial's rows."""
    trees: int


def boosted_odds(
    trial: Floats,
    target: Floats,
    target_weights: Floats,
    *,
    rate: float = 0.05,
    most_trees: int = 2000,
    patience: int | None = None,
) -> BoostedOdds:
    """Boost e(x) = P(target | x), and keep the iteration with the least mean absolute SMD.

    The defaults go as far as twang's 10,000 trees at a rate of 0.01, in a fifth of the steps.
    With `patience`, the search ends that many trees after the best, once balance has `WORSENED`.
    """
    if not target_weights.all():
        target, target_weights = target[target_weights > 0], target_weights[target_weights > 0]
    size, weights = len(trial), target_weights / target_weights.mean()
    if trial.shape[1] == 0:
        return BoostedOdds(np.full(size, len(target) / size), 0)
    mean = weights @ target / len(target)
    sd = np.sqrt([weights @ (target[:, j] - m) ** 2 / len(target) for j, m in enumerate(mean)])
    gaps = (trial - mean) / np.where(sd > 1e-9, sd, np.maximum(trial.std(axis=0), 1e-9))

    # Rows that no tree can tell apart are fitted as one cell.
    bins = _bins(trial, target)
    _, first, cell = np.unique(bins.view(f"V{bins[0].nbytes}").ravel(), True, True)
    starts = np.concatenate([[0], np.cumsum(bins.max(axis=0) + 1)]).astype(np.uint32)
    patients = np.bincount(cell[:size], minlength=len(first)).astype(float)
    weight = patients + np.bincount(cell[size:], weights, len(first))
    sums = np.stack([np.zeros(len(first)), weight, np.bincount(cell)])
    odds, trees = _boost(
        bins[first] + starts[:-1],
        starts,
        sums,
        patients,
        cell[:size].astype(np.uint32),
        np.ascontiguousarray(gaps.T),
        rate,
        most_trees,
        patience or most_trees,
    )
    return BoostedOdds(odds, trees)


def _bins(trial: Floats, target: Floats) -> Bins:
    """Each value's rank in its column, with neighbours merged if there are over MOST_BINS.

    Equal gains go to the first column, so columns take a direction and an order from their own
    contents. That also leaves one of a two-level category's two indicators.
    """

    def contents(bins: Bins) -> list[bytes]:
        return [np.bincount(part).tobytes() for part in np.split(bins, [len(trial)])]

    columns = {}
    for j in range(trial.shape[1]):
        values, rank = np.unique(np.concatenate([trial[:, j], target[:, j]]), return_inverse=True)
        bins = (rank * min(len(values), MOST_BINS) // len(values)).astype(np.uint16)
        bins = min(bins, bins.max() - bins, key=contents)
        columns[bins.tobytes()] = bins
    return np.column_stack(sorted(columns.values(), key=contents))


# Below, bins are numbered through all columns, and `starts` holds each column's first. `sums` has
# three lines: each cell's gradient, weight and rows. A node's `running` has the same three by bin,
# summed over its cells in that bin and the column's lower ones.


@jit()
def _accumulate(
    running: Floats, sums: Floats, cells: Indices, bins: Indices, starts: Indices
) -> None:
    for line in range(3):
        for b in range(running.shape[1]):
            running[line, b] = 0
    for i in cells:
        g, w, n = sums[0, i], sums[1, i], sums[2, i]
        for j in range(bins.shape[1]):
            b = bins[i, j]
            running[0, b] += g
            running[1, b] += w
            running[2, b] += n
    for j in range(bins.shape[1]):
        g = w = n = 0.0
        for b in range(starts[j], starts[j + 1]):
            g, w, n = g + running[0, b], w + running[1, b], n + running[2, b]
            running[0, b], running[1, b], running[2, b] = g, w, n


@jit()
def _best_split(running: Floats, starts: Indices, gains: Floats) -> tuple[float, int]:
    """The greatest fall in the gradient's sum of squares, and the last bin left of that split."""
    last = starts[1] - 1
    gradient, weight, rows = running[0, last], running[1, last], running[2, last]
    for b in range(len(gains)):
        g, w, n = running[0, b], running[1, b], running[2, b]
        spread = w * (weight - w) * weight
        allowed = (n >= LEAST_ROWS) & (rows - n >= LEAST_ROWS) & (spread > 0)
        gains[b] = (g * weight - gradient * w) ** 2 / spread if allowed else 0.0
    # Positive floats sort as their bits do, and integers' maximum vectorises. The lowest bits,
    # which hold only rounding error, give way to the bin's number.
    bits, best = gains.view(np.int64), 0
    for b in range(len(bits)):
        best = max(best, (bits[b] | BIN_BITS) - b)
    b = BIN_BITS - (best & BIN_BITS)
    return gains[b], b


@jit()
def _partition(cells: Indices, column: Indices, cut: int, spare: Indices) -> int:
    """Move the cells that go left to the front, and count them."""
    left = right = 0
    for i in cells:
        cells[left] = spare[right] = i
        left += column[i] <= cut
        right += column[i] > cut
    for place in range(right):
        cells[left + place] = spare[place]
    return left


@jit()
def _subtract(whole: Floats, part: Floats) -> None:
    for b in range(len(whole)):
        whole[b] -= part[b]


@jit()
def _mean_smd(odds: Floats, cell: Indices, gaps: Floats) -> float:
    total = imbalance = 0.0
    for i in cell:
        total += odds[i]
    for j in range(len(gaps)):
        gap = 0.0
        for row in range(len(cell)):
            gap += odds[cell[row]] * gaps[j, row]
        imbalance += abs(gap)
    return imbalance / total / len(gaps)


@jit()
def _boost(
    bins: Indices,
    starts: Indices,
    sums: Floats,
    patients: Floats,
    cell: Indices,
    gaps: Floats,
    rate: float,
    most_trees: int,
    patience: int,
) -> tuple[Floats, int]:
    size = len(bins)
    odds, curvature = np.full(size, sums[1].sum() / len(cell) - 1), np.empty(size)
    order, spare = np.empty(size, np.uint32), np.empty(size, np.uint32)
    running, scratch = np.empty((SPLITS, 3, starts[-1])), np.empty(starts[-1])
    gains, cuts = np.empty(SPLITS), np.empty(SPLITS, np.int64)
    least, kept, trees = np.inf, odds[cell], 0
    for tree in range(1, most_trees + 1):
        for i in range(size):
            in_trial = 1 / (1 + odds[i])
            sums[0, i] = sums[1, i] * in_trial - patients[i]
            curvature[i] = sums[1, i] * in_trial**2 * odds[i]
            order[i] = i

        leaves = [order[:]]
        _accumulate(running[0], sums, order, bins, starts)
        gains[0], cuts[0] = _best_split(running[0], starts, scratch)
        for new in range(1, SPLITS + 1):
            k = gains[:new].argmax()
            if gains[k] == 0:
                break
            cells, j = leaves[k], 0
            while starts[j + 1] <= cuts[k]:
                j += 1
            left = _partition(cells, bins[:, j], cuts[k], spare)
            small, large = cells[:left], cells[left:]
            if len(small) > len(large):
                small, large = large, small
            leaves[k] = large
            leaves.append(small)
            if new < SPLITS:
                _accumulate(running[new], sums, small, bins, starts)
                _subtract(running[k].ravel(), running[new].ravel())
                gains[k], cuts[k] = _best_split(running[k], starts, scratch)
                gains[new], cuts[new] = _best_split(running[new], starts, scratch)

        for cells in leaves:
            slope = bend = 0.0
            for i in cells:
                slope += sums[0, i]
                bend += curvature[i]
            # Newton's step overshoots without limit where one side is a tiny share of the rows.
            factor = math.exp(min(max(rate * slope / bend, -1.0), 1.0))
            for i in cells:
                odds[i] *= factor

        imbalance = _mean_smd(odds, cell, gaps)
        if imbalance < least:
            least, kept, trees = imbalance, odds[cell], tree
        if least < BALANCED or (tree - trees >= patience and imbalance > WORSENED * least):
            break
    return kept, trees
