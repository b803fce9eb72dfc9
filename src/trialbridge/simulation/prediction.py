"""The prediction study: every model of `develop`, scored on the patients of a new registry."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.core.errors import FitError, InputError
from trialbridge.simulation import prediction_scenarios
from trialbridge.simulation.experiment import Experiment
from trialbridge.simulation.prediction_scenarios import SETTINGS, Setting

MODELS = (
    "I", "IIa", "IIb", "IIc", "IIIa-0.25", "IIIa-0.5", "IIIb-0.25", "IIIb-0.5", "IV",
    "hierarchical",
)  # fmt: skip
REPLICATES = 1000
_OF_EFFECTS = ("bias", "mse", "coverage", "width")
_OF_OUTCOMES = ("outcome_mse", "outcome_coverage")
MEASURES = (*_OF_EFFECTS, *_OF_OUTCOMES, "failed")


def score(setting: Setting, seed: int, replicate: int, models: Sequence[str]) -> dict[str, Floats]:
    try:
        rows = prediction_scenarios.score(setting, seed, replicate)
    except (FitError, InputError):
        rows = []
    keys = [*(f"effect_{measure}" for measure in _OF_EFFECTS), *_OF_OUTCOMES]
    by_model = {row["model"]: [*(row[key] for key in keys), 0] for row in rows}
    failure = [{"coverage": 0, "failed": 1}.get(measure, np.nan) for measure in MEASURES]
    return {model: np.array([by_model.get(model, failure)], dtype=float) for model in models}


def experiments() -> list[Experiment]:
    return [
        Experiment(
            name=name,
            cells=[{"scenario": name}],
            measures=MEASURES,
            score=partial(score, setting),
            methods=MODELS,
            replicates=dict.fromkeys(MODELS, REPLICATES),
            settings=vars(setting) | {"outcome_type": setting.outcome_type.name},
        )
        for name, setting in SETTINGS.items()
    ]
