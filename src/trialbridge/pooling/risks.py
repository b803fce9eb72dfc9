"""Contrasts of two arms' risks over trials: the risks are pooled first, and the ratio taken last.

With weights a, the ratio is ΣaR/ΣaS (Mantel and Haenszel, 1959), where R = p₁ and S = p₀ for a risk
ratio, and R = p₁(1 − p₀) and S = p₀(1 − p₁) for an odds ratio. No trial's own ratio is needed, so
trials without events stay in, and rare events bring no bias.

For τ and the interval, each trial stands in as θ = log ratio + (r − s)/m, with the weight a·m. Here
r = R/ΣaR, s = S/ΣaS, and m is their logarithmic mean, so that with many events θ is the trial's own
log ratio. With few, a continuity correction takes every m towards 1, and θ is linear in the risks.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from trialbridge.core import Floats

FEW_EVENTS = 10


@dataclass(frozen=True)
class Contrast:
    estimate: float
    """A difference, or a ratio's logarithm."""
    theta: Floats
    information: Floats
    """m: by its risks, how much a trial says of the contrast, against a typical one of its size."""
    gradients: Floats
    """Of each θ in that trial's two risks."""
    added_variances: Floats
    """What the continuity correction adds to the variance of each θ."""
    risks: Floats
    """The two pooled risks, kept off 0 and 1 by that correction."""


def effective_events(risks: Floats, inverse_sizes: Floats, weights: Floats) -> Floats:
    """(Events, non-events) by pooled arms, each arm taken at its effective size."""
    pooled = np.clip(weights @ risks, 0, 1)
    return np.array([pooled, 1 - pooled]) / (weights**2 @ inverse_sizes)


def with_half_events(
    risks: Floats, inverse_sizes: Floats, weights: Floats, few: float
) -> tuple[Floats, Floats]:
    """Trials by arms: the risks after one continuity correction, and the variance that it adds.

    The two pooled arms share one extra event, in proportion to their effective sizes (Sweeting et
    al., Stat Med 2004;23:1351). It fades to nothing as the fewer effective events rise to `few`.
    Non-events are treated alike.
    """
    counts, pooled = effective_events(risks, inverse_sizes, weights), weights @ risks
    events, others = np.maximum(1 - counts.min(axis=1) / few, 0) / counts.sum()
    # A line's prediction can pass 0 or 1.
    risks = risks + np.clip(pooled, 0, 1) - pooled
    return (risks + events) / (1 + events + others), (events + others) * inverse_sizes


def contrast(risks: Floats, inverse_sizes: Floats, weights: Floats, scale: str) -> Contrast:
    """`risks` and `inverse_sizes` are trials by (control, treated)."""
    # One trial's ratio stays the familiar one, unless an arm has less than one event.
    few = 1 if len(risks) == 1 and scale != "difference" else FEW_EVENTS
    corrected, added = with_half_events(risks, inverse_sizes, weights, few)
    pooled = weights @ corrected
    if scale == "difference":
        theta, gradients = risks @ [-1.0, 1.0], np.tile([-1.0, 1.0], (len(risks), 1))
        ones = np.ones(len(risks))
        return Contrast(float(weights @ theta), theta, ones, gradients, added.sum(axis=1), pooled)

    control, treated = corrected.T
    odds = float(scale == "odds_ratio")
    sides = np.array([treated * (1 - odds * control), control * (1 - odds * treated)])
    r_mean, s_mean = np.maximum(sides @ weights, 1e-12)
    r, s = sides[0] / r_mean, sides[1] / s_mean
    by_control = -odds * treated / r_mean - (1 - odds * treated) / s_mean
    by_treated = (1 - odds * control) / r_mean + odds * control / s_mean
    gradients = np.column_stack([by_control, by_treated])
    # Half the variance of r − s at the pooled risks, which is half an event where they are rare.
    half = inverse_sizes @ ((weights @ gradients) ** 2 * pooled * (1 - pooled)) / 2
    high, low = np.maximum(r, 0) + half, np.maximum(s, 0) + half
    m = low * scipy.special.exprel(np.log(high / low)) / (1 + weights @ half)
    estimate, gradients = float(np.log(r_mean / s_mean)), gradients / m[:, None]
    added_variances = np.sum(gradients**2 * added, axis=1)
    return Contrast(estimate, estimate + (r - s) / m, m, gradients, added_variances, pooled)
