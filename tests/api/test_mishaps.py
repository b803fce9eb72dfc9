"""Slips of the hand, and of the machine: each gives the clean result or a message."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from inspect import signature
from pathlib import Path

import matplotlib as mpl
import pandas as pd
import pytest
from develop_data import SIZES, fitted, network
from plans import write_plan
from transport_data import COVARIATES, LEVELS, transport, trials_and_target

import trialbridge as tb
from trialbridge.cli import main

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODEL, PATIENTS = (str(FIXTURES / "develop" / name) for name in ("model.json", "patients.csv"))
POOLED = FIXTURES / "transport"
SETTINGS = {"control": "placebo", "covariates": COVARIATES, "variables": LEVELS, "jobs": 1}


@pytest.fixture(scope="module")
def result():
    return transport(*trials_and_target(k=2), methods=["regression"])


@pytest.fixture
def site(tmp_path):
    """A plan whose export has small two-way counts."""
    keys = SETTINGS | {"transport": {"methods": ["regression"]}}
    trials, target = trials_and_target(k=1)
    rare = trials.query("arm == 'drug' and region == 'east' and sex == 'M'").index[2:]
    return write_plan(tmp_path / "site", trials.drop(rare), target, **keys)


def test_small_counts_are_shown_and_recorded_before_any_file_is_written(site, tmp_path):
    out, record, seen = tmp_path / "out", site.with_name("plan-stays-at-site.txt"), []

    def approve(lines):
        assert not out.exists()
        assert all(line in record.read_text("utf-8") for line in lines)
        seen.append(lines)
        return len(seen) > 1

    assert tb.summarize(site, out, approve=approve).files == ()
    export = tb.summarize(site, out, approve=approve)
    assert seen == [export.to_approve] * 2
    assert "2 patients with sex=M and region=east" in export.to_approve[0]
    assert export.record == record
    kept = record.read_text("utf-8")
    assert kept.count(export.to_approve[0]) == 2
    assert all(hashlib.sha256(path.read_bytes()).hexdigest() in kept for path in export.files)
    assert not any("sex=M and" in path.read_text("utf-8") for path in out.iterdir())


def test_the_command_lists_small_counts_first_and_a_dry_run_exports_nothing(site, tmp_path, capsys):
    command = ["summarize", str(site), "-o", str(tmp_path / "out")]
    assert main([*command, "--dry-run"]) == 0
    assert "sex=M and region=east" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()
    assert main(command) == 0
    shown = capsys.readouterr().out
    assert shown.index("sex=M and region=east") < shown.index("Wrote 2 files")


def test_a_site_that_cannot_keep_the_record_is_told_so(site, tmp_path):
    site.with_name("plan-stays-at-site.txt").mkdir()
    export = tb.summarize(site, tmp_path / "out")
    assert (len(export.files), export.record) == (2, None)
    assert "cannot be kept" in export.to_approve[-1]


def test_predict_overwrites_only_predictions(tmp_path, capsys):
    output = tmp_path / "out.csv"
    command = ["predict", MODEL, PATIENTS, "-o", str(output)]
    output.touch()
    assert (main(command), main(command)) == (0, 0)
    annotated = pd.read_csv(output).assign(decision="treat").to_csv(index=False).encode()
    for theirs in (b"patient,treatment,outcome\n1,new,3.2\n", annotated, b"PK\x03\x04\xff\x00"):
        output.write_bytes(theirs)
        assert main(command) == 2
        assert "would be overwritten" in capsys.readouterr().err
        assert output.read_bytes() == theirs
    assert list(tmp_path.iterdir()) == [output]


def test_redirected_predictions_are_the_same_file_on_a_cp1252_console(tmp_path):
    model, patients = tmp_path / "model.json", tmp_path / "patients.csv"
    model.write_text(json.dumps(json.loads(Path(MODEL).read_bytes()) | {"id": "town"}))
    towns = ["Łódź", "Zürich", "می\u200cرود"]
    pd.read_csv(PATIENTS).assign(town=towns).to_csv(patients, index=False)
    arguments = ["predict", str(model), str(patients)]
    with (tmp_path / "redirected.csv").open("wb") as file:
        env = os.environ | {"PYTHONIOENCODING": "cp1252"}
        command = [sys.executable, "-m", "trialbridge", *arguments]
        subprocess.run(command, stdout=file, env=env, check=True)
    assert main([*arguments, "-o", str(tmp_path / "written.csv")]) == 0
    assert (tmp_path / "redirected.csv").read_bytes() == (tmp_path / "written.csv").read_bytes()
    assert list(pd.read_csv(tmp_path / "redirected.csv").patient.unique()) == towns


def test_a_redirected_draft_is_intact_on_a_cp1252_console(tmp_path, monkeypatch):
    trials_and_target(k=1)[0].to_csv(tmp_path / "Łódź.csv", index=False)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["init", str(tmp_path / "Łódź.csv")]) == 0
    assert "Łódź.csv".encode() in sys.stdout.buffer.getvalue()


def test_files_of_one_name_each_have_a_checksum_and_macos_forks_are_passed_over(tmp_path):
    originals = sorted(POOLED.glob("*.json"))
    folders = [tmp_path / path.stem for path in originals]
    for path, folder in zip(originals, folders, strict=True):
        folder.mkdir()
        shutil.copy(path, folder / "export.json")
        (folder / "._export.json").write_bytes(b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X")
    digests = [hashlib.sha256(path.read_bytes()).hexdigest() for path in originals]
    for files in (folders, sorted(tmp_path.glob("*/*.json"))):
        assert list(tb.pool(POOLED / "plan.toml", files).inputs.values()) == digests


def test_saves_from_three_threads_agree_and_leave_the_users_settings(result, tmp_path):
    def saved(name):
        folder = tb.save(result, tmp_path / name).parent
        return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}

    with mpl.rc_context({"font.size": 30, "svg.fonttype": "path"}):
        alone, before = saved("alone"), dict(mpl.rcParams.copy())
        with ThreadPoolExecutor(3) as threads:
            assert list(threads.map(saved, "abc")) == [alone] * 3
        assert dict(mpl.rcParams.copy()) == before


def test_a_figure_of_the_other_job_is_refused(result):
    fit = fitted(network({"north": SIZES["north"]}), registries=[], approaches=["IIa"])
    for name in {*tb.plot.__all__} - {"covariates", "network"}:
        draw = getattr(tb.plot, name)
        other = result if "fit" in signature(draw).parameters else fit
        with pytest.raises(tb.InputError, match=f"'{name}' takes a result of"):
            draw(other)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("seed = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("seed = " + "{a = " * 200 + "1" + "}" * 200, "nested"),
        ("variables" + ".a" * 1500 + " = 1", "nested more than"),
        ("seed = " + "9" * 5000, "not valid TOML"),
        ("seed = 0x" + "f" * 5000, "too large"),
        ('title = "a\\u0000b"', "title: .* NUL"),
        ('data = [{file = "a\\u0000.csv"}]', r"data\.1\.file: .* NUL"),
        ('variables."a\\u0000" = {}', "NUL"),
    ],
    ids=range(8),
)
def test_a_plan_that_can_mean_nothing_is_refused(tmp_path, line, message):
    (tmp_path / "plan.toml").write_text(f"{line}\n[transport]\n")
    with pytest.raises(tb.InputError, match=message):
        tb.run(tmp_path / "plan.toml")


def test_a_nul_in_any_path_is_named(result, site, capsys):
    trials, target = trials_and_target(k=1)
    for call in (
        lambda path: tb.run(path),
        lambda path: tb.save(result, path),
        lambda path: tb.summarize(site, path),
        lambda path: tb.pool(site, path),
        lambda path: tb.load_model(path),
        lambda path: tb.load_model(MODEL).predict(path),
        lambda path: tb.example("periodontal", path),
        lambda path: tb.simulate("stress", path, replicates=1),
        lambda path: transport(path, target),
        lambda path: transport(trials, path),
    ):
        with pytest.raises(tb.InputError, match=r"a(\0|\\x00)b"):
            call("a\0b.csv")
    for command in (["predict", MODEL, PATIENTS, "-o"], ["init", PATIENTS, "-o"], ["init"]):
        assert main([*command, "a\0b.csv"]) == 2
        assert r"a\x00b" in capsys.readouterr().err
