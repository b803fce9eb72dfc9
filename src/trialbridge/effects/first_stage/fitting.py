"""From a method and a trial's outcomes to that trial's `ArmEstimates`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.core.errors import FitError
from trialbridge.effects.comparison import Comparison, Setup
from trialbridge.effects.estimators.arm_means import ArmMeans, OutcomeFit
from trialbridge.effects.estimators.outcomes import Outcomes
from trialbridge.effects.methods import WEIGHTS, Method
from trialbridge.effects.weights.selection import Weights
from trialbridge.pooling.estimates import ArmEstimates, Estimate
from trialbridge.pooling.scales import DIFFERENCE, Scale


@dataclass(frozen=True)
class MethodFit:
    method: Method
    outcomes: Outcomes
    setup: Setup
    weights: Weights
    """For the whole trial, before any allowance for dropout."""
    fitted: OutcomeFit

    def shares(self, weights: Floats) -> Floats:
        """Completers by arms: each one's share of the arm's weight."""
        comparison = self.outcomes.comparison
        return comparison.completers.arm_shares(comparison.with_dropout(weights))

    @cached_property
    def arms(self) -> ArmMeans:
        """Of the standardised outcome, under the method's own weights."""
        return self.fitted.means(self.weights.values)

    def estimate(self, scale: Scale, weights: Floats | None = None) -> ArmEstimates:
        """`scale` is that of the trial's own contrast, unless arms are pooled first."""
        outcomes, comparison = self.outcomes, self.outcomes.comparison
        arms = self.arms if weights is None else self.fitted.means(weights)
        shares = self.shares(self.weights.values if weights is None else weights)
        sizes = comparison.completers.arms.sum(axis=0)
        least = (1 + comparison.squared_distance if self.method.extrapolates else 1) / sizes
        inverse_sizes = np.maximum(np.sum(shares**2, axis=0), least)
        means = outcomes.centre + outcomes.unit * arms.means
        covariance = outcomes.unit**2 * arms.covariance
        if self.setup.conventions.pool_arms:
            scale = DIFFERENCE
        else:
            plain = outcomes.y @ comparison.completers.arms / sizes
            means, covariance[[0, 1], [0, 1]] = outcomes.outcome.continuity_correction(
                means, np.diag(covariance), plain, inverse_sizes, scale
            )

        def by_delta_method(value: Any, gradient: Floats) -> Estimate:
            variance = float(gradient @ covariance @ gradient)
            if not np.isfinite(value + variance):
                raise FitError("its estimate is not finite")
            slopes, unexplained, in_units = None, 0.0, gradient * outcomes.unit
            if arms.surface and self.setup.conventions.target_error:
                slopes = arms.surface.slopes @ in_units @ comparison.unit
                unexplained = abs(float(in_units @ arms.surface.unexplained @ in_units))
            return Estimate(
                estimate=float(value),
                variance=max(variance, 0.0),
                df=arms.df,
                inverse_size=float(inverse_sizes @ (gradient != 0)),
                slopes=slopes,
                unexplained=unexplained,
            )

        effect = by_delta_method(scale.g(means) @ [-1, 1], scale.slope(means) * [-1, 1])
        control, treated = map(by_delta_method, means, np.eye(2))
        return ArmEstimates(effect=effect, control=control, treated=treated, outcome_sd=outcomes.sd)


def weights_of(comparison: Comparison, setup: Setup) -> Callable[[str], Weights]:
    """Each kind is fitted once, for all the methods and imputed outcomes that use it."""
    return cache(lambda name: WEIGHTS[name](comparison, setup))


def fit_method(
    method: Method, outcomes: Outcomes, weights: Callable[[str], Weights], setup: Setup
) -> MethodFit:
    """Raises `FitError` where the method can give no number for this trial."""
    if outcomes.comparison.completers.arms.sum(axis=0).min() < method.least_per_arm:
        raise FitError(f"an arm has fewer than {method.least_per_arm} patients")
    own = weights(method.weights)
    return MethodFit(method, outcomes, setup, own, method.fit(outcomes, own.values, setup))
