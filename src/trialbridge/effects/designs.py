"""The columns of the learners that model selection and outcomes: trial rows, then target rows."""

from collections.abc import Sequence

import numpy as np

from trialbridge.core.arrays import Floats, Ints
from trialbridge.core.errors import FitError
from trialbridge.effects.comparison import Comparison
from trialbridge.learners.glm import with_intercept
from trialbridge.learners.splines import KNOT_QUANTILES, curvature_columns

MOST_INTERACTIONS = 300


def main_terms(comparison: Comparison) -> Floats:
    return np.asfortranarray(with_intercept(np.vstack([comparison.x, comparison.target])))


def two_way(comparison: Comparison, most: float) -> Floats:
    """Main terms and their products across covariates, unless that makes over `most` columns."""
    z = comparison.once(main_terms)
    first, second = np.nonzero(comparison.owner[:, None] < comparison.owner)
    if len(first) > MOST_INTERACTIONS or z.shape[1] + len(first) > most:
        raise FitError("it has too many terms")
    columns = np.empty((z.shape[1] + len(first), len(z)))
    columns[: z.shape[1]] = z.T
    for product, i, j in zip(columns[z.shape[1] :], first + 1, second + 1, strict=True):
        np.multiply(z[:, i], z[:, j], out=product)
    return columns.T


def curves(
    comparison: Comparison, knots_from: slice, quantiles: Sequence[float] = KNOT_QUANTILES
) -> list[Floats]:
    """Each continuous covariate's curvature, unless the plan already gave it a spline."""
    z = comparison.once(main_terms)[:, 1:]
    columns = np.flatnonzero(comparison.lines)
    blocks = [curvature_columns(z[:, j], z[knots_from, j], quantiles) for j in columns]
    return [block for block in blocks if block.size]


def products(comparison: Comparison, pairs: Ints) -> Floats:
    lines = comparison.once(main_terms)[:, 1:]
    return lines[:, pairs[:, 0]] * lines[:, pairs[:, 1]]


def flexible(comparison: Comparison, pairs: Ints) -> tuple[Floats, Ints]:
    """The intercept, lines, curves and the products of `pairs` of columns; and each one's group.

    The intercept is in group 0 and the lines in 1. Each covariate's curve and each product has a
    group of its own, so that a learnt penalty cannot drown one in the noise of the rest.
    """
    main, bends = comparison.once(main_terms), curves(comparison, slice(len(comparison.x)))
    sizes = [1, main.shape[1] - 1, *(block.shape[1] for block in bends), *[1] * len(pairs)]
    return np.hstack([main, *bends, products(comparison, pairs)]), np.repeat(
        np.arange(len(sizes)), sizes
    )
