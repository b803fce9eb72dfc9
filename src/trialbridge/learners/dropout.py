"""Each patient's chance of having an outcome, given the covariates, within one arm."""

import numpy as np

from trialbridge.core import Bools, Floats, Ints
from trialbridge.learners.glm import BINOMIAL, QUASI_POISSON, Family
from trialbridge.learners.smoother import learnt_penalty
from trialbridge.learners.splines import curvature_columns

LEAST_CHANCE = 0.02
"""No patient stands in for more than 50."""
MOST_PRODUCTS = 45


def flexible_columns(x: Floats, *, products: bool = True) -> tuple[Floats, Ints]:
    """An intercept, standardised lines, their curves and two-way products, in groups 0 to 3."""
    x = x[:, np.ptp(x, axis=0) > 0]
    lines = (x - x.mean(axis=0)) / x.std(axis=0)
    curves = np.hstack([lines[:, :0], *(curvature_columns(line, line) for line in lines.T)])
    first, second = np.triu_indices(lines.shape[1], 1)
    wanted = products and len(first) <= MOST_PRODUCTS
    pairs = lines[:, first] * lines[:, second] if wanted else lines[:, :0]
    blocks = [np.ones((len(x), 1)), lines, curves, pairs]
    return np.hstack(blocks), np.repeat(np.arange(4), [block.shape[1] for block in blocks])


def chance_observed(x: Floats, observed: Bools) -> Floats:
    """A logistic regression on `flexible_columns`, each group under a learnt ridge penalty."""
    if observed.all():
        return np.ones(len(x))
    z, group = flexible_columns(x)
    chance = _expected(z, group, observed.astype(float), BINOMIAL, slice(None))
    return np.maximum(chance, LEAST_CHANCE)


def relative_exposure(x: Floats, exposure: Floats) -> Floats:
    """Each patient's exposure, over its mean among such patients who have any.

    A rate under these weights is that of patients who were all followed alike.
    """
    seen = exposure > 0
    if not np.ptp(exposure[seen]):
        return seen.astype(float)
    z, group = flexible_columns(x)
    relative = exposure / exposure[seen].mean()
    return relative / np.maximum(_expected(z, group, relative, QUASI_POISSON, seen), LEAST_CHANCE)


def _expected(z: Floats, group: Ints, y: Floats, family: Family, rows: slice | Bools) -> Floats:
    penalty = learnt_penalty(z[rows], y[rows], family, np.where(group > 0, 0.1, 1e-6), group)
    return family.mean(z @ family.fit(z[rows], y[rows], penalty=penalty).coefficients)
