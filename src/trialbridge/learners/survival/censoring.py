"""Each patient's chance of staying uncensored, given the covariates, within one arm."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trialbridge.core import Floats
from trialbridge.learners.dropout import LEAST_CHANCE, flexible_columns
from trialbridge.learners.smoother import learnt_penalty
from trialbridge.learners.survival.follow_up import FollowUp
from trialbridge.learners.survival.hazards import ENOUGH_ROWS, ProportionalHazards, relative_hazard

FEWEST_CENSORED = 5


@dataclass(frozen=True)
class Censoring:
    cumulative: Floats
    """Patients by the grid's times, from zero: the hazard of censoring so far."""

    @cached_property
    def hazards(self) -> Floats:
        """Patients by intervals."""
        return np.diff(self.cumulative)

    @cached_property
    def midway(self) -> Floats:
        """The chance of being uncensored at the middle of each interval."""
        return np.exp(self.hazards / 2 - self.cumulative[:, 1:])


def chance_uncensored(x: Floats, follow_up: FollowUp) -> Censoring:
    """Proportional hazards on shrunk lines and curves.

    Early censoring is mostly dropout, and late censoring the trial's end, so the lines may differ
    between the two halves.
    """
    time, intervals, lost = follow_up.time, follow_up.intervals, follow_up.lost
    if not lost.any():
        return Censoring(np.zeros((len(time), intervals + 1)))
    cut = int(np.clip(np.round(np.median(time[lost])), 1, intervals - 1))
    late = time > cut
    z, group = flexible_columns(x if lost.sum() >= FEWEST_CENSORED else x[:, :0], products=False)
    lines = z[:, group == 1]
    halves = [np.hstack([z, sign * lines]) for sign in (-0.5, 0.5)]
    group = np.append(group, np.full(lines.shape[1], 3))

    def model(rows: slice) -> tuple[Floats, ProportionalHazards]:
        """A patient who passes the cut has a row in each half."""
        both, own = late[rows], time[rows]
        times = np.concatenate([np.minimum(own, cut), own[both] - cut])
        events = np.concatenate([lost[rows] & ~both, lost[rows][both]]).astype(float)
        stratum = np.repeat([0, 1], [len(own), both.sum()])
        columns = np.vstack([halves[0][rows], halves[1][rows][both]])
        return columns, ProportionalHazards(FollowUp(times, events, intervals), stratum, 2)

    columns, likelihood = model(slice(None, None, 1 + len(time) // ENOUGH_ROWS))
    events = likelihood.follow_up.event
    penalty = learnt_penalty(columns, events, likelihood, np.full(len(group), 0.1), group)
    beta = likelihood.fit(columns, events, penalty=penalty).coefficients
    columns, likelihood = model(slice(None))
    baseline = likelihood.baseline(columns @ beta)
    early, later = (relative_hazard(half @ beta)[:, None] for half in halves)
    hazards = np.hstack([0 * early, early * baseline[0, :cut], later * baseline[1, :-cut]])
    return Censoring(np.minimum(np.cumsum(hazards, axis=1), -np.log(LEAST_CHANCE)))
