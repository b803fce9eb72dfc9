"""The one odds ratio of two distributions over ordered levels."""

import numpy as np
from scipy.special import xlogy

from trialbridge.core import Floats
from trialbridge.learners.glm import BINOMIAL, expit, logit, newton
from trialbridge.learners.matrices import solve

EMPTY = 1e-6
"""A level with a smaller share than this has no threshold of its own."""
SEPARATED = 12
"""A log odds ratio beyond this means that the arms do not overlap, and has no gradient."""


def proportional_odds(shares: Floats, sizes: Floats) -> tuple[float, Floats]:
    """The log odds ratio that McCullagh's model (J R Stat Soc B 1980;42:109) fits to two arms.

    `shares` is (control, treated) by levels. The gradient is in the shares above each level.
    """
    used = np.flatnonzero(sizes @ shares > EMPTY)
    if len(used) < 2:
        return 0.0, np.zeros((2, shares.shape[1] - 1))
    counts, cuts = (sizes[:, None] * shares[:, used]).ravel(), len(used) - 1
    z = np.column_stack([np.tile(np.eye(cuts), (2, 1)), np.repeat([-0.5, 0.5], cuts)])
    steps = np.kron(np.eye(2), np.eye(cuts + 1, cuts, -1) - np.eye(cuts + 1, cuts))

    def cells(eta: Floats) -> Floats:
        above = expit(eta).reshape(2, -1)
        return np.maximum(-np.diff(above, prepend=1, append=0).ravel(), 1e-150)

    def slopes(eta: Floats) -> Floats:
        """Of each cell's logarithm."""
        return steps * BINOMIAL.variance(expit(eta)) / cells(eta)[:, None]

    def derivatives(eta: Floats) -> tuple[Floats, Floats]:
        each = slopes(eta)
        score = counts @ each
        information = (each.T * counts) @ each + np.diag(score * np.tanh(eta / 2))
        return z.T @ score, z.T @ information @ z

    pooled = counts.reshape(2, -1).sum(axis=0)
    start = np.append(logit(1 - np.cumsum(pooled)[:-1] / pooled.sum()), 0)
    fit = newton(z, lambda eta: -xlogy(counts, cells(eta)).sum(), derivatives, 1e-9, start, 1e-12)
    if abs(fit.coefficients[-1]) > SEPARATED:
        return float(fit.coefficients[-1]), np.zeros((2, shares.shape[1] - 1))
    by_cell = slopes(z @ fit.coefficients) @ z @ solve(fit.information, np.eye(cuts + 1)[-1])
    by_level = [np.interp(np.arange(shares.shape[1]), used, a) for a in by_cell.reshape(2, -1)]
    return float(fit.coefficients[-1]), sizes[:, None] * np.diff(by_level)
