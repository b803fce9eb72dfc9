"""For a time to an event: the tables of how each model's curves and effects run over time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from trialbridge.core import Floats
from trialbridge.learners.survival.follow_up import INTERVALS
from trialbridge.prediction.development import Development, default_model
from trialbridge.prediction.equation.predict import at_time
from trialbridge.prediction.model import Model

_Rows = Iterator[tuple[Any, ...]]
_EFFECT = ["estimate", "se"]


def over_time(development: Development, z: float) -> dict[str, pd.DataFrame]:
    """Of the default model, and only as far as follow-up reaches."""
    model, patient = default_model(development.models), development.average_patient
    effects = {
        "hazard_ratios": (_hazard_ratios(model, patient), ["start", "end"]),
        "proportionality": (_changes(model, patient), ["split", "end", "early", "late"]),
    }
    tables = {"curves": pd.DataFrame(_curves(model, patient, z), columns=_CURVES)}
    for name, (rows, columns) in effects.items():
        table = pd.DataFrame(rows, columns=["model", "treatment", *columns, *_EFFECT])
        reach = z * table["se"]
        tables[name] = table.assign(
            ci_low=table["estimate"] - reach, ci_high=table["estimate"] + reach
        )
    return tables


_CURVES = ["model", "treatment", "time", "survival", "ci_low", "ci_high"]


def _curves(model: Model, patient: Floats, z: float) -> _Rows:
    """For the patient with these (1, terms − centre)."""
    assert model.timing is not None
    outcome, by_time = model.typed_outcome, [at_time(model, k + 1) for k in range(INTERVALS)]
    for t, treatment in enumerate(model.treatments):
        yield model.name, treatment, 0.0, 1.0, 1.0, 1.0
        row = np.kron(np.isin(range(len(model.treatments)), [0, t]), patient)
        for k, then in enumerate(by_time[: model.timing.reach[t]], 1):
            sd = np.sqrt(row @ (then.covariance + then.setting_covariance) @ row)
            risks = outcome.expected(row @ then.estimates.ravel() + z * sd * np.array([0, 1, -1]))
            yield model.name, treatment, _time(model, k), *(1 - risks)


def _time(model: Model, intervals: int) -> float:
    assert model.timing is not None
    return intervals * model.timing.horizon / INTERVALS


def _designs(model: Model, patient: Floats) -> Iterator[tuple[int, Floats]]:
    """For each treatment, a row for each interval in which it and the control were followed."""
    assert model.timing is not None
    rows = np.hstack([np.tile(patient, (INTERVALS, 1)), model.timing.basis])
    for t in range(1, len(model.treatments)):
        yield t, rows[: min(model.timing.reach[0], model.timing.reach[t])]


def _effect(model: Model, t: int, design: Floats) -> tuple[float, float]:
    own = slice(t * len(design), (t + 1) * len(design))
    variance = float(design @ model.covariance[own, own] @ design)
    return float(design @ model.estimates[t]), float(np.sqrt(max(variance, 0)))


def _hazard_ratios(model: Model, patient: Floats) -> _Rows:
    for t, rows in _designs(model, patient):
        for k, row in enumerate(rows):
            times = _time(model, k), _time(model, k + 1)
            yield model.name, model.treatments[t], *times, *_effect(model, t, row)


def _changes(model: Model, patient: Floats) -> _Rows:
    """The mean log hazard ratio after the first third of follow-up, less that within it."""
    for t, rows in _designs(model, patient):
        if len(rows) > 1 and model.estimates[t, len(patient) :].any():
            split = max(round(len(rows) / 3), 1)
            early, late = rows[:split].mean(axis=0), rows[split:].mean(axis=0)
            times = _time(model, split), _time(model, len(rows))
            each = (_effect(model, t, row)[0] for row in (early, late))
            yield model.name, model.treatments[t], *times, *each, *_effect(model, t, late - early)
