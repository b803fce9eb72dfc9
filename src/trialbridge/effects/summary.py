"""What one trial hands to the second stage. It holds no patient's values."""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from trialbridge.core.arrays import Floats, Ints, check_covariance
from trialbridge.core.notes import Note, from_sentences
from trialbridge.core.stored import Array, Record, Stored
from trialbridge.data.description.records import Description
from trialbridge.effects.migration import from_format_1
from trialbridge.pooling.estimates import ArmEstimates, Curve, Estimate

ENDS_EARLY = "its follow-up ends before the horizon"


class Chain(Record):
    """A sampler's diagnostics. The first imputation supplies the thinned traces."""

    rhat: float
    effective_draws: float
    effect: Array
    sigma: Array | None = None

    @model_validator(mode="after")
    def _one_value_a_draw(self) -> Self:
        for trace in (self.effect, self.sigma):
            check_array(trace, (self.effect.size,), "a trace")
        return self


class MissingOutcomes(Record):
    """Of the patients without an outcome, weighted to the target.

    An expected outcome has one value, or one for each threshold of an ordinal outcome.
    """

    shares: Array
    """Of (control, treated)."""
    expected: Array
    """By arm, if they are missing at random."""
    reference: Array
    """The treated ones', had they lost the treatment's effect."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if (self.shares.shape, self.expected.shape) != ((2,), (2, *self.reference.shape)):
            raise ValueError("missing outcomes need a share and expected values for each arm")
        return self


class WeightBins(Record):
    """How many patients have a weight, relative to the mean, from each edge up to the next."""

    edges: list[float]
    counts: list[int]

    @model_validator(mode="after")
    def _one_count_an_edge(self) -> Self:
        if len(self.edges) != len(self.counts):
            raise ValueError("weights need one count for each edge")
        return self


class MethodSummary(ArmEstimates):
    capped: dict[str, ArmEstimates] = {}
    """By the percentile at which weights were capped."""
    smd: Array
    ess: float
    heaviest: float
    """The largest share of an arm's weight that one patient has, to two decimals."""
    ensemble: dict[str, float] = {}
    failed_learners: dict[str, str] = {}
    chain: Chain | None = None
    means_only: bool | None = None
    """True if a published study's SDs or medians were out of reach."""
    scales: dict[str, ArmEstimates] | None = None
    """For an outcome with curves or levels: on each scale that the trial reaches. The fields above
    are then on the model's scale, and `capped` on the plan's."""
    curves: list[Curve] | None = Field(default=None, min_length=2, max_length=2)
    """The control's and the treatment's. For ordered levels, the share above each."""
    missing: MissingOutcomes | None = None
    arm_ess: list[float] | None = Field(default=None, min_length=2, max_length=2)
    weight_bins: WeightBins | None = None

    @property
    def every_estimate(self) -> list[ArmEstimates]:
        return [self, *self.capped.values(), *(self.scales or {}).values()]


class SingleArm(Record):
    """One arm's mean among patients like those of a published arm, the `comparator`."""

    treatment: str
    comparator: str
    method: str
    n: int
    mean: Estimate | None = None
    failure: str | None = None
    """Why there is no mean."""
    means_only: bool = False


class Line(Record):
    """An arm's least-squares line: its mean outcome at the trial's means, then its slopes."""

    coefficients: Array
    covariance: Array


class ComparisonSummary(Record):
    """One treatment against the control."""

    treatment: str
    n: int
    methods: dict[str, MethodSummary] = {}
    failures: dict[str, str] = {}
    """Why each other method gave no estimate."""
    thin: dict[str, float] = {}
    """The target's share in each category that an arm all but lacks."""
    beyond: dict[str, float] = {}
    """The target's share beyond either arm's range, by covariate."""
    overlap: float | None = None
    """The target's share whose selection score both arms reach, to two decimals."""
    means: Array | None = None
    lines: list[Line] | None = Field(default=None, min_length=2, max_length=2)
    """The control's and the treatment's."""
    events: list[int] | None = Field(default=None, min_length=2, max_length=2)
    """Likewise, for an outcome that has them."""

    def on_scale(self, scale: str) -> Self:
        """With each method's estimates on this scale. Only those with curves differ by scale."""
        methods, failures = {}, dict(self.failures)
        for name, method in self.methods.items():
            if method.scales is None:
                methods[name] = method
            elif scale in method.scales:
                methods[name] = method.model_copy(update=dict(method.scales[scale]))
            else:
                short = len(method.scales) == 1
                failures[name] = ENDS_EARLY if short else "it gives no estimate on this scale"
        return self.model_copy(update={"methods": methods, "failures": failures})


class SubgroupSummary(Record):
    """The trial's patients of one level, carried to the target's people of that level."""

    covariate: str
    value: float
    method: str
    comparisons: list[ComparisonSummary]
    covariance: Array
    effective_size: float = Field(gt=0)
    df: float = Field(gt=0)
    """These three are of that part of the target."""


class JointArms(Record):
    """All of a trial's arms' means in the target, by one method, and their covariance.

    A method fits each treatment with the control, so the means come in pairs: (control, treated).
    """

    treatments: list[str]
    means: Array
    covariance: Array
    """From the trial's own patients."""

    @model_validator(mode="after")
    def _a_pair_each(self) -> Self:
        size = 2 * len(self.treatments)
        if (self.means.shape, self.covariance.shape) != ((size,), (size, size)):
            raise ValueError("means and covariance need two entries for each treatment")
        return self

    def of(self, treatments: list[str]) -> Self:
        kept = [2 * self.treatments.index(name) + arm for name in treatments for arm in (0, 1)]
        parts = {"means": self.means[kept], "covariance": self.covariance[np.ix_(kept, kept)]}
        return self.model_copy(update={"treatments": treatments, **parts})


class ArmHazards(Record):
    """An arm's time at risk, weighted by exp(βᵀ(z − its means)), for any β near `slopes`.

    In interval k its logarithm is log(exposure) + log_risk + trend·δ + δᵀ·covariance·δ/2, where
    δ = β − slopes. `log_risk` and `trend` are smooth, so that neither describes a few leavers.
    """

    events: Array
    exposure: Array
    reach: int = Field(ge=0)
    slopes: Array
    log_risk: Array
    trend: Array
    """Intervals by columns."""
    covariance: Array

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        intervals, size = self.events.size, self.slopes.size
        shapes = {self.events.shape, self.exposure.shape, self.log_risk.shape}
        if shapes != {(intervals,)} or self.trend.shape != (intervals, size):
            raise ValueError("an arm's hazards need a value for each interval and column")
        if min(self.events.min(initial=0), self.exposure.min(initial=0)) < 0:
            raise ValueError("an arm's events and exposure cannot be negative")
        if size:
            check_array(self.covariance, (size, size), "the risk sets")
        return self


class ArmMoments(Record):
    """Over everyone in the arm: the network's columns, and last the outcome."""

    treatment: str
    n: int = Field(ge=1)
    """Those with an outcome."""
    effective_size: float = Field(gt=0)
    """Fewer with dropout or clusters. For a rate, an exposure, less for overdispersion."""
    means: Array
    covariance: Array
    imputation_variances: Array | None = None
    """Of the level and of each line's slope, if covariates were imputed."""
    correction: Array | None = None
    """To the mean of μz, for a linear predictor that is not normal over the patients."""
    hazards: ArmHazards | None = None
    """For an outcome with curves, whose moments are over the patients who have it."""
    above: Array | None = None
    """For ordered levels: the share above each."""


class StudyMoments(Record):
    columns: list[str]
    skewness: dict[str, float]
    """Of each covariate that it measured."""
    arms: list[ArmMoments]
    df: float | None = Field(default=None, gt=0)
    """Of its variances, if it randomised clusters."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        size = len(self.columns) + 1
        for arm in self.arms:
            correction = arm.means if arm.correction is None else arm.correction
            shapes = arm.means.shape, arm.covariance.shape, correction.shape
            if shapes != ((size,), (size, size), (size,)):
                raise ValueError(f"the moments of '{arm.treatment}' do not match the columns")
            if arm.hazards and arm.hazards.slopes.shape != (size - 1,):
                raise ValueError(f"the hazards of '{arm.treatment}' do not match the columns")
            check_array(arm.covariance[:-1, :-1], (size - 1, size - 1), "the columns")
        return self


class TrialSummary(Stored):
    KIND = "transport-summary"
    FORMAT = 3
    MIGRATIONS = {1: from_format_1, 2: from_sentences}

    study: str = Field(min_length=1)
    settings: dict[str, Any]
    description: Description
    notes: list[Note] = []
    features: list[str]
    """What the entries of every vector and matrix below stand for."""
    target_means: Array
    """Tells the second stage which target this was."""
    covariance: Array | None = None
    """Of the features, where the target is a baseline table and must borrow it."""
    comparisons: list[ComparisonSummary]
    joint_arms: dict[str, JointArms] | None = None
    """By method. Summaries before format 3 lack it."""
    modifiers: list[str] | None = None
    """Those to which matching was confined, where the target is a published study."""
    single_arms: list[SingleArm] | None = None
    """For an unanchored comparison, if one was asked for."""
    moments: StudyMoments | None = None
    """For the network; likewise."""
    subgroups: list[SubgroupSummary] | None = None
    release: str | None = None
    """The earlier release that made it, whose first stage differed."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        p = len(self.features)
        check_array(self.target_means, (p,), "target_means")
        check_array(self.covariance, (p, p), "covariance")
        for subgroup in self.subgroups or ():
            check_array(subgroup.covariance, (p, p), "a subgroup's covariance")
        in_subgroups = [one for group in self.subgroups or () for one in group.comparisons]
        for comparison in [*self.comparisons, *in_subgroups]:
            check_array(comparison.means, (p,), "means")
            for line in comparison.lines or ():
                check_array(line.coefficients, (p + 1,), "line.coefficients")
                check_array(line.covariance, (p + 1, p + 1), "line.covariance")
            for name, method in comparison.methods.items():
                check_array(method.smd, (p,), f"{name}.smd")
                for estimate in method.every_estimate:
                    for one in (estimate.effect, estimate.control, estimate.treated):
                        check_array(one.slopes, (p,), f"{name}.slopes")
                        each = (self.settings.get("imputations", 0),)
                        check_array(one.by_imputation, each, f"{name}.by_imputation")
        return self

    def in_order(self, names: list[str]) -> "TrialSummary":
        """The same summary with its features in the order of `names`."""
        if names == self.features:
            return self
        order = np.array([self.features.index(name) for name in names])
        fields = _reordered(self.model_dump(exclude_none=True), order)
        return TrialSummary.model_validate(fields | {"features": names})


def check_array(array: Floats | None, shape: tuple[int, ...], name: str) -> None:
    if array is not None and array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but needs {shape}")
    if array is not None and array.ndim == 2:
        check_covariance(array, len(array), name)


def _reordered(value: Any, order: Ints, key: str = "") -> Any:
    if key in ("settings", "description", "notes", "joint_arms", "single_arms", "moments"):
        return value
    if isinstance(value, dict):
        return {name: _reordered(part, order, name) for name, part in value.items()}
    if key in ("comparisons", "lines", "subgroups"):
        return [_reordered(part, order) for part in value]
    by_feature = ("target_means", "means", "smd", "slopes", "coefficients", "covariance")
    if key not in by_feature or not isinstance(value, list):
        return value
    picks = order if len(value) == len(order) else np.append(0, order + 1)
    return np.array(value)[np.ix_(*[picks] * np.ndim(value))]
