import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from notes import doubted, noted
from plans import write_plan
from pytest import approx
from transport_data import COVARIATES, LEVELS, row, trials_and_target, with_gaps

import trialbridge as tb
from trialbridge.effects.second_stage.tables import ONLY_A_SUMMARY
from trialbridge.effects.summary import TrialSummary
from trialbridge.effects.target import TargetSummary
from trialbridge.prediction.summary import StudySummary
from trialbridge.prediction.validation.records import StudyScores
from trialbridge.report.cover_page import MEANING, PURPOSE

SETTINGS = {
    "control": "placebo",
    "covariates": COVARIATES,
    "variables": LEVELS,
    "imputations": 2,
    "transport": {},
}
FIXTURES = Path(__file__).parents[1] / "fixtures/transport"


def assert_same_tables(found, expected, tolerance=1e-10):
    for name, table in expected.tables.items():
        pd.testing.assert_frame_equal(found.tables[name], table, rtol=0, atol=tolerance, obj=name)


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Each trial, and the target, is summarised in a folder and a process of its own."""
    root = tmp_path_factory.mktemp("sites")
    trials, target = trials_and_target(k=3, n=120, target=150)
    trials, target = (
        with_gaps(with_gaps(trials, "age"), "outcome", seed=2),
        with_gaps(target, "age"),
    )
    trials["subject"] = [f"S-{i:05}" for i in range(len(trials))]
    plans = [write_plan(root / "target", None, target, **SETTINGS)]
    plans += [
        write_plan(root / name, rows, {"file": "../target/target.csv"}, id="subject", **SETTINGS)
        for name, rows in trials.groupby("study")
    ]
    for plan in plans:
        command = [sys.executable, "-m", "trialbridge", "summarize", "plan.toml", "-o", "out"]
        subprocess.run(command, cwd=plan.parent, check=True)
    return root, trials, target, write_plan(root / "centre", **SETTINGS)


def summaries(root):
    return [root / name / "out" / f"summary-{name}.json" for name in "ABC"] + [
        root / "target/out/target.json"
    ]


def test_pooling_the_sites_equals_a_single_run(sites, tmp_path):
    root, trials, target, centre = sites
    single = tb.run(write_plan(tmp_path, trials, target, **SETTINGS))
    pooled = tb.pool(centre, [root / name / "out" for name in ("C", "A", "B", "target")])
    assert len(pooled.pooled) == 9
    assert_same_tables(pooled, single)
    assert pooled.notes == single.notes
    assert pooled.weights is None


def test_no_patients_value_leaves_a_site(sites):
    root, trials, target, _ = sites
    private = pd.concat([trials.age, trials.outcome, target.age]).dropna().to_numpy()
    exported = [path for path in root.glob("*/out/*") if path.is_file()]
    assert len(exported) >= 8
    for path in exported:
        text = path.read_text("utf-8")
        numbers = np.array(re.findall(r"-?\d+\.\d+(?:e-?\d+)?", text), dtype=float)
        assert not np.isclose(numbers[:, None], private, rtol=1e-9, atol=0).any()
        assert "S-0" not in text
        assert root.name not in text
        assert len(text) < 60_000


def test_sites_with_only_the_targets_summary_run_the_methods_that_need_no_rows(sites, tmp_path):
    root, trials, _, centre = sites
    exported = root / "target/out/target.json"
    plan = write_plan(tmp_path, trials.query("study == 'A'"), {"file": str(exported)}, **SETTINGS)
    (summary,) = tb.summarize(plan, tmp_path / "out").files
    mixed = tb.pool(centre, [summary, *summaries(root)[1:]])
    with_rows = tb.pool(centre, summaries(root))
    assert mixed.primary == "regression"
    assert noted(mixed, "trials_left_out", "A", reason=ONLY_A_SUMMARY)
    for method in ("entropy", "regression"):
        found, expected = (r.pooled.set_index("method").loc[method] for r in (mixed, with_rows))
        assert (found.estimate, found.se) == approx((expected.estimate, expected.se), abs=1e-10)


def test_terms_are_matched_by_name(sites, tmp_path):
    root, trials, target, centre = sites
    reordered = SETTINGS | {"covariates": COVARIATES[::-1], "jobs": 1}
    files = tb.summarize(
        write_plan(tmp_path, trials.query("study == 'B'"), target, **reordered), tmp_path / "out"
    ).files
    a, _, c, _ = summaries(root)
    found, expected = tb.pool(centre, [a, c, *files]), tb.pool(centre, summaries(root))
    for name in ("pooled", "balance", "modifiers", "transport_check"):
        pd.testing.assert_frame_equal(found.tables[name], expected.tables[name], atol=1e-8)


def spoil_covariance(fields):
    fields["comparisons"][0]["lines"][0]["covariance"][1][1] *= -1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda fields: fields["settings"].update(seed=5), "other analysis settings: seed is 5"),
        (lambda fields: fields.update(study="b"), "study 'B' is here twice"),
        (lambda fields: fields.update(format=4), "format 4, newer"),
        (lambda fields: fields["target_means"].reverse(), "'A' had a different target"),
        (lambda fields: fields["features"].__setitem__(0, "years"), "has the terms 'years'"),
        (lambda fields: fields.update(kind="develop-summary"), "of kind 'develop-summary'"),
        (spoil_covariance, "not positive semi-definite"),
    ],
)
def test_a_wrong_summary_is_refused_by_name(sites, tmp_path, change, message):
    first, *others = summaries(sites[0])
    fields = json.loads(first.read_bytes())
    change(fields)
    (tmp_path / "changed.json").write_text(json.dumps(fields))
    with pytest.raises(tb.InputError, match=message):
        tb.pool(sites[3], [tmp_path / "changed.json", *others])


def test_a_missing_target_is_named(sites):
    with pytest.raises(tb.InputError, match="target's summary is missing"):
        tb.pool(sites[3], summaries(sites[0])[:3])


def test_a_small_cell_is_merged_unless_the_custodian_allows_it(tmp_path):
    trials, target = trials_and_target(k=1)
    trials = trials.drop(trials.query("arm == 'drug' and region == 'east'").index[4:])
    plan = write_plan(tmp_path, trials, target, **SETTINGS | {"transport": {"methods": ["tmle"]}})
    merge, cost, *_ = tb.summarize(plan, tmp_path / "out").to_approve
    assert "region=east, so they are counted as" in merge and "only to unweighted" in cost
    export = tb.summarize(plan, tmp_path / "out", min_cell=4)
    assert any("region=east" in line and "sex=" in line for line in export.to_approve)
    for path in (tmp_path / "out").iterdir():
        assert not any(line in path.read_text("utf-8") for line in export.to_approve)


def test_a_mean_that_is_one_patients_outcome_is_left_out(tmp_path):
    trials, target = trials_and_target(k=1)
    trials["age"] = np.random.default_rng(0).normal(19, 3, 160)
    trials.loc[trials.groupby("arm").head(1).index, "age"] = [45, 31]
    plan = write_plan(tmp_path, trials, target.assign(age=target.age - 5), **SETTINGS)
    result = tb.run(plan)
    assert "one patient holds" in row(result.left_out, "logistic").reason
    assert "logistic" not in set(result.arms.method)
    smd = result.balance.query("method == 'tmle'").smd
    assert len(smd) and smd.equals(smd.round(1))
    tb.summarize(plan, tmp_path / "out")
    (comparison,) = json.loads((tmp_path / "out/summary-A.json").read_bytes())["comparisons"]
    assert "logistic" not in comparison["methods"]


def test_too_many_parameters_stop_the_export(tmp_path):
    trials, target = trials_and_target(k=1, n=26)
    with pytest.raises(tb.InputError, match="10 parameters for 26 patients"):
        tb.summarize(write_plan(tmp_path, trials, target, **SETTINGS), tmp_path / "out", min_cell=1)


def test_a_baseline_table_needs_no_site(tmp_path):
    trials, _ = trials_and_target(k=3)
    shares = {"east": 0.3, "north": 0.3, "south": 0.4}
    table = {
        "n": 300,
        "summary": {"age": {"mean": 48, "sd": 9}, "sex": {"F": 0.5}, "region": shares},
    }
    files = []
    for name, rows in trials.groupby("study"):
        plan = write_plan(tmp_path / name, rows, table, **SETTINGS)
        files += tb.summarize(plan, tmp_path / "shared").files[:1]
    plan = write_plan(tmp_path, trials, table, **SETTINGS)
    assert_same_tables(tb.pool(plan, files), tb.run(plan))


def test_the_custodians_page_explains_every_key():
    for kind in (TrialSummary, TargetSummary, StudySummary, StudyScores):
        assert kind.KIND in PURPOSE
        assert set(kind.model_fields) <= set(MEANING)


def test_format_1_still_opens(tmp_path):
    """The stored numbers are what these files gave when they were written."""
    plan = (FIXTURES / "plan.toml").read_text()
    (tmp_path / "plan.toml").write_text(plan.replace("{}", '{pooling = "hartung_knapp"}'))
    result = tb.pool(tmp_path / "plan.toml", FIXTURES)
    expected = pd.read_csv(FIXTURES / "pooled.csv")
    pd.testing.assert_frame_equal(result.pooled[list(expected)], expected, atol=1e-9)
    by_default = tb.pool(FIXTURES / "plan.toml", FIXTURES, tmp_path / "out")
    assert by_default.pooled.estimate.to_numpy() == pytest.approx(expected.estimate, abs=0.02)
    assert doubted(by_default, "earlier_summaries", "A", "B")
    with pytest.raises(tb.InputError, match=r"trial_arms needs.*'A' is too old"):
        by_default.trial_arms("A")


def test_ratios_of_format_1_still_open():
    """Imputations were averaged as log ratios then, and as risks now."""
    folder = FIXTURES.with_name("transport-ratio")
    result, expected = tb.pool(folder / "plan.toml", folder), pd.read_csv(folder / "per_trial.csv")
    pd.testing.assert_frame_equal(result.per_trial[list(expected)], expected, rtol=0.005)
    assert result.capped_weights.estimate.to_numpy() == pytest.approx(
        row(result.pooled).estimate, rel=0.01
    )
    assert result.transport_check.predicted.to_numpy() == pytest.approx([3.196, 2.105], rel=0.005)


def test_a_range_may_be_declared_at_one_site_alone(sites, tmp_path):
    ranges = {"age": {"min": 0, "max": 120}, "outcome": {"min": -50}}
    plan = write_plan(tmp_path, **SETTINGS | {"variables": LEVELS | ranges})
    assert_same_tables(*(tb.pool(p, summaries(sites[0])) for p in (plan, sites[3])))


def test_the_centre_chooses_the_pooling(sites, tmp_path):
    plan = write_plan(tmp_path, **SETTINGS | {"transport": {"priors": {"effects": 1.0}}})
    wider, usual = (row(tb.pool(p, summaries(sites[0])).pooled) for p in (plan, sites[3]))
    assert wider.ci_high - wider.ci_low > 1.1 * (usual.ci_high - usual.ci_low)


def pooled_apart(folder, trials, target, job="transport", **keys):
    methods = {"transport": {"methods": ["regression"]}, "develop": {"approaches": ["IIa"]}}
    keys = {"control": "placebo", "covariates": ["age", "sex"], job: methods[job]} | keys
    target = target if job == "transport" else None
    for name, rows in trials.groupby("study"):
        plan = write_plan(folder / name, rows, target, min_cell=1, **keys)
        tb.summarize(plan, folder / "inbox")
    return tb.pool(plan, folder / "inbox")


@pytest.mark.parametrize("job", ["transport", "develop"])
def test_pool_makes_the_checks_that_no_site_can(tmp_path, job):
    trials, target = (d.assign(sex=(d.sex == "M") * 1) for d in trials_and_target(k=3))
    in_a = trials.study == "A"
    reversed_event = trials.assign(outcome=(trials.outcome > 1) + 1 * in_a)
    with pytest.raises(tb.InputError, match="'2' in study 'A', but '0' in study"):
        pooled_apart(tmp_path / "event", reversed_event, target, job, event=1)
    with pytest.raises(tb.InputError, match="'sex' is coded '0' and '1'"):
        pooled_apart(tmp_path / "codes", trials.assign(sex=trials.sex + in_a), target, job)
    twice = pd.concat([trials, trials[in_a].assign(study="again")])
    with pytest.raises(tb.InputError, match="'A' and 'again' hold the same patients"):
        pooled_apart(tmp_path / "twice", twice, target, job)
    other_units = trials.assign(outcome=trials.outcome * (1 + 17 * in_a))
    units = noted(pooled_apart(tmp_path / "units", other_units, target, job), "other_units")
    assert "study 'A'" in (units.values["typical"][0], units.values["odd"][0][0])


def test_a_rare_category_that_the_target_lacks_is_not_counted_as_excluded(tmp_path):
    trials, target = trials_and_target(k=1)
    trials.loc[3, "sex"] = "X"
    keys = SETTINGS | {"variables": LEVELS | {"sex": {"levels": ["F", "M", "X"]}}}
    tb.summarize(plan := write_plan(tmp_path, trials, target, **keys), tmp_path / "out")
    result = tb.pool(plan, tmp_path / "out")
    assert noted(result, "merged_category", rare="sex=X") and not noted(result, "outside_target")


def test_a_targets_summary_serves_pool_but_cannot_be_filtered(sites, tmp_path):
    root, trials, _, centre = sites
    exported = {"file": str(root / "target/out/target.json")}
    plan = write_plan(tmp_path, trials, exported, **SETTINGS)
    assert_same_tables(tb.pool(plan, summaries(root)[:3]), tb.pool(centre, summaries(root)))
    with pytest.raises(tb.InputError, match="'subgroup' cannot act on it"):
        tb.run(write_plan(tmp_path, trials, exported | {"subgroup": {"sex": "F"}}, **SETTINGS))


def test_format_2_opens_and_refuses_only_what_it_lacks(sites, tmp_path):
    for path in summaries(sites[0]):
        fields = json.loads(path.read_bytes()) | {"notes": ["It is so."]}
        older = {k: v for k, v in fields.items() if k != "joint_arms"} | {
            "format": fields["format"] - 1
        }
        (tmp_path / path.name).write_text(json.dumps(older))
    old, new = tb.pool(sites[3], tmp_path), tb.pool(sites[3], summaries(sites[0]))
    pd.testing.assert_frame_equal(old.pooled, new.pooled)
    assert "It is so." in old.notes
    assert len(new.trial_arms("A")[0]) == 2
    with pytest.raises(tb.InputError, match="trial_arms needs"):
        old.trial_arms("A")
