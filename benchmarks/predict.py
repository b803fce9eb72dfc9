"""`model.predict` with `p_best`, in seconds for a million patients.

python benchmarks/predict.py
"""

from time import process_time

import numpy as np
import pandas as pd

import trialbridge as tb

PATIENTS = 100_000


def people(rng: np.random.Generator, n: int) -> pd.DataFrame:
    return pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])


def seconds(treatments: int, spread: float, event: int | None = None) -> float:
    """Three small trials leave wide limits, which are the slowest to find."""
    rng, n = np.random.default_rng(0), 150 * treatments
    rows, arm = people(rng, n), rng.integers(treatments, size=n)
    y = rows.a + rng.normal(0, spread, treatments)[arm] + rng.normal(size=n)
    rows = rows.assign(study=np.arange(n) % 3, arm=arm, outcome=(y > 0) * 1 if event else y)
    options = {"covariates": ["a", "b", "c"], "approaches": ["hierarchical"], "better": "lower"}
    model = tb.develop(rows, control="0", event=event, jobs=1, **options).model
    patients = people(rng, PATIENTS)
    model.predict(patients[:10])
    start = process_time()
    model.predict(patients)
    return (process_time() - start) * 1e6 / PATIENTS


if __name__ == "__main__":
    print(f"3 treatments, binary: {seconds(3, 0.3, event=1):.1f}")
    for treatments, spread in ((3, 0.3), (10, 0.3), (20, 0.3), (20, 0)):
        print(
            f"{treatments} treatments, effects with SD {spread}: {seconds(treatments, spread):.1f}"
        )
