"""A forest plot for a phone: each row's words, and under them its interval across the screen.

The page draws it, in `templates/stacked.html`, on the axis of the figure that it stands in for.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trialbridge.report.figures.axes import Axes

MARGIN = 4.0
"""On each side, as a percentage of the width, for arrows and the ticks' labels."""


@dataclass(frozen=True)
class Bar:
    """Places as percentages of the width."""

    middle: float
    start: float
    end: float
    cut: tuple[bool, bool]
    """Whether each end runs off the axis."""


@dataclass(frozen=True)
class Stacked:
    rows: list[tuple[Any, Bar | None, Bar | None]]
    """Each of the chart's rows, with its `limits` and what is `beside` them."""
    null: float
    ticks: list[tuple[float, str]]
    headers: Sequence[str]
    axis: str
    sides: Sequence[str]
    key: Sequence[str]
    lead: int


def stacked(
    axes: Axes,
    null: float,
    rows: Sequence[Any],
    headers: Sequence[str],
    axis: str,
    sides: Sequence[str],
    key: Sequence[str] | None,
    lead: int,
) -> Stacked:
    (low, high), shares = axes.x.limits, axes.x.shares()

    def places(values: Any) -> list[float]:
        return (MARGIN + (100 - 2 * MARGIN) * shares(np.clip(values, low, high))).round(2).tolist()

    def bar(limits: Any) -> Bar | None:
        if not limits or np.isnan(limits[0]):
            return None
        middle, start, end = places(np.nan_to_num(limits, nan=limits[0]))
        return Bar(middle, start, end, (limits[1] < low, limits[2] > high))

    ticks, labels = axes.x.ticks()
    return Stacked(
        [(row, bar(row.limits), bar(row.beside)) for row in rows],
        places([null])[0],
        list(zip(places(ticks), labels, strict=True)),
        headers,
        axis,
        sides,
        key or (),
        lead,
    )
