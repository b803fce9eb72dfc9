"""Data that strain the statistics."""

import numpy as np
import pandas as pd
import pytest
from notes import doubted, noted
from pytest import approx
from transport_data import LEVELS, row, transport, trials_and_target, true_effect, with_gaps

import trialbridge as tb
from trialbridge.data import limits


@pytest.fixture
def data():
    return trials_and_target()


def studies(result, method="tmle"):
    return "".join(result.per_trial[result.per_trial.method == method].study)


def test_a_trial_that_lacks_a_common_category_is_left_out(data):
    trials, target = data
    result = transport(trials.query("study != 'B' or sex == 'F'"), target)
    assert (studies(result), studies(result, "unweighted")) == ("ACD", "ABCD")
    assert "sex=M" in doubted(result, "trials_left_out", "B").values["reason"]


def test_support_is_judged_by_arm_and_for_two_valued_numbers(data):
    trials, target = (d.assign(sex=np.where(d.sex == "M", 2, 1)) for d in data)
    men = trials.query("study == 'C' and arm == 'drug' and sex == 2")
    assert studies(transport(trials.drop(men.index[2:]), target)) == "ABD"
    assert studies(transport(trials.drop(men.index[3:]), target)) == "ABCD"


def test_no_trial_left_stops_with_the_way_out(data):
    with pytest.raises(tb.InputError, match=r"(?s)sex=M.*Restrict the target"):
        transport(data[0].query("sex == 'F'"), data[1])


def test_patients_in_a_category_that_the_target_lacks_are_excluded_and_counted(data):
    trials, target = data[0], data[1].query("region != 'east'")
    result = transport(trials, target)
    by_hand = transport(trials.query("region != 'east'"), target, variables=LEVELS)
    assert result.pooled.estimate.to_numpy() == approx(by_hand.pooled.estimate)
    excluded = len(trials.query("study == 'A' and region == 'east'"))
    assert noted(result, "outside_target", "A", excluded=excluded, categories=["region=east"])
    assert result.flow.query("study == 'A' and arm.isna()").n.tolist() == [160, 160 - excluded]


@pytest.mark.parametrize("as_published", [False, True])
def test_a_rare_missing_category_runs_with_its_share_noted(data, as_published):
    trials, target = data
    before = transport(trials, target, methods=None, as_published=as_published).pooled
    target.loc[:11, "region"] = "west"
    result = transport(trials, target, methods=None, as_published=as_published)
    assert noted(result, "thin_category", category="region=west").values["share"] == pytest.approx(
        0.03
    )
    assert result.pooled.estimate.to_numpy() == approx(before.estimate, abs=0.1)


def test_one_patient_in_a_category_does_not_break_the_variance(data):
    trials, target = data
    before = transport(trials, target).per_trial
    trials.loc[0, "region"] = target.loc[:3, "region"] = "west"
    assert transport(trials, target).per_trial.se.to_numpy() == approx(before.se, rel=0.25)


def test_a_target_beyond_the_trials_range_is_noted(data):
    trials, target = data[0].query("age < 55"), data[1]
    share = (target.age > trials.query("study == 'A'").groupby("arm").age.max().min()).mean()
    beyond = doubted(transport(trials, target), "beyond_range", covariate="age")
    assert beyond.values["shares"]["A"] == round(share, 2)


def test_one_dominant_weight_is_noted(data):
    trials, target = data
    trials.loc[trials.study == "A", "age"] -= 17
    trials.loc[0, "age"] = 62
    result = transport(trials, target)
    assert noted(result, "small_effective_size", "A")
    assert row(result.per_trial, study="A").pooling_weight < 0.05


def test_an_overwhelming_weight_leaves_the_variance_in_proportion(data):
    trials, target = data
    trials.loc[trials.study == "A", "age"] = np.random.default_rng(0).normal(19, 0.7, 160)
    trials.loc[trials.query("study == 'A'").groupby("arm").head(1).index, "age"] = [45, 47]
    result = transport(trials, target.assign(age=target.age.clip(lower=19) - 5))
    assert noted(result, "small_effective_size", heaviest=1)
    assert row(result.per_trial, study="A").se < 5 * trials.outcome.std()


def test_a_far_extrapolation_earns_little_weight_whatever_its_effective_size(data):
    trials, target = data
    trials.loc[trials.study == "A", "age"] = np.tile([39, 40, 41, 42], 40)
    found = row(transport(trials, target).per_trial, study="A")
    assert found.ess > 60
    assert found.pooling_weight < 0.02


def test_no_overlap_is_never_a_number(data):
    trials, target = data
    trials.loc[trials.study == "A", "age"] -= 100
    result = transport(trials, target, methods=None)
    assert set(result.per_trial.query("study == 'A'").method) == {"unweighted"}
    assert "do not overlap" in reason(result, "A", "bart")
    assert "no weights can reach" in reason(result, "A", "entropy")


def test_a_trial_too_small_for_a_method_is_left_out_of_it(data):
    trials, target = data
    small = trials.query("study == 'A'").groupby("arm").head(8)
    both = pd.concat([small, trials.query("study != 'A'")])
    result = transport(both, target, covariates=["age"], methods=["tmle", "bart"])
    assert (studies(result), studies(result, "bart")) == ("ABCD", "BCD")
    assert "fewer than 10" in reason(result, "A", "bart")


def test_an_arm_with_one_outcome_and_a_study_without_the_control(data):
    trials, target = data
    trials.loc[trials.query("study == 'A' and arm == 'drug'").index[1:], "outcome"] = np.nan
    result = transport(trials.query("study != 'B' or arm == 'drug'"), target)
    assert studies(result) == studies(result, "unweighted") == "CD"
    assert "with an outcome" in reason(result, "A")
    assert noted(result, "nothing_to_compare", "B")


def test_one_trial_needs_no_pooling(data):
    result = transport(data[0].query("study == 'A'"), data[1])
    columns = ["estimate", "se", "ci_low", "ci_high"]
    assert result.pooled[columns].equals(result.per_trial[columns])
    assert result.pooled.tau2.isna().all()
    assert noted(result, "one_trial")


def test_two_trials_show_the_common_effect_beside(data):
    result = transport(data[0].query("study < 'C'"), data[1])
    assert noted(result, "two_trials").values["common"][0] == row(result.common_effect).estimate
    assert (result.pooled.pi_low < result.pooled.ci_low).all()
    assert result.pooled.tau2.notna().all()


def test_a_constant_outcome_is_no_result(data):
    trials, target = data
    trials.loc[trials.study == "A", "outcome"] = 1.0
    result = transport(trials, target)
    assert studies(result) == "BCD"
    assert "does not vary" in reason(result, "A")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["tlme"]}, "Did you mean 'tmle'"),
        ({"primary": "bart"}, "not among the methods"),
        ({"scale": "ratio"}, "does not suit a continuous outcome"),
        ({"method": ["tmle"]}, "Did you mean 'methods'"),
        ({"level": 95}, "level"),
    ],
)
def test_bad_options_are_named(data, options, message):
    with pytest.raises(tb.InputError, match=message):
        transport(*data, **options)


def test_men_whose_sex_is_missing_do_not_pass_for_a_target_of_women():
    trials, target = trials_and_target(n=1000)
    trials["outcome"] += 3 * ((trials.arm == "drug") & (trials.sex == "M"))
    women = target.query("sex == 'F'")
    result = transport(with_gaps(trials, "sex", 0.25), women, methods=["tmle"], imputations=3)
    assert row(result.pooled).estimate == approx(true_effect(women).mean(), abs=0.15)
    assert (trials.sex[result.weights.patient] == "M").mean() < 0.1


def test_a_covariate_that_one_arm_lacks_stops(data):
    trials, target = data
    trials.loc[(trials.study == "B") & (trials.arm == "drug"), "age"] = np.nan
    with pytest.raises(tb.InputError, match="'B' has 'age' for hardly anyone in arm 'drug'"):
        transport(trials, target)


@pytest.mark.parametrize(("name", "message"), [("STUDYID", "rename.study"), ("X", "'A', 'B'")])
def test_the_key_study_never_merges_trials(data, name, message):
    trials = data[0].rename(columns={"study": name}) if name == "STUDYID" else data[0]
    with pytest.raises(tb.InputError, match=message):
        transport(tb.Data(trials, study=name), data[1])


def test_weak_modification_is_extrapolated_whichever_learner_wins():
    """Ten modifiers, each too weak to see, lie along a gap that no weights can close."""
    rng, names, errors = np.random.default_rng(0), list("abcdefghij"), []
    for _ in range(12):
        x, target = (pd.DataFrame(rng.normal(m, 1, (400, 10)), columns=names) for m in (-0.9, 0))
        treated = np.arange(400) % 2
        outcome = treated * 0.05 * x.sum(axis=1) + rng.normal(size=400)
        trial = x.assign(study="A", arm=np.where(treated, "drug", "placebo"), outcome=outcome)
        found = row(transport(trial, target, covariates=names, methods=["tmle"]).pooled)
        errors.append(found.estimate / found.se)
    assert abs(np.mean(errors)) < 0.6


def reason(result, study, method="tmle"):
    """Why that study was left out, by its note."""
    notes = [n for n in result.coded_notes if n.code == "trials_left_out" and study in n.studies]
    return next(note.values["reason"] for note in notes if method in note.values["methods"])


@pytest.mark.parametrize(
    ("limit", "size", "cause"), [("TRIAL_PATIENTS", 40, "patients"), ("TRIAL_VALUES", 80, "values")]
)
def test_a_trial_too_large_to_hold_is_refused(monkeypatch, limit, size, cause):
    rows = pd.DataFrame(
        np.random.default_rng(0).normal(size=(40, 3)), columns=["a", "b", "outcome"]
    )
    trial = rows.assign(study="T", arm=np.arange(40) % 2)
    given = {"control": 0, "covariates": ["a", "b"], "methods": ["unweighted"]}
    monkeypatch.setattr(limits, limit, size)
    assert tb.transport(trial, rows[["a", "b"]] / 2, **given).pooled.trials.tolist() == [1]
    monkeypatch.setattr(limits, limit, size - 1)
    with pytest.raises(tb.InputError, match=f"'T' has {size} {cause}.*over the limit"):
        tb.transport(trial, rows[["a", "b"]] / 2, **given)
