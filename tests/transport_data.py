"""Small synthetic trials and a target. The true effect is 2 + 0.1·(age − 50) + 1·(sex is M)."""

import numpy as np
import pandas as pd

import trialbridge as tb

COVARIATES = ["age", "sex", "region"]
QUICK = ["unweighted", "logistic", "tmle", "entropy", "regression"]
LEVELS = {"sex": {"levels": ["F", "M"]}, "region": {"levels": ["east", "north", "south"]}}


def people(rng, n, age=50, men=0.5):
    return pd.DataFrame(
        {
            "age": rng.normal(age, 10, n),
            "sex": np.where(rng.random(n) < men, "M", "F"),
            "region": rng.choice(["east", "north", "south"], n),
        }
    )


def true_effect(rows):
    return 2 + 0.1 * (rows.age - 50) + (rows.sex == "M")


def trials_and_target(seed=0, k=4, n=160, target=400, binary=False):
    rng = np.random.default_rng(seed)
    trials = []
    for i in range(k):
        rows = people(rng, n, age=43 + i % 4, men=0.4)
        treated = rng.permutation(n) < n / 2
        mean = 0.05 * (rows.age - 50) + treated * true_effect(rows)
        outcome = mean + rng.normal(size=n)
        if binary:
            outcome = np.where(rng.random(n) < 1 / (1 + np.exp(1 - mean / 2)), "yes", "no")
        arm = np.where(treated, "drug", "placebo")
        trials.append(rows.assign(study=chr(65 + i), arm=arm, outcome=outcome))
    return pd.concat(trials, ignore_index=True), people(rng, target)


def with_gaps(frame, column, share=0.15, seed=1):
    gaps = np.random.default_rng(seed).random(len(frame)) < share
    return frame.assign(**{column: frame[column].mask(gaps)})


def transport(trials, target, **options):
    defaults = {"control": "placebo", "covariates": COVARIATES, "methods": QUICK, "jobs": 1}
    return tb.transport(trials, target, **defaults | options)


def row(frame, method="tmle", **values):
    for column, value in ({"method": method} | values).items():
        frame = frame[frame[column] == value]
    assert len(frame) == 1
    return frame.iloc[0]
