"""Values that cannot be true stop the run; honest skew and honest ties do not."""

import numpy as np
import pytest
from data_cases import assert_same, loaded, stops, trials, with_cell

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
