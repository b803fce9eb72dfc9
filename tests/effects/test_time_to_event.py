"""Survival curves in the target: against R, known truths, and awkward trials."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from notes import noted
from plans import assert_sites_equal_one_run
from time_cases import KEYS, followed, in_print
from transport_data import row, with_gaps

import trialbridge as tb
from trialbridge.effects.methods import METHODS
from trialbridge.simulation.outcomes.stress import SURVIVAL
from trialbridge.simulation.transport import score

R = json.loads((Path(__file__).parents[1] / "reference" / "survival.json").read_text())
QUICK = ["unweighted", "logistic", "tmle", "regression", "network"]
TARGET = followed("target", 600).assign(age=lambda rows: rows.age + 4)[["age", "sex"]]


def transport(trials, target=TARGET, **options):
    usual = {"control": "placebo", "covariates": ["age", "sex"], "methods": QUICK, "jobs": 1}
    return tb.transport(trials, target, **usual | KEYS | options)


def three(**keys):
    return pd.concat([followed(name, **keys) for name in "ABC"], ignore_index=True)


def of_r(case, target, method, **options):
    trial = pd.DataFrame(R["cases"][case]["trial"]).assign(study="A")
    keys = {"control": 0, "covariates": ["age", "male"], "methods": [method], "pooling": "common"}
    return transport(trial, pd.DataFrame(target)[["age", "male"]], **keys | options)


@pytest.mark.parametrize("case", R["cases"])
@pytest.mark.parametrize("method", ["unweighted", "logistic"])
def test_curves_ratios_and_restricted_means_are_those_of_survival(case, method):
    result = of_r(case, R["target"], method, as_published=method == "logistic")
    theirs, ratio = R["cases"][case][method], row(result.pooled, method)
    assert [np.log(ratio.estimate), ratio.se] == pytest.approx(
        [theirs["log_ratio"], theirs["se"]], abs=1e-6
    )
    curves = result.curves[(result.curves.method == method) & (result.curves.time > 0)]
    assert curves.survival.tolist() == pytest.approx(theirs["survival"], abs=1e-6)
    assert result.arms.se.tolist() == pytest.approx(theirs["survival_se"][11::12], abs=1e-6)
    assert result.restricted_means.estimate.tolist() == pytest.approx(theirs["rmst"], abs=1e-6)
    assert result.restricted_means.se.tolist() == pytest.approx(theirs["rmst_se"], abs=1e-6)


def test_tmle_in_a_trials_own_patients_is_near_risk_regression():
    result = of_r("exact", R["cases"]["exact"]["trial"], "tmle", scale="difference")
    ours, theirs = row(result.pooled), R["ate"]
    assert ours.estimate == pytest.approx(theirs["difference"], abs=theirs["se"] / 3)
    assert ours.se == pytest.approx(theirs["se"], rel=0.1)
    assert result.arms.estimate.tolist() == pytest.approx(theirs["risks"], abs=theirs["se"] / 3)


def true_risks():
    hazard = 0.04 * np.exp(0.04 * (TARGET.age.to_numpy() - 60) - np.array([[0], [0.4]]))
    return (1 - np.exp(-24 * hazard)).mean(axis=1)


def test_every_method_finds_the_targets_risks():
    result = transport(three(), methods=list(METHODS))
    assert set(result.pooled.method) == set(METHODS)
    moved = result.arms[result.arms.method != "unweighted"]
    truths = true_risks()[(moved.arm == "active").astype(int)]
    assert np.abs(moved.estimate - truths).max() < 0.05
    assert set(result.scales.scale) == {"hazard_ratio", "rmst_difference", "difference", "ratio"}
    curves = result.curves
    assert ((curves.ci_low <= curves.survival) & (curves.survival <= curves.ci_high)).all()
    assert (curves.groupby(["method", "arm"]).survival.diff().dropna() <= 0).all()


def test_the_unit_of_time_changes_nothing_but_the_unit():
    trials = with_gaps(three(n=150), "age")
    months = transport(trials, imputations=2)
    days = transport(trials.assign(time=trials.time * 30.4375), horizon=730.5, imputations=2)
    unit = np.where(months.scales.scale == "rmst_difference", 30.4375, 1)
    for column in ("estimate", "se", "ci_low", "ci_high"):
        np.testing.assert_allclose(days.scales[column], unit * months.scales[column], rtol=1e-6)
    np.testing.assert_allclose(days.medians.estimate, 30.4375 * months.medians.estimate, rtol=1e-6)
    np.testing.assert_allclose(days.curves.ci_low, months.curves.ci_low, rtol=1e-6)


def test_without_censoring_the_risks_are_shares():
    trial = followed(end=1e6)
    arms = transport(trial, methods="unweighted").arms
    shares = (trial.time <= 24).groupby(trial.arm).mean()
    assert arms.estimate.tolist() == pytest.approx(shares[arms.arm].tolist())


def test_an_arm_without_events_stays_in():
    trials = three(n=120, rate=0.01)
    trials.loc[trials.arm == "active", "outcome"] = 0
    result = transport(trials)
    ratios = result.scales[result.scales.scale.str.endswith("ratio")]
    assert len(ratios) == 2 * len(QUICK) and (ratios.trials == 3).all()
    assert ((ratios.ci_low > 0) & (ratios.ci_high < 0.7)).all()
    assert row(result.arms, arm="active").estimate < 0.01


def test_a_trial_without_events_stays_in():
    trials = three(n=120, rate=0.01)
    trials.loc[trials.study == "A", "outcome"] = 0
    result = transport(trials)
    assert (result.scales.trials == 3).all()
    assert result.restricted_means.estimate.between(20, 24).all()


def test_a_trial_that_ends_early_informs_only_the_hazard_ratio():
    long, short = followed("A"), followed("B", end=14)
    result, alone = transport([long, short]), transport(long)
    assert noted(result, "ends_early", "B")
    assert row(result.scales, scale="hazard_ratio").trials == 2
    for scale in ("difference", "rmst_difference"):
        assert row(result.scales, scale=scale).estimate == row(alone.scales, scale=scale).estimate


@pytest.mark.parametrize("kind", ["table", "survey"])
def test_other_kinds_of_target(kind):
    table = {"age": {"mean": TARGET.age.mean(), "sd": TARGET.age.std()}, "sex": {"M": 0.5}}
    survey = TARGET.assign(w=1 + np.arange(600) % 3, psu=np.arange(600) % 30)
    target = (
        tb.Target.from_summary(table, n=600)
        if kind == "table"
        else tb.Target(survey, weight="w", cluster="psu")
    )
    arms = transport(three(), target, methods=["regression", "network"]).arms
    assert np.abs(arms.estimate - true_risks()[(arms.arm == "active").astype(int)]).max() < 0.05


def test_a_published_trial_gives_the_same_by_curves_or_by_its_hazard_ratio():
    rival = followed("P", 800, arms=("placebo", "rival"))
    table, curves = in_print(rival)
    own = row(transport(rival, methods="unweighted").pooled, "unweighted")
    printed = table.assign(
        estimate=[None, own.estimate], se=[None, own.se], scale=[None, "hazard_ratio"]
    )
    for published in (tb.Published(table, curves=curves), tb.Published(printed)):
        result = transport(
            [three(), published], tb.Target.from_study("P"), methods=None, pooling="common"
        )
        ours = row(result.pooled, "network", treatment="rival")
        assert np.log(ours.estimate / own.estimate) == pytest.approx(0, abs=own.se / 4)
        assert ours.se == pytest.approx(own.se, rel=0.15)
        matched = row(result.contrasts, "entropy", treatment="active", comparator="rival")
        assert matched.ci_low < 1 < matched.ci_high


def test_censoring_by_prognosis_biases_only_kaplan_meier():
    scenario = next(one for one in SURVIVAL if "censoring by prognosis" in one.name)
    large = scenario.model_copy(update={"patients": 4000, "trials": 2, "target_size": 5000})
    ours = score(large, 0, 0, ["tmle"])["tmle"][0, 0]
    plain = score(large.model_copy(update={"as_published": True}), 0, 0, ["logistic"])
    assert abs(ours) < 0.07 and abs(plain["logistic"][0, 0]) > 0.15


def test_an_unanchored_comparison_is_refused_by_name():
    with pytest.raises(tb.InputError, match="unanchored comparison does not support a time_to"):
        transport(three(), unanchored=True)


def test_sites_give_what_one_run_does(tmp_path):
    trials, keys = with_gaps(three(n=300), "age"), KEYS | {"imputations": 2}
    keys |= {"control": "placebo", "covariates": ["age", "sex"], "transport": {"methods": QUICK}}
    keys |= {"variables": {"sex": {"levels": ["F", "M"]}}}
    assert_sites_equal_one_run(tmp_path, trials, TARGET, keys)
