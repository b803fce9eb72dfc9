"""Bayesian additive regression trees, averaged over a target population.

The priors are those of Chipman, George and McCulloch (2010), with the defaults of `dbarts::bart`.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from trialbridge.core import Bools, FitError, Floats
from trialbridge.learners.bart.sampler import Prior, reseat, sample
from trialbridge.learners.bart.trees import CUTS, Bins, Forest, points, stumps
from trialbridge.learners.matrices import independent_columns, solve

K = 2  # Prior SDs of f between the outcome's midrange and its extremes, or ±3 probits
NU, Q = 3, 0.9  # σ² is νλ/χ²(ν), and lies under the linear model's with chance q
THINNING = 4
SETTLING = 15


@dataclass(frozen=True)
class ChainEnd:
    """Where a chain stopped, from which one on much the same data can go on."""

    forest: Forest
    variance: float
    columns: int


@dataclass(frozen=True)
class BartFit:
    means: Floats
    """By draw, the target's mean outcome or risk under control and under treatment."""
    sigma: Floats
    """By draw, the residual SD; empty for a probit model."""
    at_rows: Floats | None
    """For each of `rows`, the posterior mean outcome or risk under control and under treatment."""
    end: ChainEnd


def bart(
    x: Floats,
    treated: Bools,
    y: Floats,
    target: Floats,
    target_weights: Floats,
    rng: np.random.Generator,
    *,
    probit: bool = False,
    rows: Floats | None = None,
    trees: int = 200,
    burn_in: int = 100,
    draws: int = 1000,
    after: ChainEnd | None = None,
) -> BartFit:
    """Fit y = f(x, arm) + N(0, σ²) or, for y in {0, 1}, P(y = 1) = Φ(f(x, arm)).

    A chain that starts `after` another, on another imputation, needs only `SETTLING` sweeps.
    """
    if probit:
        centre, scale, variance = 0.0, 1.0, 1.0
        prior = Prior(True, (3 / K) ** 2 / trees, 0.0)
    else:
        centre, scale = (y.max() + y.min()) / 2, float(np.ptp(y))
        if scale == 0:
            raise FitError("its outcome is the same for every patient")
        # Rounded, so that a change of units cannot change a draw.
        y = np.round((y - centre) / scale, 9)
        variance = _linear_sigma(x, treated, y) ** 2
        prior = Prior(False, (0.5 / K) ** 2 / trees, variance * float(chdtri(NU, Q)))

    forest, trial = stumps(np.vstack([_bins(x, x), CUTS * treated.astype(np.uint8)]), y, trees)
    cells, cell = _distinct(_bins(target, x))
    shares = np.bincount(cell, target_weights) / target_weights.sum()
    row_cells, row_cell = _distinct(_bins(x[:0] if rows is None else rows, x))
    people = points(cells, shares)
    if after and after.columns == len(trial.sets):
        for part in ("nodes", "leaves", "twigs"):
            getattr(forest, part)[:] = getattr(after.forest, part)
        reseat(forest, trial, people)
        burn_in, variance = SETTLING, after.variance
    trace, chosen = np.zeros((burn_in + draws, 3)), points(row_cells, np.zeros(row_cells.shape[1]))
    sample(
        forest,
        trial,
        people,
        chosen,
        prior,
        variance,
        rng.chisquare(NU + len(y), len(trace)),
        burn_in,
        THINNING,
        rng,
        trace,
    )
    at_rows = chosen.sums[row_cell] / len(range(0, draws, THINNING))
    return BartFit(
        centre + scale * trace[burn_in:, :2],
        np.empty(0) if probit else scale * trace[burn_in:, 2],
        None if rows is None else centre + scale * at_rows,
        ChainEnd(forest, float(trace[-1, 2] ** 2), len(trial.sets)),
    )


def _bins(values: Floats, x: Floats) -> Bins:
    """For each column that varies in the trial, how many of its cuts lie below each value.

    The cuts are evenly spaced inside the trial's range.
    """
    low, span = x.min(axis=0), np.ptp(x, axis=0)
    varying = np.flatnonzero(span)
    bins = np.empty((len(varying), len(values)), np.uint8)
    for line, j in zip(bins, varying, strict=True):
        place = np.round((values[:, j] - low[j]) / span[j] * (CUTS + 1), 6)
        line[:] = np.clip(np.ceil(place) - 1, 0, CUTS)
    return bins


def _distinct(bins: Bins) -> tuple[Bins, NDArray[np.intp]]:
    """The rows that trees can tell apart, and which of them each row is."""
    keys = np.zeros((bins.shape[1], len(bins) + 1), np.uint8)  # Never empty, even with no column
    keys[:, 1:] = bins.T
    _, first, inverse = np.unique(keys.view(f"V{len(bins) + 1}").ravel(), True, True)
    return bins[:, first], inverse


def _linear_sigma(x: Floats, treated: Bools, y: Floats) -> float:
    """The residual SD of least squares, or the outcome's SD if that leaves no degree of freedom."""
    z = np.column_stack([x, treated, y])
    z -= z[0]  # Makes a constant column exactly zero.
    z -= z.mean(axis=0)
    gram = z.T @ z
    kept = independent_columns(gram[:-1, :-1])
    freedom = len(y) - len(kept) - 1
    if freedom < 1:
        return round(float(y.std(ddof=1)), 6)
    explained = gram[kept, -1] @ solve(gram[np.ix_(kept, kept)], gram[kept, -1])
    # The floor keeps the prior proper when the linear fit is exact.
    return round(float(np.sqrt(max((gram[-1, -1] - explained) / freedom, 1e-8))), 6)
