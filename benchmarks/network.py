"""The network, from frames to the result: `python benchmarks/network.py [FOLDER]`.

FOLDER holds `multinma`'s psoriasis data as `trials.csv` and `published.csv`. Its four chains took
130 processor seconds on that analysis; it is not run here.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from peers import print_rows, row, seconds

import trialbridge as tb

MULTINMA = 130.0
COVARIATES = ["durnpso", "prevsys", "bsa", "weight", "psa"]
BINARY = {"event": 1, "scale": "odds_ratio", "better": "higher", "methods": ["network"], "jobs": 1}


def psoriasis(folder: Path) -> list[dict]:
    rows, tables = (pd.read_csv(folder / name) for name in ("trials.csv", "published.csv"))
    uncover = rows[rows.study.str.startswith("UNCOVER")].dropna(subset=COVARIATES)
    classes = {"IL-17": ["IXE_Q2W", "IXE_Q4W", "SEC_150", "SEC_300"]}

    def ours(rows: pd.DataFrame, tables: pd.DataFrame) -> float:
        studies, target = [rows, tb.Published(tables)], tb.Target.from_study("FIXTURE")
        options = {"control": "PBO", "covariates": COVARIATES, "classes": classes} | BINARY
        return seconds(lambda: tb.transport(studies, target, **options), repeats=9)

    four = ours(uncover, tables[tables.study == "FIXTURE"])
    return [
        row("network", "psoriasis, four trials", four, MULTINMA, "multinma"),
        row("network", "psoriasis, nine trials", ours(rows, tables)),
    ]


def synthetic(trials: int, patients: int, treatments: int, covariates: int) -> dict:
    rng, n = np.random.default_rng(0), trials * patients
    names = [f"x{j}" for j in range(covariates)]
    rows = pd.DataFrame(rng.normal(size=(n, covariates)), columns=names)
    study = np.arange(n) // patients
    arm = (study + rng.integers(2, size=n)) % treatments
    rows = rows.assign(study=study, arm=arm, outcome=1 * (rng.logistic(size=n) < rows.x0))
    target = pd.DataFrame(rng.normal(0.3, size=(1500, covariates)), columns=names)
    spent = seconds(lambda: tb.transport(rows, target, control=0, covariates=names, **BINARY), 1)
    given = f"{trials} trials of {patients:,}, {treatments} treatments, {covariates} covariates"
    return row("network", given, spent)


def measure() -> list[dict]:
    sizes = (3, 80, 3, 2), (5, 300, 4, 8), (60, 300, 10, 8), (5, 30_000, 4, 8), (5, 600, 4, 40)
    return [synthetic(*size) for size in sizes]


if __name__ == "__main__":
    print_rows(psoriasis(Path(sys.argv[1])) if sys.argv[1:] else measure())
