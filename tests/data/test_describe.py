"""Descriptions, the disclosure check and the draft plan."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from data_cases import least, loaded, trials, with_cell

from trialbridge.core.errors import InputError
from trialbridge.data.description.records import Description, describe, describe_target
from trialbridge.data.description.tables import frames
from trialbridge.data.disclosure import check_disclosure, small_two_way_counts
from trialbridge.data.draft.plan import draft_plan
from trialbridge.data.sources import Data, Target, data_from_plan

TRIAL = trials(120, studies=["A"])


def one(frame=TRIAL, **options):
    found = loaded(frame, **options)
    return found.studies[0], found.encoding


def test_a_description_holds_no_patients_value():
    frame = TRIAL.assign(age=np.random.default_rng(0).normal(50, 10, 120))
    description = describe(*one(frame))
    text = description.model_dump_json()
    assert not any(f"{age:.4f}"[:-1] in text for age in frame.age)
    age = description.covariates[0]
    assert (age.mean, age.sd) == pytest.approx((frame.age.mean(), frame.age.std()))
    assert all(quantile % 2 == 0 for quantile in age.quantiles)
    assert Description.model_validate(description.model_dump(mode="json")) == description


def test_a_few_values_are_not_described():
    study, encoding = one()
    assert describe(study.take(np.arange(20)), encoding).covariates[0].quantiles is None
    assert describe(study.take(np.arange(2)), encoding).covariates[0].mean is None


def test_the_tables():
    frame = with_cell(with_cell(TRIAL, "age", None), "outcome", None, 4)
    target = Target(TRIAL.assign(w=np.where(TRIAL.sex == "M", 3, 1)), weight="w")
    found = loaded(Data(frame, keep={"sex": ["F", "M"]}, multiply={"age": 1}), target)
    both = [
        describe(found.studies[0], found.encoding),
        describe_target(found.target, found.encoding),
    ]
    tables = frames(both, found.encoding)
    men = (TRIAL.sex == "M").sum()
    assert tables["baseline"].query("level == 'M'").share.tolist() == pytest.approx(
        [men / 120, 3 * men / (120 + 2 * men)]
    )
    gaps = tables["missingness"].query("missing > 0")[["arm", "variable", "n", "missing"]]
    assert gaps.to_numpy().tolist() == [["active", "age", 60, 1], ["placebo", "outcome", 60, 1]]
    assert tables["flow"].n.tolist() == [120, 60, 60, 120, 60, 60, 120]
    assert tables["harmonised"].to_numpy().tolist() == [["A", "age", "multiplied by 1"]]


def test_a_baseline_table_is_described_as_published():
    found = loaded(
        TRIAL, Target.from_summary({"age": {"mean": 4, "sd": 1}, "sex": {"F": 0.25}}, n=9)
    )
    age, sex = describe_target(found.target, found.encoding).covariates
    assert (age.mean, age.sd, sex.shares) == (4, 1, {"F": 0.25, "M": 0.75})


FEW = TRIAL.index.isin([1, 3])


@pytest.mark.parametrize(
    ("frame", "options", "words"),
    [
        (TRIAL.assign(sex=TRIAL.sex.mask(FEW, "X")), {}, "2 patients with sex=X.*Merge"),
        (TRIAL.assign(sex=~FEW), {}, "2 patients with sex=0"),
        (TRIAL.assign(outcome=FEW), {"event": 1}, "2 patients with the event"),
        (
            TRIAL.assign(age=TRIAL.age.where((TRIAL.index < 6) | (TRIAL.arm == "placebo")))[:48],
            {},
            "3 patients with a value",
        ),
        (
            TRIAL.assign(age=TRIAL.age.mask(FEW, 120)),
            {"variables": {"age": {"knots": [100, 110, 130]}}},
            "2 patients with .age. over the knot 100",
        ),
    ],
)
def test_a_small_cell_stops_the_export(frame, options, words):
    with pytest.raises(InputError, match=f"arm 'active' has {words}"):
        check_disclosure(*one(frame, **options), least(5, options.get("event")), 6)
    check_disclosure(*one(frame, **options), least(1, options.get("event")), 6)


def test_too_many_parameters_and_a_small_cell_of_the_target_stop():
    check_disclosure(*one(), least(5), 40)
    with pytest.raises(InputError, match="41 parameters for 120 patients"):
        check_disclosure(*one(), least(5), 41)
    found = loaded(TRIAL, with_cell(TRIAL, "sex", "X"))
    with pytest.raises(InputError, match="The target has 1 patient with sex=X"):
        check_disclosure(found.target, found.encoding, least())


def test_small_two_way_counts_and_steps_are_listed():
    frame = TRIAL.assign(smoker=(TRIAL.sex == "F") | (TRIAL.index == TRIAL.sex.eq("M").idxmax()))
    data = Data(frame.assign(row=range(120)), drop={"row": 119})
    lines = small_two_way_counts(*one(data, covariates=["sex", "smoker"]), least())
    assert "1 patient with sex=M and smoker=1" in lines[0]
    assert "arm 'active' loses 1 patient" in lines[1]


def test_the_draft_describes_the_files_and_loads(tmp_path):
    own = trials(seed=1).drop(columns="study").rename(columns={"arm": "TRT01P"})
    tables = {
        "a": TRIAL,
        "b": own.assign(age=own.age * 12, sex=(own.sex == "M") + 1),
        "t": TRIAL[["age"]],
    }
    for name, frame in tables.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    draft = draft_plan([tmp_path / f"{name}.csv" for name in tables], tmp_path)
    for words in (
        f"age: number, from {TRIAL.age.min():g} to {TRIAL.age.max():g}; 0 missing",
        "'sex' is 'F' and 'M' in a.csv; '1' and '2' in b.csv",
        "'sex' is only in a.csv, b.csv",
        "If the units differ",
    ):
        assert words in draft
    plan = tomllib.loads(draft)
    assert (plan["control"], plan["target"]) == ("placebo", {"file": "t.csv"})
    found = loaded([data_from_plan(entry, tmp_path) for entry in plan["data"]], covariates=["age"])
    assert [study.name for study in found.studies] == ["A", "b"]


def test_users_text_cannot_break_out_of_the_draft(tmp_path):
    text = '"\n[x]\r\\ \x7f\x1b\u2028seed = 1'
    pd.DataFrame({"arm": [text, "placebo"], "outcome": 1, text: text}).to_csv(
        path := tmp_path / "a ]#'.csv", index=False
    )
    plan = tomllib.loads(draft_plan([path], tmp_path))
    assert list(plan) == ["format", "control", "covariates", "data", "develop"]
    assert plan["data"] == [{"file": path.name, "study": path.stem}]
