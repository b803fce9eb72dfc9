"""A plot on a sheet: its marks in the data's own units, its limits and its ticks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from trialbridge.core import Floats
from trialbridge.report.figures.marks import Area, Box, Line, Mark, Text, runs
from trialbridge.report.figures.style import GREY, SIZE

TICK, TICK_SIZE, THIN = 2.5, SIZE - 0.5, 0.6
"""In points: a tick's length, the size of its label, and the width of ticks and axes."""
FAR = 1e5
"""In points. Nothing is placed further from its plot."""


def signed_root(x: Any) -> Any:
    return np.sign(x) * np.sqrt(np.abs(x))


SCALES: dict[str, Callable[[Any], Any]] = {
    "linear": np.asarray,
    "log": np.errstate(divide="ignore")(np.log),  # A ratio of 0 is off the axis.
    "root": signed_root,
}


def round_ticks(low: float, high: float, intervals: int) -> list[float]:
    """Steps of 1, 2 or 5: at most that many `intervals`, unless it would leave a tick alone."""
    least = (high - low) / intervals * (1 - 1e-10)
    steps = [m * 10.0 ** math.floor(math.log10(least)) for m in (0.2, 0.5, 1, 2, 5, 10)]
    choices = (
        [k * step for k in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]
        for step in reversed(steps[: np.searchsorted(steps, least) + 1])
    )
    return next(ticks for ticks in choices if len(ticks) > 1)


def tick_labels(values: Sequence[float]) -> list[str]:
    """Plain numbers, in thousands or millions where all of an axis's ticks allow it."""
    largest = max(map(abs, values), default=0)
    unit, suffix = next(
        (unit, suffix)
        for unit, suffix in ((1e6, "M"), (1e3, "k"), (1, ""))
        if unit == 1
        or (largest >= max(unit, 1e4) and not any(value % (unit / 10) for value in values))
    )
    return [
        f"{value / unit:,.10g}{suffix}".replace("-", "−") if abs(value) > 1e-13 * largest else "0"
        for value in values
    ]


@dataclass
class Axis:
    intervals: int
    """The most between round ticks."""
    ends: tuple[float | None, float | None] = (None, None)
    """An end that is None lies a `margin` beyond the data."""
    margin: float = 0.05
    scale: str = "linear"
    chosen: Sequence[float] | None = None
    """Ticks in place of round ones."""
    names: Sequence[str] | None = None
    """Their labels, if not their numbers."""
    ruled: bool = True
    ticked: bool = True
    data: list[Floats] = field(default_factory=list)

    @property
    def limits(self) -> tuple[float, float]:
        data = np.concatenate([[], *self.data] if None in self.ends else [[]])
        data = data[np.isfinite(data)]
        low, high = _apart(data.min(), data.max()) if len(data) else _apart(0, 0)
        first, last = self.ends
        return _apart(
            low - self.margin * (high - low) if first is None else first,
            high + self.margin * (high - low) if last is None else last,
        )

    def ticks(self) -> tuple[Sequence[float], Sequence[str]]:
        limits = self.limits
        values = self.chosen or round_ticks(min(limits), max(limits), self.intervals)
        return values, self.names or tick_labels(values)

    def shares(self) -> Callable[[Any], Floats]:
        """From values to their shares of the way along."""
        scaled = SCALES[self.scale]
        first, last = scaled(self.limits)
        return lambda values: (scaled(values) - first) / (last - first)

    def of_ratios(self, low: float, high: float) -> None:
        """Makes it logarithmic, with a few round ratios as ticks."""
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        choices = [round_ticks(low, high, 5)]
        if high / low > 3:
            steps = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3))
            choices = [[m * 10.0**p for p in powers for m in multiples] for multiples in steps]
            choices += [[10.0**p for p in powers if p % every == 0] for every in (1, 2, 4, 100)]
        inside = ([tick for tick in ticks if low <= tick <= high] for ticks in choices)
        self.scale, self.ends = "log", (low, high)
        self.chosen = next(ticks for ticks in inside if len(ticks) <= 6)

    def of_roots(self) -> None:
        """Makes it a square-root axis, for the data so far."""
        ticks, high = [0.0], self.limits[1]
        for tick in (m * 10.0**p for p in range(-1, 9) for m in (1, 2, 5)):
            if tick <= high and tick**0.5 - ticks[-1] ** 0.5 > 0.09 * high**0.5:
                ticks.append(tick)
        self.scale, self.chosen = "root", ticks


def _apart(first: float, last: float) -> tuple[float, float]:
    if not (math.isfinite(first) and math.isfinite(last)):
        return -0.05, 0.05
    if abs(last - first) > 1e-12 * abs(first):
        return first, last
    spread = 0.05 * (abs(first) or 1)
    return first - spread, last + spread


class Axes:
    def __init__(self, box: Box) -> None:
        self.box = box
        self.x, self.y = (Axis(max(round(about), 3)) for about in (box[2] / 48, box[3] / 32))
        self.marks: list[tuple[Line | Area, str]] = []
        """Each with the axis, if any, along which it is in shares and not in the data's units."""

    def _add(self, kind: type[Line | Area], x: Any, y: Any, spans: str = "", **look: Any) -> None:
        x, y = (np.array(values, dtype=float, ndmin=1) for values in (x, y))
        self.marks.append((kind(x, y, **look), spans))
        for name, axis, values in (("x", self.x, x), ("y", self.y, y)):
            if name != spans:
                axis.data.append(values)

    def line(self, x: Any, y: Any, **look: Any) -> None:
        self._add(Line, x, y, **look)

    def dots(self, x: Any, y: Any, **look: Any) -> None:
        self._add(Line, x, y, **look | {"linestyle": ""})

    def level(self, y: float, **look: Any) -> None:
        """A line across the whole plot."""
        self._add(Line, [0, 1], [y, y], "x", **look)

    def upright(self, x: float, **look: Any) -> None:
        """A line up the whole plot."""
        self._add(Line, [x, x], [0, 1], "y", **look)

    def area(self, x: Any, y: Any, **look: Any) -> None:
        self._add(Area, x, y, **look)

    def band(self, x: Any, low: Any, high: Any, **look: Any) -> None:
        x, low, high = (np.broadcast_to(np.asarray(v, float), len(x)) for v in (x, low, high))
        for run in runs(np.isfinite(x + low + high)):
            self.area(np.r_[x[run], x[run][::-1]], np.r_[low[run], high[run][::-1]], **look)

    def placed(self) -> Iterator[Mark]:
        """Its marks, axes and ticks, in points on the sheet."""
        left, top, width, height = self.box
        bottom, across, up = top + height, self.x.shares(), self.y.shares()

        def in_points(start: float, length: float, shares: Floats) -> Floats:
            return np.where(np.isinf(shares), np.nan, start + (length * shares).clip(-FAR, FAR))

        marks = [
            replace(
                mark,
                x=in_points(left, width, mark.x if spans == "x" else across(mark.x)),
                y=in_points(bottom, -height, mark.y if spans == "y" else up(mark.y)),
            )
            for mark, spans in self.marks
        ]
        # A line breaks at a missing value, but an area would have no shape.
        marks = [m for m in marks if isinstance(m, Line) or np.isfinite(m.x + m.y).all()]
        rules = [(left - THIN / 2, left + width, bottom, bottom)] * self.x.ruled
        rules += [(left, left, top, bottom)] * self.y.ruled
        if self.x.ticked:
            values, labels = self.x.ticks()
            for x, label in zip(left + width * across(values), labels, strict=True):
                rules.append((x, x, bottom, bottom + TICK))
                yield Text(x, bottom + 12, label, size=TICK_SIZE, ha="center")
        if self.y.ticked:
            values, labels = self.y.ticks()
            for y, label in zip(bottom - height * up(values), labels, strict=True):
                rules.append((left - TICK, left, y, y))
                yield Text(left - 6, y + 0.35 * TICK_SIZE, label, size=TICK_SIZE, ha="right")
        xs, ys = broken(*np.reshape(rules, (-1, 4)).T)
        marks.append(Line(xs, ys, GREY, THIN, clip_on=False, zorder=2.5))
        yield from sorted(marks, key=lambda mark: mark.zorder)


def broken(x: Any, to_x: Any, y: Any, to_y: Any) -> tuple[Floats, Floats]:
    """Straight segments as one line with gaps."""
    gaps = np.full(len(y), np.nan)
    return np.column_stack([x, to_x, gaps]).ravel(), np.column_stack([y, to_y, gaps]).ravel()
