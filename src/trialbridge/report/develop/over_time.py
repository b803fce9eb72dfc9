"""For a time to an event: a develop report's curves, and whether effects change with time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from trialbridge.core import InputError, level_label, series
from trialbridge.prediction.fit import Fit
from trialbridge.report.develop.figures import named
from trialbridge.report.figures.axes import Axes
from trialbridge.report.figures.charts import need
from trialbridge.report.figures.curves import NO_EVENT, banded, line_looks, one_panel
from trialbridge.report.figures.sheet import Sheet
from trialbridge.report.figures.style import GREY
from trialbridge.report.numbers import grid_time, interval, number
from trialbridge.report.page import Block, Plot, Table
from trialbridge.report.prose import in_unit_of


def when(fit: Fit, time: float) -> str:
    return grid_time(time, fit.options.horizon)


def _table(fit: Fit, name: str) -> pd.DataFrame:
    if name not in fit.tables:
        raise InputError("This figure is for a time to an event.")
    return need(fit.tables[name], "no treatment was followed for a twelfth of the horizon")


def _sheet(fit: Fit, frame: pd.DataFrame, label: str) -> tuple[Sheet, Axes, dict[str, Any]]:
    looks = line_looks(fit.model.treatments, set(frame.treatment))
    return *one_panel(fit.options, looks, label), looks


def predicted_curves(fit: Fit) -> Sheet:
    """The default model's survival curve under each treatment, for an average patient."""
    frame = _table(fit, "curves")
    sheet, axes, looks = _sheet(fit, frame, NO_EVENT)
    for name, own in frame.groupby("treatment", sort=False):
        banded(axes, own.time, own.survival, own.ci_low, own.ci_high, looks[name])
    axes.y.ends = None, 1
    return sheet


def hazard_ratios(fit: Fit) -> Sheet:
    """Each treatment's hazard ratio over time, by the default model."""
    frame = _table(fit, "hazard_ratios")
    sheet, axes, looks = _sheet(fit, frame, "Hazard ratio")
    axes.level(1, color=GREY, linewidth=0.6)
    for name, own in frame.groupby("treatment", sort=False):
        times = own[["start", "end"]].to_numpy().ravel()
        ratio, low, high = np.exp(own[["estimate", "ci_low", "ci_high"]].to_numpy().repeat(2, 0).T)
        banded(axes, times, ratio, low, high, looks[name])
    axes.y.ends = 0, min(axes.y.limits[1], 2 * np.exp(max(frame.estimate.max(), 0)))
    return sheet


def _constancy(fit: Fit) -> Iterator[str]:
    frame = fit.tables.get("proportionality")
    if frame is None or frame.empty:
        return
    if len(changing := frame.treatment[(frame.ci_low > 0) | (frame.ci_high < 0)]):
        yield (
            f"The effect of {series(changing)} changes with time, so one hazard ratio is only an "
            "average. The predicted risks allow for the change."
        )
    else:
        yield "No effect clearly changes with time; the predicted risks allow for some change."


def over_time(fit: Fit, patient: str) -> Iterator[Block]:
    """`patient` names the one for whom effects are given."""
    if "curves" not in fit.tables:
        return
    level, place = level_label(fit.model.level), fit.model.target or "a new setting"
    yield Plot(
        predicted_curves,
        f"Survival under each treatment, by {named(fit)}",
        f"For {patient}, as in the answer, in {place}. The {level} bands include the spread "
        "between settings, which the treatments mostly share, so their overlap says nothing of an "
        "effect. A curve stops where its follow-up does. The average weights patients by their "
        "expected events, so its risks tend to exceed the calculator's for blank covariates.",
    )
    if (frame := fit.tables["proportionality"]).empty:
        return
    yield from _constancy(fit)
    yield Plot(
        hazard_ratios,
        f"Hazard ratios against {fit.model.treatments[0]} over time",
        f"For {patient}, with {level} bands. A level line means proportional hazards.",
    )
    split = "Early: up to" + in_unit_of(fit.options.time, fit.options)
    yield Table(
        "Whether the effects change with time",
        ["Treatment", split, "Early ratio", "Later ratio", f"Later over early ({level})"],
        [
            [
                *(row.treatment, when(fit, row.split)),
                *(number(np.exp(ratio), 2) for ratio in (row.early, row.late)),
                interval(np.exp(row.estimate), np.exp(row.ci_low), np.exp(row.ci_high), 2),
            ]
            for row in frame.itertuples()
        ],
        "Hazard ratios in the first third of follow-up and after it. The last column is 1 under "
        "proportional hazards. The model shrinks it towards 1, so with few events a real change "
        "may not show.",
    )
