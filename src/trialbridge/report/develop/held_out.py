"""The default model's measures with their intervals, in every held-out study and pooled."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from trialbridge.core import InputError, decimals, interval_decimals, level_label, suggest
from trialbridge.prediction.fit import Fit
from trialbridge.prediction.validation.measures import EXPLAINED, LOSSES, SHARES
from trialbridge.report.develop.figures import METRICS, chosen, named
from trialbridge.report.figures.charts import Row, interval_chart, need
from trialbridge.report.figures.sheet import Sheet
from trialbridge.report.numbers import interval, number, span
from trialbridge.report.page import Block, Heading, Plot, Table

DESIGNS = {"registry": "Registries", "trial": "Trials", "other": "Further studies"}
UNLIKE_TOTAL = (
    " “Pooled” is the random-effects mean of the studies, not the total of their patients that "
    "the answer at the top rests on."
)
LIMITS = ["value", "ci_low", "ci_high"]


def _forest(fit: Fit, model: str | None, metric: str) -> Sheet:
    """Of all arms together or, for a measure that only arms have, of each."""
    model, scores = chosen(fit, model), fit.tables["performance"]
    scores = scores[(scores.model == model) & (scores.validation == "external")]
    scores = need(scores[scores.study.notna()], "no study was held out and scored")
    if metric not in set(scores.metric):
        raise InputError(
            f"No study has the measure '{metric}'. {suggest(metric, scores.metric.unique())}"
        )
    scores, pooled = scores[scores.metric == metric], fit.tables["pooled_performance"]
    if scores.treatment.isna().any():
        scores = scores[scores.treatment.isna()]
    pooled = pooled[(pooled.model == model) & (pooled.metric == metric) & (pooled.studies > 1)]
    totals = {
        (row.design, row.treatment): row for row in pooled.fillna({"treatment": ""}).itertuples()
    }
    places, rows = _places(scores), []
    for (design, arm), own in scores.fillna({"treatment": ""}).groupby(["design", "treatment"]):
        rows.append(Row(DESIGNS[design] + (f": {arm}" if arm else ""), kind="heading"))
        for row in own.itertuples():
            limits = row.value, row.ci_low, row.ci_high
            rows.append(Row(row.study, limits, [number(row.n), _with_limits(row, places)]))
        if total := totals.get((design, arm)):
            limits = total.value, total.ci_low, total.ci_high
            cells = [number(total.n), _with_limits(total, places)]
            rows.append(Row("Pooled", limits, cells, kind="pooled", bold=True))
            if pd.notna(total.pi_low):
                limits = total.value, total.pi_low, total.pi_high
                rows.append(
                    Row("A new study", limits, ["", span(*limits[1:], places)], kind="range")
                )
    ideal = 0.5 if metric in SHARES else float(metric.endswith("slope"))
    headers = ["Held out", "n", f"Estimate ({level_label(fit.options.level)} CI)"]
    return interval_chart(rows, headers, METRICS[metric], origin=ideal, lead=1)


def _with_limits(row: Any, places: int) -> str:
    return interval(row.value, row.ci_low, row.ci_high, places)


def _places(rows: pd.DataFrame) -> int:
    known = rows[LIMITS].dropna().to_numpy()
    return interval_decimals(known) if len(known) else decimals(rows.value.abs(), 3)


def _discrimination(fit: Fit) -> str:
    return fit.options.outcome_type.discrimination[int(fit.options.conventions.within_arms)]


def held_out(fit: Fit, model: str | None = None, metric: str | None = None) -> Sheet:
    """One measure in every held-out study, and pooled; by default that of discrimination."""
    return _forest(fit, model, metric or _discrimination(fit))


def held_out_bias(fit: Fit, model: str | None = None) -> Sheet:
    """The mean prediction less the mean outcome, in every held-out study, and pooled."""
    return _forest(fit, model, "bias")


def held_out_benefit(fit: Fit, model: str | None = None) -> Sheet:
    """Each treatment's benefit slope in every held-out study, and pooled."""
    return _forest(fit, model, "benefit_slope")


def _ordered(fit: Fit, rows: pd.DataFrame) -> pd.DataFrame:
    order = {name: k for names in (METRICS, fit.model.treatments) for k, name in enumerate(names)}
    return rows.sort_values(["metric", "treatment"], key=lambda names: names.map(order).fillna(-1))


def _own_places(row: pd.Series) -> int:
    if row.metric in (*SHARES, *EXPLAINED) or row.metric.endswith("slope"):
        return 2
    return interval_decimals([[row.value, row.ci_low, row.ci_high]])


def over_studies(fit: Fit) -> Iterator[Block]:
    scores, pooled = fit.tables["performance"], fit.tables["pooled_performance"]
    scores = scores[(scores.model == fit.model.name) & scores.study.notna()]
    pooled, level = pooled[pooled.model == fit.model.name], level_label(fit.options.level)
    if len(external := scores[scores.validation == "external"]):
        yield Heading("In each held-out study, and pooled")
    if (pooled.studies > 1).any():
        yield (
            "The answer at the top gives totals: every held-out patient counts equally, and the "
            "interval is for these studies alone. A pooled value is a random-effects mean, for "
            "studies like them. It weights each study by its precision, and its interval allows "
            "for their number and their disagreement, so the two differ."
        )
    for design, rows in pooled.groupby("design"):
        # Each arm's own loss, bias and R² are left to the CSV file.
        rows = rows[rows.treatment.isna() | ~rows.metric.isin([*LOSSES, "bias", *EXPLAINED])]
        yield Table(
            f"{DESIGNS[design]} held out: the measures of {named(fit)}, pooled with random effects",
            ["Measure", "Arm", "Studies", f"Pooled ({level} CI)", "A new study"],
            [
                [
                    *(METRICS[row.metric], "All arms" if pd.isna(row.treatment) else row.treatment),
                    *(number(row.studies), _with_limits(row, _own_places(row))),
                    span(row.pi_low, row.pi_high, _own_places(row)),
                ]
                for _, row in _ordered(fit, rows).iterrows()
            ],
            f"A new study: the {level} prediction interval, which needs three studies. Intercepts "
            "and biases should be near 0, and slopes near 1.",
            stubs=2,
        )
    second = _discrimination(fit)
    forests = (
        (held_out, second, "Higher is better. At the line, patients are not told apart."),
        (held_out_bias, "bias", "Bias is predicted minus observed. At the line there is none."),
        (
            held_out_benefit,
            "benefit_slope",
            "At 1, differences between patients' effects are as predicted; at 0, the predictions "
            "tell nothing of them."
            + (" Slopes in registries may be confounded." if fit.options.registries else ""),
        ),
    )
    for draw, metric, note in forests:
        if (external.metric == metric).any():
            unlike = UNLIKE_TOTAL if (pooled.studies[pooled.metric == metric] > 1).any() else ""
            yield Plot(
                draw, f"{METRICS[metric]} of {named(fit)} in each held-out study", note + unlike
            )
    if len(rows := scores[scores.ci_low.notna() & (scores.validation != "external")]):
        rows = rows[rows.treatment.isna() | rows.metric.str.contains("benefit|effect|slope")]
        yield Table(
            f"The measures of {named(fit)} in the studies that it saw, with their intervals",
            ["Study", "Measure", "Arm", f"Estimate ({level} CI)"],
            [
                [
                    study + (", corrected" if kind == "corrected" else ""),
                    METRICS[row.metric],
                    "All arms" if pd.isna(row.treatment) else row.treatment,
                    _with_limits(row, _own_places(row)),
                ]
                for (study, kind), own in rows.groupby(["study", "validation"], sort=False)
                for _, row in _ordered(fit, own).iterrows()
            ],
            "The intervals take the fitted model as given.",
            stubs=3,
            grouped=True,
            folded=bool(len(external)),
        )
