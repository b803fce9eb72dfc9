"""Targeted maximum likelihood (Rudolph and van der Laan, J R Stat Soc B 2017;79:1509).

An outcome model Q predicts each person's outcome under each arm a. One step εₐ for each arm then
moves it to Q*, under which the arm's weighted residuals sum to zero. The estimate is the mean of Q*
over the target. It is consistent if either Q or the weights are right.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from trialbridge.core import Floats
from trialbridge.effects.comparison import Comparison, Setup
from trialbridge.effects.estimators.arm_means import ArmMeans, OutcomeFit, held_out, linear_estimate
from trialbridge.effects.estimators.outcome_model import Predictions, outcome_model
from trialbridge.effects.estimators.outcomes import Outcomes
from trialbridge.pooling.sandwich import sandwich


def tmle(outcomes: Outcomes, weights: Floats, setup: Setup) -> OutcomeFit:
    comparison, conventions = outcomes.comparison, setup.conventions
    gap = gap_after_weighting(comparison, weights) if conventions.flexible_models else None
    model = outcome_model(comparison.completers, outcomes.standard, setup, gap)
    step = _weighted_step if conventions.weighted_targeting else _clever_covariate_step
    return OutcomeFit(partial(step, outcomes, model.q), model.ensemble, model.failures)


def gap_after_weighting(comparison: Comparison, weights: Floats) -> Floats:
    weights = comparison.with_dropout(weights)
    trial, target = np.split(comparison.completers.lines_and_products, [len(weights)])
    return np.average(target, 0, comparison.target_weights) - np.average(trial, 0, weights)


def targeted(
    outcomes: Outcomes, q: Predictions, weights: Floats, u: Floats
) -> tuple[Floats, Floats, Floats]:
    """link(Q*) = link(Q) + εₐ, with the weights in the loss, so that they never multiply ε.

    Returns Q* on the target's rows, and the completers' pull l and held-out residuals. With `u` the
    target's shares, an arm's estimate Σ u·Q* is linearised as Σ lⱼyⱼ. For a mean, l is the
    patient's share of the arm's weight, plus their pull on (Q's target mean − its trial mean).
    """
    comparison, y, family = outcomes.comparison, outcomes.standard, outcomes.outcome.family
    arms = comparison.completers.arms
    shares = comparison.completers.arm_shares(comparison.with_dropout(weights))
    epsilon = family.shifts(arms, y, q.fitted, shares.sum(axis=1) * len(y))
    fitted = family.mean(family.link(q.fitted) + arms @ epsilon)
    target = np.minimum(family.mean(family.link(q.target) + epsilon), family.ceiling(y))

    slope, target_slopes = family.variance(family.inside(fitted)), u * family.variance(target)
    through_epsilon = shares * target_slopes.sum(axis=0) / (slope @ shares)
    through_q = q.pull(
        target_slopes / family.variance(q.target),
        through_epsilon * (slope / family.variance(q.fitted))[:, None],
    )
    residuals = held_out(y - family.mean(family.link(q.held_out) + arms @ epsilon), shares)
    return target, through_epsilon + through_q, residuals


def _weighted_step(outcomes: Outcomes, q: Predictions, weights: Floats) -> ArmMeans:
    comparison = outcomes.comparison
    u = comparison.target_weights / comparison.target_weights.sum()
    target, pull, residuals = targeted(outcomes, q, weights, u[:, None])
    surface = partial(comparison.surface_over_target, target)
    return linear_estimate(u @ target, pull, residuals, comparison.observed, surface)


def _clever_covariate_step(outcomes: Outcomes, q: Predictions, weights: Floats) -> ArmMeans:
    """Hong et al.'s: link(Q*) = link(Q) + εₐHₐ, with Hₐ = 1(A = a)·e/((1 − e)·P(A = a)).

    The variance is that of the efficient influence curve: H·(y − Q*) on trial rows and Q* − ψ on
    target rows, over the target's size. Here e is P(target | x), and ψ the estimate.
    """
    comparison, y, family = outcomes.comparison, outcomes.standard, outcomes.outcome.family
    allocation = comparison.arms.mean(axis=0)
    h = comparison.arms * weights[:, None] / allocation
    trial_scores, target_scores = comparison.selection_scores
    # In a category that the trial lacks the odds are infinite, and Q is left as it is.
    constant = np.ptp(comparison.x, axis=0) == 0
    seen = (comparison.target[:, constant] == comparison.x[0, constant]).all(axis=1)
    odds = np.exp(np.minimum(target_scores, 300)) * seen
    if weights.max() < np.exp(trial_scores.max()):
        odds = np.minimum(odds, weights.max())  # Capped weights cap the target's odds too.

    epsilon = family.shifts(h, y, q.fitted, comparison.precision * np.ones(len(y)))
    residuals = comparison.precision * (y - family.mean(family.link(q.fitted) + h @ epsilon))
    target = family.mean(family.link(q.target) + odds[:, None] / allocation * epsilon)
    total = comparison.target_weights.sum()
    means = comparison.target_weights @ target / total
    estimate = linear_estimate(means, h / total, residuals, comparison.observed, None)
    on_target = (target - means) * comparison.target_weights[:, None] / total
    return replace(estimate, other_covariance=sandwich(on_target))
