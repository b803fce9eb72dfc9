"""Filters for empty cells, and steps and changes that name no patient."""

import re

import numpy as np
import pytest
from data_cases import loaded, stops, trials, with_cell
from plans import write_plan

import trialbridge as tb
from trialbridge.data.sources import Data, Target

CLEAN = trials(100, studies=("A",)).assign(record=np.arange(100) + 73_100)


@pytest.mark.parametrize("empty", ["", None, [""], ["", "WOCF"]])
def test_a_filter_for_empty_cells(empty, tmp_path):
    frame = CLEAN.assign(DTYPE=np.resize(["", "LOCF", None, " ", "LOCF"], 100))
    frame.to_csv(path := tmp_path / "t.csv")
    for table in (frame, path):
        step = loaded(Data(table, keep={"DTYPE": empty})).studies[0].steps[1]
        assert step.n == 60
        assert step.step.startswith("Kept where DTYPE is empty")
        assert len(loaded(Data(table, drop={"DTYPE": empty})).studies[0].y) == 40


def test_among_numbers_na_is_empty_but_among_labels_it_is_not(tmp_path):
    frame = CLEAN.assign(age=CLEAN.age.mask(CLEAN.index < 7), DTYPE=np.resize([None, "LOCF"], 100))
    frame.to_csv(path := tmp_path / "t.csv", na_rep="NA")
    assert len(loaded(Data(path, drop={"age": ""})).studies[0].y) == 93
    stops("no rows left", "List 'NA' too", tables=Data(path, keep={"DTYPE": ""}))


def test_a_recode_fills_the_blanks_of_a_flag_but_not_its_missing_codes():
    frame = CLEAN.assign(outcome=np.resize(["Y", "", "", "?", "Y"], 100))
    data = Data(frame, missing={"outcome": "?"}, recode={"outcome": {"Y": "Y", "N": ""}})
    np.testing.assert_array_equal(loaded(data, event="Y").studies[0].y[:5], [1, 0, 0, np.nan, 1])


def saved_words(found):
    rows = [*found.studies, *filter(None, [found.target])]
    return " ".join(
        str(one) for r in rows for one in (*r.steps, *r.changes, *map(repr, found.notes))
    )


@pytest.mark.parametrize("name", ["id", "record", "USUBJID"])
@pytest.mark.parametrize(
    "condition", [{"min": 73_107, "max": 73_107}, {"min": 73_107, "max": 73_150}, 73_107, 73_207]
)
def test_an_identifier_in_a_filter_is_never_repeated(name, condition):
    frame = CLEAN.rename(columns={"record": name})
    keys = {"drop": {name: condition}}
    join = {"file": frame.assign(key=frame.index), "on": "key", "columns": "outcome", **keys}
    joined = Data(frame.drop(columns="outcome").assign(key=frame.index), join=join)
    for found in (loaded(Data(frame, **keys), Target(frame, **keys)), loaded(joined)):
        assert "dropping those where" in saved_words(found)
        assert "731" not in saved_words(found) and "732" not in saved_words(found)


@pytest.mark.parametrize(
    "keys",
    [
        {"missing": {"record": [73_107, 73_207]}},
        {"recode": {"record": {i + 1: i for i in range(73_100, 73_200)}}},
        {"missing": {"age": 73.107}},
        {"drop": {"age": {"min": 73.107, "max": 73.107}}},
        {"drop": {"sex": "X731"}},
        {"drop": {"sex": "X7"}},
        {"recode": {"sex": {"F": ["F", "X731"], "M": "M"}}},
    ],
)
def test_nor_is_a_value_that_few_patients_have(keys):
    frame = with_cell(with_cell(CLEAN, "age", 73.107), "sex", "X731")
    words = saved_words(loaded(Data(frame, **keys), id="record", covariates="age"))
    assert not any(value in words for value in ("731", "732", "73.1"))


def test_ordinary_criteria_and_codes_are_given_in_full():
    keys = {"keep": {"age": {"min": 30}, "sex": "F"}, "missing": {"age": 999}}
    words = saved_words(loaded(Data(with_cell(CLEAN, "age", 999), **keys), covariates="age"))
    assert all(one in words for one in ("age is at least 30", "sex is 'F'", "'999' taken as"))


def test_no_saved_file_has_an_identifier_from_the_plan(tmp_path):
    keys = {
        "file": "trials.csv",
        "drop": {"record": {"min": 73_107, "max": 73_107}},
        "missing": {"record": [73_108]},
    }
    CLEAN.to_csv(tmp_path / "trials.csv")
    settings = {"control": "placebo", "covariates": ["age"], "id": "record", "jobs": 1}
    job = {"methods": ["unweighted"]}
    plan = write_plan(tmp_path, None, CLEAN[["age"]], data=[keys], transport=job, **settings)
    tb.run(plan, tmp_path / "out")
    tb.summarize(plan, tmp_path / "out" / "site")
    files = [p for p in (tmp_path / "out").rglob("*") if p.suffix in (".json", ".csv", ".html")]
    texts = [file.read_text("utf-8") for file in files]
    assert any("dropping those where record" in text for text in texts)
    assert not any(re.search(r"(?<![\w.])73,?10[78]\b", text) for text in texts)
