"""Synthetic trials with a time to an event, in months."""

import numpy as np
import pandas as pd

KEYS = {"time": "time", "event": 1, "horizon": 24}


def followed(study="A", n=400, *, seed=0, rate=0.04, end=36, arms=("placebo", "active")):
    """Enrolment takes half of the trial's length, and a few drop out."""
    rng = np.random.default_rng([seed, *study.encode()])
    age, treated = rng.normal(60, 9, n).round(1), np.arange(n) % len(arms)
    event = rng.exponential(size=n) / rate / np.exp(0.04 * (age - 60) - 0.4 * (treated > 0))
    censoring = np.minimum(end * rng.uniform(0.5, 1, n), rng.exponential(8 * end, n))
    return pd.DataFrame(
        {
            "study": study,
            "arm": np.array(arms)[treated],
            "time": np.minimum(event, censoring).round(3),
            "outcome": 1 * (event <= censoring),
            "age": age,
            "sex": rng.choice(["F", "M"], n),
        }
    )


def in_print(rows):
    """A trial's baseline table, and its curves."""
    table = rows.assign(male=rows.sex == "M").groupby(["study", "arm"], as_index=False)
    table = table.agg(
        n=("age", "size"), age_mean=("age", "mean"), age_sd=("age", "std"), male=("male", "mean")
    )
    return table.rename(columns={"male": "sex=M"}), rows[["study", "arm", "time", "outcome"]]
