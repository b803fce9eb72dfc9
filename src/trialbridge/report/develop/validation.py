"""The section of a develop report on how well the models predict."""

from collections.abc import Iterator

import pandas as pd

from trialbridge.core.text import decimals
from trialbridge.prediction.fit import Fit
from trialbridge.prediction.validation.performance import LOSSES
from trialbridge.report.develop import performance as figures
from trialbridge.report.develop.figures import named
from trialbridge.report.numbers import number
from trialbridge.report.page import Block, Heading, Plot, Table
from trialbridge.report.studies import crossed

ERRORS = {"mse": "MSE", "brier": "Brier score", "bias": "Bias"}
CALIBRATION = {
    "r2": "R²",
    "r2_within_arms": "R² within arms",
    "auc": "AUC",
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
    outcomes = figures.one_total(scores[~for_benefit])
    many = outcomes.groupby("validation").study.nunique().max() > figures.MOST_STUDIES
    few = f" The {figures.MOST_STUDIES} largest studies are drawn." if many else ""
    if len(outcomes):
        caption = f"Each model's {loss} and bias"
        yield Plot(figures.performance, caption, f"Bias is predicted minus observed.{few}")
    copying = " A model can score well in registries by copying their confounding."
    copying = copying if fit.options.registries else ""
    if len(figures.compared(fit, fit.model.name)):
        yield Plot(
            figures.differences,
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
        yield Plot(figures.calibration, f"Calibration of {named(fit)}", note)
    if bins.model[bins.validation == "external"].nunique() > 1:
        caption = "Calibration of every model in held-out patients"
        yield Plot(figures.calibration_by_model, caption, f"{groups}.{few}")

    within = " Each arm has its own intercept, so the average effect earns no credit."
    if (scores.metric == "auc").any():
        within += " The AUC of all arms compares patients within their own arm."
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
            f"regressed on the predicted {outcome.words.linear_predictor}. "
            "Benefit: regressed on the prediction under the control (control slope) and on the "
            "predicted effect, whose slope is unstable where predicted effects hardly differ."
            + within,
        )
    if len(trials := scores[for_benefit]):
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
            study = row.study if row.study in studies else figures.TOTAL
            arm = row.treatment if row.treatment in arms else "All arms"
            stubs = study, names.get(row.metric, row.metric), arm
            cells[stubs, row.model] = number(row.value, places.get(row.metric, 2))
    return crossed(caption, ["Study", "Measure", "Arm"], cells, note, grouped=True)
