"""A trial's arms' means and their joint covariance; and the sandwich behind them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import trialbridge as tb
from trialbridge.pooling.sandwich import sandwich


def three_arms(seed, n=240, gaps=False):
    rng = np.random.default_rng(seed)
    age, arm = rng.normal(size=n), np.resize(["placebo", "low", "high"], n)
    outcome = age + (arm == "high") * (1 + age / 2) + rng.normal(size=n)
    trial = pd.DataFrame({"study": "A", "arm": arm, "age": age, "outcome": outcome})
    if gaps:
        trial.loc[rng.random(n) < 0.1, "age"] = np.nan
        trial.loc[rng.random(n) < 0.1, "outcome"] = np.nan
    return trial


TARGET = pd.DataFrame({"age": np.random.default_rng(0).normal(0.4, 1, 500)})


def transport(trial, *methods, **keys):
    keys |= {"control": "placebo", "covariates": ["age"], "imputations": 3, "jobs": 1}
    return tb.transport(trial, TARGET, methods=methods, **keys)


def test_unweighted_comparisons_share_the_controls_variance():
    trial = three_arms(1)
    means, covariance = transport(trial, "unweighted").trial_arms("A")
    arms = means.index.get_level_values("arm")
    by_arm = trial.groupby("arm").outcome
    assert_allclose(means, by_arm.mean()[arms])
    same = arms.to_numpy()[:, None] == arms.to_numpy()
    assert_allclose(covariance, same * by_arm.sem()[arms].to_numpy() ** 2, atol=1e-14)


@pytest.mark.parametrize("method", ["unweighted", "logistic", "tmle", "regression"])
def test_each_pair_gives_the_trials_own_estimate(method):
    result = transport(three_arms(2, gaps=True), method)
    means, covariance = result.trial_arms("A")
    assert np.linalg.eigvalsh(covariance)[0] > -1e-12
    for row in result.per_trial.itertuples():
        contrast = (means.index.get_level_values("treatment") == row.treatment) * np.tile(
            [-1, 1], 2
        )
        assert means @ contrast == pytest.approx(row.estimate)
        # The rest of its variance is the target's.
        assert 0.9 < contrast @ covariance @ contrast / row.se**2 <= 1 + 1e-9


def test_the_covariance_of_two_effects_is_that_over_repeated_trials():
    contrasts = np.array([[-1, 1, 0, 0], [0, 0, -1, 1]])
    trials = [transport(three_arms(seed), "regression").trial_arms("A") for seed in range(120)]
    observed = np.cov([contrasts @ means for means, _ in trials], rowvar=False)
    stated = np.mean(
        [contrasts @ covariance.to_numpy() @ contrasts.T for _, covariance in trials], 0
    )
    assert stated[0, 1] == pytest.approx(observed[0, 1], rel=0.35)


def test_a_sampler_gives_none_for_several_treatments():
    result = transport(three_arms(3, n=60), "bart", "tmle")
    with pytest.raises(tb.InputError, match="only 'unweighted' and 'tmle'"):
        result.trial_arms("A", "bart")


def test_the_sandwich_sums_influence_within_clusters():
    rng = np.random.default_rng(4)
    z, cluster = sm.add_constant(rng.normal(size=200)), rng.integers(0, 15, 200)
    y = z[:, 1] + rng.normal(size=15)[cluster] + rng.normal(size=200)
    keys = {"groups": cluster, "use_correction": False}
    fit = sm.OLS(y, z).fit(cov_type="cluster", cov_kwds=keys)
    influence = z @ np.linalg.inv(z.T @ z) * fit.resid[:, None]
    assert_allclose(sandwich(influence, cluster), fit.cov_params())
    assert_allclose(sandwich(influence), sm.OLS(y, z).fit(cov_type="HC0").cov_params())
