"""Reading and checking a million-row CSV, beside `pandas.read_csv` reading it alone.

Each reader runs in a new process. Memory is the rise in its peak resident size (Linux).
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from peers import print_rows

ROWS = 1_000_000
COVARIATES = ["age", "sex", "weight", "score", "smoker", "region", "years"]
PROGRAM = """
import json, re, sys, time
import pandas
from trialbridge.data.read import delimited
from trialbridge.data.load import load
from trialbridge.data.options import Options

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

path, reader, keys = sys.argv[1:]
options = Options(**json.loads(keys))
before, start = peak(), time.process_time()
result = load(path, options) if reader == "ours" else pandas.read_csv(path)
print(json.dumps([time.process_time() - start, peak() - before]))
"""


def patients(n: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "study": rng.choice([f"Trial {i}" for i in range(10)], n),
            "arm": rng.choice(["placebo", "active"], n),
            "outcome": rng.normal(-10, 15, n).round(2),
            "age": rng.integers(18, 90, n),
            "sex": rng.choice(["F", "M"], n),
            "weight": rng.normal(78, 15, n).round(1),
            "score": rng.normal(0, 1, n).round(4),
            "smoker": rng.integers(0, 2, n),
            "region": rng.choice(["Asia", "Europe", "Africa", "America"], n),
            "years": rng.gamma(2, 4, n).round(1),
        }
    )
    for name in ("outcome", "weight", "region"):
        frame.loc[rng.random(n) < 0.05, name] = np.nan
    return frame


def cost(path: Path, reader: str, keys: dict) -> np.ndarray:
    command = [sys.executable, "-c", PROGRAM, str(path), reader, json.dumps(keys)]
    return np.median([json.loads(subprocess.check_output(command)) for _ in range(9)], axis=0)


def measure() -> list[dict]:
    plain = patients(ROWS)
    named = plain.assign(id=[f"P-{i:07}" for i in range(ROWS)])
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for words, frame, keys in (("", plain, {}), (" and a text id", named, {"id": "id"})):
            path = Path(folder, "patients.csv")
            frame.to_csv(path, index=False)
            keys |= {"control": "placebo", "covariates": COVARIATES}
            costs = zip(cost(path, "ours", keys), cost(path, "peer", keys), strict=True)
            rows += [
                {
                    "feature": "read and check a CSV",
                    "input": f"{ROWS:,} rows, 10 columns{words}",
                    "ours": float(ours),
                    "peer": float(peer),
                    "peer_name": "pandas.read_csv",
                    "unit": unit,
                }
                for unit, (ours, peer) in zip(("s", "MB"), costs, strict=True)
            ]
    return rows


if __name__ == "__main__":
    print_rows(measure())
