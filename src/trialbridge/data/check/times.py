"""Whether studies' times share a unit and their statuses a meaning: from rows, or from counts.

Other units change a study's length and its hazard alike, whereas an honest study is shorter or
riskier, but seldom both by so much. Each study is compared with the largest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import bdtr

from trialbridge.core import Floats, figure, note
from trialbridge.data.description.follow_up import ArmFollowUp
from trialbridge.data.findings import Findings
from trialbridge.data.options import Options
from trialbridge.data.studies import Change

FEWEST = 10
CHANCE = 0.01
LEAST_LENGTH, LEAST_HAZARD = 3, 4
"""The ratios that must each be passed."""
NOTED, REFUSED, REFUSED_IF_UNSEEN = 5, 7, 11
"""Of the two ratios' geometric mean. A length far beyond the horizon is weaker evidence."""


@dataclass(frozen=True)
class Leavers:
    """How many of a study's patients leave at each of some rising times, over all its arms."""

    name: str
    changes: Sequence[Change]
    times: Floats
    events: Floats
    censored: Floats
    remaining: float = 0
    """Those whom counts show only to have reached the horizon."""
    horizon: float = np.inf

    @classmethod
    def of_rows(cls, name: str, changes: Sequence[Change], time: Floats, status: Floats) -> Self:
        known = ~np.isnan(time)
        times, leavers = np.unique(time[known], return_counts=True)
        event_times, counts = np.unique(time[known & (status == 1)], return_counts=True)
        events = np.zeros(len(times))
        events[np.searchsorted(times, event_times)] = counts
        return cls(name, changes, times, events, leavers - events)

    @classmethod
    def of_counts(
        cls, name: str, changes: Sequence[Change], own: ArmFollowUp, grid: Floats
    ) -> Self:
        middles, events = (grid[1:] + grid[:-1]) / 2, np.array(own.events, float)
        remaining = max(own.at_risk[0] - events.sum() - own.censored.sum(), 0)
        return cls(name, changes, middles, events, own.censored, remaining, grid[-1])

    @cached_property
    def left(self) -> Floats:
        return np.cumsum(self.events + self.censored)

    @property
    def n(self) -> float:
        return float(self.left[-1] + self.remaining)

    @property
    def length(self) -> float:
        """When nine in ten have left; beyond the horizon, if they go on leaving at their rate."""
        if self.left[-1] < 0.9 * self.n:
            return float(self.horizon * 0.9 * self.n / max(self.left[-1], 1))
        return float(self.times[np.searchsorted(self.left, 0.9 * self.n)])

    def until(self, end: float) -> tuple[float, float]:
        """The events, and the time at risk."""
        at_risk = np.minimum(self.times, end) @ (self.events + self.censored) + self.remaining * end
        return float(self.events[self.times <= end].sum()), float(at_risk)

    def curves(self, at: Floats) -> Floats:
        """Two rows: Kaplan-Meier's estimates for the event and for censoring."""
        at_risk = self.n - self.left + self.events + self.censored
        steps = 1 - np.array([self.events, self.censored]) / np.maximum(at_risk, 1)
        curves = np.cumprod(np.hstack([np.ones((2, 1)), steps]), axis=1)
        return np.asarray(curves[:, np.searchsorted(self.times, at, side="right")], float)

    @property
    def lateness(self) -> float:
        """Mann and Whitney's chance that an event is later than a censoring, less a half.

        Studies end by censoring, so it is seldom above zero. It is zero if chance could explain it.
        """
        events, censored = self.events.sum(), self.censored.sum()
        if min(events, censored) < FEWEST:
            return 0.0
        later = self.events @ (np.cumsum(self.censored) - self.censored / 2) / (events * censored)
        error = np.sqrt((1 / events + 1 / censored) / 12)
        return float(later - 0.5) if abs(later - 0.5) > max(3 * error, 0.1) else 0.0


def check_times(studies: Sequence[Leavers], options: Options, findings: Findings) -> None:
    """A study is spared if its keys say that its times or its statuses are right as they are."""
    studies = [study for study in studies if len(study.times) and study.n >= FEWEST]

    def unless(words: str) -> list[Leavers]:
        return [study for study in studies if not vouched(study.changes, words, options)]

    problems = []
    for pair in _with_largest(unless("multiplied by 1")):
        short, long = sorted(pair, key=lambda study: study.length)
        factor = _unit_factor(short, long)
        if factor > (REFUSED_IF_UNSEEN if long.length > 2 * long.horizon else REFUSED):
            problems.append(
                f"'{options.time}' seems to be in other units in study '{short.name}' than in "
                f"'{long.name}': its follow-up is far shorter and its events come far faster, "
                f"by a factor of about {figure(factor, 0)}. Convert one with the key multiply; a "
                f"month has 30.4375 days. If the units agree, give '{pair[0].name}' the key "
                f"multiply.{options.time} = 1."
            )
        elif factor > NOTED:
            findings.notes.append(
                note("other_time_units", column=options.time, short=short.name, long=long.name)
            )
    findings.problems += (
        problems[:3] or [*_inverted(unless(f"'{options.event}' to '{options.event}'"), options)][:3]
    )


def vouched(changes: Sequence[Change], words: str, options: Options) -> bool:
    """Whether a key of the outcome's made this change. Each site has its own names for those."""
    return any(
        words in change.change.removeprefix("recoded ").split("; ")
        and change.column not in [*options.covariates, *options.ancillary_columns]
        for change in changes
    )


def _with_largest(studies: Sequence[Leavers]) -> list[tuple[Leavers, Leavers]]:
    ordered = sorted(studies, key=lambda study: (-study.n, study.name))
    return [(study, ordered[0]) for study in ordered[1:]]


def _unit_factor(short: Leavers, long: Leavers) -> float:
    """The geometric mean of the ratios of their lengths and hazards; 1 unless both are large."""
    if not long.length > LEAST_LENGTH * short.length > 0:
        return 1.0
    # Over the same times, as a hazard may fall or rise. Counts end with a whole interval.
    end = min(short.length + (short.times[0] if short.horizon < np.inf else 0), short.horizon)
    (many, brief), (few, ample) = short.until(end), long.until(end)
    lengths, hazards = long.length / short.length, many / brief / ((few + 0.5) / ample)
    # The more the lengths differ, the less the hazards have to prove.
    proven = np.clip(30 / lengths, 1.2, LEAST_HAZARD)
    chance = bdtr(int(few), int(few + many), ample / (ample + proven * brief))
    if hazards < LEAST_HAZARD or chance > CHANCE:
        return 1.0
    # A hazard that rises from zero would make any factor look vast.
    return float(np.sqrt(lengths * min(hazards, 2 * lengths)))


def _inverted(studies: Sequence[Leavers], options: Options) -> Iterator[str]:
    name, event = options.outcome, options.event
    way_out = (
        f"Check that '{event}' marks the event there, and recode it if not. If it is right, give "
        f"it a recode.{name} that leaves each value as it is."
    )
    if piled := [study for study in studies if _ends_in_events(study)]:
        for study in piled:
            yield (
                f"'{name}' seems inverted in study '{study.name}': the "
                f"{figure(study.events[-1], 0)} patients who reach its last time all have the "
                f"event just then. {way_out}"
            )
        return
    for pair in _with_largest(studies):
        suspect, other = sorted(pair, key=lambda study: -study.lateness)
        if _swapped(suspect, other):
            yield (
                f"'{name}' seems inverted in study '{suspect.name}', or else in '{other.name}': "
                f"the one's censoring is like the other's events. {way_out}"
            )


def _ends_in_events(study: Leavers) -> bool:
    """As it does if those who were followed to the end are taken to have had the event."""
    pile, before = study.events[-1], study.events[:-1].max(initial=0)
    in_rows = study.horizon == np.inf
    alone = not study.censored[-1] and study.censored.sum() >= FEWEST / 2
    return bool(in_rows and alone and pile >= max(FEWEST, study.n / 20, 3 * before))


def _swapped(suspect: Leavers, other: Leavers) -> bool:
    end = min(suspect.length, other.length, suspect.horizon)
    at = np.linspace(0, end, 25)
    ours, theirs = suspect.curves(at), other.curves(at)
    apart = np.abs(ours[0] - theirs[0]).max()
    noise = 2 * np.sqrt(1 / suspect.n + 1 / other.n)
    turned = np.abs(ours[::-1] - theirs).max(axis=1)
    if suspect.lateness > 0 > other.lateness and apart > max(0.15, noise):
        # A rising hazard makes events late too, though less so, and counts miss the latest.
        if suspect.lateness > (0.2 if suspect.horizon == np.inf else 0.25):
            return bool(turned[0] < 0.6 * apart)
        return bool(turned.max() < apart / 3)
    return bool(suspect.lateness >= 0 and apart > max(0.3, 2 * noise) and turned.max() < apart / 4)
