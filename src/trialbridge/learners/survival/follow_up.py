"""Patients' follow-up up to the horizon, on a grid of equal intervals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trialbridge.core import Bools, Floats, Ints

INTERVALS = 12


@dataclass(frozen=True)
class FollowUp:
    """Interval k is (k, k + 1]. The first also holds time zero."""

    time: Floats
    """In intervals, so that the user's unit of time can change nothing."""
    event: Floats
    """1 for an event at that time, and 0 for censoring."""
    intervals: int = INTERVALS

    @cached_property
    def interval(self) -> Ints:
        """The one in which each patient leaves."""
        return np.maximum(np.ceil(self.time) - 1, 0).astype(int)

    @cached_property
    def fraction(self) -> Floats:
        """How far through that interval."""
        return self.time - self.interval

    @cached_property
    def leaves(self) -> Bools:
        """False for those who are still free of the event at the horizon."""
        return (self.time < self.intervals) | (self.event > 0)

    @property
    def lost(self) -> Bools:
        """The censored, but for those who are still there at the last time."""
        return (self.event == 0) & (self.time < self.time.max())

    @cached_property
    def exposure(self) -> Floats:
        """Patients by intervals: the time at risk."""
        return np.clip(self.time[:, None] - np.arange(self.intervals), 0, 1)

    def take(self, rows: Ints | Bools | slice) -> "FollowUp":
        return FollowUp(self.time[rows], self.event[rows], self.intervals)

    def by_interval(self, values: Floats | None = None) -> Floats:
        """The sum of a value over the patients who leave in each interval; or their number."""
        return np.bincount(self.interval, values, self.intervals).astype(float)

    @property
    def events(self) -> Floats:
        return self.by_interval(self.event)

    @property
    def time_at_risk(self) -> Floats:
        """In each interval."""
        leavers = self.by_interval()
        return len(self.time) - np.cumsum(leavers) + self.by_interval(self.fraction)

    @property
    def at_risk(self) -> Ints:
        """At time zero, and just before the end of each interval."""
        left = np.bincount(self.time.astype(int), minlength=self.intervals + 1)
        return len(self.time) - np.cumsum(left) + left

    @property
    def reach(self) -> int:
        """For how many whole intervals the curve is known: all, if it has fallen to zero."""
        last = self.time.max()
        return self.intervals if self.event[self.time == last].all() else int(last)

    def accrued(self, rates: Floats, stratum: Ints | int = 0) -> Floats:
        """Each patient's integral of a rate over their follow-up. `rates`: strata by intervals."""
        before = np.cumsum(rates, axis=1) - rates
        return before[stratum, self.interval] + rates[stratum, self.interval] * self.fraction

    def coarsened(self, fewest: int) -> "FollowUp":
        """Where under `fewest` leave an interval, they leave at its middle.

        Otherwise the interval's total time at risk would give their times away.
        """
        few = self.leaves & (self.by_interval(self.leaves.astype(float)) < fewest)[self.interval]
        return FollowUp(np.where(few, self.interval + 0.5, self.time), self.event, self.intervals)


def merged_intervals(counts: Floats, fewest: int) -> list[int]:
    """The last of each run of intervals whose counts add up to at least `fewest`."""
    total, ends, counted = np.cumsum(counts), [], 0.0
    for k, passed in enumerate(total):
        if min(passed - counted, total[-1] - passed) >= fewest:
            ends.append(k)
            counted = passed
    return [*ends, len(counts) - 1]
