"""What a user asks a model to predict, checked, and the table that answers it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from trialbridge.core.errors import InputError, suggest
from trialbridge.data.labels import fold
from trialbridge.data.new_patients import NewPatients, load_patients
from trialbridge.prediction.equation.predict import Batch, gathered, in_batches
from trialbridge.prediction.equation.record import Equation


@dataclass(frozen=True)
class Request:
    model: Equation
    patients: NewPatients
    time: float | None
    """In intervals."""
    reference: int

    @classmethod
    def checked(
        cls,
        model: Equation,
        patients: Any,
        id: str | None,
        reference: str | None,
        horizon: float | None,
    ) -> Self:
        """From the arguments of `Model.predict`. Nothing that follows can refuse them."""
        time, against = _in_intervals(model, horizon), _place(model, reference)
        rules = model.constants, model.ranges
        return cls(
            model, load_patients(patients, model.encoding, id or model.id, *rules), time, against
        )

    @property
    def notes(self) -> list[str]:
        return list(map(str, self.patients.notes))

    def batches(self) -> Iterator[Batch]:
        """Of all columns but those that name the patient and the treatment."""
        given = self.patients.x, self.patients.behind_bands, self.time, self.reference
        for rows, columns in in_batches(self.model, *given):
            columns["extrapolated"] |= self.patients.unlike[rows, None]
            yield rows, columns

    def frame(self) -> pd.DataFrame:
        ids, treatments = self.patients.ids, self.model.treatments
        labels = {
            "patient": np.repeat(ids, len(treatments)),
            "treatment": np.tile(np.array(treatments, dtype=object), len(ids)),
        }
        numbers = {name: v.ravel() for name, v in gathered(self.batches(), len(ids)).items()}
        frame = pd.DataFrame(labels | numbers, copy=False)
        frame.attrs["notes"] = self.notes
        return frame


def _place(model: Equation, reference: str | None) -> int:
    if reference is None:
        return 0
    name, known = str(reference), list(map(fold, model.treatments))
    if fold(name) not in known:
        raise InputError(
            f"reference '{name}' is not among the model's treatments. "
            + suggest(name, model.treatments)
        )
    return known.index(fold(name))


def _in_intervals(model: Equation, horizon: float | None) -> float | None:
    if horizon is None:
        return None
    if model.timing is None:
        raise InputError(
            f"horizon is for a time to an event, and this model's outcome is "
            f"{model.outcome_type}. Leave it out."
        )
    return model.timing.in_intervals(horizon)
