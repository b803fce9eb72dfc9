"""From the trials' estimates to the pooled effect, and to each arm's pooled mean."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.core.outcomes import CONTINUOUS, LOGISTIC_SD, OutcomeType
from trialbridge.effects.estimates import TrialArms
from trialbridge.pooling import effect as rules
from trialbridge.pooling import risks
from trialbridge.pooling.effect import Pooled
from trialbridge.pooling.heterogeneity import dersimonian_laird, reml, typical_variance
from trialbridge.pooling.posterior import Posterior
from trialbridge.pooling.rubin import between_imputations
from trialbridge.pooling.scales import SCALES, Scale

Rule = Literal["random", "common", "hartung_knapp"]
EFFECT_PRIOR = {"continuous": 0.25, "binary": 0.3 / LOGISTIC_SD}
SETTING_PRIOR = 0.35
"""The scales of the priors on τ, in outcome SDs: of an effect, and of an arm's own mean."""
ROUNDS = 3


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
    kind: OutcomeType = CONTINUOUS
    scale: Scale = SCALES["difference"]
    rule: Rule = "random"
    prior: float = EFFECT_PRIOR["continuous"]
    as_published: bool = False
    level: float = 0.95


@dataclass(frozen=True)
class PooledEffect:
    pooled: Pooled | Posterior
    theta: Floats
    """Each trial's effect, as it was pooled."""
    gradient: Floats
    """Of the effect in the two arms' means, for a typical trial."""
    as_published: bool = False

    @cached_property
    def heterogeneity(self) -> tuple[float, float]:
        """τ² and I² from the data alone, whatever the pooling assumed. It takes two trials."""
        v = self.pooled.variances
        tau2 = (dersimonian_laird if self.as_published else reml)(self.theta, v)
        return tau2, tau2 / (tau2 + typical_variance(v))


@dataclass(frozen=True)
class PooledArm:
    estimate: float
    se: float
    pi_low: float
    pi_high: float


def _combined(variances: Floats, gradients: Floats) -> Floats:
    """The variance of g₀·control + g₁·treated, whose covariance is (v₀ + v₁ − the effect's v)/2."""
    twice_covariance = variances @ [1, 1, -1]
    own = np.sum(gradients**2 * variances[:, :2], axis=1)
    return np.maximum(own + gradients.prod(axis=1) * twice_covariance, 0)


def _by_rule(
    pooling: Pooling, theta: Floats, v: Floats, c: Floats, df: Floats, sds: Floats
) -> Pooled | Posterior:
    """`sds` has each trial's outcome SD, on the scale of θ."""
    if pooling.rule == "random":
        return rules.pool_with_prior(theta, v, c, df, pooling.prior * sds)
    rule = rules.pool_common if pooling.rule == "common" else rules.pool_hartung_knapp
    return rule(theta, v, c, df)


def _part(trials: TrialArms, part: int) -> list[Floats]:
    """θ, v, c and the degrees of freedom of the control (0), the treated arm (1) or the effect."""
    return [a[:, part] for a in (trials.values, trials.variances, trials.inverse_sizes, trials.df)]


def pool_effect(trials: TrialArms, pooling: Pooling) -> PooledEffect:
    theta, v, c, df = _part(trials, 2)
    means, sizes, scale = trials.values[:, :2], trials.inverse_sizes[:, :2], pooling.scale
    pooled: Pooled | Posterior
    if pooling.as_published:
        pooled = rules.pool_as_published(theta, v, common=pooling.rule == "common")
        gradient = scale.slope(pooled.weights @ means) * [-1, 1]
        return PooledEffect(pooled, theta, gradient, as_published=True)

    if pooling.kind.has_dispersion:
        gradients = np.tile([-1.0, 1.0], (len(c), 1))
        pooled = _by_rule(pooling, theta, v, c, df, trials.outcome_sds)
    else:
        linear = risks.contrast(means, sizes, 1 / c / np.sum(1 / c), scale.name)
        # The weights depend on the linearisation and it on them, so both are renewed.
        for _ in range(ROUNDS if scale.is_ratio and len(c) > 1 else 1):
            theta, gradients, m = linear.theta, linear.gradients, linear.information
            v = _combined(trials.variances, gradients) + linear.added_variances
            # If every arm has no events or only events, a fraction of one supplies the spread.
            least = np.sum((gradients * sizes) ** 2, axis=1) / (8 * len(c))
            v = least if v.sum() < least.sum() else v
            per_log_odds = scale.slope(linear.risks) @ pooling.kind.variance(linear.risks) / 2
            sds = np.full(len(c), LOGISTIC_SD * per_log_odds)
            pooled = _by_rule(pooling, theta, v, c / m, df, sds)
            of_risks = pooled.weights / m
            linear = risks.contrast(means, sizes, of_risks / of_risks.sum(), scale.name)
        pooled = replace(pooled, estimate=linear.estimate)
    shared = _shared_variance(trials, gradients, pooled.weights, pooling.target)
    pooled = replace(pooled, shared=shared, shared_df=pooling.target.df)
    return PooledEffect(pooled, theta, pooled.weights @ gradients)


def _shared_variance(
    trials: TrialArms, gradients: Floats, weights: Floats, target: TargetError
) -> float:
    """S = b̄ᵀVb̄ + (Σ aᵢ√rᵢ)², plus the trials' covariance over the target's imputations."""
    if trials.slopes is None:
        return 0.0
    weighted = weights[:, None] * gradients
    slopes = np.einsum("ta,taf->f", weighted, trials.slopes[:, :2])
    unexplained = weights @ np.sqrt(_combined(trials.unexplained, gradients))
    shared = slopes @ target.covariance @ slopes + unexplained**2 / target.effective_size
    if trials.by_imputation is not None:
        imputed = np.einsum("ta,tam->mt", weighted, trials.by_imputation[:, :2])
        between = between_imputations(imputed)
        shared += max(between.sum() - np.trace(between), 0)
    return max(float(shared), 0.0)


def pool_arm(trials: TrialArms, arm: int, weights: Floats, pooling: Pooling) -> PooledArm:
    """Under the given weights, and with its own τ: settings differ more in means than in effects.

    A risk's prediction interval is made on the log odds.
    """
    means, v, c, df = _part(trials, arm)
    estimate, kind = float(weights @ means), pooling.kind
    if kind.has_dispersion:
        centre, sds = np.array(estimate), trials.outcome_sds
        # An arm whose outcome never varies would otherwise have an infinite weight.
        v = np.maximum(v, 1e-12 * trials.variances[:, 2].min())
    else:
        both = trials.values[:, :2], trials.inverse_sizes[:, :2]
        corrected, added = risks.with_half_events(*both, weights, risks.FEW_EVENTS)
        centre = np.array(weights @ corrected[:, arm])
        sds = np.full(len(c), LOGISTIC_SD * kind.variance(centre))
        v = np.maximum(v if pooling.as_published else v + added[:, arm], 1e-20)
    spread = rules.posterior(means, v, c, df, SETTING_PRIOR * sds)
    tau2 = spread.tau2 if spread.informative > 1 else 0.0
    if pooling.as_published:
        tau2, shared = rules.pool_as_published(means, v).tau2, 0.0
    else:
        alone = np.tile(np.eye(2)[arm], (len(c), 1))
        shared = _shared_variance(trials, alone, weights, pooling.target)
    around_centre = replace(
        spread,
        estimate=0.0,
        offsets=np.zeros(len(spread.tau)),
        within=weights**2 @ v + weights @ weights * spread.tau**2,
        within_error=np.full(len(spread.tau), np.sum((weights**2 * v) ** 2 / df)),
        shared=shared,
        shared_df=pooling.target.df,
    )
    steps = np.array(around_centre.prediction_interval(pooling.level)) / kind.variance(centre)
    low, high = kind.mean(kind.link(centre) + steps).tolist()
    se = float(np.sqrt(weights**2 @ (v + tau2) + shared))
    return PooledArm(estimate, se, min(low, estimate), max(high, estimate))
