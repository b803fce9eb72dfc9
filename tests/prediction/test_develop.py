"""What the approaches are, and what may not change them."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from develop_data import assert_same_tables, coefficient, fitted, network
from notes import noted
from numpy.testing import assert_allclose

from trialbridge.core.errors import InputError
from trialbridge.network import posteriors
from trialbridge.simulation.arthritis import COVARIATES, REGISTRIES, arthritis
from trialbridge.simulation.prediction import SETTINGS, score

TEN = [
    "I",
    "IIa",
    "IIb",
    "IIc",
    "IIIa-0.25",
    "IIIa-0.5",
    "IIIb-0.25",
    "IIIb-0.5",
    "IV",
    "hierarchical",
]


@pytest.fixture(scope="module")
def incomplete():
    table = network(missing=True)
    return table, fitted(table, target_registry="north")


def test_the_default_is_ten_models_headed_by_the_hierarchical_one(incomplete):
    _, fit = incomplete
    assert list(fit.models) == TEN
    assert fit.model is fit.models["hierarchical"]
    assert "in 2 trials and 2 registries" in " ".join(repr(fit).split())
    assert noted(fit, "covariates_imputed", imputations=3)
    assert fit.notes[: len(fit.doubts)] == fit.doubts
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.notes = ()


def test_each_approach_takes_its_parts_from_where_the_paper_says(incomplete):
    _, fit = incomplete
    found = {name: model.estimates for name, model in fit.models.items()}
    for name, effects in (("IIc", "IIb"), ("IIIb-0.5", "IIIa-0.5")):
        assert_allclose(found[name][0], found["I"][0])
        assert_allclose(found[name][1:], found[effects][1:])
    assert not found["IV"][1:, 1:].any()
    own = fit.tables["study_coefficients"].query("study == 'north' and fit == 'lasso'")
    assert_allclose(found["I"][:, 1:].ravel(), own.query("term != 'intercept'")["estimate"])


def test_rows_studies_columns_and_jobs_change_nothing(incomplete):
    table, fit = incomplete
    shuffled = table.sample(frac=1, random_state=3)[table.columns[::-1]]
    pieces = [rows for _, rows in shuffled.groupby("study")][::-1]
    other = fitted(pieces, target_registry="north", registries=["south", "north"], jobs=2)
    assert_same_tables(fit, other, 1e-12)


def test_the_order_of_covariates_changes_nothing(incomplete):
    table, fit = incomplete
    other = fitted(table, target_registry="north", covariates=["sex", "score", "age"])
    assert_same_tables(fit, other, 1e-7, ["performance", "effects"])


@pytest.mark.parametrize(("factor", "heterogeneity"), [(5000.0, "common"), (0.001, "full")])
def test_results_scale_with_the_units(factor, heterogeneity):
    table = network(missing=True)
    scaled = table.assign(
        outcome=factor * (table.outcome + 40), age=table.age * 365.25 + 2e6, score=table.score / 1e6
    )
    keys = {
        "heterogeneity": heterogeneity,
        "approaches": ["IIb", "IIIb", "IV", "hierarchical"],
        "registry_weights": 0.5,
    }
    fit, other = fitted(table, **keys), fitted(scaled, **keys)
    for name in fit.models:
        ours, theirs = fit.models[name].predict(table), other.models[name].predict(scaled)
        for end in ("", "_low", "_high"):
            assert_allclose(theirs[f"outcome{end}"] / factor - 40, ours[f"outcome{end}"], atol=1e-6)
            assert_allclose(theirs[f"effect{end}"] / factor, ours[f"effect{end}"], atol=1e-6)
        assert ours["extrapolated"].equals(theirs["extrapolated"])
    # Equation 13 gives all arms one intercept, so its slopes do depend on the outcome's zero.
    slopes = fit.performance["metric"].isin(["r2", "baseline_slope", "benefit_slope"])
    assert_allclose(other.performance["value"][slopes], fit.performance["value"][slopes], atol=1e-6)


def test_a_registry_s_weight_of_zero_leaves_the_effects_to_the_trials():
    table = network()
    confounded = table.assign(
        outcome=table.outcome + 3 * (table.study == "south") * (table.arm != "usual")
    )
    keys = {"approaches": ["IIIa"], "registry_weights": [{"north": 1, "SOUTH": 0}, 0.5]}
    fit = fitted(confounded, **keys)
    assert list(fit.models) == ["IIIa-1_0", "IIIa-0.5"]
    effects = fit.tables["effects"].set_index(["source", "treatment"])["estimate"]
    assert effects["IIIa-1_0", "new"] == pytest.approx(-1, abs=0.25)
    assert effects["IIIa-0.5", "new"] > -0.6


def test_confounded_registries_do_not_move_the_default_model():
    table = network(times=3)
    observed = table.study.isin(["north", "south"]) & (table.arm != "usual")
    fit = fitted(
        table.assign(outcome=table.outcome + 1.5 * observed), approaches=["IIa", "hierarchical"]
    )
    effects = fit.tables["effects"].query("treatment == 'new'").set_index("source")
    assert effects.loc["hierarchical", "estimate"] == pytest.approx(-1, abs=0.3)
    assert effects.loc["IIa", "estimate"] > -0.3
    assert effects.loc["hierarchical, tau = 0", "se"] < effects.loc["hierarchical", "se"]
    assert noted(fit, "designs_disagree", arm="new")
    assert noted(fit, "approaches_disagree", models=["IIa"])


def test_the_prior_on_tau_sets_the_width_with_one_trial():
    table = network({"trial 1": {"usual": 2000, "new": 2000}})
    keys = {"registries": [], "approaches": ["hierarchical"], "priors": {"effects": 0.4}}
    fit = fitted(table, **keys)
    se = fit.tables["effects"].set_index("source")["se"]
    tau = 0.4 * table.outcome.std(ddof=0)
    assert se["hierarchical"] == pytest.approx(np.hypot(se["hierarchical, tau = 0"], tau), rel=0.01)
    assert noted(fit, "in_one_trial", arms=["new"])


@pytest.mark.parametrize("heterogeneity", ["common", "treatment", "full"])
def test_a_binary_outcome_is_modelled_on_the_log_odds(heterogeneity):
    table = network(binary=True, missing=True, times=4)
    fit = fitted(table, event="yes", heterogeneity=heterogeneity, registry_weights=0.5)
    for name in ("IIa", "IIb", "IIIb-0.5", "hierarchical"):
        slope = coefficient(fit.models[name], "usual", "score")
        assert abs(slope["estimate"] - 0.6) < 3 * slope["se"] < 0.5
    effects = fit.tables["effects"].query("treatment == 'newer' and source != 'IV'")
    assert_allclose(effects["estimate"], -2, atol=0.4)
    predicted = fit.model.predict(table)
    assert predicted[["outcome_low", "outcome_high"]].stack().between(0, 1).all()
    assert {"brier", "auc", "calibration_slope", "c_for_benefit"} <= set(fit.performance["metric"])


def test_chains_that_are_too_short_are_reported(monkeypatch):
    monkeypatch.setattr(posteriors, "DRAWS", 10)
    assert noted(fitted(network(), approaches=["IIb"]), "poor_mixing")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"approaches": ["IIx"]}, "Did you mean 'II"),
        ({"approaches": ["IIIa"], "registries": []}, "IIIa needs a registry"),
        ({"registries": ["nort"]}, "Did you mean 'north'"),
        ({"target_registry": "trial 9"}, "not among the studies with rows"),
        ({"target_registry": "trial 1", "approaches": "IIIa"}, "baseline from registries"),
        ({"registry_weights": [1.5]}, "between 0 and 1"),
        ({"registry_weights": {"north": 0.5}}, "one weight for each"),
        ({"split": "clinic"}, "exactly one registry"),
        ({"registries": ["north"], "split": "ward"}, "'ward'"),
        ({"priors": {"effect": 0.2}}, "Did you mean 'effects'"),
        ({"bootstraps": 10}, "Did you mean 'bootstrap'"),
    ],
)
def test_bad_options_are_refused_by_name(keys, message):
    with pytest.raises(InputError, match=message):
        fitted(network(), **keys)


def test_the_arthritis_example_has_the_paper_s_shape():
    table = arthritis()
    assert table.equals(arthritis())
    assert table.groupby("study").size().tolist() == [2057, 1069, 517, 1216, 791]
    assert len(COVARIATES) == 9
    assert table[list(COVARIATES)].isna().any().any()
    assert (table[table.study.isin(REGISTRIES)].groupby("study").arm.nunique() == 3).all()


def test_the_default_beats_the_published_models_under_confounding():
    rows = [row for k in range(20) for row in score(SETTINGS["confounded registries"], 0, k)]
    means = pd.DataFrame(rows).groupby("model").mean()
    error = np.sqrt(means["effect_mse"])
    assert error["hierarchical"] < 0.6 * error.drop("hierarchical").min()
    assert means.loc["hierarchical", ["effect_coverage", "outcome_coverage"]].min() > 0.92
