"""One trial's estimates, as they are combined over imputations, stored and pooled, and how
trials differ."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from trialbridge.core import Array, Bools, Floats, Ints, Record


def between_imputations(estimates: Floats) -> Floats:
    """(1 + 1/m)·B, the covariance that imputing adds, from one row of estimates an imputation."""
    m = len(estimates)
    centred = estimates - estimates.mean(axis=0)
    return (1 + 1 / m) * (centred.T @ centred) / max(m - 1, 1)


def degrees_of_freedom(complete: float, missing_share: float, m: int) -> float:
    """Barnard and Rubin (1999), where `missing_share` of the variance comes from imputing."""
    observed = complete * max(1 - missing_share, 0.01)
    return max(1 / (1 / observed + missing_share**2 / max(m - 1, 1)), 1.0)


def welch_df(variances: Floats, df: Floats) -> float:
    """Of a sum of independent variances, each on its own `df` (Satterthwaite, 1946)."""
    return float(1 / np.sum((variances / variances.sum()) ** 2 / df))


class Estimate(Record):
    """An arm's mean in the target, or a contrast of two, from one trial."""

    estimate: float
    variance: float = Field(ge=0)
    """v, from the trial's own patients."""
    df: float = Field(gt=0)
    inverse_size: float = Field(gt=0)
    """c = 1/ESS₁ + 1/ESS₀, from the arms' effective sample sizes; or one arm's part of it."""
    slopes: Array | None = None
    """b: how the estimate varies with the features, across the target."""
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


class Curve(Record):
    """An arm's survival in the target, at the end of each interval that the trial reaches."""

    survival: Array
    variances: Array
    """From the trial's own patients."""
    target_sds: Array
    """Of the predicted survival, over the target's people."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if not self.variances.shape == self.target_sds.shape == (self.survival.size,):
            raise ValueError("a curve needs one survival, variance and SD for each interval")
        if (self.variances < 0).any() or (np.abs(self.survival - 0.5) > 0.5 + 1e-9).any():
            raise ValueError("a curve's survival lies from 0 to 1, and no variance is negative")
        return self

    @classmethod
    def over_imputations(cls, imputed: Sequence[Self]) -> Self:
        reach = min(len(one.survival) for one in imputed)
        survival, variances, sds = np.array(
            [[a[:reach] for a in (c.survival, c.variances, c.target_sds)] for c in imputed]
        ).swapaxes(0, 1)
        total = variances.mean(axis=0) + np.diag(between_imputations(survival))
        return cls(survival=survival.mean(axis=0), variances=total, target_sds=sds.mean(axis=0))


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
            values = [[getattr(one, field) for one in row[1:]] for row in rows]
            return None if any(row[0] is None for row in values) else np.array(values)

        fields = "estimate", "variance", "inverse_size", "df", "unexplained"
        values, variances, sizes, df, unexplained = map(stacked, fields)
        sds, slopes = np.array([row[0] for row in rows]), stacked("slopes")
        return cls(values, variances, sizes, df, unexplained, sds, slopes, stacked("by_imputation"))

    def part(self, part: int) -> list[Floats]:
        """θ, v, c and the df of the control (0), the treated arm (1) or the effect (2)."""
        return [a[:, part] for a in (self.values, self.variances, self.inverse_sizes, self.df)]

    def over(self, unit: float) -> Self:
        """With the means divided by `unit`, as far as pooling one effect reads them."""
        return replace(self, values=self.values / unit, variances=self.variances / unit**2)

    def take(self, trials: Bools) -> Self:
        return replace(
            self, **{k: part[trials] for k, part in vars(self).items() if part is not None}
        )


def by_rubins_rules(imputed: Sequence[Estimate], *, keep_each: bool) -> Estimate:
    """The mean over imputations, whose spread joins the variance (Rubin, 1987, section 3.1)."""

    def mean(field: str) -> float:
        return float(np.mean([getattr(one, field) for one in imputed]))

    if len(imputed) == 1:
        return imputed[0]
    estimates = np.array([one.estimate for one in imputed])
    between = float(between_imputations(estimates))
    variance = mean("variance") + between
    sloped = [(one.slopes, one.unexplained) for one in imputed if one.slopes is not None]
    slopes, left = (
        (np.mean(part, axis=0) for part in zip(*sloped, strict=True)) if sloped else (None, 0)
    )
    return Estimate(
        estimate=mean("estimate"),
        variance=variance,
        df=degrees_of_freedom(mean("df"), between / variance if between else 0.0, len(imputed)),
        inverse_size=mean("inverse_size"),
        slopes=slopes,
        unexplained=float(left),
        by_imputation=estimates if keep_each else None,
    )


def variance_of_sum(variances: Floats, gradients: Floats) -> Floats:
    """Of g₀·control + g₁·treated in each trial, from the variances of (control, treated, effect).

    The arms' covariance is (v₀ + v₁ − the effect's v)/2.
    """
    twice_covariance = variances @ [1, 1, -1]
    own = np.sum(gradients**2 * variances[:, :2], axis=1)
    return np.maximum(own + gradients.prod(axis=1) * twice_covariance, 0)


@dataclass(frozen=True)
class StudyEstimate:
    """One study's θ̂ and its covariance S, and the M for which θ̂ estimates Mθ."""

    estimate: Floats
    covariance: Floats
    mapping: Floats


@dataclass(frozen=True)
class Heterogeneity:
    scales: Floats
    """The scale of each τ's half-normal prior."""
    loadings: Floats
    """U: studies by coefficients by random effects."""
    component: Ints
    """Which τ each random effect has."""
    shrunk: Bools | None = None
    """Coefficients with a N(0, τ²) prior: a row for each such τ, which are the last."""
    shrunk_sds: Callable[[Floats], Floats] = np.asarray
    """From rows of those τ to the priors' SDs, if they are not the τ themselves."""
