"""A time to an event beside a continuous outcome on the same rows, and beside riskRegression."""

from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from peers import print_rows, row, run_r, seconds

import trialbridge as tb

NAMES = [f"x{j}" for j in range(6)]
TIMED = {"time": "time", "event": 1, "horizon": 24}


def people(n: int, rng: np.random.Generator, shift: float = 0.0) -> pd.DataFrame:
    x = rng.normal(shift, 1, (n, len(NAMES)))
    x[:, 3:] = x[:, 3:] > 0
    return pd.DataFrame(x, columns=NAMES)


def trials(count: int, n: int) -> pd.DataFrame:
    rng = np.random.default_rng(n)
    rows = people(count * n, rng).assign(study=np.arange(count).repeat(n))
    rows["arm"] = rng.integers(2, size=len(rows))
    eta = 0.4 * rows.x0 + 0.3 * rows.x3 + rows.arm * (0.2 * rows.x1 - 0.4)
    event, lost = 24 * rng.weibull(1.2, len(rows)) / np.exp(eta), rng.uniform(5, 60, len(rows))
    score = eta + rng.normal(size=len(rows))
    return rows.assign(time=np.minimum(event, lost), outcome=1 * (event < lost), score=score)


def ours(rows: pd.DataFrame, target: pd.DataFrame, repeats: int = 3, **options: object) -> float:
    keys = {"control": 0, "covariates": NAMES, "jobs": 1} | options
    return seconds(lambda: tb.transport(rows, target, **keys), repeats)


def measure() -> list[dict]:
    target, lines = people(1500, np.random.default_rng(0), 0.3), []
    for count, n, methods in [
        (4, 300, None),
        (4, 300, ["tmle"]),
        (4, 300, ["network"]),
        *((4, n, ["tmle", "network"]) for n in (2500, 25_000, 250_000)),
    ]:
        rows, repeats = trials(count, n), 1 if n > 3000 else 3
        timed = ours(rows, target, repeats, methods=methods, **TIMED)
        plain = ours(rows, target, repeats, methods=methods, outcome="score")
        name = ", ".join(methods or ["every method"])
        lines.append(row(name, f"{count} trials of {n:,}", timed, plain, "continuous"))
    for n in (300, 1000, 3000):
        rows = trials(1, n)
        with TemporaryDirectory() as folder:
            rows.to_csv(f"{folder}/trial.csv", index=False)
            peer = run_r("survival.R", f"{folder}/trial.csv")
        timed = ours(rows, rows[NAMES], methods=["tmle"], **TIMED)
        lines.append(row("tmle", f"one trial of {n:,}", timed, peer, "riskRegression::ate"))
    return lines


if __name__ == "__main__":
    print_rows(measure())
