"""How models fare in one study, as aggregates from which every measure and total follows."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from trialbridge.core.stored import Array, Record, Stored
from trialbridge.network.first_stage import Expansion, StudyFit


class Bin(Record):
    """Patients with neighbouring predictions."""

    n: int = Field(ge=1)
    predicted: float
    observed: float
    se: float


class ArmScore(Record):
    treatment: str
    n: int = Field(ge=1)
    means: Array
    """Of the outcome, its prediction, and the prediction under the study's first arm."""
    covariance: Array
    """Of the same three, with divisor n."""
    measures: dict[str, float] = {}
    """Those that do not follow from the moments."""
    bins: list[Bin] = []

    @model_validator(mode="after")
    def _three_columns(self) -> Self:
        if self.means.shape != (3,) or self.covariance.shape != (3, 3):
            raise ValueError("means needs 3 values, and covariance 3 rows of 3")
        return self


class Benefit(Record):
    """The spread of a treatment's predicted effects over the study's patients."""

    treatment: str
    mean: float
    sd: float
    quantiles: list[float] = Field(min_length=5, max_length=5)
    """At 5, 25, 50, 75 and 95%, rounded to a tenth of the SD from the mean."""
    share_negative: float


class ModelScore(Record):
    model: str
    arms: list[ArmScore] = Field(min_length=1)
    measures: dict[str, float] = {}
    """Over all arms together, so its AUC mostly rewards the average effect."""
    benefit: list[Benefit] = []


class Validation(Record):
    """One set of patients, scored by one set of models."""

    validation: Literal["internal", "external"]
    parts: list[str] = []
    models: list[ModelScore] = Field(min_length=1)
    loss_covariance: Array
    """Of the models' squared errors, within arms; it gives intervals for their differences."""

    @property
    def n(self) -> int:
        return sum(arm.n for arm in self.models[0].arms)

    @model_validator(mode="after")
    def _one_row_a_model(self) -> Self:
        if self.loss_covariance.shape != (len(self.models),) * 2:
            raise ValueError("loss_covariance needs a row and a column for each model")
        return self


class Quadratic(Record):
    """A study's likelihood at the pooled fit, as an estimate and its covariance."""

    fit: StudyFit
    expansion: Expansion
    """As it came with the models, so that pooling needs no record of earlier trips."""


class StudyScores(Stored):
    KIND = "develop-scores"
    FORMAT = 2
    MIGRATIONS = {1: lambda fields: fields | {"format_1": True}}

    study: str
    settings: dict[str, Any]
    evidence: str
    """That of the models."""
    validations: list[Validation]
    quadratic: Quadratic | None = None
    format_1: Literal[True] | None = None
    """The models that were scored then differ a little from those that the summaries give now."""
