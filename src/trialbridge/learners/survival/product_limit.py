"""Kaplan and Meier's curves and Cox's hazard ratio for two arms, on the patients' own times.

Weights may change from one interval to the next. A patient's influence is their weight times the
estimate's derivative in it. Squared and summed, that is Greenwood's variance for an unweighted
curve, and Lin and Wei's robust one for the hazard ratio (J Am Stat Assoc 1989;84:1074).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from trialbridge.core import Floats, Ints
from trialbridge.learners.survival.follow_up import FollowUp

LARGEST_LOG_HAZARD_RATIO = 20.0
"""It stands for infinity, where an arm has no events."""


@dataclass(frozen=True)
class EventTimes:
    """What no weights change."""

    follow_up: FollowUp
    arm: Ints
    """0 or 1."""

    @cached_property
    def distinct(self) -> FollowUp:
        """The times at which there are events."""
        own = self.follow_up
        times = np.unique(own.time[own.event > 0])
        return FollowUp(times, np.ones(len(times)), own.intervals)

    @cached_property
    def passed(self) -> Ints:
        """At how many of those each patient is at risk."""
        return np.searchsorted(self.distinct.time, self.follow_up.time, side="right")

    @cached_property
    def edges(self) -> Ints:
        """How many of them come before each interval, and last their number."""
        return np.searchsorted(self.distinct.interval, np.arange(self.follow_up.intervals + 1))

    @cached_property
    def cases(self) -> Ints:
        """The patients with an event, in order of time."""
        rows = np.flatnonzero(self.follow_up.event)
        return rows[np.argsort(self.passed[rows], kind="stable")]

    @cached_property
    def completed(self) -> Floats:
        """Patients by intervals: 1 where they go on to a later one."""
        own = self.follow_up
        return (own.interval[:, None] > np.arange(own.intervals)).astype(float)


class ProductLimit:
    """Patient j's weight in interval k is `weights[j]`, times `factors[j, k]` if those are given.

    Arrays over time are arms by distinct event times.
    """

    def __init__(self, times: EventTimes, weights: Floats, factors: Floats | None = None) -> None:
        self.times, self.weights = times, weights
        own, arm, count = times.follow_up, times.arm, len(times.distinct.time)
        rows = np.arange(len(arm))
        self.last = weights if factors is None else weights * factors[rows, own.interval]
        self.earlier = times.completed if factors is None else times.completed * factors

        def by_time(values: Floats) -> Floats:
            sums = np.bincount(arm * (count + 1) + times.passed, values, 2 * (count + 1))
            return sums.reshape(2, -1)[:, 1:].astype(float)

        self.deaths = by_time(self.last * own.event)
        # At risk are those who go on to a later interval, and those who leave this one later.
        leaving = by_time(self.last * (times.passed > times.edges[own.interval]))
        self.at_risk = ((np.eye(2)[arm].T * weights) @ self.earlier)[:, times.distinct.interval]
        for start, end in zip(times.edges[:-1], times.edges[1:], strict=True):
            self.at_risk[:, start:end] += np.cumsum(leaving[:, start:end][:, ::-1], 1)[:, ::-1]
        self.hazard = np.minimum(self.deaths / np.maximum(self.at_risk, 1e-300), 1)
        self.steps = np.cumprod(np.pad(1 - self.hazard, [(0, 0), (1, 0)], constant_values=1), 1)

    @property
    def survival(self) -> Floats:
        """Arms by intervals: at the end of each."""
        return self.steps[:, self.times.edges[1:]]

    def _influence(self, at_event: Floats, at_risk: Floats) -> tuple[Floats, Floats]:
        """Of a sum over time of weight × (`at_event` at one's event − `at_risk` while at risk).

        Returns each patient's part from their last interval, and each whole interval's `at_risk`.
        """
        times, arm, own = self.times, self.times.arm, self.times.follow_up
        sums = np.pad(np.cumsum(at_risk, axis=1), [(0, 0), (1, 0)])
        jump = np.pad(at_event, [(0, 0), (1, 0)])[arm, times.passed] * own.event
        in_last = sums[arm, times.passed] - sums[arm, times.edges[own.interval]]
        return self.last * (jump - in_last), np.diff(sums[:, times.edges])

    def _total(self, at_event: Floats, at_risk: Floats) -> Floats:
        in_last, whole = self._influence(at_event, at_risk)
        earlier = np.take_along_axis(self.earlier @ whole.T, self.times.arm[:, None], 1)[:, 0]
        return in_last - self.weights * earlier

    @cached_property
    def _per_survivor(self) -> Floats:
        """Once a curve is at zero, no weight moves it."""
        left = self.at_risk - self.deaths
        return 1 / np.where(self.hazard < 1 - 1e-12, np.maximum(left, 1e-300), np.inf) * (left > 0)

    def _of_log_steps(self, slopes: Floats) -> Floats:
        """The influence on a quantity that has these slopes in each log(1 − hazard)."""
        return -self._total(slopes * self._per_survivor, slopes * self._per_survivor * self.hazard)

    def curve_influence(self) -> Floats:
        """Patients by intervals: on their own arm's `survival`."""
        arm, own = self.times.arm, self.times.follow_up
        in_last, whole = self._influence(self._per_survivor, self._per_survivor * self.hazard)
        parts = self.earlier * whole[arm] * self.weights[:, None]
        parts[np.arange(len(arm)), own.interval] = -in_last
        return np.cumsum(parts, axis=1, out=parts) * self.survival[arm]

    def risks(self) -> tuple[Floats, Floats]:
        """By the horizon, with each patient's influence on their own arm's."""
        last = self.steps[:, -1:]
        return 1 - last[:, 0], -self._of_log_steps(np.broadcast_to(last, self.hazard.shape))

    def restricted_means(self) -> tuple[Floats, Floats]:
        """The area under each curve, in intervals; likewise."""
        times = np.r_[0, self.times.distinct.time, self.times.follow_up.intervals]
        beyond = np.cumsum((self.steps * np.diff(times))[:, ::-1], axis=1)[:, ::-1]
        return beyond[:, 0], self._of_log_steps(beyond[:, 1:])

    def cox(self) -> tuple[float, Floats]:
        """The log hazard ratio, with Efron's handling of ties; and each patient's influence."""
        cases, count = self.times.cases, self.hazard.shape[1]
        when = self.times.passed[cases] - 1
        tied = np.bincount(when, minlength=count)
        # The ith of m tied events finds i/m of each of them gone from the risk set.
        gone = (np.arange(len(when)) - (np.cumsum(tied) - tied)[when]) / tied[when]
        control, treated = np.maximum(self.at_risk[:, when] - gone * self.deaths[:, when], 0)
        weight = self.deaths.sum(axis=0)[when] / tied[when]
        log_ratio = log_hazard_ratio(weight, float(self.deaths[1].sum()), control, treated)
        ratio = np.exp(log_ratio)
        total = control + ratio * treated
        residuals = np.array([-ratio * treated, control]) / total
        information = -weight @ residuals.prod(axis=0)
        if not information > 0:
            return 0.0, np.zeros(len(self.weights))
        at_risk = residuals * weight / total * [[1], [ratio]]
        at_event = residuals / tied[when] + gone * at_risk
        by_time = (
            np.array([np.bincount(when, a, count) for a in p], float) for p in (at_event, at_risk)
        )
        return log_ratio, self._total(*by_time) / information


def log_hazard_ratio(events: Floats, in_treated: float, control: Floats, treated: Floats) -> float:
    """The root of Cox's score, from each time's events and the two arms' weights at risk."""

    def score(log_ratio: float) -> float:
        hazard = np.exp(log_ratio) * treated
        return in_treated - float(events @ (hazard / (control + hazard + 1e-300)))

    bound = LARGEST_LOG_HAZARD_RATIO
    if score(-bound) <= 0 or score(bound) >= 0:
        return -bound * (score(-bound) <= 0) + bound * (score(bound) >= 0)
    return scipy.optimize.brentq(score, -bound, bound, xtol=1e-12)
