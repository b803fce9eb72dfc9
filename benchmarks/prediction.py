"""The speed of `develop`, beside JAGS."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from peers import print_rows, run_r, seconds

import trialbridge as tb
from trialbridge.api.develop import load_studies
from trialbridge.learners.convergence import effective_draws
from trialbridge.network.fit_studies import fit_studies
from trialbridge.network.imputed import impute_studies
from trialbridge.prediction.options import DevelopOptions
from trialbridge.simulation.arthritis import COVARIATES, REGISTRIES, arthritis

ITERATIONS = 2000
KEYS = {"control": "DMARDs", "covariates": COVARIATES, "registries": REGISTRIES, "jobs": 1}


def largest_registry() -> pd.DataFrame:
    """Complete and numeric, as JAGS needs it."""
    rows = arthritis().query("study == 'Registry A'").sort_values("arm")
    numbers = rows[["outcome", *COVARIATES]].assign(sex=rows.sex == "M", rf=rows.rf == "positive")
    return numbers.astype(float).pipe(lambda t: t.fillna(t.median())).assign(arm=rows.arm)


def measure() -> list[dict]:
    registry, studies = largest_registry(), arthritis()
    with tempfile.TemporaryDirectory() as folder:
        registry.to_csv(Path(folder, "study.csv"), index=False)
        jags = run_r("prediction.R", Path(folder, "study.csv"), ITERATIONS)

    # Ours is timed from the rows, and includes the diagnostics and the second hyperprior's chains.
    options = DevelopOptions.parse(KEYS | {"registries": [], "approaches": ["IIb"]}, "benchmark")
    loaded = load_studies(registry.assign(study="A"), options)

    def first_stage() -> list:
        return fit_studies(impute_studies(loaded.studies, loaded.encoding, options), options)

    effective = first_stage()[0].convergence["lasso"].effective_draws
    ours = seconds(first_stage)
    theirs = jags and jags["seconds"] / effective_draws(np.array([jags["draws"]])).min()
    rows = [
        {
            "feature": "Bayesian LASSO",
            "input": "2,057 patients, 9 covariates, 3 arms",
            "ours": 1000 * ours / effective,
            "peer": theirs and 1000 * theirs,
            "peer_name": "JAGS",
            "unit": "ms an effective draw",
        }
    ]
    binary = studies.assign(
        outcome=(studies.outcome < 3.2).astype(float).where(studies.outcome.notna())
    )
    model = tb.develop(studies, **KEYS).model
    patients = studies.sample(100_000, replace=True, random_state=0).reset_index(drop=True)
    for feature, run, beside_jags in (
        ("develop", lambda: tb.develop(studies, **KEYS), True),
        (
            "develop, 200 bootstrap samples",
            lambda: tb.develop(studies, **KEYS, bootstrap=200),
            True,
        ),
        (
            "develop, full heterogeneity",
            lambda: tb.develop(studies, **KEYS, heterogeneity="full"),
            False,
        ),
        ("develop, binary outcome", lambda: tb.develop(binary, **KEYS, event=1), False),
        ("predict, 100,000 patients", lambda: model.predict(patients), False),
    ):
        rows.append(
            {
                "feature": feature,
                "input": "arthritis",
                "ours": seconds(run, repeats=1),
                "peer": jags["seconds"] if jags and beside_jags else None,
                "peer_name": f"JAGS, {ITERATIONS:,} iterations on one registry",
                "unit": "s",
            }
        )
    return rows


if __name__ == "__main__":
    print_rows(measure())
