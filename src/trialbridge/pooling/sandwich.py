"""The sampling error of a target's weighted means."""

import numpy as np

from trialbridge.core.arrays import Floats, Ints
from trialbridge.data.studies import Population


def covariance_of_mean(values: Floats, population: Population) -> Floats:
    """The Taylor-linearised covariance of the weighted means of `values` (rows by k).

    With zₕc the total of w(x - x̄)/Σw in cluster c of stratum h, which has nₕ clusters,
    V = Σₕ nₕ/(nₕ - 1) Σ_c (zₕc - z̄ₕ)(zₕc - z̄ₕ)ᵀ. A stratum with one cluster adds zₕc zₕcᵀ: it is
    measured from the overall mean, as under `survey.lonely.psu = "adjust"` in R.
    """
    shares = population.weights / population.weights.sum()
    z = values - shares @ values
    z *= shares[:, None]
    design = population.design
    if design is None:
        return z.T @ z * (len(z) / max(len(z) - 1, 1))
    totals = _totals(z, design.cluster, len(design.stratum))
    clusters = np.bincount(design.stratum)
    centres = _totals(totals, design.stratum, len(clusters)) / np.maximum(clusters, 1)[:, None]
    centres[clusters == 1] = 0
    totals -= centres[design.stratum]
    totals *= np.sqrt(clusters / np.maximum(clusters - 1, 1))[design.stratum, None]
    return totals.T @ totals


def _totals(values: Floats, group: Ints, groups: int) -> Floats:
    return np.column_stack([np.bincount(group, column, groups) for column in values.T])
