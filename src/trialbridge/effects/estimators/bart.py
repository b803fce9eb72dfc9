"""The `bart` method: each posterior draw's mean over the target, under each arm."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from trialbridge.core import Floats
from trialbridge.effects.comparison import Comparison, Setup
from trialbridge.effects.estimators.arm_means import ArmMeans, OutcomeFit, projector
from trialbridge.effects.estimators.outcomes import Outcomes

if TYPE_CHECKING:
    from trialbridge.learners.bart.fit import BartFit

DRAWS, FEWEST_DRAWS = 1000, 50


def bart(outcomes: Outcomes, _: Floats, setup: Setup) -> OutcomeFit:
    """Bayesian additive regression trees, as in Hill (J Comput Graph Stat 2011;20:217)."""
    comparison, y = outcomes.comparison, outcomes.standard
    fit, every = sample(comparison, y, setup)
    assert fit.at_rows is not None
    surface = partial(
        projector(comparison.target[::every], comparison.target_weights[::every]), fit.at_rows
    )
    result = ArmMeans(
        fit.means.mean(axis=0), None, len(y) - 2, surface, covariance(fit, comparison)
    )
    return OutcomeFit(lambda _: result, trace=trace(fit))


def covariance(fit: "BartFit", comparison: Comparison) -> Floats:
    """What short chains lack of the posterior's spread is the spread of their means, which Rubin's
    rules add. So their divisor is the number of draws, or Monte Carlo error would count twice."""
    return np.cov(fit.means.T, bias=comparison.shared is not None)


def trace(fit: "BartFit") -> Floats | None:
    """Only a whole chain can show whether the sampler mixes."""
    if len(fit.means) < DRAWS:
        return None
    effects = fit.means[:, 1] - fit.means[:, 0]
    return np.vstack([effects, fit.sigma]) if len(fit.sigma) else effects[None]


def sample(comparison: Comparison, y: Floats, setup: Setup) -> tuple["BartFit", int]:
    """The fit, and k: its `at_rows` are at every kth of the target's rows.

    The first imputation has a whole chain. The others go on from its trees and share as many draws.
    """
    from trialbridge.learners.bart import fit as sampler

    target, shared, draws = comparison.target, comparison.shared, DRAWS
    if shared and (shared.chain or not shared.first):
        draws = max(DRAWS // shared.imputations, FEWEST_DRAWS)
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
        draws=draws,
        after=shared.chain if shared else None,
    )
    if shared:
        shared.chain = fit.end
    return fit, every
