"""One imputation of a three-arm study, beside mice. With --coverage, Rubin's intervals instead."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from peers import print_rows, run_r, seconds
from scipy import stats

from trialbridge.data.canonical import in_content_order
from trialbridge.data.impute.chained_equations import impute_study
from trialbridge.data.load import load
from trialbridge.data.options import Options


def prepared(frame: pd.DataFrame) -> tuple:
    covariates = [name for name in frame if name not in ("study", "arm", "outcome")]
    loaded = load(frame, Options(control="a", covariates=covariates))
    return in_content_order(loaded.studies[0], loaded.encoding), loaded.encoding


def registry(n: int, categories: bool) -> pd.DataFrame:
    """Nine covariates; four of them and the outcome each lack 15% of their values."""
    rng = np.random.default_rng(n)
    x = rng.normal(size=(n, 9)) + rng.normal(size=(n, 1))
    frame = pd.DataFrame({"study": "A", "arm": rng.choice(list("abc"), n)})
    frame["outcome"] = x.mean(axis=1) + rng.normal(size=n)
    frame[[f"x{j}" for j in range(9)]] = x
    if categories:
        frame["x0"] = np.array(list("wxyz"))[np.digitize(x[:, 0], [-1, 0, 1])]
        frame["x1"] = np.where(x[:, 1] > 0, "F", "M")
    for name in ("outcome", "x0", "x1", "x2", "x3"):
        frame[name] = frame[name].mask(rng.random(n) < 0.15)
    return frame


def measure() -> list[dict]:
    rows = []
    for n, categories in ((300, 0), (2000, 0), (2000, 1), (100_000, 1), (1_000_000, 1)):
        frame, peer = registry(n, bool(categories)), None
        once = partial(impute_study, *prepared(frame), 0, 0, outcomes=True)
        if n <= 2000:
            with tempfile.TemporaryDirectory() as folder:
                frame.to_csv(path := Path(folder, "study.csv"), index=False)
                peer = run_r("imputation.R", path)
        rows.append(
            {
                "feature": "one imputation",
                "input": f"{n:,} patients, 9 covariates" + ", 2 categorical" * categories,
                "ours": seconds(once, repeats=5 if n <= 2000 else 1),
                "peer": peer,
                "peer_name": "mice",
                "unit": "s",
            }
        )
    return rows


def coverage(treated: int, controls: int, binary: bool, replicates: int = 1000) -> str:
    """The effect and its modification are both 1; about 25% of x and of y are missing at random."""
    rng = np.random.default_rng(treated)
    arm = np.arange(treated + controls) < treated
    results = []
    for replicate in range(replicates):
        age, noise, error = rng.normal(size=(3, len(arm)))
        x = 0.6 * age + 0.8 * noise
        if binary:
            x, age = (x > 0) - 0.5, (age > 0) - 0.5
        y = age + x + arm * (1 + x) + error
        gaps = rng.random((2, len(arm))) < stats.logistic.cdf(-1.2 + 0.7 * age)
        frame = pd.DataFrame({"study": "A", "arm": np.where(arm, "b", "a"), "age": age})
        frame = frame.assign(x=np.where(gaps[0], np.nan, x), outcome=np.where(gaps[1], np.nan, y))
        study, encoding = prepared(frame)
        fits = []
        for imputation in range(20):
            full = impute_study(study, encoding, replicate, imputation, outcomes=True)
            z = np.c_[full.arm, full.arm * full.x[:, 1], full.x, np.ones(len(arm))]
            inverse = np.linalg.pinv(z.T @ z)
            beta = inverse @ z.T @ full.y
            variance = np.sum((full.y - z @ beta) ** 2) / (len(arm) - 5) * np.diag(inverse)
            fits.append([beta[:2], variance[:2]])
        estimate, within = np.mean(fits, axis=0)
        between = 1.05 * np.var(fits, axis=0, ddof=1)[0]
        df = 19 * (1 + within / between) ** 2
        half_width = stats.t.ppf(0.975, df) * np.sqrt(within + between)
        results.append([estimate, np.abs(estimate - 1) < half_width])
    means, covered = np.mean(results, axis=0)
    return (
        f"{treated} and {controls} patients, {'binary' if binary else 'normal'} covariates: effect "
        f"{means[0]:.2f} ({covered[0]:.1%} covered), modification {means[1]:.2f} ({covered[1]:.1%})"
    )


if __name__ == "__main__":
    if "--coverage" in sys.argv:
        for setting in (
            (150, 150, False),
            (150, 150, True),
            (40, 40, False),
            (16, 16, False),
            (14, 100, False),
        ):
            print(coverage(*setting), flush=True)
    else:
        print_rows(measure())
