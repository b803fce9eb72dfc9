"""From the trials' estimates to the pooled effect, and to each arm's pooled mean."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from trialbridge.core import Floats
from trialbridge.outcomes.base import OutcomeType
from trialbridge.pooling import effect as rules
from trialbridge.pooling.effect import Pooled, dersimonian_laird, reml, typical_variance
from trialbridge.pooling.estimates import TrialArms, between_imputations, variance_of_sum
from trialbridge.pooling.posterior import SETTING_SD, Posterior
from trialbridge.pooling.scales import DIFFERENCE, Scale

Rule = Literal["random", "common", "hartung_knapp"]


@dataclass(frozen=True)
class TargetError:
    """The sampling error of the target, which every trial shares."""

    covariance: Floats
    """V, of the features' means."""
    effective_size: float
    df: float = np.inf
    """Of V: a survey with few clusters estimates it poorly."""


@dataclass(frozen=True)
class Pooling:
    """The choices that reach the pooling."""

    target: TargetError
    outcome: OutcomeType
    prior: float
    scale: Scale = DIFFERENCE
    rule: Rule = "random"
    pool_arms: bool = True
    level: float = 0.95


@dataclass(frozen=True)
class PooledEffect:
    pooled: Pooled | Posterior
    theta: Floats
    """Each trial's effect, as it was pooled."""
    gradient: Floats
    """Of the effect in the two arms' means, for a typical trial."""
    tau2_of: Callable[[Floats, Floats], float] = reml

    @cached_property
    def heterogeneity(self) -> tuple[float, float]:
        """τ² and I² from the data alone, whatever the pooling assumed. It takes two trials."""
        v = self.pooled.variances
        tau2 = self.tau2_of(self.theta, v)
        return tau2, tau2 / (tau2 + typical_variance(v))


@dataclass(frozen=True)
class PooledArm:
    estimate: float
    se: float
    pi_low: float
    pi_high: float


def _by_rule(
    pooling: Pooling, theta: Floats, v: Floats, c: Floats, df: Floats, sds: Floats
) -> Pooled | Posterior:
    """`sds` has each trial's outcome SD, on the scale of θ."""
    if pooling.rule == "random":
        return rules.pool_with_prior(theta, v, c, df, pooling.prior * sds)
    rule = rules.pool_common if pooling.rule == "common" else rules.pool_hartung_knapp
    return rule(theta, v, c, df)


def pool_effect(trials: TrialArms, pooling: Pooling) -> PooledEffect:
    if not pooling.pool_arms:
        theta, v, *_ = trials.part(2)
        plain = rules.pool_dersimonian_laird(theta, v, common=pooling.rule == "common")
        gradient = pooling.scale.slope(plain.weights @ trials.values[:, :2]) * [-1, 1]
        return PooledEffect(plain, theta, gradient, dersimonian_laird)
    pooled, theta, gradients = pooling.outcome.pool(
        trials, pooling.scale, partial(_by_rule, pooling)
    )
    shared = _shared_variance(trials, gradients, pooled.weights, pooling.target)
    pooled = replace(pooled, shared=shared, shared_df=pooling.target.df)
    return PooledEffect(pooled, theta, pooled.weights @ gradients)


def _shared_variance(
    trials: TrialArms, gradients: Floats, weights: Floats, target: TargetError
) -> float:
    """The variance that the target's sampling gives all trials alike: S = b̄ᵀVb̄ + (Σ aᵢ√rᵢ)²/m.

    Trial i has the weight aᵢ. Its effect varies across the target with slopes bᵢ, whose weighted
    mean is b̄, and a remaining variance rᵢ. m is the target's effective size. S also holds the
    trials' covariance over the target's imputations.
    """
    if trials.slopes is None:
        return 0.0
    weighted = weights[:, None] * gradients
    slopes = np.einsum("ta,taf->f", weighted, trials.slopes[:, :2])
    unexplained = weights @ np.sqrt(variance_of_sum(trials.unexplained, gradients))
    shared = slopes @ target.covariance @ slopes + unexplained**2 / target.effective_size
    if trials.by_imputation is not None:
        imputed = np.einsum("ta,tam->mt", weighted, trials.by_imputation[:, :2])
        between = between_imputations(imputed)
        shared += max(between.sum() - np.trace(between), 0)
    return max(float(shared), 0.0)


def pool_arm(trials: TrialArms, arm: int, weights: Floats, pooling: Pooling) -> PooledArm:
    """Under the given weights, and with its own τ: settings differ more in means than in effects.

    The prediction interval is made on the link's scale, such as the log odds.
    """
    means, _, c, df = trials.part(arm)
    estimate, family = float(weights @ means), pooling.outcome.family
    centre, v, sds = pooling.outcome.arm_spread(trials, arm, weights, corrected=pooling.pool_arms)
    spread = rules.posterior(means, v, c, df, SETTING_SD * sds)
    tau2 = spread.evident_tau2
    if not pooling.pool_arms:
        tau2 = rules.pool_dersimonian_laird(means, v).tau2
    shared = _shared_variance(trials, np.tile(np.eye(2)[arm], (len(c), 1)), weights, pooling.target)
    around_centre = replace(
        spread,
        estimate=0.0,
        offsets=np.zeros(len(spread.tau)),
        within=weights**2 @ v + weights @ weights * spread.tau**2,
        within_error=np.full(len(spread.tau), np.sum((weights**2 * v) ** 2 / df)),
        shared=shared,
        shared_df=pooling.target.df,
    )
    steps = np.array(around_centre.prediction_interval(pooling.level)) / family.variance(centre)
    low, high = family.mean(family.link(centre) + steps).tolist()
    se = float(np.sqrt(weights**2 @ (v + tau2) + shared))
    return PooledArm(estimate, se, min(low, estimate), max(high, estimate))
