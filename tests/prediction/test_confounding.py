"""Confounding that registries share, the baseline risk as a modifier, and treatment weights."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from develop_data import (
    centres,
    coefficient,
    effect,
    fitted,
    network,
    options,
    pool_studies,
    summarize_studies,
)
from numpy.testing import assert_allclose
from scipy.special import expit

from trialbridge.simulation.prediction import SETTINGS, score

ONLY = {"approaches": ["hierarchical"]}


def test_little_of_a_shared_confounding_reaches_the_effects():
    def bias(shift, **options):
        setting = replace(SETTINGS["baselines differ"], confounding=(shift, 0))
        return np.mean(
            [score(setting, 0, k, **ONLY, **options)[0]["effect_bias"] for k in range(5)]
        )

    half, clean = 0.7, bias(0)
    assert abs(bias(half) - clean) < 0.05 * half < bias(half, as_published=True) - clean


def test_more_registries_do_not_average_confounding_away():
    table = centres(
        8, 200, lambda rng, t: rng.normal(t.x + (t.arm == "t") * rng.normal(1, 0.4, 8).repeat(200))
    )
    given = {
        "control": "c",
        "covariates": ["x"],
        "variables": {},
        "registries": list(table.study.unique()),
    }
    ours, apart = (effect(fitted(table, **ONLY, **given, as_published=p)) for p in (False, True))
    assert ours.se > 2 * apart.se
    assert ours.estimate == pytest.approx(apart.estimate, abs=0.02)


def test_the_baseline_risk_helps_where_effects_follow_it():
    setting = replace(SETTINGS["baselines differ"], modification=0, risk=-0.4)
    on, off = (
        np.mean([score(setting, 0, k, **ONLY, risk_modifier=m)[0]["effect_mse"] for k in range(6)])
        for m in (None, False)
    )
    assert on < 0.8 * off


@pytest.mark.parametrize("risk_modifier", [None, True])
def test_without_other_modifiers_effects_follow_the_risk_or_nothing(risk_modifier):
    table = network({"trial": {"usual": 1500, "new": 1500}})
    y = 0.05 * (table.age - 55) + table.score
    y = y * np.where(table.arm == "new", 0.5, 1) + np.random.default_rng(0).normal(size=len(y))
    given = {"registries": [], "modifiers": [], "risk_modifier": risk_modifier}
    baseline, change = fitted(table.assign(outcome=y), **ONLY, **given).model.estimates[:, 1:3]
    assert_allclose(change / baseline, -0.5 if risk_modifier else 0, atol=0.05)


REGISTRY = {"control": "c", "covariates": ["x"], "variables": {}, "registries": ["R"]}


def registry(kind, n=3000):
    """Treatment does nothing, but is chosen by x, in which prognosis is curved."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=n)
    eta, treated = np.minimum(0.4 * x**2 - 0.5, 1), rng.random(n) < expit(x)
    latent, time = eta + rng.logistic(size=n), rng.exponential(np.exp(-eta))
    y, more = {
        "continuous": (rng.normal(eta), {}),
        "binary": (latent > 0, {"event": 1}),
        "count": (rng.poisson(np.exp(eta)), {"outcome_type": "count"}),
        "ordinal": (np.digitize(latent, [-1, 1]), {"outcome_levels": [0, 1, 2]}),
        "timed": (time < 2, {"event": 1, "time": "time", "horizon": 1}),
    }[kind]
    columns = {
        "arm": np.where(treated, "t", "c"),
        "x": x,
        "outcome": 1.0 * y,
        "time": time.clip(0, 2),
    }
    return pd.DataFrame({"study": "R", **columns}), REGISTRY | {"approaches": ["IIa"]} | more


@pytest.mark.parametrize("kind", ["continuous", "binary", "count", "ordinal", "timed"])
def test_treatment_weights_remove_a_false_modifier_despite_dropout(kind):
    table, given = registry(kind)
    leaves = np.random.default_rng(2).random(len(table)) < (table.arm == "t") * expit(table.x - 2)
    table["outcome"] = table.outcome.mask(leaves)
    plain, weighted = (
        coefficient(fitted(table, **given, treatment_weights=on).model, "t", "x")
        for on in (False, True)
    )
    assert plain.estimate > 4 * plain.se
    assert abs(weighted.estimate) < 2.5 * weighted.se


def test_treatment_weights_give_weighted_least_squares():
    table, given = registry("continuous")
    table["t"] = 1 * (table.arm == "t")
    chance = smf.logit("t ~ x", table).fit(disp=0).predict()
    weights = 1 / np.where(table.t, chance, 1 - chance)
    wls = smf.wls("outcome ~ t * x", table, weights=weights).fit(cov_type="HC0")
    found = fitted(table, **given, treatment_weights=True).model.coefficients
    order = ["Intercept", "x", "t", "t:x"]
    assert (np.abs(found.estimate - wls.params[order].to_numpy()) < 0.4 * found.se).all()
    assert_allclose(found.se, wls.bse[order], rtol=0.2)


def test_sites_weight_as_one_machine_does_and_must_agree_to():
    table, given = registry("continuous", 600)
    plan = options(**given, treatment_weights=True)
    summaries = summarize_studies(table, plan, 5)[0]
    alone = fitted(table, **given, treatment_weights=True).model
    assert_allclose(pool_studies(summaries, [], plan).model.estimates, alone.estimates)
    assert summaries[0].settings != options(**given).settings()
