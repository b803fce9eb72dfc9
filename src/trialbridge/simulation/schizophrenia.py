"""Synthetic trials and a target, with the sizes and covariates of Hong et al.'s example."""

import numpy as np
import pandas as pd

from trialbridge.core import stream

# Active and placebo patients, then the share of men, the shares of races, mean kg and mean PANSS.
TRIALS = {
    "Synthetic A": (476, 160, 0.67, (0.54, 0.30, 0.16), 78, 87),
    "Synthetic B": (370, 125, 0.66, (0.62, 0.28, 0.10), 81, 90),
    "Synthetic C": (237, 132, 0.69, (0.42, 0.40, 0.18), 84, 88),
    "Synthetic D": (158, 80, 0.62, (0.76, 0.16, 0.08), 75, 85),
}
TARGET = (1458, 0.74, (0.60, 0.35, 0.05), 88, 76)


def _people(
    rng: np.random.Generator,
    n: int,
    men: float,
    races: tuple[float, ...],
    kg: float,
    panss: float,
    panss_sd: float,
) -> pd.DataFrame:
    male = rng.random(n) < men
    onset = 14 + rng.gamma(3, 3.6, n)
    return pd.DataFrame(
        {
            "sex": np.where(male, "M", "F"),
            "race": rng.choice(["White", "Black", "Other"], n, p=races),
            "age": np.round(onset + rng.gamma(2.5, 6, n)).astype(int),
            "onset_age": np.round(onset).astype(int),
            "weight": np.round(kg * np.exp(rng.normal(0.1 * (male - men), 0.21)), 1),
            "panss0": np.round(np.clip(rng.normal(panss, panss_sd, n), 30, 210)).astype(int),
        }
    )


def true_effect(people: pd.DataFrame) -> pd.Series:
    """Sicker and lighter patients gain more."""
    return 9 + 0.25 * (people["panss0"] - 88) - 3 * (people["weight"] >= 90)


def schizophrenia(seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The trials and the target."""
    rng = stream(seed, "schizophrenia")
    trials = []
    for name, (active, placebo, men, races, kg, panss) in TRIALS.items():
        people = _people(rng, active + placebo, men, races, kg, panss, panss_sd=12)
        treated = rng.permutation(len(people)) < active
        untreated = rng.normal(3, 1.5) + 0.2 * (people["panss0"] - 88) - 0.08 * (people["age"] - 40)
        outcome = untreated + treated * true_effect(people) + rng.normal(0, 17, len(people))
        arm = np.where(treated, "active", "placebo")
        first = pd.DataFrame({"study": name, "arm": arm, "outcome": outcome.round().astype(int)})
        trials.append(first.join(people))
    return pd.concat(trials, ignore_index=True), _people(rng, *TARGET, panss_sd=16)
