"""The three things that a figure is made of. Their fields have matplotlib's names and meanings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from trialbridge.core import Floats
from trialbridge.report.figures.style import INK, SIZE

Box: TypeAlias = tuple[float, float, float, float]
"""Left, top, width and height, in points."""


def _ring(radii: Any, degrees: Any) -> Floats:
    angles = np.radians(degrees)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])


_TRIANGLE = np.array([[0, -1], [1, 1], [-1, 1]]) / 2
_CROSS = np.tile([0.527, 0.527, 0.236], 4), np.add.outer([0, 90, 180, 270], [-18, 18, 45]).ravel()
SHAPES = {
    "o": _ring(0.5, np.arange(0, 360, 15)),
    "s": _ring(0.5**0.5, [45, 135, 225, 315]),
    "D": _ring(0.5**0.5, [0, 90, 180, 270]),
    "|": _ring(0.5, [90, 270]),
    "P": _ring(*_CROSS),
    "X": _ring(_CROSS[0], _CROSS[1] + 45),
    "^": _TRIANGLE,
    "v": -_TRIANGLE,
    "<": _TRIANGLE[:, ::-1],
    ">": -_TRIANGLE[:, ::-1],
}
"""Each marker's corners at a size of 1, with y downwards."""


@dataclass(frozen=True)
class Text:
    """One line, whose baseline passes through (x, y)."""

    x: float
    y: float
    text: str
    color: str = INK
    size: float = SIZE
    weight: str = "normal"
    ha: str = "left"
    rotation: int = 0
    """0, or 90 to read upwards."""


@dataclass(frozen=True)
class Line:
    """A line that a missing value breaks, or its markers, or both."""

    x: Floats
    y: Floats
    color: str
    linewidth: float = 1.2
    linestyle: Any = "-"
    """"", "-", "--", or (0, (dash, gap)) in multiples of the width."""
    marker: str = ""
    markersize: float = 4.5
    markerfacecolor: str | None = None
    markeredgecolor: str | None = None
    markeredgewidth: float = 1.0
    clip_on: bool = True
    zorder: float = 2

    @property
    def dashes(self) -> list[float]:
        """A dash and a gap in points, or nothing for a solid line."""
        if self.linestyle == "-":
            return []
        lengths = (3.7, 1.6) if self.linestyle == "--" else self.linestyle[1]
        return [length * self.linewidth for length in lengths]

    @property
    def points(self) -> Floats:
        both = np.column_stack([self.x, self.y])
        return both[np.isfinite(both).all(axis=1)]

    def strokes(self) -> Iterator[Floats]:
        """The points of each unbroken part."""
        if self.linestyle:
            both = np.column_stack([self.x, self.y])
            yield from (both[run] for run in runs(np.isfinite(both).all(axis=1)))


@dataclass(frozen=True)
class Area:
    """A filled polygon."""

    x: Floats
    y: Floats
    color: str
    alpha: float = 1.0
    clip_on: bool = True
    zorder: float = 1


Mark: TypeAlias = Text | Line | Area


def runs(kept: Any) -> list[slice]:
    """Where two or more in a row are kept."""
    ends = np.flatnonzero(np.diff(np.concatenate([[0], kept, [0]]))).reshape(-1, 2)
    return [slice(start, stop) for start, stop in ends.tolist() if stop - start > 1]
