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
        totals = totals_by(influence, cluster, 0 if stratum is None else len(stratum))
    if stratum is not None:
        sizes = np.bincount(stratum)
        centres = totals_by(totals, stratum, len(sizes)) / np.maximum(sizes, 1)[:, None]
        centres[sizes == 1] = 0
        scale = np.sqrt(sizes / np.maximum(sizes - 1, 1))
        totals = (totals - centres[stratum]) * scale[stratum, None]
    return totals.T @ totals


def totals_by(values: Floats, group: Ints, groups: int = 0) -> Floats:
    return np.column_stack([np.bincount(group, column, groups) for column in values.T])


def cluster_shares(shares: Floats, cluster: Ints | None) -> Floats:
    """For each person, the sum of `shares` over their cluster."""
    return shares if cluster is None else totals_by(shares[:, None], cluster, 0)[cluster, 0]


def intracluster_correlation(y: Floats, arm: Ints, cluster: Ints) -> float:
    """By analysis of variance, with clusters nested in arms (Donner and Klar, 2000)."""
    cluster, arm = (np.unique(labels, return_inverse=True)[1] for labels in (cluster, arm))
    sizes, of_arms = np.bincount(cluster), np.bincount(arm)
    means, df = (np.bincount(cluster, y) / sizes)[cluster], len(sizes) - len(of_arms)
    if df < 1 or len(sizes) == len(y):
        return 0.0
    within = np.sum((y - means) ** 2) / (len(y) - len(sizes))
    between = np.sum((means - (np.bincount(arm, y) / of_arms)[arm]) ** 2) / df
    typical = (len(y) - np.sum(sizes[cluster] / of_arms[arm])) / df
    excess = max(between - within, 0) / typical
    return float(excess / (excess + within)) if excess else 0.0


def cluster_variances(shares: Floats, cluster: Ints, correlation: float) -> Floats:
    """Clusters by columns: each one's part in the variance of Σ shares·y, if y has variance 1."""
    together = totals_by(shares, cluster, 0) ** 2
    return (1 - correlation) * totals_by(shares**2, cluster, 0) + correlation * together


def cluster_df(shares: Floats, cluster: Ints, correlation: float) -> float:
    """For a difference of arms' means, whose weights are the columns of `shares`.

    Bell and McCaffrey's (Surv Methodol 2002;28:169), under this correlation: tr(M)²/tr(M²),
    where M is the covariance of the clusters' inflated residuals. Its form gives both in one pass.
    """
    trace = square = 0.0
    parts = cluster_variances(shares, cluster, correlation).T
    for s, q in zip(totals_by(shares, cluster, 0).T, parts, strict=True):
        s, v = s[s > 0], q[s > 0] / s[s > 0] ** 2
        a, u = s**2 / np.maximum(1 - s, 1e-9), q.sum() / 2 - s * v
        trace += a @ (v + 2 * u)
        square += a**2 @ (v**2 + 4 * v * u) + 2 * a.sum() * (a @ u**2) + 2 * (a @ u) ** 2
    return max(float(trace**2 / square), 1.0) if square > 0 else 1.0
