import json
import os
import subprocess
import sys

import pandas as pd
import pytest
from plans import write_plan
from transport_data import COVARIATES, QUICK, row, transport, trials_and_target, with_gaps

import trialbridge as tb
from trialbridge.cli import main
from trialbridge.core import parallel

SETTINGS = {"control": "placebo", "covariates": COVARIATES, "transport": {"methods": QUICK}}


@pytest.fixture
def plan(tmp_path):
    return write_plan(tmp_path, *trials_and_target(), **SETTINGS)


def test_a_plan_gives_what_python_gives_and_records_itself(plan, capsys):
    assert main(["run", str(plan)]) == 0
    folder, expected = plan.parent / "results", transport(*trials_and_target())
    pd.testing.assert_frame_equal(pd.read_csv(folder / "tables/pooled.csv"), expected.pooled)
    assert repr(expected) in capsys.readouterr().out
    record = json.loads((folder / "run.json").read_bytes())
    assert record["plan"]["data"] == [{"file": "trials.csv"}]
    assert set(record["inputs"]) == {"trials.csv", "target.csv"}
    assert (record["seed"], record["notes"]) == (0, list(expected.notes))
    assert not (folder / "tables/weights.csv").exists()


def test_a_patient_whom_the_plan_drops_is_named_in_no_output(tmp_path):
    trials, target = trials_and_target()
    trials.assign(subject=[f"S-{i}" for i in trials.index]).to_csv(tmp_path / "t.csv", index=False)
    data = [{"file": "t.csv", "drop": {"subject": ["S-123"]}}]
    result = tb.run(write_plan(tmp_path, None, target, data=data, **SETTINGS), tmp_path / "out")
    assert row(result.per_trial, study="A").n == 159
    assert not any(b"S-123" in p.read_bytes() for p in tmp_path.glob("out/**/*.*") if p.is_file())


@pytest.mark.parametrize("threshold", ["WORTH_WORKERS_SECONDS", "WORTH_THREADS_SECONDS"])
def test_the_number_of_jobs_changes_nothing(monkeypatch, threshold):
    trials, target = trials_and_target(k=2, n=80, target=100)
    options = {"methods": None, "imputations": 3}
    serial = transport(with_gaps(trials, "age"), target, **options)
    monkeypatch.setattr(parallel, threshold, 0)
    shared = transport(with_gaps(trials, "age"), target, **options | {"jobs": 2})
    assert all(table.equals(shared.tables[name]) for name, table in serial.tables.items())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("control =", "contrl =", "Did you mean 'control'"),
        ('"placebo"', '"plaebo"', "Did you mean 'placebo'"),
        ('"age"', '"aeg"', "Did you mean 'age'"),
        ("format = 1", "format = 2", "format 2, newer"),
        ("format = 1", 'scale = "ratio"', "belongs under [transport]"),
        ("format = 1", "develop = {}", "needs one job"),
        ("format = 1", "format = ", "not valid TOML"),
        ("format = 1", "seed = 1.5", "seed"),
        ('"methods"', '"metods"', "Did you mean 'methods'"),
        ("trials.csv", "absent.csv", "absent.csv"),
        ("trials.csv", r"C:\Users\trials.csv", "Windows path"),
        ('target = {"file" = "target.csv"}', "", "needs a target"),
    ],
)
def test_a_faulty_plan_exits_with_2_and_the_cause(plan, capsys, old, new, message):
    plan.write_text(plan.read_text().replace(old, new))
    assert main(["run", str(plan)]) == 2
    assert message in capsys.readouterr().err
    assert not (plan.parent / "results").exists()


@pytest.mark.parametrize("arguments", [["rnu"], ["run"], ["run", "absent.toml"], ["demo", "x"]])
def test_a_faulty_command_exits_with_2(arguments, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 2
    assert capsys.readouterr().err.startswith("Error: ")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_plan_as_windows_saves_it(plan, encoding):
    plan.write_text(f'title = "Étude à Genève"\n{plan.read_text()}', encoding, newline="\r\n")
    assert tb.run(plan).options.title == "Étude à Genève"


def test_check_shows_overlap_and_nothing_of_the_outcome(plan, capsys):
    assert main(["check", str(plan)]) == 0
    shown = capsys.readouterr().out
    ess = transport(*trials_and_target()).per_trial.query("method == 'logistic'").ess
    assert all(f"{size:.2f}" in shown for size in ess)
    trials, target = trials_and_target()
    write_plan(
        plan.parent, trials.assign(outcome=trials.outcome.to_numpy()[::-1]), target, **SETTINGS
    )
    assert main(["check", str(plan)]) == 0
    assert capsys.readouterr().out == shown


def test_check_lists_every_problem_at_once(tmp_path, capsys):
    trials, target = trials_and_target()
    trials = trials.astype({"age": object, "outcome": object})
    trials.loc[3, "age"], trials.loc[5, "outcome"] = "90+", "#DIV/0!"
    assert (
        main(["check", str(write_plan(tmp_path, trials, target.drop(columns="sex"), **SETTINGS))])
        == 2
    )
    message = capsys.readouterr().err
    assert all(cause in message for cause in ("90+", "#DIV/0!", "'sex'"))


def test_init_never_overwrites_a_plan(plan, capsys):
    before, data = plan.read_text(), str(plan.parent / "trials.csv")
    assert main(["init", data, "-o", str(plan)]) == 2
    assert plan.read_text() == before
    assert main(["init", data]) == 0
    assert "covariates" in capsys.readouterr().out


def test_labels_stay_text_on_a_cp1252_console(tmp_path):
    trials, target = trials_and_target()
    trials["arm"] = trials.arm.replace("drug", "[bold]\x1b[31m薬")
    plan = write_plan(tmp_path, trials, target, **SETTINGS)
    done = subprocess.run(
        [sys.executable, "-m", "trialbridge", "run", plan],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        check=True,
    )
    assert rb"[bold]\x1b[31m\u85ac" in done.stdout
    assert b"\x1b" not in done.stdout + done.stderr


def test_help_imports_nothing_heavy():
    code = "import sys; from trialbridge.cli import main; main(['--help']); print(*sys.modules)"
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "summarize" in shown.stdout
    assert not {"numpy", "pandas", "pydantic"} & set(shown.stdout.split())


@pytest.mark.parametrize("job", ["transport", "develop"])
def test_commands_import_nothing_heavy_that_they_can_do_without(job, tmp_path):
    trials, target = trials_and_target(k=2, n=60, target=60)
    trials.to_csv(tmp_path / "trials.csv", index=False)
    target.to_csv(tmp_path / "target.csv", index=False)
    lines = [
        'data = [{file = "trials.csv"}]',
        *['target.file = "target.csv"'] * (job == "transport"),
    ]
    lines += [f"[{job}]", 'control = "placebo"', 'covariates = ["age", "sex"]']
    (tmp_path / "plan.toml").write_text("\n".join(lines))
    code = """if True:
        import sys
        from trialbridge.cli import program
        for line in ("check plan.toml", "run plan.toml --jobs 1"):
            sys.argv[1:] = line.split()
            assert program() == 0
            print("Imported:", *sys.modules)
    """
    shown = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, encoding="latin-1")
    checked, ran = (set(line.split()) for line in shown.splitlines() if line.startswith("Imported"))
    assert (tmp_path / "results" / "report.docx").exists()
    assert not {"numba", "scipy.optimize", "docx", "PIL"} & checked
    assert not {"matplotlib", "scipy.stats", "joblib", "rich"} & ran
    assert job == "transport" or "scipy.optimize" not in ran


def test_the_synthetic_example_has_the_papers_shape_and_says_what_it_is(tmp_path):
    assert main(["demo", "schizophrenia", "-o", str(tmp_path)]) == 0
    trials, target = (pd.read_csv(tmp_path / f"synthetic_{n}.csv") for n in ("trials", "target"))
    assert trials.arm.value_counts().to_dict() == {"active": 1241, "placebo": 497}
    assert (trials.study.nunique(), target.shape) == (4, (1458, 6))
    assert "Synthetic data" in (tmp_path / "report.html").read_text("utf-8")


def test_a_demo_keeps_a_plan_that_was_edited(tmp_path):
    plan = tb.example("periodontal", tmp_path)
    plan.write_text("mine")
    with pytest.raises(tb.InputError, match=r"plan\.toml"):
        tb.example("periodontal", tmp_path)
    assert plan.read_text() == "mine"
