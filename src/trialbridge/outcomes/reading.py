"""What a type of outcome may ask of the tables, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from trialbridge.core import Bools, Floats
from trialbridge.core.text import significant
from trialbridge.pooling.scales import Scale


class OutcomeColumn(Protocol):
    """The outcome as it was recorded, in one table or in all of them."""

    def values(self, other_than: str | None = None) -> list[str]:
        """Its distinct labels, but for those that mean a missing value."""

    def numbers(self, if_two_labels: str) -> Floats:
        """Checked against the declared range. The argument is the way out of that error."""

    def indicator(self, label: str) -> Floats:
        """1 where it has this label and 0 elsewhere; NaN where it is missing."""

    def positions(self, levels: Sequence[str]) -> Floats:
        """Each row's place among these labels, from 0. It stops at any other."""

    def counts(self) -> Floats:
        """Its numbers, checked to be whole and not negative."""

    def times(self, name: str) -> Floats:
        """A column of follow-up times or exposures that goes with it, checked to hold durations."""

    def refuse(self, rows: Bools, cause: str, way_out: str) -> None:
        """Stop if there are any such rows, saying where and how many."""


class PrintedArms(Protocol):
    """A published study's rows. Each method gives a value for each arm, or stops at a bad cell."""

    def events(self) -> Floats: ...

    def means_and_sds(self) -> tuple[Floats, Floats]: ...

    def counts_and_exposures(self) -> tuple[Floats, Floats]:
        """Totals. A patient may have several events."""

    def level_counts(self, levels: Sequence[str]) -> Floats:
        """Arms by levels."""


@dataclass(frozen=True)
class PrintedResults:
    """The fields of these names in a `PublishedStudy`."""

    outcomes: Floats
    ses: Floats
    scale: Scale | None = None
    exposure: Floats | None = None
    level_counts: Floats | None = None


@dataclass(frozen=True)
class Response:
    y: Floats
    exposure: Floats | None = None
    """Each patient's time at risk, for a type that has one."""
    non_event: str | None = None
    """The other label, by which sites can tell that they mean the same event."""
    status: Floats | None = None
    """For a type with a `grid`: 1 for an event at any time, even beyond the grid's end."""
    unexposed: int = 0
    """How many outcomes are missing only for want of a time at risk."""


def too_precise(se: float, each: float, n: tuple[int, int], of: str, check: str) -> str:
    """Why a printed se cannot be, if an arm of n adds at least `each`/n to its variance."""
    if se < 0.7 * (least := np.sqrt(each / n[0] + each / n[1])):
        return (
            f"with a standard error of {significant(se, 2)}, but arms of these sizes give at "
            f"least {significant(least, 2)} for a {of}. Check {check}."
        )
    return ""
