"""Targeted maximum likelihood: an outcome model Q, one targeting step an arm, a target mean."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.core.outcomes import CONTINUOUS, OutcomeType
from trialbridge.effects.comparison import Comparison, Setup, completers, with_dropout
from trialbridge.effects.estimators.arm_means import (
    ArmMeans,
    OutcomeFit,
    Surface,
    arm_shares,
    from_influence,
    held_out,
    projector,
)
from trialbridge.effects.estimators.outcome_model import (
    Predictions,
    lines_and_products,
    outcome_model,
)
from trialbridge.effects.weights.selection import by_penalised_logistic, selection_scores
from trialbridge.learners.glm import logistic


def tmle(comparison: Comparison, y: Floats, setup: Setup) -> OutcomeFit:
    gap = None if setup.as_published else comparison.once(_gap_after_weighting, setup)
    model = outcome_model(comparison.once(completers), y, setup, gap)
    step = _clever_covariate_step if setup.as_published else _weighted_step
    means = partial(step, comparison, y, setup.kind, model.q)
    return OutcomeFit(means, model.ensemble, model.failures)


def _gap_after_weighting(comparison: Comparison, setup: Setup) -> Floats:
    weights = with_dropout(comparison, comparison.once(by_penalised_logistic, setup).values)
    f, n = comparison.once(completers).once(lines_and_products), len(weights)
    return np.average(f[n:], 0, comparison.target_weights) - np.average(f[:n], 0, weights)


def _fluctuation(h: Floats, y: Floats, q: Floats, weights: Floats, kind: OutcomeType) -> Floats:
    """Each arm's ε, from the regression of y on its column of `h`, with offset link(Q)."""
    if kind is CONTINUOUS:
        return (weights * (y - q)) @ h / (weights @ h**2)
    return logistic(h, y, weights, offset=kind.link(q), penalty=1e-6, tolerance=1e-14).coefficients


def _over_target(comparison: Comparison) -> Callable[[Floats], Surface]:
    return projector(comparison.target, comparison.target_weights)


def targeted(
    comparison: Comparison, y: Floats, kind: OutcomeType, q: Predictions, weights: Floats, u: Floats
) -> tuple[Floats, Floats, Floats]:
    """Ours: link(Q*) = link(Q) + εₐ, with the weights in the loss, so ε is never multiplied.

    Returns Q* on the target's rows, and the completers' influence l and held-out residuals. An
    arm's estimate Σ u·Q* is linearised as Σ lⱼyⱼ. For a continuous outcome, l is the patient's
    share of the arm's weight, plus their pull on (Q's target mean − Q's weighted trial mean).
    """
    analysed = comparison.once(completers)
    arms, shares = analysed.arms, arm_shares(analysed, with_dropout(comparison, weights))
    epsilon = _fluctuation(arms, y, q.fitted, shares.sum(axis=1) * len(y), kind)
    fitted = kind.mean(kind.link(q.fitted) + arms @ epsilon)
    target = kind.mean(kind.link(q.target) + epsilon)

    slope, target_slopes = kind.variance(kind.inside(fitted)), u * kind.variance(target)
    direct = shares * target_slopes.sum(axis=0) / (slope @ shares)
    through_q = q.influence(
        target_slopes / kind.variance(q.target),
        direct * (slope / kind.variance(q.fitted))[:, None],
    )
    residuals = held_out(y - kind.mean(kind.link(q.held_out) + arms @ epsilon), shares)
    return target, direct + through_q, residuals


def _weighted_step(
    comparison: Comparison, y: Floats, kind: OutcomeType, q: Predictions, weights: Floats
) -> ArmMeans:
    u = comparison.target_weights / comparison.target_weights.sum()
    target, influence, residuals = targeted(comparison, y, kind, q, weights, u[:, None])
    return from_influence(u @ target, influence, residuals, comparison.once(_over_target)(target))


def _clever_covariate_step(
    comparison: Comparison, y: Floats, kind: OutcomeType, q: Predictions, weights: Floats
) -> ArmMeans:
    """As published: link(Q*) = link(Q) + εₐHₐ, with Hₐ = 1(A = a)·e/((1 − e)·P(A = a)).

    The variance is that of the efficient influence curve: H·(y − Q*) on trial rows and Q* − ψ on
    target rows, over the target's size.
    """
    arms = comparison.arms
    allocation = arms.mean(axis=0)
    h = arms * weights[:, None] / allocation
    trial_scores, target_scores = selection_scores(comparison)
    # In a category that the trial lacks the odds are infinite, and Q is left as it is.
    constant = np.ptp(comparison.x, axis=0) == 0
    seen = (comparison.target[:, constant] == comparison.x[0, constant]).all(axis=1)
    odds = np.exp(np.minimum(target_scores, 300)) * seen
    if weights.max() < np.exp(trial_scores.max()):
        odds = np.minimum(odds, weights.max())  # Capped weights cap the target's odds too.

    epsilon = _fluctuation(h, y, q.fitted, np.ones(len(y)), kind)
    residuals = y - kind.mean(kind.link(q.fitted) + h @ epsilon)
    target = kind.mean(kind.link(q.target) + odds[:, None] / allocation * epsilon)
    total = comparison.target_weights.sum()
    means = comparison.target_weights @ target / total
    estimate = from_influence(means, h / total, residuals, None)
    on_target = (target - means) * comparison.target_weights[:, None] / total
    return replace(estimate, covariance=estimate.covariance + on_target.T @ on_target)
