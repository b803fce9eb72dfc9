"""Outcomes for the patients of a study who lack one, from covariates and from earlier visits."""

from dataclasses import dataclass

import numpy as np

from trialbridge.core import Bools, Floats, Ints
from trialbridge.learners.dropout import (
    LEAST_CHANCE,
    chance_observed,
    flexible_columns,
    relative_exposure,
)
from trialbridge.learners.glm import Family, with_intercept
from trialbridge.learners.smoother import Smoother, learnt_penalty, smoother

MOST_COLUMNS = 200
FEWEST_OBSERVED = 5
"""An arm with fewer outcomes has no model of the missing ones."""


def predict_missing(
    terms: Floats, members: Bools, y: Floats, seen: Bools, weights: Floats, family: Family
) -> tuple[Smoother, Floats]:
    """A weighted spline regression on the rows `seen`, and its columns for all rows.

    `members` is rows by arms.
    """
    z, group = _shared_and_own(terms, members)
    least = np.where(group > 0, 0.1, family.flat_penalty)
    unit = (float(y[seen].std()) or 1.0) if family.dispersions else 1.0
    penalty = learnt_penalty(z[seen], y[seen] / unit, family, least, group)
    # A small trial cannot see its own curves, but the bias from ignoring them adds up over many.
    penalty = np.where(np.isin(group, (1, 2, 4)), np.minimum(penalty, 1.0), penalty)
    return smoother(z[seen], y[seen], family, penalty, weights[seen] / weights[seen].mean()), z


def _shared_and_own(terms: Floats, members: Bools) -> tuple[Floats, Ints]:
    """Groups 1 to 3 are all the arms' lines, curves and products; 4 to 6 are each arm's own.

    Where one arm's sickest patients leave, the other arms show what became of such patients.
    """
    z, group = flexible_columns(terms)
    own = group > 0 if members.shape[1] * len(group) <= MOST_COLUMNS else group == 1
    blocks = [members, z[:, 1:], *(z[:, own] * member[:, None] for member in members.T)]
    groups = [np.zeros(members.shape[1], int), group[1:], np.tile(group[own] + 3, members.shape[1])]
    return np.hstack(blocks), np.concatenate(groups)


@dataclass(frozen=True)
class Completion:
    values: Floats
    """For every patient. Their mean in any group of covariates is that of the outcome."""
    held_out: Floats
    """The same from held-out predictions, for variances."""


def complete(
    x: Floats,
    arm: Ints,
    y: Floats,
    family: Family,
    auxiliary: Floats | None = None,
    exposure: Floats | None = None,
    attendance: tuple[Floats, Ints, Floats] | None = None,
) -> Completion:
    """Augmented outcomes under monotone dropout (Bang and Robins, Biometrics 2005;61:962).

    The auxiliary columns are visits 1 to K, and the outcome is visit K + 1. With πₖ the chance of
    reaching visit k, Wₖ = 1(reached k)/πₖ, and mₖ the expected outcome given the history up to k:

        W_{K+1} y + Σₖ (Wₖ − Wₖ₊₁) mₖ

    It is right if either all π or all m are. `y` is NaN where missing; with `exposure`, a rate.
    """
    seen, members = ~np.isnan(y), arm[:, None] == np.unique(arm)
    history, last, inverse = attendance or _attendance(x, members, seen, auxiliary)
    visits, inverse = history.shape[1] - x.shape[1], inverse.copy()
    expected = np.nan_to_num(y)
    if exposure is not None:
        relative = np.zeros(len(y))
        for rows in members.T:
            relative[rows] = relative_exposure(x[rows], np.where(seen, exposure, 0)[rows])
        if visits:
            # Given a visit, exposure tells of the rate. So it weights residuals from x alone.
            fit = predict_missing(x, members, expected, seen, inverse[-1] * relative, family)[0]
            expected[seen] = fit.fitted + relative[seen] * (y[seen] - fit.fitted)
        else:
            inverse[-1] *= relative
    both = np.tile(inverse[-1] * expected, (2, 1))
    for k in range(visits, -1, -1):
        if not (step := inverse[k] - inverse[k + 1]).any():
            continue
        rows, known = last >= k, history[:, : x.shape[1] + k]
        later = last[rows] > k
        fit, z = predict_missing(
            known[rows], members[rows], expected[rows], later, inverse[k + 1, rows], family
        )
        predicted = np.tile(family.mean(z @ fit.coefficients), (2, 1)).clip(
            max=family.ceiling(expected)
        )
        predicted[1, later] = fit.held_out
        both[:, rows] += step[rows] * predicted
        expected[rows] = predicted[0]
    return Completion(*both)


def complete_by_threshold(
    x: Floats,
    arm: Ints,
    y: Floats,
    levels: int,
    family: Family,
    auxiliary: Floats | None,
    exposure: Floats | None,
) -> Floats:
    """(`values`, `held_out`) by thresholds by patients. Without `levels`, y is the one threshold.

    Where there is nothing to model, or too little, those with an outcome stand for their arm.
    """
    seen, members = ~np.isnan(y), arm[:, None] == np.unique(arm)
    observed, both = members[seen].sum(axis=0), []
    alike = seen.all() and (exposure is None or not np.ptp(exposure))
    attendance = None
    for part in above_each(y, levels) or [y]:
        if alike or not np.ptp(part[seen]) or observed.min() < FEWEST_OBSERVED:
            means = members @ (part[seen] @ members[seen] / observed)
            stands_for = members @ (members.sum(axis=0) / observed)
            both.append([means + stands_for * np.nan_to_num(part - means)] * 2)
        else:
            attendance = attendance or _attendance(x, members, seen, auxiliary)
            one = complete(x, arm, part, family, auxiliary, exposure, attendance)
            both.append([one.values, one.held_out])
    return np.stack(both, axis=1)


def _attendance(
    x: Floats, members: Bools, seen: Bools, auxiliary: Floats | None
) -> tuple[Floats, Ints, Floats]:
    """What `_visits` gives, and each visit's W. All of an outcome's thresholds share them."""
    history, last = _visits(
        x, members, seen, np.empty((len(x), 0)) if auxiliary is None else auxiliary
    )
    visits = history.shape[1] - x.shape[1]
    inverse = np.ones((visits + 2, len(x)))
    for k in range(visits + 1):
        known, staying = history[:, : x.shape[1] + k], np.ones(len(x))
        for rows in members.T & (last >= k):
            staying[rows] = chance_observed(known[rows], last[rows] > k)
        inverse[k + 1] = (last > k) * np.minimum(inverse[k] / staying, 1 / LEAST_CHANCE)
    return history, last, inverse


def _visits(x: Floats, members: Bools, seen: Bools, auxiliary: Floats) -> tuple[Floats, Ints]:
    """The covariates and then the visits in order, with gaps filled; and each patient's last.

    An earlier visit is one that more of the patients without an outcome have.
    """
    auxiliary = auxiliary[:, (~np.isnan(auxiliary[~seen])).any(axis=0)]
    auxiliary = auxiliary[:, (~np.isnan(auxiliary[seen])).any(axis=0)]
    has, history, last = ~np.isnan(auxiliary), x, np.zeros(len(x), int)
    earliness = has[~seen].sum(axis=0) / has[seen].sum(axis=0)
    for k, j in enumerate(np.argsort(-earliness, kind="stable"), 1):
        history = np.column_stack([history, filled(auxiliary[:, j], np.hstack([members, history]))])
        last[has[:, j]] = k
    return history, np.where(seen, auxiliary.shape[1] + 1, last)


def above_each(y: Floats, levels: int) -> list[Floats]:
    """Whether each position is above each level but the last; NaN where it is missing."""
    return [np.where(np.isnan(y), np.nan, y > k) for k in range(levels - 1)]


def z_scores(x: Floats) -> Floats:
    """A constant column becomes zeros."""
    return (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-300) * (np.ptp(x, axis=0) > 0)


def filled(column: Floats, predictors: Floats) -> Floats:
    """Its gaps take their least-squares predictions, and so add nothing to the predictors."""
    if (known := ~np.isnan(column)).all():
        return column
    z = with_intercept(z_scores(predictors))
    return np.where(known, column, z @ np.linalg.lstsq(z[known], column[known], 1e-8)[0])


def unexplained(columns: Floats | None, x: Floats) -> Floats | None:
    """What lines in `x` leave of these columns, standardised; None if nothing. A gap is 0."""
    if columns is None:
        return None
    columns = columns[:, (~np.isnan(columns)).any(axis=0)]
    whole = np.array([filled(column, x) for column in columns.T]).reshape(-1, len(x)).T
    z = with_intercept(z_scores(x))
    left = whole - z @ np.linalg.lstsq(z, whole, 1e-8)[0]
    kept = (np.ptp(whole, axis=0) > 0) & (left.std(axis=0) > 1e-6 * whole.std(axis=0))
    return np.round(left[:, kept] / left[:, kept].std(axis=0), 9) if kept.any() else None
