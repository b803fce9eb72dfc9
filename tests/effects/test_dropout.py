"""Missing outcomes and products of covariates, in trials so large that a bias would show."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit
from transport_data import row, transport


def people(rng, n):
    return pd.DataFrame({"x": rng.normal(size=n), "z": rng.integers(2, size=n)})


def trial(rng, n):
    treated = np.arange(n) % 2 == 1
    return people(rng, n).assign(study="A", arm=np.where(treated, "drug", "placebo")), treated


def analysed(rows, target, **options):
    return transport(rows, target, **{"covariates": ["x", "z"]} | options)


@pytest.fixture(scope="module")
def dropout():
    """No effect. Prognosis is steep, and treated patients with a poor one leave."""
    rng = np.random.default_rng(0)
    rows, treated = trial(rng, 12_000)
    rows["outcome"] = np.exp(rows.x.clip(upper=2.5)) + rng.normal(size=len(rows))
    left = rng.random(len(rows)) < treated * 0.9 * expit(2 * rows.x - 2)
    return rows, left, people(rng, 3000)


def test_no_method_is_biased_by_dropout(dropout):
    rows, left, target = dropout
    means = rows[~left].groupby("arm").outcome.mean()
    assert means["drug"] - means["placebo"] < -0.35
    complete = analysed(rows, target).pooled.estimate
    found = analysed(rows.assign(outcome=rows.outcome.mask(left)), target).pooled.estimate
    assert found.to_numpy() == approx(complete, abs=0.04)


def test_dropout_may_depend_on_a_covariate_that_is_itself_missing(dropout):
    rows, left, target = dropout
    gaps = np.random.default_rng(1).random(len(rows)) < 0.3
    rows = rows.assign(outcome=rows.outcome.mask(left), x=rows.x.mask(gaps))
    found = row(analysed(rows, target, methods=["tmle"], imputations=2).pooled)
    assert abs(found.estimate) < 0.06


def test_the_dropout_model_alone_is_enough():
    """The outcome swings faster than any spline here can follow."""
    rng = np.random.default_rng(2)
    rows, treated = trial(rng, 20_000)
    outcome = 2 * (rows.x > 0.3) + np.sin(9 * rows.x) + rng.normal(size=len(rows))
    left = rng.random(len(rows)) < treated * expit(rows.x - 0.5)
    found = analysed(rows.assign(outcome=outcome.mask(left)), people(rng, 2000)).pooled
    assert (found.ci_low < 0).all() and (found.ci_high > 0).all()


def test_one_missing_outcome_barely_moves_any_method(dropout):
    rows, target = dropout[0][:400], dropout[2]
    before = analysed(rows, target).pooled
    after = analysed(rows.assign(outcome=rows.outcome.mask(rows.index == 3)), target).pooled
    assert after.estimate.to_numpy() == approx(before.estimate, abs=0.15 * before.se.min())
    assert after.se.to_numpy() == approx(before.se, rel=0.05)


def test_nothing_is_imputed_when_only_outcomes_are_missing(dropout):
    rows, left, target = dropout
    rows = rows.assign(outcome=rows.outcome.mask(left))[:500]
    one, other = (analysed(rows, target, seed=seed, imputations=2 + seed) for seed in (0, 1))
    pd.testing.assert_frame_equal(one.pooled, other.pooled)
    assert set(one.weights.patient) == set(rows.dropna().index)


@pytest.mark.parametrize("others", [0, 6])
def test_a_product_may_modify_the_effect_and_drive_enrolment(others):
    rng = np.random.default_rng(3)
    (rows, treated), target = trial(rng, 8000), people(rng, 4000)
    rows["outcome"] = rows.x + treated * (2 + rows.x * rows.z) + rng.normal(size=len(rows))
    rows = rows[rng.random(len(rows)) < expit(1.5 * rows.x * (2 * rows.z - 1))]
    rows, target = (
        d.assign(**{f"w{j}": rng.normal(size=len(d)) for j in range(others)})
        for d in (rows, target)
    )
    result = analysed(rows, target, covariates=list(target), methods=["logistic", "tmle"])
    truth = 2 + np.mean(target.x * target.z)
    assert row(result.pooled, "logistic").ci_low > truth
    assert row(result.pooled).estimate == approx(truth, abs=0.08)
