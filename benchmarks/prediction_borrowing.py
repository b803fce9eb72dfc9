"""Borrowing a covariate, beside dropping it or its studies. The argument is the replicates."""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
from peers import print_rows

from trialbridge.core.seeds import stream
from trialbridge.data.studies import Encoding
from trialbridge.simulation.prediction import ENCODING, SETTINGS, draw_studies, errors, fit


def row(
    feature: str, setting: str, ours: float, peer: float | None = None, peer_name: str | None = None
) -> dict:
    unit = "share" if "coverage" in feature else "outcome"
    return {
        "feature": feature,
        "input": setting,
        "ours": ours,
        "peer": peer,
        "peer_name": peer_name,
        "unit": unit,
    }


def measure(replicates: int = 300) -> list[dict]:
    """The first covariate, the strongest and a modifier, is unknown to a registry and a trial."""
    setting = replace(SETTINGS["confounded registries"], correlation=0.3)
    lacking, found = ("registry 1", "trial 2"), []
    for replicate in range(replicates):
        studies = draw_studies(setting, stream(0, "borrowing", replicate))
        blank = np.r_[np.nan, np.zeros(len(ENCODING.names) - 1)]
        ways = {
            "borrowing": (
                [replace(s, x=s.x + blank) if s.name in lacking else s for s in studies],
                ENCODING,
            ),
            "dropping the covariate": (
                [replace(s, x=s.x[:, 1:]) for s in studies],
                Encoding(covariates=ENCODING.covariates[1:]),
            ),
            "dropping the studies": ([s for s in studies if s.name not in lacking], ENCODING),
        }
        for way, (kept, encoding) in ways.items():
            models = fit(kept, setting, 0, encoding, approaches=["hierarchical"])
            found += [
                e | {"model": way} for e in errors(models, setting, stream(0, "new", replicate))
            ]
    means = pd.DataFrame(found).groupby("model").mean()
    means[["effect_mse", "outcome_mse"]] **= 0.5
    names = {
        "effect_mse": "RMSE of effects",
        "outcome_mse": "RMSE of outcomes",
        "effect_coverage": "effect coverage",
    }
    return [
        row(feature, "borrowing", means.at["borrowing", measure], means.at[way, measure], way)
        for measure, feature in names.items()
        for way in means.index.drop("borrowing")
    ]


if __name__ == "__main__":
    print_rows(measure(*map(int, sys.argv[1:])))
