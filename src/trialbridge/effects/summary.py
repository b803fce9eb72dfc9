"""What one trial hands to the second stage. It holds no patient's values."""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from trialbridge.core.arrays import Floats, Ints
from trialbridge.core.stored import Array, Record, Stored
from trialbridge.data.describe import Description
from trialbridge.effects.estimates import ArmEstimates
from trialbridge.effects.migration import from_format_1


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


class TrialSummary(Stored):
    KIND = "transport-summary"
    FORMAT = 2

    study: str = Field(min_length=1)
    settings: dict[str, Any]
    description: Description
    notes: list[str] = []
    features: list[str]
    """What the entries of every vector and matrix below stand for."""
    target_means: Array
    """Tells the second stage which target this was."""
    covariance: Array | None = None
    """Of the features, where the target is a baseline table and must borrow it."""
    comparisons: list[ComparisonSummary]
    release: str | None = None
    """The earlier release that made it, whose first stage differed."""

    @classmethod
    def migrated(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        return from_format_1(fields) if version == 1 else fields

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        p = len(self.features)
        # Risks are pooled before they are compared, so a trial without events needs no variance.
        pools_risks = "event" in self.settings and not self.settings.get("as_published")
        check_array(self.target_means, (p,), "target_means")
        check_array(self.covariance, (p, p), "covariance")
        for comparison in self.comparisons:
            check_array(comparison.means, (p,), "means")
            for line in comparison.lines or ():
                check_array(line.coefficients, (p + 1,), "line.coefficients")
                check_array(line.covariance, (p + 1, p + 1), "line.covariance")
            for name, method in comparison.methods.items():
                check_array(method.smd, (p,), f"{name}.smd")
                for estimate in (method, *method.capped.values()):
                    if estimate.effect.variance <= 0 and not pools_risks:
                        raise ValueError(f"the variance of '{name}' is not positive")
                    for quantity in (estimate.effect, estimate.control, estimate.treated):
                        check_array(quantity.slopes, (p,), f"{name}.slopes")
                        each = (self.settings.get("imputations", 0),)
                        check_array(quantity.by_imputation, each, f"{name}.by_imputation")
        return self

    def in_order(self, names: list[str]) -> "TrialSummary":
        """The same summary with its features in the order of `names`."""
        if names == self.features:
            return self
        order = np.array([self.features.index(name) for name in names])
        fields = _reordered(self.model_dump(exclude_none=True), order)
        return TrialSummary.model_validate(fields | {"features": names})


def check_array(array: Floats | None, shape: tuple[int, ...], name: str) -> None:
    if array is None:
        return
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but needs {shape}")
    if array.ndim == 2:
        # Indicators of all levels make a true covariance singular, so zero is allowed.
        sds = np.sqrt(np.abs(np.diag(array))) + 1e-300
        scaled = array / sds / sds[:, None]
        if not np.allclose(scaled, scaled.T, atol=1e-6) or np.linalg.eigvalsh(scaled)[0] < -1e-6:
            raise ValueError(f"{name} is not positive definite")


def _reordered(value: Any, order: Ints, key: str = "") -> Any:
    if key in ("settings", "description"):
        return value
    if isinstance(value, dict):
        return {name: _reordered(part, order, name) for name, part in value.items()}
    if key in ("comparisons", "lines"):
        return [_reordered(part, order) for part in value]
    by_feature = ("target_means", "means", "smd", "slopes", "coefficients", "covariance")
    if key not in by_feature or not isinstance(value, list):
        return value
    picks = order if len(value) == len(order) else np.append(0, order + 1)
    return np.array(value)[np.ix_(*[picks] * np.ndim(value))]
