"""What all figures share: colours, shapes, type and sizes."""

from collections.abc import Mapping
from typing import Any

INK, GREY, RULE, WASH, WHITE = "#1b1f24", "#6b7280", "#c9ced6", "#f1f3f6", "#ffffff"
# Okabe and Ito's colours, which colour-blind readers can tell apart. Shapes repeat the message.
BLUE, ORANGE, GREEN, PINK, SKY, AMBER = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00",
)  # fmt: skip
COLOURS = (BLUE, ORANGE, GREEN, PINK, AMBER, SKY, INK)
MARKERS = "os^DvPX<"
FONTS = ("Arial", "Helvetica", "Liberation Sans", "DejaVu Sans")
WIDTH, ROW = 540.0, 15.0
"""In points: a page's width and a row's height."""
SIZE, LINE = 8.5, 10.5
"""The type's size, and the distance between a label's lines."""
Looks = Mapping[str, dict[str, Any]]
"""Each series' colour and shape, by its label."""

HOLLOW: dict[str, Any] = {"color": GREY, "marker": "o", "markerfacecolor": WHITE}
"""For what the coloured points are compared with."""


def series(index: int) -> dict[str, Any]:
    """The colour and shape of a plot's `index`th set of points."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}
