"""A study's regression as it would be had everyone's outcome been observed.

The model is linear, so where prognosis is curved its fit depends on who is in it, and dropout
that differs by arm then passes for an effect. A richer regression X = [Z, curves] is fitted to
the patients with an outcome, each weighted by 1/π, the inverse of their chance of having one. Its
predictions for all patients are then regressed on Z:

    b = H⁻¹Xᵀ(W/π)u,    H = Xᵀ(W/π)X + P,    θ̂ = Kb,    K = (ZᵀWZ)⁻¹ZᵀWX

Z is not penalised, so θ̂ is right if either the curves or π are (Bang and Robins, Biometrics
2005;61:962). u and W are the working response and weights at a given θ, which makes θ̂ one step of
Newton's method. For least squares they are the outcome and 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trialbridge.core import Floats, Ints
from trialbridge.learners.dropout import chance_observed, flexible_columns
from trialbridge.learners.glm import Family, solve
from trialbridge.learners.likelihood import Blocks, Likelihood, Nested, design
from trialbridge.learners.smoother import learnt_penalty

# Penalties do not depend on the number of patients, so this many are enough to learn them from.
LEARNING_ROWS = 4000
# A larger study's correction comes from a sample of about this many, and has the sample's error.
ENOUGH_ROWS = 20_000
# Rows are taken in batches of about this many numbers, to bound the memory.
BATCH = 4_000_000
LEAST_PENALTY, MOST_PENALTY = 0.1, 1.0
# Groups of columns that share a penalty, beside those of `flexible_columns`.
BY_ARM, SPLINES, POWERS = 1, 2, 4
DEGREE = 4


@dataclass(frozen=True)
class _Arm:
    z: Floats
    """(1, terms) of every patient."""
    curves: Floats
    y: Floats
    """0 where it is missing."""
    weights: Floats
    """1/π, or 0 without an outcome."""


@dataclass(frozen=True)
class Dropout:
    arms: Sequence[_Arm]
    columns: Ints
    bends: Ints
    """The splines, which each arm also has its own of. The other curves are common to the arms."""
    penalty: Floats
    family: Family

    def rows(self, a: int, chosen: slice | Ints) -> Floats:
        """X for some patients of arm `a`."""
        arm = self.arms[a]
        curves = arm.curves[chosen]
        own = [curves[:, self.bends] * (b == a) for b in range(len(self.arms))]
        return np.hstack([design(arm.z[chosen], a, self.columns), curves, *own])

    def batches(self) -> Iterator[tuple[int, Floats, Floats, Floats]]:
        """The arm, X, the outcomes and 1/π."""
        step = max(BATCH // len(self.penalty), 1)
        for a, arm in enumerate(self.arms):
            for start in range(0, len(arm.y), step):
                chosen = slice(start, start + step)
                yield a, self.rows(a, chosen), arm.y[chosen], arm.weights[chosen]


def fit_dropout(blocks: Blocks, columns: Ints, family: Family) -> Dropout:
    """`blocks` holds each arm's (1, x) and y, with NaN for a missing outcome."""
    sizes = [int(np.count_nonzero(~np.isnan(y))) for _, y, *_ in blocks]
    every = _stride(sizes, ENOUGH_ROWS)
    sample = [(z[::every], y[::every]) for z, y, *_ in blocks]
    columns_of_all, shared = _curves(np.vstack([z[:, 1:] for z, _ in sample]))
    curves = np.split(columns_of_all, np.cumsum([len(y) for _, y in sample])[:-1])
    arms = [
        _Arm(z, own, np.nan_to_num(y), ~np.isnan(y) / chance_observed(z[:, 1:], ~np.isnan(y)))
        for (z, y), own in zip(sample, curves, strict=True)
    ]
    bends = np.flatnonzero(shared == SPLINES)
    groups = np.r_[np.zeros(len(columns), int), shared, np.full(len(bends) * len(arms), BY_ARM)]
    dropout = Dropout(arms, columns, bends, np.zeros(len(groups)), family)

    observed = [np.flatnonzero(arm.weights) for arm in arms]
    stride = _stride([len(rows) for rows in observed], LEARNING_ROWS)
    x = np.vstack([dropout.rows(a, rows[::stride]) for a, rows in enumerate(observed)])
    y = np.concatenate([arm.y[rows[::stride]] for arm, rows in zip(arms, observed, strict=True)])
    least = np.where(groups == 0, family.flat_penalty, LEAST_PENALTY)
    penalty = learnt_penalty(x, y, family, least, groups) * (groups > 0)
    # A small study cannot see its own curves, but the bias from ignoring them adds up over many.
    powers = groups == POWERS
    penalty[powers] = np.minimum(penalty[powers], MOST_PENALTY * powers.sum())
    return replace(dropout, penalty=penalty)


def _stride(sizes: Sequence[int], enough: int) -> int:
    """Rows are in content order, so every kth is a stratified sample. No arm is left small."""
    return max(min(sum(sizes) // enough, min(sizes) // (enough // 20)), 1)


def _curves(x: Floats) -> tuple[Floats, Ints]:
    """Splines and products, and powers too: a spline is straight in the tails, where many leave."""
    flexible, group = flexible_columns(x)
    blocks = [flexible[:, group > 1]]
    for line in flexible[:, group == 1].T:
        if len(np.unique(line)) > DEGREE:
            orthogonal = np.linalg.qr(np.vander(line, DEGREE + 1, increasing=True))[0]
            blocks.append(orthogonal[:, 2:] * np.sqrt(len(x)))
    powers = (DEGREE - 1) * (len(blocks) - 1)
    return np.hstack(blocks), np.r_[group[group > 1], np.full(powers, POWERS)]


@dataclass(frozen=True)
class Correction:
    """What the patients without an outcome change in a fit to those with one."""

    columns: Ints
    shift: Floats
    added: Floats
    """To the covariance, over σ²."""
    variance_ratio: float

    def applied(self, likelihood: Likelihood) -> Likelihood:
        """To the fit of any one imputation, whose columns may differ a little."""
        _, ours, theirs = np.intersect1d(self.columns, likelihood.columns, return_indices=True)
        unit, shift = np.eye(len(likelihood.columns)), np.zeros(len(likelihood.columns))
        shift[theirs], added = self.shift[ours], np.zeros_like(unit)
        added[np.ix_(theirs, theirs)] = self.added[np.ix_(ours, ours)]
        gram = solve(solve(likelihood.gram, unit) + added, unit)
        rss = None if likelihood.rss is None else likelihood.rss * self.variance_ratio
        return replace(likelihood, estimate=likelihood.estimate + shift, gram=gram, rss=rss)


def correction(dropout: Dropout, at: Floats, *, residual_variance: bool = False) -> Correction:
    """`at` is the θ, on the dropout's columns, at which the likelihood is linearised."""
    size, width, family = len(dropout.columns), len(dropout.penalty), dropout.family
    weighted, squared = np.zeros((2, width, width))
    everyone = np.zeros((width, width))
    observed = np.zeros((len(dropout.arms), size, size))
    score, plain_score = np.zeros(width), np.zeros(size)
    for a, x, y, inverse in dropout.batches():
        mean = family.inside(family.mean(x[:, :size] @ at))
        sd = np.sqrt(family.variance(mean))
        x, residual = x.T * sd, (y - mean) / sd
        root, full, seen = x * np.sqrt(inverse), x * inverse, x[:size] * (inverse > 0)
        weighted += root @ root.T
        squared += full @ full.T
        everyone += x @ x.T
        observed[a] += seen @ seen.T
        score += full @ residual
        plain_score += seen @ residual

    information, gram = weighted + np.diag(dropout.penalty), everyone[:size, :size]
    b, projection = solve(information, score), solve(gram, everyone[:size])
    plain = solve(observed.sum(axis=0), np.eye(size))
    step, plain_step = projection @ b, plain @ plain_score

    # Each arm's mean has the error of the weighted fit, and the bias that the penalty may leave.
    means = np.array([design(np.eye(1, arm.z.shape[1]), a, dropout.columns)[0]
                      for a, arm in enumerate(dropout.arms)]).T  # fmt: skip
    influence = solve(information, projection.T @ means)
    variances = _diagonal(squared + np.diag(dropout.penalty), influence)
    ratio = 1.0
    if residual_variance:
        patients = sum(len(arm.y) for arm in dropout.arms)
        misfit = max(float(b @ everyone @ b - step @ gram @ step), 0) / patients
        noise, before = _residual_variances(dropout, at, b, plain_step)
        noise /= 1 - min(np.trace(solve(information, squared)) / patients, 0.9)
        ratio = (noise + misfit) / before
        variances = noise * variances + misfit * _diagonal(solve(gram, np.eye(size)), means)
        variances /= noise + misfit
    # Only each arm's size changes. The covariance's own shape would tell who dropped out.
    inflation = np.maximum(variances / _diagonal(plain, means), 1)
    inflated = solve(np.tensordot(1 / inflation, observed, 1), np.eye(size))
    return Correction(dropout.columns, step - plain_step, inflated - plain, ratio)


def _diagonal(matrix: Floats, vectors: Floats) -> Floats:
    return np.sum(vectors * (matrix @ vectors), axis=0)


def _residual_variances(
    dropout: Dropout, at: Floats, b: Floats, plain_step: Floats
) -> tuple[float, float]:
    """The weighted mean square about the curves, and the unbiased one about the plain fit."""
    curved = straight = weight = n = 0.0
    for _, x, y, inverse in dropout.batches():
        z = x[:, : len(at)]
        curved += float(inverse @ (y - z @ at - x @ b) ** 2)
        straight += float((inverse > 0) @ (y - z @ (at + plain_step)) ** 2)
        weight, n = weight + inverse.sum(), n + np.count_nonzero(inverse)
    return curved / weight, straight / (n - len(at))


def corrected(pairs: Sequence[Nested], by: Correction, width: int) -> list[Nested]:
    """Each imputation's likelihoods, with and without interactions."""
    return [by.applied(full).nested(width) for full, _ in pairs]
