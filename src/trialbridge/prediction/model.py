"""A fitted model, which is also its file. It predicts by itself, and holds no patient's values."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field, model_validator

from trialbridge import outcomes
from trialbridge.core.arrays import Bools, Floats, Ints, check_covariance
from trialbridge.core.errors import InputError, listing
from trialbridge.core.stored import Array, Stored, read_stored
from trialbridge.core.text import printable
from trialbridge.data.load import load_patients
from trialbridge.data.options import Variable
from trialbridge.data.studies import Constant, Encoding
from trialbridge.data.wording import Worded, Wording
from trialbridge.learners.glm import with_intercept
from trialbridge.network.first_stage import INTERCEPT, Expansion, Support
from trialbridge.outcomes.base import OutcomeType
from trialbridge.prediction.timing import Timing


class Model(Stored, Worded):
    """η(x, t) = (1, x - centre) · (estimates[0] + estimates[t]), counting the control's once.

    With `timing`, each row of `estimates` ends with the time terms, and η is a log hazard. With
    `levels`, it ends with their log widths, and η is the log odds of lying above the middle cut.
    """

    KIND = "model"
    FORMAT = 2

    name: str
    approach: str
    """With its weights, as in `IIIa-0.25`. The name adds what the model is validated on."""
    outcome: str
    outcome_type: str
    event: str | None = None
    exposure: str | None = None
    """The column whose unit a count's rates have."""
    levels: list[str] | None = None
    """An ordinal outcome's, lowest first."""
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
    assumed_modifiers: list[str] | None = None
    """Treatments known only from print, whose modifiers are taken to be like the others'."""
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
    timing: Timing | None = None
    support: list[dict[str, Support]]
    """For each treatment and covariate, the values that its patients vouch for."""
    ranges: dict[str, Variable] = {}
    """The `min` and `max` that were declared, for covariates and the outcome."""
    wording: dict[str, Wording] = {}
    """The labels and units of its columns."""
    constants: list[Constant] = []
    """What all its patients had in common, so that anyone else is an extrapolation."""
    evidence: str
    """A digest of the first stages that were pooled, which ties scores to them."""
    expansion: Expansion | None = None
    """Only on its way to `validate`: where the target study is to take its next quadratic."""
    settings: dict[str, Any]

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.outcome_type not in outcomes.OUTCOME_TYPES:
            raise ValueError(f"outcome_type must be one of {listing(outcomes.OUTCOME_TYPES)}")
        terms, arms = len(self.encoding.terms), len(self.treatments)
        typed = self.typed_outcome
        shapes = len(typed.shape_terms)
        timing = self.timing and (self.timing.basis.shape[1], len(self.timing.reach))
        if timing != (None if typed.grid is None else (shapes, arms)):
            raise ValueError("timing does not match the outcome's type and the treatments")
        if self.estimates.shape != (arms, 1 + terms + shapes) or self.centre.shape != (terms,):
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

    def _wordings(self) -> dict[str, Wording]:
        return dict.fromkeys([*self.encoding.names, self.outcome], Wording()) | self.wording

    @property
    def typed_outcome(self) -> OutcomeType:
        declared = self.ranges.get(self.outcome, Variable()).limits
        timing = self.timing.model_dump(include={"time", "horizon"}) if self.timing else {}
        return outcomes.chosen(
            self.outcome, self.event, declared, kind=self.outcome_type, exposure=self.exposure,
            levels=self.levels or (), **timing,
        )  # fmt: skip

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
        self, patients: Any, *, id: str | None = None, horizon: float | None = None
    ) -> pd.DataFrame:
        """A row for each patient and treatment, with the effect against the control.

        The outcome's limits are for that one patient's outcome (or risk), the effect's for the
        expected effect. A missing covariate is filled in from the others, which widens the limits.
        `extrapolated` marks values beyond those of that treatment's patients. `id` names the
        patients' identifier, if it is not the one that the model was developed with. Remarks on
        the table are in the result's `attrs["notes"]`.

        For a time to an event, `outcome` is the risk by `horizon`, which may be any time up to the
        model's own. `extrapolated` then also marks a time beyond that treatment's follow-up.

        For a count, `outcome` is the rate per unit of exposure. For ordered levels it is the mean
        level, with the lowest as 1, and columns such as `probability=mild` follow.
        """
        time = self._in_intervals(horizon)
        loaded = load_patients(patients, self.encoding, id or self.id, self.constants, self.ranges)
        arms = len(self.treatments)
        predicted = predict(self, loaded.x, loaded.behind_bands, time)
        columns = {name: values.ravel() for name, values in predicted.items()}
        columns["extrapolated"] |= np.repeat(loaded.unlike, arms)
        treatment = np.tile(np.array(self.treatments, dtype=object), len(loaded.x))
        frame = pd.DataFrame(
            {"patient": np.repeat(loaded.ids, arms), "treatment": treatment, **columns}
        )
        frame.attrs["notes"] = list(map(str, loaded.notes))
        return frame

    def _in_intervals(self, horizon: float | None) -> float | None:
        if horizon is None:
            return None
        if self.timing is None:
            raise InputError(
                f"horizon is for a time to an event, and this model's outcome is "
                f"{self.outcome_type}. Leave it out."
            )
        return self.timing.in_intervals(horizon)

    def __repr__(self) -> str:
        where = "a new setting" if self.target is None else self.target
        return printable(
            f"Model {self.name} of {self.outcome}, for {where}: "
            f"{', '.join(self.treatments)}; covariates {', '.join(self.encoding.names)}"
        )

    __str__ = __repr__


def predict(
    model: Model,
    x: Floats,
    behind_bands: Mapping[str, Floats] | None = None,
    time: float | None = None,
) -> dict[str, NDArray[Any]]:
    """Each column of `Model.predict`, as patients by treatments. The calculator repeats this.

    With z = (1, terms − centre), θₜ the coefficients under treatment t and Vₜₛ = Cov(θₜ, θₛ):

        ηₜ = zᵀθₜ,    Cov(ηₜ, ηₛ) = zᵀVₜₛz + bₜᵀQ⁻¹bₛ + tr(UₜₛQ⁻¹)

    where Q and U are the blocks of `precision` and V for the patient's missing terms, and bₜ holds
    their slopes. For levels, z also has the shift in η that each width is worth to this patient.
    `time` is in intervals, and by default the horizon.
    """
    beyond = _extrapolated(model, x, behind_bands or {})
    if model.timing is not None:
        beyond |= model.timing.beyond(time)
    model = at_time(model, time)
    z, theta = filled(model, x), by_treatment(model)
    eta, shapes = z @ theta[:, : z.shape[1]].T, theta[:, z.shape[1] :]
    typed, width = model.typed_outcome.under(shapes), theta.shape[1]
    shifts = typed.shape_slopes(eta).swapaxes(0, 1)
    rows_of = [np.hstack([z, own]) if own.size else z for own in shifts]
    blocks = [
        _blocks(model.covariance, width, with_control=False),
        _blocks(model.covariance, width, with_control=True),
        _blocks(model.setting_covariance, width, with_control=False),
    ]
    own, shared, setting = forms = [
        np.column_stack(
            [
                np.einsum("ij,ij->i", left @ v, right)
                for left, v, right in zip(rows_of, by_arm, rights, strict=True)
            ]
        )
        for by_arm, rights in zip(blocks, (rows_of, rows_of[:1] * len(theta), rows_of), strict=True)
    ]
    for rows, terms, block in _incomplete(model, x):
        slopes, unknown = theta[:, 1:].T[terms], np.linalg.inv(block)
        spread = unknown @ slopes
        own[rows] += (slopes * spread).sum(axis=1)
        shared[rows] += (slopes[..., :1] * spread).sum(axis=1)
        for form, by_arm in zip(forms, blocks, strict=True):
            u = by_arm[:, terms[:, :, None] + 1, terms[:, None, :] + 1]
            form[rows] += np.einsum("tnij,nij->nt", u, unknown)
    residual = model.residual_variance * (
        1 if model.residual_ratios is None else model.residual_ratios
    )
    reach = model.critical_value * np.sqrt(np.maximum(own + setting + residual, 0))
    outcome = typed.expected(eta)
    effect = outcome - outcome[:, :1]
    low, high = np.zeros((2, *eta.shape))
    for t in range(1, eta.shape[1]):
        pair = (eta[:, 0], eta[:, t]), (own[:, 0], own[:, t]), shared[:, t]
        low[:, t], high[:, t] = typed.under(shapes[[0, t]]).effect_limits(
            *pair, model.critical_value
        )
    return {
        "outcome": outcome,
        "outcome_low": typed.expected(eta - reach),
        "outcome_high": typed.expected(eta + reach),
        "effect": effect,
        "effect_low": np.minimum(low, effect),
        "effect_high": np.maximum(high, effect),
        "extrapolated": beyond,
        **typed.further_predictions(eta),
    }


def at_time(model: Model, time: float | None = None) -> Model:
    """Without time terms: η is then the log of the cumulative hazard by this many intervals."""
    if model.timing is None:
        return model
    estimates, slopes = model.timing.accumulated(model.estimates, time)
    linear = {
        "estimates": estimates,
        "covariance": slopes @ model.covariance @ slopes.T,
        "setting_covariance": slopes @ model.setting_covariance @ slopes.T,
    }
    return model.model_copy(update=linear)


def by_treatment(model: Model) -> Floats:
    """θₜ: the control's row, plus each other treatment's."""
    theta = model.estimates.copy()
    theta[1:] += theta[0]
    return theta


def filled(model: Model, x: Floats) -> Floats:
    """z, with missing terms at their mean given the others: -Q⁻¹ (precision · observed terms)."""
    z = np.nan_to_num(model.encoding.design(x) - model.centre, copy=False)
    for rows, terms, block in _incomplete(model, x):
        pull = np.take_along_axis(z[rows] @ model.precision, terms, axis=1)
        z[rows[:, None], terms] = -np.linalg.solve(block, pull[..., None])[..., 0]
    return with_intercept(z)


def _incomplete(model: Model, x: Floats) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Batches of patients who lack the same number of terms: rows, those terms, and each Q."""
    missing = np.isnan(x)[:, model.encoding.owner]
    counts = missing.sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for rows in np.array_split(alike, min(len(alike), 1 + len(alike) * count**2 // 10**6)):
            terms = np.nonzero(missing[rows])[1].reshape(-1, count)
            yield rows, terms, model.precision[terms[:, :, None], terms[:, None, :]]


def _blocks(covariance: Floats, width: int, *, with_control: bool) -> Floats:
    """Vₜₜ for each treatment t, or Vₜ₀."""
    blocks = covariance.reshape(-1, width, len(covariance) // width, width).copy()
    blocks[1:] += blocks[0]
    blocks[:, :, 1:] += blocks[:, :, :1]
    return np.array([blocks[t, :, 0 if with_control else t] for t in range(len(blocks))])


def _extrapolated(model: Model, x: Floats, behind_bands: Mapping[str, Floats]) -> Bools:
    beyond = np.zeros((len(x), len(model.treatments)), dtype=bool)
    for t, supports in enumerate(model.support):
        for covariate, values in zip(model.encoding.covariates, x.T, strict=True):
            support = supports.get(covariate.name)
            if support is None:
                continue
            if covariate.levels is not None and support.levels is not None:
                unseen = [
                    k for k, name in enumerate(covariate.levels) if name not in support.levels
                ]
                beyond[:, t] |= np.isin(values, unseen)
            numbers = behind_bands.get(covariate.name) if covariate.levels else values
            if numbers is not None and support.low is not None and support.high is not None:
                beyond[:, t] |= (numbers < support.low) | (numbers > support.high)
    return beyond


def load_model(path: str | os.PathLike[str]) -> Model:
    """Open a model that `save` wrote."""
    return read_stored(path, Model)
