"""The figures of a develop report that show how well the models predict."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trialbridge.core.text import capital, interval_decimals, level_label
from trialbridge.prediction.fit import Fit
from trialbridge.prediction.validation.performance import LOSSES
from trialbridge.report.develop.figures import axis_name, chosen
from trialbridge.report.figures import style
from trialbridge.report.figures.charts import Panel, Row, dot_chart, grid, interval_chart, need
from trialbridge.report.figures.style import GREY, HOLLOW, WIDTH, Sheet, styled
from trialbridge.report.numbers import interval

VALIDATIONS = {"internal": "Internal", "external": "Held out", "corrected": "Corrected"}
TOTAL = "All held out"
MOST_STUDIES = 4


def one_total(frame: pd.DataFrame) -> pd.DataFrame:
    """Studies that took no part are totalled only if none was held out, so the two never mix."""
    total, other = frame.study.isna(), frame.design == "other"
    return frame[~(total & other)] if (total & ~other).any() else frame


def largest(frame: pd.DataFrame) -> pd.DataFrame:
    """The rows of the totals and, for each kind of validation, of its largest studies."""
    sizes = frame.groupby(["validation", "study"], sort=False).n.sum()
    ranked = sizes.sort_values(ascending=False, kind="stable")
    kept = set(ranked.groupby("validation").head(MOST_STUDIES).index)
    among = [key in kept for key in zip(frame.validation, frame.study, strict=True)]
    return frame[frame.study.isna() | np.array(among, dtype=bool)]


@styled
def performance(fit: Fit) -> Figure:
    """Each model's error and bias in each study, by each kind of validation."""
    frame, loss = fit.tables["performance"], fit.options.outcome_type.loss
    frame = frame[frame.treatment.isna() & frame.metric.isin([loss, "bias"])]
    frame = largest(need(one_total(frame), "no study was scored")).fillna({"study": TOTAL})
    looks = {
        study: HOLLOW if study == TOTAL else style.series(i)
        for i, study in enumerate(sorted(frame.study.unique(), key=lambda name: name == TOTAL))
    }
    blocks = []
    for validation, rows in frame.groupby("validation", sort=False):
        models = [name for name in fit.models if name in set(rows.model)]
        values = rows.set_index(["metric", "model", "study"]).value
        panels = [
            Panel(
                f"{VALIDATIONS[validation]}: {LOSSES.get(metric, metric)}",
                dict(values[metric].unstack().reindex(models).items()),
                mark=0 if metric == "bias" else None,
                from_zero=False,
            )
            for metric in (loss, "bias")
        ]
        blocks.append((models, panels))
    return dot_chart(blocks, looks)


def compared(fit: Fit, model: str) -> pd.DataFrame:
    """Other models minus `model`: over all the held-out studies or, failing that, internally."""
    frame = one_total(fit.tables["differences"])
    total = frame.study.isna()
    frame = frame[total] if total.any() else largest(frame)
    flipped = frame.assign(
        model=frame.versus,
        versus=frame.model,
        difference=-frame.difference,
        ci_low=-frame.ci_high,
        ci_high=-frame.ci_low,
    )
    both = pd.concat([frame, flipped]).sort_index(kind="stable")
    return both[both.versus == model]


@styled
def differences(fit: Fit, model: str | None = None) -> Figure:
    """Each other model's error minus that of the default model, or of another."""
    model = chosen(fit, model)
    frame = need(compared(fit, model), "no two models were scored")
    totals = {
        "registry": "all registry patients",
        "trial": "all trials",
        "other": "all further studies",
    }
    frame = frame.fillna({"study": frame.design.map(totals)})
    columns = ["difference", "ci_low", "ci_high"]
    places, rows = interval_decimals(frame[columns].to_numpy()), []
    for (validation, study), own in frame.groupby(["validation", "study"], sort=False):
        rows.append(Row(f"{VALIDATIONS[validation]}: {study}", kind="heading"))
        for name, (gap, low, high) in zip(own.model, own[columns].to_numpy(), strict=True):
            rows.append(Row(name, (gap, low, high), [interval(gap, low, high, places)]))
    return interval_chart(
        rows,
        ["Model", f"Difference ({level_label(fit.options.level)} CI)"],
        f"{capital(LOSSES[fit.options.outcome_type.loss])}, minus that of {model}",
        sides=("predicts better", "predicts worse"),
    )


@styled
def calibration(fit: Fit, model: str | None = None) -> Figure:
    """One model's predictions against what was observed, in groups of patients, in each study."""
    frame = fit.tables["calibration"]
    frame = largest(need(frame[frame.model == chosen(fit, model)], "no study was scored in groups"))
    groups = frame.groupby(["validation", "study"], sort=False)
    panels = [(f"{VALIDATIONS[validation]}: {study}", rows) for (validation, study), rows in groups]
    return _calibration_sheet(fit, [("", panels)], 2 if len(panels) in (2, 4) else 3)


@styled
def calibration_by_model(fit: Fit) -> Figure:
    """Every model's calibration in the largest held-out studies."""
    frame = fit.tables["calibration"]
    frame = largest(need(frame[frame.validation == "external"], "no study was held out and scored"))
    bands = [
        (f"Held out: {study}", list(rows.groupby("model", sort=False)))
        for study, rows in frame.groupby("study", sort=False)
    ]
    return _calibration_sheet(fit, bands, grid(frame.model.nunique(), 5)[1], shared=True)


def _calibration_sheet(
    fit: Fit,
    bands: list[tuple[str, list[tuple[str, pd.DataFrame]]]],
    across: int,
    shared: bool = False,
) -> Figure:
    """Square panels on the same axes within a band. If `shared`, only the outer ones have ticks."""
    looks = {name: style.series(t) for t, name in enumerate(fit.model.treatments)}
    left, gap, below = 50, 10 if shared else 40, 18 if shared else 38
    side = min((WIDTH - left - 8 + gap) / across - gap, 190)
    heights = [
        math.ceil(len(panels) / across) * (side + below) + 32 * shared for _, panels in bands
    ]
    top = style.key_height(looks) + 4
    sheet = Sheet(top + sum(heights) + 18)
    sheet.key(0, looks)
    scores = fit.tables["performance"].fillna({"treatment": ""})
    lines = scores.set_index(
        ["validation", "model", "study", "treatment", "metric"]
    ).value.to_dict()
    for (heading, panels), height in zip(bands, heights, strict=True):
        sheet.text(left, top + 7, heading, WIDTH - left, weight="bold")
        bins = pd.concat([rows for _, rows in panels])
        ends = pd.concat([bins.predicted, bins.observed - bins.se, bins.observed + bins.se])
        margin = 0.05 * (ends.max() - ends.min()) or 0.5
        limits = ends.min() - margin, ends.max() + margin
        for k, (title, rows) in enumerate(panels):
            x = left + k % across * (side + gap)
            y = top + 16 * (1 + shared) + k // across * (side + below)
            sheet.text(x, y - 7, title, side + gap - 8, weight="normal" if shared else "bold")
            axes = sheet.axes(x, y, side, side)
            axes.set(xlim=limits, ylim=limits)
            axes.yaxis.set_major_locator(style.round_ticks(side / 48))
            axes.plot(limits, limits, color=GREY, linewidth=0.6)
            axes.yaxis.set_visible(not shared or k % across == 0)
            axes.xaxis.set_visible(not shared or k + across >= len(panels))
            for name, own in rows.groupby("treatment", sort=False):
                key = own.validation.iloc[0], own.model.iloc[0], own.study.iloc[0]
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
    quantity = axis_name(fit)
    middle = left + (across * (side + gap) - gap) / 2
    sheet.text(middle, sheet.height - 9, f"Predicted {quantity}", 260, ha="center")
    upright = {"rotation": 90, "ha": "center", "va": "center"}
    sheet.text(9, sheet.height / 2, f"Observed {quantity}", sheet.height - 50, **upright)
    return sheet.figure


def _bins(
    axes: Axes, bins: pd.DataFrame, line: list[float] | None, look: dict[str, Any], small: bool
) -> None:
    x, y, se = bins[["predicted", "observed", "se"]].to_numpy(dtype=float).T
    if line:
        axes.plot(x[[0, -1]], line[0] + line[1] * x[[0, -1]], color=look["color"], linewidth=0.8)
    if not small:
        ys = np.column_stack([y - se, y + se, np.nan * y]).ravel()
        axes.plot(np.repeat(x, 3), ys, color=look["color"], linewidth=0.7)
    axes.plot(x, y, linestyle="", markersize=2.2 if small else 3.8, **look)
