"""Synthetic trials of `new` with rows, and a trial of `rival` that is known only from print."""

import numpy as np
import pandas as pd

import trialbridge as tb

COVARIATES = ["age", "weight", "male"]


def patients(rng, study, arms, n, age, sd=10.0, binary=False, shift=0.0):
    """Age modifies both effects. Against rival, new adds 1 to the linear predictor."""
    arm = np.resize(arms, n)
    x = {"age": rng.normal(age, sd, n), "weight": rng.normal(30 + age, 12, n)}
    x["male"] = (rng.random(n) < age / 100).astype(int)
    effect = np.select([arm == "new", arm == "rival"], [1.5 + shift, 0.5 + shift], 0.0)
    eta = -1 + 0.02 * (x["weight"] - 80) + 0.3 * x["male"] + effect
    eta += np.isin(arm, ["new", "rival"]) * 0.05 * (x["age"] - 55)
    y = (rng.random(n) < 1 / (1 + np.exp(-eta))) * 1 if binary else eta + rng.normal(size=n)
    return pd.DataFrame({"study": study, "arm": arm, "outcome": y, **x})


def printed(rows, binary=False, quartiles=False):
    table = []
    for (study, arm), own in rows.groupby(["study", "arm"]):
        y = own.outcome
        line = {"study": study, "arm": arm, "n": len(own), "male": own.male.mean()}
        line |= {"events": y.sum()} if binary else {"mean": y.mean(), "sd": y.std()}
        line |= {"weight_mean": own.weight.mean(), "weight_sd": own.weight.std()}
        if quartiles:
            names = "age_q1", "age_median", "age_q3"
            line |= dict(zip(names, own.age.quantile([0.25, 0.5, 0.75]), strict=True))
        else:
            line |= {"age_mean": own.age.mean(), "age_sd": own.age.std()}
        table.append(line)
    return pd.DataFrame(table)


def dossier(seed=0, k=1, binary=False, own=("placebo", "new"), theirs=("placebo", "rival"), **keys):
    rng = np.random.default_rng(seed)
    rows = pd.concat(
        [patients(rng, f"Own {i + 1}", own, 500, 50 + i, binary=binary) for i in range(k)],
        ignore_index=True,
    )
    return rows, printed(patients(rng, "Theirs", theirs, 400, 55, 8, binary), binary, **keys)


def compare(rows, table, **options):
    defaults = {"control": "placebo", "covariates": COVARIATES, "jobs": 1}
    if "events" in table:
        defaults["event"] = 1
    studies = [rows, tb.Published(table)]
    return tb.transport(studies, tb.Target.from_study("Theirs"), **defaults | options)
