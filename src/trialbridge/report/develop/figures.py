"""The figures of a develop report that show the evidence and the effects."""

import numpy as np
import pandas as pd

from trialbridge.core import InputError, capital, interval_decimals, level_label, suggest
from trialbridge.prediction.fit import Fit
from trialbridge.prediction.options import HIERARCHICAL
from trialbridge.report.figures import style
from trialbridge.report.figures.charts import Row, boxes, interval_chart, need
from trialbridge.report.figures.labels import overflow, widest
from trialbridge.report.figures.sheet import Sheet
from trialbridge.report.figures.style import GREY, ROW, SKY, WIDTH
from trialbridge.report.numbers import EFFECT, interval, number, percent
from trialbridge.report.prose import low_then_high

SOURCES = {
    "trials": "Trials alone",
    "registries": "Registries alone",
    "hierarchical, tau = 0": "hierarchical, at τ = 0",
}
ERRORS = {"mse": "MSE", "brier": "Brier score", "bias": "Bias"}
METRICS = ERRORS | {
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


def chosen(fit: Fit, model: str | None) -> str:
    if model is not None and model not in fit.models:
        raise InputError(f"'{model}' is not among the models. {suggest(model, fit.models)}")
    return model or fit.model.name


def named(fit: Fit) -> str:
    """The default model, within a sentence."""
    name = fit.model.name
    return "the hierarchical model" if name == HIERARCHICAL else f"model {name}"


def predicted(fit: Fit) -> str:
    """What the models give."""
    outcome = fit.options.outcome_type
    if outcome.has_risks:
        until = f" at any time{outcome.period(outcome.model_scale)}" if fit.model.timing else ""
        return f"the risk of {outcome.name_in_text}{until}"
    return outcome.say(outcome.words.expected, subject=outcome.name_in_text) + outcome.per


def axis_name(fit: Fit) -> str:
    options = fit.options
    return options.outcome_type.words.axis.format(outcome=options.label_with_unit(options.outcome))


def effect_name(fit: Fit) -> str:
    return fit.options.outcome_type.scales[fit.options.outcome_type.model_scale]


def shown_effects(fit: Fit) -> pd.DataFrame:
    """`effects`, with a ratio in place of its logarithm."""
    shown = fit.options.outcome_type.model_scale.shown
    return fit.effects.assign(**{name: fit.effects[name].map(shown) for name in EFFECT})


def effect_decimals(fit: Fit) -> int:
    frame = shown_effects(fit)
    return interval_decimals(frame.loc[frame.source == fit.model.name, list(EFFECT)].to_numpy())


def effects(fit: Fit) -> Sheet:
    """Each treatment's effect from trials alone, from registries alone and by each model."""
    frame, places, model = shown_effects(fit), effect_decimals(fit), fit.model
    order = ["trials", "registries", model.name, *SOURCES, *fit.models]
    rows = []
    for treatment in model.treatments[1:]:
        rows.append(Row(f"{treatment} against {model.treatments[0]}", kind="heading"))
        own = {row.source: row for row in frame[frame.treatment == treatment].itertuples()}
        for source in dict.fromkeys(name for name in [*order, *own] if name in own):
            limits = own[source].estimate, own[source].ci_low, own[source].ci_high
            cells, main = [interval(*limits, places)], source == model.name
            label = SOURCES.get(source, source)
            if source in ("trials", "registries"):
                rows.append(Row(label, None, cells, beside=limits))
            else:
                rows.append(
                    Row(label, limits, cells, kind="pooled" if main else "point", bold=main)
                )
    favours = "favours the treatment", f"favours {model.treatments[0]}"
    return interval_chart(
        rows,
        ["Evidence or model", f"Estimate ({level_label(model.level)} interval)"],
        capital(effect_name(fit)),
        ratio=fit.options.outcome_type.model_scale.is_ratio,
        sides=low_then_high(favours, model.better),
    )


def benefit(fit: Fit, model: str | None = None) -> Sheet:
    """How one model's predicted effects vary over the patients of each study."""
    frame = fit.tables["benefit"]
    frame = need(frame[frame.model == chosen(fit, model)], "no study was scored")
    groups = list(frame.groupby("treatment", sort=False))
    top, left, right = ROW + 4, widest(frame.study, 150) + 14, 120
    headings = {name: f"{name} against {fit.model.treatments[0]}" for name, _ in groups}
    step = ROW + overflow(frame.study.unique(), left - 12)
    above = (ROW + overflow(headings.values(), WIDTH - 4, bold=True)) / step
    lines, axis = len(frame) + above * len(groups), f"Predicted difference in {axis_name(fit)}"
    sheet = Sheet(top + step * lines + 34 + overflow([axis], 380))
    sheet.text(2, ROW / 2, "Patients of", color=GREY)
    sheet.text(WIDTH - 70, ROW / 2, "n", ha="right", color=GREY)
    sheet.text(WIDTH - 2, ROW / 2, "Below zero", ha="right", color=GREY)
    sheet.line([2, WIDTH - 2], [top - 2] * 2, color=style.RULE, linewidth=0.6)
    axes = sheet.rows(left, top, WIDTH - left - right, lines, step)
    at = 0.0
    for treatment, rows in groups:
        sheet.text(2, top + step * (at + above / 2), headings[treatment], WIDTH - 4, weight="bold")
        ys = at + above + np.arange(len(rows))
        boxes(axes, rows, ys, SKY, ROW)
        axes.line([0, 0], [ys[0] - 0.5, ys[-1] + 0.5], color=GREY, linewidth=0.6)
        for y, row in zip(top + step * (ys + 0.5), rows.itertuples(), strict=True):
            sheet.text(2, y, row.study, left - 12)
            sheet.text(WIDTH - 70, y, number(row.n), ha="right")
            sheet.text(WIDTH - 2, y, percent(row.share_negative), ha="right")
        at += len(rows) + above
    sheet.text((WIDTH + left - right) / 2, sheet.height - 10, axis, 380, up=1, ha="center")
    return sheet
