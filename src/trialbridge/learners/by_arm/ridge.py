"""A study's likelihood as a quadratic: that at its maximum under a ridge, less the ridge."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from trialbridge.core import Bools, Floats, Ints
from trialbridge.learners import likelihood
from trialbridge.learners.glm import newton
from trialbridge.learners.logistic_likelihood import EFFECT_SD, learnt_variances
from trialbridge.learners.matrices import solve

# Prior SDs that only say where a study's own quadratic should fit.
INTERCEPT_SD, SHAPE_SD, CHANGE_SD = 10.0, 2.0, 0.4


class ArmLikelihood(Protocol):
    """A function of one arm's coefficients: those of `z`, and then any of its baseline's shape."""

    @property
    def z(self) -> Floats: ...

    def loss(self, coefficients: Floats) -> float: ...

    def derivatives(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """The score and the information."""


def ridge_likelihoods(
    arms: Sequence[ArmLikelihood], gram: Floats, withheld: Bools, start: Floats, *, rough: bool
) -> likelihood.Nested:
    """With and without interactions, of which the arms' differences in shape are some.

    `start` holds coefficients that suit all the arms.
    """
    width, n = len(start), sum(len(arm.z) for arm in arms)
    room = n - likelihood.FEWEST_DF + len(arms) * (width - arms[0].z.shape[1])
    kept = likelihood.estimable(gram, width, room, withheld)
    full, mean = _at_ridge(arms, kept, width, start[kept % width] * (kept < width), rough)
    if rough:
        return full.nested(width)
    main = ~likelihood.is_interaction(kept, width)
    return full, _at_ridge(arms, kept[main], width, mean[main], rough)[0]


def _at_ridge(
    arms: Sequence[ArmLikelihood], columns: Ints, width: int, mean: Floats, rough: bool
) -> tuple[likelihood.Likelihood, Floats]:
    own = [(arm, likelihood.design(np.eye(width), a, columns)) for a, arm in enumerate(arms)]

    def loss(beta: Floats) -> float:
        return sum(arm.loss(picks @ beta) for arm, picks in own)

    def derivatives(beta: Floats) -> tuple[Floats, Floats]:
        parts = [(picks, *arm.derivatives(picks @ beta)) for arm, picks in own]
        score = np.sum([picks.T @ u for picks, u, _ in parts], axis=0)
        return score, np.sum([picks.T @ i @ picks for picks, _, i in parts], axis=0)

    term, unit = columns % width, np.eye(len(columns))
    shape = term >= arms[0].z.shape[1]
    sloped, compares = (term > 0) & ~shape, columns >= width
    fixed = np.where(shape, CHANGE_SD, EFFECT_SD), np.where(shape, SHAPE_SD, INTERCEPT_SD)
    groups = sloped & ~compares, sloped & compares
    prior = learnt_variances(np.where(compares, *fixed) ** 2, groups, 0 * mean, 0 * mean)
    for tolerance in (1e-2, 1e-2) if rough else (1e-2, 1e-2, 1e-2, 1e-9):
        penalty = 1 / prior
        fit = newton(unit, loss, derivatives, penalty, mean, tolerance)
        mean = fit.coefficients
        determined = 1 - np.diag(solve(fit.information, unit)) * penalty
        prior = learnt_variances(prior, groups, mean, determined)
    gram = fit.information - np.diag(penalty)
    estimate = mean + solve(gram, penalty * mean)
    return likelihood.Likelihood(columns, estimate, gram, None, sum(len(a.z) for a in arms)), mean
