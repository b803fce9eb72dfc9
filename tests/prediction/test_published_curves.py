"""`develop` for a time to an event, with trials known only from their curves or hazard ratios."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from develop_data import TIMED, fitted, options, pool_studies, printed, summarize_studies, timed
from develop_data import validate_models as validate
from notes import doubted
from numpy.testing import assert_allclose
from report_pages import Page, render

import trialbridge as tb

KEYS = {"registries": [], "approaches": ["hierarchical"], "modifiers": [], **TIMED}
SIZES = {"A": {"usual": 400, "new": 400}, "B": {"usual": 400, "newer": 400}}
PATIENT = pd.DataFrame({"age": [55], "score": [0.0], "sex": ["F"]})


def as_curves(rows):
    table = printed(rows).drop(columns="events")
    return tb.Published(table, rows[["study", "arm", "months", "outcome"]])


def as_ratio(rows):
    cox = sm.PHReg(
        rows.months.clip(upper=24),
        1.0 * (rows.arm != "usual").to_numpy()[:, None],
        (rows.outcome == "died") & (rows.months <= 24),
    ).fit()
    ratio = {"estimate": [np.nan, np.exp(cox.params[0])], "se": [np.nan, cox.bse[0]]}
    return tb.Published(printed(rows).drop(columns="events").assign(**ratio, scale=[None, "HR"]))


def effects(fit, times=(6, 12, 24)):
    return np.array([fit.model.predict(PATIENT, horizon=time).effect[2] for time in times])


def split(table):
    return table[table.study == "A"], table[table.study == "B"]


@pytest.mark.parametrize(("form", "delay"), [(as_curves, 0), (as_curves, 8), (as_ratio, 0)])
def test_print_gives_the_effects_that_its_rows_would(form, delay):
    """The printed effect is marginal, and so nearer to none than a patient's own."""
    table = timed(SIZES, times=8, delay=delay)
    ours, theirs = split(table)
    fit = fitted([ours, form(theirs)], **KEYS)
    assert_allclose(effects(fit), effects(fitted(table, **KEYS)), atol=0.012)
    assert bool(doubted(fit, "only_hazard_ratios", arms=["newer"])) == (form is as_ratio)


def test_a_published_baseline_moves_neither_the_level_nor_the_shape():
    ours, theirs = split(timed(SIZES, times=2))
    sooner = theirs.assign(months=24 * (theirs.months / 24) ** 2)
    one, other = (fitted([ours, as_curves(rows)], **KEYS).model for rows in (theirs, sooner))
    for time in (4, 24):
        risks = [model.predict(PATIENT, horizon=time).outcome[0] for model in (one, other)]
        assert risks[0] == pytest.approx(risks[1], rel=0.04)


def test_short_curves_and_an_arm_without_events():
    ours, theirs = split(timed(SIZES, ends={"B": 9}))
    theirs = theirs.assign(outcome=theirs.outcome.mask(theirs.arm == "newer", "alive"))
    fit = fitted([ours, as_curves(theirs)], **KEYS)
    assert doubted(fit, "beyond_follow_up", ends={"newer": 8})
    assert fit.model.predict(PATIENT, horizon=8).outcome[2] < 0.005
    assert "Reconstructed curves gave" in Page(render(fit)["report.html"]).text


def test_scores_go_stale_when_a_curve_changes():
    (ours, theirs), plan = split(timed(SIZES)), options(**KEYS)
    summaries = summarize_studies(ours, plan, 5)[0]
    pooled = pool_studies([*summaries, as_curves(theirs)], [], plan)
    scores = validate(ours, [*pooled.models.values(), *pooled.held_out_models.values()], plan, 5)[0]
    again = pool_studies([*summaries, as_curves(theirs)], scores, plan)
    assert_allclose(effects(again), effects(fitted([ours, as_curves(theirs)], **KEYS)), atol=1e-9)
    sooner = theirs.assign(months=theirs.months.mask(theirs.months < 24, theirs.months / 2))
    with pytest.raises(tb.InputError, match="from other summaries, published"):
        pool_studies([*summaries, as_curves(sooner)], scores, plan)
