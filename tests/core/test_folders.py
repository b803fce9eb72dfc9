import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from trialbridge import InputError
from trialbridge.core.folders import LEDGER, STAGING, recover, write_files
from trialbridge.core.text import file_stem

FIRST = {"report.html": "one", "tables/a.csv": "one", "tables/b.csv": "one"}
SECOND = {"report.html": "two", "tables/a.csv": "two", "figures/c.svg": "two"}


def held(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != LEDGER)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}


def test_other_files_stay_and_none_of_ours_goes_stale(tmp_path):
    write_files(tmp_path, FIRST, owner="results")
    write_files(tmp_path, {"summary.json": "s"}, owner="summary")
    (tmp_path / "tables/mine.csv").write_text("mine")
    write_files(tmp_path, SECOND, owner="results")
    assert held(tmp_path) == SECOND | {"tables/mine.csv": "mine", "summary.json": "s"}
    write_files(tmp_path, FIRST, owner="results")
    assert not (tmp_path / "figures").exists()


def test_a_file_of_the_users_is_never_overwritten(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match=r"report\.html"):
        write_files(tmp_path, FIRST, owner="results")
    assert held(tmp_path) == {"report.html": "mine"}


@pytest.mark.parametrize("failing", range(8))
@pytest.mark.parametrize("error", [KeyboardInterrupt, PermissionError])
def test_an_interrupted_run_leaves_the_earlier_results_whole(tmp_path, monkeypatch, failing, error):
    write_files(tmp_path, FIRST, owner="results")
    replace, calls = os.replace, iter(range(99))

    def interrupted(source, destination):
        if next(calls) == failing:
            raise error
        replace(source, destination)

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises((KeyboardInterrupt, InputError)):
        write_files(tmp_path, SECOND, owner="results")
    assert held(tmp_path) == FIRST
    write_files(tmp_path, SECOND, owner="results")
    assert held(tmp_path) == SECOND


KILLED = """
import itertools, os, sys
from trialbridge.core.folders import write_files
replace, calls = os.replace, itertools.count()
os.replace = lambda *paths: os._exit(9) if next(calls) == int(sys.argv[2]) else replace(*paths)
sys.executable = sys.argv[3]
write_files(sys.argv[1], {files}, owner="results")
"""


def kill_a_writer(folder, move, python=sys.executable):
    """Its output stays open, so this also waits for any process that it left behind."""
    command = [sys.executable, "-c", KILLED.format(files=SECOND), folder, str(move), python]
    done = subprocess.run(command, capture_output=True)
    assert (done.returncode, done.stderr) == (9, b"")


@pytest.mark.parametrize("move", [0, 2, 4, 5, 7])
def test_a_kill_while_files_move_in_leaves_the_earlier_results_whole(tmp_path, move):
    write_files(tmp_path, FIRST, owner="results")
    kill_a_writer(tmp_path, move)
    assert held(tmp_path) == FIRST
    write_files(tmp_path, {"report.html": "three"}, owner="results")
    assert held(tmp_path) == {"report.html": "three"}


@pytest.mark.parametrize("move", [2, 6])
def test_if_every_process_dies_nothing_is_mixed_and_the_next_use_recovers(tmp_path, move):
    write_files(tmp_path, FIRST, owner="results")
    kill_a_writer(tmp_path, move, python="no such program")
    seen = {name: text for name, text in held(tmp_path).items() if not name.startswith(".")}
    assert "report.html" not in seen
    assert len(set(seen.values())) == 1
    recover(tmp_path)
    assert held(tmp_path) == FIRST
    assert not (tmp_path / STAGING).exists()


def test_writers_to_one_folder_take_turns(tmp_path):
    sets = [{f"t/{i}-{k}.csv": "" for k in range(20)} | {"report.html": str(i)} for i in range(12)]

    def write(i):
        write_files(tmp_path, sets[i], owner="results")
        write_files(tmp_path, {f"site-{i}": ""}, owner=f"site {i}")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(12)))
    found = held(tmp_path)
    assert found == sets[int(found["report.html"])] | {f"site-{i}": "" for i in range(12)}
    assert len(json.loads((tmp_path / LEDGER).read_text())) == 13


def test_a_ledger_cannot_reach_outside_its_folder(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "mine.txt").write_text("mine")
    (tmp_path / "out" / LEDGER).write_text(json.dumps({"results": ["../mine.txt"]}))
    write_files(tmp_path / "out", FIRST, owner="results")
    assert (tmp_path / "mine.txt").exists()


def test_labels_become_safe_and_distinct_file_names():
    stems = [file_stem(name) for name in ("a/b", "a\\b", "a_b", "..", "試験", "治験", "x" * 400)]
    assert len(set(stems)) == len(stems)
    assert all(len(stem) < 70 and stem.replace("_", "").isalnum() for stem in stems)


def test_two_sites_may_share_a_file_but_not_replace_each_others(tmp_path):
    write_files(tmp_path, {"target.json": "same", "summary-1.json": "a"}, owner="one")
    with pytest.raises(InputError, match=r"holds 'summary-1\.json',"):
        write_files(tmp_path, {"target.json": "same", "summary-1.json": "b"}, owner="other")
