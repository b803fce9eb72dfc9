"""A synthetic dossier of overall survival. No patient, drug or publication in it is real.

The sponsor's trials enrolled fitter patients than the clinic sees, and more with a high biomarker.
Such patients gain more, so the trials' own hazard ratio flatters the drug.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from trialbridge.core import Floats, stream
from trialbridge.learners.glm import expit

CONTROL = "chemotherapy"
SHAPE, MEDIAN = 1.15, 20.0
"""Of the Weibull curve, in months, of a fit patient of 62 on chemotherapy."""


class _Setting(NamedTuple):
    sizes: dict[str, int]
    age: float
    unfit: float
    biomarker: float
    follow_up: tuple[float, float] = (0, 0)
    """The months from the last and the first enrolment to the data's cut-off."""


_OWN = {
    "Synthetic Own 1": _Setting({CONTROL: 300, "ours": 300}, 60, 0.3, 0.7, (30, 48)),
    "Synthetic Own 2": _Setting({CONTROL: 180, "ours": 360}, 62, 0.4, 0.6, (24, 44)),
}
_PUBLISHED = "Synthetic Print", _Setting({CONTROL: 280, "rival": 285}, 64, 0.5, 0.45, (26, 46))
_TARGET = _Setting({CONTROL: 1500}, 65, 0.6, 0.35)
# Log hazard ratios: for a fit patient with a low biomarker; for being unfit; for a high biomarker.
_EFFECTS = {CONTROL: (0.0, 0.0, 0.0), "ours": (-0.25, 0.15, -0.55), "rival": (-0.15, 0.15, -0.55)}


def _rate(people: pd.DataFrame, arm: str) -> Floats:
    effect, by_fitness, by_biomarker = _EFFECTS[arm]
    unfit, high = people["ecog"], people["biomarker"] == "high"
    risk = 0.015 * (people["age"] - 62) + 0.45 * unfit + 0.5 * people["liver_metastases"]
    log_ratio = risk + effect + by_fitness * unfit + by_biomarker * high
    return np.log(2) / MEDIAN**SHAPE * np.exp(log_ratio.to_numpy(float))


def true_survival(people: pd.DataFrame, arm: str, months: float) -> Floats:
    """Each one's chance of being alive."""
    return np.exp(-_rate(people, arm) * months**SHAPE)


def _people(setting: _Setting, rng: np.random.Generator) -> pd.DataFrame:
    n = sum(setting.sizes.values())
    age = np.clip(rng.normal(setting.age, 9, n), 25, 90)
    odds = np.log(setting.unfit / (1 - setting.unfit)) + 0.03 * (age - setting.age)
    unfit = rng.random(n) < expit(odds)
    return pd.DataFrame(
        {
            "age": age.round().astype(int),
            "ecog": 1 * unfit,
            "liver_metastases": 1 * (rng.random(n) < 0.18 + 0.14 * unfit),
            "biomarker": np.where(rng.random(n) < setting.biomarker, "high", "low"),
        }
    )


def _trial(name: str, setting: _Setting, seed: int) -> pd.DataFrame:
    rng = stream(seed, "oncology", name)
    people = _people(setting, rng)
    arms = rng.permutation(np.repeat(list(setting.sizes), list(setting.sizes.values())))
    n, rate = len(arms), sum((arms == arm) * _rate(people, arm) for arm in setting.sizes)
    death = (rng.exponential(size=n) / rate) ** (1 / SHAPE)
    # Unfit patients on chemotherapy withdraw most often.
    withdrawal = rng.exponential(300 / (1 + 2 * people["ecog"] * (arms == CONTROL)))
    end = np.minimum(rng.uniform(*setting.follow_up, n), withdrawal)
    months, status = np.minimum(death, end).round(2), np.where(death <= end, "died", "censored")
    trial = pd.DataFrame({"study": name, "arm": arms, "months": months, "status": status})
    return trial.join(people)


def _in_print(arm: pd.DataFrame) -> dict[str, object]:
    return {
        "study": arm["study"].iloc[0],
        "arm": arm["arm"].iloc[0],
        "n": len(arm),
        "age": f"{arm['age'].mean():.1f} ({arm['age'].std():.1f})",
        **{name: f"{arm[name].mean():.1%}" for name in ("ecog", "liver_metastases")},
        "biomarker=high": f"{(arm['biomarker'] == 'high').mean():.1%}",
    }


def oncology(seed: int = 0) -> dict[str, pd.DataFrame]:
    """The sponsor's `trials`, the rival's `published` arms and `curves`, and the `target`."""
    own = pd.concat([_trial(*trial, seed) for trial in _OWN.items()], ignore_index=True)
    untested = stream(seed, "oncology", "gaps").random(len(own)) < 0.04 + 0.04 * own["ecog"]
    rival = _trial(*_PUBLISHED, seed)
    # A figure gives times only roughly, in order, and without the patients' covariates.
    curves = rival[["study", "arm", "months", "status"]].round(1).sort_values(["arm", "months"])
    return {
        "trials": own.assign(biomarker=own["biomarker"].mask(untested)),
        "published": pd.DataFrame([_in_print(arm) for _, arm in rival.groupby("arm")]),
        "curves": curves,
        "target": _people(_TARGET, stream(seed, "oncology", "target")),
    }
