"""Labels and units: in the plan, and from the files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import trialbridge as tb
from trialbridge.data.load import load
from trialbridge.data.options import Options
from trialbridge.data.read.captions import from_caption, unit_key


def options(covariates=("age", "sex"), **keys):
    return Options.parse({"control": "A", "covariates": list(covariates), **keys}, "plan")


WORDS = {"age": {"label": "Age", "unit": "years"}, "sex": {"label": " Sex\nat birth"}}


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("age", "Age"),
        ("sex=M", "Sex at birth: M"),
        ("age''", "Age, spline 2"),
        ("age, spline 1", "Age, spline 1"),
        ("age²", "Age²"),
        ("age × sex=M", "Age × Sex at birth: M"),
        ("sex=M × age", "Sex at birth: M × Age"),
        ("age group=2 × 2", "age group: 2 × 2"),
        ("age=old", "age=old"),
        ("ageing", "ageing"),
        ("(intercept)", "(intercept)"),
    ],
)
def test_terms_are_worded(term, words):
    worded = options(["age", "sex", "age group", "age=old"], variables=WORDS)
    assert worded.term_label(term) == words


def test_no_two_columns_read_alike():
    worded = options(variables=WORDS | {"outcome": {"label": "age"}})
    assert worded.label_with_unit("age") == "Age [age] (years)"
    assert worded.label_of("outcome") == "age [outcome]"
    assert worded.unit_of("sex") is None


def test_sites_need_not_agree_on_wording():
    worded = options(variables=WORDS | {"outcome": {"label": "Death"}}, event=1)
    assert worded.settings() == options(event=1, variables={"age": {}}).settings()


@pytest.mark.parametrize("given", [{"label": "x" * 121}, {"unit": "x" * 31}, {"label": "\x1b[2J"}])
def test_wording_is_a_short_line_of_text(given):
    with pytest.raises(tb.InputError, match=r"variables\.age\.(label|unit)"):
        options(variables={"age": given})


@pytest.mark.parametrize(
    "unit",
    ["mg/dL", "kg/m^2", "kg/m²", "µmol/L", "years", "%", "mm Hg", "10^9/L", "mL/min/1.73 m2", "L"],
)
def test_a_trailing_unit_is_parted_from_its_label(unit):
    assert from_caption(f"Level ({unit})").model_dump() == {"label": "Level", "unit": unit}


@pytest.mark.parametrize(
    "aside", ["N", "C", "M", "11", "0-10", "24 h", "1=yes", "Y/N", "log", "LOCF"]
)
def test_other_brackets_stay_in_the_label(aside):
    assert from_caption(f"Level ({aside})").model_dump() == {
        "label": f"Level ({aside})",
        "unit": None,
    }


def test_units_are_compared_by_meaning():
    for one, other in [("YEARS", "yr"), ("kg/m^2", "KG/M²"), ("µg/L", "ng/mL"), ("IU/L", "U/L")]:
        assert unit_key(one) == unit_key(other)
    assert len(set(map(unit_key, ["mg/dL", "mg/L", "mmol/L", "months", "m", "min", "mm"]))) == 7


def trial(study="S", n=60):
    rng = np.random.default_rng(list(study.encode()))
    numbers = {
        name: rng.normal(50, 5, n).round(1) for name in ("age", "weight", "outcome", "start")
    }
    return pd.DataFrame({"study": study, "arm": ["A", "B"] * (n // 2), **numbers})


LABELS = {"age": "Âge", "weight": "Weight (kg)", "outcome": "Glucose (mg/dL)"}
WRITERS = {"sav": pyreadstat.write_sav, "dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport}


def saved(folder, study="S", ending="sav", **labels):
    path = folder / f"{study}.{ending}"
    WRITERS[ending](trial(study), str(path), column_labels=LABELS | labels)
    return path


def found(tables, covariates=("age", "weight"), **keys):
    given = options(covariates, **keys)
    loaded = load(tables, given)
    worded = given.worded(loaded.captions)
    assert worded.settings() == given.settings()
    doubts = [str(note) for note in loaded.notes if note.code == "units_disagree"]
    return {name: worded.label_with_unit(name) for name in given.measured}, doubts


@pytest.mark.parametrize("ending", WRITERS)
def test_files_give_their_labels(tmp_path, ending):
    assert found(saved(tmp_path, ending=ending)) == (LABELS, [])


def test_r_gives_labels_and_units():
    words, _ = found(Path(__file__).parent / "files/captions.rds")
    assert words == {"age": "Âge (years)", "weight": "Weight (kg)", "outcome": "outcome (days)"}


def test_the_plan_comes_first(tmp_path):
    variables = {"age": {"label": ""}, "weight": {"label": "Mass"}, "outcome": {"unit": ""}}
    words, _ = found(saved(tmp_path), variables=variables)
    assert words == {"age": "age", "weight": "Mass (kg)", "outcome": "Glucose"}


@pytest.mark.parametrize(
    ("label", "keys", "words"),
    [
        ("Glucose (mg/dL)", {"multiply": {"outcome": 0.0555}}, "Glucose"),
        ("Glucose in mg/dL", {"multiply": {"outcome": 0.0555}}, "outcome"),
        ("Pain", {"multiply": {"outcome": -1}}, "outcome"),
        ("Glucose (mg/dL)", {"change_from": "start"}, "Glucose, change from baseline (mg/dL)"),
        ("Glucose (mg/dL)", {"rename": {"outcome": "start"}}, "outcome"),
        ("Glucose (mg/dL)", {"recode": {"outcome": {"2.5": "<5"}}}, "outcome"),
        ("Analysis Value", {}, "outcome"),
        ("x" * 200, {}, "outcome"),
    ],
)
def test_a_label_is_kept_only_while_it_is_true(tmp_path, label, keys, words):
    assert found(tb.Data(saved(tmp_path, outcome=label), **keys))[0]["outcome"] == words


def test_files_that_disagree(tmp_path):
    first = saved(tmp_path, "S", outcome="Glucose, week 2")
    second = saved(
        tmp_path, "T", age="Âge at entry", weight="WEIGHT (lb)", outcome="Glucose, week 24"
    )
    words, (doubt,) = found([first, second])
    assert words == {"age": "Âge", "weight": "WEIGHT", "outcome": "outcome"}
    assert "'kg' in S.sav and 'lb' in T.sav" in doubt
    words, doubts = found([first, tb.Data(second, multiply={"weight": 0.95})])
    assert (words["weight"], doubts) == ("WEIGHT (kg)", [])
    assert "'lb' in the plan" in found(first, variables={"weight": {"unit": "lb"}})[1][0]


def test_adam_says_what_its_values_are():
    subjects = trial().drop(columns=["outcome", "start"]).assign(USUBJID=range(60), AGEU="YEARS")
    long = pd.concat(
        pd.DataFrame({"USUBJID": range(60), "PARAM": parameter, "AVISIT": visit}).assign(
            AVAL=trial(visit)["outcome"], CHG=trial(visit)["start"], CNSR=[0, 0, 1] * 20
        )
        for parameter in ("Glucose (mg/dL)", "Survival (days)")
        for visit in ("Baseline", "Week 24")
    )
    columns = {"outcome": "CHG", "start": {"column": "AVAL", "keep": {"AVISIT": "Baseline"}}}
    keep = {"PARAM": "Glucose (mg/dL)", "AVISIT": "Week 24"}
    join = {"file": long, "on": "USUBJID", "columns": columns, "keep": keep}
    assert found(tb.Data(subjects, join=join), ["age", "start"])[0] == {
        "age": "age (years)",
        "start": "Glucose, Baseline (mg/dL)",
        "outcome": "Glucose, Week 24, change from baseline (mg/dL)",
    }
    times = subjects.merge(long[long["AVISIT"] == "Week 24"].drop(columns="AVISIT"))
    data = tb.Data(times, keep={"PARAM": "Survival (days)"})
    words, _ = found(data, time="AVAL", outcome="CNSR", event=0, horizon=50)
    assert (words["CNSR"], words["AVAL"]) == ("Survival", "AVAL (days)")


def test_results_and_stored_models_carry_what_was_found(tmp_path):
    files, keys = [saved(tmp_path, study) for study in "ST"], {"control": "A", "jobs": 1}
    result = tb.transport(files, trial(), covariates=["weight"], methods=["unweighted"], **keys)
    assert result.options.label_with_unit("weight") == "Weight (kg)"
    fit = tb.develop(files, covariates=["weight"], approaches=["hierarchical"], **keys)
    assert fit.options.unit_of("outcome") == "mg/dL"
    (tmp_path / "model.json").write_text(fit.model.to_json(), "utf-8")
    assert tb.load_model(tmp_path / "model.json").label_with_unit("weight") == "Weight (kg)"
    assert "weight" in set(fit.model.coefficients["term"])
