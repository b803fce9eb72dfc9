"""The two charts that most figures are made of: intervals by row, and dots by row."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from trialbridge.core import Floats, InputError
from trialbridge.report.figures import style
from trialbridge.report.figures.axes import Axes, broken
from trialbridge.report.figures.labels import overflow, widest
from trialbridge.report.figures.sheet import Sheet, key_height
from trialbridge.report.figures.stacked import stacked
from trialbridge.report.figures.style import BLUE, GREY, HOLLOW, INK, ROW, RULE, WASH, WIDTH

Limits = tuple[float, float, float]
"""An estimate, and its lower and upper limits."""
SOLID: dict[str, Any] = {"color": BLUE, "marker": "s"}
GAP = 10.0
NARROWEST = 60.0
"""Of a forest plot, between its labels and its cells."""


@dataclass(frozen=True)
class Row:
    label: str
    limits: Limits | None = None
    cells: Sequence[str] = ()
    """Printed to the right of the plot."""
    beside: Limits | None = None
    """What it is compared with, drawn in grey just above it."""
    kind: Literal["point", "pooled", "range", "heading"] = "point"
    size: float = 5.0
    bold: bool = False


def interval_chart(
    rows: Sequence[Row],
    headers: Sequence[str],
    axis: str,
    *,
    ratio: bool = False,
    origin: float = 0.0,
    key: tuple[str, str] | None = None,
    sides: tuple[str, str] | None = None,
    lead: int = 0,
) -> Sheet:
    """A forest plot. `headers` go over the labels and the cells; `key` names grey, then blue.

    No effect is at 1 for a `ratio`, and otherwise at `origin`. `lead` is the place of the cell
    that the marks show, which a phone sets beside the label.
    """
    row = ROW + 7 if any(one.beside and one.limits for one in rows) else ROW
    null, axis = (1.0, f"{axis} (log scale)") if ratio else (origin, axis)
    looks = dict(zip(key or (), (HOLLOW, SOLID), strict=False))
    named = [Row(headers[0], cells=headers[1:]), *(r for r in rows if r.kind != "heading")]
    labels = max(widest([r.label], 165, r.bold) for r in named)
    columns = _columns(named, WIDTH - 2 - labels - 2 * GAP - NARROWEST)
    edges = WIDTH - 2 - np.cumsum([0, *(width + GAP * 0.8 for width in columns[::-1])])[::-1]
    left, width = labels + GAP, max(edges[0] - labels - 2 * GAP, NARROWEST)
    rooms = [WIDTH - 4 if r.kind == "heading" else labels for r in rows]
    bolds = [r.bold or r.kind == "heading" for r in rows]

    def more(one: Row, room: float, bold: bool = False) -> float:
        texts = zip([one.label, *one.cells], [room, *columns], strict=False)
        return max(overflow([text], most, bold) for text, most in texts)

    heights = np.array([max(row, ROW + extra) for extra in map(more, rows, rooms, bolds)])
    middles = np.cumsum(heights) - heights / 2
    top = ROW + 4 + more(named[0], labels)
    bottom, middle = top + heights.sum(), left + width / 2
    axis_room = 2 * min(middle, WIDTH - middle) - 4
    under_axis = bottom + 38 + overflow([axis], axis_room)
    low, high = _limits(rows, ratio, null)
    scaled = np.log if ratio else np.asarray
    at_null = left + width * float((scaled(null) - scaled(low)) / (scaled(high) - scaled(low)))
    arrows = [f"← {sides[0]}", f"{sides[1]} →"] if sides else []
    parting = min(max(at_null, widest(arrows[:1], 200) + 12), WIDTH - widest(arrows[1:], 200) - 12)
    side_rooms = parting - 10, WIDTH - parting - 10
    below = under_axis - 4
    below += max(
        (ROW + overflow([a], r) for a, r in zip(arrows, side_rooms, strict=False)), default=0
    )
    sheet = Sheet(below + key_height(looks) + 2)

    def write(y: float, label: str, cells: Sequence[str], room: float, **look: Any) -> None:
        sheet.text(2, y, label, room, **look)
        for edge, cell, column in zip(edges[1:], cells, columns, strict=False):
            sheet.text(edge, y, cell, column, ha="right", **look)

    write((top - 4) / 2, headers[0], headers[1:], labels, color=GREY)
    sheet.line([2, WIDTH - 2], [top - 2] * 2, color=RULE, linewidth=0.6)
    for one, y, room, bold in zip(rows, middles, rooms, bolds, strict=True):
        write(top + y, one.label, one.cells, room, weight="bold" if bold else "normal")

    axes = sheet.rows(left, top, width, heights.sum() / row, row)
    if ratio:
        axes.x.of_ratios(low, high)
    else:
        axes.x.ends = low, high
    _draw_intervals(axes, rows, middles / row - 0.5, heights / row, null)
    sheet.text(middle, bottom + 24, axis, axis_room, up=0, ha="center")
    if sides:
        sheet.text(parting - 8, under_axis, arrows[0], side_rooms[0], up=0, ha="right", color=GREY)
        sheet.text(parting + 8, under_axis, arrows[1], side_rooms[1], up=0, color=GREY)
    if looks:
        sheet.key(below, looks)
    sheet.stacked = stacked(axes, null, rows, headers, axis, arrows, key, lead)
    return sheet


def _columns(rows: Sequence[Row], room: float) -> Floats:
    """The cells' widths. The widest wrap if they must."""
    count = len(rows[0].cells)
    widths = [max(widest(r.cells[j : j + 1], bold=r.bold) for r in rows) for j in range(count)]
    room -= 0.8 * GAP * count
    most = next(
        (most for most in range(190, 40, -10) if np.minimum(widths, most).sum() <= room), 40
    )
    return np.minimum(widths, most)


def _window(sets: Sequence[Floats], null: float) -> tuple[float, float]:
    """Every estimate and the null, and the intervals unless they would squeeze out the rest."""
    limits = np.vstack([*sets, np.full(3, null)])
    points, ends = limits[np.isfinite(limits[:, 0]), 0], limits[np.isfinite(limits)]
    if not len(points):
        return -1.0, 1.0
    with np.errstate(invalid="ignore"):
        widths = [np.sort(np.nan_to_num(s[:, 2] - s[:, 1], posinf=np.inf)) for s in sets]
    reach = max([np.ptp(points) / 2, *(1.5 * sizes[(len(sizes) - 1) // 2] for sizes in widths)])
    low, high = max(ends.min(), points.min() - reach), min(ends.max(), points.max() + reach)
    margin = 0.05 * (high - low) or 1.0
    return low - margin, high + margin


def _limits(rows: Sequence[Row], ratio: bool, null: float) -> tuple[float, float]:
    main = [r.limits for r in rows if r.limits and r.kind != "range"]
    both = main, [r.beside for r in rows if r.beside]
    sets = [np.array(part, dtype=float) for part in both if part]
    # A range is shown as far as there is room, but claims none: its set's median width is 0.
    sets += [np.array([r.limits, r.limits[:1] * 3]) for r in rows if r.limits and r.kind == "range"]
    if ratio:
        low, high = np.exp(_window([np.log(np.clip(part, 1e-6, 1e6)) for part in sets], 0.0))
        return low, high
    return _window(sets, null)


def _draw_intervals(
    axes: Axes, rows: Sequence[Row], middles: Floats, heights: Floats, null: float
) -> None:
    low, high = axes.x.limits
    at = list(zip(middles, rows, strict=True))
    # In pieces, so that it does not strike through the headings.
    ys = middles[:, None] + np.outer(heights, [-0.5, 0.5])
    ys[[r.kind == "heading" for r in rows]] = np.nan
    axes.line(np.full(2 * len(rows), null), np.ravel(ys), color=GREY, linewidth=0.6)

    def bars(marks: list[tuple[float, Limits]], colour: str, thickness: float) -> None:
        y = np.array([y for y, _ in marks])
        _, start, end = np.reshape([limits for _, limits in marks], (-1, 3)).T
        segments(axes, start.clip(low, high), end.clip(low, high), y, colour, thickness)
        for cut, edge, marker in ((start < low, low, "<"), (end > high, high, ">")):
            if cut.any():
                x = np.full(cut.sum(), edge)
                axes.dots(x, y[cut], marker=marker, color=colour, markersize=4, clip_on=False)

    shift = 0.17
    grey = [(i - 1.3 * shift * bool(r.limits), r.beside) for i, r in at if r.beside]
    bars(grey, GREY, 0.8)
    axes.dots([x[0] for _, x in grey], [y for y, _ in grey], markersize=3.8, **HOLLOW)
    placed = [(i + shift * bool(r.beside), r.limits, r) for i, r in at if r.limits]
    # A diamond without limits could not be seen.
    points = [
        (y, x, r.size)
        for y, x, r in placed
        if r.kind == "point" or (r.kind == "pooled" and np.isnan(x).any())
    ]
    bars([(y, x) for y, x, _ in points], BLUE, 1.2)
    for y, x, size in points:
        axes.dots(x[0], y, markersize=size, markeredgewidth=0, zorder=3, **SOLID)
    bars([(y, x) for y, x, r in placed if r.kind == "range"], style.SKY, 2.5)
    pooled = [(y, x) for y, x, r in placed if r.kind == "pooled"]
    bars(pooled, BLUE, 0.6)
    tip = 0.19 if any(r.beside and r.limits for r in rows) else 0.28
    for y, limits in pooled:
        middle, start, end = np.clip(limits, low, high)
        axes.area([start, middle, end, middle], [y, y - tip, y, y + tip], color=BLUE)


def segments(axes: Axes, start: Any, end: Any, y: Any, colour: str, thickness: float) -> None:
    """Level lines."""
    if len(y):
        axes.line(*broken(start, end, y, y), color=colour, linewidth=thickness)


def tile(axes: Axes, left: float, right: float, top: float, bottom: float, colour: str) -> None:
    """A bar that a white edge parts from its neighbours."""
    x, y = np.array([left, right, right, left]), np.array([top, top, bottom, bottom])
    axes.area(x, y, color=colour)
    axes.line(*broken(x[:2], x[:2], y[:2], y[2:]), color=style.WHITE, linewidth=0.5)


def boxes(axes: Axes, rows: pd.DataFrame, y: Any, colour: str, row: float) -> None:
    """A box plot of each row's percentiles, with its mean."""
    segments(axes, rows.q05, rows.q95, y, colour, 1.2)
    segments(axes, rows.q25, rows.q75, y, colour, 0.62 * row)
    axes.dots(rows.q50, y, marker="|", color=INK, markersize=0.62 * row)
    look: dict[str, Any] = HOLLOW | {"color": INK, "markersize": 3.4, "markeredgewidth": 0.7}
    axes.dots(rows["mean"], y, **look)


def stripes(axes: Axes, count: int, row: float) -> None:
    """Every other row is shaded, to lead the eye from its label."""
    for y in range(0, count, 2):
        axes.level(y, color=WASH, linewidth=row, zorder=0)


@dataclass(frozen=True)
class Panel:
    title: str
    values: Mapping[str, Any]
    """For each series, a value for each row."""
    mark: float | None = None
    """Where to draw a dashed line."""
    from_zero: bool = True
    root: bool = False
    """A square-root axis, so that one large value does not hide the small ones."""


def dot_chart(blocks: Sequence[tuple[Sequence[str], Sequence[Panel]]], looks: style.Looks) -> Sheet:
    """Each block is rows' labels and the panels beside them. `looks` has each series' marker."""
    row = ROW if len(looks) < 4 else ROW + 3
    named = any(looks)
    top = key_height(looks) + 4 if named else 0
    left = widest((label for labels, _ in blocks for label in labels), 220) + GAP
    rows = [max(row, ROW + overflow(labels, left - GAP)) for labels, _ in blocks]
    steps = [(WIDTH - left + 8) / len(panels) for _, panels in blocks]
    above = 20 + max(
        overflow((panel.title for panel in panels), step - 12, bold=True)
        for (_, panels), step in zip(blocks, steps, strict=True)
    )
    counts = [len(labels) for labels, _ in blocks]
    sheet = Sheet(top + float(np.dot(rows, counts)) + (above + 24) * len(blocks))
    if named:
        sheet.key(0, looks)
    offsets = np.linspace(-1, 1, len(looks)) * min(0.09 * (len(looks) - 1), 0.3)
    dodge = dict(zip(looks, offsets, strict=True))
    for (labels, panels), row, step in zip(blocks, rows, steps, strict=True):
        top += above
        for i, label in enumerate(labels):
            sheet.text(2, top + row * (i + 0.5), label, left - GAP)
        for j, panel in enumerate(panels):
            sheet.text(left + j * step, top - 9, panel.title, step - 12, up=1, weight="bold")
            axes = sheet.rows(left + j * step, top, step - 22, len(labels), row)
            for name, values in panel.values.items():
                y = np.arange(len(labels)) + dodge[name]
                axes.dots(values, y, clip_on=False, **looks[name])
            if panel.mark is not None:
                axes.upright(panel.mark, color=GREY, linewidth=0.7, linestyle="--", zorder=1)
            stripes(axes, len(labels), row)
            if panel.from_zero:
                axes.x.ends = 0, None
            if panel.root:
                axes.x.of_roots()
        top += row * len(labels) + 24
    return sheet


def need(frame: pd.DataFrame, reason: str) -> pd.DataFrame:
    if frame.empty:
        raise InputError(f"There is nothing to plot: {reason}.")
    return frame


def grid(count: int, most: int) -> tuple[int, int]:
    """The rows and columns of the evenest grid that is at most `most` across."""
    rows = math.ceil(count / most)
    return rows, math.ceil(count / rows)
