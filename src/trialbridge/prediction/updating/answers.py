"""What a validation's first screen says."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from trialbridge.core import count, level_label, series
from trialbridge.core.first_screen import Named
from trialbridge.core.text import interval, significant
from trialbridge.prediction.equation.record import Equation
from trialbridge.prediction.options import DevelopOptions

_Tables = Mapping[str, pd.DataFrame]
RANKING = {
    "auc": "The area under the curve within arms is {}, where 0.5 is chance and 1 is perfect.",
    "concordance": "The concordance within arms is {}, where 0.5 is chance and 1 is perfect.",
    "r2_within_arms": "The share of the variation within arms that it explains is {}. Below 0, it "
    "does worse than each arm's own average would.",
}


def question(model: Equation, options: DevelopOptions, tables: _Tables) -> list[Named]:
    arms, outcome = tables["network"], options.outcome_type
    made = f"The model '{model.name}', developed on {series(model.studies, 6)}"
    if model.recalibrations:
        made += f" and recalibrated to {series(model.recalibrations[-1].studies, 6)}"
    patients = (
        f"{count(int(arms['n'].sum()), 'patient')} with an outcome in "
        f"{series(arms['study'].unique(), 6)}, on {series(arms['treatment'].unique(), 6)}."
    )
    return [("Model", f"{made}."), ("Patients", patients), ("Outcome", outcome.described)]


def answers(model: Equation, options: DevelopOptions, tables: _Tables) -> Iterator[str | Named]:
    """Of the trials together, and of the registries."""
    scores, arms = tables["performance"], tables["network"]
    totals = scores[scores["study"].isna()]
    if totals.empty:  # Studies that the model has seen have no total.
        totals = scores[scores["study"] == scores["study"][scores["n"].idxmax()]]
    for design, rows in totals.groupby("design"):
        n, alike = rows["n"].max(), arms[arms["design"] == design]
        whose = "these patients" if n == arms["n"].sum() else f"{n:,} of these patients"
        if len(alike) < len(arms) and n == alike["n"].sum():
            whose = f"the patients of {series(alike['study'].unique(), 4)}"
        yield f"In {whose}, with {level_label(options.level)} intervals:"
        yield from _outcomes(rows, options)
    yield _effects(totals, model.treatments[0])


def _outcomes(rows: pd.DataFrame, options: DevelopOptions) -> Iterator[Named]:
    outcome, by_metric = options.outcome_type, dict(iter(rows.groupby("metric")))
    (bias,) = _whole(by_metric["bias"]).itertuples()
    verdict = "Predictions are too high" if bias.ci_low > 0 else "The data show no clear error"
    verdict = "Predictions are too low" if bias.ci_high < 0 else verdict
    unit = options.unit_of(options.outcome) if outcome.has_units else None
    what = (
        outcome.words.axis.format(outcome="value") + outcome.per + (f", in {unit}," if unit else "")
    )
    yield "On average", f"{verdict}. The predicted {what} minus that observed is {_shown(bias)}."
    # A least-squares line shares its intercept between arms, so a wrong effect would tilt it.
    apart = outcome.calibration_line and "baseline_slope" in by_metric
    if (slope := "baseline_slope" if apart else "calibration_slope") in by_metric:
        slopes = _each(_whole(by_metric[slope]))
        which = " of the prediction under the control" if apart else ""
        meaning = "It should be 1; lower means predictions too extreme, and higher too alike."
        yield "Spread", f"The calibration slope{which} is {slopes}. {meaning}"
    if (name := outcome.discrimination[1]) in by_metric and name in RANKING:
        yield "Telling patients apart", RANKING[name].format(_each(_whole(by_metric[name])))


def _effects(totals: pd.DataFrame, control: str) -> Named:
    rows = totals[(totals["metric"] == "effect_bias") & (totals["design"] == "trial")]
    if rows.empty:
        return "Effects", "No randomised comparison with the control tests the predicted ones here."
    return "Effects", (
        f"Against {control}, the predicted effect minus that observed is {_each(rows)}. That is a "
        "fair test only if the arms were randomised."
    )


def _whole(rows: pd.DataFrame) -> pd.DataFrame:
    """That of all arms together, if there is one."""
    return rows[rows["treatment"].isna()] if rows["treatment"].isna().any() else rows


def _each(rows: pd.DataFrame) -> str:
    return series(
        _shown(row) + ("" if pd.isna(row.treatment) else f" with {row.treatment}")
        for row in rows.itertuples()
    )


def _shown(row: Any) -> str:
    if pd.isna(row.ci_low):
        return significant(row.value, 2)
    return interval(row.value, row.ci_low, row.ci_high)
