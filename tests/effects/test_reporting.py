"""Subgroups, modifiers, absolute risks, and what the weights did."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from notes import doubted, noted
from plans import assert_sites_equal_one_run
from pytest import approx
from time_cases import KEYS, followed
from transport_data import COVARIATES, LEVELS, QUICK, row, transport, trials_and_target, true_effect

import trialbridge as tb

WITH_NETWORK = [*QUICK, "network"]


@pytest.fixture(scope="module")
def large():
    """The north is older, so a subgroup's effect needs its own ages."""
    trials, target = trials_and_target(k=3, n=1500, target=3000)
    return trials, target.assign(age=target.age + 8 * (target.region == "north"))


@pytest.mark.parametrize("primary", ["tmle", "network"])
def test_each_subgroup_has_the_effect_of_its_own_people(large, primary):
    trials, target = large
    keys = {"methods": primary, "subgroups": ["sex", "region"], "pooling": "common"}
    table = transport(trials, target, **keys).subgroups
    assert len(table) == 5 and set(table.method) == {primary}
    for one in table.itertuples():
        people = target[target[one.covariate] == one.level]
        assert one.estimate == approx(true_effect(people).mean(), abs=3 * one.se)
        assert one.share == approx(len(people) / len(target)) and one.se < 0.16


def test_a_subgroup_is_the_analysis_of_that_part_of_the_target():
    trials, target = trials_and_target()
    ours = row(transport(trials, target, subgroups="sex").subgroups, level="M")
    alone = row(transport(trials, target[target.sex == "M"]).pooled)
    assert [ours.estimate, ours.ci_low] == approx([alone.estimate, alone.ci_low])


def test_a_baseline_tables_subgroups_come_from_the_network():
    trials, _ = trials_and_target()
    table = tb.Target.from_summary({"age": {"mean": 50, "sd": 10}, "sex": {"M": 0.5}}, n=500)
    keys = {"covariates": ["age", "sex"], "subgroups": "sex"}
    result = transport(trials, table, methods=None, **keys)
    assert result.subgroups.estimate.tolist() == approx([2, 3], abs=0.3)
    assert noted(transport(trials, table, methods="regression", **keys), "no_subgroup")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"subgroups": "age"}, "variables.age.bands"),
        ({"subgroups": "sex", "modifiers": "age"}, "not among the modifiers"),
        ({"baseline_risk": 0.2}, "needs a binary outcome"),
    ],
)
def test_what_cannot_be_reported_stops(keys, cause):
    with pytest.raises(tb.InputError, match=cause):
        transport(*trials_and_target(k=1), **keys)


def test_sites_give_the_same_subgroups(tmp_path):
    keys = {"control": "placebo", "covariates": COVARIATES, "variables": LEVELS}
    keys["transport"] = {"methods": ["tmle"], "subgroups": ["sex"]}
    assert_sites_equal_one_run(tmp_path, *trials_and_target(k=2), keys)


def test_modifiers_are_the_interactions_of_least_squares(large):
    trial = large[0][large[0].study == "A"]
    table = transport(trial, large[1], methods=["unweighted", "network"]).modifier_effects
    fit = smf.ols(
        "outcome ~ drug * (age + sex + region)", trial.assign(drug=1 * (trial.arm == "drug"))
    ).fit(cov_type="HC3")
    for term, theirs in {
        "age": "age",
        "sex=M": "sex[T.M]",
        "region=south": "region[T.south]",
    }.items():
        ours, b, se = (
            row(table, "unweighted", term=term),
            fit.params[f"drug:{theirs}"],
            fit.bse[f"drug:{theirs}"],
        )
        assert [ours.estimate, ours.se] == approx([b, se], rel=1e-3)
        assert row(table, "network", term=term).estimate == approx(b, abs=se)


def test_the_weights_frames_follow_from_the_weights():
    trials, target = trials_and_target(binary=True)
    result = transport(trials, target, event="yes")
    own = result.weights.query("study == 'A' and method == 'logistic'")
    patients = trials.loc[own.patient]
    drug = row(result.effective_sizes, "logistic", study="A", arm="drug")
    treated = own.weight[own.arm == "drug"]
    assert drug.ess == approx(treated.sum() ** 2 / (treated**2).sum())
    assert (drug.n, drug.events) == (
        80,
        ((patients.arm == "drug") & (patients.outcome == "yes")).sum(),
    )
    age = row(result.weighted_means, "logistic", study="A", term="age")
    means = [patients.age.mean(), np.average(patients.age, weights=own.weight), target.age.mean()]
    assert [age.before, age.after, age.target] == approx(means)
    bins = result.weight_bins.query("study == 'A' and method == 'logistic'")
    assert bins.n.tolist() == np.histogram(own.weight, [*bins.low, np.inf])[0].tolist()
    assert result.weight_bins.n.min() >= 5


def test_the_number_needed_to_treat_is_one_over_the_difference():
    result = transport(*trials_and_target(binary=True), event="yes")
    ours, effect = row(result.absolute_risks), row(result.pooled)
    assert [ours.nnt, ours.nnt_low, ours.nnt_high] == approx(
        1 / effect[["estimate", "ci_high", "ci_low"]].to_numpy(float)
    )
    assert ours.risk == approx(row(result.arms, arm="drug").estimate)


def test_a_known_baseline_anchors_the_risks():
    data, keys = trials_and_target(binary=True), {"event": "yes", "methods": WITH_NETWORK}
    result = transport(*data, baseline_risk=0.02, **keys)
    assert result.primary == "network" and noted(result, "network_heads", reason="baseline_risk")
    control = row(result.arms, "network", arm="placebo")
    assert [control.estimate, control.se] == approx([0.02, 0], abs=1e-7)
    for method in ("tmle", "network"):
        ratio, ours = (
            row(result.scales, method, scale="odds_ratio"),
            row(result.absolute_risks, method),
        )
        assert ours.risk / (1 - ours.risk) == approx(ratio.estimate * 0.02 / 0.98)
    assert row(result.pooled, "network").estimate == approx(ours.difference)
    assert 0 < ours.ci_low < ours.difference < ours.ci_high < 0.1


def test_a_known_baseline_anchors_the_networks_curve():
    trials = pd.concat([followed(name) for name in "AB"])
    keys = KEYS | {"covariates": ["age", "sex"], "methods": ["tmle", "network"], "subgroups": "sex"}
    result = transport(trials, trials, baseline_risk=0.1, **keys)
    assert row(result.curves, "network", arm="placebo", time=24).survival == approx(0.9)
    assert row(result.absolute_risks).risk == approx(1 - 0.9 ** row(result.pooled).estimate)
    assert result.subgroups.estimate.between(0.5, 0.95).tolist() == [True, True]


def test_poor_overlap_stays_a_doubt_if_no_trial_of_the_network_fills_it():
    trial, target = trials_and_target(k=1)
    result = transport(trial, target.assign(age=target.age + 22), methods=["tmle", "network"])
    assert result.primary == "network" and doubted(result, "poor_overlap")
