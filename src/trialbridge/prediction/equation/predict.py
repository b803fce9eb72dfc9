"""Predictions from a model's equation, for many patients at once."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trialbridge.core.arrays import Bools, Floats, Ints
from trialbridge.learners.glm import with_intercept
from trialbridge.prediction.equation.best import chances_of_highest
from trialbridge.prediction.equation.record import Equation

# Patients times treatments in a batch, whose arrays stay in the cache; and the fewest patients.
BATCH, FEWEST = 16_000, 1000
Batch = tuple[slice, dict[str, NDArray[Any]]]
"""Some patients' rows, and their columns as patients by treatments."""
_Pair = tuple[int, int]


def predict(
    model: Equation,
    x: Floats,
    behind_bands: Mapping[str, Floats] | None = None,
    time: float | None = None,
    reference: int = 0,
) -> dict[str, NDArray[Any]]:
    """Each column of `Model.predict`, as patients by treatments. The calculator repeats this.

    `time` is in intervals, and by default the horizon.
    """
    return gathered(in_batches(model, x, behind_bands or {}, time, reference), len(x))


def in_batches(
    model: Equation,
    x: Floats,
    behind_bands: Mapping[str, Floats],
    time: float | None,
    reference: int,
) -> Iterator[Batch]:
    """`predict`, in memory that does not grow with the patients."""
    too_late = False if model.timing is None else model.timing.beyond(time)
    model, step = at_time(model, time), max(BATCH // len(model.treatments), FEWEST)
    for rows in (slice(start, start + step) for start in range(0, len(x) or 1, step)):
        numbers = {name: values[rows] for name, values in behind_bands.items()}
        beyond = extrapolated(model, x[rows], numbers) | too_late
        yield rows, _predict(model, x[rows], reference, beyond)


def gathered(batches: Iterable[Batch], patients: int) -> dict[str, NDArray[Any]]:
    whole: dict[str, NDArray[Any]] = {}
    for rows, columns in batches:
        for name, values in columns.items():
            if name not in whole:
                whole[name] = np.empty((patients, values.shape[1]), values.dtype)
            whole[name][rows] = values
    return whole


def _predict(model: Equation, x: Floats, reference: int, beyond: Bools) -> dict[str, NDArray[Any]]:
    at, arms = _Patients(model, x), range(len(model.treatments))
    eta, typed, each = at.eta, at.typed, [(t, t) for t in arms]
    compared = {*each, *((t, reference) for t in arms)}
    pairs = combinations_with_replacement(arms, 2) if model.better else compared
    covariance = at.from_missing()
    for (t, s), form in at.covariances(model.covariance, pairs):
        covariance[t, s] += form
        covariance[s, t] = covariance[t, s]
    residual = model.residual_variance * (
        1 if model.residual_ratios is None else model.residual_ratios
    )
    setting = np.transpose([form for _, form in at.covariances(model.setting_covariance, each)])
    variance = np.diagonal(covariance) + setting + residual
    reach = model.critical_value * np.sqrt(np.maximum(variance, 0))
    outcome = typed.expected(eta)
    effect = outcome - outcome[:, [reference]]

    def limits(v: Mapping[_Pair, Floats], low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Of the effects, and never inside `low` to `high`."""
        ends = np.zeros((2, *eta.shape))
        for t in set(arms) - {reference}:
            pair = (eta[:, reference], eta[:, t]), (v[reference, reference], v[t, t])
            both = model.typed_outcome.under(at.shapes[[reference, t]])
            ends[..., t] = both.effect_limits(*pair, v[t, reference], model.critical_value)
        return np.minimum(ends[0], low), np.maximum(ends[1], high)

    low, high = limits({pair: covariance[pair] for pair in compared}, effect, effect)
    lowest = highest = best = np.full(eta.shape, np.nan)
    if model.unconfounded_covariance is not None:
        between = at.covariances(model.unconfounded_covariance, compared)
        lowest, highest = limits({pair: covariance[pair] + v for pair, v in between}, low, high)
    if model.better:
        merit, slopes = (values.T for values in typed.ranked(eta))
        sign = 1 if model.better == "higher" else -1
        covariance *= slopes
        covariance *= slopes[:, None]
        best = chances_of_highest(sign * merit, covariance).T
    return {
        "outcome": outcome,
        "outcome_low": typed.expected(eta - reach),
        "outcome_high": typed.expected(eta + reach),
        "effect": effect,
        "effect_low": low,
        "effect_high": high,
        "extrapolated": beyond,
        "effect_pi_low": lowest,
        "effect_pi_high": highest,
        "p_best": best,
        **typed.further_predictions(eta),
    }


class _Patients:
    """With z = (1, terms − centre), θₜ the coefficients under treatment t and Vₜₛ = Cov(θₜ, θₛ):

        ηₜ = zᵀθₜ,    Cov(ηₜ, ηₛ) = zᵀVₜₛz + tr(UₜₛQ⁻¹) + bₜᵀQ⁻¹bₛ

    where Q and U are the blocks of `precision` and V for the patient's missing terms, and bₜ holds
    their slopes. For levels, z also has the shift in η that each width is worth to this patient.
    """

    def __init__(self, model: Equation, x: Floats) -> None:
        z, self.theta = filled(model, x), by_treatment(model)
        self.eta, self.shapes = z @ self.theta[:, : z.shape[1]].T, self.theta[:, z.shape[1] :]
        self.typed = model.typed_outcome.under(self.shapes)
        shifts = self.typed.shape_slopes(self.eta).swapaxes(0, 1)
        z = z.T.copy()  # Sums over a few terms are far faster with the patients last.
        self.z = [np.vstack([z, own.T]) if own.size else z for own in shifts]
        self.unknown = [(rows, terms, np.linalg.inv(q)) for rows, terms, q in _incomplete(model, x)]

    def covariances(self, matrix: Floats, pairs: Iterable[_Pair]) -> Iterator[tuple[_Pair, Floats]]:
        """The first two parts, for each of these pairs of treatments."""
        blocks = matrix.reshape(*self.theta.shape, *self.theta.shape).copy()
        blocks[1:] += blocks[0]
        blocks[:, :, 1:] += blocks[:, :, :1]
        for t, s in pairs:
            v = blocks[t, :, s]
            form = np.einsum("in,in->n", self.z[t], v @ self.z[s])
            for rows, terms, unknown in self.unknown:
                u = v[terms[:, :, None] + 1, terms[:, None, :] + 1]
                form[rows] += np.einsum("nij,nij->n", u, unknown)
            yield (t, s), form

    def from_missing(self) -> Floats:
        """The third part, as treatments by treatments by patients."""
        forms = np.zeros((len(self.theta), len(self.theta), len(self.eta)))
        for rows, terms, unknown in self.unknown:
            slopes = self.theta[:, 1:].T[terms]
            forms[..., rows] = (slopes.swapaxes(1, 2) @ unknown @ slopes).T
        return forms


def at_time(model: Equation, time: float | None = None) -> Equation:
    """Without time terms: η is then the log of the cumulative hazard by this many intervals."""
    if model.timing is None:
        return model
    estimates, slopes = model.timing.accumulated(model.estimates, time)
    linear = {
        name: slopes @ matrix @ slopes.T
        for name in ("covariance", "setting_covariance", "unconfounded_covariance")
        if (matrix := getattr(model, name)) is not None
    }
    return model.model_copy(update=linear | {"estimates": estimates})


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


def extrapolated(model: Equation, x: Floats, behind_bands: Mapping[str, Floats]) -> Bools:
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
