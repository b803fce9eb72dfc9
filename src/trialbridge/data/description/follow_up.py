"""Follow-up as counts on the outcome's grid, and what follows from those counts alone."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from trialbridge.core import Floats, Record, frame
from trialbridge.data.studies import PublishedStudy, Study
from trialbridge.learners.survival.follow_up import INTERVALS, FollowUp
from trialbridge.outcomes.base import OutcomeType

if TYPE_CHECKING:
    from pandas import DataFrame

Count = Annotated[int, Field(ge=0, le=10**12)]


class ArmFollowUp(Record):
    """Counts on the outcome's grid, of the patients who have an outcome."""

    at_risk: list[Count] = Field(min_length=INTERVALS + 1, max_length=INTERVALS + 1)
    """At each of its times."""
    events: list[Count] = Field(min_length=INTERVALS, max_length=INTERVALS)
    """In each of its intervals."""

    @model_validator(mode="after")
    def _possible(self) -> Self:
        to_come = np.cumsum(self.events[::-1])[::-1]
        if (np.diff(self.at_risk) > 0).any() or (to_come > self.at_risk[:-1]).any():
            raise ValueError("the numbers at risk do not fit the events")
        return self

    @classmethod
    def of(cls, rows: FollowUp) -> Self:
        return cls(at_risk=rows.at_risk.tolist(), events=rows.events.astype(int).tolist())

    @classmethod
    def total(cls, arms: Iterable["ArmFollowUp"]) -> Self:
        at_risk, events = zip(*((arm.at_risk, arm.events) for arm in arms), strict=True)
        return cls(at_risk=np.sum(at_risk, 0).tolist(), events=np.sum(events, 0).tolist())

    @property
    def censored(self) -> Floats:
        """In each interval. An event at a grid time itself is still at risk then, and hides one."""
        so_far = self.at_risk[0] - np.array(self.at_risk[1:]) - np.cumsum(self.events)
        return np.diff(np.maximum.accumulate([0.0, *so_far]))

    @property
    def followed_to(self) -> int:
        """The last of the grid's times with someone at risk, by its position."""
        return max(int(np.count_nonzero(self.at_risk)) - 1, 0)

    def life_table(self, *, reverse: bool = False) -> Floats:
        """The actuarial curve of the event at the grid's times; or that of censoring."""
        counts = np.array(self.events, float), self.censored
        ours, theirs = counts[::-1] if reverse else counts
        exposed = np.maximum(self.at_risk[:-1] - theirs / 2, np.maximum(ours, 0.5))
        return np.cumprod([1, *(1 - ours / exposed)])

    def median_follow_up(self, grid: Floats) -> float:
        """By reverse Kaplan-Meier (Schemper and Smith 1996); NaN if it is beyond the horizon."""
        followed = self.life_table(reverse=True)
        if not (k := int(np.argmax(followed <= 0.5))):
            return np.nan
        return float(np.interp(0.5, followed[[k, k - 1]], grid[[k, k - 1]]))


ByArm = dict[str, ArmFollowUp]


def counted(study: Study | PublishedStudy, outcome: OutcomeType, fewest: int = 1) -> ByArm | None:
    """None without curves. An arm of rows needs `fewest` patients with an outcome to be shown."""
    if isinstance(study, PublishedStudy):
        return printed_counts(study)
    if outcome.grid is None or study.exposure is None:
        return None
    known = ~np.isnan(study.y)
    rows, arm = outcome.follow_up(study.y[known], study.exposure[known]), study.arm[known]
    return {
        name: ArmFollowUp.of(rows.take(arm == a))
        for a, (name, size) in enumerate(zip(study.arms, study.with_outcome, strict=True))
        if size >= fewest
    }


def printed_counts(study: PublishedStudy) -> ByArm | None:
    return dict(zip(study.arms, map(ArmFollowUp.of, study.curves or ()), strict=False)) or None


def follow_up_frames(
    studies: Mapping[str, ByArm | None], grid: Floats | None
) -> dict[str, "DataFrame"]:
    """The tables `at_risk`, whose events are those since the previous time, and `follow_up`."""
    at_risk, totals = [], []
    for study, arms in studies.items():
        for name, arm in (arms or {}).items():
            assert grid is not None
            counts = zip(grid, arm.at_risk, [0, *arm.events], strict=True)
            at_risk += [(study, name, *row) for row in counts]
            n, events = arm.at_risk[0], sum(arm.events)
            times = arm.median_follow_up(grid), grid[arm.followed_to]
            totals.append((study, name, n, events, n - events, *times))
    return {
        "at_risk": frame(at_risk, "study arm time at_risk events"),
        "follow_up": frame(
            totals, "study arm patients events censored median_follow_up followed_to"
        ),
    }
