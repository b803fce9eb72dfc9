"""What every method returns: the two arms' means in the target, and their uncertainty."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Protocol

import numpy as np

from trialbridge.core import Bools, Floats, Ints
from trialbridge.core.arrays import moments
from trialbridge.learners.matrices import pseudo_power
from trialbridge.pooling.sandwich import cluster_shares, sandwich
from trialbridge.pooling.scales import Scale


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
    influence: Floats | None
    """Patients by arms: each one's part in the means' errors. None for a sampler."""
    df: float
    find_surface: Callable[[], Surface] | None = None
    """None where the target's sampling error is not counted apart."""
    other_covariance: Floats | float = 0.0
    """What no patient's influence accounts for, such as a posterior's."""
    sd: float | None = None
    """What stands for the outcome's SD, if these are not its means."""

    @cached_property
    def surface(self) -> Surface | None:
        return self.find_surface() if self.find_surface else None

    def on(self, scale: Scale) -> "ArmMeans":
        """Every scale contrasts the same two means."""
        return self

    def covariance(self, cluster: Ints | None = None) -> Floats:
        own = np.zeros((2, 2)) if self.influence is None else sandwich(self.influence, cluster)
        return own + self.other_covariance


class Arms(Protocol):
    def on(self, scale: Scale) -> ArmMeans: ...


@dataclass(frozen=True)
class OutcomeFit:
    """A method fitted to the completers' outcomes, ready for any weights on the whole trial."""

    means: Callable[[Floats], Arms]
    ensemble: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    trace: Floats | None = None
    """For a sampler, each draw's difference between the arms, and any residual SD."""


def linear_estimate(
    means: Floats,
    pull: Floats,
    residuals: Floats,
    observed: Bools,
    surface: Callable[[], Surface] | None,
) -> ArmMeans:
    """For an estimate Σ lⱼyⱼ over the `observed` patients, where `pull` holds l = ∂estimate/∂y.

    A patient's influence is lⱼẽⱼ. With the held-out residual as ẽ, the sandwich is HC3 (MacKinnon
    and White, J Econom 1985;29:305).
    """
    influence = np.zeros((len(observed), 2))
    influence[observed] = pull * residuals[:, None]
    return ArmMeans(means, influence, satterthwaite(pull, residuals), surface)


def satterthwaite(pull: Floats, residuals: Floats) -> float:
    """The degrees of freedom of the difference's variance Σu², where u = lẽ (Satterthwaite, 1946).

    For normal errors they are (Σl²)²/Σl⁴. Heavy tails leave fewer: 2(Σu²)²/(Σu⁴ − (Σu²)²/n).
    """
    by_design = (pull[:, 1] - pull[:, 0]) ** 2
    squares = by_design * residuals**2
    df = by_design.sum() ** 2 / (by_design @ by_design)
    if spread := len(squares) * squares.var():
        df = min(df, 2 * squares.sum() ** 2 / spread)
    return float(df)


def held_out(residuals: Floats, shares: Floats, cluster: Ints | None = None) -> Floats:
    """Each residual, less the weighted mean of its arm's other patients, or other clusters."""
    own = shares.sum(axis=1)
    others = (shares > 0) @ (residuals @ shares) - cluster_shares(own * residuals, cluster)
    return residuals - others / (1 - cluster_shares(own, cluster))


def projector(x: Floats, weights: Floats) -> Callable[[Floats], Surface]:
    """The `Surface` of predictions (rows by arms) at the weighted rows `x`."""
    shares = weights / weights.sum()

    @cache
    def design() -> tuple[Floats, Floats]:
        means, covariance = moments(x, weights)
        return x - means, pseudo_power(covariance, -1, rtol=1e-9)

    def surface(predictions: Floats) -> Surface:
        centred, inverse = design()
        deviations = predictions - shares @ predictions
        slopes = inverse @ (centred.T @ (deviations.T * shares).T)
        left = deviations - centred @ slopes
        return Surface(slopes, (left.T * shares) @ left)

    return surface
