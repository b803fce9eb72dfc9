"""The section of a develop report on how well the models predict, and its figures."""

from collections.abc import Iterator

import pandas as pd

from trialbridge.core import capital, decimals, interval_decimals, level_label
from trialbridge.prediction.fit import Fit
from trialbridge.prediction.validation.measures import LOSSES
from trialbridge.prediction.validation.performance import BENEFIT_METRICS
from trialbridge.report.develop.calibration import calibration, calibration_by_model
from trialbridge.report.develop.decisions import choosing, sample_size
from trialbridge.report.develop.figures import (
    ERRORS,
    METRICS,
    MOST_STUDIES,
    TOTAL,
    VALIDATIONS,
    chosen,
    largest,
    named,
    one_total,
)
from trialbridge.report.develop.held_out import over_studies
from trialbridge.report.figures import style
from trialbridge.report.figures.charts import Panel, Row, dot_chart, interval_chart, need
from trialbridge.report.figures.sheet import Sheet
from trialbridge.report.figures.style import HOLLOW
from trialbridge.report.numbers import interval, number
from trialbridge.report.page import Block, Heading, Plot, Table
from trialbridge.report.studies import crossed


def _aside(fit: Fit, frame: pd.DataFrame) -> pd.Series:
    """Beside registries, models are compared on those patients' outcomes, not the trials'."""
    return (frame.design == "trial") & bool(fit.options.registries)


def performance(fit: Fit) -> Sheet:
    """Each model's error and bias in each study, by each kind of validation."""
    frame, loss = fit.tables["performance"], fit.options.outcome_type.loss
    frame = frame[frame.treatment.isna() & frame.metric.isin([loss, "bias"]) & ~_aside(fit, frame)]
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


def differences(fit: Fit, model: str | None = None) -> Sheet:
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
    return METRICS[fit.options.outcome_type.discrimination[0]]


def _drawn(rows: pd.DataFrame) -> str:
    many = rows.groupby("validation").study.nunique().max() > MOST_STUDIES
    return f" The {MOST_STUDIES} largest studies are drawn." if many else ""


def validation(fit: Fit, *, finished: bool = False) -> Iterator[Block]:
    """Of one `finished` model, it leaves out what compares models or concerns their fitting."""
    scores, bins = fit.tables["performance"], fit.tables["calibration"]
    if scores.empty:
        yield (
            "These models have not been validated. Run `trialbridge validate` at each site, and "
            "pool again with the scores that it writes."
        )
        yield from sample_size(fit)
        return
    loss = LOSSES[fit.options.outcome_type.loss]
    for_benefit = _aside(fit, scores)
    outcomes = one_total(scores[~for_benefit])
    predictor = fit.options.outcome_type.words.linear_predictor
    if fit.options.outcome_type.calibration_line:
        predictor = "outcome"
    if fit.model.timing:
        predictor = "log odds of the risk"
        horizon = fit.options.outcome_type.naming.time(fit.model.timing.horizon)
        yield (
            f"Scores are of the risk by {horizon}, unless a note names an "
            "earlier one. Observed risks and errors are weighted for censoring."
        )
    if len(outcomes) and not finished:
        caption = f"Each model's {loss} and bias"
        yield Plot(performance, caption, f"Bias is predicted minus observed.{_drawn(outcomes)}")
    copying = " A model can score well in registries by copying their confounding."
    copying = copying if fit.options.registries else ""
    if len(compared(fit, fit.model.name)):
        yield Plot(
            differences,
            f"How much better or worse each model predicts than {named(fit)}",
            f"Paired by patient. The intervals take the fitted models as given.{copying}",
        )
    groups = "Each mark is a group of patients with similar predictions, so that no patient shows"
    outcome, lines = (
        fit.options.outcome_type,
        " Coloured lines are the calibration lines of the tables.",
    )
    lines = lines if outcome.calibration_line else ""
    if (bins.model == fit.model.name).any():
        note = (
            f"{groups}; bars are ±1 standard error. The diagonal is perfect.{lines}{_drawn(bins)}"
        )
        yield Plot(calibration, f"Calibration of {named(fit)}", note)
    if bins.model[bins.validation == "external"].nunique() > 1:
        caption = "Calibration of every model in held-out patients"
        yield Plot(calibration_by_model, caption, f"{groups}.{_drawn(bins)}")

    if not finished or scores.study.nunique() > 1:
        yield from over_studies(fit)
    yield from choosing(fit)
    if finished:
        return
    yield Heading("Sample size")
    yield from sample_size(fit)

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
    if len(trials := scores[for_benefit & ~scores.metric.isin(BENEFIT_METRICS)]):
        yield Heading("Outcomes in the trials")
        yield "Held-out models are for the registries' patients, so a trial's level may differ."
        yield _table(fit, "Predicted outcomes in held-out trials", trials)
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
    scores, names = fit.tables["performance"], METRICS
    losses = scores.value[scores.metric == fit.options.outcome_type.loss]
    units = decimals(losses**0.5 if len(losses) else fit.tables["effects"].se, 3)
    places = dict.fromkeys(IN_OUTCOME_UNITS, units)
    places |= dict.fromkeys(LOSSES, decimals(losses, 3))
    if not fit.options.outcome_type.calibration_line:
        places["calibration_intercept"] = 2
    order = {name: k for k, name in enumerate(names)}
    arms = {name: t for t, name in enumerate(fit.model.treatments)}
    studies = {name: j for j, name in enumerate(rows.study.dropna().unique())}
    # In a study of one arm, that arm's rows would repeat those of all arms.
    keys = [rows.study.fillna(""), rows.metric, rows.model, rows.n]
    repeats = rows.treatment.notna() & rows.treatment.isna().groupby(keys).transform("any")
    ranked = sorted(
        rows[~repeats.astype(bool)].itertuples(),
        key=lambda row: (
            studies.get(row.study, len(studies)),
            order.get(row.metric, len(order)),
            arms.get(row.treatment, -1),
            row.model != fit.model.name,
        ),
    )
    cells = {}
    for row in ranked:
        # With one study held out, the total would only repeat it.
        if row.study in studies or len(studies) != 1:
            study = row.study if row.study in studies else TOTAL
            arm = row.treatment if row.treatment in arms else "All arms"
            stubs = study, names.get(row.metric, row.metric), arm
            cells[stubs, row.model] = number(row.value, places.get(row.metric, 2))
    return crossed(caption, ["Study", "Measure", "Arm"], cells, note, grouped=True)
