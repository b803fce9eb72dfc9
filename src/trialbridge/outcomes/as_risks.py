"""Pooling arms' means before they are contrasted, as risks, so that arms without events stay in."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from trialbridge.core import Floats
from trialbridge.outcomes.base import Linearised, OutcomeType, PoolingRule
from trialbridge.pooling import risks
from trialbridge.pooling.estimates import TrialArms, variance_of_sum
from trialbridge.pooling.scales import DIFFERENCE, RATIO, Scale

ROUNDS = 3


def contrast_source(outcome: OutcomeType, scale: Scale, pooled: Callable[[], str] | None) -> str:
    """The sentence for `pool_risks`, and for `pool_rates`."""
    logs, means = ", on the log scale" if scale.is_ratio else "", f"{outcome.words.measure}s"
    source = f"the two {means}"
    if pooled:
        source = f"the arms' {means}, pooled with common weights {pooled()},"
    return f"The {outcome.scales[scale]} came from {source} by the delta method{logs}."


def pool_risks(
    trials: TrialArms, scale: Scale, rule: PoolingRule, sd_at: Callable[[Floats], float]
) -> Linearised:
    """The contrast of the pooled risks, in which `pooling.risks` finds each trial's part.

    `sd_at` gives the outcome's SD on the scale of that contrast, at the two pooled risks.
    """
    *_, c, df = trials.part(2)
    means, sizes = trials.values[:, :2], trials.inverse_sizes[:, :2]
    linear = risks.contrast(means, sizes, 1 / c / np.sum(1 / c), scale.name)
    # The weights depend on the linearisation and it on them, so both are renewed.
    for _ in range(ROUNDS if scale.is_ratio and len(c) > 1 else 1):
        theta, gradients, m = linear.theta, linear.gradients, linear.information
        v = variance_of_sum(trials.variances, gradients) + linear.added_variances
        # If every arm has no events or only events, a fraction of one supplies the spread.
        least = np.sum((gradients * sizes) ** 2, axis=1) / (8 * len(c))
        v = least if v.sum() < least.sum() else v
        pooled = rule(theta, v, c / m, df, np.full(len(c), sd_at(linear.risks)))
        on_risks = pooled.weights / m
        linear = risks.contrast(means, sizes, on_risks / on_risks.sum(), scale.name)
    return replace(pooled, estimate=linear.estimate), theta, gradients


def pool_rates(trials: TrialArms, scale: Scale, rule: PoolingRule, sd: float) -> Linearised:
    """Rates are contrasted as the risks in each of many short spells. `sd` is of a log rate."""
    spells = 1e6 * (float(trials.values[:, :2].max()) or float(trials.inverse_sizes.max()))
    short = replace(trials.over(spells), inverse_sizes=trials.inverse_sizes / spells)
    if scale.is_ratio:
        pooled, theta, gradients = pool_risks(short, RATIO, rule, lambda _: sd)
        return pooled, theta, gradients / spells
    return pool_in_units(short, spells, rule, lambda risks: sd * spells * float(risks.mean()))


def pool_in_units(
    shares: TrialArms, unit: float, rule: PoolingRule, sd_at: Callable[[Floats], float]
) -> Linearised:
    """A difference of means that were divided by `unit`, so that they behave as risks."""

    def in_units(theta: Floats, v: Floats, c: Floats, df: Floats, sds: Floats) -> Any:
        return rule(unit * theta, unit**2 * v, c, df, sds)

    pooled, theta, gradients = pool_risks(shares, DIFFERENCE, in_units, sd_at)
    return replace(pooled, estimate=unit * pooled.estimate), unit * theta, gradients
