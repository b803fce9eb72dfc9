"""Small synthetic networks for the tests of `develop`."""

import numpy as np
import pandas as pd

from trialbridge.api.develop import JOB, develop
from trialbridge.prediction.options import DevelopOptions

SIZES = {
    "north": {"usual": 200, "new": 120, "newer": 80},
    "south": {"usual": 160, "new": 80, "newer": 60},
    "trial 1": {"usual": 100, "new": 100},
    "trial 2": {"usual": 60, "newer": 180},
}
EFFECTS = {"usual": 0.0, "new": -1.0, "newer": -2.0}
COMMON = {
    "control": "usual",
    "covariates": ["age", "score", "sex"],
    "variables": {"sex": {"levels": ["F", "M"]}},
    "registries": ["north", "south"],
    "imputations": 3,
    "jobs": 1,
}


def network(sizes=SIZES, *, seed=1, missing=False, binary=False, times=1):
    """`new` works better by 0.5 for each unit of `score`, which is correlated with `age`."""
    rng, frames = np.random.default_rng(seed), []
    for study, arms in sizes.items():
        arm = np.repeat(list(arms), np.array(list(arms.values())) * times)
        n = len(arm)
        age, male = rng.normal(55, 10, n), rng.random(n) < 0.4
        score = 0.06 * (age - 55) + rng.normal(0, 0.8, n)
        eta = 1 + 0.03 * (age - 55) + 0.6 * score + 0.3 * male
        eta += np.array([EFFECTS.get(name, 0.5) for name in arm]) - 0.5 * score * (arm == "new")
        outcome = eta + (rng.logistic(size=n) if binary else rng.normal(size=n))
        columns = {"study": study, "arm": arm, "age": age, "score": score}
        columns["sex"] = np.where(male, "M", "F")
        columns["clinic"] = rng.choice(["east", "hill", "west"], n)
        columns["outcome"] = np.where(outcome > 0, "yes", "no") if binary else outcome
        frames.append(pd.DataFrame(columns))
    table = pd.concat(frames, ignore_index=True)
    for column in ("score", "sex", "outcome") if missing else ():
        table[column] = table[column].mask(rng.random(len(table)) < 0.1)
    return table


def centres(k, n, outcome, treated=0.5, seed=1):
    """Trials of `t` against `c`, with a normal `x` and a 0/1 `z`. `outcome` takes (rng, table)."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=k * n), "z": rng.integers(0, 2, k * n)})
    table["study"] = [f"S{i // n}" for i in range(k * n)]
    table["arm"] = np.tile(np.where(np.arange(n) < n * treated, "t", "c"), k)
    return table.assign(outcome=outcome(rng, table))


def effect(fit, source="hierarchical"):
    return fit.tables["effects"].query("source == @source").iloc[0]


def fitted(table, **options):
    return develop(table, **COMMON | options)


def options(**given):
    return DevelopOptions.parse(COMMON | given, "test")


def coefficient(model, treatment, term):
    return model.coefficients.set_index(["treatment", "term"]).loc[treatment, term]


def assert_same_tables(one, other, tolerance, names=None):
    for name in names or one.tables:
        pd.testing.assert_frame_equal(
            one.tables[name], other.tables[name], rtol=tolerance, atol=tolerance, obj=name
        )


def summarize_studies(studies, plan, min_cell):
    return JOB.summarize(studies, None, plan.model_copy(update={"min_cell": min_cell}))


def validate_models(studies, models, plan, min_cell):
    return JOB.validate(studies, models, plan.model_copy(update={"min_cell": min_cell}))


def pool_studies(summaries, scores, plan):
    return JOB.pool([*summaries, *scores], None, plan)


def printed(rows, covariates=("age", "score", "sex")):
    """The table that a paper would give of these patients."""
    table = []
    for (study, arm), own in rows.groupby(["study", "arm"], sort=False):
        row = {"study": study, "arm": arm, "n": len(own)}
        if own.outcome.dtype.kind == "f":
            row |= {"mean": own.outcome.mean(), "sd": own.outcome.std()}
        else:
            row["events"] = int((own.outcome == "yes").sum())
        for name in covariates:
            if name == "sex":
                row["sex=M"] = (own.sex == "M").mean()
            else:
                row |= {f"{name}_mean": own[name].mean(), f"{name}_sd": own[name].std()}
        table.append(row)
    return pd.DataFrame(table)


COUNTED = {"outcome_type": "count", "exposure": "years"}
LEVELS = ["none", "mild", "moderate", "severe", "dead"]
GRADED = {"outcome_levels": LEVELS}


def _linear_predictor(table):
    return 0.02 * (table.age - 55) + 0.4 * table.score + table.arm.map(EFFECTS) / 2


def counted(sizes=SIZES, *, seed=1, missing=False, times=1):
    """`network`'s patients, with negative binomial counts over unequal years."""
    table, rng = network(sizes, seed=seed, times=times), np.random.default_rng([seed, 1])
    table["years"] = rng.uniform(0.2, 1.8, len(table))
    means = table.years * np.exp(1 + _linear_predictor(table)) * rng.gamma(1, 1, len(table))
    return _with_gaps(table.assign(outcome=rng.poisson(means)), missing, rng)


def graded(sizes=SIZES, *, seed=1, missing=False, times=1, strength=1):
    """Likewise with `LEVELS`. `strength` multiplies the effects at each cut point."""
    table, rng = network(sizes, seed=seed, times=times), np.random.default_rng([seed, 1])
    latent = _linear_predictor(table) + rng.logistic(size=len(table))
    further = np.outer(table.arm.map(EFFECTS) / 2, np.subtract(strength, np.ones(4)))
    level = (latent.to_numpy()[:, None] + further > [-1.6, -0.6, 0.3, 1.2]).sum(axis=1)
    return _with_gaps(table.assign(outcome=np.take(LEVELS, level)), missing, rng)


def _with_gaps(table, missing, rng):
    for column in ("score", "outcome") if missing else ():
        table[column] = table[column].mask(rng.random(len(table)) < 0.1)
    return table


TIMED = {"time": "months", "event": "died", "horizon": 24}


def timed(sizes=SIZES, *, seed=1, missing=False, times=1, delay=0, ends=None):
    """`network`'s patients, with times to death. Half of `EFFECTS` starts after `delay` months."""
    table, rng = network(sizes, seed=seed, times=times), np.random.default_rng(seed)
    eta = 0.02 * (table.age - 55) + 0.5 * table.score + 0.3 * (table.sex == "M")
    untreated = 30 * rng.exponential(size=len(table)) * np.exp(-eta)
    slower = np.exp(-table.arm.map(EFFECTS) / 2)
    event = np.where(untreated < delay, untreated, delay + (untreated - delay) * slower)
    lost = np.minimum(rng.exponential(80, len(table)), table.study.map(ends or {}).fillna(36))
    table["outcome"], table["months"] = (
        np.where(event < lost, "died", "alive"),
        np.minimum(event, lost),
    )
    for column in ("score", "sex", "months") if missing else ():
        table[column] = table[column].mask(rng.random(len(table)) < 0.1)
    return table
