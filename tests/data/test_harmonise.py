"""Each key of `[[data]]`, and what stops without it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_cases import assert_same, loaded, stops, trials, with_cell
from notes import noted

from trialbridge.core.errors import InputError
from trialbridge.data.options import Options
from trialbridge.data.sources import Data, data_from_plan, target_from_plan

CLEAN = trials()
A, B = (CLEAN[CLEAN.study == name].reset_index(drop=True) for name in "AB")


def test_a_trial_with_its_own_names_codes_and_units():
    own = pd.DataFrame(
        {
            "TRT": B.arm.map({"placebo": "PBO", "active": "25 mg"}),
            "outcome": B.outcome,
            "MONTHS": (B.age * 12).mask(B.index == 3, 999),
            "SEX": B.sex.map({"M": 1, "F": 2}),
        }
    )
    data = Data(
        own,
        study="B",
        rename={"arm": "TRT", "age": "months"},
        recode={"arm": {"active": ["25 mg", "50 mg"], "placebo": "PBO"}, "SEX": {"M": 1, "F": 2}},
        missing={"age": [999]},
        multiply={"age": 1 / 12},
    )
    found = loaded([data, A])
    assert_same(found, loaded([A, B.assign(age=B.age.mask(B.index == 3))]))
    assert {change.column for change in found.studies[1].changes} == {"arm", "age", "sex"}


def test_a_value_that_a_recode_does_not_cover_stops():
    stops("'M'", "does not cover", tables=Data(CLEAN, recode={"sex": {"woman": "F"}}))
    coded = with_cell(CLEAN.assign(sex=(CLEAN.sex == "M") + 1), "sex", 0)
    stops("'0' (1 row)", tables=Data(coded, recode={"sex": {0: 1, 1: 2}}))


def test_a_recode_mends_words_among_numbers():
    data = Data(with_cell(CLEAN, "age", "90+"), recode={"age": {92.5: "90+"}})
    assert_same(loaded(data), loaded(with_cell(CLEAN, "age", 92.5)))


def test_a_recode_can_tell_apart_labels_that_differ_in_case():
    frame = CLEAN.replace({"F": "Aa", "M": "aa"})
    assert_same(loaded(Data(frame, recode={"sex": {"F": "Aa", "M": "aa"}})), loaded(CLEAN))


def test_doses_merge_and_a_comparator_is_counted_out():
    frame = A.assign(arm=np.resize(["PBO", "25 mg", "50 mg", "100 mg", "other"], 30))
    recode = {"arm": {"placebo": "PBO", "active": ["25 mg", "50 mg", "100 mg"]}}
    (study,) = loaded(Data(frame, recode=recode, drop={"arm": "other"})).studies
    assert [(step.n, step.by_arm) for step in study.steps] == [
        (30, {"placebo": 6, "active": 18, "other": 6}),
        (24, {"placebo": 6, "active": 18}),
    ]
    for names in (["placebo", "active"], ["PBO", "25 mg", "50 mg", "100 mg"]):
        assert len(loaded(Data(frame, recode=recode, keep={"arm": names})).studies[0].y) == 24


def test_filters_remove_rows_before_they_are_checked():
    frame = with_cell(with_cell(A, "age", "<5"), "arm", None).assign(itt=A.index != 3)
    (study,) = loaded(Data(frame, keep={"age": {"min": 45}, "itt": True})).studies
    assert study.ids.tolist() == A.index[(A.age >= 45) & (A.index != 3)].tolist()


def test_filters_say_what_they_miss():
    stops("no rows left", "Did you mean 'active'?", tables=Data(A, keep={"arm": "activ"}))
    stops("no column 'ag'", tables=Data(A, keep={"ag": {"min": 1}}))
    assert noted(
        loaded(Data(A, drop={"sex": "X"})), "unused_filter_value", lacking="'X'", key="drop"
    )
    assert noted(loaded(Data(CLEAN, keep={"study": "A"})), "study_filtered_out", "B")


def test_a_step_never_names_a_patient():
    frame = A.assign(id=[f"P{i}" for i in A.index])
    found = loaded(Data(frame, drop={"id": ["P1", "P7", "P77"]}))
    step = found.studies[0].steps[1]
    assert (step.step, step.n) == (
        "Left after dropping those where id is among 3 listed values",
        28,
    )
    assert "P7" not in repr(found.notes[0])


def adam():
    subjects = A.drop(columns="outcome").assign(USUBJID=[f"A-{i:02}" for i in A.index])
    week6 = pd.DataFrame({"USUBJID": subjects.USUBJID, "WEEK": 6.0, "BASE": 80.0})
    week6["AVAL"] = 80 + A.outcome
    return subjects, pd.concat([week6.assign(WEEK=2.0, AVAL=0.0), week6[2:][::-1]])


def test_a_left_join_keeps_dropouts_as_missing_outcomes():
    subjects, visits = adam()
    join = {"file": visits, "on": "usubjid", "columns": {"outcome": "AVAL", "base": "BASE"}}
    data = Data(subjects, join=join | {"keep": {"WEEK": 6}}, change_from="base")
    (study,) = loaded(data, id="USUBJID").studies
    np.testing.assert_allclose(study.y, A.outcome.mask(A.index < 2))
    assert study.ids[0] == "A-00"
    stops("more than one row for 28 subjects", tables=Data(subjects, join=join))


def test_a_join_that_matches_nobody_stops_and_strangers_are_noted():
    subjects, visits = adam()
    join = {"file": visits, "on": "USUBJID", "columns": {"outcome": "AVAL"}, "keep": {"WEEK": 6}}
    stops("No row of", tables=Data(subjects.assign(USUBJID=A.index), join=join))
    assert noted(loaded(Data(subjects[:-2], join=join)), "unjoined_rows", rows=2)


def test_a_join_on_study_and_subject():
    subjects = pd.concat([A, B]).reset_index(names="number")
    join = {"file": subjects[::-1], "on": ["study", "number"], "columns": ["outcome"]}
    assert_same(loaded(Data(subjects.drop(columns="outcome"), join=join)), loaded(CLEAN))


def test_common_bands_serve_numbers_and_text():
    banded = B.assign(age=np.where(B.age < 50, "young", "old"))
    stops("text in", "variables.age.bands", tables=[A, banded])
    data = Data(banded, recode={"age": {"<50": "young", ">=50": "old"}})
    found = loaded([with_cell(A, "age", 50.0), data], variables={"age": {"bands": [50]}})
    assert found.encoding.terms == ["age=>=50", "sex=M"]
    assert found.studies[0].x[3, 0] == 1
    assert (found.studies[1].x[:, 0] == (B.age >= 50)).all()


def test_declared_levels_set_the_reference_and_the_spelling():
    frame = with_cell(CLEAN, "sex", "NA")
    found = loaded(frame, variables={"sex": {"levels": ["m", "f"]}})
    assert found.encoding.terms == ["age", "sex=f"]
    assert np.isnan(found.studies[1].x[1, 1])
    stops(
        "'U' (1 row)",
        tables=with_cell(CLEAN, "sex", "U"),
        variables={"sex": {"levels": ["F", "M"]}},
    )


def test_labels_may_be_typed_as_numbers_or_booleans():
    frame = CLEAN.assign(
        arm=(CLEAN.arm == "active") * 1.0, sex=(CLEAN.sex == "M") + 1, outcome=CLEAN.outcome > 0
    )
    for event in (1, True, np.int64(1), "TRUE"):
        found = loaded(frame, control=0, event=event, variables={"sex": {"levels": (1, 2)}})
        assert (found.studies[0].arms, found.encoding.terms) == (("0", "1"), ["age", "sex=2"])
        assert (found.studies[0].y == (A.outcome > 0)).all()


@pytest.mark.parametrize("codes", [{"M": 1, "F": 2}, {"M": "Male", "F": "Female"}])
def test_different_codes_for_sex_stop(codes):
    other = B.assign(sex=B.sex.map(codes))
    stops("'sex'", "Recode", tables=[A, other])
    stops("'sex'", "ecode", tables=pd.concat([A, other]))
    stops("'sex'", "Recode", tables=A, target=other)


def test_zero_one_beside_one_two_stops():
    tables = [A.assign(sex=(A.sex == "M") * 1), B.assign(sex=(B.sex == "M") + 1)]
    stops("'0' and '1' in study 'A'", "'1' and '2' in study 'B'", tables=tables)


def test_pounds_among_kilograms_are_noted():
    assert loaded(CLEAN).notes == ()
    (note,) = loaded([A, B.assign(age=B.age * 2.2046)]).notes
    assert noted([note], "other_units", column="age").values["odd"][0][0] == "study 'B'"


@pytest.mark.parametrize("variables", [{}, {"age": {"bands": [45, 55]}}])
def test_an_undeclared_999_stops(variables):
    stops("'999' (1 row)", "study 'B'", tables=with_cell(CLEAN, "age", 999), variables=variables)


@pytest.mark.parametrize("variable", [{"bands": [45, 55]}, {"knots": [40, 50, 60]}])
def test_bands_and_knots_do_not_hide_other_codes(variable):
    assert loaded(CLEAN, variables={"age": variable}).notes == ()
    found = loaded([A, B.assign(age=np.resize([1, 2, 3], 30))], variables={"age": variable})
    assert noted(found, "beyond_cut_points", sources=["study 'B'"], column="age")


def test_the_same_file_study_or_patient_twice_stops(tmp_path):
    A.to_csv(path := tmp_path / "a.csv")
    stops("More than one table holds study 'A'", tables=[path, path])
    stops("More than one table holds study", tables=[CLEAN, A.assign(study="a")])
    stops("the same patients", tables=[path, Data(A[::-1], study="copy")])
    stops("more than one row for 1 patient", tables=A.assign(id=[0, *range(29)]), id="id")


def test_a_backwards_rename_is_explained():
    data = Data(A.rename(columns={"age": "years"}), rename={"years": "age"})
    assert "\n" not in stops("new = old: age = 'years'", tables=data)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"recod": {}}, "Did you mean 'recode'?"),
        ({"recode": {"a": {"x": 1, "y": 1}}}, "two new values"),
        ({"keep": {"a": {}}}, "min, max"),
        ({"multiply": {"a": 0}}, "cannot be 0"),
        ({"multiply": {"a": "1/12"}}, "valid number"),
        ({"join": {"on": "id"}}, "needs a file"),
    ],
)
def test_bad_keys_are_named(keys, words):
    with pytest.raises(InputError, match=words):
        data_from_plan({"file": "a.csv", **keys}, Path())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"covariates": []}, "from 1 to"),
        ({"covariates": ["Outcome"]}, "only one of"),
        ({"variables": {"agee": {}}}, "Did you mean 'age'?"),
        ({"variables": {"age": {"knots": [3, 2, 4]}}}, "must rise"),
        ({"variables": {"age": {"knots": [1, 2]}}}, "from 3 to"),
        ({"variables": {"age": {"levels": ["a", "A"]}}}, "repeats"),
        ({"variables": {"age": {"levels": ["a", "b"], "bands": [1, 2]}}}, "need 3 levels"),
        ({"control": " "}, "blank"),
    ],
)
def test_bad_options_are_named(keys, words):
    with pytest.raises(InputError, match=words):
        Options.parse({"control": "placebo", "covariates": ["age"]} | keys, "plan")


def test_a_plans_paths_are_relative_to_it():
    join = {"file": "raw\\visits.xpt", "on": "id", "columns": "outcome"}
    data = data_from_plan({"file": "a.csv", "join": join}, Path("plans"))
    assert (data.table, data.keys.join[0].file) == (
        Path("plans/a.csv"),
        Path("plans/raw/visits.xpt"),
    )
    assert target_from_plan({"n": 9, "summary": {"male": 0.5}}, Path()).keys.n == 9
