"""A model file, and what it predicts."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from develop_data import centres, fitted, network
from numpy.testing import assert_allclose
from scipy.special import expit, ndtri
from scipy.stats import qmc

from trialbridge.core.errors import InputError
from trialbridge.outcomes import risk_limits
from trialbridge.outcomes.risk_limits import risk_difference_limits
from trialbridge.prediction.model import load_model

PATIENTS = pd.DataFrame({"age": [45.0, 65.0], "score": [-1.0, 0.5], "sex": ["F", "M"]}, [7, 3])


@pytest.fixture(scope="module")
def model():
    table = network(times=5).assign(person=lambda t: t.index)
    return fitted(table, approaches=["hierarchical"], id="person").model


def test_limits_are_those_of_least_squares_for_one_study():
    table = network({"trial": {"usual": 1500, "new": 1500}})
    found = fitted(table, registries=[], approaches=["IIa"], level=0.9).model.predict(PATIENTS)
    ols = smf.ols("outcome ~ I(1 * (arm == 'new')) * (age + score + sex)", table).fit()
    both = PATIENTS.loc[found["patient"]].assign(arm=found["treatment"].to_numpy())
    expected = ols.get_prediction(both)
    assert_allclose(found["outcome"], expected.predicted_mean, atol=1e-7)
    assert_allclose(found[["outcome_low", "outcome_high"]], expected.conf_int(True, 0.1), atol=2e-3)
    contrast = ols.t_test(np.diff(_design(ols, both), axis=0)[::2])
    assert_allclose(found[["effect_low", "effect_high"]][1::2], contrast.conf_int(0.1), atol=2e-4)
    assert not found[["effect", "effect_low", "effect_high"]][::2].to_numpy().any()


def _design(ols, rows):
    new, male = (rows.arm == "new") * 1.0, (rows.sex == "M") * 1.0
    columns = {"Intercept": 1.0, "sex[T.M]": male, "age": rows.age, "score": rows.score}
    treated = "I(1 * (arm == 'new'))"
    columns |= {f"{treated}:{k}": new * v for k, v in columns.items()} | {treated: new}
    return np.column_stack([np.broadcast_to(columns[name], len(rows)) for name in ols.params.index])


def test_a_saved_model_predicts_alike(model, tmp_path):
    (tmp_path / "model.json").write_text(model.to_json(), encoding="utf-8")
    opened = load_model(tmp_path / "model.json")
    pd.testing.assert_frame_equal(
        opened.predict(PATIENTS), model.predict(PATIENTS), check_exact=True
    )


def test_the_coefficients_give_the_predictions(model):
    by = model.coefficients.pivot(index="treatment", columns="term", values="estimate")
    effects = by["intercept"] + 65 * by["age"] + 0.5 * by["score"] + by["sex=M"]
    found = model.predict(PATIENTS).query("patient == 3").set_index("treatment")
    assert found.loc["usual", "outcome"] == pytest.approx(effects["usual"])
    assert found.loc["new", "effect"] == pytest.approx(effects["new"])


def test_patients_are_named_by_their_id_or_index(model):
    assert model.predict(PATIENTS)["patient"].tolist() == [7, 7, 7, 3, 3, 3]
    assert model.predict(PATIENTS.assign(person=["a", "b"]))["patient"].unique().tolist() == [
        "a",
        "b",
    ]


def test_a_missing_covariate_is_filled_from_the_others_with_wider_limits(model):
    # In truth score = 0.06 (age - 55) + N(0, 0.8²).
    patients = pd.DataFrame({"age": 70.0, "score": [0.9, np.nan], "sex": "F"})
    known, unknown = (
        rows.set_index("treatment") for _, rows in model.predict(patients).groupby("patient")
    )
    assert_allclose(unknown["outcome"], known["outcome"], atol=0.05)
    slopes = model.estimates[:, 2]
    for column, arm, slope in (("outcome", "usual", slopes[0]), ("effect", "new", slopes[1])):
        before, after = (((t[f"{column}_high"] - t[column]) / 1.96)[arm] for t in (known, unknown))
        assert after**2 - before**2 == pytest.approx((0.8 * slope) ** 2, rel=0.1)


def test_a_patient_with_no_covariates_is_the_average_one(model):
    blank = pd.DataFrame({"age": [np.nan, 50], "score": np.nan, "sex": [None, "F"]}).assign(
        person=[1, 2]
    )
    found = model.predict(blank).query("patient == 1")
    assert_allclose(found["effect"][1:], model.estimates[1:, 0])


def test_extreme_values_are_flagged_by_treatment():
    table = network(times=3)
    table = table[(table.arm != "newer") | (table.study == "trial 2")]
    table = table[(table.study != "trial 2") | (table.age < 60)]
    model = fitted(table, approaches=["IIa"]).model
    patients = pd.DataFrame({"age": [50, 70, 140], "score": 0, "sex": "F"})
    flags = model.predict(patients)["extrapolated"].to_numpy().reshape(3, 3)
    assert flags.tolist() == [[False] * 3, [False, False, True], [True] * 3]
    # At most four patients at each end of two covariates lie outside their own study's range.
    own = model.predict(table[table.study == "north"]).query("treatment == 'usual'")
    assert own["extrapolated"].sum() <= 16


def test_support_is_that_of_the_arm_and_not_of_its_study():
    table = network(times=3)
    table = table[(table.arm != "newer") | ((table.age < 56) & (table.sex == "M"))]
    model = fitted(table, approaches=["IIa"]).model
    patients = pd.DataFrame({"age": [50, 50, 63, 70], "score": 0, "sex": ["M", "F", "M", "F"]})
    flags = model.predict(patients)["extrapolated"].to_numpy().reshape(4, 3)
    assert not flags[:, :2].any()
    assert flags[:, 2].tolist() == [False, True, True, True]


def test_a_number_far_beyond_its_band_is_flagged():
    table = network()
    model = fitted(table, variables={"score": {"bands": [-0.5, 0.5]}}, approaches=["IIa"]).model
    patients = pd.DataFrame({"age": 55, "score": ["1.2", "28", "-28", ">=0.5"], "sex": "F"})
    assert model.predict(patients)["extrapolated"][::3].tolist() == [False, True, True, False]
    ends = [[one["score"].low, one["score"].high] for one in model.support]
    assert np.abs(table.score.to_numpy()[:, None] - np.ravel(ends)).min() > 1e-6


def test_no_limit_lies_outside_the_declared_range():
    table = network({"trial": {"usual": 12, "new": 12}})
    table["outcome"] = table.outcome.clip(0, 2)
    ranges = {"outcome": {"min": 0, "max": 2}, "age": {"min": 0, "max": 120}}
    fit = fitted(table, registries=[], variables=ranges, priors={"effects": 3})
    found = fit.model.predict(PATIENTS.assign(score=[-30, 30]))
    for name, (least, most) in {"outcome": (0, 2), "effect": (-2, 2)}.items():
        low, value, high = (found[name + end] for end in ("_low", "", "_high"))
        assert ((low <= value) & (value <= high)).all()
        assert (low.min(), high.max()) == (least, most)
    assert fit.tables["effects"].ci_low.min() == -2
    with pytest.raises(InputError, match="'age'"):
        fit.model.predict(PATIENTS.assign(age=[45, 450]))


def test_limits_for_a_risk_difference_are_the_posterior_s_quantiles():
    """From rare to common risks, and from a well-known baseline to a well-known odds ratio."""
    rng, n = np.random.default_rng(0), 150
    level, change = np.exp(rng.uniform(-3, 0.3, (2, n)))
    means = rng.uniform(-7, 3, n) + np.array([np.zeros(n), rng.normal(0, 1.2, n)])
    variance, covariance = level**2 + change**2 / 4, level**2 - change**2 / 4
    found = risk_difference_limits(tuple(means), (variance, variance), covariance, 1.959964)
    u, v = ndtri(qmc.Sobol(2, rng=0).random(2**13)).T[..., None]
    draws = expit(means[1] + level * u + change * v / 2) - expit(
        means[0] + level * u - change * v / 2
    )
    expected = np.quantile(draws, [0.025, 0.975], axis=0)
    errors = np.abs(found - expected) / (expected[1] - expected[0])
    assert errors.max() < 0.05
    assert np.median(errors) < 0.005


@pytest.mark.parametrize("z", [0.1, 1.28, 1.96, 4.0])
def test_the_outer_rings_give_the_limits_of_the_whole_spiral(monkeypatch, z):
    rng, n = np.random.default_rng(0), 2000
    level, change = np.exp(rng.uniform(-3, 0.8, (2, n)))
    means = rng.uniform(-7, 3, n) + np.array([np.zeros(n), rng.normal(0, 1.2, n)])
    given = tuple(means), (level**2 + change**2,) * 2, level**2 - change**2, z
    found = risk_difference_limits(*given)
    monkeypatch.setattr(risk_limits, "RING", risk_limits.POINTS)
    whole = risk_difference_limits(*given)
    errors = np.abs(found - whole) / (whole[1] - whole[0])
    assert errors.max() < 0.005
    assert np.mean(errors > 1e-9) < 0.002


def test_a_rare_outcome_s_limits_follow_the_posterior():
    table = centres(
        3, 1200, lambda rng, d: 1 * (rng.random(len(d)) < 0.012 - 0.007 * (d.arm == "t"))
    )
    model = fitted(table, control="c", covariates=["x"], variables={}, registries=[], event=1).model
    draws = np.random.default_rng(0).multivariate_normal(
        model.estimates.ravel(), model.covariance, 10**5
    )
    eta = draws.reshape(-1, 2, 2) @ [1, 1.5 - model.centre[0]]
    expected = np.quantile(expit(eta.sum(axis=1)) - expit(eta[:, 0]), [0.025, 0.975])
    row = model.predict(pd.DataFrame({"x": [1.5]})).iloc[1]
    assert_allclose([row.effect_low, row.effect_high], expected, atol=0.015 * np.ptp(expected))


def test_an_unseen_category_stops(model):
    with pytest.raises(InputError, match=r"(?s)'sex'.*'X'|'X'.*'sex'"):
        model.predict(PATIENTS.assign(sex=["F", "X"]))


def test_risk_limits_agree_with_draws_from_the_posterior():
    model = fitted(network(binary=True, times=4), event="yes", approaches=["IIa"]).model
    rng = np.random.default_rng(0)
    draws = rng.multivariate_normal(model.estimates.ravel(), model.covariance, 40_000)
    eta = draws.reshape(-1, 3, 4) @ np.r_[1, np.array([65, 0.5, 1]) - model.centre]
    control, new = 1 / (1 + np.exp(-eta[:, 0])), 1 / (1 + np.exp(-eta[:, 0] - eta[:, 1]))
    found = model.predict(PATIENTS).set_index(["patient", "treatment"]).loc[3, "new"]
    for name, values in (("outcome", new), ("effect", new - control)):
        limits = [found[f"{name}_low"], found[f"{name}_high"]]
        assert_allclose(limits, np.quantile(values, [0.025, 0.975]), atol=0.004)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("format", 3, "newer"),
        ("centre", [1.0], "do not match"),
        ("covariance", (-np.eye(12)).tolist(), "not positive"),
    ],
)
def test_a_damaged_file_is_refused(model, tmp_path, key, value, message):
    (tmp_path / "m.json").write_text(json.dumps(json.loads(model.to_json()) | {key: value}))
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "m.json")
