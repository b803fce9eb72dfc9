"""Scoring risks by some time, when censoring hides who had the event by then.

Patients whose status is known are weighted by the inverse of their chance of staying uncensored
(Graf et al., Stat Med 1999;18:2529). Only the order of patients' times is used.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trialbridge.core import Floats, Ints
from trialbridge.learners.glm import logit
from trialbridge.learners.survival.follow_up import FollowUp
from trialbridge.learners.survival.smooth_hazards import NEARLY_ALL
from trialbridge.outcomes.measures import RowMeasure, logistic_calibration, ranked, share_of_pairs

# Censoring is estimated within up to this many groups of like prognosis, of at least this size.
GROUPS, GROUP_SIZE = 5, 100


def scoring_time(arms: list[FollowUp], latest: int, fewest: int) -> int:
    """The last time of the grid, up to `latest`, by which every arm's risk is known; or zero."""
    return next((k for k in range(latest, 0, -1) if all(_known(a, k, fewest) for a in arms)), 0)


def _known(follow_up: FollowUp, time: int, fewest: int) -> bool:
    """Enough are still followed then, or nearly all have had the event."""
    if np.count_nonzero(follow_up.time >= time) >= fewest:
        return True
    events = int(follow_up.event[follow_up.time <= time].sum())
    return events >= max(NEARLY_ALL * len(follow_up.time), fewest) and follow_up.reach >= time


def censoring_weights(follow_up: FollowUp, time: int) -> Floats:
    """1/G just before a patient's event or `time`, by Kaplan and Meier; 0 if censored earlier.

    At a tie, events come first. The weighted share of events is then Kaplan and Meier's risk.
    """
    own = np.minimum(follow_up.time, time)
    lost = (own < time) & (follow_up.event == 0)
    distinct, place = np.unique(own, return_inverse=True)
    censored = np.bincount(place, lost, len(distinct))
    later = len(own) - np.cumsum(np.bincount(place))
    staying = np.cumprod(1 - censored / np.maximum(later + censored, 1))
    return ~lost / np.r_[1, staying[:-1]][place]


@dataclass(frozen=True)
class CensoredArm:
    follow_up: FollowUp
    time: int
    """By which risks are scored, in intervals."""
    prognosis: Floats
    """One model's predictions, by which censoring may differ."""
    fewest: int

    @cached_property
    def status(self) -> Floats:
        return self.follow_up.event * (self.follow_up.time <= self.time)

    @cached_property
    def weights(self) -> Floats:
        """With mean 1. There are as many groups as leave each with a known risk."""
        n, codes = len(self.prognosis), ranked(self.prognosis)[0]
        below = np.r_[0, np.cumsum(np.bincount(codes))][codes] / n
        for groups in range(min(max(n // GROUP_SIZE, 1), GROUPS), 0, -1):
            group = (below * groups).astype(int)
            members = [rows for g in range(groups) if len(rows := np.flatnonzero(group == g))]
            parts = [self.follow_up.take(rows) for rows in members]
            if all(_known(part, self.time, self.fewest) for part in parts):
                break
        weights = np.empty(n)
        for rows, part in zip(members, parts, strict=True):
            weights[rows] = censoring_weights(part, self.time)
        return weights

    @cached_property
    def _by_time(self) -> tuple[Ints, Ints, Floats]:
        """The rows from the last to leave, the starts of their ties, and their statuses.

        A patient who is censored at the time of an event outlasts it.
        """
        key = np.column_stack([np.minimum(self.follow_up.time, self.time), 1 - self.status])
        order = np.lexsort(key.T[::-1])[::-1]
        starts = np.flatnonzero(np.diff(key[order], axis=0).any(axis=1)) + 1
        return order, np.r_[0, starts, len(order)], self.status[order]

    def concordance(self, eta: Floats) -> dict[str, RowMeasure]:
        """Harrell's: of the pairs in which one is known to have had the event first, by `time`, the
        share in which that one had the higher prediction. Ties in the prediction count a half."""
        from trialbridge.learners.survival.concordance import concordant  # Numba is slow to load.

        codes, values = ranked(eta)
        order, starts, status = self._by_time
        counts = np.empty((2, len(order)))
        counts[:, order] = concordant(codes[order], starts, status, len(values))
        c = share_of_pairs(*counts)
        return {} if c is None else {"concordance": c}


def calibration(risk: Floats, status: Floats, weights: Floats) -> dict[str, RowMeasure]:
    return logistic_calibration(*ranked(logit(np.clip(risk, 1e-12, 1 - 1e-12))), status, weights)
