"""A fitted model, which is also its file. It predicts by itself, and holds no patient's values."""

from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from trialbridge.core.stored import Array, Stored
from trialbridge.core.text import printable
from trialbridge.data.encoding import Constant, Encoding
from trialbridge.data.options import Variable
from trialbridge.network.first_stage import INTERCEPT, Expansion, Support, check_covariance


class Model(Stored):
    """η(x, t) = (1, x - centre) · (estimates[0] + estimates[t]), counting the control's once."""

    KIND = "model"
    FORMAT = 2

    name: str
    approach: str
    """With its weights, as in `IIIa-0.25`. The name adds what the model is validated on."""
    outcome: str
    outcome_type: Literal["continuous", "binary"]
    event: str | None = None
    better: Literal["lower", "higher"] | None = None
    id: str | None = None
    """The column that identifies patients, if their table has it."""
    level: float = Field(gt=0, lt=1)
    critical_value: float = Field(gt=0)
    """The normal quantile for `level`."""
    encoding: Encoding
    treatments: list[str] = Field(min_length=2)
    """The control first."""
    target: str | None = None
    """The study whose patients the model is for; none means a new setting."""
    studies: list[str]
    held_out: list[str] = []
    """Studies that were kept from the fit, to score it."""
    held_out_parts: list[str] = []
    """Or values of the column that splits a lone registry."""
    centre: Array
    """The terms' means among the patients whom the model is for."""
    precision: Array
    """The inverse of their covariance there, for filling in what a patient lacks."""
    estimates: Array
    """Treatments by (intercept, terms): the control's outcome, then differences from it."""
    covariance: Array
    """Of `estimates`, taken row by row."""
    setting_covariance: Array
    """How far one setting's own coefficients lie from `estimates`."""
    residual_variance: float = Field(ge=0)
    residual_ratios: Array | None = None
    """Each treatment's residual variance over `residual_variance`, if they differ."""
    support: list[dict[str, Support]]
    """For each treatment and covariate, the values that its patients vouch for."""
    ranges: dict[str, Variable] = {}
    """The `min` and `max` that were declared, for covariates and the outcome."""
    constants: list[Constant] = []
    """What all its patients had in common, so that anyone else is an extrapolation."""
    evidence: str
    """A digest of the first stages that were pooled, which ties scores to them."""
    expansion: Expansion | None = None
    """Only on its way to `validate`: where the target study is to take its next quadratic."""
    settings: dict[str, Any]

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        terms, arms = len(self.encoding.terms), len(self.treatments)
        if self.estimates.shape != (arms, terms + 1) or self.centre.shape != (terms,):
            raise ValueError("estimates and centre do not match the treatments and terms")
        if len(self.support) != arms:
            raise ValueError("support needs one entry for each treatment")
        ratios = self.residual_ratios
        if ratios is not None and (ratios.shape != (arms,) or (ratios < 0).any()):
            raise ValueError("residual_ratios needs one ratio for each treatment")
        check_covariance(self.precision, terms, "the terms", strict=True)
        check_covariance(self.covariance, self.estimates.size, "the estimates")
        check_covariance(self.setting_covariance, self.estimates.size, "a setting")
        return self

    @property
    def coefficients(self) -> pd.DataFrame:
        """In the covariates' own units, so the intercepts are at zero; log odds if binary."""
        terms = [INTERCEPT, *self.encoding.terms]
        block = np.eye(len(terms))
        block[0, 1:] = -self.centre
        to_zero = np.kron(np.eye(len(self.treatments)), block)
        variances = ((to_zero @ self.covariance) * to_zero).sum(axis=1)
        return pd.DataFrame(
            {
                "treatment": np.repeat(self.treatments, len(terms)),
                "term": terms * len(self.treatments),
                "estimate": to_zero @ self.estimates.ravel(),
                "se": np.sqrt(np.maximum(variances, 0)),
            }
        )

    def predict(self, patients: Any, *, id: str | None = None) -> pd.DataFrame:
        """A row for each patient and treatment, with the effect against the control.

        The outcome's limits are for that one patient's outcome (or risk), the effect's for the
        expected effect. A missing covariate is filled in from the others, which widens the limits.
        `extrapolated` marks values beyond those of that treatment's patients. `id` names the
        patients' identifier, if it is not the one that the model was developed with. Remarks on
        the table are in the result's `attrs["notes"]`.
        """
        from trialbridge.data.load import load_patients
        from trialbridge.prediction.predict import predict

        loaded = load_patients(patients, self.encoding, id or self.id, self.constants, self.ranges)
        arms = len(self.treatments)
        predicted = predict(self, loaded.x, loaded.behind_bands)
        columns = {name: values.ravel() for name, values in predicted.items()}
        columns["extrapolated"] |= np.repeat(loaded.unlike, arms)
        treatment = np.tile(np.array(self.treatments, dtype=object), len(loaded.x))
        frame = pd.DataFrame(
            {"patient": np.repeat(loaded.ids, arms), "treatment": treatment, **columns}
        )
        frame.attrs["notes"] = list(loaded.notes)
        return frame

    def __repr__(self) -> str:
        where = "a new setting" if self.target is None else self.target
        return printable(
            f"Model {self.name} of {self.outcome}, for {where}: "
            f"{', '.join(self.treatments)}; covariates {', '.join(self.encoding.names)}"
        )

    __str__ = __repr__
