"""The `bart` method: each posterior draw's mean over the target, under each arm."""

from typing import TYPE_CHECKING

import numpy as np

from trialbridge.core import Floats
from trialbridge.effects.comparison import Comparison, Setup
from trialbridge.effects.estimators.arm_means import ArmMeans, OutcomeFit, projector
from trialbridge.effects.estimators.outcomes import Outcomes

if TYPE_CHECKING:
    from trialbridge.learners.bart import BartFit


def bart(outcomes: Outcomes, _: Floats, setup: Setup) -> OutcomeFit:
    """Bayesian additive regression trees, as in Hill (J Comput Graph Stat 2011;20:217)."""
    comparison, y = outcomes.comparison, outcomes.standard
    fit, every = sample(comparison, y, setup)
    assert fit.at_rows is not None
    surface = projector(comparison.target[::every], comparison.target_weights[::every])(fit.at_rows)
    result = ArmMeans(fit.means.mean(axis=0), None, len(y) - 2, surface, np.cov(fit.means.T))
    effects = fit.means[:, 1] - fit.means[:, 0]
    trace = np.vstack([effects, fit.sigma]) if len(fit.sigma) else effects[None]
    return OutcomeFit(lambda _: result, trace=trace)


def sample(comparison: Comparison, y: Floats, setup: Setup) -> tuple["BartFit", int]:
    """The fit, and k: its `at_rows` are at every kth of the target's rows."""
    from trialbridge.learners import bart as sampler

    target = comparison.target
    # Slopes need only a few hundred rows; in content order, every kth is a stratified sample.
    every = max(len(target) // max(250, 10 * target.shape[1]), 1)
    fit = sampler.bart(
        comparison.x[comparison.observed],
        comparison.treated[comparison.observed],
        y,
        target,
        comparison.target_weights,
        comparison.stream("bart"),
        probit=setup.outcome.bart_link == "probit",
        rows=target[::every],
    )
    return fit, every
