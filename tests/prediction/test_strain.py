"""Dropout, skew, unequal arms and absurd scales, against known truths."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from develop_data import centres, effect, fitted, network
from notes import noted
from scipy.special import expit

import trialbridge as tb
from trialbridge.core.errors import FitError
from trialbridge.pooling.estimates import Heterogeneity, StudyEstimate
from trialbridge.pooling.multivariate import pool_network
from trialbridge.simulation import prediction_stress as stress

KEYS = {"control": "c", "covariates": ["x", "z"], "approaches": ["hierarchical"], "jobs": 1}


def lose(table, chance, seed=0):
    rng = np.random.default_rng(seed)
    return table.assign(outcome=table.outcome.mask(rng.random(len(table)) < chance))


def curved():
    whole = centres(4, 3000, lambda rng, d: rng.normal(np.exp(d.x)))
    return whole, lose(whole, (whole.arm == "t") * expit(2.2 * whole.x - 3.5))


def bowl():
    whole = centres(4, 3000, lambda rng, d: 1 * (rng.random(len(d)) < expit(0.8 * d.x**2 - 1.5)))
    return whole, lose(whole, (whole.arm == "t") * expit(whole.x**2 - 2))


@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize(("case", "keys"), [(curved, {}), (bowl, {"event": 1})])
def test_dropout_gives_the_effect_of_the_whole_trials(case, keys, gaps):
    whole, table = case()
    table["x"] = table.x.mask(np.random.default_rng(1).random(len(table)) < gaps)
    expected = effect(tb.develop(whole, **KEYS, **keys))
    ours, complete_rows = (
        effect(tb.develop(table, **KEYS, **keys, imputations=3, as_published=published))
        for published in (False, True)
    )
    bias = abs(complete_rows.estimate - expected.estimate)
    assert bias > 0.15
    assert abs(ours.estimate - expected.estimate) < bias / 4


def test_the_error_of_predicting_missing_outcomes_is_counted():
    """Half of one arm is lost at random, which leaves a regression on the rest nothing to gain."""
    whole = centres(1, 4000, lambda rng, d: rng.normal(d.x))
    table = lose(whole, 0.5 * (whole.arm == "t"))
    found = effect(tb.develop(table, **KEYS | {"approaches": ["IIa"]}), "IIa")
    ols = smf.ols("outcome ~ arm * (center(x) + center(z))", table).fit()
    assert found.se == pytest.approx(ols.bse["arm[T.t]"], rel=0.02)
    assert found.estimate == pytest.approx(ols.params["arm[T.t]"], abs=0.2 * found.se)


def test_a_very_large_study_is_corrected_from_a_sample():
    whole = centres(1, 70_000, lambda rng, d: rng.normal(d.x**2))
    table = lose(whole, (whole.arm == "t") * expit(whole.x**2 - 2))
    assert effect(tb.develop(table, **KEYS)).estimate == pytest.approx(0, abs=0.04)


@pytest.mark.parametrize("gaps", [False, True])
def test_the_average_patient_includes_those_who_dropped_out(gaps):
    whole = centres(2, 4000, lambda rng, d: rng.normal((d.arm == "t") * 2 * d.x, 0.3))
    table = whole.assign(z=whole.z.mask(gaps & (whole.index % 5 < 3)))
    fit = tb.develop(lose(table, expit(2 * whole.x)), **KEYS, imputations=2)
    # Among those who stayed, it is -1.2.
    assert effect(fit).estimate == pytest.approx(2 * whole.x.mean(), abs=0.06)


def test_unequal_variances_give_welch_s_error_and_each_arm_s_limits():
    table = centres(1, 2000, lambda rng, d: rng.normal(0, np.where(d.arm == "c", 3, 1)), 0.75)
    fit = tb.develop(table, **KEYS)
    welch = np.sqrt((table.groupby("arm").outcome.sem() ** 2).sum())
    assert effect(fit, "hierarchical, tau = 0").se == pytest.approx(welch, rel=0.02)
    rows = fit.model.predict(table).set_index(["patient", "treatment"])
    own = rows.loc[list(zip(table.index, table.arm, strict=True))].set_index(table.index)
    inside = table.outcome.between(own.outcome_low, own.outcome_high)
    assert inside.groupby(table.arm).mean().between(0.93, 0.995).all()


def test_skewed_small_trials_are_not_weighted_by_their_own_errors():
    table = centres(150, 24, lambda rng, d: rng.lognormal(size=len(d)) * (1 + (d.arm == "t")))
    fit = tb.develop(table, **KEYS | {"approaches": ["IIa", "hierarchical"]})
    ols = smf.ols("outcome ~ arm + x + z", table).fit()
    expected, se = ols.params["arm[T.t]"], ols.bse["arm[T.t]"]
    assert effect(fit).estimate == pytest.approx(expected, abs=se)
    assert effect(fit, "IIa").estimate < expected - 3 * se


@pytest.mark.parametrize("size", [1e6, 1e12, 1e40])
@pytest.mark.parametrize("column", ["outcome", "age"])
def test_a_wild_scale_gives_a_result_or_a_message(column, size):
    variables = {"sex": {"levels": ["F", "M"]}, column: {"min": -1e60, "max": 1e60}}
    for rows in ("index == 3", "study == 'trial 1'"):
        table = network()
        table.loc[table.eval(rows), column] *= size
        try:
            fit = fitted(table, variables=variables, heterogeneity="full", registry_weights=0.5)
        except tb.InputError as error:
            assert "units" in str(error) or column in str(error)
        else:
            assert np.isfinite(fit.model.predict(network())["effect_high"]).all()


def test_pooling_that_rounding_defeats_says_why():
    studies = [StudyEstimate(np.array([y]), np.array([[1e-30]]), np.eye(1)) for y in (0.0, 1.0)]
    with pytest.raises(FitError, match="same units"):
        pool_network(studies, Heterogeneity(np.ones(1), np.ones((2, 1, 1)), np.array([0])))


def test_the_stress_study_scores_what_develop_reports():
    strain = replace(stress.STRAINS[0], trials=3, patients=200)
    studies, truth = stress.draw(strain, stress.stream(0, "develop", strain.name, 0))
    frames = [
        {"study": s.name, "arm": s.arms[a], "outcome": y, "x1": x[0], "x2": x[1]}
        for s in studies
        for a, x, y in zip(s.arm, s.x, s.y, strict=True)
    ]
    fit = tb.develop(pd.DataFrame(frames), control="control", covariates=["x1", "x2"], jobs=1)
    bias, _, _, width, *_ = stress.score(strain, 0, 0, [stress.METHOD])[stress.METHOD][0]
    row = effect(fit)
    assert (bias, width) == pytest.approx((row.estimate - truth, row.ci_high - row.ci_low))
    assert noted(fit, "dropout_modelled")
