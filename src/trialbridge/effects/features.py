"""The columns on which trials and target are compared.

Features are the encoding's terms, plus the reference level of a covariate with three or more.
With every level present, no balance table, tree or penalty depends on how levels are named.
"""

import numpy as np

from trialbridge.core import Floats, Ints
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
