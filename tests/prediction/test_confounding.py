"""Confounding that registries share, the baseline risk as a modifier, and treatment weights."""

from dataclasses import replace

import numpy as np
import pytest
from develop_data import centres, effect, fitted, network
from numpy.testing import assert_allclose

from trialbridge.simulation.prediction import SETTINGS, score

ONLY = {"approaches": ["hierarchical"]}


def test_little_of_a_shared_confounding_reaches_the_effects():
    table = network(times=5)
    treated = table.study.isin(["north", "south"]) & (table.arm != "usual")
    shift = table.groupby(["study", "arm"]).outcome.std().mean() / 2
    tables = table, table.assign(outcome=table.outcome + shift * treated)

    def leak(**options):
        clean, confounded = (effect(fitted(t, **ONLY, **options)).estimate for t in tables)
        return (confounded - clean) / shift

    assert abs(leak()) < 0.05 < leak(as_published=True)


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
