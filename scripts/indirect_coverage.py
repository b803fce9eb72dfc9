"""Bias, error and coverage of the comparisons with a published trial, in synthetic dossiers.

Run from the repository's root. The data are those of tests/indirect_data.py.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from indirect_data import compare, dossier, patients

RUNS = 300
SETTINGS = {
    "Continuous": ({}, {}),
    "Age as a median and quartiles": ({"quartiles": True}, {}),
    "Binary, log odds ratio": ({"binary": True}, {"scale": "odds_ratio"}),
    "Unanchored, continuous": ({"own": ("new",)}, {"unanchored": True}),
}


def log_odds_ratio() -> float:
    rows = patients(np.random.default_rng(0), "", ("new", "rival"), 4_000_000, 55, 8, binary=True)
    risks = rows.groupby("arm").outcome.mean()
    return float(np.log(risks / (1 - risks)) @ [1, -1])


for name, (design, options) in SETTINGS.items():
    options = options | {"methods": ["entropy", "regression"]}
    runs = pd.concat(compare(*dossier(seed, **design), **options).contrasts for seed in range(RUNS))
    runs = runs[(runs.treatment == "new") & (runs.comparator == "rival")]
    for method, own in runs.groupby("method"):
        values = own[["estimate", "ci_low", "ci_high"]].to_numpy(float)
        errors = np.log(values) - log_odds_ratio() if "binary" in design else values - 1
        error, low, high = errors.T
        rmse, covered = np.sqrt(np.mean(error**2)), np.mean((low < 0) & (high > 0))
        print(
            f"| {name} | `{method}` | {error.mean():z.3f} | {rmse:.3f} | {covered:.1%} |",
            flush=True,
        )
