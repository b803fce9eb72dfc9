"""What a study or a target looks like, in aggregates that may leave its site."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from trialbridge.core import Floats, Record, two_valued
from trialbridge.core.arrays import in_round_steps
from trialbridge.data.description.follow_up import ByArm, Count, counted
from trialbridge.data.description.tallies import Tallies, clusters_by_arm, tallied
from trialbridge.data.dominance import dominant, heaviest, is_scale
from trialbridge.data.options import MIN_CELL
from trialbridge.data.studies import (
    BaselineTable,
    Change,
    Covariate,
    Encoding,
    Population,
    PublishedStudy,
    Step,
    Study,
    pooled_moments,
)
from trialbridge.outcomes.base import OutcomeType

TARGET = "Target"
PERCENTS = (5, 25, 50, 75, 95)
# With fewer values, a mean and an SD give them away, and the outer quantiles are the extremes.
FEWEST_FOR_MEAN = 3
FEWEST_FOR_QUANTILES = 21


class Distribution(Record):
    """One covariate's observed values. A survey's are weighted, except for the counts.

    Only their number is given if they are those of too few patients, or a few dominate them.
    """

    name: str
    observed: Count
    mean: float | None = None
    sd: float | None = Field(default=None, ge=0)
    quantiles: list[float] | None = Field(
        default=None, min_length=len(PERCENTS), max_length=len(PERCENTS)
    )
    """At `PERCENTS`, coarsely rounded; absent for a two-valued number."""
    values: list[float] | None = None
    """Those of a two-valued number, which are its categories."""
    counts: dict[str, Count] | None = None
    shares: dict[str, Annotated[float, Field(ge=0)]] | None = None
    missing: dict[str, Count] = {}
    """By arm; a target has the one key `all`."""


class Description(Record):
    name: str
    n: Count
    arms: dict[str, Count] = {}
    """Each arm's size; empty for a target."""
    covariates: list[Distribution]
    outcome: Distribution | None = None
    """A continuous outcome's mean and SD over all arms, by which other units show."""
    non_event: str | None = None
    missing_outcomes: dict[str, Count] = {}
    follow_up: ByArm | None = None
    """By arm, for an outcome that has curves."""
    tallies: Tallies | None = None
    """For a count or an ordinal outcome."""
    clusters: dict[str, Count] | None = None
    """How many each arm has, in a cluster-randomised study."""
    steps: list[Step] = []
    changes: list[Change] = []

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        if self.arms and sum(self.arms.values()) != self.n:
            raise ValueError("the arms' sizes do not add up to n")
        sizes = self.arms or {"all": self.n}
        for missing in [self.missing_outcomes, *(one.missing for one in self.covariates)]:
            if any(n > sizes.get(arm, -1) for arm, n in missing.items()):
                raise ValueError("a count of missing values does not fit its arm")
        if any(own.at_risk[0] > sizes.get(arm, -1) for arm, own in (self.follow_up or {}).items()):
            raise ValueError("a number at risk does not fit its arm")
        known = {arm: own.patients for arm, own in (self.tallies or {}).items()}
        if any(
            n > sizes.get(arm, -1) for own in (known, self.clusters or {}) for arm, n in own.items()
        ):
            raise ValueError("a number of clusters or of outcomes does not fit its arm")
        return self


def describe(
    study: Study, encoding: Encoding, min_cell: int = MIN_CELL, kind: OutcomeType | None = None
) -> Description:
    """Call it before imputing. Only `follow_up` and `tallies`, which need `kind`, show an effect.

    An arm of under `min_cell` patients is only counted. It enters no comparison, so the study's
    means less those of the compared patients would be its own.
    """
    large = (np.bincount(study.arm) >= min_cell)[study.arm]
    shown = large if large.any() else ~large

    def by_arm(rows: Any) -> dict[str, int]:
        sizes = np.bincount(study.arm[rows], minlength=len(study.arms)).tolist()
        return dict(zip(study.arms, sizes, strict=True))

    outcome = _distribution(Covariate(name="outcome"), study.y[shown], None, {}, min_cell)
    return Description(
        name=study.name,
        n=len(study.y),
        arms=by_arm(slice(None)),
        covariates=[
            _distribution(covariate, values[shown], None, by_arm(np.isnan(values)), min_cell)
            for covariate, values in zip(encoding.covariates, study.x.T, strict=True)
        ],
        outcome=None if outcome.values else outcome.model_copy(update={"quantiles": None}),
        non_event=study.non_event,
        missing_outcomes=by_arm(np.isnan(study.y)),
        follow_up=counted(study, kind, min_cell) if kind else None,
        tallies=tallied(study, kind, min_cell) if kind else None,
        clusters=clusters_by_arm(study),
        steps=list(study.steps),
        changes=list(study.changes),
    )


def describe_target(
    target: Population | BaselineTable, encoding: Encoding, min_cell: int = MIN_CELL
) -> Description:
    if isinstance(target, BaselineTable):
        published = [
            _published(covariate, target, encoding.owner == j)
            for j, covariate in enumerate(encoding.covariates)
        ]
        return Description(name=TARGET, n=target.n, covariates=published)
    weights = None if np.ptp(target.weights) == 0 else target.weights
    return Description(
        name=TARGET,
        n=len(target.x),
        covariates=[
            _distribution(
                covariate, values, weights, {"all": int(np.isnan(values).sum())}, min_cell
            )
            for covariate, values in zip(encoding.covariates, target.x.T, strict=True)
        ],
        steps=list(target.steps),
        changes=list(target.changes),
    )


def describe_published(study: PublishedStudy, encoding: Encoding) -> Description:
    """The covariates that every arm reports."""
    table = BaselineTable(int(study.n.sum()), *pooled_moments(study.n, study.means, study.sds))
    covariates = [
        _published(covariate, table, encoding.owner == j)
        for j, covariate in enumerate(encoding.covariates)
        if np.isfinite(table.means[encoding.owner == j]).all()
    ]
    arms = dict(zip(study.arms, study.n.tolist(), strict=True))
    return Description(name=study.name, n=table.n, arms=arms, covariates=covariates)


def _published(covariate: Covariate, table: BaselineTable, terms: Any) -> Distribution:
    means, sds = table.means[terms].tolist(), table.sds[terms].tolist()
    if covariate.levels is None:
        sd = None if np.isnan(sds[0]) else sds[0]
        return Distribution(name=covariate.name, observed=table.n, mean=means[0], sd=sd)
    shares = dict(zip(covariate.levels, [max(1 - sum(means), 0.0), *means], strict=True))
    return Distribution(name=covariate.name, observed=table.n, shares=shares)


def _distribution(
    covariate: Covariate,
    values: Floats,
    weights: Floats | None,
    missing: dict[str, int],
    min_cell: int,
) -> Distribution:
    seen = ~np.isnan(values)
    values, weights = values[seen], None if weights is None else weights[seen]
    n = len(values)
    if (
        n < min_cell
        or (weights is not None and heaviest(weights, min_cell))
        or (
            covariate.levels is None
            and not is_scale(values)
            and dominant(values, min_cell, weights)
        )
    ):
        return Distribution(name=covariate.name, observed=n, missing=missing)
    statistics: dict[str, Any] = {}
    if covariate.levels is not None:
        codes, levels = values.astype(int), covariate.levels
        totals = np.bincount(codes, weights, len(levels))
        statistics["counts"] = dict(
            zip(levels, np.bincount(codes, None, len(levels)).tolist(), strict=True)
        )
        statistics["shares"] = dict(zip(levels, (totals / totals.sum()).tolist(), strict=True))
    elif n >= FEWEST_FOR_MEAN:
        mean = float(np.average(values, weights=weights))
        sd = float(np.sqrt(np.average((values - mean) ** 2, weights=weights) * n / (n - 1)))
        statistics = {"mean": mean, "sd": sd}
        if two_valued(values):
            statistics["values"] = sorted({float(values.min()), float(values.max())})
        elif n >= FEWEST_FOR_QUANTILES:
            exact = np.percentile(values, PERCENTS, weights=weights, method="inverted_cdf")
            statistics["quantiles"] = in_round_steps(exact, sd / 4).tolist()
    return Distribution(name=covariate.name, observed=n, missing=missing, **statistics)
