"""Weights that make a trial resemble the target. With e(x) = P(target | x), they are e/(1 − e)."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import brentq

from trialbridge.core.arrays import Floats, Ints
from trialbridge.core.errors import FitError
from trialbridge.core.outcomes import BINARY, expit
from trialbridge.effects import designs
from trialbridge.effects.comparison import Comparison, Setup
from trialbridge.effects.features import moments
from trialbridge.learners.entropy import entropy_weights
from trialbridge.learners.glm import logistic
from trialbridge.learners.smoother import learnt_penalty
from trialbridge.learners.superlearner import FOLDS, cross_fit, stack, stratified_folds

# Too small to move an estimate, but enough to keep a category that the trial lacks finite.
RIDGE = 1e-7
LEAST_OVERLAP = 0.05
ENOUGH_ROWS = 5000
MOST_PRODUCTS = 10
ADDITIVE_KNOTS = (0.01, 0.15, 0.38, 0.62, 0.85, 0.99)


@dataclass(frozen=True)
class Weights:
    values: Floats
    ensemble: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    """Why learners were left out of the ensemble."""


def _stacked(comparison: Comparison) -> tuple[Floats, Floats]:
    """Membership of the target, and each row's weight, for trial rows and then target rows."""
    n = len(comparison.x)
    member = np.repeat([0.0, 1.0], [n, len(comparison.target)])
    return member, np.concatenate([np.ones(n), comparison.target_weights])


def selection_model(comparison: Comparison) -> Floats:
    """The coefficients of logit e(x) on main terms."""
    z = comparison.once(designs.main_terms)
    return logistic(z, *_stacked(comparison), penalty=RIDGE).coefficients


def selection_scores(comparison: Comparison) -> tuple[Floats, Floats]:
    """logit e(x), for the trial's rows and the target's."""
    scores = comparison.once(designs.main_terms) @ comparison.once(selection_model)
    return scores[: len(comparison.x)], scores[len(comparison.x) :]


def overlap(comparison: Comparison) -> float:
    """The share of the target whose selection score some patient of each arm reaches."""
    trial, target = selection_scores(comparison)
    arms = comparison.treated, ~comparison.treated
    reached = min(trial[arm & comparison.observed].max() for arm in arms)
    return float(np.average(target <= reached + 1e-6, weights=comparison.target_weights))


def uniform(comparison: Comparison, setup: Setup) -> Weights:
    return Weights(np.ones(len(comparison.x)))


def by_logistic(comparison: Comparison, setup: Setup) -> Weights:
    """Every method that needs the target's rows starts here, so all fail without overlap."""
    if comparison.once(overlap) < LEAST_OVERLAP:
        raise FitError("the trial and the target do not overlap")
    return Weights(np.exp(np.maximum(selection_scores(comparison)[0], -300)))


def _thinned(comparison: Comparison) -> Comparison:
    """Ten target rows a patient are all that a flexible model of selection can use.

    Each trial and imputation draws its own. The error that this adds is a tenth of what the
    weighted variance already overstates by taking the weights as given.
    """
    most = max(ENOUGH_ROWS, 10 * len(comparison.x))
    if len(comparison.target) <= most:
        return comparison
    rows = comparison.stream("thinning").choice(len(comparison.target), most, replace=False)
    weights = comparison.target_weights[rows] / comparison.target_weights[rows].mean()
    return replace(comparison, target=comparison.target[rows], target_weights=weights)


def unbalanced_products(comparison: Comparison) -> Ints:
    """The pairs of columns whose products the logistic weights leave least like the target's.

    Only a product that differs between the two can bias the estimate. Outcomes play no part in the
    choice, so it adds no error that the variance would miss.
    """
    weights = np.exp(selection_scores(comparison)[0] - selection_scores(comparison)[0].max())
    in_target = moments(comparison.target, comparison.target_weights)[1]
    gaps = np.abs(in_target - moments(comparison.x, weights)[1])
    varies = np.ptp(comparison.x, axis=0) > 0
    pairs = np.argwhere((comparison.owner[:, None] < comparison.owner) & np.outer(varies, varies))
    return pairs[np.argsort(-gaps[*pairs.T].round(7), kind="stable")[:MOST_PRODUCTS]]


def by_penalised_logistic(comparison: Comparison, setup: Setup) -> Weights:
    """Main terms, with curves and products under learnt penalties; as published, without them."""
    logistic_weights = comparison.once(by_logistic, setup)
    if setup.as_published:
        return logistic_weights
    pairs, start = comparison.once(unbalanced_products), comparison.once(selection_model)
    comparison = comparison.once(_thinned)
    z, group = comparison.once(designs.flexible, pairs)
    if group.max() < 2:
        return logistic_weights
    member, weights = _stacked(comparison)
    shrunk = np.maximum(group - 1, 0)
    least, start = np.where(shrunk > 0, 0.1, RIDGE), np.pad(start, (0, len(group) - len(start)))
    penalty = learnt_penalty(z, member, BINARY, least, shrunk, weights, start)
    fit = logistic(z, member, weights, penalty=penalty, start=start, tolerance=1e-4)
    return Weights(np.exp(np.maximum(z[: len(comparison.x)] @ fit.coefficients, -300)))


def by_boosting(comparison: Comparison, setup: Setup) -> Weights:
    from trialbridge.learners.boosting import boosted_odds

    comparison.once(by_logistic, setup)
    comparison = comparison.once(_thinned)
    return Weights(boosted_odds(comparison.x, comparison.target, comparison.target_weights).odds)


def by_superlearner(comparison: Comparison, setup: Setup) -> Weights:
    """Logistic, logistic with two-way interactions, an additive model and the user's learners."""
    comparison.once(by_logistic, setup)
    comparison = comparison.once(_thinned)
    n = len(comparison.x)
    member, weights = _stacked(comparison)
    rng = comparison.stream("superlearner")
    folds = stratified_folds(member, rng)
    main = comparison.once(designs.main_terms)
    fits, failures = {}, {}
    for name in ["logistic", "interactions", "additive", *setup.selection_learners]:
        try:
            if name in setup.selection_learners:
                learner, x = setup.selection_learners[name], main[:, 1:]
                seed = int(rng.integers(2**31))
                fits[name] = cross_fit(learner, x, member, weights, folds, x[:n], seed)
            else:
                fits[name] = _cross_fit_logistic(comparison, *_design(comparison, name), folds)
        except FitError as error:
            failures[name] = str(error)
    if not fits:
        raise FitError("every learner failed")
    held_out, fitted = (np.column_stack(parts) for parts in zip(*fits.values(), strict=True))
    shares = stack(np.clip(held_out, 0, 1), member, weights)
    e = np.clip(np.clip(fitted, 0, 1) @ shares, 1e-12, 1 - 1e-12)
    return Weights(e / (1 - e), dict(zip(fits, shares.tolist(), strict=True)), failures)


def _design(comparison: Comparison, name: str) -> tuple[Floats, Floats | float]:
    """A built-in learner's columns and their penalties."""
    main = comparison.once(designs.main_terms)
    if name == "logistic":
        return main, RIDGE
    if name == "interactions":
        z = designs.two_way(comparison, min(len(comparison.x), len(comparison.target)) / 2)
        # Empty cells separate, and without a slight penalty Newton's method would chase them.
        return z, np.where(np.arange(z.shape[1]) < main.shape[1], RIDGE, 0.01)
    e = expit(main @ comparison.once(selection_model))
    information = _stacked(comparison)[1] * e * (1 - e)
    blocks = designs.curves(comparison, slice(None), ADDITIVE_KNOTS)
    penalties = [np.full(block.shape[1], _one_df(block, information)) for block in blocks]
    return np.hstack([main, *blocks]), np.concatenate([np.full(main.shape[1], RIDGE), *penalties])


def _one_df(curves: Floats, weights: Floats) -> float:
    """The penalty that leaves one degree of freedom of curvature, as in `gam::s(x, df=2)`."""
    centred = curves - weights @ curves / weights.sum()
    sizes = np.maximum(np.linalg.eigvalsh((centred.T * weights) @ centred), 0)
    if np.sum(sizes / (sizes + 0.01)) <= 1:
        return 0.01
    return brentq(lambda penalty: np.sum(sizes / (sizes + penalty)) - 1, 0.01, sizes.sum())


def _cross_fit_logistic(
    comparison: Comparison, z: Floats, penalty: Floats | float, folds: Ints
) -> tuple[Floats, Floats]:
    member, weights = _stacked(comparison)
    start = comparison.once(selection_model)
    start = np.pad(start, (0, z.shape[1] - len(start)))
    full = logistic(z, member, weights, penalty=penalty, start=start, tolerance=1e-6).coefficients
    held_out = np.empty(len(z))
    for fold in range(FOLDS):
        inside = folds == fold
        # The held-out predictions only choose the shares, so two digits are plenty.
        fit = logistic(z, member, weights * ~inside, penalty=penalty, start=full, tolerance=1e-2)
        held_out[inside] = expit(z @ fit.coefficients)[inside]
    return held_out, expit(z[: len(comparison.x)] @ full)


def by_entropy(comparison: Comparison, setup: Setup) -> Weights:
    """A rare category that the trial lacks cannot be matched; its share goes to the others."""
    x, means = comparison.x, comparison.means.copy()
    low = x.min(axis=0)
    lacking = comparison.discrete & (low == x.max(axis=0))
    for covariate in np.unique(comparison.owner[lacking]):
        columns = comparison.owner == covariate
        present = columns & ~lacking
        shares = means[present] - low[present]
        if shares.sum() > 0:
            means[present] = low[present] + 2 * shares / shares.sum()
    means[lacking] = low[lacking]
    return Weights(entropy_weights(x, means))


def capped(weights: Floats, percentile: int) -> Floats:
    return np.minimum(weights, np.percentile(weights, percentile))
