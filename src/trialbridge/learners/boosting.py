"""Odds of belonging to the target, by boosted trees stopped at the best balance.

This is Friedman's (2001) algorithm, which `twang::ps` runs through `gbm`: a tree is fitted to the
gradient of the logistic loss by least squares, and each leaf then takes one Newton step. Libraries
that bin coarsely and split on the second-order gain move the effect by up to a standard error.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trialbridge.core import Floats, Ints
from trialbridge.core.jit import inlined, jit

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
GRADIENT, WEIGHT, ROWS, PATIENTS, CURVATURE, ODDS, KEPT = range(7)
"""What is held for each cell. KEPT is its odds at the best balance so far."""
LEAF = np.dtype([("begin", "u8"), ("end", "u8"), ("cut", "i8"), ("gain", "f8")], align=True)
"""Where its cells lie in their order, and its best split."""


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
    odds = np.full(len(first), np.cumsum(weight)[-1] / size - 1)
    sums = np.stack([np.zeros(len(first)), weight, np.bincount(cell), patients, odds, odds, odds])
    numbered, gains = bins[first] + starts[:-1], np.empty(starts[-1])
    root = [np.bincount(numbered.ravel(), line.repeat(bins.shape[1])) for line in sums[:3]]
    trees = _boost(
        numbered,
        starts,
        sums,
        np.array(root),
        cell[:size].astype(np.uint32),
        np.ascontiguousarray(gaps.T),
        rate,
        most_trees,
        patience or most_trees,
        np.empty((2, len(first)), np.uint32),
        np.empty((SPLITS, 3, starts[-1])),
        gains,
        gains.view(np.int64),
        np.empty(SPLITS + 1, LEAF),
    )
    return BoostedOdds(sums[KEPT, cell[:size]], trees)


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


# Below, bins are numbered through all columns, and `starts` holds each column's first. A leaf's
# `running` has its cells' gradient, weight and rows by bin, summed over that bin and the column's
# lower ones. Room comes from the caller, since allocating and slicing compile slowly.


@inlined
def _accumulate(
    running: Floats,
    sums: Floats,
    order: Indices,
    leaf: Any,
    bins: Indices,
    starts: Indices,
    root: Floats,
) -> None:
    """Every tree's root has the same weight and rows in each bin, which `root` holds."""
    part = leaf.end - leaf.begin < len(order)
    for line in range(3):
        for b in range(running.shape[1]):
            running[line, b] = 0.0 if part else root[line, b]
    for place in range(leaf.begin, leaf.end):
        i = order[place]
        g, w, n = sums[GRADIENT, i], sums[WEIGHT, i], sums[ROWS, i]
        for j in range(bins.shape[1]):
            b = bins[i, j]
            running[GRADIENT, b] += g
            if part:
                running[WEIGHT, b] += w
                running[ROWS, b] += n
    for j in range(bins.shape[1]):
        g = w = n = 0.0
        for b in range(starts[j], starts[j + 1]):
            g, w, n = g + running[GRADIENT, b], w + running[WEIGHT, b], n + running[ROWS, b]
            running[GRADIENT, b], running[WEIGHT, b], running[ROWS, b] = g, w, n


@inlined
def _best_split(running: Floats, last: int, gains: Floats, bits: Ints, leaf: Any) -> None:
    """The greatest fall in the gradient's sum of squares, and the last bin left of that split."""
    gradient, weight, rows = running[GRADIENT, last], running[WEIGHT, last], running[ROWS, last]
    for b in range(len(gains)):
        g, w, n = running[GRADIENT, b], running[WEIGHT, b], running[ROWS, b]
        spread, gap = w * (weight - w) * weight, g * weight - gradient * w
        allowed = (n >= LEAST_ROWS) & (rows - n >= LEAST_ROWS) & (spread > 0)
        gains[b] = gap * gap / spread if allowed else 0.0
    # Positive floats sort as their bits do, and integers' maximum vectorises. The lowest bits,
    # which hold only rounding error, give way to the bin's number.
    best = 0
    for b in range(len(bits)):
        best = max(best, (bits[b] | BIN_BITS) - b)
    leaf.cut = BIN_BITS - (best & BIN_BITS)
    leaf.gain = gains[leaf.cut]


@inlined
def _split(leaf: Any, new: Any, orders: Indices, bins: Indices, starts: Indices) -> None:
    """Move the cells that go left to the front, and give the smaller side to `new`."""
    j, cut, begin, end = 0, leaf.cut, leaf.begin, leaf.end
    while starts[j + 1] <= cut:
        j += 1
    left = right = begin
    for place in range(begin, end):
        orders[0, left] = orders[1, right] = i = orders[0, place]
        left += np.uint64(bins[i, j] <= cut)
        right += np.uint64(bins[i, j] > cut)
    for place in range(begin, right):
        orders[0, left + place - begin] = orders[1, place]
    if left > right:  # Both count from `begin`.
        leaf.end, new.begin, new.end = left, left, end
    else:
        leaf.begin, new.begin, new.end = left, begin, left


@inlined
def _mean_smd(odds: Floats, cell: Indices, gaps: Floats) -> float:
    total = imbalance = 0.0
    for row in range(len(cell)):
        total += odds[cell[row]]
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
    root: Floats,
    cell: Indices,
    gaps: Floats,
    rate: float,
    most_trees: int,
    patience: int,
    orders: Indices,
    running: Floats,
    gains: Floats,
    bits: Ints,
    leaves: Any,
) -> int:
    """Fill `sums[KEPT]`, and return how many trees that took. `bits` is a view of `gains`."""
    size, odds, order = len(bins), sums[ODDS], orders[0]
    least, trees = np.inf, 0
    for tree in range(1, most_trees + 1):
        for i in range(size):
            in_trial = 1 / (1 + odds[i])
            sums[GRADIENT, i] = sums[WEIGHT, i] * in_trial - sums[PATIENTS, i]
            sums[CURVATURE, i] = sums[WEIGHT, i] * (in_trial * in_trial) * odds[i]
            order[i] = i

        leaves[0].begin, leaves[0].end = 0, size
        k = new = 0  # The leaf that was last split, and the one that it gave off
        while new < SPLITS:
            _accumulate(running[new], sums, order, leaves[new], bins, starts, root)
            for line in range(3 if new else 0):
                for b in range(len(gains)):
                    running[k, line, b] -= running[new, line, b]
            best = 0
            for one in range(new + 1):
                if (one == k) | (one == new):
                    _best_split(running[one], starts[1] - 1, gains, bits, leaves[one])
                best = one if leaves[one].gain > leaves[best].gain else best
            if leaves[best].gain == 0:
                break
            k, new = best, new + 1
            _split(leaves[k], leaves[new], orders, bins, starts)

        for one in range(new + 1):
            begin, end, slope, bend = leaves[one].begin, leaves[one].end, 0.0, 0.0
            for place in range(begin, end):
                slope += sums[GRADIENT, order[place]]
                bend += sums[CURVATURE, order[place]]
            # Newton's step overshoots without limit where one side is a tiny share of the rows.
            step = max(rate * slope / bend, -1.0)
            factor = math.exp(1.0 if step > 1 else step)
            for place in range(begin, end):
                odds[order[place]] *= factor

        imbalance = _mean_smd(odds, cell, gaps)
        if imbalance < least:
            least, trees = imbalance, tree
            for i in range(size):
                sums[KEPT, i] = odds[i]
        if least < BALANCED or (tree - trees >= patience and imbalance > WORSENED * least):
            break
    return trees
