"""The times to which a smooth hazard is fitted: spread back from visits, and then averaged."""

from dataclasses import replace

import numpy as np

from trialbridge.core import Floats, Ints
from trialbridge.learners.survival.follow_up import FollowUp

# A time at which this many of a study leave is taken for a visit, or a rounded time.
FEWEST_TIED = 5
# An interval is quiet with this share of the events that a constant hazard would give it.
QUIET = 0.2
# In intervals; and the events that a constant hazard would have given between the bursts.
LONGEST_BURST, FEWEST_MISSED = 2, 15
GOLDEN = (np.sqrt(5) - 1) / 2
ROUNDED_TO = 1 / 16


def spread_visits(follow_up: FollowUp, arm: Ints, fewest: int) -> FollowUp:
    """Of one study, in content order. A burst of events counts as tied at its interval's end."""
    follow_up = _spread_ties(follow_up, arm, fewest)
    if not _in_bursts(follow_up):
        return follow_up
    time = np.where(follow_up.event > 0, np.ceil(follow_up.time), follow_up.time)
    return _spread_ties(replace(follow_up, time=time), arm, fewest)


def _in_bursts(follow_up: FollowUp) -> bool:
    """Whether events come in several short runs of intervals, with far too few between them."""
    events, exposure = follow_up.events, follow_up.time_at_risk
    expected = events.sum() * exposure / max(exposure.sum(), 1e-9)
    busy = events > QUIET * expected
    starts, ends = np.flatnonzero(np.diff(np.r_[0, busy, 0])).reshape(-1, 2).T
    if len(starts) < 2 or (ends - starts).max() > LONGEST_BURST:
        return False
    between = slice(starts[0], ends[-1])
    return bool(expected[between] @ ~busy[between] >= FEWEST_MISSED)


def _spread_ties(follow_up: FollowUp, arm: Ints, fewest: int) -> FollowUp:
    """Events that are tied at a visit are spread back to the arm's last visit or event.

    A smooth hazard would cut through the middle of each step of the curve, and so understate the
    risk by every visit. Those censored in the gap move to its start, so that Kaplan and Meier's
    estimate at the visit stays the same.
    """
    time, event = follow_up.time.copy(), follow_up.event > 0
    values, place = np.unique(time, return_inverse=True)
    tied = np.bincount(place, follow_up.leaves) >= max(fewest, FEWEST_TIED)
    if not tied.any():
        return follow_up
    for rows in (np.flatnonzero(arm == own) for own in np.unique(arm)):
        own, had = place[rows], event[rows]
        marks = np.flatnonzero(np.bincount(own[had | tied[own]]))
        if not had.any():
            continue
        # An untied time is one patient's, so only its interval is used.
        edges = np.where(tied[marks], values[marks], np.ceil(values[marks]))
        starts = np.minimum(np.r_[0, edges[:-1]], values[marks])
        spreads = tied[marks] & np.isin(marks, own[had])
        mark = np.minimum(np.searchsorted(marks, own), len(marks) - 1)
        start, end = starts[mark], values[marks][mark]
        censored = spreads[mark] & ~had & (start < time[rows]) & (time[rows] < end)
        time[rows[censored]] = start[censored]
        moved = np.flatnonzero(spreads[mark] & had)
        moved = moved[np.argsort(own[moved], kind="stable")]
        # Even in any run of rows, so that the new times say nothing of the covariates.
        shares = (0.5 + GOLDEN * np.arange(len(moved))) % 1
        time[rows[moved]] = (end - start)[moved] * shares + start[moved]
    return replace(follow_up, time=time)


def averaged_times(follow_up: FollowUp, arm: Ints, fewest: int) -> Floats:
    """Those of an arm who leave an interval with one status all leave at their rounded mean time.

    Under `fewest` leave at its middle. The arm's time at risk hardly changes, and no patient's own
    time can follow from a regression, however its sums are combined.
    """
    if fewest == 1:
        return follow_up.time
    leaves = follow_up.leaves
    cell = ((arm * follow_up.intervals + follow_up.interval) * 2 + (follow_up.event > 0))[leaves]
    sizes = np.bincount(cell)
    means = np.bincount(cell, follow_up.fraction[leaves]) / np.maximum(sizes, 1)
    steps = np.maximum(np.round(np.round(means, 7) / ROUNDED_TO), 0.25)
    time = follow_up.time.copy()
    time[leaves] = (
        follow_up.interval[leaves] + np.where(sizes < fewest, 0.5, steps * ROUNDED_TO)[cell]
    )
    return time
