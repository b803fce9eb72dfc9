"""A fitted model, as users hold it."""

import os
import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from trialbridge.core.errors import checked_path
from trialbridge.core.folders import write_files
from trialbridge.core.stored import read_stored
from trialbridge.core.text import bullets, printable
from trialbridge.network.first_stage import INTERCEPT
from trialbridge.prediction.equation.record import Equation
from trialbridge.prediction.equation.request import Request

if TYPE_CHECKING:
    from trialbridge.prediction.updating.result import ModelValidation


class Model(Equation):
    """It predicts by itself, and is also its file."""

    @property
    def coefficients(self) -> pd.DataFrame:
        """In the covariates' own units, so the intercepts are at zero, and on the link's scale."""
        terms = [INTERCEPT, *self.encoding.terms, *self.typed_outcome.shape_terms]
        block = np.eye(len(terms))
        block[0, 1 : 1 + len(self.centre)] = -self.centre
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

    def predict(
        self,
        patients: Any,
        *,
        id: str | None = None,
        reference: str | None = None,
        horizon: float | None = None,
    ) -> pd.DataFrame:
        """A row for each patient and treatment, with the effect against `reference` (the control).

        The outcome's limits are for that one patient's outcome (or risk), the effect's for the
        expected effect. A missing covariate is filled in from the others, which widens the limits.
        `extrapolated` marks values beyond those of that treatment's patients. `id` names the
        patients' identifier, if it is not the one that the model was developed with. Remarks on
        the table are in the result's `attrs["notes"]`.

        `effect_pi_low` and `effect_pi_high` are for the effect in one new setting; they are missing
        if the model does not say how effects vary. `p_best` is the chance that a treatment has the
        best expected outcome for that patient; it is missing unless the model has `better`.

        For a time to an event, `outcome` is the risk by `horizon`, which may be any time up to the
        model's own. `extrapolated` then also marks a time beyond that treatment's follow-up.

        For a count, `outcome` is the rate per unit of exposure. For ordered levels it is the mean
        level, with the lowest as 1, and columns such as `probability=mild` follow.
        """
        return Request.checked(self, patients, id, reference, horizon).frame()

    def validate(self, studies: Any, **options: Any) -> "ModelValidation":  # type: ignore[override]
        """How well it predicts new patients: a result with `performance`, which `save` reports.

        `studies` is a table, a path or a `Data`, or a list of them; or else the files of scores
        that sites exported. A table without a column of studies is one study. Patients on a
        treatment that the model lacks are left out, by name. The options:

        - `study`, `arm`, `outcome`, `time`, `exposure`, `id`, `event`, `censored`: as in `develop`,
          and by default those that the model was developed with.
        - `registries`: the studies that are not randomised.
        - `min_cell` (5), `level`, `seed`, `better`, `title`, `about`.
        """
        from trialbridge.prediction.updating.entry import validate

        return validate(self, studies, options)

    def recalibrate(self, studies: Any, *, slope: bool | None = None, **options: Any) -> Self:
        """A new model, with the baseline of these patients and this model's treatment effects.

        `studies` and `options` are as in `validate`. The calibration slope is updated too if the
        rows can bear it, unless `slope` says whether it is to be. Remarks on the tables are given
        as warnings, since the model's file may not hold them.
        """
        from trialbridge.prediction.updating.recalibration import recalibrated
        from trialbridge.prediction.updating.rows import new_rows

        rows = new_rows(self, studies, options, "recalibrate")
        for remark in rows.loaded.notes:
            if remark.code != "taken_as_one_study":
                warnings.warn(printable(str(remark)), stacklevel=2)
        return recalibrated(self, rows, slope)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the one file that `load_model` opens. No file is overwritten."""
        file = checked_path(path)
        write_files(file.parent, {file.name: self.to_json()}, owner=None)

    def __repr__(self) -> str:
        where = "a new setting" if self.target is None else self.target
        lines = [
            f"Model '{self.name}' of '{self.outcome}', for {where}: "
            f"{', '.join(self.treatments)}; covariates {', '.join(self.encoding.names)}",
            *(one.sentence(self.typed_outcome, self.level) for one in self.recalibrations or ()),
        ]
        return "\n".join([*map(printable, lines), bullets(map(str, self.notes))]).rstrip()

    __str__ = __repr__


def load_model(path: str | os.PathLike[str]) -> Model:
    """Open a model that `save` wrote."""
    return read_stored(path, Model)
