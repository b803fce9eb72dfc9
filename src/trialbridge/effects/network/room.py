"""Which of the network's columns a study has room for, without describing any of its patients."""

import numpy as np

from trialbridge.core import Bools, Floats
from trialbridge.data.dominance import dominant
from trialbridge.effects.network.basis import LINES, PRODUCTS, SPLINES, SQUARES, Basis

PATIENTS_PER_COLUMN = 3
MOST_LEVERAGE = 0.95


def columns_for(arms: list[Floats], basis: Basis, measured: Bools, min_cell: int) -> Bools:
    """The lines that the study measured, and each further tier that every arm has room for."""
    known = measured[basis.covariates].all(axis=1)
    kept = known & (basis.tier == LINES)
    room = min(map(len, arms)) // PATIENTS_PER_COLUMN - 1
    if kept.sum() >= room:
        return kept
    allowed = known.copy()
    for columns in map(np.nan_to_num, arms if min_cell > 1 else ()):
        allowed &= ~_dominated(columns, min_cell)
        allowed[basis.tier == PRODUCTS] &= _safe_products(columns, basis, known.sum(), min_cell)
    choices = []
    for tier in (SQUARES, PRODUCTS, SPLINES):
        if (more := kept | (allowed & (basis.tier == tier))).sum() <= room:
            choices.append(kept := more)
    safe = (k for k in choices[::-1] if min_cell == 1 or not any(_apart(z[:, k]) for z in arms))
    return next(safe, kept & (basis.tier == LINES))


def _dominated(columns: Floats, min_cell: int) -> Bools:
    squares = np.sort((columns - columns.mean(axis=0)) ** 2, axis=0)
    few = squares[-min_cell:].sum(axis=0) > 0.9 * squares.sum(axis=0)
    for k in np.flatnonzero(few):
        few[k] = dominant(columns[:, k], min_cell) > 0
    return few


def _safe_products(columns: Floats, basis: Basis, width: int, min_cell: int) -> Bools:
    """A product's covariances give sums over each cell of its categories and one more.

    Within a category they give so many moments that, in a small one, the values would follow. One
    of under `min_cell` patients does not count, since such a study is never exported.
    """
    lines = columns[:, : len(basis.discrete)]
    members = ((lines > lines.min(axis=0)) & basis.discrete).astype(int)
    sizes = np.minimum(members.sum(axis=0), len(members) - members.sum(axis=0))
    if ((sizes >= min_cell) & (sizes < width + 2)).any():
        return np.zeros(len(basis.pairs), bool)
    safe = np.ones(len(basis.pairs), bool)
    for k, pair in enumerate(basis.pairs):
        for other in members.T[basis.discrete] if basis.discrete[pair].any() else ():
            cells = np.bincount(members[:, pair] @ [1, 2] + 4 * other)
            safe[k] &= not ((cells > 0) & (cells < min_cell)).any()
    return safe


def _apart(columns: Floats) -> bool:
    """Whether a regression on these columns would all but fit one patient exactly."""
    centred = columns - columns.mean(axis=0)
    values, vectors = np.linalg.eigh(centred.T @ centred)
    kept = values > 1e-12 * values.max(initial=0)
    return bool(np.max((centred @ vectors[:, kept]) ** 2 @ (1 / values[kept])) > MOST_LEVERAGE)
