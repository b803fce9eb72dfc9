import numpy as np
import pytest
import statsmodels.formula.api as smf
from notes import doubted, noted
from pytest import approx
from transport_data import row, transport, trials_and_target


@pytest.fixture(scope="module")
def analysed():
    trials, target = trials_and_target(n=400)
    return trials, target, transport(trials, target)


def test_leaving_a_trial_out_is_the_analysis_without_it(analysed):
    trials, target, result = analysed
    without = row(transport(trials.query("study != 'C'"), target).pooled)
    found = row(result.leave_one_out, left_out="C")
    assert (found.estimate, found.ci_low) == approx((without.estimate, without.ci_low))


def test_capped_weights(analysed):
    trials, target, _ = analysed
    result = transport(trials.query("study == 'A'"), target)
    weights = result.weights.query("method == 'logistic'").set_index("patient").weight
    rows = trials.loc[weights.index].assign(w=weights.clip(upper=weights.quantile(0.95)))
    expected = -smf.wls("outcome ~ arm", rows, weights=rows.w).fit().params.iloc[1]
    assert row(result.capped_weights, "logistic", percentile=95).estimate == approx(expected)


def test_the_tipping_point_and_the_measured_modifiers(analysed):
    _, target, result = analysed
    assert row(result.tipping_point)["shift"] == approx(row(result.pooled).ci_low)
    age = row(result.modifiers, term="age")
    assert age.modification == approx(0.1 * target.age.std(), rel=0.15)
    moved = row(result.pooled).estimate - row(result.pooled, "unweighted").estimate
    assert age["shift"] + row(result.modifiers, term="sex=M")["shift"] == approx(moved, abs=0.12)


def test_each_trial_is_predicted_from_the_other_at_its_own_case_mix(analysed):
    trials, target, _ = analysed
    a, b = (trials[trials.study == name] for name in "AB")
    check = transport(trials.query("study < 'C'"), target).transport_check.set_index("study")
    line = smf.ols("outcome ~ arm * (age + sex + region)", a).fit().predict
    expected = np.mean(line(b.assign(arm="drug")) - line(b.assign(arm="placebo")))
    means = b.groupby("arm").outcome.mean()
    assert check.predicted["B"] == approx(expected)
    assert check.found["B"] == approx(means["drug"] - means["placebo"])


def test_a_trial_that_the_others_cannot_predict_is_a_doubt(analysed):
    trials, target, result = analysed
    assert not noted(result, "failed_transport_check")
    odd = trials.assign(
        outcome=trials.outcome + 2 * ((trials.study == "D") & (trials.arm == "drug"))
    )
    result = transport(odd, target)
    assert doubted(result, "failed_transport_check").studies == ["D"]
    assert doubted(result, "heterogeneity")
