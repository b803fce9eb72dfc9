"""What `auxiliary` and `adjust` add to any method that has influence values."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from trialbridge.core import Floats
from trialbridge.effects.comparison import Setup
from trialbridge.effects.estimators.arm_means import ArmMeans, OutcomeFit
from trialbridge.effects.estimators.outcomes import Outcomes
from trialbridge.learners.glm import GAUSSIAN
from trialbridge.learners.smoother import smoother
from trialbridge.pooling.scales import DIFFERENCE

Estimator = Callable[[Outcomes, Floats, Setup], OutcomeFit]


def after_completing(
    estimator: Estimator, outcomes: Outcomes, weights: Floats, setup: Setup
) -> OutcomeFit:
    """It is fitted to the completed outcomes. What was cut from them is weighted and added."""
    if not outcomes.needs_completing:
        return estimator(outcomes, weights, setup)
    completion, whole = outcomes.completion, outcomes.completed
    fit = estimator(whole, weights, setup)

    def means(weights: Floats) -> ArmMeans:
        arms, shares = fit.means(weights).on(DIFFERENCE), whole.comparison.arm_shares(weights)
        assert arms.influence is not None
        cut = (completion.values - whole.standard) @ shares
        influence = arms.influence + shares * (
            (completion.held_out - whole.standard)[:, None] - cut
        )
        return replace(arms, means=arms.means + cut, influence=influence)

    return replace(fit, means=means)


def adjusted(arms: ArmMeans, outcomes: Outcomes, weights: Floats) -> ArmMeans:
    """Each arm's mean, less βᵀ(its weighted mean of the prognostic columns − both arms').

    Randomisation gives that gap a mean of zero, so no β can bias the estimate (Tsiatis et al., Stat
    Med 2008;27:4658). β is the regression of the arm's influence values on those columns.
    """
    if outcomes.prognostic is None or arms.influence is None:
        return arms
    comparison, overall = outcomes.comparison, weights / weights.sum()
    z = outcomes.prognostic - overall @ outcomes.prognostic
    means, influence = arms.means.copy(), arms.influence.copy()
    for arm, shares in enumerate(comparison.arm_shares(weights).T):
        rows = shares > 0
        own, cluster = (
            shares[rows],
            None if comparison.cluster is None else comparison.cluster[rows],
        )
        ridge, centred = np.full(z.shape[1], own @ own), z[rows] - own @ z[rows]
        fit = smoother(centred, influence[rows, arm] / own, GAUSSIAN, ridge, own, cluster)
        means[arm] -= shares @ z @ fit.coefficients
        influence[rows, arm] -= own * fit.held_out
        influence[:, arm] += overall * (z @ fit.coefficients)
    return replace(arms, means=means, influence=influence)
