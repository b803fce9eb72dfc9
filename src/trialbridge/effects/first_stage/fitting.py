"""From a method and a trial's outcomes to that trial's `ArmEstimates`."""

from dataclasses import dataclass, replace

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.core.errors import FitError
from trialbridge.core.outcomes import OutcomeType
from trialbridge.data.canonical import standardised
from trialbridge.effects.comparison import Comparison, Setup, completers, with_dropout
from trialbridge.effects.estimates import ArmEstimates, Estimate
from trialbridge.effects.estimators.arm_means import ArmMeans, OutcomeFit, arm_shares
from trialbridge.effects.methods import METHODS, WEIGHTS
from trialbridge.effects.weights.selection import Weights
from trialbridge.pooling.scales import SCALES, Scale


@dataclass(frozen=True)
class Outcomes:
    """The completers'. Methods see `standard`, which is (y − centre)/unit."""

    y: Floats
    standard: Floats
    centre: float
    unit: float
    sd: float
    """Within the arms."""


def _outcomes(comparison: Comparison, y: Floats, kind: OutcomeType) -> Outcomes:
    y, analysed = y[comparison.observed], comparison.once(completers)
    centre, unit = 0.0, 1.0
    if kind.has_dispersion:
        if np.ptp(y[analysed.treated]) == 0 and np.ptp(y[~analysed.treated]) == 0:
            raise FitError("the outcome does not vary within its arms")
        centre, unit = float(y.mean()), float(y.std())
    arms = analysed.arms
    residuals = y - arms @ (y @ arms / arms.sum(axis=0))
    sd = float(np.sqrt(residuals @ residuals / (len(y) - 2)))
    return Outcomes(y, standardised(y, centre, unit), centre, unit, sd)


@dataclass(frozen=True)
class MethodFit:
    comparison: Comparison
    outcomes: Outcomes
    setup: Setup
    weights: Weights
    """For the whole trial, before any allowance for dropout."""
    outcome: OutcomeFit
    reach: float
    """1 + D² where the method extrapolates, else 1: the least cost in variance of its distance."""

    def shares(self, weights: Floats) -> Floats:
        """Completers by arms: each one's share of the arm's weight."""
        return arm_shares(self.comparison.once(completers), with_dropout(self.comparison, weights))

    def estimate(self, scale: Scale, weights: Floats | None = None) -> ArmEstimates:
        """`scale` matters only as published, where each trial's ratio is by the delta method."""
        weights = self.weights.values if weights is None else weights
        sizes = self.comparison.once(completers).arms.sum(axis=0)
        inverse_sizes = np.maximum(np.sum(self.shares(weights) ** 2, axis=0), self.reach / sizes)
        arms = self.outcome.means(weights)
        if not self.setup.as_published:
            scale = SCALES["difference"]
        elif not self.setup.kind.has_dispersion:
            arms = _with_half_events(arms, self, inverse_sizes, scale)
        unit = self.outcomes.unit
        means = self.outcomes.centre + unit * arms.means
        contrast = float(scale.g(means) @ [-1, 1])
        gradients = np.vstack([scale.slope(means) * [-1, 1], np.eye(2)])
        effect, control, treated = (
            self._linearised(estimate, gradient * unit, arms, inverse_sizes @ (gradient != 0))
            for estimate, gradient in zip([contrast, *means], gradients, strict=True)
        )
        sd = self.outcomes.sd
        return ArmEstimates(effect=effect, control=control, treated=treated, outcome_sd=sd)

    def _linearised(self, estimate: float, gradient: Floats, arms: ArmMeans, c: float) -> Estimate:
        variance = gradient @ arms.covariance @ gradient
        if not np.isfinite(estimate + variance):
            raise FitError("its estimate is not finite")
        surface = None if self.setup.as_published else arms.surface
        return Estimate(
            estimate=float(estimate),
            variance=max(float(variance), 0.0),
            df=arms.df,
            inverse_size=float(c),
            slopes=None if surface is None else surface.slopes @ gradient @ self.comparison.unit,
            unexplained=0.0
            if surface is None
            else abs(float(gradient @ surface.unexplained @ gradient)),
        )


def _with_half_events(
    arms: ArmMeans, fit: MethodFit, inverse_sizes: Floats, scale: Scale
) -> ArmMeans:
    """As published: where an arm has no events, each gains half an event and half a non-event."""
    events, n = fit.outcomes.y @ fit.comparison.arms, fit.comparison.arms.sum(axis=0)
    uniform = (events == 0) | (events == n)
    if not uniform.any():
        return arms
    if scale.is_ratio and (events.sum() == 0 or (events == n).all()):
        raise FitError("with no events, or only events, a trial says nothing of a ratio")
    sizes = 1 / inverse_sizes + 1
    risks = (arms.means / inverse_sizes + 0.5) / sizes
    shortfall = np.maximum(risks * (1 - risks) / sizes - np.diag(arms.covariance), 0)
    means = risks if scale.is_ratio else arms.means
    return replace(arms, means=means, covariance=arms.covariance + np.diag(shortfall))


def fit_method(comparison: Comparison, y: Floats, name: str, setup: Setup) -> MethodFit:
    """Raises `FitError` where the method can give no number for this trial."""
    method = METHODS[name]
    if comparison.once(completers).arms.sum(axis=0).min() < method.least_per_arm:
        raise FitError(f"an arm has fewer than {method.least_per_arm} patients")
    outcomes = comparison.once(_outcomes, y, setup.kind)
    weights = comparison.once(WEIGHTS[method.weights], setup)
    outcome = method.fit(comparison, outcomes.standard, setup)
    reach = 1 + comparison.once(_squared_distance) if method.extrapolates else 1.0
    return MethodFit(comparison, outcomes, setup, weights, outcome, reach)


def _squared_distance(comparison: Comparison) -> float:
    """Mahalanobis' D², from the trial to the target's means.

    Weights that reach those means have 1/ESS ≥ (1 + D²)/n. Weights that fall short can have a large
    ESS, which would let a far extrapolation pass for a precise trial.
    """
    x, means = comparison.x, comparison.means
    return float(means @ np.linalg.pinv(x.T @ x / len(x), rcond=1e-9, hermitian=True) @ means)
