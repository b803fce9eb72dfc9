"""`init` drafts no plan that runs and is invalid, and `check` starts with a summary."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_cases import counts, graded, trials
from plans import write_plan
from time_cases import followed, in_print

import trialbridge as tb
from trialbridge.api.plan import read_plan
from trialbridge.data.draft.plan import draft_plan
from trialbridge.data.load import load

CLEAN = trials(240)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def draft(**frames):
    for name, frame in frames.items():
        frame.to_csv(f"{name}.csv", index=False)
    text = draft_plan([f"{name}.csv" for name in frames], Path())
    tomllib.loads(text)
    return text.replace("covariates = []  # QUESTION", 'covariates = ["age"]  #')


def check(text):
    Path("plan.toml").write_text(text)
    return tb.check("plan.toml")


def asks(text, question, *answer):
    """The draft stops until the question is answered."""
    assert question in text
    with pytest.raises(tb.InputError, match="plan.toml|\\[\\[data|\\[target"):  # noqa: RUF043
        check(text)
    return check(text.replace(*answer, 1))


def test_plain_files_leave_only_the_covariates_to_choose():
    for text in (draft(trials=CLEAN), draft(trials=CLEAN, clinic=CLEAN[["age"]])):
        assert "# QUESTION" not in text
        assert "240 patients in 2 studies" in repr(check(text))


@pytest.mark.parametrize("name", ["studyc", "grp"])
def test_it_asks_which_column_is_the_study(name):
    frame = CLEAN.assign(arm=CLEAN.arm.mask((CLEAN.study == "B") & (CLEAN.arm == "active"), "new"))
    frame = frame.rename(columns={"study": name})
    text = draft(trials=frame, other=trials(seed=1, studies=("C",)))
    checked = asks(text, f"Perhaps '{name}'", 'rename.study = ""', f'rename.study = "{name}"')
    assert "in 3 studies" in repr(checked)


def test_a_lone_file_without_a_study_column_may_hold_several():
    text = draft(trials=CLEAN.rename(columns={"study": "x"}))
    asks(text, "Which column names the study?", 'rename.study = ""', 'study = "trials"')
    one, other = (CLEAN[CLEAN.study == name].drop(columns="study") for name in "AB")
    assert "in 2 studies" in repr(check(draft(one=one, other=other)))


def test_it_asks_for_the_job_and_for_registries():
    asks(
        draft(trials=CLEAN, target=trials(seed=1, studies=("C",))),
        "Which job?",
        "# [develop]",
        "[develop]",
    )
    text = draft(trials=CLEAN.replace("B", "Registry"))
    asks(text, "not randomised", 'registries = [""]', 'registries = ["Registry"]')


@pytest.mark.parametrize(
    ("columns", "question"),
    [
        ({"outcome": CLEAN.age, "status": CLEAN.outcome > 0}, "censored"),
        ({"outcome": np.resize([0, 1, 2], 240), "time_since_onset": CLEAN.age}, "censored"),
        ({"outcome": np.resize([1, 2, 3], 240)}, "scores to average"),
    ],
)
def test_it_asks_what_kind_of_outcome_it_is(columns, question):
    text = draft(trials=CLEAN.assign(**columns))
    asks(text, question, 'rename.outcome = ""', 'rename.outcome = "outcome"')


def test_it_asks_for_the_event_clusters_and_a_surveys_design():
    asks(draft(trials=CLEAN.assign(outcome=CLEAN.age > 50)), "event?", 'event = ""', "event = 1")
    text = draft(trials=CLEAN.assign(school=CLEAN.index % 20))
    checked = asks(text, "as clusters", 'cluster = ""', 'cluster = "school"')
    assert checked.tables["clusters"].clusters.tolist() == [5] * 4
    assert 'weight = ""  # QUESTION' in draft(trials=CLEAN, survey=CLEAN[["age"]].assign(psu=1))


ADSL = pd.DataFrame(
    {"STUDYID": "S", "USUBJID": [f"S-{i}" for i in range(240)], "TRT01P": CLEAN.arm}
).assign(AGE=CLEAN.age, TRTDUR=np.arange(240), ITTFL=["N"] * 10 + ["Y"] * 230)


TIMED = followed(n=240)
ADTTE = ADSL.assign(PARAMCD="OS", AVAL=TIMED.time, CNSR=(1 - TIMED.outcome) * (1 + TIMED.index % 3))


def events(text):
    """By a horizon that it asks for."""
    with pytest.raises(tb.InputError, match="needs horizon"):
        check(text)
    return check(text.replace("# horizon =", "horizon = 24")).tables["follow_up"].events.tolist()


def expected(rows):
    return rows.outcome[rows.time <= 24].sum()


@pytest.mark.parametrize("files", [{}, {"adsl": ADSL}])
def test_adtte_works_as_it_comes(files):
    text = draft(**files, adtte=pd.concat([ADTTE, ADTTE.assign(PARAMCD="PFS", AVAL=1, CNSR=0)]))
    assert "Which parameter" in text and "censored = [1, 2, 3]" in text
    assert events(text.replace("PARAMCD = []", 'PARAMCD = "OS"')) == [expected(TIMED[10:])]


def test_ordinary_times_and_curves():
    rival = followed("P", arms=("placebo", "rival"))
    table, curves = in_print(rival)
    own = TIMED.rename(columns={"time": "os_months", "outcome": "death"})
    text = draft(own=own, table=table, curves=curves.rename(columns={"outcome": "status"}))
    assert '# covariates = ["age", "sex"]' in text and "marks the event" in text
    text = text.replace('event = ""', "event = 1").replace("[transport]", "[develop]")
    assert events(text) == [expected(TIMED), expected(rival)]
    assert "is the time, of 'os_months' and 'pfs'" in draft(own=own.assign(pfs=own.os_months))


def test_adtte_beside_an_ordinary_file_must_be_recoded():
    other = followed("B").assign(id=range(400))
    text = draft(adtte=ADTTE, other=other).replace('event = ""', "event = 1")
    assert "CNSR is 0 for an event" in text
    text = text.replace('recode.outcome = ""', "recode.outcome = { 1 = 0, 0 = [1, 2, 3] }")
    assert events(text) == [expected(other), expected(TIMED[10:])]


def test_adam_subjects_and_visits_become_a_join():
    week = ADSL.assign(PARAMCD="TOTAL", CHG=CLEAN.outcome, ANL01FL="Y")
    week = week.assign(DTYPE=[""] * 200 + ["LOCF"] * 40)
    text = draft(adsl=ADSL, adqs=pd.concat([week.assign(AVISIT=v) for v in ("Week 2", "Week 6")]))
    assert '# covariates = ["AGE"]' in text
    checked = asks(text, "At which visit", "keep.AVISIT = []", 'keep.AVISIT = "Week 6"')
    outcome = checked.tables["missingness"].query("variable == 'outcome'")
    assert (outcome.n.sum(), outcome.missing.sum()) == (230, 40)


def test_earlier_visits_are_drafted_and_dropouts_stay():
    noise = np.random.default_rng(3).normal(20, 3, (3, 240)).round(1)
    visits = [
        ADSL.assign(AVISIT=name, AVISITN=k, AVAL=noise[k], CHG=noise[k] - noise[0], DTYPE="")
        for k, name in enumerate(["Baseline", "Week 8", "Week 12"])
    ]
    visits[1].loc[220:, "DTYPE"] = "LOCF"
    text = draft(adsl=ADSL, adqs=pd.concat([visits[2][:200], *visits[:2]]), clinic=ADSL[["AGE"]])
    text = text.replace("AVISIT = []", 'AVISIT = "Week 12"').replace('["age"]', '["AGE"]')
    text = text.replace("# auxiliary", "auxiliary").replace("# columns.at_", "columns.at_")
    Path("plan.toml").write_text(text + 'adjust = ["baseline"]')
    plan = read_plan("plan.toml")
    (study,) = load(plan.data, plan.options).studies
    np.testing.assert_array_equal(study.adjust[:, 0], noise[0, 10:])
    np.testing.assert_array_equal(study.auxiliary[:, 0], [*noise[1, 10:220], *[np.nan] * 20])
    assert np.isnan(study.y).sum() == 40

    text = text.replace('keep.DTYPE = ""', "")
    with pytest.raises(tb.InputError, match="DTYPE is 'LOCF', which were derived"):
        check(text)
    assert "were derived" in repr(check(text.replace("auxiliary = ", "# auxiliary = ")))


def test_counts_and_levels_are_offered():
    text = draft(trials=counts().rename(columns={"years": "person_years"}))
    text = text.replace("# outcome_type", "outcome_type").replace("# exposure", "exposure")
    answer = 'rename.outcome = ""', 'rename.outcome = "outcome"'
    rates = asks(text, "time at risk of a count", *answer).tables["event_rates"]
    assert list(rates) == ["study", "patients", "events", "exposure", "rate"]
    assert rates.exposure.sum() == pytest.approx(counts().years.sum())
    text = draft(trials=graded()).replace("# outcome_levels", "outcome_levels")
    levels = asks(text, "ordered levels", *answer).tables["levels"]
    assert "arm" not in levels and levels.patients.sum() == 400


@pytest.mark.parametrize("job", ["transport", "develop"])
def test_check_starts_with_a_short_summary(job):
    frame = trials(2400, studies=[f"S{i}" for i in range(40)])
    frame = frame.assign(outcome=frame.outcome.mask(frame.index < 240))
    target = CLEAN if job == "transport" else None
    keys = {"control": "placebo", "covariates": ["age"], "jobs": 1, job: {}}
    summary = repr(tb.check(write_plan(Path("a"), frame, target, **keys))).split("\n\n")[0]
    assert len(summary.splitlines()) <= 10
    for words in ("2,400 patients in 40 studies", "placebo (1,200)", "outcome 10%"):
        assert words in summary
