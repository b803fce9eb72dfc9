"""The columns on which trials and target are compared.

They are the encoding's terms, plus the reference level of any covariate with three levels or more.
With every level present, no balance table, tree or penalty depends on how levels are named.
"""

import numpy as np

from trialbridge.core.arrays import Floats, Ints
from trialbridge.data.studies import Covariate, Encoding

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
    return np.repeat(np.arange(len(sizes)), sizes)


def from_terms(terms: Floats, encoding: Encoding) -> Floats:
    """Features from rows of the encoding's terms, or from their means."""
    owner, blocks = encoding.owner, []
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
