"""Outcomes for the patients who lack one, so that an arm's moments are over everyone in it."""

from dataclasses import dataclass

import numpy as np

from trialbridge.core import Bools, Floats, Ints
from trialbridge.learners.dropout import chance_observed, flexible_columns
from trialbridge.learners.glm import Family
from trialbridge.learners.smoother import learnt_penalty, smoother

FEWEST_OBSERVED = 5
MOST_COLUMNS = 200


@dataclass(frozen=True)
class CompletedArm:
    x: Floats
    y: Floats
    """With dropout, each patient's augmented outcome."""
    square: float
    """The mean of y², had everyone's been observed."""
    effective_size: float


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
    z, group = _shared_and_own(terms, members.T)
    least = np.where(group > 0, 0.1, family.flat_penalty)
    unit = float(y[seen].std()) if family.dispersions else 1.0
    penalty = learnt_penalty(z[seen], y[seen] / unit, family, least, group)
    # A small trial cannot see its own curves, but the bias from ignoring them adds up over many.
    penalty = np.where(np.isin(group, (1, 2, 4)), np.minimum(penalty, 1.0), penalty)
    fit = smoother(z[seen], y[seen], family, penalty, weights[seen] / weights[seen].mean())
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


def _shared_and_own(terms: Floats, members: Bools) -> tuple[Floats, Ints]:
    """Groups 1 to 3 are all the arms' lines, curves and products; 4 to 6 are each arm's own.

    Where one arm's sickest patients leave, the other arms show what became of such patients.
    """
    z, group = flexible_columns(terms)
    own = group > 0 if members.shape[1] * len(group) <= MOST_COLUMNS else group == 1
    blocks = [members, z[:, 1:], *(z[:, own] * member[:, None] for member in members.T)]
    groups = [np.zeros(members.shape[1], int), group[1:], np.tile(group[own] + 3, members.shape[1])]
    return np.hstack(blocks), np.concatenate(groups)
