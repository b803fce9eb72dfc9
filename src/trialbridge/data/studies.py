"""Checked data, as the two jobs receive them.

`x` has one column for each covariate of the `Encoding`: a number in its own units, or the position
of a category's level. NaN is a missing value.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from trialbridge.core import Bools, Floats, Ints, Note, Record
from trialbridge.learners.splines import natural_spline
from trialbridge.learners.survival.follow_up import FollowUp
from trialbridge.pooling.scales import Scale


class Covariate(Record):
    """A number, a natural spline, or categories whose first level is the reference."""

    name: str
    levels: list[str] | None = None
    bands: list[float] | None = None
    """Where `levels` are bands of a number: the lower edge of each band but the first."""
    knots: list[float] | None = None

    @property
    def terms(self) -> list[str]:
        if self.levels is not None:
            return [f"{self.name}={level}" for level in self.levels[1:]]
        return [self.name + "'" * order for order in range(len(self.knots or "ab") - 1)]

    def columns(self, values: Floats) -> Floats:
        """One column for each term; a missing value is missing in all of them."""
        if self.levels is not None:
            indicators = values[:, None] == np.arange(1, len(self.levels))
            return np.where(np.isnan(values)[:, None], np.nan, indicators)
        if self.knots is None:
            return values[:, None]
        return natural_spline(values, np.array(self.knots))


class Constant(Record):
    """A covariate that was dropped because everyone had one value, or one level's position."""

    covariate: Covariate
    value: float


class Encoding(Record):
    """From covariates (one column each) to a model's terms (one column for each coefficient)."""

    covariates: list[Covariate]

    @property
    def names(self) -> list[str]:
        return [covariate.name for covariate in self.covariates]

    @property
    def terms(self) -> list[str]:
        return [term for covariate in self.covariates for term in covariate.terms]

    @property
    def owner(self) -> Ints:
        """For each term, the position of its covariate."""
        return np.repeat(
            np.arange(len(self.covariates)), np.array([len(c.terms) for c in self.covariates], int)
        )

    def design(self, x: Floats) -> Floats:
        """Rows by terms, in the covariates' own units, without an intercept."""
        return np.hstack([c.columns(x[:, j]) for j, c in enumerate(self.covariates)] or [x])


FIRST_STEP = "In the data"
PRIMARY_STEP = "In the primary estimate"


class Step(Record):
    """How many people remained after one step of the preparation."""

    step: str
    n: int
    by_arm: dict[str, int] = {}


class Change(Record):
    """One thing that the plan harmonised."""

    column: str
    change: str


class MergedCategory(Record):
    """An arm's few patients with a level, or one of a number's two values, count as another."""

    arm: str
    covariate: str
    rare: str | float
    into: str | float


class Merges(Record):
    """What pooling and scoring must know of how a site hid its small cells."""

    min_cell: int = Field(ge=1)
    categories: list[MergedCategory] = []
    levels: list[int] | None = None
    """For each level of an ordinal outcome, the position of the one that it is counted as."""


@dataclass(frozen=True)
class Study:
    name: str
    arms: tuple[str, ...]
    """This study's own arms: the control first, if it has one, then by name."""
    arm: Ints
    x: Floats
    y: Floats
    """With `exposure` and `non_event`, the `Response` that the outcome's type read."""
    ids: NDArray[Any]
    """The `id` column, or else each row's label in its table."""
    extra: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Further columns that the job asked for, as labels."""
    steps: tuple[Step, ...] = ()
    changes: tuple[Change, ...] = ()
    notes: tuple[Note, ...] = ()
    exposure: Floats | None = None
    non_event: str | None = None
    behind_bands: dict[str, Floats] = field(default_factory=dict)
    """The numbers of each covariate that `x` holds in bands."""
    status: Floats | None = None
    """The `Response`'s, which loading drops once it has been checked."""
    cluster: Ints | None = None
    """Each patient's unit of randomisation, numbered from 0, if that is not the patient."""
    adjust: Floats | None = None
    auxiliary: Floats | None = None
    """These two are patients by terms, for the options of those names. NaN is missing."""
    merges: Merges | None = None
    """Present once the rows are ready to be exported."""
    parts: list[list[str]] | None = None
    """Likewise: the groups of values of `split` that are each safe to hold out."""

    @property
    def with_outcome(self) -> Ints:
        """How many patients of each arm have an outcome."""
        return np.bincount(self.arm[~np.isnan(self.y)], minlength=len(self.arms))

    @property
    def ancillary(self) -> list[Floats]:
        """The columns of `adjust`, and then of `auxiliary`."""
        return [c for block in (self.adjust, self.auxiliary) if block is not None for c in block.T]

    def take(self, rows: Ints | Bools) -> "Study":
        extra = {name: values[rows] for name, values in self.extra.items()}
        by_patient = {
            name: values[rows]
            for name in ("arm", "x", "y", "ids", "exposure", "cluster", "adjust", "auxiliary")
            if (values := getattr(self, name)) is not None
        }
        return replace(
            self,
            **by_patient,
            extra=extra,
            behind_bands={name: values[rows] for name, values in self.behind_bands.items()},
        )

    def after(self, step: str, kept: Bools) -> "Study":
        """Keep some rows, and count them as a step."""
        sizes = np.bincount(self.arm[kept], minlength=len(self.arms)).tolist()
        counted = Step(step=step, n=sum(sizes), by_arm=dict(zip(self.arms, sizes, strict=True)))
        return replace(self.take(kept), steps=(*self.steps, counted))


@dataclass(frozen=True)
class SurveyDesign:
    cluster: Ints
    """Each row's cluster. Without declared clusters, every row is its own."""
    stratum: Ints
    """Each cluster's stratum, including the clusters that a subgroup leaves empty."""


@dataclass(frozen=True)
class Population:
    """A target with rows."""

    x: Floats
    weights: Floats
    """Positive, with mean 1."""
    design: SurveyDesign | None = None
    """None for a simple random sample."""
    steps: tuple[Step, ...] = ()
    changes: tuple[Change, ...] = ()
    notes: tuple[Note, ...] = ()
    from_study: str | None = None
    """The study whose patients they are."""


@dataclass(frozen=True)
class PublishedStudy:
    """A trial known only from print. Each array has a row for each arm."""

    name: str
    arms: tuple[str, ...]
    """The control first, if it has one, then by name."""
    n: Ints
    means: Floats
    """By term of the `Encoding`: a number's mean, or a level's share. NaN if not reported."""
    sds: Floats
    """Likewise; √(p(1 − p)) for a share."""
    medians: Floats
    """Where one was printed. `means` and `sds` may then have been estimated from the quartiles."""
    outcomes: Floats
    """Each arm's mean outcome or share of events. With a `scale`, they are instead contrasts with
    the one arm that has NaN, as logarithms if they are ratios."""
    ses: Floats
    """Of `outcomes`; NaN where the outcome's family gives it, as for a share of events."""
    scale: Scale | None = None
    notes: tuple[Note, ...] = ()
    from_quartiles: tuple[str, ...] = ()
    """The covariates whose means were not printed, but estimated."""
    curves: tuple[FollowUp, ...] | None = None
    """Each arm's rows, as reconstructed from its figure. `outcomes` are their shares of events."""
    changes: tuple[Change, ...] = ()
    """What was harmonised in the curves."""
    exposure: Floats | None = None
    """For a count: each arm's total. `outcomes` are then events over this."""
    level_counts: Floats | None = None
    """For an ordinal outcome: arms by levels. `outcomes` are then mean positions, from 0."""

    def unreported(self, encoding: Encoding) -> list[str]:
        """The covariates of which no arm gives a mean or shares."""
        unknown = np.unique(encoding.owner[np.isnan(self.means).all(axis=0)])
        return [encoding.names[j] for j in unknown]

    @property
    def are_shares(self) -> Bools:
        """By term: whether it is 0 or 1, in every arm that reports it."""
        exact = np.isclose(self.sds**2, self.means * (1 - self.means), rtol=1e-9, atol=1e-15)
        return (exact | np.isnan(self.means)).all(axis=0) & exact.any(axis=0)


@dataclass(frozen=True)
class BaselineTable:
    """A target known only from a published table, by term of the `Encoding`."""

    n: int
    means: Floats
    sds: Floats
    """√(p(1-p)) for an indicator."""
    notes: tuple[Note, ...] = ()
    from_study: PublishedStudy | None = None
    """The published trial whose patients it describes."""


def pooled_moments(n: Ints, means: Floats, sds: Floats) -> tuple[Floats, Floats]:
    """The mean and SD of all arms' patients together, from arrays with a row for each arm."""
    mean = n @ means / n.sum()
    squares = (n - 1) @ sds**2 + n @ (means - mean) ** 2
    return mean, np.sqrt(squares / max(n.sum() - 1, 1))
