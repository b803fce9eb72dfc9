"""The coefficients that a study must not fit, since they would describe a few patients."""

import numpy as np

from trialbridge.core import Bools, Floats, Ints
from trialbridge.data.disclosure import is_small
from trialbridge.data.studies import Encoding, Study


def withheld_columns(study: Study, encoding: Encoding, min_cell: int) -> Bools:
    """Two rows by terms: the slopes, and the interactions, that would fit a few patients exactly.

    `study` holds the patients with an outcome.
    """
    owner = encoding.owner
    withheld = np.zeros((2, len(owner)), dtype=bool)
    for j, covariate in enumerate(encoding.covariates):
        seen = ~np.isnan(study.x[:, j])
        values, arm = study.x[seen, j], study.arm[seen]
        terms = np.flatnonzero(owner == j)
        if covariate.levels is not None:
            factors = [(terms, values.astype(int))]
        else:
            factors = [
                (terms[[k]], unusual.astype(int))
                for k, column in enumerate(covariate.columns(values).T)
                if (unusual := _unusual(column)) is not None
            ]
        for own, codes in factors:
            levels = len(own) + 1
            counts = np.bincount(arm * levels + codes, None, len(study.arms) * levels)
            if not is_small(counts := counts.reshape(-1, levels), min_cell).any():
                continue
            withheld[0, own] = _merged(counts.sum(axis=0, keepdims=True), min_cell)
            withheld[1, own] = withheld[0, own] | _merged(counts, min_cell)
    return withheld


def _unusual(values: Floats) -> Bools | None:
    """If half the patients or more share one value, the others are in effect a category."""
    middles = np.sort(values)[[(len(values) - 1) // 2, len(values) // 2]] if len(values) else ()
    return next(
        (values != m for m in middles if 2 * np.count_nonzero(values == m) >= len(values)), None
    )


def _merged(counts: Ints, min_cell: int) -> Bools:
    """Which levels must join the first for no cell of `counts` (groups by levels) to be small."""
    joins = np.count_nonzero(is_small(counts, min_cell), axis=0) > 0
    joins[0] = True
    for level in np.argsort(counts.sum(axis=0), kind="stable"):
        if counts[:, level].any() and is_small(counts[:, joins].sum(axis=1), min_cell).any():
            joins[level] = True
    return joins[1:]
