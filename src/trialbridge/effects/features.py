"""The columns on which trials and target are compared, and those that learners build from them.

Features are the encoding's terms, plus the reference level of a covariate with three or more.
With every level present, no balance table, tree or penalty depends on how levels are named.
"""

from dataclasses import dataclass

import numpy as np

from trialbridge.core import Bools, FitError, Floats, Ints
from trialbridge.data.studies import Covariate, Encoding
from trialbridge.learners.glm import Family

GOOD_BALANCE = 0.1
"""The largest standardised mean difference that passes without remark."""


def _has_reference(covariate: Covariate) -> bool:
    return len(covariate.levels or ()) > 2


def feature_names(encoding: Encoding) -> list[str]:
    return [
        name
        for c in encoding.covariates
        for name in [f"{c.name}={level}" for level in (c.levels or [])[: _has_reference(c)]]
        + c.terms
    ]


def feature_owners(encoding: Encoding) -> Ints:
    """Each feature's covariate, by position."""
    sizes = [len(c.terms) + _has_reference(c) for c in encoding.covariates]
    return np.repeat(np.arange(len(sizes)), np.array(sizes, int))


def from_terms(terms: Floats, encoding: Encoding) -> Floats:
    """Features from rows of the encoding's terms, or from their means."""
    owner, blocks = encoding.owner, [terms[:, :0]]
    for j, covariate in enumerate(encoding.covariates):
        block = terms[:, owner == j]
        if _has_reference(covariate):
            blocks.append(1 - block.sum(axis=1, keepdims=True))
        blocks.append(block)
    return np.hstack(blocks)


def features(x: Floats, encoding: Encoding) -> Floats:
    return from_terms(encoding.design(x), encoding)


def moments(x: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Weighted means and covariance, with the weights' sum as divisor."""
    shares = weights / weights.sum()
    # Measured from one row, a constant column has a variance of exactly zero.
    shifted = x - x[0]
    means = shares @ shifted
    shifted -= means
    return means + x[0], (shifted.T * shares) @ shifted


def effective_size(weights: Floats) -> float:
    """How many equally weighted people would estimate a mean as precisely: (Σw)²/Σw².

    This is the effective sample size, or ESS (Kish, Survey Sampling, 1965, section 11.7).
    """
    return float(weights.sum() ** 2 / (weights @ weights))


MOST_INTERACTIONS = 300
ARM_CODES = np.array([-0.5, 0.5])


@dataclass(frozen=True)
class ArmDesign:
    """The columns Z = [F, a·F[:, :modifiers]], where a = ∓½ is the arm and F has an intercept."""

    z: Floats
    rows: Floats
    """F at the rows over which predictions are averaged."""
    modifiers: int

    def predict(self, coefficients: Floats) -> Floats:
        """The linear predictor at `rows`, under each arm."""
        shared = self.rows.shape[1]
        by_arm = np.repeat(coefficients[:shared, None], 2, axis=1)
        by_arm[: self.modifiers] += coefficients[shared:, None] * ARM_CODES
        return self.rows @ by_arm

    def gradient(self, weights: Floats, codes: Floats = ARM_CODES) -> Floats:
        """Of each column's weighted sum of `predict` under its arm, in the coefficients."""
        sums = self.rows.T @ weights
        return np.vstack([sums, sums[: self.modifiers] * codes])

    def penalty(self, family: Family, slight: float) -> Floats:
        intercepts, *others = family.ridges(slight)
        penalty = np.repeat(others, [self.rows.shape[1], self.modifiers])
        penalty[[0, self.rows.shape[1]]] = intercepts
        return penalty


def arm_design(trial: Floats, rows: Floats, treated: Bools, modifiers: int) -> ArmDesign:
    interactions = trial[:, :modifiers] * (treated - 0.5)[:, None]
    return ArmDesign(np.hstack([trial, interactions]), rows, modifiers)


def two_way(z: Floats, owner: Ints, most: float) -> Floats:
    """Main terms and their products across covariates, unless that makes over `most` columns."""
    first, second = np.nonzero(owner[:, None] < owner)
    if len(first) > MOST_INTERACTIONS or z.shape[1] + len(first) > most:
        raise FitError("it has too many terms")
    columns = np.empty((z.shape[1] + len(first), len(z)))
    columns[: z.shape[1]] = z.T
    for product, i, j in zip(columns[z.shape[1] :], first + 1, second + 1, strict=True):
        np.multiply(z[:, i], z[:, j], out=product)
    return columns.T
