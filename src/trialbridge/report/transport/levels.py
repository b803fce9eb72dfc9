"""For ordered levels: a transport report's section on each arm's distribution, and its figure."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from trialbridge.core import level_label
from trialbridge.effects.methods import BEFORE_TRANSPORT, METHODS
from trialbridge.effects.result import TransportResult
from trialbridge.report.figures import style
from trialbridge.report.figures.charts import need, tile
from trialbridge.report.figures.labels import overflow, text_width, widest
from trialbridge.report.figures.sheet import Sheet, key_height
from trialbridge.report.figures.style import GREY, INK, WHITE, WIDTH
from trialbridge.report.numbers import intervals, number
from trialbridge.report.page import Block, Plot, Table
from trialbridge.report.transport import arms
from trialbridge.report.transport.curves import paired
from trialbridge.report.transport.layout import check_among

BAR, BETWEEN = 20, 22


def over_levels(result: TransportResult) -> Iterator[Block]:
    frame = result.distribution
    if result.primary not in set(frame.method):
        return
    compared = result.transported and BEFORE_TRANSPORT in set(frame.method)
    note = "The levels run from the lowest, on the left. The numbers are percentages."
    if compared:
        note += " The trials' own bars pool those that have rows and both arms."
    if result.options.adjust and (compared or not METHODS[result.primary].across_studies):
        note += " Trial by trial, the shares are not adjusted by the columns in adjust."
    where = "before and after transport" if compared else f"in {arms.place(result)}"
    yield Plot(distribution, f"Each arm's distribution over the levels, {where}", note)
    yield _shares(result, frame[frame.method == result.primary])


def _shares(result: TransportResult, frame: pd.DataFrame) -> Table:
    columns, rows = ["at_least", "ci_low", "ci_high"], []
    level = level_label(result.options.level)
    frame = frame.sort_values("treatment", key=lambda t: t != result.options.control, kind="stable")
    for (_, arm), own in frame.groupby(["treatment", "arm"], sort=False):
        cells = ["100.0", *intervals(100 * own[columns][1:], 1, columns)]
        name = arm
        if arm == result.options.control and frame.treatment[frame.arm == arm].nunique() > 1:
            name = f"{arm}, in the trials of {own.treatment.iloc[0]}"
        rows += [
            [name, row.level, number(100 * row.probability, 1), cell]
            for row, cell in zip(own.itertuples(), cells, strict=True)
        ]
    note = (
        "Where trials are pooled, the limits allow for the spread between settings, which the arms "
        "share, so their overlap is no test of an effect."
    )
    caption = f"The levels in {arms.place(result)} ({result.label(result.primary)})"
    header = ["Arm", "Level", "At this level, %", f"At or above it, % ({level} CI)"]
    return Table(caption, header, rows, note, 2, grouped=True)


def distribution(result: TransportResult, method: str | None = None) -> Sheet:
    """Each comparison's shares at each level, in the trials' own patients and by one method."""
    options, method = result.options, method or result.primary
    frame = paired(need(result.distribution, "the result has no levels"), options.control)
    check_among(method, frame.method.unique(), "distribution")
    titles = {method: "In the trials' own patients"}
    if METHODS[method].transports and result.target_kind != "none":
        titles = dict.fromkeys({BEFORE_TRANSPORT} & {*frame.method}, titles[method])
        titles[method] = f"In the target, by {result.label(method)}"
    frame, levels = frame[frame.method.isin(titles)], options.outcome_type.levels
    colours = _blues(len(levels))
    looks = {
        name: {"color": colour, "marker": "s", "markersize": 8}
        for name, colour in zip(levels, colours, strict=True)
    }
    left, start = widest(frame.arm.unique(), 150) + 10, key_height(looks) + 24
    bar = max(BAR, style.ROW + overflow(frame.arm.unique(), left - 10))
    width, step = (WIDTH - left - 4 + BETWEEN) / len(titles) - BETWEEN, 2 * bar + 12
    sheet = Sheet(start + step * frame.treatment.nunique() - 8)
    sheet.key(0, looks)
    for j, title in enumerate(titles.values()):
        sheet.text(left + j * (width + BETWEEN), start - 10, title, width + 4, weight="bold")
    for i, (treatment, both) in enumerate(frame.groupby("treatment")):
        top = start + i * step
        for a, arm in enumerate((options.control, treatment)):
            sheet.text(2, top + bar * (a + 0.5), arm, left - 10)
        for j, name in enumerate(titles):
            shares = both.probability[both.method == name].to_numpy().reshape(-1, len(levels))
            _bars(sheet, (left + j * (width + BETWEEN), top, width, bar), shares, colours)
    return sheet


def _blues(count: int) -> list[str]:
    """From pale to deep."""
    channels = (217, 91, 8), (232, 163, 60), (245, 208, 125)
    shades = [np.interp(np.linspace(0, 2, count), range(3), own).round() for own in channels]
    return ["#" + bytes(map(int, shade)).hex() for shade in zip(*shades, strict=True)]


def _bars(sheet: Sheet, box: tuple[float, ...], shares: Any, colours: list[str]) -> None:
    """`box` is (left, top, width, a bar's height), and `shares` is arms by levels."""
    left, top, width, bar = box
    if not len(shares):
        sheet.text(left, top + bar, "No estimate", color=GREY)
        return
    axes = sheet.rows(left, top, width, len(shares), bar)
    axes.x.ends = 0, 1
    axes.x.ruled = axes.x.ticked = False
    for a, own in enumerate(shares):
        starts = np.cumsum(own) - own
        for share, begins, colour in zip(own, starts, colours, strict=True):
            tile(axes, begins, begins + share, a - 0.42, a + 0.42, colour)
            if share * width > text_width(text := number(100 * share)) + 2:
                x = left + width * (begins + share / 2)
                ink = INK if int(colour[3:5], 16) > 140 else WHITE  # By its green.
                sheet.text(x, top + bar * (a + 0.5), text, ha="center", color=ink)
