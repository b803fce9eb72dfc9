"""Predictions from a model's equation, for many patients at once."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trialbridge.core.arrays import Bools, Floats, Ints
from trialbridge.learners.glm import with_intercept
from trialbridge.prediction.equation.record import Equation


def predict(
    model: Equation,
    x: Floats,
    behind_bands: Mapping[str, Floats] | None = None,
    time: float | None = None,
) -> dict[str, NDArray[Any]]:
    """Each column of `Model.predict`, as patients by treatments. The calculator repeats this.

    With z = (1, terms − centre), θₜ the coefficients under treatment t and Vₜₛ = Cov(θₜ, θₛ):

        ηₜ = zᵀθₜ,    Cov(ηₜ, ηₛ) = zᵀVₜₛz + bₜᵀQ⁻¹bₛ + tr(UₜₛQ⁻¹)

    where Q and U are the blocks of `precision` and V for the patient's missing terms, and bₜ holds
    their slopes. For levels, z also has the shift in η that each width is worth to this patient.
    `time` is in intervals, and by default the horizon.
    """
    beyond = _extrapolated(model, x, behind_bands or {})
    if model.timing is not None:
        beyond |= model.timing.beyond(time)
    model = at_time(model, time)
    z, theta = filled(model, x), by_treatment(model)
    eta, shapes = z @ theta[:, : z.shape[1]].T, theta[:, z.shape[1] :]
    typed, width = model.typed_outcome.under(shapes), theta.shape[1]
    shifts = typed.shape_slopes(eta).swapaxes(0, 1)
    rows_of = [np.hstack([z, own]) if own.size else z for own in shifts]
    blocks = [
        _blocks(model.covariance, width, with_control=False),
        _blocks(model.covariance, width, with_control=True),
        _blocks(model.setting_covariance, width, with_control=False),
    ]
    own, shared, setting = forms = [
        np.column_stack(
            [
                np.einsum("ij,ij->i", left @ v, right)
                for left, v, right in zip(rows_of, by_arm, rights, strict=True)
            ]
        )
        for by_arm, rights in zip(blocks, (rows_of, rows_of[:1] * len(theta), rows_of), strict=True)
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
    outcome = typed.expected(eta)
    effect = outcome - outcome[:, :1]
    low, high = np.zeros((2, *eta.shape))
    for t in range(1, eta.shape[1]):
        pair = (eta[:, 0], eta[:, t]), (own[:, 0], own[:, t]), shared[:, t]
        low[:, t], high[:, t] = typed.under(shapes[[0, t]]).effect_limits(
            *pair, model.critical_value
        )
    return {
        "outcome": outcome,
        "outcome_low": typed.expected(eta - reach),
        "outcome_high": typed.expected(eta + reach),
        "effect": effect,
        "effect_low": np.minimum(low, effect),
        "effect_high": np.maximum(high, effect),
        "extrapolated": beyond,
        **typed.further_predictions(eta),
    }


def at_time(model: Equation, time: float | None = None) -> Equation:
    """Without time terms: η is then the log of the cumulative hazard by this many intervals."""
    if model.timing is None:
        return model
    estimates, slopes = model.timing.accumulated(model.estimates, time)
    linear = {
        "estimates": estimates,
        "covariance": slopes @ model.covariance @ slopes.T,
        "setting_covariance": slopes @ model.setting_covariance @ slopes.T,
    }
    return model.model_copy(update=linear)


def by_treatment(model: Equation) -> Floats:
    """θₜ: the control's row, plus each other treatment's."""
    theta = model.estimates.copy()
    theta[1:] += theta[0]
    return theta


def filled(model: Equation, x: Floats) -> Floats:
    """z, with missing terms at their mean given the others: -Q⁻¹ (precision · observed terms)."""
    z = np.nan_to_num(model.encoding.design(x) - model.centre, copy=False)
    for rows, terms, block in _incomplete(model, x):
        pull = np.take_along_axis(z[rows] @ model.precision, terms, axis=1)
        z[rows[:, None], terms] = -np.linalg.solve(block, pull[..., None])[..., 0]
    return with_intercept(z)


def _incomplete(model: Equation, x: Floats) -> Iterator[tuple[Ints, Ints, Floats]]:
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


def _extrapolated(model: Equation, x: Floats, behind_bands: Mapping[str, Floats]) -> Bools:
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
