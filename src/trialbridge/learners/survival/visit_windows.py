"""Finding the visits at which a study's events were seen, among others that come at any time."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trialbridge.core import Bools, Floats, Ints
from trialbridge.learners.survival.follow_up import FollowUp

# Windows begin and end on a grid of this many steps an interval, and so at no patient's own time.
STEPS = 16
# In steps: of windows, and of the stretches on each side with which they are compared.
WIDTHS = np.array([1, 2, 3, 4, 6, 8, 11, 14, 18, 24, 32])
NEAR = 6
FLANKS = NEAR * np.array([1, 2, 4, 8])
# A window's hazard is at least this many times that on each side.
RATIO = 3.0
# And it adds at least this share of what a clearer one does to the cumulative hazard.
SMALLEST = 0.1
# The deviance against an even hazard that a window needs. None counts unless those after the
# clearest pass it by CLEAR in all, which chance gives to under one smooth hazard in a thousand.
LIKELY, CLEAR = 7.0, 11.0


class Window(NamedTuple):
    """In steps."""

    opens: int
    closes: int


@dataclass(frozen=True)
class RunningTotals:
    """Events and time at risk, summed from time zero to each step's end."""

    follow_up: FollowUp

    @cached_property
    def _sums(self) -> Floats:
        given = self.follow_up
        fine = FollowUp(given.time * STEPS, given.event, given.intervals * STEPS)
        return np.cumsum([np.r_[0, fine.events], np.r_[0, fine.time_at_risk]], axis=1)

    def between(self, start: Ints | int, end: Ints | int) -> tuple[Floats, Floats]:
        (events, time), last = self._sums, self.follow_up.intervals * STEPS
        start, end = np.clip(start, 0, last), np.clip(end, 0, last)
        return events[end] - events[start], np.maximum(time[end] - time[start], 1e-9)

    def hazard(self, start: Ints | int, end: Ints | int) -> Floats:
        return np.divide(*self.between(start, end))


def visit_windows(study: RunningTotals, fewest: int) -> list[Window]:
    """Short stretches with `fewest` events or more, and a hazard far above that on both sides.

    A hazard that only rises or falls has none. One peak alone is taken to be real.
    """
    steps = study.follow_up.intervals * STEPS
    opens, width = (part.ravel() for part in np.meshgrid(np.arange(1, steps), WIDTHS))
    enough = (study.between(opens, opens + width)[0] >= fewest) & (opens + width <= steps)
    opens, closes = opens[enough], (opens + width)[enough]
    inside, flanks = study.between(opens, closes), FLANKS[:, None]
    before = _deviance(inside, study.between(opens - flanks, opens))
    after = _deviance(inside, study.between(closes, closes + flanks))
    # Where follow-up ends with the window, there is only one side to go by. It ends only once.
    ends = study.between(closes, steps)[1] < study.between(closes - NEAR, closes)[1]
    deviance = np.where(ends, before, np.minimum(before, after))
    # Two visits close together, as in arms with different schedules, leave a hollow between them.
    third = (closes - opens) // 3
    deviance[study.hazard(opens + third, closes - third) < study.hazard(opens, closes) / 2] = 0
    # Nor is it a visit if half as many events come right beside it, as they do with rounded times.
    beside = [study.between(start, start + NEAR)[0] for start in (opens - NEAR, closes)]
    deviance[inside[0] < 2 * np.maximum(*beside)] = 0
    windows, surplus, rise = [], [], study.hazard(opens, closes) * (closes - opens)
    while deviance.max(initial=0) >= LIKELY:
        best = deviance.argmax()
        windows.append(Window(int(opens[best]), int(closes[best])))
        surplus.append(deviance[best] - LIKELY)
        deviance[(opens < closes[best] + NEAR) & (closes > opens[best] - NEAR)] = 0
        deviance[ends & ends[best] | (rise < SMALLEST * rise[best])] = 0
    return sorted(windows) if sum(surplus[1:]) >= CLEAR else []


def _deviance(inside: tuple[Floats, Floats], flanks: tuple[Floats, Floats]) -> Floats:
    """Of each window against the clearest of its flanks, if its hazard is `RATIO` times theirs."""
    (events, time), (others, their_time) = inside, flanks
    common = (events + others) / (time + their_time)
    deviance = 2 * sum(n * np.log(np.maximum(n, 1e-9) / t / common) for n, t in (inside, flanks))
    higher: Bools = events / time >= RATIO * others / their_time
    return np.asarray(np.where(higher, deviance, 0).max(axis=0))


def since_last_visit(arm: RunningTotals, windows: list[Window]) -> list[tuple[int, Window]]:
    """Those of a study's windows at which this arm was seen, each with the step of its last visit.

    That visit may have had too few events to be found. So the gap is no longer than the next, and
    goes back only as far as makes its hazard least, which no earlier heap of events would.
    """
    own = [
        window
        for window in windows
        if arm.hazard(*window) > arm.hazard(window.opens - 2 * STEPS, window.closes + 2 * STEPS)
    ]
    gaps = []
    for k, window in enumerate(own):
        earliest = own[k - 1].closes if k else 0
        if k + 1 < len(own):
            earliest = max(earliest, min(2 * window.closes - own[k + 1].closes, window.opens))
        starts = np.arange(earliest, window.opens + 1)
        gaps.append((int(starts[arm.hazard(starts, window.closes).argmin()]), window))
    return gaps
