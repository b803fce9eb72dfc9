"""A binary outcome against one-stage fits, and the choice of control."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from develop_data import (
    centres,
    effect,
    fitted,
    network,
    options,
    pool_studies,
    summarize_studies,
    validate_models,
)
from notes import doubted, needs_a_trip, noted
from numpy.testing import assert_allclose
from scipy.special import expit

import trialbridge as tb

KEYS = {"covariates": ["x", "z"], "event": 1, "jobs": 1}


def events(risk):
    return lambda rng, d: 1 * (rng.random(len(d)) < risk(d))


def one_stage(table, interactions):
    """The log odds ratio, with an intercept for each centre, at the means weighted by p(1 − p)."""
    x, treated = table[["x", "z"]], (table.arm == "t") * 1.0
    for _ in range(1 + interactions):
        products = [x.mul(treated, axis=0)] if interactions else []
        z = np.column_stack([treated, x, *products, pd.get_dummies(table.study)])
        fit = sm.Logit(table.outcome.to_numpy(), z).fit(disp=0)
        x = x - np.average(x, 0, fit.predict() * (1 - fit.predict()))
    return fit.params[0], fit.bse[0]


@pytest.mark.parametrize("treated", [0.5, 0.75])
def test_many_small_centres_give_the_one_stage_fit_under_either_control(treated):
    table = centres(80, 300, events(lambda d: expit(d.x - 3.4)), treated)
    expected, se = one_stage(table, interactions=False)
    for control, sign in (("c", 1), ("t", -1)):
        fit = tb.develop(table, control=control, approaches=["IV", "hierarchical"], **KEYS)
        for source in fit.models:
            assert sign * effect(fit, source).estimate == pytest.approx(expected, abs=0.15 * se)


def test_the_control_is_immaterial_to_the_published_approaches_too():
    table = centres(20, 150, events(lambda d: expit(d.x - 3)), 0.75)
    keys = KEYS | {"approaches": ["IIa", "IIb", "hierarchical"]}
    one, other = (tb.develop(table, control=control, **keys) for control in "ct")
    for source in one.models:
        ours, theirs = effect(one, source), effect(other, source)
        assert ours.estimate == pytest.approx(-theirs.estimate, abs=0.1 * ours.se)


def test_one_trial_gives_its_maximum_likelihood_fit():
    table = centres(1, 2000, events(lambda d: expit(d.x - 1 + 0.7 * (d.arm == "t"))))
    expected, se = one_stage(table, interactions=True)
    found = effect(tb.develop(table, control="c", approaches=["IIa"], **KEYS), "IIa")
    assert found.estimate == pytest.approx(expected, abs=0.05 * se)
    assert found.se == pytest.approx(se, rel=0.01)


@pytest.mark.parametrize("missing", [False, True])
def test_the_control_changes_no_continuous_prediction_among_three_arms(missing):
    table = network(missing=missing)
    table["outcome"] += 0.8 * (table.study == "trial 1") * (table.arm == "new")
    wide = [
        fitted(table, control=control, approaches=["hierarchical"])
        .model.predict(table.head(20))
        .set_index(["patient", "treatment"])
        .sort_index()[["outcome", "outcome_low", "outcome_high"]]
        for control in ("usual", "new", "newer")
    ]
    for other in wide[1:]:
        assert_allclose(other, wide[0], atol=1e-4)


def test_the_control_changes_no_risk_among_three_arms():
    table = network(binary=True)
    risks = [
        fitted(table, control=control, event="yes", approaches=["hierarchical"])
        .model.predict(table.head(20))
        .sort_values(["patient", "treatment"])["outcome"]
        for control in ("usual", "newer")
    ]
    assert_allclose(*risks, atol=0.003)


@pytest.mark.parametrize("seed", range(12))
def test_newton_s_method_settles_on_a_handful_of_events(seed):
    table = centres(1, 200, events(lambda d: np.where(d.arm == "t", 0.002, 0.05)), seed=seed)
    fit = tb.develop(table, control="c", approaches=["hierarchical"], **KEYS)
    assert fit.conduct.settled
    assert -5 < effect(fit).estimate < 1


def test_a_vaccine_with_no_case_in_its_arm_is_found_to_work():
    table = centres(6, 400, events(lambda d: 0.04 * (d.arm == "c")))
    found = effect(tb.develop(table, control="c", approaches=["hierarchical"], **KEYS))
    cases = table.outcome.sum()
    assert found.estimate == pytest.approx(np.log(0.5 / (cases + 0.5)), abs=0.2)
    assert found.ci_high < -1


def test_pool_says_how_far_a_trip_moved_the_estimates_and_when_to_stop():
    table = centres(12, 200, events(lambda d: expit(d.x - 3)), 0.25)
    keys = {"control": "c", "registries": [], "variables": {}, "approaches": ["IIa"]}
    plan = options(**KEYS, **keys, min_cell=1)
    summaries = summarize_studies(table, plan, 1)[0]
    fits = [pool_studies(summaries, [], plan)]
    while needs_a_trip(fits[-1]):
        scores = validate_models(table, list(fits[-1].held_out_models.values()), plan, 1)[0]
        fits.append(pool_studies(summaries, scores, plan))
    assert 3 <= len(fits) <= 5
    assert doubted(fits[1], "unsettled").values["moved"] < 1
    assert len(fits[1].performance)
    assert noted(fits[-1], "settled")
    single = fitted(table, **KEYS, **keys, min_cell=1)
    assert_allclose(fits[-1].model.estimates, single.model.estimates, atol=1e-12)

    models = list(fits[0].held_out_models.values())
    with pytest.raises(tb.InputError, match="other patients than in the summary"):
        validate_models(table.iloc[1:], models, plan, 1)
