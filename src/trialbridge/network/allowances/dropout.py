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

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trialbridge.core import Bools, Floats, Ints
from trialbridge.learners.dropout import chance_observed, flexible_columns
from trialbridge.learners.glm import Family
from trialbridge.learners.likelihood import Blocks, Likelihood, Nested, design
from trialbridge.learners.matrices import inverse, solve
from trialbridge.network.allowances.own_splines import Design, Inverse, learnt_penalties

# Penalties do not depend on the number of patients, so this many are enough to learn them from.
LEARNING_ROWS = 4000
# A larger study's correction comes from a sample of about this many, and has the sample's error.
ENOUGH_ROWS = 20_000
LEAST_PENALTY, MOST_PENALTY = 0.1, 1.0
# Groups of columns that share a penalty, beside those of `flexible_columns`.
BY_ARM, SPLINES, POWERS = 1, 2, 4
DEGREE = 4


@dataclass(frozen=True)
class _Arm:
    z: Floats
    """(1, terms) of every patient."""
    y: Floats
    """0 where it is missing."""
    weights: Floats
    """1/π, or 0 without an outcome."""


@dataclass(frozen=True)
class Dropout:
    arms: Sequence[_Arm]
    columns: Ints
    penalty: Floats
    family: Family


def _design(arms: Sequence[Floats], columns: Ints) -> tuple[Design, Ints]:
    """X from each arm's z, and its columns' groups. It is too large to keep for every study."""
    curves, groups = _curves(np.vstack([z[:, 1:] for z in arms]))
    block, term = np.divmod(columns, arms[0].shape[1])
    rows, places, splines = [], [], int(np.sum(groups == SPLINES))
    for a, own in enumerate(np.split(curves, np.cumsum([len(z) for z in arms])[:-1])):
        used = (block == 0) | (block == a)
        rows.append(np.hstack([arms[a][:, term[used]], own]))
        places.append(np.r_[np.flatnonzero(used), len(columns) + np.arange(len(groups))])
    every = np.r_[np.zeros(len(columns), int), groups, np.full(splines * len(arms), BY_ARM)]
    return Design(rows, places, len(columns) + len(groups), splines), every


def fit_dropout(blocks: Blocks, columns: Ints, family: Family) -> Dropout:
    """`blocks` holds each arm's (1, x) and y, with NaN for a missing outcome."""
    sizes = [int(np.count_nonzero(~np.isnan(y))) for _, y, *_ in blocks]
    every = _stride(sizes, ENOUGH_ROWS)
    sample = [(np.ascontiguousarray(z[::every]), y[::every]) for z, y, *_ in blocks]
    arms = [
        _Arm(z, np.nan_to_num(y), ~np.isnan(y) / chance_observed(z[:, 1:], ~np.isnan(y)))
        for z, y in sample
    ]
    x, groups = _design([arm.z for arm in arms], columns)
    observed = [np.flatnonzero(arm.weights) for arm in arms]
    stride = _stride([len(rows) for rows in observed], LEARNING_ROWS)
    x = replace(x, rows=[own[rows[::stride]] for own, rows in zip(x.rows, observed, strict=True)])
    y = [arm.y[rows[::stride]] for arm, rows in zip(arms, observed, strict=True)]
    least = np.where(groups == 0, family.flat_penalty, LEAST_PENALTY)
    penalty = learnt_penalties(x, y, family, least, groups) * (groups > 0)
    # A small study cannot see its own curves, but the bias from ignoring them adds up over many.
    powers = groups == POWERS
    penalty[powers] = np.minimum(penalty[powers], MOST_PENALTY * powers.sum())
    return Dropout(arms, columns, penalty, family)


def _stride(sizes: Sequence[int], enough: int) -> int:
    """Rows are in content order, so every kth is a stratified sample. No arm is left small."""
    return max(min(sum(sizes) // enough, min(sizes) // (enough // 20)), 1)


def _curves(x: Floats) -> tuple[Floats, Ints]:
    """Splines and products, and powers too: a spline is straight in the tails, where many leave."""
    flexible, group = flexible_columns(x)
    powers = [
        np.linalg.qr(np.vander(line, DEGREE + 1, increasing=True))[0][:, 2:] * np.sqrt(len(x))
        for line in flexible[:, group == 1].T
        if len(np.unique(line)) > DEGREE
    ]
    last = np.r_[np.flatnonzero(group > SPLINES), np.flatnonzero(group == SPLINES)]
    groups = np.r_[np.full((DEGREE - 1) * len(powers), POWERS), group[last]]
    return np.hstack([*powers, flexible[:, last]]), groups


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
    arms, size, family = dropout.arms, len(dropout.columns), dropout.family
    x = _design([arm.z for arm in arms], dropout.columns)[0]
    # Z is the first of X's columns.
    z = Design(
        [rows[:, : np.sum(place < size)] for rows, place in zip(x.rows, x.places, strict=True)],
        [place[place < size] for place in x.places],
        size,
        0,
    )
    fitted = [family.inside(family.mean(eta)) for eta in z.times(at)]
    w = [family.variance(mean) for mean in fitted]
    residuals = [arm.y - mean for arm, mean in zip(arms, fitted, strict=True)]
    stands_for, seen = [arm.weights for arm in arms], [arm.weights > 0 for arm in arms]
    whole = inverse(z.in_place(z.squares(w)).sum(axis=0))
    observed = z.in_place(z.squares(_each(w, seen)))
    plain = inverse(observed.sum(axis=0))
    covariance = Inverse(x, x.squares(_each(w, stands_for)), dropout.penalty)
    b = covariance.times(x.score(_each(residuals, stands_for)))
    curved = x.times(b)
    step, plain_step = whole @ z.score(_each(w, curved)), plain @ z.score(_each(residuals, seen))

    # Each arm's mean has the error of the weighted fit, and the bias that the penalty may leave.
    means = np.array([design(np.eye(1, arm.z.shape[1]), a, dropout.columns)[0]
                      for a, arm in enumerate(arms)]).T  # fmt: skip
    squared = np.concatenate(_each(w, _each(stands_for, stands_for)))
    gradients = [x.score(_each(w, z.times(lever))) for lever in (whole @ means).T]
    influence = covariance.times(np.transpose(gradients))
    variances = squared @ np.vstack(x.times(influence)) ** 2 + dropout.penalty @ influence**2
    ratio = 1.0
    if residual_variance:
        by_arm = residuals, stands_for, curved, z.times(step), z.times(plain_step)
        left, weights, curves, lines, plain_lines = (np.concatenate(one) for one in by_arm)
        misfit = float(np.mean((curves - lines) ** 2))
        leverages = np.concatenate([covariance.leverages(a) for a in range(len(arms))])
        noise = float(np.average((left - curves) ** 2, weights=weights))
        noise /= 1 - min(float(squared @ leverages) / len(left), 0.9)
        errors = (left - plain_lines)[weights > 0]
        ratio = (noise + misfit) * (len(errors) - size) / float(errors @ errors)
        variances = (noise * variances + misfit * _diagonal(whole, means)) / (noise + misfit)
    # Only each arm's size changes. The covariance's own shape would tell who dropped out.
    inflation = np.maximum(variances / _diagonal(plain, means), 1)
    inflated = solve(np.tensordot(1 / inflation, observed, 1), np.eye(size))
    return Correction(dropout.columns, step - plain_step, inflated - plain, ratio)


def _diagonal(matrix: Floats, vectors: Floats) -> Floats:
    return np.sum(vectors * (matrix @ vectors), axis=0)


def _each(first: Sequence[Floats], second: Sequence[Floats | Bools]) -> list[Floats]:
    """Their products, arm by arm."""
    return [left * right for left, right in zip(first, second, strict=True)]


def corrected(pairs: Sequence[Nested], by: Correction, width: int) -> list[Nested]:
    """Each imputation's likelihoods, with and without interactions."""
    return [by.applied(full).nested(width) for full, _ in pairs]
