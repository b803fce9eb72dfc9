"""One complete study's regression on arm × terms (Seo et al., equation 3), as a quadratic form.

The full design Z has a block (1, x) for the first arm, which all patients share, and a block for
each other arm, which holds the differences from it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trialbridge.core import Bools, FitError, Floats, Ints
from trialbridge.learners.matrices import independent_columns, solve


@dataclass(frozen=True)
class Normal:
    mean: Floats
    covariance: Floats

    def mapped(self, matrix: Floats) -> "Normal":
        return Normal(matrix @ self.mean, matrix @ self.covariance @ matrix.T)


def mixture(parts: Sequence[Normal], weights: Floats | None = None) -> Normal:
    """The mean and covariance of a mixture; by default its parts are equally likely."""
    weights = np.full(len(parts), 1 / len(parts)) if weights is None else weights
    within = np.einsum("p,pij->ij", weights, np.array([part.covariance for part in parts]))
    return mixed(np.array([part.mean for part in parts]), within, weights)


def mixed(means: Floats, within: Floats, weights: Floats) -> Normal:
    """From a row of `means` for each part, and the weighted mean of their covariances."""
    mean = weights @ means
    covariance = within + ((means - mean).T * weights) @ (means - mean)
    return Normal(mean, (covariance + covariance.T) / 2)


# Under a flat prior on σ, the posterior of σ² has a mean only from four degrees of freedom.
FEWEST_DF = 4


class Block(NamedTuple):
    """One arm's patients."""

    z: Floats
    """(1, standardised terms)."""
    y: Floats
    exposure: Floats | None = None
    """Their times at risk, if the outcome has any."""
    weights: Floats | None = None
    """For a time to an event, by interval: to stand in for those who are no longer seen."""
    cluster: Ints | None = None


Blocks = Sequence[Block]


@dataclass(frozen=True)
class Likelihood:
    """-2 log L = [rss + (θ - θ̂)ᵀG(θ - θ̂)] / σ². Without `rss`, σ is 1."""

    columns: Ints
    estimate: Floats
    gram: Floats
    rss: float | None
    n: int

    def restricted(self, kept: Bools) -> "Likelihood":
        """With the other coefficients held at zero; exact for least squares."""
        if kept.all():
            return self
        gram = self.gram[np.ix_(kept, kept)]
        estimate = solve(gram, self.gram[kept] @ self.estimate)
        shift = self.estimate.copy()
        shift[kept] -= estimate
        rss = None if self.rss is None else self.rss + float(shift @ self.gram @ shift)
        return Likelihood(self.columns[kept], estimate, gram, rss, self.n)

    def nested(self, width: int) -> "Nested":
        """Itself, and without interactions. An arm has `width` columns."""
        return self, self.restricted(~is_interaction(self.columns, width))

    def posterior(self) -> tuple[Normal, float]:
        """Under flat priors on θ and σ; also the mean of σ²."""
        variance = 1.0 if self.rss is None else self.rss / (self.n - len(self.estimate) - 3)
        inverse = solve(self.gram, np.eye(len(self.gram)))
        return Normal(self.estimate, variance * inverse), variance


Nested = tuple[Likelihood, Likelihood]
"""With interactions, and without."""


def is_interaction(columns: Ints, width: int) -> Bools:
    return (columns >= width) & (columns % width > 0)


def design_squares(arm_squares: Sequence[Floats]) -> Floats:
    """ZᵀZ, from each arm's Σ (1, x)(1, x)ᵀ."""
    arms, width = len(arm_squares), len(arm_squares[0])
    total = np.zeros((arms, width, arms, width))
    for a, squares in enumerate(arm_squares):
        total[0, :, a] = total[a, :, 0] = total[a, :, a] = squares
    total[0, :, 0] = np.sum(arm_squares, axis=0)
    return total.reshape(arms * width, -1)


def design(z: Floats, arm: int, columns: Ints) -> Floats:
    """These columns of Z, for one arm's (1, x)."""
    block, term = np.divmod(columns, z.shape[1])
    return z[:, term] * ((block == 0) | (block == arm))


def estimable(gram: Floats, width: int, room: int, withheld: Bools | None = None) -> Ints:
    """The independent columns of Z: the arms' intercepts, then slopes, then interactions.

    If there are more than `room`, all interactions go, and then all slopes.
    """
    columns = np.arange(len(gram))
    rank = (columns % width > 0).astype(int) + is_interaction(columns, width)
    order = np.argsort(rank, kind="stable")
    if withheld is not None:
        order = order[~withheld[order]]
    kept = order[independent_columns(gram[np.ix_(order, order)])]
    for highest in (1, 0):
        if len(kept) > room:
            kept = kept[rank[kept] <= highest]
    return kept


def least_squares(blocks: Blocks, gram: Floats, withheld: Bools | None = None) -> Nested:
    """With and without interactions. `gram` is ZᵀZ."""
    width, n = blocks[0][0].shape[1], sum(len(y) for _, y, *_ in blocks)
    moment = np.array([y @ z for z, y, *_ in blocks])
    moment[0] = moment.sum(axis=0)
    kept = estimable(gram, width, n - FEWEST_DF, withheld)
    if n - len(kept) < FEWEST_DF:
        raise FitError("it has too few patients with an outcome")
    gram = gram[np.ix_(kept, kept)]
    estimate = solve(gram, moment.ravel()[kept])
    rss = sum(float(y @ y) for _, y, *_ in blocks) - float(estimate @ moment.ravel()[kept])
    if rss < 1e-9 * n:
        raise FitError("its outcome is constant, or follows exactly from the arm and covariates")
    return Likelihood(kept, estimate, gram, rss, n).nested(width)
