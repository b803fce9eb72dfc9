"""What the second stage needs to know of one study. It holds no patient's values."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, WithJsonSchema, model_validator

from trialbridge.core import Array, Floats, Ints, Record, check_covariance, listing, suggest
from trialbridge.data.labels import repeated
from trialbridge.data.studies import Merges
from trialbridge.learners.by_arm.cumulative_logit import width_terms
from trialbridge.learners.likelihood import design_squares
from trialbridge.learners.survival.follow_up import INTERVALS
from trialbridge.learners.survival.smooth_hazards import TIME_TERMS, with_time

INTERCEPT = "intercept"
FitKind = Literal["plain", "main", "lasso", "lasso_second"]

_NUMBERS = {"type": "array", "items": {"type": "number"}}
Vector = Annotated[Array, WithJsonSchema(_NUMBERS)]
Matrix = Annotated[Array, WithJsonSchema({"type": "array", "items": _NUMBERS})]


class Arm(Record):
    """The moments of the terms among an arm's analysed patients; the divisor is n - 1."""

    treatment: str
    n: int = Field(ge=1)
    means: Vector
    covariance: Matrix

    def squares(self, centre: Floats, scale: Floats) -> Floats:
        """Σ zzᵀ over the arm's patients, for z = (1, standardised terms)."""
        mean = np.concatenate([[1], (self.means - centre) / scale])
        total = self.n * mean[:, None] * mean
        total[1:, 1:] += (self.n - 1) * self.covariance / (scale[:, None] * scale)
        return total


class Followed(Record):
    """How long an arm was followed, in intervals of the grid."""

    entered: int = Field(ge=1, le=INTERVALS)
    """Those in which anyone was at risk."""
    reach: int = Field(ge=0, le=INTERVALS)
    """Those over which its curve is known."""


def with_shapes(matrix: Floats, shapes: int, diagonal: float = 1.0) -> Floats:
    """With a further row and column for each shape term, which meet only on the diagonal."""
    if not shapes:
        return matrix
    rows, columns = matrix.shape
    wider = np.zeros((rows + shapes, columns + shapes))
    wider[:rows, :columns], wider[rows:, columns:] = matrix, diagonal * np.eye(shapes)
    return wider


def full_gram(squares: Sequence[Floats], followed: list[Followed] | None, shapes: int) -> Floats:
    """ZᵀZ with the shape terms, from each arm's Σ zzᵀ. Levels' widths stand apart from the rest."""
    if followed is None:
        return design_squares([with_shapes(s, shapes, s[0, 0]) for s in squares])
    return design_squares(list(map(with_time, squares, (arm.entered for arm in followed))))


class Dispersion(Record):
    """A count with mean μ has the variance μ + kμ²."""

    k: float = Field(ge=0)
    weight: float = Field(gt=0)
    """The information on k: about the patients, if counts are large."""
    unevenness: float = Field(gt=0)
    """The mean of μ², over the square of its mean."""


class Coefficient(Record):
    """For the study's first arm, part of its outcome; for another, of the difference from that."""

    treatment: str
    term: str
    estimate: float


class StudyFit(Record):
    """One regression, in the outcome's and covariates' own units."""

    coefficients: list[Coefficient]
    covariance: Matrix
    residual_variance: float | None = Field(None, gt=0)
    """Absent if the outcome has none."""

    @property
    def estimates(self) -> Floats:
        return np.array([coefficient.estimate for coefficient in self.coefficients])

    @model_validator(mode="after")
    def _positive_definite(self) -> Self:
        check_covariance(self.covariance, len(self.coefficients), "the coefficients", strict=True)
        return self


class Expansion(Record):
    """The point at which a study is to take the quadratic of its likelihood."""

    centre: Vector
    sizes: dict[str, int]
    """With `centre`, these tell the site that its patients are the ones that were summarised."""
    in_network: dict[str, Annotated[int, Field(ge=1)]]
    """The patients on each of its treatments, over all studies."""
    coefficients: list[Coefficient]
    earlier: StudyFit | None = None
    """The quadratic that was pooled, unless it was the summary's."""
    dispersion: float | None = Field(None, ge=0)
    """For a count: the study's k, drawn towards the others'."""


class Support(Record):
    """The values of a covariate that the data vouch for: a rounded range, the levels seen, or for
    a number in bands both."""

    low: float | None = None
    high: float | None = None
    levels: list[str] | None = None


class Convergence(Record):
    """The worst over the interactions and the Laplace scale."""

    rhat: float
    effective_draws: float
    draws: int
    laplace_scale: float
    """The posterior median of b, with the outcome and covariates standardised."""


class FirstStage(Record):
    terms: list[str]
    """Those that the study measured, in the order of `centre` and of the arms' moments."""
    centre: Vector
    """The values of the terms at which the intercepts are taken."""
    arms: list[Arm] = Field(min_length=1)
    outcome_mean: float
    outcome_variance: float = Field(ge=0)
    fits: dict[FitKind, StudyFit]
    support: dict[str, Support]
    arm_support: list[dict[str, Support]] = []
    """The same for each arm. Without it, the arms' moments stand in."""
    convergence: dict[FitKind, Convergence] = {}
    residual_shares: Vector | None = None
    """Each arm's share of the plain fit's residual sum of squares, if the outcome is continuous."""
    withheld: list[str] = []
    """Terms whose slope or interactions were not fitted, since they describe a few patients."""
    dropout_shift: Vector | None = None
    """If the fits allow for dropout: the terms' means over everyone, less those over `arms`."""
    followed: list[Followed] | None = None
    """For each arm, if the outcome is a time. The fits then have time terms too."""
    censoring_weighted: bool | None = None
    dispersion: Dispersion | None = None
    mean_exposure: float | None = Field(None, gt=0)
    """These two are for a count."""
    level_counts: list[Annotated[int, Field(ge=0)]] | None = None
    """For ordered levels. The fits then have the levels' widths too."""
    clusters: int | None = Field(None, ge=1)
    """How many had an outcome, if they were what was randomised."""
    merges: Merges | None = None
    """If its site merged any categories or levels. All else here is of the merged rows."""
    pooled_fits: dict[FitKind, StudyFit] = Field(default={}, exclude=True)
    """After a step of Newton's method, what is pooled in place of `fits`. No summary holds it."""

    @property
    def treatments(self) -> list[str]:
        return [arm.treatment for arm in self.arms]

    @property
    def n(self) -> int:
        return sum(arm.n for arm in self.arms)

    @property
    def merged_levels(self) -> list[int]:
        """Those of an ordinal outcome that are counted as another."""
        counted = self.merges.levels if self.merges else None
        return [k for k, other in enumerate(counted or ()) if other != k]

    @property
    def shape_terms(self) -> tuple[str, ...]:
        return width_terms(len(self.level_counts or ())) if self.followed is None else TIME_TERMS

    @property
    def block(self) -> list[str]:
        """The names of each arm's columns in the full design."""
        return [INTERCEPT, *self.terms, *self.shape_terms]

    def columns(self, fit: StudyFit) -> Ints:
        """Each coefficient's place in the full design: arm by arm, the intercept and each term."""
        arms = {name: a for a, name in enumerate(self.treatments)}
        terms = {name: k for k, name in enumerate(self.block)}
        width = len(terms)
        return np.array([arms[c.treatment] * width + terms[c.term] for c in fit.coefficients])

    def moments(self, scale: Floats) -> tuple[Floats, Floats]:
        """The terms' means less `centre`, and their covariance, over all arms and over `scale`."""
        squares = np.sum([arm.squares(self.centre, scale) for arm in self.arms], axis=0) / self.n
        return squares[0, 1:], squares[1:, 1:] - np.outer(squares[0, 1:], squares[0, 1:])

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        size, terms = len(self.terms), self.block
        if len(set(terms)) < len(terms) or repeated(self.treatments):
            raise ValueError("a term or an arm is listed twice")
        if any(v.shape != (size,) for v in [self.centre, *(arm.means for arm in self.arms)]):
            raise ValueError(f"the centre and each arm's means need {size} values, one a term")
        if self.dropout_shift is not None and self.dropout_shift.shape != (size,):
            raise ValueError(f"dropout_shift needs {size} values, one a term")
        if len(self.arm_support) not in (0, len(self.arms)):
            raise ValueError("arm_support needs one entry for each arm")
        if self.followed is not None and len(self.followed) != len(self.arms):
            raise ValueError("followed needs one entry for each arm")
        if self.merges and (counted := self.merges.levels) is not None:
            levels = range(len(self.level_counts or ()))
            if len(counted) != len(levels) or not set(counted) <= set(levels):
                raise ValueError("merges needs a level for each level")
        shares = self.residual_shares
        if shares is not None and (shares.shape != (len(self.arms),) or (shares < 0).any()):
            raise ValueError("residual_shares needs one share for each arm")
        for arm in self.arms:
            check_covariance(arm.covariance, size, f"the terms in arm '{arm.treatment}'")
        for fit in self.fits.values():
            named = [(c.treatment, c.term) for c in fit.coefficients]
            for treatment, term in named:
                for name, known in ((treatment, self.treatments), (term, terms)):
                    if name not in known:
                        raise ValueError(f"a coefficient names '{name}'. {suggest(name, known)}")
            if len(set(named)) < len(named):
                raise ValueError("a coefficient is listed twice")
            if bare := [t for t in self.treatments if (t, INTERCEPT) not in named]:
                raise ValueError(f"the intercept of {listing(bare)} is missing")
        return self
