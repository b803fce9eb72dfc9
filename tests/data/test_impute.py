"""Imputation beside mice, on known truths, and under changes that must not matter."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_cases import loaded

from trialbridge.data.canonical import in_content_order
from trialbridge.data.impute.chained_equations import impute_covariates, impute_study

REFERENCE = Path(__file__).parents[1] / "reference"
TRIAL = pd.read_csv(REFERENCE / "mice.csv")
NAMES = ["age", "score", "male", "region"]


def prepared(frame=TRIAL, covariates=NAMES, **options):
    found = loaded(frame, covariates=covariates, **options)
    return in_content_order(found.studies[0], found.encoding), found.encoding


def test_completed_data_agree_with_mice_in_distribution():
    study, encoding = prepared()
    draws = []
    for imputation in range(300):
        full = impute_study(study, encoding, 0, imputation, outcomes=True)
        x = encoding.design(full.x)
        z = np.c_[np.ones(len(x)), x, full.arm, full.arm * x[:, 1]]
        moments = [*x[:, 1:].mean(axis=0), full.y.mean(), x[:, 1].std(ddof=1), full.y.std(ddof=1)]
        draws.append([*np.linalg.lstsq(z, full.y)[0], *moments])
    mice = json.loads((REFERENCE / "mice.json").read_text())
    # In units of the SD between imputations. mice fits logistic models to the categories.
    assert np.abs((np.mean(draws, axis=0) - mice["mean"]) / mice["sd"]).max() < 0.5
    np.testing.assert_allclose(np.std(draws, axis=0), mice["sd"], rtol=0.25)


def test_observed_values_stay_and_donors_come_from_the_arm():
    study, encoding = prepared()
    full = impute_study(study, encoding, 0, 0, outcomes=True)
    assert not np.isnan(full.x).any()
    assert (full.x == study.x)[~np.isnan(study.x)].all()
    for arm in (0, 1):
        assert np.isin(full.y[full.arm == arm], study.y[study.arm == arm]).all()
    assert impute_study(full, encoding, 0, 1, outcomes=True) is full


def test_outcomes_and_lacking_covariates_can_stay_missing():
    study, encoding = prepared()
    x = study.x.copy()
    x[:, 1] = np.nan
    full = impute_study(replace(study, x=x), encoding, 0, 0, outcomes=False)
    np.testing.assert_array_equal(full.y, study.y)
    assert np.isnan(full.x).sum(axis=0).tolist() == [0, 400, 0, 0]


def test_units_and_order_change_nothing_and_the_seed_does():
    def filled(frame, names, seed=0):
        full = impute_study(*prepared(frame, names), seed, 3, outcomes=True)
        return pd.DataFrame(full.x, full.ids, names).assign(outcome=full.y).sort_index()

    def rescaled(frame):
        return frame.assign(score=frame.score * 2204.6 + 5, outcome=frame.outcome / 1000)

    plain = filled(TRIAL, NAMES)
    other = filled(rescaled(TRIAL).sample(frac=1, random_state=1), NAMES[::-1])
    pd.testing.assert_frame_equal(other, rescaled(plain), check_like=True)
    assert not filled(TRIAL, NAMES, seed=1).equals(plain)


def test_categories_are_not_treated_as_ordered():
    rng = np.random.default_rng(0)
    level = rng.integers(3, size=900)
    frame = pd.DataFrame(
        {"study": "A", "arm": np.resize(["placebo", "b"], 900), "outcome": rng.normal(size=900)}
    )
    frame["age"] = np.array([0, 8, -8])[level] + rng.normal(size=900)
    frame["region"] = np.where(frame.index < 300, None, np.array(list("abc"))[level])
    study, encoding = prepared(frame, ["age", "region"])
    x = impute_covariates(study.x, encoding, 0, "target", 0)
    assert (x[:, 1] == level[study.ids])[study.ids < 300].mean() > 0.97


@pytest.mark.parametrize("treated", [150, 11])
def test_effect_modification_survives_in_large_and_small_arms(treated):
    rng = np.random.default_rng(treated)
    kept = []
    for _ in range(40):
        arm = np.arange(150 + treated) < treated
        x = rng.normal(size=len(arm))
        y = x * (2 * arm - 1.0) + rng.normal(0, 0.5, len(arm))
        frame = pd.DataFrame({"study": "A", "arm": np.where(arm, "b", "placebo"), "age": x})
        frame["outcome"] = np.where(np.arange(len(arm)) % 3 == 0, np.nan, y)
        full = impute_study(*prepared(frame, ["age"]), 0, 0, outcomes=True)
        slopes = [np.polyfit(full.x[full.arm == a, 0], full.y[full.arm == a], 1)[0] for a in (0, 1)]
        kept.append((slopes[1] - slopes[0]) / 2)
    # Imputing across arms would leave two thirds of it in equal arms, and less in a small one.
    assert np.mean(kept) > (0.95 if treated > 100 else 0.85)


def test_tied_donors_give_the_variance_of_a_proper_imputation():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"study": "A", "arm": np.resize(["placebo", "b"], 800), "outcome": range(800)}
    )
    frame["male"] = rng.integers(2, size=800)
    frame["score"] = np.where(frame.index < 400, np.nan, 5 * frame.male + rng.normal(size=800))
    study, encoding = prepared(frame, ["male", "score"])
    means = [impute_covariates(study.x, encoding, 0, "t", m)[:, 1].mean() for m in range(400)]
    # A half is missing: (1/2)² σ² (1/400 + 1/400). A plain hot deck would give half of that.
    assert np.var(means) == pytest.approx(0.25 * 2 / 400, rel=0.25)


@pytest.mark.parametrize("n", [4, 7, 12])
def test_tiny_studies_splines_and_a_covariate_that_one_arm_lacks(n):
    study, encoding = prepared(variables={"score": {"knots": [0.6, 1.0, 1.6]}})
    study = study.take(np.arange(n) * 30)
    study.x[study.arm == 0, 0] = np.nan
    full = impute_study(study, encoding, 0, 0, outcomes=True)
    assert (np.isnan(full.x).any(axis=0) == np.isnan(study.x).all(axis=0)).all()


def test_arms_too_small_to_stand_alone_keep_their_effect():
    rng, effects = np.random.default_rng(0), []
    for seed in range(60):
        frame = pd.DataFrame({"study": "A", "arm": ["placebo", "drug"] * 8})
        frame["age"] = rng.normal(size=16)
        frame["outcome"] = 3 * frame.age + 2 * (frame.arm == "drug") + rng.normal(0, 0.5, 16)
        frame.loc[:5, "outcome"] = np.nan
        study, encoding = prepared(frame, ["age"])
        full = impute_study(study, encoding, seed, 0, outcomes=True)
        left, filled = full.y - 3 * full.x[:, 0], np.isnan(study.y)
        effects.append(
            left[filled & (full.arm == 1)].mean() - left[filled & (full.arm == 0)].mean()
        )
    assert np.mean(effects) == pytest.approx(2, abs=0.3)


def test_imputing_in_blocks_varies_as_much_as_imputing_at_once(monkeypatch):
    rng = np.random.default_rng(0)
    age = rng.normal(size=2000)
    frame = pd.DataFrame({"study": "A", "arm": ["placebo", "drug"] * 1000, "age": age})
    frame["outcome"] = np.where(rng.random(2000) < 0.5, np.nan, age + rng.normal(size=2000))
    study, encoding = prepared(frame, ["age"])

    def means():
        return [impute_study(study, encoding, 0, m, outcomes=True).y.mean() for m in range(300)]

    at_once = means()
    monkeypatch.setattr("trialbridge.data.impute.chained_equations.BLOCK_ROWS", 200)
    monkeypatch.setattr("trialbridge.data.impute.chained_equations.BLOCK_OBSERVED", 50)
    in_blocks = means()
    assert np.mean(in_blocks) == pytest.approx(np.mean(at_once), abs=0.01)
    assert np.std(in_blocks) == pytest.approx(np.std(at_once), rel=0.2)
