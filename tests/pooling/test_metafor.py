import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from trialbridge.pooling.effect import (
    pool_dersimonian_laird,
    pool_hartung_knapp,
    q_profile,
    reml,
    typical_variance,
)

CASES = json.loads((Path(__file__).parents[1] / "reference/metafor.json").read_text())["cases"]


@pytest.fixture(params=CASES, ids=lambda case: f"{len(case['v'])} trials")
def case(request):
    return request.param | {key: np.array(request.param[key]) for key in ("theta", "v")}


def smoothed(case):
    """With c = v there is nothing to smooth, which leaves metafor's REML."""
    return pool_hartung_knapp(case["theta"], case["v"], case["v"], np.full(len(case["v"]), 100.0))


def assert_agrees(pooled, reference):
    found = [pooled.estimate, pooled.se, pooled.tau2, pooled.p_value(), *pooled.interval(0.95)]
    expected = [reference[key] for key in ("estimate", "se", "tau2", "p")] + reference["interval"]
    assert found == approx(expected, abs=1e-6)


def test_dersimonian_laird(case):
    pooled = pool_dersimonian_laird(case["theta"], case["v"])
    assert_agrees(pooled, case["dl"])
    i2 = pooled.tau2 / (pooled.tau2 + typical_variance(case["v"]))
    assert i2 == approx(case["dl"]["i2"], abs=1e-6)


def test_common_effect(case):
    assert_agrees(pool_dersimonian_laird(case["theta"], case["v"], common=True), case["common"])


def test_reml(case):
    assert_agrees(replace(smoothed(case), hartung_knapp=0.0), case["reml"])


def test_the_interval_is_the_wider_of_normal_and_hartung_knapp(case):
    pooled = smoothed(case)
    wider = max(case["reml"], case["knha"], key=lambda fit: fit["interval"][1])
    assert np.sqrt(pooled.hartung_knapp) == approx(case["knha"]["se"], abs=1e-6)
    assert list(pooled.interval(0.95)) == approx(wider["interval"], abs=1e-6)
    assert pooled.p_value() == approx(max(case["reml"]["p"], case["knha"]["p"]), abs=1e-6)


def test_q_profile(case):
    assert list(q_profile(case["theta"], case["v"], 0.95)) == approx(case["q_profile"], abs=1e-6)


def test_prediction_interval(case):
    """Riley's, unless that is inside Hartung and Knapp's interval of the mean."""
    expected = case["prediction"] or [np.nan, np.nan]
    expected = max(expected, case["knha"]["interval"], key=lambda limits: limits[1])
    assert list(smoothed(case).prediction_interval(0.95)) == approx(expected, abs=1e-6, nan_ok=True)


@pytest.mark.parametrize("seed", range(20))
def test_the_p_value_agrees_with_the_interval(seed):
    rng = np.random.default_rng(seed)
    k = rng.integers(1, 7)
    theta, (v, c) = rng.normal(0.5, 1, k), rng.uniform(0.1, 1, (2, k))
    pooled = replace(pool_hartung_knapp(theta, v, c, np.full(k, 20.0)), shared=rng.uniform(0, 0.2))
    assert np.abs(pooled.interval(1 - pooled.p_value())).min() == approx(0, abs=1e-7)


@pytest.mark.parametrize("k", [1, 2, 5])
@pytest.mark.parametrize("estimate", [0.0, 3.0, 1e6])
def test_identical_estimates(k, estimate):
    pooled = pool_hartung_knapp(np.full(k, estimate), np.ones(k), np.ones(k), np.full(k, 3.0))
    assert (pooled.estimate, pooled.tau2, pooled.se) == approx((estimate, 0, k**-0.5))
    assert 0 <= pooled.p_value() <= 1


@pytest.mark.parametrize("seed", range(30))
def test_reml_finds_the_highest_of_its_maxima(seed):
    rng = np.random.default_rng(seed)
    v = np.exp(rng.normal(0, 3, 4))
    theta = rng.standard_t(2, 4) * np.sqrt(v)

    def deviance(tau2):
        w = 1 / (v + tau2)
        return -np.log(w).sum() + np.log(w.sum()) + w @ (theta - w @ theta / w.sum()) ** 2

    assert deviance(reml(theta, v)) <= min(map(deviance, np.geomspace(1e-6, 1e5, 500))) + 1e-9
