"""One trial's estimates, in the form in which they are stored and pooled."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from pydantic import Field

from trialbridge.core.arrays import Bools, Floats
from trialbridge.core.stored import Array, Record
from trialbridge.pooling.rubin import between_imputations, degrees_of_freedom


class Estimate(Record):
    """An arm's mean in the target, or a contrast of two, from one trial."""

    estimate: float
    variance: float = Field(ge=0)
    """v, from the trial's own patients."""
    df: float = Field(gt=0)
    inverse_size: float = Field(gt=0)
    """c = 1/ESS₁ + 1/ESS₀, or one arm's part of it."""
    slopes: Array | None = None
    """b, on the features, across the target."""
    unexplained: float = Field(default=0.0, ge=0)
    """The variance across the target that b leaves."""
    by_imputation: Array | None = None
    """The estimate under each imputation, where the target was imputed."""


class ArmEstimates(Record):
    """Both arms' means and their difference, whose three variances give their covariance."""

    effect: Estimate
    """Treated minus control. As published, it is on the plan's scale: a ratio's logarithm."""
    control: Estimate
    treated: Estimate
    outcome_sd: float = Field(ge=0)
    """Within the arms."""


@dataclass(frozen=True)
class TrialArms:
    """Several trials' estimates, as arrays of trials by (control, treated, effect)."""

    values: Floats
    variances: Floats
    inverse_sizes: Floats
    df: Floats
    unexplained: Floats
    outcome_sds: Floats
    slopes: Floats | None = None
    by_imputation: Floats | None = None

    @classmethod
    def of(cls, trials: Iterable[ArmEstimates]) -> Self:
        rows = [(t.outcome_sd, t.control, t.treated, t.effect) for t in trials]

        def stacked(field: str) -> Any:
            values = [[getattr(quantity, field) for quantity in row[1:]] for row in rows]
            return None if any(row[0] is None for row in values) else np.array(values)

        fields = "estimate", "variance", "inverse_size", "df", "unexplained"
        values, variances, sizes, df, unexplained = map(stacked, fields)
        sds, slopes = np.array([row[0] for row in rows]), stacked("slopes")
        return cls(values, variances, sizes, df, unexplained, sds, slopes, stacked("by_imputation"))

    def take(self, trials: Bools) -> Self:
        return replace(
            self, **{k: part[trials] for k, part in vars(self).items() if part is not None}
        )


def by_rubins_rules(imputed: Sequence[Estimate], *, keep_each: bool) -> Estimate:
    def mean(field: str) -> float:
        return float(np.mean([getattr(quantity, field) for quantity in imputed]))

    if len(imputed) == 1:
        return imputed[0]
    estimates = np.array([quantity.estimate for quantity in imputed])
    between = float(between_imputations(estimates))
    variance = mean("variance") + between
    slopes = [quantity.slopes for quantity in imputed if quantity.slopes is not None]
    return Estimate(
        estimate=mean("estimate"),
        variance=variance,
        df=degrees_of_freedom(mean("df"), between / variance if between else 0.0, len(imputed)),
        inverse_size=mean("inverse_size"),
        slopes=np.mean(slopes, axis=0) if slopes else None,
        unexplained=mean("unexplained"),
        by_imputation=estimates if keep_each else None,
    )
