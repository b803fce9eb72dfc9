"""Every measure from aggregates equals the one worked out from the patients' own predictions."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from develop_data import SIZES, TIMED, centres, fitted, network, timed
from notes import doubted, noted
from numpy.testing import assert_allclose
from sklearn.metrics import brier_score_loss, r2_score, roc_auc_score

from trialbridge.pooling import multivariate
from trialbridge.pooling.quadrature import nodes
from trialbridge.prediction.validation.scores import score_study, values_alone

ARMS = ["usual", "new", "newer"]
TWO = ["IIb", "hierarchical"]


@pytest.fixture(scope="module")
def case():
    table = network(missing=True)
    return table[table.outcome.notna()], fitted(table, approaches=TWO)


def scored(model, rows):
    wide = model.predict(rows).pivot(index="patient", columns="treatment", values="outcome")
    wide = wide.loc[rows.index]
    own = [wide.at[patient, arm] for patient, arm in rows.arm.items()]
    return rows.assign(predicted=own, base=wide["usual"])


def values(fit, validation, model, study):
    rows = fit.performance.fillna({"study": "total", "treatment": "all"})
    rows = rows[(rows.validation == validation) & (rows.model == model) & (rows.study == study)]
    rows = rows[rows.design == "registry"] if study == "total" else rows
    return rows.set_index(["metric", "treatment"])["value"]


@pytest.mark.parametrize(("validation", "word"), [("internal", "for"), ("external", "without")])
def test_equations_11_to_14(case, validation, word):
    table, fit = case
    rows = scored(fit.held_out_models[f"IIb {word} south"], table[table.study == "south"])
    found = values(fit, validation, "IIb", "south")
    for arm, group in [("all", rows), *rows.groupby("arm")]:
        error = group.predicted - group.outcome
        assert found["mse", arm] == pytest.approx((error**2).mean())
        assert found["bias", arm] == pytest.approx(error.mean())
        assert found["r2", arm] == pytest.approx(r2_score(group.outcome, group.predicted))

    def line(*columns):
        return sm.OLS(rows.outcome, sm.add_constant(np.column_stack(columns))).fit().params

    ours = [found["calibration_intercept", "all"], *(found["calibration_slope", a] for a in ARMS)]
    assert_allclose(ours, line(*(rows.predicted * (rows.arm == a) for a in ARMS)))
    ours = [found["benefit_intercept", "all"], found["baseline_slope", "all"]]
    ours += [found["benefit_slope", a] for a in ARMS[1:]]
    benefits = [(rows.predicted - rows.base) * (rows.arm == a) for a in ARMS[1:]]
    assert_allclose(ours, line(rows.base, *benefits, *(rows.arm == a for a in ARMS[1:]))[:4])
    within = rows.outcome - rows.groupby("arm").outcome.transform("mean")
    expected = 1 - found["mse", "all"] / (within**2).mean()
    assert found["r2_within_arms", "all"] == pytest.approx(expected)
    assert found["effect_bias", "new"] == pytest.approx(
        found["bias", "new"] - found["bias", "usual"]
    )


def test_totals_and_paired_differences(case):
    table, fit = case
    losses = {}
    for name in TWO:
        parts = [
            scored(fit.held_out_models[f"{name} without {study}"], table[table.study == study])
            for study in ("north", "south")
        ]
        rows = pd.concat(parts)
        losses[name] = (rows.predicted - rows.outcome) ** 2
        found = values(fit, "external", name, "total")
        assert found["mse", "all"] == pytest.approx(losses[name].mean())
        assert found["r2", "all"] == pytest.approx(r2_score(rows.outcome, rows.predicted))
    gaps = losses["IIb"] - losses["hierarchical"]
    row = fit.tables["differences"].pipe(lambda t: t[t.study.isna()]).iloc[0]
    assert row["difference"] == pytest.approx(gaps.mean())
    within = gaps - gaps.groupby([rows.study, rows.arm]).transform("mean")
    assert row["se"] == pytest.approx(within.sem(), rel=0.01)


def test_bins_and_the_spread_of_benefit(case):
    table, fit = case
    model, rows = fit.held_out_models["IIb for north"], table[table.study == "north"]
    bins = fit.tables["calibration"].query(
        "validation == 'internal' and model == 'IIb' and study == 'north'"
    )
    # Later models' cuts may have been moved onto those of this one.
    usual = scored(fit.held_out_models["hierarchical without north"], rows)
    usual = usual.query("arm == 'usual'").sort_values("predicted")
    first = fit.calibration.query(
        "validation == 'external' and model == 'hierarchical' and study == 'north'"
    ).iloc[0]
    assert bins["n"].sum() == len(rows)
    assert bins["n"].min() >= 20
    assert first["observed"] == pytest.approx(usual.outcome.head(first["n"]).mean())
    effect = model.predict(rows).query("treatment == 'new'")["effect"]
    spread = (
        fit.tables["benefit"].set_index(["model", "study", "treatment"]).loc["IIb", "north", "new"]
    )
    assert spread["mean"] == pytest.approx(effect.mean())
    assert spread["q95"] == pytest.approx(effect.quantile(0.95), abs=0.051 * effect.std())


def test_trials_outcomes_are_scored_but_the_total_is_the_registries(case):
    table, fit = case
    trials = fit.performance.query("design == 'trial'")
    assert set(trials["metric"][trials.study.isna()]) == {"effect_bias", "benefit_slope"}
    assert set(trials["validation"]) == {"external"}
    rows = scored(fit.held_out_models["IIb without trial 1"], table[table.study == "trial 1"])
    mse = ((rows.predicted - rows.outcome) ** 2).mean()
    assert values(fit, "external", "IIb", "trial 1")["mse", "all"] == pytest.approx(mse)


def test_as_published_scores_complete_cases(case):
    table, fit = case
    published = fitted(table, approaches=TWO, as_published=True)
    north = table[table.study == "north"]
    for one, n in ((fit, len(north)), (published, len(north.dropna()))):
        assert one.performance.query("study == 'north'")["n"].max() == n


@pytest.mark.parametrize(
    ("keys", "held", "name"),
    [
        ({}, "study == 'south'", "without south"),
        (
            {"registries": ["north"], "split": "clinic"},
            "study == 'north' and clinic == 'hill'",
            "without north: hill",
        ),
    ],
)
def test_nothing_of_the_held_out_part_enters_the_fit(keys, held, name):
    table = network(missing=True)
    changed, rows = table.copy(), table.eval(held)
    changed.loc[rows, ["outcome", "age"]] = table.loc[rows, ["outcome", "age"]] * 1.5 + 2
    fit, other = (fitted(one, approaches=TWO, **keys) for one in (table, changed))
    assert not np.allclose(fit.model.estimates, other.model.estimates)
    for approach in TWO:
        one, two = (f.held_out_models[f"{approach} {name}"] for f in (fit, other))
        pd.testing.assert_frame_equal(one.predict(table), two.predict(table), check_exact=True)


def test_a_lone_registry_is_split_or_said_to_be_unvalidated():
    table = network({name: arms for name, arms in SIZES.items() if name != "south"})
    assert noted(fitted(table, registries=["north"], approaches=TWO), "lone_registry")
    fit = fitted(table, registries=["north"], approaches=TWO, split="clinic")
    rows = fit.performance.query("validation == 'external' and metric == 'mse' and model == 'IIb'")
    rows = rows[rows.design == "registry"]
    sizes = rows[rows.treatment.isna()].fillna({"study": "total"}).set_index("study")["n"].to_dict()
    clinics = table[table.study == "north"].clinic.value_counts()
    assert sizes == {f"north: {name}": n for name, n in clinics.items()} | {"total": 400}


def test_many_studies_are_held_out_in_ten_groups():
    table = network({f"trial {k}": {"usual": 30, "new": 30} for k in range(13)})
    fit = fitted(table, registries=[], approaches=["IIa"])
    assert sum(bool(model.held_out) for model in fit.held_out_models.values()) == 10
    assert fit.performance.query("validation == 'external'")["study"].nunique() == 13


def test_the_optimism_of_least_squares_is_mallows():
    table = network({"north": {"usual": 150, "new": 150}})
    fit = fitted(table, registries=["north"], approaches=["IIa", "IV"], bootstrap=400)
    for name, parameters in (("IIa", 8), ("IV", 5)):
        apparent, corrected = (
            values(fit, v, name, "north")["mse", "all"] for v in ("internal", "corrected")
        )
        assert corrected - apparent == pytest.approx(2 * parameters * apparent / 300, rel=0.3)


def test_the_bootstrap_corrects_every_model_with_missing_values():
    fit = fitted(network(missing=True), bootstrap=3)
    counts = fit.performance["validation"].value_counts()
    assert counts["corrected"] == counts["internal"]


@pytest.mark.parametrize(
    ("table", "keys"),
    [
        (network(missing=True), {}),
        (network(binary=True), {"event": "yes", "registries": []}),
        (timed(), TIMED),
    ],
)
def test_a_resample_s_measures_are_those_of_the_table(table, keys, monkeypatch):
    """Approach IV has no benefit slope, so the stacked regressions differ in their columns."""
    found = {}

    def watched(study, evidence, sets, options):
        for one in (one for one in sets if one.validation == "internal"):
            values = values_alone(one, options, one.time(options))
            found.update({(study, model, t or "", metric): v for model, (t, metric), v in values})
        return score_study(study, evidence, sets, options)

    monkeypatch.setattr(import_module("trialbridge.api.develop"), "score_study", watched)
    rows = fitted(table, approaches=["IIa", "IV"], **keys).performance.fillna({"treatment": ""})
    rows = rows.query("validation == 'internal'").set_index(
        ["study", "model", "treatment", "metric"]
    )
    assert found == pytest.approx(rows.value.to_dict(), abs=1e-9)


def test_rough_nodes_hardly_move_the_hierarchical_model_s_optimism(monkeypatch):
    def optimism():
        fit = fitted(network(), approaches=["hierarchical"], bootstrap=4)
        internal, corrected = (
            values(fit, v, "hierarchical", "south")["mse"] for v in ("internal", "corrected")
        )
        return corrected - internal

    rough = optimism()
    monkeypatch.setattr(multivariate, "nodes", lambda *given, rough: nodes(*given))
    assert 0 < np.abs(rough - optimism()).max() < 0.1 * np.abs(rough).max()


def test_binary_measures():
    table = network(binary=True, times=2)
    fit = fitted(table, event="yes", approaches=TWO)
    rows = scored(fit.held_out_models["IIb without south"], table[table.study == "south"])
    y, log_odds = (rows.outcome == "yes") * 1.0, np.log(rows.predicted / (1 - rows.predicted))
    found = values(fit, "external", "IIb", "south").xs("all", level="treatment")
    family = sm.families.Binomial()
    assert found["brier"] == pytest.approx(brier_score_loss(y, rows.predicted))
    arms = [rows.arm == arm for arm in ARMS]
    aucs = [roc_auc_score(y[arm], rows.predicted[arm]) for arm in arms]
    weights = [y[arm].sum() * (1 - y[arm].mean()) for arm in arms]
    assert found["auc"] == pytest.approx(np.average(aucs, weights=weights))
    level = sm.GLM(y, np.ones(len(y)), family, offset=log_odds).fit().params.iloc[0]
    slope = sm.GLM(y, sm.add_constant(log_odds), family).fit().params.iloc[1]
    assert_allclose(
        found[["calibration_intercept", "calibration_slope"]], [level, slope], atol=1e-6
    )


def test_as_published_keeps_the_paper_s_benefit_line_and_one_auc():
    table = network(binary=True)
    fit = fitted(table, event="yes", approaches=["IIa"], as_published=True)
    rows = scored(fit.held_out_models["IIa without south"], table[table.study == "south"])
    found, y = values(fit, "external", "IIa", "south"), (rows.outcome == "yes") * 1.0
    assert found["auc", "all"] == pytest.approx(roc_auc_score(y, rows.predicted))
    benefits = [(rows.predicted - rows.base) * (rows.arm == a) for a in ARMS[1:]]
    line = sm.OLS(y, sm.add_constant(np.column_stack([rows.base, *benefits]))).fit().params
    assert_allclose([found["benefit_slope", a] for a in ARMS[1:]], line[2:])


def test_a_model_of_noise_earns_nothing_for_the_average_effect():
    table = centres(4, 600, lambda rng, d: 1 * (rng.random(len(d)) < 0.05 + 0.8 * (d.arm == "t")))
    keys = {"control": "c", "covariates": ["x", "z"], "variables": {}, "registries": []}
    scores = fitted(table, event=1, approaches=["hierarchical"], **keys).performance
    total = scores[scores.study.isna()].groupby("metric").value.first()
    assert total["r2"] > 0.6
    assert total["auc"] == pytest.approx(0.5, abs=0.06)
    assert total["r2_within_arms"] < 0.01
    assert total["benefit_slope"] < 0.5


def test_a_setting_that_is_predicted_badly_raises_a_doubt(case):
    table, fit = case
    assert not noted(fit, "worse_than_mean")
    shifted = table.assign(outcome=table.outcome + 3 * (table.study == "south"))
    assert doubted(fitted(shifted, approaches=TWO), "worse_than_mean")
