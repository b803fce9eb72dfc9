"""A figure, laid out once in points for all of `formats`."""

import math
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from trialbridge.report.figures.axes import Axes
from trialbridge.report.figures.labels import overflow, widest, wrap
from trialbridge.report.figures.marks import Box, Line, Mark, Text
from trialbridge.report.figures.style import LINE, ROW, SIZE, WIDTH, Looks

KEY_ROOM = WIDTH - 40


class Key(NamedTuple):
    left: float
    top: float
    looks: Looks
    columns: int
    marks: list[Mark]
    """For the formats that have no legends of their own."""


class Sheet:
    """Places are from its top left, so that rows of text line up with rows of a plot."""

    def __init__(self, height: float) -> None:
        self.height = float(height)
        self.plots: list[Axes] = []
        self.lines: list[Line] = []
        self.texts: list[Text] = []
        self.keys: list[Key] = []
        self.stacked: Any = None
        """A forest plot's layout for a narrow screen."""

    def text(
        self, x: float, y: float, text: object, room: float = math.inf, up: float = 0.5, **look: Any
    ) -> None:
        """Centred on `y`, and wrapped to `room`. The share `up` of its `overflow` goes above."""
        lines = wrap(text, room, look.get("weight") == "bold")
        for i, line in enumerate(filter(None, lines)):
            shift = LINE * (i - up * (len(lines) - 1)) + 0.35 * SIZE
            across, down = (shift, 0) if look.get("rotation") else (0, shift)
            self.texts.append(Text(x + across, y + down, line, **look))

    def side_text(
        self, x: float, y: float, text: object, room: float = math.inf, up: float = 0.5
    ) -> None:
        """It reads upwards, and is centred on (x, y)."""
        self.text(x - 1, y, text, room, up, rotation=90, ha="center")

    def line(self, x: Iterable[float], y: Iterable[float], **look: Any) -> None:
        self.lines.append(Line(np.fromiter(x, float), np.fromiter(y, float), **look))

    def axes(self, left: float, top: float, width: float, height: float) -> Axes:
        self.plots.append(Axes((left, top, width, height)))
        return self.plots[-1]

    def rows(self, left: float, top: float, width: float, count: float, row: float = ROW) -> Axes:
        """Axes on which y counts rows from the top."""
        axes = self.axes(left, top, width, count * row)
        axes.y.ends = count - 0.5, -0.5
        axes.y.ruled = axes.y.ticked = False
        return axes

    def key(self, top: float, looks: Looks, left: float = 2, columns: int | None = None) -> None:
        """A legend, by default across the sheet; `key_height` says how tall."""
        looks = {name: {"linestyle": ""} | look for name, look in looks.items()}
        columns, drawn, x = columns or _key_columns(looks), Sheet(self.height), left
        for column in np.array_split(np.array(list(looks), dtype=object), columns):
            y = top + 7
            for name in column:
                drawn.line([x + 3, x + 15], [y, y], **looks[name] | {"marker": ""})
                drawn.line([x + 9], [y], **looks[name] | {"linestyle": ""})
                drawn.text(x + 19, y, name, KEY_ROOM, up=0)
                y += 13 + overflow([name], KEY_ROOM)
            x += _key_width(column)
        self.keys.append(Key(left, top, looks, columns, drawn.marks))

    @property
    def marks(self) -> list[Mark]:
        """Those that belong to no plot."""
        return [*self.lines, *self.texts, *(mark for key in self.keys for mark in key.marks)]

    @cached_property
    def layers(self) -> list[tuple[Box, list[Mark]]]:
        """All of a finished sheet in points, bottom first, with the boxes that clip it."""
        whole: Box = 0, 0, WIDTH, self.height
        own = [(axes.box, list(axes.placed())) for axes in self.plots]
        return [*own, (whole, self.marks)]


def _key_width(labels: Iterable[str]) -> float:
    return widest(labels, KEY_ROOM) + 3 * SIZE


def _key_columns(labels: Collection[str]) -> int:
    widths = [_key_width([label]) for label in labels] or [0]
    return len(widths) if sum(widths) <= WIDTH else int(WIDTH // max(widths))


def key_height(labels: Collection[str]) -> float:
    more = sum(overflow([label], KEY_ROOM) for label in labels)
    return ROW * math.ceil(len(labels) / _key_columns(labels)) + more
