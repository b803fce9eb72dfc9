"""The times to which a smooth hazard is fitted: spread back from visits, and then averaged."""

from dataclasses import replace

import numpy as np

from trialbridge.core import Floats, Ints
from trialbridge.learners.survival.follow_up import FollowUp
from trialbridge.learners.survival.visit_windows import (
    STEPS,
    RunningTotals,
    since_last_visit,
    visit_windows,
)

# A time at which this many of a study leave is taken for a visit, or a rounded time.
FEWEST_TIED = 5
# In intervals.
SAME_TIME = 1e-3
GOLDEN = (np.sqrt(5) - 1) / 2
ROUNDED_TO = 1 / 16


def spread_visits(follow_up: FollowUp, arm: Ints, fewest: int) -> FollowUp:
    """Of one study, in content order."""
    fewest = max(fewest, FEWEST_TIED)
    return _spread_ties(_spread_windows(follow_up, arm, fewest), arm, fewest)


def _evenly(n: int) -> Floats:
    """Shares that are even in any run of rows, so that new times say nothing of the covariates."""
    return (0.5 + GOLDEN * np.arange(n)) % 1


def _spread_windows(follow_up: FollowUp, arm: Ints, fewest: int) -> FollowUp:
    """As `_spread_ties`, for visits that have windows, or other events such as deaths between.

    Those others keep their times. The censored keep their place among the window's events.
    """
    seen = _unrounded(follow_up)
    windows = visit_windows(RunningTotals(seen), fewest)
    if not windows:
        return follow_up
    given, event, step = follow_up.time, follow_up.event > 0, seen.time * STEPS
    time = given.copy()
    for rows in (arm == each for each in np.unique(arm)):
        for last, (opens, closes) in since_last_visit(RunningTotals(seen.take(rows)), windows):
            since = rows & (last < step) & (step <= closes)
            if len(np.unique(given[since & event])) < 2:  # A plain tie, which has an exact time.
                continue
            heap, censored = event & (opens < step) & (step <= closes), since & ~event
            # An event came before its patient's own visit, so the gap ends at the average one.
            end = np.round(np.round(given[heap].mean() * STEPS, 6))
            start = max(end - (closes - last), 0)
            own = np.sort(given[heap & rows])
            passed = np.searchsorted(own, given[censored], "right") / max(len(own), 1)
            for who, shares in ((heap & rows, _evenly(len(own))), (censored, passed)):
                time[who] = (start + (end - start) * shares) / STEPS
    return replace(follow_up, time=time)


def _unrounded(follow_up: FollowUp) -> FollowUp:
    """Events spread over the unit in which most are recorded, so that rounding makes no windows."""
    rows = np.flatnonzero(follow_up.event)
    rows, time = rows[np.argsort(follow_up.time[rows], kind="stable")], follow_up.time.copy()
    gaps = np.diff(time[rows], prepend=0)
    if len(gaps := gaps[gaps > SAME_TIME]):
        unit = np.quantile(gaps, 0.25, method="lower")
        time[rows] = np.maximum(time[rows] - unit * _evenly(len(rows)), 0)
    return replace(follow_up, time=time)


def _spread_ties(follow_up: FollowUp, arm: Ints, fewest: int) -> FollowUp:
    """Events that are tied at a visit are spread back to the arm's last visit or event.

    A smooth hazard would cut through the middle of each step of the curve, and so understate the
    risk by every visit. Those censored in the gap move to its start, so that Kaplan and Meier's
    estimate at the visit stays the same.
    """
    time, event = follow_up.time.copy(), follow_up.event > 0
    values, place = np.unique(time, return_inverse=True)
    tied = np.bincount(place, follow_up.leaves) >= fewest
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
        time[rows[moved]] = (end - start)[moved] * _evenly(len(moved)) + start[moved]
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
