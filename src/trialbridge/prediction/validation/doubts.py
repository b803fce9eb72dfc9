"""What held-out scores say against a model. Each is judged by its interval, not its estimate."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from trialbridge.core import Note, note
from trialbridge.prediction.options import DevelopOptions

FAIR_SLOPES = 0.9, 1.1
FAIR_BIAS = 0.2
"""Of the root mean squared error."""
FAIR_R2 = -0.01
WEAK_BENEFIT = 0.5
_doubt = partial(note, doubt=True)


def poor_predictions(
    performance: pd.DataFrame, model: str, options: DevelopOptions
) -> Iterator[Note]:
    """Outcomes are judged in the registries, if there are any; benefit never is."""
    rows = performance[(performance.model == model) & (performance.validation == "external")]
    outcomes = rows[rows.treatment.isna() & ((rows.design != "trial") | (not options.registries))]
    totals, studies = outcomes[outcomes.study.isna()], outcomes[outcomes.study.notna()]
    yield from _levels(studies, model, options)
    # A least-squares line has a slope for each arm, so there the control's prediction stands in.
    slope = "baseline_slope" if options.outcome_type.calibration_line else "calibration_slope"
    if (lines := totals[totals.metric == slope]).empty and rows.treatment.nunique() == 1:
        lines = rows[rows.study.isna() & (rows.metric == "calibration_slope")][:1]
    for row in lines.itertuples():
        if row.ci_high < FAIR_SLOPES[0] or row.ci_low > FAIR_SLOPES[1]:
            yield _doubt("miscalibrated", limits=_limits(row), too_extreme=bool(row.value < 1))
    benefit = rows[rows.study.isna() & (rows.design != "registry")].query(
        "metric == 'benefit_slope'"
    )
    for row in benefit[(benefit.value < WEAK_BENEFIT) & (benefit.ci_high < 1)].itertuples():
        yield _doubt("weak_benefit", arm=row.treatment, limits=_limits(row))


def _limits(row: Any) -> list[float]:
    return [float(row.value), float(row.ci_low), float(row.ci_high)]


def _levels(studies: pd.DataFrame, model: str, options: DevelopOptions) -> Iterator[Note]:
    if studies.empty:
        return
    loss, bias, r2 = (
        studies[studies.metric == metric].set_index("study")
        for metric in (options.outcome_type.loss, "bias", "r2")
    )
    # Bonferroni's widening, since any of the studies could raise a doubt.
    tail = (1 - options.level) / 2
    wider = ndtri(tail / len(bias)) / ndtri(tail)
    highest = r2.value + wider * (r2.ci_high - r2.value)
    # Scores of format 1 have no intervals, and are taken at their word.
    worse = r2.index[(highest if r2.se.notna().any() else r2.value) < FAIR_R2]
    if len(worse):
        yield _doubt("worse_than_mean", worse, model=model)
    least = bias.value.abs() - wider * (bias.ci_high - bias.value)
    if len(off := bias.value[(least > FAIR_BIAS * np.sqrt(loss.value)) & ~bias.index.isin(worse)]):
        yield _doubt("level_missed", off.index, biases=off.to_dict())
