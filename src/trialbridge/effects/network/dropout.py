"""Outcomes for the patients who lack one, so that an arm's moments are over everyone in it."""

from dataclasses import dataclass, field

import numpy as np

from trialbridge.core import Floats, Ints
from trialbridge.learners.completion import FEWEST_OBSERVED, predict_missing
from trialbridge.learners.dropout import chance_observed
from trialbridge.learners.glm import Family


@dataclass(frozen=True)
class CompletedArm:
    x: Floats
    y: Floats
    """With dropout, each patient's augmented outcome."""
    square: float
    """The mean of y², had everyone's been observed."""
    effective_size: float
    above: Floats = field(default_factory=lambda: np.empty(0))
    """For ordered levels: its share above each."""


def completed_arms(
    x: Floats, terms: Floats, y: Floats, arm: Ints, family: Family
) -> list[CompletedArm]:
    """A missing outcome is predicted by a spline regression Q, weighted by 1/P(observed).

    Each outcome becomes Q + (y − Q)/P(observed), or Q if it is missing. Means of these are right if
    either Q or that chance is (Bang and Robins, Biometrics 2005;61:962).
    """
    seen, members = ~np.isnan(y), arm == np.unique(arm)[:, None]
    arms = [
        CompletedArm(x[rows], y[rows], float(np.mean(y[rows] ** 2)), float(rows.sum()))
        for rows in members & seen
    ]
    with_dropout = [
        a
        for a, own in enumerate(arms)
        if FEWEST_OBSERVED <= len(own.y) < members[a].sum() and np.ptp(own.y)
    ]
    if not (with_dropout and terms.size):
        return arms
    weights = np.ones(len(y))
    for rows in members[with_dropout]:
        weights[rows] = 1 / chance_observed(terms[rows], seen[rows])
    fit, z = predict_missing(terms, members.T, y, seen, weights, family)
    predicted, (residuals, held_out) = family.mean(z @ fit.coefficients), np.zeros((2, len(y)))
    residuals[seen], held_out[seen] = y[seen] - fit.fitted, y[seen] - fit.held_out
    augmented, slope = predicted + weights * residuals, family.variance(predicted)
    for a in with_dropout:
        rows = members[a]
        noise = np.average((residuals * held_out)[rows], weights=(weights * seen)[rows])
        square = np.mean((predicted * (2 * augmented - predicted))[rows]) + noise
        pull = fit.pull(slope[rows] @ z[rows] / rows.sum())
        size = min(slope[rows].mean() / (pull**2 @ slope[seen]), arms[a].effective_size)
        arms[a] = CompletedArm(x[rows], augmented[rows], float(square), float(size))
    return arms
