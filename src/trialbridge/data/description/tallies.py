"""Each arm's totals for a count, its patients at each level, and its clusters."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field, model_validator

from trialbridge.core import Record, frame
from trialbridge.data.description.follow_up import Count
from trialbridge.data.studies import PublishedStudy, Study
from trialbridge.outcomes.base import OutcomeType

if TYPE_CHECKING:
    from pandas import DataFrame


class ArmTally(Record):
    """Of the patients who have an outcome."""

    patients: Count
    events: Count | None = None
    exposure: float | None = Field(default=None, gt=0)
    levels: list[float] | None = None
    """Whole numbers, unless they come from a published arm's rounded shares."""

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if (self.events is None) != (self.exposure is None):
            raise ValueError("events and exposure go together")
        if self.levels and (min(self.levels) < 0 or round(sum(self.levels)) != self.patients):
            raise ValueError("the levels do not add up to the patients")
        return self


Tallies = dict[str, ArmTally]
"""By arm."""


def tallied(study: Study, kind: OutcomeType, fewest: int = 1) -> Tallies | None:
    """None for a type that has none. An arm needs `fewest` patients with an outcome to be shown."""
    if not kind.per_exposure and not kind.levels:
        return None
    tallies = {}
    for a, (name, n) in enumerate(zip(study.arms, study.with_outcome.tolist(), strict=True)):
        rows = (study.arm == a) & ~np.isnan(study.y)
        if n >= fewest and study.exposure is not None:
            # Sorted, so that the order of rows cannot move the last digit.
            events, exposure = int(study.y[rows].sum()), float(np.sort(study.exposure[rows]).sum())
            tallies[name] = ArmTally(patients=n, events=events, exposure=exposure)
        elif n >= fewest:
            counts = np.bincount(study.y[rows].astype(int), minlength=len(kind.levels))
            tallies[name] = ArmTally(patients=n, levels=counts.tolist())
    return tallies


def printed_tallies(study: PublishedStudy) -> Tallies | None:
    tallies = {}
    for a, (name, n) in enumerate(zip(study.arms, study.n.tolist(), strict=True)):
        if study.exposure is not None:
            exposure = float(study.exposure[a])
            events = round(study.outcomes[a] * exposure)
            tallies[name] = ArmTally(patients=n, events=events, exposure=exposure)
        elif study.level_counts is not None:
            tallies[name] = ArmTally(patients=n, levels=study.level_counts[a].tolist())
    return tallies or None


def clusters_by_arm(study: Study) -> dict[str, int] | None:
    if study.cluster is None:
        return None
    first = np.unique(study.cluster, return_index=True)[1]
    counts = np.bincount(study.arm[first], minlength=len(study.arms))
    return dict(zip(study.arms, counts.tolist(), strict=True))


def tally_frames(
    studies: Mapping[str, Tallies | None], levels: tuple[str, ...]
) -> dict[str, "DataFrame"]:
    """The tables `event_rates` and `levels`."""
    rates, shares = [], []
    for study, arms in studies.items():
        for name, arm in (arms or {}).items():
            if arm.events is not None and arm.exposure:
                totals = arm.events, arm.exposure, arm.events / arm.exposure
                rates.append((study, name, arm.patients, *totals))
            at_each = zip(levels, arm.levels or (), strict=False)
            shares += [
                (study, name, level, n if n % 1 else int(n), n / arm.patients)
                for level, n in at_each
            ]
    return {
        "event_rates": frame(rates, "study arm patients events exposure rate"),
        "levels": frame(shares, "study arm level patients share"),
    }
