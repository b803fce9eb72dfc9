"""Synthetic networks. Each treatment's effect on placebo is its intercept + its slope × x."""

import numpy as np
import pandas as pd

import trialbridge as tb

EFFECTS = {"placebo": (0, 0), "a": (1, 0.5), "b": (2, 0.5), "c": (0.5, -0.5)}


def trial(name, arms, n=200, x=0.0, seed=0, binary=False, shift=0.0):
    """`shift` is added to the last arm."""
    rng = np.random.default_rng([seed, *name.encode()])
    rows = pd.DataFrame({"study": name, "arm": np.resize(arms, n), "x": rng.normal(x, 1, n)})
    rows["z"] = 1 * (rng.random(n) < 0.4)
    intercept, slope = np.transpose([EFFECTS[arm] for arm in rows.arm])
    mean = 0.5 * rows.x - 0.3 * rows.z + intercept + slope * rows.x + shift * (rows.arm == arms[-1])
    events = 1 * (rng.random(n) < 1 / (1 + np.exp(1 - mean)))
    return rows.assign(outcome=events if binary else mean + rng.normal(size=n))


def people(n=2000, x=0.5, seed=0):
    return trial("target", ["placebo"], n, x, seed)[["x", "z"]]


def printed(*trials, binary=False):
    outcome = {"mean": ("outcome", "mean"), "sd": ("outcome", "std")}
    return (
        pd.concat(trials)
        .groupby(["study", "arm"], as_index=False)
        .agg(
            n=("x", "size"),
            x_mean=("x", "mean"),
            x_sd=("x", "std"),
            z=("z", "mean"),
            **{"events": ("outcome", "sum")} if binary else outcome,
        )
    )


def network(rows, target, tables=None, **options):
    studies = [pd.concat(rows, ignore_index=True)] if len(rows) else []
    studies += [] if tables is None else [tb.Published(tables)]
    defaults = {"control": "placebo", "covariates": ["x", "z"], "methods": ["network"], "jobs": 1}
    return tb.transport(studies, target, **defaults | options)


def contrast(result, treatment, comparator="placebo"):
    rows = result.contrasts.query("method == 'network'").set_index(["treatment", "comparator"])
    return rows.loc[treatment, comparator]
