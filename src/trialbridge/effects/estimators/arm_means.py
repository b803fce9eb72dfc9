"""What every method returns: the two arms' means in the target, and their uncertainty."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.effects.comparison import Comparison
from trialbridge.effects.features import moments


@dataclass(frozen=True)
class Surface:
    """How the two arms' fitted outcomes vary across the target."""

    slopes: Floats
    """Columns by arms: least squares on the comparison's columns."""
    unexplained: Floats
    """The covariance, over the target's people, of what the slopes leave."""


@dataclass(frozen=True)
class ArmMeans:
    """For (control, treated)."""

    means: Floats
    covariance: Floats
    """From the trial's own patients."""
    df: float
    surface: Surface | None = None
    """None where the target's sampling error is not counted apart."""


@dataclass(frozen=True)
class OutcomeFit:
    """A method fitted to the completers' outcomes, ready for any weights on the whole trial."""

    means: Callable[[Floats], ArmMeans]
    ensemble: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    trace: Floats | None = None
    """For a sampler, each draw's residual SD and difference between the arms."""


def from_influence(
    means: Floats, influence: Floats, residuals: Floats, surface: Surface | None
) -> ArmMeans:
    """An estimate Σ lⱼyⱼ has variance Σ (lⱼẽⱼ)², where ẽ is the held-out residual."""
    parts = influence * residuals[:, None]
    return ArmMeans(means, parts.T @ parts, satterthwaite(influence, residuals), surface)


def satterthwaite(influence: Floats, residuals: Floats) -> float:
    """The degrees of freedom of the difference's variance Σu², where u = lẽ.

    For normal errors they are (Σl²)²/Σl⁴. Heavy tails leave fewer: 2(Σu²)²/(Σu⁴ − (Σu²)²/n).
    """
    by_design = (influence[:, 1] - influence[:, 0]) ** 2
    squares = by_design * residuals**2
    df = by_design.sum() ** 2 / (by_design @ by_design)
    if spread := len(squares) * squares.var():
        df = min(df, 2 * squares.sum() ** 2 / spread)
    return float(df)


def arm_shares(comparison: Comparison, weights: Floats) -> Floats:
    """Rows by arms: each patient's share of the arm's weight."""
    by_arm = comparison.arms * weights[:, None]
    # The floor keeps the other patients' mean computable beside one overwhelming weight.
    by_arm = np.maximum(by_arm, comparison.arms * by_arm.max(axis=0) * 1e-10)
    return by_arm / by_arm.sum(axis=0)


def held_out(residuals: Floats, shares: Floats) -> Floats:
    """Each residual, less the weighted mean of the others in its arm."""
    own = shares.sum(axis=1)
    return (residuals - (shares > 0) @ (residuals @ shares)) / (1 - own)


def projector(x: Floats, weights: Floats) -> Callable[[Floats], Surface]:
    """The `Surface` of predictions (rows by arms) at the weighted rows `x`."""
    shares = weights / weights.sum()
    means, covariance = moments(x, weights)
    centred = x - means
    inverse = np.linalg.pinv(covariance, rcond=1e-9, hermitian=True)

    def surface(predictions: Floats) -> Surface:
        deviations = predictions - shares @ predictions
        slopes = inverse @ (centred.T @ (deviations.T * shares).T)
        left = deviations - centred @ slopes
        return Surface(slopes, (left.T * shares) @ left)

    return surface
