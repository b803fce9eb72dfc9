"""Published tables, as people type them: read rightly, or stopped with the cause."""

import io
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_cases import loaded, stops, trials, with_cell
from notes import noted
from plans import write_plan
from scipy import stats

import trialbridge as tb
from trialbridge.api.plan import read_plan
from trialbridge.data.canonical import in_content_order
from trialbridge.data.description.records import describe, describe_target
from trialbridge.data.description.tables import frames
from trialbridge.data.draft.plan import draft_plan
from trialbridge.data.load import load
from trialbridge.data.published.studies import with_implied_event
from trialbridge.effects.options import TransportOptions

ROWS = trials(240).assign(smoker=np.resize([0, 1, 0, 0, 0, 1, 0], 240))
EVENTS = ROWS.assign(outcome=np.where(ROWS.outcome > 0, "yes", "no"))
KEYS = {"covariates": ["age", "sex", "smoker"], "event": "yes"}
TEXT = """\
study,arm,n,events,age_mean,age_sd,sex=M,smoker
P,rival,200,150,45.2,13.9,0.68,0.255
P,placebo,400,100,44.5,12.1,0.7,0.3
Q,active,125,50,51.5,9.5,0.4,0.2
Q,rival,250,110,52.5,10.5,0.5,0.1
"""
CLEAN = pd.read_csv(io.StringIO(TEXT))
MEANS = CLEAN.drop(columns="events").assign(mean=[-3.5, 0.5, -2.0, -2.5], sd=[8.0, 9.0, 10.0, 9.5])


def read(table, rows=EVENTS, target=None, own=None, **keys):
    tables = [*([] if rows is None else [rows]), tb.Published(table, **(own or {}))]
    return loaded(tables, target, **KEYS | keys)


def refused(table, *phrases, rows=EVENTS, own=None, **keys):
    tables = [*([] if rows is None else [rows]), tb.Published(table, **(own or {}))]
    return stops(*phrases, tables=tables, **KEYS | keys)


def assert_same(found, expected=None):
    for one, other in zip(found.published, (expected or read(CLEAN)).published, strict=True):
        assert (one.name, one.arms, one.scale) == (other.name, other.arms, other.scale)
        for field in ("n", "means", "sds", "medians", "outcomes", "ses"):
            np.testing.assert_allclose(getattr(one, field), getattr(other, field), rtol=1e-12)


def typed(without=(), base=CLEAN, **columns):
    return base.drop(columns=list(without)).assign(**columns)


def test_a_plain_table():
    data = read(CLEAN.replace({"active": "ACTIVE "}))
    p, q = data.published
    assert data.encoding.terms == ["age", "sex=M", "smoker"]
    assert (p.arms, q.arms) == (("placebo", "rival"), ("active", "rival"))
    assert p.n.tolist() == [400, 200]
    assert p.outcomes.tolist() == [0.25, 0.75]
    np.testing.assert_allclose(p.means, [[44.5, 0.7, 0.3], [45.2, 0.68, 0.255]])
    np.testing.assert_allclose(p.sds[0], [12.1, 0.21**0.5, 0.21**0.5])
    assert np.isnan(p.ses).all()
    assert np.isnan(p.medians).all()
    assert not p.notes


AGE = ["age_mean", "age_sd"]
SPELLINGS = {
    "percent signs": typed(smoker=["25.5%", "30 %", "20%", "10%"]),
    "bare percentages": typed(smoker=[25.5, 30, 20, 10], **{"sex=M": ["68%", "70%", "40%", "50%"]}),
    "headed percentages": typed(["smoker"], **{"Smoker (%)": [25.5, 30, 20, 10]}),
    "counts above 100": typed(smoker=[51, 120, 25, 25]),
    "counts with percentages": typed(smoker=["51 (25.5%)", "120 (30)", "25/125", "10% (25/250)"]),
    "the other level": typed(["sex=M"], **{"sex = f": [0.32, 0.3, 0.6, 0.5]}),
    "levels that add to 100": typed(**{"sex=M": [68, 70, 40, 50], "sex=F": [32, 30, 60, 50]}),
    "levels that add to n": typed(**{"sex=M": [136, 280, 50, 125], "sex=F": [64, 120, 75, 125]}),
    "one cell": typed(AGE, age=["45.2 (13.9)", "44.5 ± 12.1", "51.5+/-9.5", "52·5 [SD 10·5]"]),
    "a journal's header": typed(
        AGE, **{"Age, mean (SD)": ["45.2 (13.9)", "44.5 (12.1)", "51.5 (9.5)", "52.5 (10.5)"]}
    ),
    "an se": typed(["age_sd"], age_se=CLEAN.age_sd / CLEAN.n**0.5),
    "events": typed(events=["150/200", "100 (25%)", "50/125 (40.0)", "44.0%"]),
    "fractions alone": typed(["n"], events=["150/200", "100/400", "50/125", "110/250"]),
    "names once": typed(study=["P", None, "Q", "NA"]),
    "headings": pd.concat([CLEAN[["study"]][:1], typed(study=["", "", "Q", ""])]),
    "totals": pd.concat(
        [CLEAN, CLEAN[:1].assign(arm="Total", n=600), CLEAN[:1].assign(study="Overall", n=975)]
    ),
    "another order": CLEAN.iloc[[3, 0, 2, 1], ::-1],
}


@pytest.mark.parametrize("table", SPELLINGS.values(), ids=SPELLINGS)
def test_other_spellings_give_the_same_numbers(table, tmp_path):
    assert_same(read(table))
    table.to_csv(tmp_path / "printed.csv", index=False)
    assert_same(read(tmp_path / "printed.csv"))


def test_files_as_spreadsheets_save_them(tmp_path):
    commas = "Table 1\n\n" + TEXT.replace(",", ";").replace(".", ",")
    (tmp_path / "a.csv").write_text(commas)
    assert_same(read(tmp_path / "a.csv"))
    SPELLINGS["one cell"].to_excel(tmp_path / "a.xlsx", index=False)
    data = read(tmp_path / "a.xlsx")
    assert_same(data)
    assert list(data.inputs) == ["a.xlsx"]
    assert read(with_cell(CLEAN, "n", "1,250")).published[1].n[1] == 1250


def test_keys_act_after_studies_are_named():
    own = {
        "rename": {"events": "n", "n": "N", "arm": "Drug"},
        "recode": {"arm": {"placebo": "PBO", "rival": "rival", "active": "active"}},
        "drop": {"study": "R"},
        "multiply": {"age": 0.5},
    }
    table = pd.concat([CLEAN[:2].assign(n=90), CLEAN]).rename(columns={"n": "N", "events": "n"})
    table = table.rename(columns={"arm": "Drug"}).replace({"placebo": "PBO"})
    table = table.assign(study=["R", "", "P", "", "Q", ""], **{k: table[k] * 2 for k in AGE})
    assert_same(read(table, own=own))
    assert read(CLEAN[:2].drop(columns="study"), own={"study": "Z"}).published[0].name == "Z"


SLIPS = [
    (with_cell(CLEAN, "events", 251), "study 'Q', arm 'rival': 'events' is '251', which is more"),
    (with_cell(CLEAN, "events", 0.44), "whole number"),
    (with_cell(CLEAN, "events", -1), "whole number"),
    (with_cell(CLEAN, "events", "110/240"), "but n is 250"),
    (with_cell(CLEAN, "events", "110 (54%)"), "110 of 250 is 44.0%"),
    (with_cell(CLEAN, "events", "44%"), "does not tell one count"),
    (with_cell(CLEAN, "events", "110²"), "must be a count"),
    (with_cell(CLEAN, "events", "NR"), "no result for 'rival'"),
    (with_cell(CLEAN, "n", 250.5), "whole number of patients"),
    (with_cell(CLEAN, "n", None), "'n' is empty"),
    (typed(["n"]), "no column 'n'"),
    (typed(N=CLEAN.n), "say the same"),
    (with_cell(CLEAN, "arm", "Active"), "lists arm 'active' more than once"),
    (with_cell(CLEAN, "arm", "ri-val"), "spelt nearly as"),
    (with_cell(CLEAN, "arm", None), "without a study or an arm"),
    (with_cell(CLEAN, "arm", "Total"), "may be a total or an arm"),
    (pd.concat([CLEAN, CLEAN[:1].assign(arm="Both arms", n=600)]), "sum of other arms"),
    (with_cell(CLEAN, "arm", "NA"), "has an arm 'NA'"),
    (with_cell(CLEAN, "age_mean", "52,500"), "declare decimal"),
    (with_cell(CLEAN, "study", None), "only in each study's first"),
    (with_cell(CLEAN, "study", "Q*"), "spelt nearly as 'Q'"),
    (CLEAN.replace({"Q": "a"}), "More than one table holds study"),
    (pd.concat([CLEAN, CLEAN[:2].assign(study="Smith 2020")]), "they are one trial"),
    (typed(smoker=[25, 30, 20, 10]), "a count or a percentage"),
    (typed(smoker=[25.5, 30.1, 0.2, 0.1]), "other cells there are at most 1"),
    (typed(**{"sex=M": [68.5, 70, 40, 50]}), "'smoker' is '0.255', a share or"),
    (typed(["smoker"], smoker_percent=CLEAN.smoker), "headed as a percentage"),
    (with_cell(CLEAN, "smoker", "120%"), "a percentage from 0 to 100"),
    (typed(**{"sex=F": 0.6}), "add up to 1.28"),
    (typed(**{"sex=X": 0.1}), "'X' is not a level"),
    (typed(["sex=M"], sex=0.6), "columns such as 'sex=M'"),
    (typed(AGE, age="45 (38-52)"), "go in age_median_iqr"),
    (typed(AGE, age_median="45 (38-52)"), "quartiles or a range"),
    (typed(AGE, age_median=45, age_q1=50, age_q3=60), "must rise"),
    (typed(AGE, age=0.3), "a mean or a share"),
    (typed(AGE, age="30%"), "is not 0 or 1"),
    (typed(["age_sd"], age_mean="45 (38,52)").drop(columns=["sex=M", "smoker"]), "two limits"),
    (with_cell(CLEAN, "age_sd", -3), "cannot be negative"),
    (with_cell(CLEAN, "age_sd", 0.66), "looks like an SE"),
    (typed(["age_sd"], age_se=CLEAN.age_sd), "looks like an SD"),
    (with_cell(CLEAN, "age_mean", "52,5"), "mixes decimal points"),
    (with_cell(CLEAN, "age_mean", None), "no mean or median"),
    (MEANS, "remove the option event"),
]


@pytest.mark.parametrize(("table", "cause"), SLIPS, ids=[cause for _, cause in SLIPS])
def test_slips_stop_with_the_cause(table, cause):
    refused(table, cause)


def test_a_narrow_sd_passes_beside_its_se():
    table = with_cell(CLEAN, "age_sd", 0.66).assign(age_se=[None, None, None, 0.042])
    assert read(table).published[1].sds[1, 0] == 0.66


def test_what_is_not_reported_is_nan_with_a_note():
    table = with_cell(with_cell(CLEAN, "age_sd", "NR"), "sex=M", "–")
    data = read(table.rename(columns={"smoker": "smokers"}))
    q = data.published[1]
    assert np.isnan(q.means).tolist() == [[False, False, True], [False, True, True]]
    assert noted(q, "not_reported", "Q", columns=["sex", "smoker"])
    assert noted(q, "no_sd_reported", "Q", columns=["age"])
    assert "'smokers'" in str(noted(data, "not_published", column="smoker"))
    refused(table, "Study 'Q' is the target", "'age' and 'sex'", target=tb.Target.from_study("Q"))


def test_quartiles_of_a_normal_give_its_mean_and_sd():
    q1, q3 = stats.norm(50, 10).ppf([0.25, 0.75]).round(2)
    data = read(typed(AGE, age_median=50, age_q1=q1, age_q3=q3))
    p = data.published[0]
    np.testing.assert_allclose([p.means[0, 0], p.sds[0, 0], p.medians[0, 0]], [50, 10, 50], 0.005)
    assert noted(p, "from_quartiles", columns=["age"])
    assert not read(typed(AGE, age="50 (10)", age_median=49)).published[0].from_quartiles
    cells = [f"50 ({q1}–{q3})", f"50 [{q1}, {q3}]", f"50 ({q1} to {q3})", f"50 (IQR {q1}-{q3})"]
    assert_same(read(typed(AGE, age_median_iqr=cells)), data)
    alone = read(typed(AGE, age_median=50)).published[0]
    assert np.isnan(alone.means[:, 0]).all()
    assert noted(alone, "only_a_median")


def test_means_with_their_sds_or_ses():
    keys = {"rows": ROWS, "event": None}
    data = read(MEANS, **keys)
    np.testing.assert_allclose(data.published[0].ses, [9 / 20, 8 / 200**0.5])
    assert_same(read(typed(["sd"], MEANS, se=MEANS.sd / MEANS.n**0.5), **keys), data)
    cells = ["−3.5 (8.0)", "0.5 ± 9", "-2 (10)", "–2.5 (9.5)"]
    assert_same(read(typed(["sd"], MEANS, mean=cells), **keys), data)
    refused(with_cell(MEANS, "sd", 0.6), "looks like an SE", **keys)
    refused(with_cell(MEANS, "sd", 0.6), "looks like an SE", rows=None, event=None)
    refused(with_cell(MEANS, "sd", None), "an sd or se above 0", **keys)
    refused(CLEAN, "give the option event", **keys)


def contrast(estimate, scale="odds_ratio", **more):
    columns = {"estimate": estimate, "scale": scale, **more}
    return typed(["events"], CLEAN[:2], **{key: [cell, None] for key, cell in columns.items()})


def test_a_ratio_is_kept_as_its_logarithm():
    se = (1 / 150 + 1 / 50 + 1 / 100 + 1 / 300) ** 0.5
    low, high = np.exp(np.log(9) + np.array([-1, 1]) * stats.norm.ppf(0.975) * se).round(2)
    for table in (
        contrast(9, se=se),
        contrast(9, ci_low=low, ci_high=high),
        contrast(f"9.00 ({low}–{high})", "OR"),
        contrast(np.log(9), "log odds ratio", se=se),
    ):
        (study,) = read(table).published
        assert study.scale.name == "odds_ratio"
        np.testing.assert_allclose(study.outcomes, [np.nan, np.log(9)])
        np.testing.assert_allclose(study.ses, [np.nan, se], rtol=0.002)
    assert noted(read(contrast(9, se=se)).published[0], "bare_ratios")
    (study,) = read(contrast("-0.10 (-0.18 to -0.02)", "difference")).published
    np.testing.assert_allclose([study.outcomes[1], study.ses[1]], [-0.1, 0.08 / 1.96], rtol=1e-4)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (contrast(-0.4, se=0.2), "log_odds_ratio"),
        (contrast("0.62 (0.15 to 1.09)"), "log_odds_ratio"),
        (contrast("2.20 (1.81 to 2.59)"), "arms of these sizes give at least"),
        (contrast(2.2, ci_low=6.1, ci_high=13.3), "do not bracket"),
        (contrast("9.0 (6.1 to 13.3)", se=1.8), "limits give 0.2"),
        (contrast(9), "needs an se"),
        (contrast(9, None, se=0.2), "'scale' is empty"),
        (contrast(9, "hazard_ratio", se=0.2), "scales are"),
        (contrast(50, "difference", se=3.7), "write 12 points as 0.12"),
        (contrast(9, se=0.2).fillna({"estimate": 1}), "an estimate in 2 of its 2 rows"),
    ],
)
def test_doubtful_contrasts_stop(table, cause):
    refused(table, cause)


def test_a_study_as_the_target_is_all_its_patients():
    own = EVENTS[EVENTS.study == "A"]
    table = own.groupby("arm").agg(
        n=("age", "size"),
        events=("outcome", lambda y: (y == "yes").sum()),
        age_mean=("age", "mean"),
        age_sd=("age", "std"),
        smoker=("smoker", "mean"),
        **{"sex=M": ("sex", lambda sex: (sex == "M").mean())},
    )
    table = table.reset_index().assign(study="In print")
    others = EVENTS[EVENTS.study == "B"]
    for partial in (False, True):
        keys = {"partial": partial, "variables": {"sex": {"levels": ["F", "M"]}}}
        target = read(table, None if partial else others, tb.Target.from_study("in print"), **keys)
        target = target.target
        assert (target.n, target.from_study.name) == (len(own), "In print")
        men = (own.sex == "M").mean()
        np.testing.assert_allclose(target.means, [own.age.mean(), men, own.smoker.mean()])
        np.testing.assert_allclose(target.sds[:2], [own.age.std(), (men * (1 - men)) ** 0.5])
    target = read(CLEAN, target=tb.Target.from_study("A")).target
    assert target.from_study == "A"
    assert target.x[:, 0].tolist() == own.age.tolist()
    refused(table, "'In print' and 'A'", "they are one trial")
    refused(CLEAN, "not among the studies", "'Q'", target=tb.Target.from_study("QQ"))


def test_published_studies_count_in_the_checks():
    assert read(CLEAN, control="rival").published[0].arms == ("rival", "placebo")
    assert noted(read(typed(**{key: CLEAN[key] * 12 for key in AGE})), "other_units", column="age")
    assert read(CLEAN, EVENTS.assign(smoker=0)).encoding.names == KEYS["covariates"]
    data = read(typed(smoker=0), EVENTS.assign(smoker=0), tb.Target.from_study("P"))
    assert data.encoding.names == ["age", "sex"]
    assert data.published[0].means.shape == (2, 2)
    assert data.target.from_study is data.published[0]
    twin = EVENTS.assign(smoker=1 * (EVENTS.sex == "F"))
    assert len(read(CLEAN, twin).encoding.names) == 3
    assert len(read(typed(smoker=1 - CLEAN["sex=M"]), twin).encoding.names) == 2


def test_without_rows_the_table_must_say_what_each_column_is():
    refused(CLEAN, "Declare variables.sex.levels", rows=None)
    both = typed(**{"sex=F": 1 - CLEAN["sex=M"]})
    assert_same(read(both, None))
    refused(both.assign(smoker=25.5), "or else smoker_percent", rows=None)
    counted = both.assign(smoker=["51 (25.5)", "120 (30)", "25 (20)", "25 (10)"])
    refused(counted, "smoker_n_percent", rows=None)


def test_modifiers_and_classes_name_what_exists():
    assert read(CLEAN, modifiers=[], classes={"new": ["Rival", "active"]}).published[0].arms[1] == (
        "Rival"
    )
    refused(CLEAN, "Did you mean 'age'?", modifiers=["aeg"])
    refused(CLEAN, "Did you mean 'rival'?", classes={"new": ["rivals"]})
    refused(CLEAN, "one class", classes={"new": ["rival"], "old": ["RIVAL"]})
    levels = {"sex": {"levels": ["F", "M"]}}
    assert loaded(EVENTS, partial=True, classes={"new": ["rival"]}, variables=levels, **KEYS)


@pytest.mark.parametrize("target", [None, ROWS, *map(tb.Target.from_study, "AP")])
def test_no_covariates(target):
    options = TransportOptions(control="placebo", covariates=[], event="yes")
    data = load([pd.concat([EVENTS] * 20), tb.Published(CLEAN)], options, target)
    study = in_content_order(data.studies[0], data.encoding)
    assert data.encoding.design(study.x).shape == (2400, 0)
    described = [describe(study, data.encoding)]
    described += [describe_target(data.target, data.encoding)] if data.target else []
    assert frames(described, data.encoding)["baseline"].empty
    assert (data.target is None) == (target is None)
    with pytest.raises(tb.InputError, match="from 1 to"):
        tb.develop(EVENTS, control="placebo", covariates=[])


def test_counts_alone_make_the_outcome_binary():
    options = TransportOptions(control="placebo", covariates=[])
    for tables, kind in (
        ([tb.Published(CLEAN)], "binary"),
        ([tb.Published(MEANS)], "continuous"),
        ([ROWS, tb.Published(CLEAN)], "continuous"),
    ):
        assert with_implied_event(tables, options).outcome_type.name == kind


def test_a_plan_and_its_draft(tmp_path):
    CLEAN.to_csv(tmp_path / "printed.csv", index=False)
    keys = {"control": "placebo", "published": [{"file": "printed.csv"}], "transport": {}, **KEYS}
    plan = read_plan(write_plan(tmp_path, EVENTS, {"study": "P"}, **keys))
    data = load(plan.data, plan.options, plan.target)
    assert_same(data)
    assert data.target.n == 600
    for files in (["trials.csv", "printed.csv"], ["printed.csv"]):
        text = draft_plan([tmp_path / file for file in files], tmp_path)
        draft = tomllib.loads(text)
        assert draft["published"] == [{"file": "printed.csv"}]
        assert len(draft.get("data", [])) == len(files) - 1
        assert "transport" in draft
        assert '# covariates = ["age", "sex", "smoker"]' in text
    EVENTS.assign(n=1, mean=2.0).to_csv(tmp_path / "rows.csv", index=False)
    assert "[[published]]" not in draft_plan([tmp_path / "rows.csv"], Path())


@pytest.mark.parametrize("job", ["transport", "develop"])
def test_check_shows_how_each_arm_was_read(tmp_path, job):
    with_cell(SPELLINGS["one cell"], "smoker", "NR").to_csv(tmp_path / "printed.csv", index=False)
    keys = {"control": "placebo", "published": [{"file": "printed.csv"}], job: {}, "jobs": 1}
    target = {"study": "P"} if job == "transport" else None
    checked = tb.check(write_plan(tmp_path, EVENTS, target, **keys, **KEYS))
    table = checked.tables["published"]
    assert list(table) == ["study", "arm", "n", "age", "age_sd", "sex=M", "smoker"]
    assert table.iloc[0].tolist() == pytest.approx(["P", "placebo", 400, 44.5, 12.1, 0.7, 0.3])
    assert "In print: 975 patients in 2 studies" in repr(checked)
    assert "Study 'Q': 'smoker' is not reported for every arm." in checked.notes


def test_a_draft_from_print_alone_can_be_checked(tmp_path):
    CLEAN.to_csv(tmp_path / "printed.csv", index=False)
    (tmp_path / "plan.toml").write_text(draft_plan([tmp_path / "printed.csv"], tmp_path))
    assert "In print: 975 patients" in repr(tb.check(tmp_path / "plan.toml"))
