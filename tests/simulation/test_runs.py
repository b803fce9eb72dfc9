import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import trialbridge as tb
from trialbridge.core import parallel
from trialbridge.simulation import runner
from trialbridge.simulation import transport as scoring
from trialbridge.simulation.runner import FILE


def small(name="small", **fields):
    return tb.Scenario(name, **{"trials": 2, "patients": 60, "target_size": 100} | fields)


def stored(folder):
    """Each stored replicate, in the order of writing."""
    with suppress(sqlite3.OperationalError):
        if (folder / FILE).exists():
            with closing(sqlite3.connect(folder / FILE)) as database:
                return database.execute("SELECT * FROM scores ORDER BY rowid").fetchall()
    return []


def test_the_summary_is_the_mean_and_its_error_with_failures_counted(tmp_path):
    scenario = small(patients=14, trials=1)
    summary = tb.simulate(scenario, tmp_path, replicates=20, methods="tmle", jobs=1)
    rows = [scoring.score(scenario, 0, r, ["tmle"])["tmle"][0] for r in range(20)]
    each = pd.DataFrame(rows, columns=scoring.MEASURES)
    row = summary.iloc[0]
    assert 0 < row.failed == each.bias.isna().sum() < 20 == row.replicates
    assert row.coverage <= 1 - row.failed / 20
    for measure in ("bias", "mse", "coverage", "width", "balance"):
        expected = each[measure].mean(), each[measure].sem()
        assert (row[measure], row[f"{measure}_mcse"]) == pytest.approx(expected)
    assert row.rmse == pytest.approx(np.sqrt(row.mse))
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "tables" / "summary.csv"), summary)


def test_extending_and_workers_change_nothing(tmp_path, monkeypatch):
    both = [small(), small("curved", effect=lambda x: x[:, 0] ** 2)]
    tb.simulate(both[0], tmp_path / "steps", replicates=2, methods=["tmle"], jobs=1)
    monkeypatch.setattr(runner, "BATCH", 3)
    in_steps = tb.simulate(both, tmp_path / "steps", replicates=5, jobs=1)
    monkeypatch.undo()
    monkeypatch.setattr(parallel, "WORTH_WORKERS_SECONDS", 0)
    at_once = tb.simulate(both, tmp_path / "once", replicates=5, jobs=2)
    pd.testing.assert_frame_equal(in_steps, at_once, check_exact=True)

    monkeypatch.setattr(
        runner, "score_replicate", lambda task: pytest.fail("a replicate was run again")
    )
    again = tb.simulate(both, tmp_path / "once", replicates=3, jobs=1)
    pd.testing.assert_frame_equal(again, at_once, check_exact=True)


def test_the_command_resumes_after_a_kill(tmp_path):
    arguments = [
        "simulate",
        "paper",
        "--methods",
        "unweighted",
        "--jobs",
        "1",
        "-o",
        tmp_path / "a",
    ]
    command = [sys.executable, "-m", "trialbridge", *arguments, "--replicates", "100000"]
    with subprocess.Popen(command) as process:
        while len(stored(tmp_path / "a")) < 3 and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    kept = stored(tmp_path / "a")
    assert len(kept) >= 3

    request = {"replicates": len(kept) + 2, "methods": ["unweighted"], "jobs": 1}
    resumed = tb.simulate("paper", tmp_path / "a", **request)
    assert stored(tmp_path / "a")[: len(kept)] == kept
    pd.testing.assert_frame_equal(
        resumed, tb.simulate("paper", tmp_path / "b", **request), check_exact=True
    )
    assert len(resumed) == 240
    assert "Selection model 5" in (tmp_path / "a/figures/bias_published.svg").read_text("utf-8")


def test_a_folder_made_under_other_settings_is_refused(tmp_path):
    tb.simulate(small(), tmp_path, replicates=1)
    before = stored(tmp_path)
    for study, seed, message in [
        (small(), 1, "seed is 0 there and 1 now"),
        ("paper", 0, "study is 'scenarios' there and 'paper' now"),
        (small(patients=80), 0, "for 'small': patients is 60 there and 80 now"),
        (small(effect=lambda x: 1.0), 0, "for 'small': the digest of its data"),
    ]:
        with pytest.raises(tb.InputError, match=message):
            tb.simulate(study, tmp_path, replicates=2, seed=seed)
    assert stored(tmp_path) == before


def test_a_damaged_or_newer_store_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(tb.InputError, match="Upgrade trialbridge"):
        tb.simulate("paper", tmp_path)
    (tmp_path / FILE).write_text("these are notes of mine, not a database")
    with pytest.raises(tb.InputError, match="not a database"):
        tb.simulate("paper", tmp_path)


@pytest.mark.parametrize(
    ("study", "request_", "message"),
    [
        ("papers", {}, "Did you mean 'paper'"),
        ("paper", {"methods": ["tlme"]}, "Did you mean 'tmle'"),
        ("paper", {"replicates": 0}, "replicates: .*greater than or equal to 1"),
        ("paper", {"methods": []}, "methods: .*at least 1"),
        ([], {}, "a list of Scenarios"),
        ([small(), small()], {}, "'small' is repeated"),
        (small(target="table"), {"methods": ["tmle"]}, "'tmle' is not a method of this study"),
    ],
)
def test_a_bad_request_writes_nothing(tmp_path, study, request_, message):
    with pytest.raises(tb.InputError, match=message):
        tb.simulate(study, tmp_path / "out", **request_)
    assert not (tmp_path / "out").exists()


def test_a_scenario_name_stays_text(tmp_path):
    name = r"=1+1 <b>$\frac$"
    tb.simulate(small(name), tmp_path, replicates=1)
    assert name in ElementTree.parse(tmp_path / "figures" / "summary.svg").getroot().itertext()
    assert not pd.read_csv(tmp_path / "tables" / "summary.csv").scenario[0].startswith("=")
