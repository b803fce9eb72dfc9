"""Checked data, as the two jobs receive them.

`x` has one column for each covariate of the `Encoding`: a number in its own units, or the position
of a category's level. NaN is a missing value.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trialbridge.core.arrays import Bools, Floats, Ints
from trialbridge.core.stored import Record

FIRST_STEP = "In the data"
PRIMARY_STEP = "In the primary estimate"


class Step(Record):
    """How many people remained after one step of the preparation."""

    step: str
    n: int
    by_arm: dict[str, int] = {}


class Change(Record):
    """One thing that the plan harmonised."""

    column: str
    change: str


@dataclass(frozen=True)
class Study:
    name: str
    arms: tuple[str, ...]
    """This study's own arms: the control first, if it has one, then by name."""
    arm: Ints
    x: Floats
    y: Floats
    """1 for the event and 0 otherwise, if the outcome is binary."""
    ids: NDArray[Any]
    """The `id` column, or else each row's label in its table."""
    extra: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Further columns that the job asked for, as labels."""
    steps: tuple[Step, ...] = ()
    changes: tuple[Change, ...] = ()
    notes: tuple[str, ...] = ()
    non_event: str | None = None
    """A binary outcome's other value, as its table has it."""
    behind_bands: dict[str, Floats] = field(default_factory=dict)
    """The numbers of each covariate that `x` holds in bands."""

    def take(self, rows: Ints | Bools) -> "Study":
        extra = {name: values[rows] for name, values in self.extra.items()}
        return replace(
            self,
            arm=self.arm[rows],
            x=self.x[rows],
            y=self.y[rows],
            ids=self.ids[rows],
            extra=extra,
            behind_bands={name: values[rows] for name, values in self.behind_bands.items()},
        )

    def after(self, step: str, kept: Bools) -> "Study":
        """Keep some rows, and count them as a step."""
        sizes = np.bincount(self.arm[kept], minlength=len(self.arms)).tolist()
        counted = Step(step=step, n=sum(sizes), by_arm=dict(zip(self.arms, sizes, strict=True)))
        return replace(self.take(kept), steps=(*self.steps, counted))


@dataclass(frozen=True)
class SurveyDesign:
    cluster: Ints
    """Each row's cluster. Without declared clusters, every row is its own."""
    stratum: Ints
    """Each cluster's stratum, including the clusters that a subgroup leaves empty."""


@dataclass(frozen=True)
class Population:
    """A target with rows."""

    x: Floats
    weights: Floats
    """Positive, with mean 1."""
    design: SurveyDesign | None = None
    """None for a simple random sample."""
    steps: tuple[Step, ...] = ()
    changes: tuple[Change, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class BaselineTable:
    """A target known only from a published table, by term of the `Encoding`."""

    n: int
    means: Floats
    sds: Floats
    """√(p(1-p)) for an indicator."""
    notes: tuple[str, ...] = ()
