"""Lines over time, with their bands: what both reports draw for an outcome with curves."""

from collections.abc import Collection, Sequence
from typing import Any

from trialbridge.data.options import Options
from trialbridge.report.figures import style
from trialbridge.report.figures.axes import Axes
from trialbridge.report.figures.labels import overflow
from trialbridge.report.figures.sheet import Sheet, key_height
from trialbridge.report.figures.style import WIDTH

HEIGHT = 190
LEFT, FULL_WIDTH = 50, WIDTH - 66
NO_EVENT = "Chance of no event"
DASHES = ("-", "--", (0, (1, 1.5)))
"""The next is taken when the colours run out."""


def line_looks(names: Sequence[str], shown: Collection[str]) -> dict[str, Any]:
    """A name's place among all the `names` gives its colour, so that figures agree."""
    return {
        name: {
            "color": style.series(t)["color"],
            "linestyle": DASHES[t // len(style.COLOURS) % len(DASHES)],
        }
        for t, name in enumerate(names)
        if name in shown
    }


def _time_name(options: Options) -> str:
    time = str(options.time)
    if options.label_of(time) != time:
        return options.label_with_unit(time)
    unit = options.unit_of(time) or time
    return "Time" if unit.lower() == "time" else f"Time ({unit})"


def time_height(options: Options, width: float) -> float:
    return 36 + overflow([_time_name(options)], width)


def time_axes(
    sheet: Sheet, box: tuple[float, float, float, float], options: Options, label: str = ""
) -> Axes:
    """`box` is (left, top, width, height). The time's name takes `time_height` below it."""
    left, top, width, height = box
    axes = sheet.axes(*box)
    axes.x.ends = 0, options.horizon
    sheet.text(left + width / 2, top + height + 27, _time_name(options), width, up=0, ha="center")
    sheet.side_text(left - 41, top + height / 2, label, height)
    return axes


def one_panel(options: Options, looks: style.Looks, label: str) -> tuple[Sheet, Axes]:
    top = key_height(looks) + 8
    sheet = Sheet(top + HEIGHT + time_height(options, FULL_WIDTH))
    sheet.key(0, looks)
    return sheet, time_axes(sheet, (LEFT, top, FULL_WIDTH, HEIGHT), options, label)


def banded(axes: Axes, times: Any, line: Any, low: Any, high: Any, look: dict[str, Any]) -> None:
    axes.band(times, low, high, color=look["color"], alpha=0.1)
    axes.line(times, line, **look)
