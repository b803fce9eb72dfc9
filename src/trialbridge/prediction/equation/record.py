"""The contents of a model's file. They hold no patient's values."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from trialbridge import outcomes
from trialbridge.core.arrays import check_covariance
from trialbridge.core.errors import listing
from trialbridge.core.notes import Note
from trialbridge.core.stored import Array, Stored
from trialbridge.data.options import Variable
from trialbridge.data.studies import Constant, Encoding
from trialbridge.data.wording import Worded, Wording
from trialbridge.network.first_stage import Expansion, Support
from trialbridge.outcomes.base import OutcomeType
from trialbridge.prediction.timing import Timing
from trialbridge.prediction.updating.record import Columns, Recalibration


class Equation(Stored, Worded):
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
    columns: Columns | None = None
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
    unconfounded_covariance: Array | None = None
    """The same, less a registry's confounding; absent if the model lets no effect vary."""
    residual_variance: float = Field(ge=0)
    residual_ratios: Array | None = None
    """Each treatment's residual variance over `residual_variance`, if they differ."""
    timing: Timing | None = None
    support: list[dict[str, Support]]
    """For each treatment and covariate, the values that its patients vouch for."""
    two_values: dict[str, list[float]] = {}
    """Those of the numeric covariates that had only two, such as 0 and 1."""
    ranges: dict[str, Variable] = {}
    """The `min` and `max` that were declared, for covariates and the outcome."""
    wording: dict[str, Wording] = {}
    """The labels and units of its columns."""
    constants: list[Constant] = []
    """What all its patients had in common, so that anyone else is an extrapolation."""
    recalibrations: list[Recalibration] | None = None
    """Each time that its baseline was fitted to new rows, the latest last."""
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
        if self.unconfounded_covariance is not None:
            check_covariance(self.unconfounded_covariance, self.estimates.size, "true effects")
        return self

    @property
    def notes(self) -> list[Note]:
        """On its latest recalibration, if any."""
        return self.recalibrations[-1].notes if self.recalibrations else []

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
