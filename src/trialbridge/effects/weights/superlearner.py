"""Odds of belonging to the target, from a Super Learner."""

import numpy as np
import scipy

from trialbridge.core import FitError, Floats, Ints
from trialbridge.effects.comparison import SELECTION_RIDGE, Comparison, Setup
from trialbridge.effects.estimators.arm_design import two_way
from trialbridge.effects.weights.selection import Weights, by_logistic
from trialbridge.learners.glm import expit, logistic
from trialbridge.learners.matrices import solve
from trialbridge.learners.superlearner import FOLDS, cross_fit, stack, stratified_folds

ADDITIVE_KNOTS = (0.01, 0.15, 0.38, 0.62, 0.85, 0.99)
ROUGH = 1e-2
"""The tolerance of held-out predictions. They only choose the shares, so two digits are plenty."""


def by_superlearner(comparison: Comparison, setup: Setup) -> Weights:
    """Logistic, logistic with two-way interactions, an additive model and the user's learners.

    Imputations that share their searches keep the first one's shares, and so need no folds.
    """
    by_logistic(comparison, setup)
    comparison = comparison.thinned
    n = len(comparison.x)
    member, weights = comparison.membership
    rng = comparison.stream("superlearner")
    names = ["logistic", "interactions", "additive", *setup.selection_learners]
    known = comparison.shared.ensemble if comparison.shared else None
    folds = None if known else stratified_folds(member, rng)
    main = comparison.main_terms
    fits, failures = {}, {}
    for name in [name for name in names if not known or known[0].get(name)]:
        try:
            if name in setup.selection_learners:
                learner, x = setup.selection_learners[name], main[:, 1:]
                seed = int(rng.integers(2**31))
                fits[name] = cross_fit(learner, x, member, weights, folds, x[:n], seed)
            else:
                fits[name] = _cross_fit_logistic(comparison, *_design(comparison, name), folds)
        except FitError as error:
            failures[name] = str(error)
    if comparison.shared and known and failures:
        comparison.shared.ensemble = None
        return by_superlearner(comparison, setup)
    if not fits:
        raise FitError("every learner failed")
    held_out, fitted = (np.column_stack(parts) for parts in zip(*fits.values(), strict=True))
    if not known:
        stacked = stack(np.clip(held_out, 0, 1), member, weights).tolist()
        known = dict(zip(fits, stacked, strict=True)), failures
    if comparison.shared:
        comparison.shared.ensemble = known
    shares, failures = known
    e = np.clip(np.clip(fitted, 0, 1) @ [shares[name] for name in fits], 1e-12, 1 - 1e-12)
    return Weights(e / (1 - e), shares, failures)


def _design(comparison: Comparison, name: str) -> tuple[Floats, Floats | float]:
    """A built-in learner's columns and their penalties."""
    main = comparison.main_terms
    if name == "logistic":
        return main, SELECTION_RIDGE
    if name == "interactions":
        z = two_way(main, comparison.owner, min(len(comparison.x), len(comparison.target)) / 2)
        # Empty cells separate, and without a slight penalty Newton's method would chase them.
        return z, np.where(np.arange(z.shape[1]) < main.shape[1], SELECTION_RIDGE, 0.01)
    e = expit(main @ comparison.selection_model)
    information = comparison.membership[1] * e * (1 - e)
    blocks = comparison.splines(len(main), ADDITIVE_KNOTS)
    penalties = [np.full(block.shape[1], _one_df(block, information)) for block in blocks]
    return np.hstack([main, *blocks]), np.concatenate(
        [np.full(main.shape[1], SELECTION_RIDGE), *penalties]
    )


def _one_df(curves: Floats, weights: Floats) -> float:
    """The penalty that leaves one degree of freedom of curvature, as in `gam::s(x, df=2)`."""
    centred = curves - weights @ curves / weights.sum()
    sizes = np.maximum(np.linalg.eigvalsh((centred.T * weights) @ centred), 0)
    if np.sum(sizes / (sizes + 0.01)) <= 1:
        return 0.01
    return scipy.optimize.brentq(
        lambda penalty: np.sum(sizes / (sizes + penalty)) - 1, 0.01, sizes.sum()
    )


def _cross_fit_logistic(
    comparison: Comparison, z: Floats, penalty: Floats | float, folds: Ints | None
) -> tuple[Floats, Floats]:
    member, weights = comparison.membership
    start = np.pad(comparison.selection_model, (0, z.shape[1] - len(comparison.selection_model)))
    tolerance = ROUGH if folds is None else 1e-6
    full = logistic(z, member, weights, penalty=penalty, start=start, tolerance=tolerance)
    e, held_out = expit(z @ full.coefficients), np.zeros(len(z))
    if folds is None:
        return held_out, e[: len(comparison.x)]
    # Every fold's first Newton step is from the full fit, so one pass over the rows serves all.
    members = [np.flatnonzero(folds == fold) for fold in range(FOLDS)]
    parts = [z[rows] for rows in members]
    score, curvature = weights * (member - e), weights * np.maximum(e * (1 - e), 1e-12)
    grams = [(part.T * curvature[rows]) @ part for part, rows in zip(parts, members, strict=True)]
    information = sum(grams) + penalty * np.eye(len(start))
    whole = score @ z - penalty * full.coefficients
    for fold, (rows, part, gram) in enumerate(zip(members, parts, grams, strict=True)):
        step = solve(information - gram, whole - score[rows] @ part)
        beta, reach = full.coefficients + step, np.abs(z @ step).max()
        if reach**2 >= ROUGH:
            # A step that moves no row's log odds by over 1 cannot have overshot.
            start, kept = beta if reach < 1 else full.coefficients, weights * (folds != fold)
            beta = logistic(
                z, member, kept, penalty=penalty, start=start, tolerance=ROUGH
            ).coefficients
        held_out[rows] = part @ beta
    return expit(held_out), e[: len(comparison.x)]
