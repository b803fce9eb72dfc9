"""The one sandwich variance, for every estimator that has influence values."""

import numpy as np

from trialbridge.core import Floats, Ints


def sandwich(influence: Floats, cluster: Ints | None = None, stratum: Ints | None = None) -> Floats:
    """The covariance of estimates whose errors are, to first order, the columns' sums.

    `influence` has a row for each person. With zᵢ the total of cluster i, the covariance is Σ zᵢzᵢᵀ
    (Liang and Zeger, Biometrika 1986;73:13). Without `cluster`, each person is one.

    `stratum` has each cluster's, in a survey. A stratum of n clusters then adds
    n/(n − 1) Σ (zᵢ − z̄)(zᵢ − z̄)ᵀ (Binder, Int Stat Rev 1983;51:279). A lone cluster is measured
    from the overall mean, as under `survey.lonely.psu = "adjust"` in R.
    """
    totals = influence
    if cluster is not None:
        totals = _totals(influence, cluster, 0 if stratum is None else len(stratum))
    if stratum is not None:
        sizes = np.bincount(stratum)
        centres = _totals(totals, stratum, len(sizes)) / np.maximum(sizes, 1)[:, None]
        centres[sizes == 1] = 0
        scale = np.sqrt(sizes / np.maximum(sizes - 1, 1))
        totals = (totals - centres[stratum]) * scale[stratum, None]
    return totals.T @ totals


def _totals(values: Floats, group: Ints, groups: int) -> Floats:
    return np.column_stack([np.bincount(group, column, groups) for column in values.T])
