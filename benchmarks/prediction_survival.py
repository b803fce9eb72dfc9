"""`develop` for a time to an event, beside a continuous outcome on the same rows."""

from functools import partial

import numpy as np
import pandas as pd
from interfaces import Case, prepared
from peers import print_rows, row, seconds

import trialbridge as tb

TIMED = {"time": "months", "outcome": "died", "event": 1, "horizon": 24}
CASES = [
    Case("usual", "develop"),
    Case("missing values", "develop", missing=0.1),
    Case("60 trials", "develop", trials=60),
    Case("10,000 other rows", "develop", others=10_000),
    Case("100,000 other rows", "develop", others=100_000),
    Case("1,000,000 other rows", "develop", others=1_000_000),
]


def with_times(rows: pd.DataFrame) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    event = rng.exponential(40 * np.exp(-0.4 * rows.outcome))
    lost = rng.uniform(6, 48, len(rows))
    return rows.assign(months=np.minimum(event, lost).round(2), died=1 * (event < lost))


def measure() -> list[dict]:
    found = []
    for case in CASES:
        (rows,), options = prepared(case)
        run = partial(tb.develop, with_times(rows), **options, jobs=1)
        repeats = 3 if case.others < 100_000 else 1
        timed, plain = (seconds(partial(run, **keys), repeats) for keys in (TIMED, {}))
        found.append(row("develop, time to an event", case.name, timed, plain, "continuous"))
    return found


if __name__ == "__main__":
    print_rows(measure())
