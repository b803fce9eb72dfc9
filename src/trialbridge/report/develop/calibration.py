"""The figures of a develop report that set predictions against what was observed."""

import math
from typing import Any, TypeAlias

import numpy as np

from trialbridge.prediction.fit import Fit
from trialbridge.report.develop.figures import VALIDATIONS, axis_name, chosen, largest
from trialbridge.report.figures import style
from trialbridge.report.figures.axes import Axes, broken
from trialbridge.report.figures.charts import grid, need
from trialbridge.report.figures.labels import overflow
from trialbridge.report.figures.sheet import Sheet, key_height
from trialbridge.report.figures.style import GREY, WIDTH

Bins: TypeAlias = np.recarray[Any, Any]
"""Rows of the table `calibration`."""


def calibration(fit: Fit, model: str | None = None) -> Sheet:
    """One model's predictions against what was observed, in groups of patients, in each study."""
    frame = fit.tables["calibration"]
    frame = largest(need(frame[frame.model == chosen(fit, model)], "no study was scored in groups"))
    groups = _groups(frame.to_records(), "validation", "study")
    panels = [(f"{VALIDATIONS[validation]}: {study}", rows) for (validation, study), rows in groups]
    return _calibration_sheet(fit, [("", panels)], {1: 1, 2: 2, 4: 2}.get(len(panels), 3))


def calibration_by_model(fit: Fit) -> Sheet:
    """Every model's calibration in the largest held-out studies."""
    frame = fit.tables["calibration"]
    frame = largest(need(frame[frame.validation == "external"], "no study was held out and scored"))
    bands = [
        (f"Held out: {study}", [(model, own) for (model,), own in _groups(rows, "model")])
        for (study,), rows in _groups(frame.to_records(), "study")
    ]
    return _calibration_sheet(fit, bands, grid(frame.model.nunique(), 5)[1], shared=True)


def _groups(rows: Bins, *keys: str) -> list[tuple[Any, Any]]:
    """In their own order. A frame's `groupby` would take most of these figures' time."""
    labels = rows[list(keys)].tolist()
    return [(one, rows[[label == one for label in labels]]) for one in dict.fromkeys(labels)]


def _calibration_sheet(
    fit: Fit,
    bands: list[tuple[str, list[tuple[str, Bins]]]],
    across: int,
    shared: bool = False,
) -> Sheet:
    """Square panels on the same axes within a band. If `shared`, only the outer ones have ticks."""
    looks = {name: style.series(t) for t, name in enumerate(fit.model.treatments)}
    across_name, up_name = (f"{side} {axis_name(fit)}" for side in ("Predicted", "Observed"))
    if shared:  # Each band has its own, since pages may part them.
        up_name = "Observed"
    left = 50 + overflow([up_name], 170)
    gap, below = 10 if shared else 40, 18 if shared else 38
    side = min((WIDTH - left - 8 + gap) / across - gap, 190)
    titles = (title for _, panels in bands for title, _ in panels)
    room = side + min(gap - 8, 6)
    titled = overflow(titles, room, bold=not shared)
    headed = overflow((heading for heading, _ in bands), WIDTH - left, bold=True)
    step = titled + side + below
    heights = [math.ceil(len(panels) / across) * step + 38 * shared + headed for _, panels in bands]
    top = key_height(looks) + 4
    sheet = Sheet(top + sum(heights) + 18 + overflow([across_name], 260))
    sheet.key(0, looks)
    scores = fit.tables["performance"].fillna({"treatment": ""})
    lines = scores.set_index(
        ["validation", "model", "study", "treatment", "metric"]
    ).value.to_dict()
    for (heading, panels), height in zip(bands, heights, strict=True):
        sheet.side_text(9, top + height / 2, up_name, max(height - 20, 170), up=0)
        sheet.text(left, top + 7, heading, WIDTH - left, up=0, weight="bold")
        ends = np.hstack(
            [(b.predicted, b.observed - b.se, b.observed + b.se) for _, b in panels]
        ).astype(float)
        low, high = np.nanmin(ends), np.nanmax(ends)
        margin = 0.05 * (high - low) or 0.5
        limits = low - margin, high + margin
        for k, (title, rows) in enumerate(panels):
            x = left + k % across * (side + gap)
            y = top + 16 * (1 + shared) + headed + titled + k // across * step
            sheet.text(x, y - 7, title, room, up=1, weight="normal" if shared else "bold")
            axes = sheet.axes(x, y, side, side)
            axes.x.ends, axes.y.ends = limits, limits
            axes.y.intervals = axes.x.intervals
            axes.line(limits, limits, color=GREY, linewidth=0.6)
            axes.y.ticked = not shared or k % across == 0
            axes.x.ticked = not shared or k + across >= len(panels)
            for (name,), own in _groups(rows, "treatment"):
                key = own.validation[0], own.model[0], own.study[0]
                line = [lines.get((*key, "", "calibration_intercept"), np.nan)]
                line.append(lines.get((*key, name, "calibration_slope"), np.nan))
                _bins(
                    axes,
                    own,
                    line if fit.options.outcome_type.calibration_line else None,
                    looks[name],
                    small=shared,
                )
        top += height
    middle = left + (across * (side + gap) - gap) / 2
    sheet.text(middle, sheet.height - 9, across_name, 260, up=1, ha="center")
    return sheet


def _bins(
    axes: Axes, bins: Bins, line: list[float] | None, look: dict[str, Any], small: bool
) -> None:
    x, y, se = np.array([bins.predicted, bins.observed, bins.se], dtype=float)
    if line:
        axes.line(x[[0, -1]], line[0] + line[1] * x[[0, -1]], color=look["color"], linewidth=0.8)
    if not small:
        axes.line(*broken(x, x, y - se, y + se), color=look["color"], linewidth=0.7)
    axes.dots(x, y, markersize=2.2 if small else 3.8, **look)
