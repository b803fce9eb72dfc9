"""On one machine too, no result tells the outcomes of a few patients."""

from collections import defaultdict
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from develop_data import SIZES, centres, effect, fitted, network
from notes import noted
from numpy.testing import assert_allclose

import trialbridge as tb
from trialbridge.prediction.validation import bins

TWO = ["IIa", "hierarchical"]


def saved(table, folder, **keys):
    tb.save(fitted(table, approaches=TWO, **keys), folder)
    files = (path for path in folder.rglob("*.*") if path.is_file() and path.name[0] != ".")
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.mark.parametrize("binary", [False, True])
def test_no_saved_byte_depends_on_a_small_study_or_arm(binary, tmp_path):
    sizes = SIZES | {"pair": {"usual": 1, "new": 1}, "lopsided": {"usual": 60, "new": 3}}
    table = network(sizes, binary=binary)
    few = table.eval("study == 'pair' or (study == 'lopsided' and arm == 'new')")
    other, keys = table.copy(), {"event": "yes"} if binary else {}
    table.loc[few, "outcome"] = "no" if binary else table.outcome[few]
    other.loc[few, "outcome"] = "yes" if binary else table.outcome[few] + 1.5
    assert saved(table, tmp_path / "a", **keys) == saved(other, tmp_path / "b", **keys)


def test_what_is_left_out_is_said_and_counted():
    table = network(SIZES | {"pair": {"usual": 1, "new": 1}, "lopsided": {"usual": 60, "new": 3}})
    fit = fitted(table, approaches=TWO)
    assert noted(fit, "small_study", "pair") and noted(fit, "small_arms", arms=["new"])
    flow = fit.tables["flow"].pipe(lambda t: t[t.arm.isna()]).groupby("study").n.agg(list)
    assert (flow["pair"], flow["lopsided"]) == ([2, 0], [63, 60])
    assert fitted(table, approaches=TWO, min_cell=1).tables["network"].n.sum() == len(table) - 2


def test_many_small_trials_are_pooled_but_never_shown():
    def outcome(rng, d):
        return rng.normal(d.x + (d.arm == "t"))

    small = centres(12, 8, outcome).assign(study=lambda d: "small " + d.study)
    table = pd.concat([centres(3, 40, outcome, seed=5), small])
    keys = {"control": "c", "covariates": ["x"], "approaches": TWO, "jobs": 1}
    fit, open_fit = tb.develop(table, **keys), tb.develop(table, **keys, min_cell=1)
    assert effect(fit).estimate == pytest.approx(effect(open_fit).estimate)
    for name in ("study_coefficients", "performance", "calibration", "benefit", "differences"):
        assert not fit.tables[name].study.str.startswith("small").any()
    for model in fit.held_out_models.values():
        assert set(small.study) <= set(model.studies)
        assert model.target not in set(small.study)


def test_trials_that_cannot_be_fitted_hide_nobody():
    sizes = {f"four {k}": {"usual": 2, "new": 2} for k in range(5)} | {
        "six": {"usual": 3, "new": 3}
    }
    assert fitted(network(SIZES | sizes), approaches=TWO).model.studies == list(SIZES)


def test_a_single_run_s_models_hold_no_study_s_likelihood():
    fit = fitted(network(binary=True), event="yes", approaches=TWO)
    assert not any(model.expansion for model in fit.held_out_models.values())


@pytest.mark.parametrize("lone", ["M", "F"])
def test_a_lone_patient_in_a_category_cannot_be_told_from_the_models(lone):
    """Two models differ by one study's regression, which would fit that patient exactly."""
    table = network()
    arm = table.index[(table.study == "trial 1") & (table.arm == "new")]
    table.loc[arm, "sex"] = "F" if lone == "M" else "M"
    table.loc[arm[0], "sex"] = lone
    other = table.copy()
    other.loc[arm[0], "outcome"] += 1

    def own_prediction(rows):
        own = fitted(rows, approaches=TWO).tables["study_coefficients"].query("study == 'trial 1'")
        patient, study = rows.loc[arm[0]], rows[rows.study == "trial 1"]
        values = {name: patient[name] - study[name].mean() for name in ("age", "score")}
        values |= {"intercept": 1, "sex=M": (lone == "M") - (study.sex == "M").mean()}
        return own.estimate @ own.term.map(values)

    assert own_prediction(other) - own_prediction(table) < 0.2


def test_a_level_that_only_one_patient_has_is_not_fitted():
    table = network()
    table.loc[0, ["sex", "outcome"]] = "X", 6.0
    fit = fitted(table, variables={"sex": {"levels": ["F", "M", "X"]}}, approaches=TWO)
    patients = table.loc[[0, 0]].assign(sex=["X", "F"]).reset_index()
    for model in fit.models.values():
        own, as_woman = model.predict(patients)["outcome"].to_numpy().reshape(2, 3)
        assert_allclose(own, as_woman, atol=1e-6)


def test_a_small_part_of_a_registry_is_held_out_with_another():
    table = network({"north": SIZES["north"]})
    table.loc[:1, "clinic"] = "tiny"
    fit = fitted(table, registries=["north"], split="clinic", approaches=TWO)
    assert fit.performance.n.min() >= 5
    parts = {tuple(model.held_out_parts) for model in fit.held_out_models.values()} - {()}
    assert sorted(map(len, parts)) == [1, 1, 2]


def test_an_arm_with_few_complete_cases_is_not_scored():
    table = network()
    arm = table.index[(table.study == "south") & (table.arm == "newer")]
    table.loc[arm[2:], "score"] = np.nan
    assert fitted(table, approaches=TWO, as_published=True).performance.n.min() >= 5


def test_two_models_bins_never_differ_by_a_few_patients(monkeypatch):
    table = network({"north": {"usual": 400, "new": 400}, "south": {"usual": 400, "new": 400}})
    table["sex"] = np.where(table.index % 400 < 2, "X", table.sex)
    table["age"] = table.age // 10
    keys = {"covariates": ["age", "sex"], "variables": {}}
    cells, made = bins._cells, defaultdict(set)

    def watched(arm, labels):
        for k in range(labels.max()):
            made[arm.y.tobytes()].add(frozenset(np.flatnonzero(labels <= k)))
        return cells(arm, labels)

    monkeypatch.setattr(bins, "_cells", watched)
    fitted(table, **keys, min_cell=20)
    assert len(made) == 4
    for cuts in made.values():
        assert min(len(one ^ other) for one, other in combinations(cuts, 2)) >= 20
