import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from trialbridge.pooling.effect import p_of_difference, pool_common, pool_with_prior
from trialbridge.pooling.posterior import integrate_over_tau

CASES = json.loads((Path(__file__).parents[1] / "reference/metafor_prior.json").read_text())


def drawn(seed, k=None):
    rng = np.random.default_rng(seed)
    k = k or rng.integers(2, 12)
    c = rng.uniform(0.2, 1, k) * 10 ** rng.uniform(-3, -1)
    theta = rng.normal(0.3, np.sqrt(c + rng.choice([0, 0.1, 1])))
    return theta, c * rng.uniform(0.7, 1.4, k), c, rng.uniform(5, 200, k), np.full(k, 0.25)


@pytest.mark.parametrize("case", CASES["prior"], ids=lambda case: f"{len(case['v'])} trials")
def test_metafors_fits_integrated_over_the_prior(case):
    theta, v = np.array(case["theta"]), np.array(case["v"])
    everyone, df = np.ones(len(v), bool), np.full(len(v), np.inf)
    pooled = integrate_over_tau(theta, v, v, df, case["scale"], everyone)
    assert pooled.estimate == approx(case["estimate"], abs=1e-5)
    assert list(pooled.interval(0.95)) == approx(case["interval"], abs=1e-4)
    assert list(pooled.prediction_interval(0.95)) == approx(case["prediction"], abs=1e-4)


@pytest.mark.parametrize("seed", range(30))
def test_the_p_value_and_both_intervals_agree(seed):
    pooled = replace(pool_with_prior(*drawn(seed)), shared=0.002, shared_df=8)
    if pooled.p_value() > 1e-9:
        assert np.abs(pooled.interval(1 - pooled.p_value())).min() == approx(0, abs=1e-5)
    (low, high), (lowest, highest) = pooled.interval(0.95), pooled.prediction_interval(0.95)
    assert lowest < low < pooled.estimate < high < highest


def test_the_prediction_interval_holds_the_interval_on_one_degree_of_freedom():
    theta, v, c, df, scales = drawn(1, 2)
    pooled = pool_with_prior(theta, 1000 * v, c, np.ones_like(df), 10 * scales)
    (low, high), (lowest, highest) = pooled.interval(0.999), pooled.prediction_interval(0.999)
    assert lowest <= low < high <= highest


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_do_not_matter(unit):
    theta, v, c, df, scales = drawn(1)
    expected = np.array(pool_with_prior(theta, v, c, df, scales).interval(0.95))
    found = pool_with_prior(theta * unit, v * unit**2, c, df, scales * unit).interval(0.95)
    assert found == approx(expected * unit)


def test_a_thousand_trials_give_the_normal_interval():
    rng = np.random.default_rng(0)
    v, df = np.full(1000, 1e-4), np.full(1000, 100.0)
    theta = rng.normal(size=1000)
    low, high = pool_with_prior(theta, v, v, df, np.full(1000, 0.25)).interval(0.95)
    assert (high - low) / 2 == approx(1.96 * theta.std() / np.sqrt(1000), rel=0.01)


@pytest.mark.parametrize("k", [1, 2, 3, 8])
@pytest.mark.parametrize("common", [False, True])
def test_a_trial_with_under_a_hundredth_of_the_weight_barely_widens_the_interval(k, common):
    """However wild its estimate, its variance or its outcomes' SD."""
    rng, tried = np.random.default_rng(k), 0

    def pooled(trials):
        return pool_common(*trials[:4]) if common else pool_with_prior(*trials)

    for seed in range(200):
        trials, c = drawn(seed, k), 10 ** rng.uniform(-0.5, 3)
        v = c * 10 ** rng.uniform(-3, 4)
        extra = (
            rng.normal(0.3, 2 * np.sqrt(max(v, c))),
            v,
            c,
            rng.uniform(1, 20),
            np.sqrt(v / c) / 4,
        )
        both = pooled([np.append(*pair) for pair in zip(trials, extra, strict=True)])
        if both.weights[-1] < 0.01:
            tried += 1
            assert np.ptp(both.interval(0.95)) < 1.1 * np.ptp(pooled(trials).interval(0.95)), seed
    assert tried > 40


@pytest.mark.parametrize("seed", range(30))
def test_a_difference_is_never_significant_where_one_interval_holds_the_others_estimate(seed):
    first, second = pool_with_prior(*drawn(seed, 1)), pool_with_prior(*drawn(seed + 50, 2))
    for limit in second.interval(0.95):
        assert p_of_difference(replace(first, estimate=limit), second, 0.95) > 0.05


def test_the_difference_of_two_normal_estimates_has_the_z_tests_p_value():
    one, df = np.ones(1), np.array([1e9])
    first, second = (
        pool_common(0 * one, 9 * one, one, df),
        pool_common(9.8 * one, 16 * one, one, df),
    )
    for level in (0.9, 0.99):
        assert p_of_difference(first, second, level) == approx(0.05, abs=1e-4)
