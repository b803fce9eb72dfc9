"""The figures of survival curves in a transport report."""

import pandas as pd

from trialbridge.effects.methods import BEFORE_TRANSPORT
from trialbridge.effects.result import TransportResult
from trialbridge.report.figures import style
from trialbridge.report.figures.axes import Axes
from trialbridge.report.figures.charts import need
from trialbridge.report.figures.curves import (
    FULL_WIDTH,
    LEFT,
    NO_EVENT,
    banded,
    line_looks,
    one_panel,
    time_axes,
    time_height,
)
from trialbridge.report.figures.sheet import Sheet, key_height
from trialbridge.report.figures.style import GREY, RULE
from trialbridge.report.transport.figures import of_network
from trialbridge.report.transport.layout import check_among, treatments_of

PANEL_HEIGHT, BETWEEN = 160, 36


def paired(frame: pd.DataFrame, control: str) -> pd.DataFrame:
    """Curves or medians, with the network's one control repeated before each treatment."""
    shared = frame.treatment == control
    others = frame.treatment[frame.method.isin(frame.method[shared]) & ~shared].unique()
    both = pd.concat([*(frame[shared].assign(treatment=name) for name in others), frame[~shared]])
    order = {method: i for i, method in enumerate(frame.method.unique())}
    return (
        both.assign(order=both.method.map(order), treated=both.arm != control)
        .sort_values(["treatment", "order", "treated"], kind="stable")
        .drop(columns=["order", "treated"])
    )


def _looks(result: TransportResult, frame: pd.DataFrame) -> style.Looks:
    """The marks show where a curve is known, and tell arms apart without colour."""
    names = [result.options.control, *treatments_of(result)]
    return {
        name: style.series(names.index(name)) | look | {"markersize": 3, "clip_on": False}
        for name, look in line_looks(names, set(frame.arm)).items()
    }


def _draw(axes: Axes, frame: pd.DataFrame, looks: style.Looks) -> None:
    axes.y.ends = 0, 1
    axes.level(0.5, color=RULE, linewidth=0.6, linestyle="--", zorder=0)
    for arm, own in frame.groupby("arm", sort=False):
        banded(axes, own.time, own.survival, own.ci_low, own.ci_high, looks[arm])


def survival_curves(result: TransportResult, method: str | None = None) -> Sheet:
    """Each comparison's curves in the trials' own patients, and in the target by one method."""
    options, method = result.options, method or result.primary
    frame = paired(need(result.curves, "the result has no survival curves"), options.control)
    check_among(method, frame.method.unique(), "curves")
    before = need(frame[frame.method == BEFORE_TRANSPORT], "no trial with rows has the control")
    titles = {BEFORE_TRANSPORT: "In the trials' own patients"}
    titles.setdefault(method, f"In the target, by {result.label(method)}")
    looks, treatments = _looks(result, before), before.treatment.unique()
    width = (FULL_WIDTH + BETWEEN) / len(titles) - BETWEEN
    start, step = key_height(looks) + 4, PANEL_HEIGHT + 24 + time_height(options, width)
    sheet = Sheet(start + step * len(treatments))
    sheet.key(0, looks)
    for i, treatment in enumerate(treatments):
        for j, (name, title) in enumerate(titles.items()):
            left, top = LEFT + j * (width + BETWEEN), start + i * step + 22
            sheet.text(left, top - 12, title, width + 14, weight="bold")
            box = left, top, width, PANEL_HEIGHT
            own = frame[(frame.treatment == treatment) & (frame.method == name)]
            _draw(time_axes(sheet, box, options, "" if j else NO_EVENT), own, looks)
            if own.empty:
                missing = f"No estimate for {treatment}"
                sheet.text(left + 12, top + 12, missing, width - 12, up=0, color=GREY)
    return sheet


def network_curves(result: TransportResult) -> Sheet:
    """Every treatment's survival curve, by the network."""
    frame = need(of_network(result.curves), "no network was fitted to survival curves")
    looks = _looks(result, frame)
    sheet, axes = one_panel(result.options, looks, NO_EVENT)
    _draw(axes, frame, looks)
    return sheet
