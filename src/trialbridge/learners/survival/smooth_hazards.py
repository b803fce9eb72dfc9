"""One study's hazard regression, in which each arm's log hazard is a smooth curve in time.

    log hₖ(x) = (1, x)ᵀθ + bₖᵀκ

for interval k, where θ and κ are the arm's own, and bₖ is a row of `TIME_BASIS`. It is a Poisson
regression on time at risk. The hazard is a patient's factor times an interval's, so the design
needs only a row for each patient.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trialbridge.core import Bools, Floats
from trialbridge.learners import likelihood
from trialbridge.learners.by_arm.ridge import ridge_likelihoods
from trialbridge.learners.splines import natural_spline
from trialbridge.learners.survival.follow_up import INTERVALS, FollowUp
from trialbridge.learners.survival.hazards import relative_hazard

KNOTS = np.array([0.5, 1.5, 3.0, 6.0, 11.5])
"""In intervals, so they follow from the horizon and from no patient's time."""
TERM_SDS = np.array([1.0, 0.7, 0.5, 0.35])
"""One prior on all terms therefore shrinks the more wiggly ones harder."""
# In intervals. A patient who leaves at time zero still needs some time at risk.
SHORTEST = 1e-6
# Of an arm's mean hazard. Where one vanished, the time terms would grow without bound.
LEAST_HAZARD = 0.002
NEARLY_ALL = 0.8


def _time_basis() -> Floats:
    """A natural spline in log time at the intervals' middles, centred and orthogonal."""
    spline = natural_spline(np.log(np.arange(INTERVALS) + 0.5), np.log(KNOTS))
    q, r = np.linalg.qr(spline - spline.mean(axis=0))
    return q * np.sign(np.diag(r)) * np.sqrt(INTERVALS) * TERM_SDS


TIME_BASIS = _time_basis()
TIME_TERMS = tuple(f"(time {k + 1})" for k in range(len(TERM_SDS)))


def with_time(squares: Floats, intervals: int) -> Floats:
    """An arm's Σ zzᵀ, bordered by the time terms over the intervals that it enters."""
    basis = TIME_BASIS[:intervals]
    cross = np.outer(squares[0], basis.mean(axis=0))
    return np.block([[squares, cross], [cross.T, squares[0, 0] * basis.T @ basis / intervals]])


def vouched_for(follow_up: FollowUp) -> int:
    """`reach`, but a curve that falls to zero must owe that to most patients' events."""
    ended = follow_up.event.mean() >= NEARLY_ALL
    return follow_up.reach if ended else int(follow_up.time.max())


@dataclass(frozen=True)
class HazardLikelihood:
    """One arm's likelihood, as a function of its own (θ, κ)."""

    z: Floats
    follow_up: FollowUp
    weights: Floats | None = None
    """Patients by intervals."""

    @cached_property
    def exposure(self) -> Floats:
        exposure = FollowUp(
            np.maximum(self.follow_up.time, SHORTEST), self.follow_up.event
        ).exposure
        return exposure if self.weights is None else exposure * self.weights

    @cached_property
    def events(self) -> Floats:
        own = self.follow_up
        if self.weights is None:
            return own.event
        return own.event * self.weights[np.arange(len(own.event)), own.interval]

    @cached_property
    def observed(self) -> Floats:
        """The sum of the design over the events, of which no interval is left quite without."""
        own, events = self.follow_up, self.events
        exposure = self.exposure.sum(axis=0)
        least = LEAST_HAZARD * events.sum() * exposure / exposure.sum()
        counts = np.maximum(own.by_interval(events), least)
        counts *= events.sum() / max(counts.sum(), 1e-300)
        return np.concatenate([events @ self.z, counts @ TIME_BASIS])

    @property
    def mean_design(self) -> Floats:
        """Over the time at risk."""
        totals = self.z.T @ self.exposure
        return np.concatenate([totals.sum(axis=1), totals[0] @ TIME_BASIS]) / totals[0].sum()

    def _factors(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Each patient's, and each interval's."""
        theta, kappa = coefficients[: self.z.shape[1]], coefficients[self.z.shape[1] :]
        return relative_hazard(self.z @ theta), relative_hazard(TIME_BASIS @ kappa)

    def loss(self, coefficients: Floats) -> float:
        ratio, rates = self._factors(coefficients)
        return float(ratio @ self.exposure @ rates - self.observed @ coefficients)

    def residuals(self, coefficients: Floats) -> tuple[Floats, Floats]:
        ratio, rates = self._factors(coefficients)
        expected = ratio * (self.exposure @ rates)
        return self.events - expected, expected

    def derivatives(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """The score and the information."""
        ratio, rates = self._factors(coefficients)
        scaled = self.z.T * ratio
        by_interval = (scaled @ self.exposure * rates).T
        scaled *= self.exposure @ rates
        width, information = len(scaled), np.empty((len(coefficients),) * 2)
        information[:width, :width] = scaled @ self.z
        information[width:, :width] = TIME_BASIS.T @ by_interval
        information[:width, width:] = information[width:, :width].T
        information[width:, width:] = (TIME_BASIS.T * by_interval[:, 0]) @ TIME_BASIS
        return self.observed - information[0], information


def hazard_likelihoods(
    arms: Sequence[HazardLikelihood], gram: Floats, withheld: Bools, *, rough: bool
) -> likelihood.Nested:
    """With and without interactions, of which effects that change with time are some."""
    rate = (sum(arm.observed[0] for arm in arms) + 0.5) / sum(arm.exposure.sum() for arm in arms)
    start = np.log(rate) * np.eye(len(gram) // len(arms))[0]
    return ridge_likelihoods(arms, gram, withheld, start, rough=rough)
