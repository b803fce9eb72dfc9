"""A synthetic example with the shape of Seo et al.'s. No row describes a real person."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from trialbridge.core import Floats, stream

TREATMENTS = ("DMARDs", "RTX", "TCZ")
COVARIATES = ("sex", "age", "duration", "bmi", "rf", "previous_drugs", "haq", "esr", "das28_0")
REGISTRIES = ("Registry A", "Registry B")


class _Setting(NamedTuple):
    sizes: tuple[int, int, int]
    severity: float
    """The mean of a latent disease severity, whose SD is near 1."""
    level: float
    """What the setting adds to everybody's outcome."""


_SETTINGS = {
    "Trial 1": _Setting((209, 308, 0), 0.9, 0.35),
    "Trial 2": _Setting((413, 0, 803), 0.7, 0.25),
    "Trial 3": _Setting((392, 0, 399), 0.6, 0.3),
    "Registry A": _Setting((1137, 629, 291), 0.0, 0.05),
    "Registry B": _Setting((807, 196, 66), -0.8, -0.25),
}
# The shares missing in a registry; a trial has a tenth of each.
_MISSING = {"duration": 0.03, "bmi": 0.15, "rf": 0.06, "haq": 0.12, "esr": 0.05, "outcome": 0.04}


def arthritis(seed: int = 0) -> pd.DataFrame:
    """Three trials and two registries, 5,650 patients. The outcome is a disease score (DAS28).

    Against DMARDs, RTX lowers it by about 1.1, and more with a positive rheumatoid factor (`rf`);
    TCZ by about 1.7, and more with a high `esr`. In registries, sicker patients get these drugs,
    for reasons that the covariates hold only in part, so the drugs seem to work less well.
    """
    frames = [_study(name, setting, seed) for name, setting in _SETTINGS.items()]
    table = pd.concat(frames, ignore_index=True)
    table.insert(0, "patient", [f"P{number:04}" for number in range(1, len(table) + 1)])
    return table


def _study(name: str, setting: _Setting, seed: int) -> pd.DataFrame:
    rng, n, registry = stream(seed, "arthritis", name), sum(setting.sizes), name in REGISTRIES

    def noise(sd: float) -> Floats:
        return rng.normal(0, sd, n)

    severity, frailty = setting.severity + noise(1 if registry else 0.7), noise(1)
    age = np.clip((57 if registry else 52) + noise(12), 18, 90)
    duration = np.exp(1.8 + 0.02 * (age - 55) + noise(0.7))
    female, positive = rng.random(n) < 0.78, rng.random(n) < 0.72
    bmi = np.exp(np.log(27) + noise(0.18))
    previous = rng.poisson(np.exp(0.55 + 0.3 * np.log(duration / 6) + 0.1 * severity))
    haq = np.clip(1.4 + 0.35 * severity + 0.008 * (age - 55) + noise(0.5), 0, 3)
    esr = np.clip(np.exp(3.3 + 0.35 * severity + 0.15 * positive + noise(0.5)), 2, 140)
    baseline = np.clip(5.7 + 0.9 * severity + noise(0.5), 1.5, 9.4)

    need = noise(1) + registry * (0.4 * severity + 0.15 * previous + 0.55 * frailty)
    arm = np.zeros(n, dtype=int)
    treated = np.argsort(need)[setting.sizes[0] :]
    arm[treated] = rng.permutation(np.repeat([1, 2], setting.sizes[1:]))
    effects = [np.zeros(n), -0.75 - 0.5 * positive, -1.7 - 0.012 * (esr - 45)]
    outcome = (
        4.7 + setting.level + 0.5 * (baseline - 5.7) + 0.3 * (haq - 1.4) + 0.006 * (esr - 35)
        + 0.2 * female + 0.015 * (bmi - 27) + 0.06 * (previous - 2)
        + np.choose(arm, effects) + 0.6 * frailty + noise(1)
    )  # fmt: skip

    table = pd.DataFrame(
        {
            "study": name,
            "arm": np.array(TREATMENTS)[arm],
            "outcome": np.clip(outcome, 0, 10).round(2),
            "sex": np.where(female, "F", "M"),
            "age": age.round(),
            "duration": duration.round(1),
            "bmi": bmi.round(1),
            "rf": np.where(positive, "positive", "negative"),
            "previous_drugs": previous,
            "haq": (haq * 8).round() / 8,
            "esr": esr.round(),
            "das28_0": baseline.round(2),
        }
    )
    for column, share in _MISSING.items():
        chance = share * (1 if registry else 0.1) * (1 + 0.3 * np.tanh((age - 55) / 12))
        table[column] = table[column].mask(rng.random(n) < chance)
    return table
