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

from trialbridge.core import Bools, Floats, Ints
from trialbridge.learners import likelihood
from trialbridge.learners.glm import newton, solve
from trialbridge.learners.logistic_likelihood import EFFECT_SD, learnt_variances
from trialbridge.learners.splines import natural_spline
from trialbridge.learners.survival.follow_up import INTERVALS, FollowUp
from trialbridge.learners.survival.hazards import relative_hazard

KNOTS = np.array([0.5, 1.5, 3.0, 6.0, 11.5])
"""In intervals, so they follow from the horizon and from no patient's time."""
TERM_SDS = np.array([1.0, 0.7, 0.5, 0.35])
"""One prior on all terms therefore shrinks the more wiggly ones harder."""
# Prior SDs that only say where a study's own quadratic should fit.
INTERCEPT_SD, SHAPE_SD, CHANGE_SD = 10.0, 2.0, 0.4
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


def with_time(squares: Floats, intervals: int | None) -> Floats:
    """An arm's Σ zzᵀ, bordered by the time terms over the intervals that it enters, if any."""
    if intervals is None:
        return squares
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
    def observed(self) -> Floats:
        """The sum of the design over the events, of which no interval is left quite without."""
        own, events = self.follow_up, self.follow_up.event
        if self.weights is not None:
            events = events * self.weights[np.arange(len(events)), own.interval]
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
    """With and without interactions, of which effects that change with time are some.

    As for a logistic fit, each is the quadratic at the maximum under a ridge, less that ridge.
    """
    width, n = len(gram) // len(arms), sum(len(arm.z) for arm in arms)
    room = n - likelihood.FEWEST_DF + len(arms) * len(TIME_TERMS)
    kept = likelihood.estimable(gram, width, room, withheld)
    rate = (sum(arm.observed[0] for arm in arms) + 0.5) / sum(arm.exposure.sum() for arm in arms)
    full, mean = _at_ridge(arms, kept, width, np.log(rate) * (kept == 0), rough)
    main = ~likelihood.is_interaction(kept, width)
    if rough:
        return full, full.restricted(main)
    return full, _at_ridge(arms, kept[main], width, mean[main], rough)[0]


def _at_ridge(
    arms: Sequence[HazardLikelihood], columns: Ints, width: int, mean: Floats, rough: bool
) -> tuple[likelihood.Likelihood, Floats]:
    own = [(arm, likelihood.design(np.eye(width), a, columns)) for a, arm in enumerate(arms)]

    def loss(beta: Floats) -> float:
        return sum(arm.loss(picks @ beta) for arm, picks in own)

    def derivatives(beta: Floats) -> tuple[Floats, Floats]:
        parts = [(picks, *arm.derivatives(picks @ beta)) for arm, picks in own]
        score = np.sum([picks.T @ u for picks, u, _ in parts], axis=0)
        return score, np.sum([picks.T @ i @ picks for picks, _, i in parts], axis=0)

    term, unit = columns % width, np.eye(len(columns))
    timed = term >= width - len(TIME_TERMS)
    sloped, compares = (term > 0) & ~timed, columns >= width
    fixed = np.where(timed, CHANGE_SD, EFFECT_SD), np.where(timed, SHAPE_SD, INTERCEPT_SD)
    groups = sloped & ~compares, sloped & compares
    prior = learnt_variances(np.where(compares, *fixed) ** 2, groups, 0 * mean, 0 * mean)
    for tolerance in (1e-2, 1e-2) if rough else (1e-2, 1e-2, 1e-2, 1e-9):
        penalty = 1 / prior
        fit = newton(unit, loss, derivatives, penalty, mean, tolerance)
        mean = fit.coefficients
        determined = 1 - np.diag(solve(fit.information, unit)) * penalty
        prior = learnt_variances(prior, groups, mean, determined)
    gram = fit.information - np.diag(penalty)
    estimate = mean + solve(gram, penalty * mean)
    return likelihood.Likelihood(columns, estimate, gram, None, sum(len(a.z) for a in arms)), mean
