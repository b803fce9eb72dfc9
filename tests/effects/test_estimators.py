"""Each estimator against its formula, computed another way."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from notes import noted
from pytest import approx
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from transport_data import row, transport, trials_and_target, true_effect, with_gaps

import trialbridge as tb
from trialbridge.data.options import PUBLISHED
from trialbridge.effects.comparison import Setup, TargetView, compare
from trialbridge.effects.estimators import outcome_model, regression, tmle
from trialbridge.effects.estimators.outcomes import Outcomes
from trialbridge.effects.methods import METHODS
from trialbridge.effects.weights.selection import by_logistic
from trialbridge.outcomes.binary import Binary
from trialbridge.outcomes.continuous import Continuous


@pytest.fixture(scope="module")
def everything():
    trials, target = trials_and_target(n=300)
    return trials, target, transport(trials, target, methods=None)


@pytest.mark.parametrize("method", [name for name in METHODS if name not in ("unweighted", "bart")])
def test_every_method_finds_the_targets_effect(everything, method):
    _, target, result = everything
    found = row(result.pooled, method)
    assert found.ci_low < true_effect(target).mean() < found.ci_high
    assert found.estimate > row(result.pooled, "unweighted").ci_high
    assert found.se < 0.25


def test_bart_moves_most_of_the_way_and_says_that_it_shrinks(everything):
    _, target, result = everything
    own, truth = row(result.pooled, "unweighted").estimate, true_effect(target).mean()
    assert 0.6 < (row(result.pooled, "bart").estimate - own) / (truth - own) < 1.1
    assert noted(result, "shrunk_modification", method="BART")


def test_frames_fit_together(everything):
    result = everything[2]
    for method in METHODS.keys() - {"network"}:
        trials = result.per_trial[result.per_trial.method == method]
        control, drug = (row(result.arms, method, arm=arm).estimate for arm in ("placebo", "drug"))
        pooled = row(result.pooled, method).estimate
        assert trials.pooling_weight @ trials.estimate == approx(pooled)
        assert drug - control == approx(pooled)
    assert result.primary == "tmle"
    assert "weights" not in result.tables
    assert f"{row(result.pooled).estimate:.2f}" in repr(result)


def test_balance_and_effective_size_follow_from_the_weights(everything):
    trials, target, result = everything
    weights = result.weights.query("study == 'B' and method == 'gbm'").set_index("patient").weight
    patients, men = trials.loc[weights.index], (target.sex == "M").mean()
    age = (np.average(patients.age, weights=weights) - target.age.mean()) / target.age.std()
    sex = (np.average(patients.sex == "M", weights=weights) - men) / np.sqrt(men * (1 - men))
    assert row(result.balance, "gbm", study="B", term="age").smd == approx(age)
    assert row(result.balance, "gbm", study="B", term="sex=M").smd == approx(sex)
    ess = weights.sum() ** 2 / (weights**2).sum()
    assert row(result.per_trial, "gbm", study="B").ess == approx(ess)
    assert result.balance.query("method == 'entropy'").smd.abs().max() < 1e-7


def test_regression_is_weighted_least_squares_with_hc3_and_the_targets_error(monkeypatch):
    monkeypatch.setattr(regression, "GOOD_BALANCE", np.inf)  # No squares.
    trials, target = trials_and_target()
    result = transport(trials, target)
    weights = result.weights.query("study == 'A' and method == 'regression'").set_index("patient")
    patients = trials.loc[weights.index]
    in_target, x = (
        pd.get_dummies(d[list(target)], drop_first=True) * 1.0 for d in (target, patients)
    )
    f = sm.add_constant((x - in_target.mean()).to_numpy())
    z = np.hstack([f * (patients[["arm"]] == "drug").to_numpy(), f])
    root = np.sqrt(weights.weight.to_numpy())
    fit = sm.OLS(patients.outcome.to_numpy() * root, z * root[:, None]).fit(cov_type="HC3")
    slopes = fit.params[1 : f.shape[1]]
    shared = slopes @ in_target.cov().to_numpy() @ slopes / len(target)
    found = row(result.per_trial, "regression", study="A")
    assert (found.estimate, found.se) == approx((fit.params[0], np.sqrt(fit.bse[0] ** 2 + shared)))


def test_the_targets_error_does_not_shrink_as_trials_are_added():
    trials, target = trials_and_target(k=24, n=400, target=50)
    floor = true_effect(target).std() / np.sqrt(50)
    assert row(transport(trials, target, methods=["tmle"]).pooled).se == approx(floor, rel=0.08)
    assert row(transport(trials, target, methods="tmle", as_published=True).pooled).se < floor / 2


def arrays(outcome):
    rng = np.random.default_rng(5)
    x, target, treated = rng.normal(0.5, 1, (90, 1)), rng.normal(size=(200, 1)), np.arange(90) < 60
    y = x[:, 0] * (1 + treated) + rng.logistic(size=90)
    view = TargetView(target.mean(0), target.std(0), target, np.ones(200))
    comparison = compare(x, treated, view, np.zeros(1, int), np.zeros(1), (0,))
    return comparison, y if outcome.is_number else (y > 0.5) * 1.0


@pytest.mark.parametrize("outcome", [Continuous(), Binary()])
def test_tmles_influence_is_its_derivative(outcome, monkeypatch):
    monkeypatch.setattr(outcome_model, "OUR_LIBRARY", {"main": outcome_model.main_terms})
    monkeypatch.setattr(tmle, "linear_estimate", lambda means, pull, *_: (means, pull))
    (comparison, y), setup = arrays(outcome), Setup(outcome)
    weights = by_logistic(comparison, setup).values

    def fitted(y):
        return tmle.tmle(as_given(comparison, y, setup), weights, setup).means(weights)

    means, pull = fitted(y)
    for j in (0, 17, 80):
        moved = fitted(y + 1e-5 * (np.arange(90) == j))[0]
        assert (moved - means) / 1e-5 == approx(pull[j], rel=1e-3, abs=1e-7)


def as_given(comparison, y, setup):
    return Outcomes(comparison, setup.outcome, y, y, 0, 1, 1, 1, prognostic=None, auxiliary=None)


def test_published_tmle_follows_the_paper_with_the_real_allocation(monkeypatch):
    monkeypatch.setattr(outcome_model, "PUBLISHED_LIBRARY", {"main": outcome_model.main_terms})
    (comparison, y), setup = arrays(Continuous()), Setup(Continuous(), PUBLISHED)
    trial = pd.DataFrame({"x": comparison.x[:, 0], "a": comparison.treated * 1, "y": y, "s": 0})
    target = pd.DataFrame({"x": comparison.target[:, 0], "s": 1})
    e = smf.logit("s ~ x", pd.concat([trial, target])).fit(disp=0).predict
    q = smf.ols("y ~ x + a", trial).fit().predict
    effects, curve = 0, 0
    for a, share, sign in ((0, 1 / 3, -1), (1, 2 / 3, 1)):
        h = (trial.a == a) * e(trial) / (1 - e(trial)) / share
        epsilon = h @ (y - q(trial)) / (h @ h)
        effects += sign * (q(target.assign(a=a)) + epsilon * e(target) / (1 - e(target)) / share)
        curve += sign * h * (y - q(trial) - epsilon * h)
    variance = (curve @ curve + ((effects - effects.mean()) ** 2).sum()) / 200**2

    weights = by_logistic(comparison, setup).values
    found = tmle.tmle(as_given(comparison, y, setup), weights, setup).means(weights)
    assert found.means @ [-1, 1] == approx(effects.mean(), rel=1e-5)
    assert found.covariance() @ [-1, 1] @ [-1, 1] == approx(variance, rel=1e-5)


def test_each_treatment_is_compared_with_the_control():
    trials, target = trials_and_target()
    second = trials.query("arm == 'drug' and study != 'D'").assign(arm="high dose")
    second["outcome"] += 5
    result = transport(pd.concat([trials, second], ignore_index=True), target)
    for study in "ABC":
        low, high = (
            row(result.per_trial, "logistic", study=study, treatment=t)
            for t in ("drug", "high dose")
        )
        assert high.estimate - low.estimate == approx(5)
    assert result.pooled.query("method == 'tmle'").trials.tolist() == [4, 3]


def test_doses_of_one_and_of_a_thousand_stay_apart():
    trials, target = trials_and_target()
    trials["arm"] = trials.arm.mask(
        trials.arm == "drug", np.where(trials.study < "C", "1", "1,000")
    )
    assert set(transport(trials, target).pooled.treatment) == {"1", "1,000"}


def test_users_learners_join_the_ensembles():
    trials, target = trials_and_target(k=2)
    options = {
        "methods": ["superlearner", "tmle"],
        "learners": {"lasso": LogisticRegression(), "broken": LogisticRegression(C=-1)},
        "outcome_learners": [RandomForestRegressor(10), RandomForestClassifier(10)],
    }
    result = transport(trials, target, **options)
    assert {"lasso", "RandomForestRegressor"} <= set(result.ensembles.learner)
    assert result.ensembles.groupby(["study", "method"]).weight.sum().to_numpy() == approx(1)
    assert noted(result, "learner_left_out", learner="broken")
    assert noted(result, "learner_left_out", learner="RandomForestClassifier")
    assert row(result.pooled).estimate == approx(true_effect(target).mean(), abs=0.4)
    assert transport(trials, target, **options).pooled.equals(result.pooled)


def test_something_that_is_no_learner_is_refused():
    with pytest.raises(tb.InputError, match=r"fit\(\) and predict\(\)"):
        transport(*trials_and_target(), learners={"forest": "RandomForest"})


def test_units_and_order_change_no_method_even_with_missing_values():
    trials, target = trials_and_target(k=2, n=80, target=100)
    trials, target = (
        with_gaps(with_gaps(trials, "age"), "outcome", seed=2),
        with_gaps(target, "sex"),
    )
    options = {"methods": None, "imputations": 2}
    before = transport(trials, target, **options).pooled
    trials, target = (
        d.assign(age=d.age * 12 + 7).sample(frac=1, random_state=0) for d in (trials, target)
    )
    trials["outcome"] = trials.outcome / 1000 + 3
    after = transport(trials, target, covariates=["region", "sex", "age"], **options).pooled
    for column in ("estimate", "se", "ci_low"):
        assert after[column].to_numpy() * 1000 == approx(before[column].to_numpy(), rel=1e-6)


def test_imputing_keeps_the_effect_and_widens_the_interval():
    trials, target = trials_and_target(n=400, target=4000)
    whole = row(transport(trials, target, methods=["tmle"]).pooled)
    gappy = with_gaps(with_gaps(trials, "age", 0.3), "outcome", 0.3, seed=2)
    result = transport(gappy, with_gaps(target, "age"), methods=["tmle"], imputations=10)
    assert row(result.pooled).estimate == approx(whole.estimate, abs=0.15)
    assert row(result.pooled).se > 1.1 * whole.se
    assert noted(result, "missing_outcomes")
    assert noted(result, "missing_covariates", imputations=10)
    assert (
        result.missingness.query("variable == 'outcome'").missing.sum()
        == gappy.outcome.isna().sum()
    )
