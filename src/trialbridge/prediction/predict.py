"""The arithmetic of a prediction. The calculator page repeats it from the model's JSON.

With z = (1, terms - centre), θₜ the coefficients under treatment t and Vₜₛ = Cov(θₜ, θₛ):

    ηₜ = zᵀθₜ,    Cov(ηₜ, ηₛ) = zᵀVₜₛz + bₜᵀQ⁻¹bₛ + tr(UₜₛQ⁻¹)

where Q and U are the blocks of `precision` and V for the patient's missing terms, and bₜ holds
their slopes.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from trialbridge.core.arrays import Bools, Floats, Ints
from trialbridge.core.outcomes import BINARY, OUTCOME_TYPES
from trialbridge.data.options import Variable
from trialbridge.learners.glm import with_intercept
from trialbridge.outcomes.risk_difference import risk_difference_limits

if TYPE_CHECKING:
    from trialbridge.prediction.model import Model


def predict(
    model: "Model", x: Floats, behind_bands: Mapping[str, Floats] | None = None
) -> dict[str, NDArray[Any]]:
    """Each column of `Model.predict`, as patients by treatments."""
    z, theta = filled(model, x), by_treatment(model)
    eta = z @ theta.T
    blocks = [
        _blocks(model.covariance, z.shape[1], with_control=False),
        _blocks(model.covariance, z.shape[1], with_control=True),
        _blocks(model.setting_covariance, z.shape[1], with_control=False),
    ]
    own, shared, setting = forms = [
        np.column_stack([np.einsum("ij,ij->i", z @ v, z) for v in by_arm]) for by_arm in blocks
    ]
    for rows, terms, block in _incomplete(model, x):
        slopes, unknown = theta[:, 1:].T[terms], np.linalg.inv(block)
        spread = unknown @ slopes
        own[rows] += (slopes * spread).sum(axis=1)
        shared[rows] += (slopes[..., :1] * spread).sum(axis=1)
        for form, by_arm in zip(forms, blocks, strict=True):
            u = by_arm[:, terms[:, :, None] + 1, terms[:, None, :] + 1]
            form[rows] += np.einsum("tnij,nij->nt", u, unknown)
    residual = model.residual_variance * (
        1 if model.residual_ratios is None else model.residual_ratios
    )
    reach = model.critical_value * np.sqrt(np.maximum(own + setting + residual, 0))
    outcome = expected(model, eta)
    effect = outcome - outcome[:, :1]
    low, high = _effect_limits(model, eta, own, shared)
    return {
        "outcome": outcome,
        "outcome_low": expected(model, eta - reach),
        "outcome_high": expected(model, eta + reach),
        "effect": effect,
        "effect_low": np.minimum(low, effect),
        "effect_high": np.maximum(high, effect),
        "extrapolated": _extrapolated(model, x, behind_bands or {}),
    }


def expected(model: "Model", eta: Floats) -> Floats:
    """A risk, or a mean held within the outcome's declared range."""
    mean = OUTCOME_TYPES[model.outcome_type].mean(eta)
    declared = model.ranges.get(model.outcome)
    return mean if declared is None else np.clip(mean, *declared.limits)


def _effect_limits(model: "Model", eta: Floats, own: Floats, shared: Floats) -> Floats:
    """`own` holds the variances of η, and `shared` its covariances with the control's."""
    limits, z = np.zeros((2, *eta.shape)), model.critical_value
    low, high = model.ranges.get(model.outcome, Variable()).limits
    for t in range(1, eta.shape[1]):
        if OUTCOME_TYPES[model.outcome_type] is BINARY:
            means, variances = (eta[:, 0], eta[:, t]), (own[:, 0], own[:, t])
            limits[..., t] = risk_difference_limits(means, variances, shared[:, t], z)
        else:
            margin = z * np.sqrt(np.maximum(own[:, t] + own[:, 0] - 2 * shared[:, t], 0))
            effect = eta[:, t] - eta[:, 0]
            limits[..., t] = np.clip([effect - margin, effect + margin], low - high, high - low)
    return limits


def by_treatment(model: "Model") -> Floats:
    """θₜ: the control's row, plus each other treatment's."""
    theta = model.estimates.copy()
    theta[1:] += theta[0]
    return theta


def filled(model: "Model", x: Floats) -> Floats:
    """z, with missing terms at their mean given the others: -Q⁻¹ (precision · observed terms)."""
    z = np.nan_to_num(model.encoding.design(x) - model.centre, copy=False)
    for rows, terms, block in _incomplete(model, x):
        pull = np.take_along_axis(z[rows] @ model.precision, terms, axis=1)
        z[rows[:, None], terms] = -np.linalg.solve(block, pull[..., None])[..., 0]
    return with_intercept(z)


def _incomplete(model: "Model", x: Floats) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Batches of patients who lack the same number of terms: rows, those terms, and each Q."""
    missing = np.isnan(x)[:, model.encoding.owner]
    counts = missing.sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for rows in np.array_split(alike, min(len(alike), 1 + len(alike) * count**2 // 10**6)):
            terms = np.nonzero(missing[rows])[1].reshape(-1, count)
            yield rows, terms, model.precision[terms[:, :, None], terms[:, None, :]]


def _blocks(covariance: Floats, width: int, *, with_control: bool) -> Floats:
    """Vₜₜ for each treatment t, or Vₜ₀."""
    blocks = covariance.reshape(-1, width, len(covariance) // width, width).copy()
    blocks[1:] += blocks[0]
    blocks[:, :, 1:] += blocks[:, :, :1]
    return np.array([blocks[t, :, 0 if with_control else t] for t in range(len(blocks))])


def _extrapolated(model: "Model", x: Floats, behind_bands: Mapping[str, Floats]) -> Bools:
    beyond = np.zeros((len(x), len(model.treatments)), dtype=bool)
    for t, supports in enumerate(model.support):
        for covariate, values in zip(model.encoding.covariates, x.T, strict=True):
            support = supports.get(covariate.name)
            if support is None:
                continue
            if covariate.levels is not None and support.levels is not None:
                unseen = [
                    k for k, name in enumerate(covariate.levels) if name not in support.levels
                ]
                beyond[:, t] |= np.isin(values, unseen)
            numbers = behind_bands.get(covariate.name) if covariate.levels else values
            if numbers is not None and support.low is not None and support.high is not None:
                beyond[:, t] |= (numbers < support.low) | (numbers > support.high)
    return beyond
