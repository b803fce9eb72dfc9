"""The `bart` method: each posterior draw's mean over the target, under each arm."""

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.effects.comparison import Comparison, Setup
from trialbridge.effects.estimators.arm_means import ArmMeans, OutcomeFit, projector


def bart(comparison: Comparison, y: Floats, setup: Setup) -> OutcomeFit:
    from trialbridge.learners import bart as sampler

    target, weights = comparison.target, comparison.target_weights
    # Slopes need only a few hundred rows; in content order, every kth is a stratified sample.
    every = max(len(target) // max(250, 10 * target.shape[1]), 1)
    fit = sampler.bart(
        comparison.x[comparison.observed],
        comparison.treated[comparison.observed],
        y,
        target,
        weights,
        comparison.stream("bart"),
        binary=not setup.kind.has_dispersion,
        rows=target[::every],
    )
    assert fit.at_rows is not None
    surface = projector(target[::every], weights[::every])(fit.at_rows)
    result = ArmMeans(fit.means.mean(axis=0), np.cov(fit.means.T), len(y) - 2, surface)
    effects = fit.means[:, 1] - fit.means[:, 0]
    trace = np.vstack([effects, fit.sigma]) if len(fit.sigma) else effects[None]
    return OutcomeFit(lambda _: result, trace=trace)
