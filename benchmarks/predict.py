"""`trialbridge predict` against reading and writing its files, in processor seconds.

python benchmarks/predict.py [LINES [TYPE [TREATMENTS]]]

The output has LINES lines, one for each patient and treatment; two million by default. Each time
but Python's is that of a whole process, imports included. Both yardsticks are handed the finished
table for nothing, read the same patients, and must write the same bytes as the command.
"""

import filecmp
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import pandas as pd
from peers import ONE_THREAD, cost

import trialbridge as tb

OPTIONS = {
    "continuous": {},
    "binary": {"event": 1},
    "time_to_event": {"event": 1, "time": "time", "horizon": 2},
    "count": {"outcome_type": "count"},
    "ordinal": {"outcome_levels": [0, 1, 2, 3, 4]},
}
YARDSTICK = """
from time import process_time
import pandas as pd
start = process_time()
table = pd.read_pickle("table.pickle")
free = process_time() - start
{}
print(process_time() - free)
"""
PANDAS = r"""
pd.read_csv("patients.csv")
table.to_csv("yardstick.csv", index=False, lineterminator="\n")
"""
WITHOUT_ARITHMETIC = """
from trialbridge.cli import main
from trialbridge.prediction.equation import predict
columns = {name: table[name].to_numpy() for name in table.columns[2:]}
def looked_up(model, x, reference, beyond):
    arms = len(model.treatments)
    batch = {name: v[: len(x) * arms].reshape(-1, arms) for name, v in columns.items()}
    columns.update({name: v[len(x) * arms :] for name, v in columns.items()})
    return batch | {"extrapolated": beyond}
predict._predict = looked_up
main(["predict", "model.json", "patients.csv", "-o", "yardstick.csv"])
"""


def people(rng: np.random.Generator, n: int) -> pd.DataFrame:
    a, b = rng.normal(size=(2, n)).round(3)
    ids = [f"P{k:07}" for k in range(n)]
    return pd.DataFrame({"id": ids, "a": a, "b": b, "c": rng.choice(["u", "v", "w"], n)})


def developed(kind: str, treatments: int):
    """Three small trials leave wide limits and close treatments, which cost most."""
    rng, n = np.random.default_rng(0), 150 * treatments
    rows, arm = people(rng, n), rng.integers(treatments, size=n)
    eta = rows.a.to_numpy() / 2 + rng.normal(0, 0.3, treatments)[arm]
    latent, time = eta + rng.logistic(size=n), rng.exponential(2 * np.exp(-eta))
    outcomes = {
        "continuous": latent,
        "binary": (latent > 0) * 1,
        "time_to_event": (time < 3) * 1,
        "count": rng.poisson(np.exp(eta)),
        "ordinal": np.digitize(latent, [-1.5, -0.5, 0.5, 1.5]),
    }
    rows = rows.assign(
        study=np.arange(n) % 3, arm=arm, outcome=outcomes[kind], time=time.clip(0, 3)
    )
    options = {"covariates": ["a", "b", "c"], "approaches": ["hierarchical"], "better": "lower"}
    return tb.develop(rows, control="0", id="id", jobs=1, **options, **OPTIONS[kind]).model


def yardstick(work: str, folder: Path) -> float:
    env = os.environ | ONE_THREAD | {"PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", YARDSTICK.format(work)]
    seconds = float(subprocess.check_output(command, cwd=folder, env=env).split()[-1])
    assert filecmp.cmp(folder / "yardstick.csv", folder / "out.csv", shallow=False)
    (folder / "yardstick.csv").unlink()
    return seconds


def timed(kind: str, treatments: int, lines: int, folder: Path) -> dict[str, object]:
    model = developed(kind, treatments)
    model.save(folder / "model.json")
    patients = people(np.random.default_rng(1), lines // treatments)
    patients.loc[::20, "b"] = np.nan
    patients.to_csv(folder / "patients.csv", index=False)
    start = process_time()
    table = model.predict(patients)
    in_python = process_time() - start
    table.to_pickle(folder / "table.pickle")
    line = "-m trialbridge predict model.json patients.csv -o out.csv"
    spent = cost(*line.split(), folder=folder)
    pandas, own = yardstick(PANDAS, folder), yardstick(WITHOUT_ARITHMETIC, folder)
    return {
        "outcome": kind,
        "treatments": treatments,
        "patients": len(patients),
        "Python": in_python,
        "command": spent.processor,
        "MB": round(spent.megabytes),
        "pandas' files": pandas,
        "command/pandas'": spent.processor / pandas,
        "our files": own,
        "command/ours": spent.processor / own,
    }


def main(lines: str = "2000000", kind: str = "", treatments: str = "") -> None:
    rows = []
    for each in [kind] if kind else OPTIONS:
        for arms in [int(treatments)] if treatments else (2, 3, 10, 20):
            print(f"Timing {each}, {arms} treatments", file=sys.stderr)
            with TemporaryDirectory() as folder:
                rows.append(timed(each, arms, int(lines), Path(folder)))
    print(pd.DataFrame(rows).round(2).to_string(index=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
