"""Surveys, their design-based variance beside R's survey, and baseline tables."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_cases import loaded, stops, trials, with_cell
from notes import noted

from trialbridge.data.sources import Target
from trialbridge.effects.target import covariance_of_mean

REFERENCE = Path(__file__).parents[1] / "reference"
SURVEY = pd.read_csv(REFERENCE / "survey_design.csv")
CASES = json.loads((REFERENCE / "survey_design.json").read_text())["cases"]
TRIALS = trials().assign(score=np.arange(60) / 6, male=lambda frame: frame.sex == "F")
DESIGN = {"weight": "weight", "strata": "stratum", "cluster": "psu"}


def survey(table=SURVEY, **keys):
    return loaded(TRIALS, Target(table, **keys), covariates=["age", "score"]).target


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case["keys"]))
def test_means_and_covariance_agree_with_svymean(case):
    target = survey(REFERENCE / "survey_design.csv", **case["keys"])
    np.testing.assert_allclose(target.weights @ target.x / len(target.x), case["means"], rtol=1e-9)
    np.testing.assert_allclose(covariance_of_mean(target.x, target), case["covariance"], rtol=1e-8)


def test_rescaling_the_weights_changes_nothing():
    scaled = survey(SURVEY.assign(weight=SURVEY.weight / 977), **DESIGN)
    np.testing.assert_allclose(scaled.weights, survey(**DESIGN).weights)


@pytest.mark.parametrize(
    ("column", "value"), [("weight", None), ("weight", -1), ("psu", None), ("stratum", "NA")]
)
def test_a_gap_in_the_design_stops(column, value):
    target = Target(with_cell(SURVEY, column, value), **DESIGN)
    stops(f"'{column}'", "1 row", tables=TRIALS, target=target, covariates=["age"])


def test_a_lonely_cluster_is_noted_and_a_subgroup_counted():
    target = survey(**DESIGN | {"cluster": "lonely_psu"}, subgroup={"age": {"min": 65}})
    assert noted(target, "lone_clusters", strata=1)
    assert [step.n for step in target.steps] == [150, (SURVEY.age >= 65).sum()]


AGE = {"age": {"mean": 41, "sd": 11}}


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("sex", {"F": 0.26, "M": 0.74}),
        ("sex", {"f": 0.26}),
        ("sex", {"F": 0.2574, "M": 0.7326}),
        ("male", 0.74),
        ("male", {"mean": 0.74}),
        ("male", {0: 0.26, 1: 0.74}),
    ],
)
def test_a_baseline_table(name, entry):
    target = Target.from_summary(AGE | {name: entry}, n=1458)
    table = loaded(TRIALS, target, covariates=["age", name]).target
    np.testing.assert_allclose([table.means, table.sds], [[41, 0.74], [11, (0.74 * 0.26) ** 0.5]])


@pytest.mark.parametrize(
    ("summary", "words"),
    [
        (AGE, "lacks 'sex'"),
        (AGE | {"sex": {"F": 26, "M": 74}}, "add up to 100"),
        (AGE | {"sex": {"Female": 0.3, "Male": 0.7}}, "'Female'"),
        (AGE | {"sex": {"Female": 0.3, "M": 0.7}}, "'Female'"),
        (AGE | {"sex": {"mean": 0.3}}, "each level's share"),
        ({"age": 41, "sex": {"F": 0.5}}, "a mean and an sd"),
    ],
)
def test_a_bad_baseline_table_stops(summary, words):
    stops(words, tables=TRIALS, target=Target.from_summary(summary, n=99))


def test_a_baseline_table_cannot_serve_a_spline():
    variables = {"age": {"knots": [40, 50, 60]}}
    target = Target.from_summary(AGE, n=99)
    stops("Remove its knots", tables=TRIALS, target=target, covariates=["age"], variables=variables)
