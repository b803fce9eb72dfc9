"""A synthetic reimbursement dossier. No patient, drug or publication in it is real.

The sponsor's trials enrolled lighter and less often pretreated patients than the rivals' did. Such
patients gain more, so a comparison that ignores this flatters the sponsor's drug.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from trialbridge.core import Floats, stream
from trialbridge.learners.glm import expit


class _Setting(NamedTuple):
    sizes: dict[str, int]
    kg: float
    pretreated: float
    level: float = 0.0
    """What the setting adds to everybody's log odds."""


_OWN = {
    "Synthetic Own 1": _Setting({"placebo": 250, "ours": 500}, 78, 0.2, 0.1),
    "Synthetic Own 2": _Setting({"placebo": 300, "ours": 300}, 82, 0.3, -0.1),
}
_PUBLISHED = {
    "Synthetic Print 1": _Setting({"placebo": 320, "rival_a": 330}, 90, 0.5, 0.1),
    "Synthetic Print 2": _Setting({"placebo": 240, "rival_b": 245}, 87, 0.4, -0.1),
    "Synthetic Print 3": _Setting({"rival_a": 280, "rival_b": 275}, 88, 0.45),
}
_TARGET = _Setting({"placebo": 1500}, 91, 0.55)
# Log odds ratios: at 85 kg and untreated before; for 10 kg more; and for earlier treatment.
_EFFECTS = {
    "placebo": (0.0, 0.0, 0.0),
    "ours": (2.5, -0.3, -0.7),
    "rival_a": (2.4, -0.3, -0.7),
    "rival_b": (1.4, -0.2, -0.4),
}


def true_risk(people: pd.DataFrame, arm: str, level: float = 0.0) -> Floats:
    """Each one's chance of a response."""
    effect, by_weight, by_history = _EFFECTS[arm]
    heavier, pretreated = (people["weight"] - 85) / 10, people["pretreated"]
    untreated = level - 1.3 - 0.01 * (people["age"] - 46) - 0.05 * heavier - 0.2 * pretreated
    return expit((untreated + effect + by_weight * heavier + by_history * pretreated).to_numpy())


def _patients(name: str, setting: _Setting, seed: int) -> pd.DataFrame:
    rng, n = stream(seed, "dossier", name), sum(setting.sizes.values())
    male, age = rng.random(n) < 0.66, np.clip(rng.normal(46, 13, n), 18, 85)
    people = pd.DataFrame(
        {
            "age": age.round().astype(int),
            "sex": np.where(male, "M", "F"),
            "weight": (setting.kg * np.exp(rng.normal(0.12 * (male - 0.66) - 0.02, 0.19))).round(1),
            "pretreated": 1 * (rng.random(n) < setting.pretreated + 0.003 * (age - 46)),
        }
    )
    arms = rng.permutation(np.repeat(list(setting.sizes), list(setting.sizes.values())))
    risk = sum((arms == arm) * true_risk(people, arm, setting.level) for arm in setting.sizes)
    response = np.where(rng.random(n) < risk, "yes", "no")
    return pd.DataFrame({"study": name, "arm": arms, "response": response}).join(people)


def _in_print(arm: pd.DataFrame) -> dict[str, object]:
    return {
        "study": arm["study"].iloc[0],
        "arm": arm["arm"].iloc[0],
        "n": len(arm),
        "events": (arm["response"] == "yes").sum(),
        **{name: f"{arm[name].mean():.1f} ({arm[name].std():.1f})" for name in ("age", "weight")},
        "sex=M": f"{(arm['sex'] == 'M').mean():.1%}",
        "pretreated": f"{arm['pretreated'].mean():.1%}",
    }


def dossier(seed: int = 0) -> dict[str, pd.DataFrame]:
    """The sponsor's `trials`, the rivals' `published` arms, and the `target`."""
    own, rivals = (
        pd.concat([_patients(*trial, seed) for trial in trials.items()], ignore_index=True)
        for trials in (_OWN, _PUBLISHED)
    )
    return {
        "trials": own,
        "published": pd.DataFrame([_in_print(arm) for _, arm in rivals.groupby(["study", "arm"])]),
        "target": _patients("Target", _TARGET, seed).drop(columns=["study", "arm", "response"]),
    }
