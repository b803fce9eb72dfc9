"""The section of a develop report on how well the models predict, and its figures."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trialbridge.core import capital, decimals, interval_decimals, level_label
from trialbridge.prediction.fit import Fit
from trialbridge.prediction.validation.measures import LOSSES
from trialbridge.prediction.validation.performance import BENEFIT_METRICS
from trialbridge.report.develop.figures import axis_name, chosen, named
from trialbridge.report.figures import style
from trialbridge.report.figures.charts import Panel, Row, dot_chart, grid, interval_chart, need
from trialbridge.report.figures.labels import overflow
from trialbridge.report.figures.style import GREY, HOLLOW, WIDTH, Sheet, styled
from trialbridge.report.numbers import exact, interval, number
from trialbridge.report.page import Block, Heading, Plot, Table
from trialbridge.report.studies import crossed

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
    across_name, up_name = (f"{side} {axis_name(fit)}" for side in ("Predicted", "Observed"))
    left = 50 + overflow([up_name], 170)
    gap, below = 10 if shared else 40, 18 if shared else 38
    side = min((WIDTH - left - 8 + gap) / across - gap, 190)
    titles = (title for _, panels in bands for title, _ in panels)
    titled = overflow(titles, side + gap - 8, bold=not shared)
    headed = overflow((heading for heading, _ in bands), WIDTH - left, bold=True)
    step = titled + side + below
    heights = [math.ceil(len(panels) / across) * step + 32 * shared + headed for _, panels in bands]
    top = style.key_height(looks) + 4
    sheet = Sheet(top + sum(heights) + 18 + overflow([across_name], 260))
    sheet.key(0, looks)
    scores = fit.tables["performance"].fillna({"treatment": ""})
    lines = scores.set_index(
        ["validation", "model", "study", "treatment", "metric"]
    ).value.to_dict()
    for (heading, panels), height in zip(bands, heights, strict=True):
        sheet.text(left, top + 7, heading, WIDTH - left, up=0, weight="bold")
        bins = pd.concat([rows for _, rows in panels])
        ends = pd.concat([bins.predicted, bins.observed - bins.se, bins.observed + bins.se])
        margin = 0.05 * (ends.max() - ends.min()) or 0.5
        limits = ends.min() - margin, ends.max() + margin
        for k, (title, rows) in enumerate(panels):
            x = left + k % across * (side + gap)
            y = top + 16 * (1 + shared) + headed + titled + k // across * step
            sheet.text(x, y - 7, title, side + gap - 8, up=1, weight="normal" if shared else "bold")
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
    middle = left + (across * (side + gap) - gap) / 2
    sheet.text(middle, sheet.height - 9, across_name, 260, up=1, ha="center")
    upright: dict[str, Any] = {"rotation": 90, "ha": "center", "va": "center"}
    sheet.text(9, sheet.height / 2, up_name, max(sum(heights) - 20, 170), up=0, **upright)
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


ERRORS = {"mse": "MSE", "brier": "Brier score", "bias": "Bias"}
CALIBRATION = {
    "r2": "R²",
    "r2_within_arms": "R² within arms",
    "auc": "AUC",
    "concordance": "C index",
    "calibration_intercept": "Outcome intercept",
    "calibration_slope": "Outcome slope",
    "benefit_intercept": "Benefit intercept",
    "baseline_slope": "Control slope",
    "benefit_slope": "Benefit slope",
    "effect_bias": "Effect bias",
    "c_for_benefit": "c for benefit",
}
# The others have no units, and two decimals suit them.
IN_OUTCOME_UNITS = {"bias", "calibration_intercept", "benefit_intercept", "effect_bias"}
KINDS = {
    "internal": (
        "Internal validation",
        "The models saw these patients, and each study is scored with itself as the target.",
    ),
    "external": (
        "Internal-external validation",
        "Each study or part is scored by models that were fitted without it.",
    ),
    "corrected": (
        "Corrected for optimism",
        "The internal scores, less the optimism that the bootstrap found.",
    ),
}


def discrimination(fit: Fit) -> str:
    return CALIBRATION[fit.options.outcome_type.discrimination[0]]


def validation(fit: Fit) -> Iterator[Block]:
    scores, bins = fit.tables["performance"], fit.tables["calibration"]
    if scores.empty:
        yield (
            "These models have not been validated. Run `trialbridge validate` at each site, and "
            "pool again with the scores that it writes."
        )
        return
    loss = LOSSES[fit.options.outcome_type.loss]
    for_benefit = (scores.design == "trial") & bool(fit.options.registries)
    outcomes = one_total(scores[~for_benefit])
    many = outcomes.groupby("validation").study.nunique().max() > MOST_STUDIES
    few = f" The {MOST_STUDIES} largest studies are drawn." if many else ""
    predictor = fit.options.outcome_type.words.linear_predictor
    if fit.options.outcome_type.calibration_line:
        predictor = "outcome"
    if fit.model.timing:
        predictor = "log odds of the risk"
        yield (
            f"Scores are of the risk by time {exact(fit.options.horizon)}, unless a note names an "
            "earlier one. Observed risks and errors are weighted for censoring."
        )
    if len(outcomes):
        caption = f"Each model's {loss} and bias"
        yield Plot(performance, caption, f"Bias is predicted minus observed.{few}")
    copying = " A model can score well in registries by copying their confounding."
    copying = copying if fit.options.registries else ""
    if len(compared(fit, fit.model.name)):
        yield Plot(
            differences,
            f"How much better or worse each model predicts than {named(fit)}",
            f"Paired by patient. The intervals take the fitted models as given.{copying}",
        )
    groups = "Each mark is a group of patients with similar predictions, so that nobody shows"
    outcome, lines = (
        fit.options.outcome_type,
        " Coloured lines are the calibration lines of the tables.",
    )
    lines = lines if outcome.calibration_line else ""
    if (bins.model == fit.model.name).any():
        note = f"{groups}; bars are ±1 standard error. The diagonal is perfect.{lines}{few}"
        yield Plot(calibration, f"Calibration of {named(fit)}", note)
    if bins.model[bins.validation == "external"].nunique() > 1:
        caption = "Calibration of every model in held-out patients"
        yield Plot(calibration_by_model, caption, f"{groups}.{few}")

    within = " Each arm has its own intercept, so the average effect earns no credit."
    if scores.metric.isin(["auc", "concordance"]).any():
        within += f" The {discrimination(fit)} of all arms compares patients within their own arm."
    within = within if fit.options.conventions.within_arms else ""
    for kind, rows in outcomes.groupby("validation", sort=False):
        title, meaning = KINDS[kind]
        yield Heading(title)
        yield meaning
        errors = rows.metric.isin(ERRORS)
        yield _table(fit, f"{title}: {loss} and bias", rows[errors])
        yield _table(
            fit,
            f"{title}: calibration and {discrimination(fit)}",
            rows[~errors],
            "Intercepts should be near 0 and slopes near 1. Outcome: the observed outcome "
            f"regressed on the predicted {predictor}. "
            "Benefit: regressed on the prediction under the control (control slope) and on the "
            "predicted effect, whose slope is unstable where predicted effects hardly differ."
            + within,
        )
    if len(trials := scores[for_benefit & scores.metric.isin(BENEFIT_METRICS)]):
        yield Heading("Benefit in the trials")
        yield (
            "Randomisation makes trials the fair test of a predicted effect. The effect bias "
            "is the predicted mean effect minus the one observed, and the slope should be near 1."
        )
        for kind, rows in trials.groupby("validation", sort=False):
            where = "held-out trials" if kind == "external" else "trials that the models saw"
            yield _table(fit, f"Predicted benefit in {where}", rows)


def _table(fit: Fit, caption: str, rows: pd.DataFrame, note: str = "") -> Table:
    """Measures by models, for each study."""
    scores, names = fit.tables["performance"], ERRORS | CALIBRATION
    losses = scores.value[scores.metric == fit.options.outcome_type.loss]
    units = decimals(losses**0.5 if len(losses) else fit.tables["effects"].se, 3)
    places = dict.fromkeys(IN_OUTCOME_UNITS, units)
    places |= dict.fromkeys(LOSSES, decimals(losses, 3))
    if not fit.options.outcome_type.calibration_line:
        places["calibration_intercept"] = 2
    order = {name: k for k, name in enumerate(names)}
    arms = {name: t for t, name in enumerate(fit.model.treatments)}
    studies = {name: j for j, name in enumerate(rows.study.dropna().unique())}
    ranked = sorted(
        rows.itertuples(),
        key=lambda row: (
            studies.get(row.study, len(studies)),
            order.get(row.metric, len(order)),
            arms.get(row.treatment, -1),
            row.model != fit.model.name,
        ),
    )
    # In a study of one arm, that arm's rows would repeat those of all arms.
    keys = [rows.study.fillna(""), rows.metric, rows.model, rows.n]
    repeats = rows.treatment.notna() & rows.treatment.isna().groupby(keys).transform("any")
    cells = {}
    for row in ranked:
        if repeats[row.Index]:
            continue
        # With one study held out, the total would only repeat it.
        if row.study in studies or len(studies) != 1:
            study = row.study if row.study in studies else TOTAL
            arm = row.treatment if row.treatment in arms else "All arms"
            stubs = study, names.get(row.metric, row.metric), arm
            cells[stubs, row.model] = number(row.value, places.get(row.metric, 2))
    return crossed(caption, ["Study", "Measure", "Arm"], cells, note, grouped=True)
