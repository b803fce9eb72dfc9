"""What a site exports of how models fare there: aggregates from which every measure follows."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from trialbridge.core import Array, Record, Stored
from trialbridge.network.first_stage import Expansion, StudyFit


class Bin(Record):
    """Patients with neighbouring predictions."""

    n: int = Field(ge=1)
    predicted: float
    observed: float
    se: float
    share: float | None = Field(None, ge=0, le=1)
    """Of the arm's weight."""


class Error(Record):
    """A measure's sampling error in one study, with the models taken as given."""

    se: float = Field(ge=0)
    df: int = Field(ge=1)
    design_effect: float | None = Field(None, ge=0)
    """Its variance over that of independent, normal patients with the same moments."""


class Group(Record):
    """Patients of two arms with neighbouring predictions."""

    start: int = Field(ge=0, le=11)
    end: int = Field(ge=1, le=12)
    """In twelfths of the study's patients, from the lowest prediction."""
    n: int = Field(ge=1)
    share: float = Field(ge=0, le=1)
    risk: float
    """The mean prediction under the study's first arm."""
    predicted: float
    observed: float
    """Both are effects: the treatment's mean less the first arm's."""
    se: float = Field(ge=0)
    df: int = Field(ge=1)


class Grouping(Record):
    by: Literal["risk", "benefit", "decision"]
    """Quarters of the first two; and for decision curves, those of benefit cut finer."""
    groups: list[Group] = Field(min_length=1)
    correlation: float = Field(0, ge=0, le=1)
    """Between the groups' errors, where they share clusters."""


class ArmScore(Record):
    treatment: str
    n: int = Field(ge=1)
    means: Array
    """Of the outcome, its prediction, and the prediction under the study's first arm."""
    covariance: Array
    """Of the same three, with divisor n."""
    measures: dict[str, float] = {}
    """Those that do not follow from the moments."""
    errors: dict[str, Error] = {}
    """By metric. Format 1 has none, and nor has a study with a very small arm."""
    bins: list[Bin] = []
    bin_correlation: float = Field(0, ge=0, le=1)
    """Between their errors, where they share clusters."""
    groupings: list[Grouping] = []
    """Against the first arm of a trial, for the default model."""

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
    errors: dict[str, Error] = {}
    benefit: list[Benefit] = []


class Validation(Record):
    """One set of patients, scored by one set of models."""

    validation: Literal["internal", "external"]
    parts: list[str] = []
    models: list[ModelScore] = Field(min_length=1)
    loss_covariance: Array
    """Of the models' squared errors, within arms; it gives intervals for their differences."""
    time: int | None = Field(None, ge=1)
    """For a time to an event: by how many intervals the risks were scored. Moments and bins are
    then weighted for censoring."""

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
