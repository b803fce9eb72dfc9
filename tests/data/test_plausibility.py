"""Values that cannot be true stop the run; honest skew and honest ties do not."""

import numpy as np
import pytest
from data_cases import assert_same, loaded, stops, trials, with_cell

from trialbridge.core.errors import InputError
from trialbridge.data.new_patients import load_patients
from trialbridge.data.sources import Data

CLEAN = trials()


@pytest.mark.parametrize("more", [{}, {"bands": [45, 55]}, {"knots": [40, 50, 60]}])
def test_a_covariate_outside_its_range_stops(more):
    variables = {"age": {"min": 18, "max": 90} | more}
    assert_same(loaded(CLEAN, variables=variables), loaded(CLEAN, variables={"age": more}))
    old, young = with_cell(CLEAN, "age", 91), with_cell(CLEAN, "age", 17)
    stops("'age' has '91' (1 row), above its max of 90", tables=old, variables=variables)
    stops("The target", "below its min", tables=CLEAN, target=young, variables=variables)


def test_the_outcomes_range_is_that_of_what_is_analysed():
    variables = {"outcome": {"min": -30, "max": 30}}
    raw = CLEAN.assign(outcome=CLEAN.outcome + 80, base=80)
    stops("'outcome'", "above its max", tables=raw, variables=variables)
    found = loaded(Data(raw, change_from="base"), variables=variables)
    np.testing.assert_allclose(found.studies[0].y, loaded(CLEAN).studies[0].y)


def test_a_range_leaves_other_checks_and_categories_alone():
    coded = CLEAN.assign(sex=(CLEAN.sex == "M") + (CLEAN.study == "B") * 1)
    stops("is coded", tables=coded, variables={"sex": {"min": 0, "max": 2}})
    assert_same(loaded(CLEAN, variables={"sex": {"max": 2}}), loaded(CLEAN))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"variables": {"age": {"min": 5, "max": 5}}}, "min must be below max"),
        ({"variables": {"sex": {"levels": ["F", "M"], "min": 0}}}, "are for numbers"),
        ({"variables": {"outcome": {"bands": [1]}}}, "only min and max"),
        ({"variables": {"outcome": {"max": 1}}, "event": 1}, "has no range"),
    ],
)
def test_a_range_that_makes_no_sense_is_named(keys, words):
    stops(words, tables=CLEAN, **keys)


LARGE = trials(400)


@pytest.mark.parametrize("value", [5300, -5300, 1e30])
def test_an_absurd_value_stops_naming_its_study_and_column(value):
    for name in ("age", "outcome"):
        frame = with_cell(LARGE, name, value)
        stops(f"'{name}' has", "(1 row) in study 'B'", tables=frame)
        found = loaded(frame, variables={name: {"min": -1e4, "max": 1e31}})
        assert value in np.c_[found.studies[1].x, found.studies[1].y]
    stops("(1 row) in the target", tables=LARGE, target=with_cell(LARGE, "age", value))
    stops("study 'B'", tables=with_cell(LARGE, "age", value), variables={"age": {"bands": [50]}})


def test_one_end_of_a_range_vouches_only_for_its_own_side():
    frame = with_cell(LARGE, "age", 5300)
    stops("far from all", tables=frame, variables={"age": {"min": 0}})
    assert loaded(frame, variables={"age": {"max": 6000}}).studies[1].x[1, 0] == 5300


@pytest.mark.parametrize("codes", [[77, 88, 99], [9, 9, 9], [8, 9, 9], [-9], [-1, -1, -1], [99.9]])
def test_missing_value_codes_stop(codes):
    frame = LARGE.assign(grade=[*codes, *np.resize([1, 2, 3, 4, 2], 400 - len(codes))])
    good = frame[len(codes) :]
    stops("'grade'", "under missing", "study 'A'", tables=frame, covariates="grade")
    stops("The target", "under missing", tables=good, target=frame, covariates="grade")
    stops("under missing", tables=Data(frame, multiply={"grade": 0.45}), covariates="grade")
    stops("'grade'", "under missing", tables=Data(frame, change_from="grade"))
    found = loaded(Data(frame, missing={"grade": codes}), covariates="grade")
    assert sum(np.isnan(study.x).sum() for study in found.studies) == len(codes)
    loaded(frame, covariates="grade", variables={"grade": {"min": -9, "max": 100}})
    with pytest.raises(InputError, match="empty those cells"):
        load_patients(frame, found.encoding)


HONEST = {
    "log-normal costs": lambda rng, n: rng.lognormal(7, 2, n).round(2),
    "zero-inflated": lambda rng, n: (rng.random(n) < 0.15) * rng.lognormal(7, 1.5, n),
    "exponential prognosis": lambda rng, n: np.exp(rng.normal(size=n)) + rng.normal(size=n),
    "counts": lambda rng, n: rng.negative_binomial(0.4, 0.3, n),
    "days a week": lambda rng, n: rng.choice([0, 1, 2, 7], n),
    "a score with a ceiling": lambda rng, n: rng.normal(85, 10, n).round().clip(0, 99),
}


@pytest.mark.parametrize("kind", HONEST)
def test_honest_skew_runs(kind):
    rng = np.random.default_rng(0)
    for _ in range(20):
        frame = LARGE.assign(outcome=HONEST[kind](rng, 400), age=HONEST[kind](rng, 400))
        assert len(loaded(frame).studies) == 2


def test_one_patient_with_any_cost_in_an_arm_runs():
    costs = np.random.default_rng(0).exponential(3000, 400) * (LARGE.arm == "placebo")
    frame = with_cell(LARGE.assign(outcome=costs), "outcome", 48213.77)
    assert loaded(frame).studies[1].y.max() == 48213.77
