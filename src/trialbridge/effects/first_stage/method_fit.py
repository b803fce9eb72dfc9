"""One method, fitted to one comparison, and its `ArmEstimates` on any scale."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from trialbridge.core import FitError, Floats
from trialbridge.data.canonical import standardised
from trialbridge.data.studies import Study
from trialbridge.effects.comparison import Comparison, Setup
from trialbridge.effects.estimators.arm_levels import by_threshold
from trialbridge.effects.estimators.arm_means import ArmMeans, Arms, OutcomeFit
from trialbridge.effects.estimators.further_columns import adjusted, after_completing
from trialbridge.effects.estimators.hazard_model import CurveOutcomes
from trialbridge.effects.estimators.outcomes import Outcomes, outcomes_of
from trialbridge.effects.methods import WEIGHTS, Method
from trialbridge.effects.weights.selection import Weights
from trialbridge.learners.completion import unexplained
from trialbridge.outcomes.base import OutcomeType
from trialbridge.pooling.estimates import ArmEstimates, Estimate
from trialbridge.pooling.sandwich import cluster_df, cluster_variances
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
    def own_shares(self) -> Floats:
        return self.shares(self.weights.values)

    def effective_sizes(self, shares: Floats) -> Floats:
        """Kish's, of each column of the completers' shares, less for any design effect."""
        if (cluster := self.outcomes.comparison.completers.cluster) is None:
            return 1 / np.sum(shares**2, axis=0)
        return 1 / cluster_variances(shares, cluster, self.outcomes.correlation).sum(axis=0)

    @cached_property
    def arms(self) -> Arms:
        """Of the standardised outcome, under the method's own weights."""
        return self.fitted.means(self.weights.values)

    def on(self, scale: Scale, weights: Floats | None = None) -> ArmMeans:
        """Under other `weights`, or the method's own."""
        arms = self.arms if weights is None else self.fitted.means(weights)
        return adjusted(
            arms.on(scale), self.outcomes, self.weights.values if weights is None else weights
        )

    def estimate(
        self, scale: Scale, weights: Floats | None = None, *, slopes: bool = True
    ) -> ArmEstimates:
        """`scale` is that of the trial's own contrast, unless arms are pooled first."""
        outcomes, comparison = self.outcomes, self.outcomes.comparison
        arms = self.on(scale, weights)
        surface = arms.surface if slopes and self.setup.conventions.target_error else None
        shares = self.own_shares if weights is None else self.shares(weights)
        sizes, df = comparison.completers.arms.sum(axis=0), arms.df
        least = (1 + comparison.squared_distance if self.method.extrapolates else 1) / sizes
        inverse_sizes = np.maximum(np.sum(shares**2, axis=0), least) / outcomes.exposure
        if (cluster := comparison.completers.cluster) is not None:
            inverse_sizes /= self.effective_sizes(shares) * np.sum(shares**2, axis=0)
            df = cluster_df(shares, cluster, outcomes.correlation)
        means = outcomes.centre + outcomes.unit * arms.means
        covariance = outcomes.unit**2 * arms.covariance(comparison.cluster)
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
            slopes, left, in_units = None, 0.0, gradient * outcomes.unit
            if surface:
                slopes = surface.slopes @ in_units @ comparison.unit
                left = abs(float(in_units @ surface.unexplained @ in_units))
            return Estimate(
                estimate=float(value),
                variance=max(variance, 0.0),
                df=df,
                inverse_size=float(inverse_sizes @ (gradient != 0)),
                slopes=slopes,
                unexplained=left,
            )

        effect = by_delta_method(scale.g(means) @ [-1, 1], scale.slope(means) * [-1, 1])
        control, treated = map(by_delta_method, means, np.eye(2))
        sd = outcomes.sd if arms.sd is None else arms.sd
        return ArmEstimates(effect=effect, control=control, treated=treated, outcome_sd=sd)


def weights_of(comparison: Comparison, setup: Setup) -> Callable[[str], Weights]:
    """Each kind is fitted once, for all the methods and imputed outcomes that use it."""
    return cache(lambda name: WEIGHTS[name](comparison, setup))


def fit_method(
    method: Method, outcomes: Outcomes, weights: Callable[[str], Weights], setup: Setup
) -> MethodFit:
    """Raises `FitError` where the method can give no number for this trial."""
    if outcomes.comparison.completers.arms.sum(axis=0).min() < method.least_per_arm:
        raise FitError(f"an arm has fewer than {method.least_per_arm} patients")
    if method.sampler and outcomes.comparison.cluster is not None:
        raise FitError("its posterior takes patients to be independent, and these are in clusters")
    if method.sampler and outcomes.needs_completing and outcomes.auxiliary is not None:
        raise FitError("it cannot use auxiliary columns")
    assert method.fit
    fit: Any = method.fit if method.sampler else partial(after_completing, method.fit)
    if isinstance(outcomes, CurveOutcomes):
        fit = method.fit_curves
    elif setup.outcome.levels:
        fit = partial(by_threshold, fit)
    own = weights(method.weights)
    return MethodFit(method, outcomes, setup, own, fit(outcomes, own.values, setup))


def with_design(comparison: Comparison, patients: Study, outcome: OutcomeType) -> Comparison:
    """With the clusters and exposures of its `patients`."""
    exposure = None
    if outcome.per_exposure and patients.exposure is not None and comparison.observed.any():
        exposure = np.where(comparison.observed, patients.exposure, 0)
        exposure = standardised(exposure, 0, exposure[comparison.observed].mean())
    return replace(comparison, exposure=exposure, cluster=patients.cluster)


def outcomes_for(comparison: Comparison, patients: Study, outcome: OutcomeType) -> Outcomes:
    exposure = patients.exposure if outcome.per_exposure else None
    prognostic = unexplained(patients.adjust, comparison.x)
    outcomes = outcomes_of(
        comparison, patients.y, outcome, exposure, prognostic, patients.auxiliary
    )
    if outcome.grid is None:
        return outcomes
    seen = patients.take(comparison.observed)
    return CurveOutcomes(**vars(outcomes), follow_up=outcome.follow_up(seen.y, seen.exposure))
