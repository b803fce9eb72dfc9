"""What the answer, the doubts and the methods say is what ran."""

import re

import numpy as np
import pandas as pd
import pytest
from notes import doubted, noted
from pytest import approx
from report_pages import Page, assert_shows, render
from transport_data import row, transport, trials_and_target

import trialbridge as tb
from trialbridge.report.numbers import interval
from trialbridge.report.transport.methods.paragraphs import methods


def words(result):
    return " ".join(block for block in methods(result) if isinstance(block, str))


@pytest.fixture(scope="module")
def two_left_out():
    """B has no men, and C no control."""
    trials, target = trials_and_target(k=5)
    trials = trials.query("(study != 'B' or sex == 'F') and (study != 'C' or arm == 'drug')")
    return trials, target, transport(trials, target)


def test_the_counts_are_those_of_the_answer(two_left_out):
    result = two_left_out[2]
    assert row(result.pooled).trials == 3
    assert "rests on 480 patients in 3 trials. Another 2 trials could not" in words(result)
    assert "a sample of 400 people" in words(result)
    assert "from 3 trials and 480 patients" in dict(result.first_screen.estimand)["Treatments"]


def test_the_trials_own_effect_is_from_the_same_trials(two_left_out):
    trials, target, result = two_left_out
    same = row(transport(trials.query("study in ['A', 'D', 'E']"), target).pooled, "unweighted")
    assert_shows(
        result.answers[0].split("own patients")[1], same.estimate, same.ci_low, same.ci_high
    )


def test_a_trial_without_the_control_is_left_out_in_every_table(two_left_out):
    result = two_left_out[2]
    assert "lacks the control" in row(result.left_out, study="C").reason
    last = result.flow[result.flow.arm.isna()].groupby("study").n.last()
    assert last.drop("Target").to_dict() == {"A": 160, "B": 0, "C": 0, "D": 160, "E": 160}
    people = Page(render(result)["report.html"]).table("Baseline")[1]
    assert people[3] == "80"


def test_a_subgroup_its_exclusions_and_the_cut_points_are_told():
    trials, target = trials_and_target()
    men = tb.Target(target, subgroup={"sex": "M"})
    result = transport(trials, men, variables={"age": {"bands": [42.5, 50]}})
    women, n = (trials.sex == "F").sum(), (target.sex == "M").sum()
    assert f"less the {women} in categories" in result.answers[0]
    assert doubted(result, "many_excluded", patients=len(trials), excluded=women, left_out=0)
    for part in (f"of {n} people", "where sex is", "cut at 42.5, 50", "left out each trial"):
        assert part in words(result)


def test_exclusion_for_support_is_given_as_the_reason():
    trials, target = trials_and_target()
    trials.loc[trials.query("study == 'A' and arm == 'drug'").index[1:], "sex"] = "F"
    result = transport(trials, target.query("sex == 'M'"))
    assert row(result.left_out).reason.endswith("in the target's categories")


def test_one_trial_is_no_meta_analysis():
    text = words(transport(*trials_and_target(k=1)))
    for absent in ("meta-analysis", "prior", "left out each", "excluded"):
        assert absent not in text


def test_an_unweighted_analysis_does_not_claim_the_target():
    result = transport(*trials_and_target(), methods=["unweighted"])
    assert "target" not in result.answers[0] + words(result)
    text = Page(render(result)["report.html"]).text
    for claim in ("Effect in the target", "mean in the target", "in a target", "For the target"):
        assert claim not in text


@pytest.mark.parametrize(
    ("binary", "priors", "stated"),
    [
        (False, {}, 0.25),
        (False, {"effects": 0.5}, 0.5),
        (True, {}, 0.3),
        (True, {"effects": 0.5}, 0.907),
    ],
)
def test_the_stated_prior_is_the_one_that_was_used(binary, priors, stated):
    """Two copies of one trial leave τ to the prior, so the interval gives its scale away."""
    trials, target = trials_and_target(k=1, n=3000, binary=binary)
    copy = trials.assign(study="B", age=np.random.default_rng(0).normal(45, 10, len(trials)))
    both = pd.concat([trials, copy], ignore_index=True)
    options = {"event": "yes", "scale": "odds_ratio"} if binary else {}
    result = transport(both, target, methods=["unweighted"], priors=priors, **options)
    assert float(re.search(r"a scale of ([\d.]+\d)", words(result))[1]) == stated

    scale = stated * (1 if binary else np.sqrt(trials.groupby("arm").outcome.var().mean()))
    v, tau = result.per_trial.se[0] ** 2, np.linspace(0, 2000 * scale, 2_000_001)[1:]
    density = (1 + (tau / scale) ** 2 / 3) ** -2 / np.sqrt(v + tau**2)
    assert result.pooled.se[0] ** 2 == approx(density @ (v + tau**2) / density.sum() / 2, rel=0.02)


@pytest.mark.parametrize("pooling", ["common", "hartung_knapp"])
def test_another_pooling_is_the_one_that_the_default_shows_beside(pooling):
    data = trials_and_target(k=3)
    chosen, usual = transport(*data, pooling=pooling), transport(*data)
    beside = usual.common_effect if pooling == "common" else usual.hartung_knapp
    pd.testing.assert_frame_equal(chosen.pooled[list(beside)], beside)
    assert "half-t" not in words(chosen)
    assert ("common effect" in words(chosen)) == (pooling == "common")
    with pytest.raises(tb.InputError, match="priors needs"):
        transport(*data, pooling=pooling, priors={"effects": 1})


def test_heterogeneity_in_the_priors_tail_is_a_doubt():
    trials, target = trials_and_target(k=3)
    assert not doubted(transport(trials, target), "beyond_prior")
    trials["outcome"] += 5 * ((trials.study == "A") & (trials.arm == "drug"))
    result = transport(trials, target)
    assert doubted(
        result,
        "beyond_prior",
        hartung_knapp=list(row(result.hartung_knapp)[["estimate", "ci_low", "ci_high"]]),
    )


def test_missing_outcomes_are_told_by_arm_and_only_for_trials_in_the_estimate():
    trials, target = trials_and_target(k=2, n=200)
    place = trials.groupby(["study", "arm"]).cumcount()
    gaps = (trials.study == "A") & (place < np.where(trials.arm == "drug", 45, 18))
    trials["outcome"] = trials.outcome.mask(gaps)
    assert doubted(transport(trials, target), "missing_outcomes").values["shares"]["A"] == [
        0.45,
        "drug",
        0.18,
        "placebo",
    ]
    trials.loc[trials.study == "A", "sex"] = "F"
    assert not noted(transport(trials, target), "missing_outcomes")


def test_a_small_trial_that_is_left_out_is_no_doubt_and_tells_no_outcome():
    trials, target = trials_and_target()
    small = trials.query("study == 'A'").groupby("arm").head(4)
    result = transport(pd.concat([small, trials.query("study != 'A'")]), target)
    assert noted(result, "trials_left_out", "A", scope="all")
    assert not doubted(result, "trials_left_out")
    assert "A" not in {*result.per_trial.study, *result.transport_check.study}


def test_the_measured_modifiers_do_not_depend_on_the_learners():
    trials, target = trials_and_target(k=1)
    trials["outcome"] = np.random.default_rng(5).normal(size=len(trials))
    tmle, logistic = (transport(trials, target, methods=[name]) for name in ("tmle", "logistic"))
    assert tmle.modifiers.modification.to_numpy() == approx(logistic.modifiers.modification)
    assert tmle.modifiers["shift"].abs().max() > 1e-3


def test_a_declared_range_bounds_every_limit():
    trials, target = trials_and_target(k=2, n=40)
    shift = np.where(trials.study == "A", 9, -9) * np.where(trials.arm == "drug", 1, -1)
    trials["outcome"] = (
        (trials.outcome + shift).clip(-5, 5) + 5 - 0.1 * np.sign(shift) * (trials.index % 3)
    )
    options = {"covariates": ["age"], "variables": {"outcome": {"min": 0, "max": 10}}}
    result = transport(trials, target, **options)
    assert result.pooled[["pi_low", "pi_high"]].abs().to_numpy().max() == 10
    assert result.arms[["estimate", "pi_low", "pi_high"]].stack().between(0, 10).all()


@pytest.mark.parametrize(
    ("values", "places", "expected"),
    [
        ((4.2, 0.04, 90.0), 1, "4.2 (0.040 to 90.0)"),
        ((2.3, 1.03, 5.1), 1, "2.3 (1.03 to 5.1)"),
        ((0.5, 0.25, 0.998), 2, "0.50 (0.25 to 0.998)"),
        ((18.0, 1.4, 250.0), 0, "18 (1.4 to 250)"),
        ((-0.3, -0.6, -0.002), 2, "−0.30 (−0.60 to −0.002)"),
        ((0.001, -0.6, 0.6), 2, "0.00 (−0.60 to 0.60)"),
    ],
)
def test_no_limit_reads_as_no_effect_or_as_zero(values, places, expected):
    assert interval(*values, places) == expected
