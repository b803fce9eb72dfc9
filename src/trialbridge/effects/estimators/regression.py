"""Regressions of the outcome on covariates and arm, and the `regression` method."""

from functools import partial

import numpy as np

from trialbridge.core import FitError, Floats, Ints
from trialbridge.effects.comparison import Comparison, Setup
from trialbridge.effects.estimators.arm_design import ArmDesign, arm_design
from trialbridge.effects.estimators.arm_means import (
    ArmMeans,
    OutcomeFit,
    linear_estimate,
    projector,
)
from trialbridge.effects.estimators.outcomes import Outcomes
from trialbridge.effects.features import GOOD_BALANCE
from trialbridge.learners.glm import Family, with_intercept
from trialbridge.learners.matrices import independent_columns
from trialbridge.learners.smoother import Smoother, learnt_penalty, smoother

RIDGE = 1e-5


def _weighted_fit(
    design: ArmDesign,
    y: Floats,
    family: Family,
    penalty: Floats,
    weights: Floats,
    cluster: Ints | None,
) -> tuple[Smoother, Floats]:
    # Weights that sum to their effective size make the penalty mean the same at any overlap.
    weights = weights * weights.sum() / (weights @ weights)
    fit = smoother(design.z, y, family, penalty, weights, cluster)
    return fit, np.minimum(family.mean(design.predict(fit.coefficients)), family.ceiling(y))


def fit_by_arm(
    comparison: Comparison, y: Floats, family: Family, weights: Floats
) -> tuple[Smoother, Floats]:
    """The weighted regression with arm interactions, and its predictions under each arm."""
    design = comparison.line_by_arm
    return _weighted_fit(
        design, y, family, design.penalty(family, RIDGE), weights, comparison.cluster
    )


def enough_for_regression(comparison: Comparison) -> bool:
    terms = len(independent_columns(comparison.x.T @ comparison.x))
    return bool(comparison.arms.sum(axis=0).min() >= terms + 3)


def with_squares(comparison: Comparison, shares: Floats) -> tuple[ArmDesign, Ints]:
    """Adds the square of each covariate whose spread the weights leave unlike the target's.

    Where predictions are made, a square is shifted to the target's mean of it, the variance. The
    squares have a group for their penalty, and their interactions another.
    """
    if not enough_for_regression(comparison.completers):
        raise FitError("an arm has too few patients for the number of covariates")
    columns = comparison.lines & (comparison.sds > 0)
    if matching := comparison.matching:
        columns &= matching.moments
    squares = ((comparison.x - comparison.means)[:, columns] / comparison.sds[columns]) ** 2
    gaps = 1 - shares @ squares
    # A standard normal's square has an SD of √2.
    unmatched = np.abs(gaps) / np.sqrt(2) > GOOD_BALANCE
    f = np.hstack([with_intercept(comparison.x), squares[:, unmatched] - 1])
    shift = np.pad(gaps[unmatched], (comparison.x.shape[1] + 1, 0))
    seen = comparison.observed
    is_square = np.arange(f.shape[1]) > comparison.x.shape[1]
    group = np.concatenate([is_square, 2 * is_square])
    return arm_design(f[seen], f + shift, comparison.treated[seen], f.shape[1]), group


def regression(outcomes: Outcomes, shares: Floats, setup: Setup) -> OutcomeFit:
    """The weighted regression with arm interactions, averaged over the target.

    Under the entropy weights `shares` the trial has the target's means, so it stands in for the
    target's rows: exactly under the identity link, and otherwise to first order (Josey et al., Stat
    Med 2021;40:4310). Squares are shrunk, so they matter only where the outcome is seen to curve.
    """
    comparison, y, family = outcomes.comparison, outcomes.standard, setup.outcome.family
    design, group = with_squares(comparison, shares)
    penalty, completers = design.penalty(family, RIDGE), comparison.completers
    if group.any():
        penalty = learnt_penalty(
            design.z, y, family, np.where(group > 0, 0.01, penalty), group, completers.precision
        )
    over_trial = projector(comparison.x, shares)

    def means(weights: Floats) -> ArmMeans:
        fit, predictions = _weighted_fit(
            design, y, family, penalty, comparison.with_dropout(weights), completers.cluster
        )
        pull = fit.pull(design.gradient(family.variance(predictions) * shares[:, None]))
        surface = partial(over_trial, predictions)
        return linear_estimate(
            shares @ predictions, pull, y - fit.held_out, comparison.observed, surface
        )

    return OutcomeFit(means)
