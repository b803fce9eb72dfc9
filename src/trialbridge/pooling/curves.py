"""One arm's survival curve, pooled over trials that may end at different times."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, ndtri

from trialbridge.core import Floats, Ints
from trialbridge.pooling.effect import posterior
from trialbridge.pooling.estimates import Curve


@dataclass(frozen=True)
class PooledCurve:
    """At the end of each interval that some trial reaches."""

    survival: Floats
    variances: Floats
    size: float = np.inf
    """The effective number of patients."""

    def band(self, level: float) -> tuple[Floats, Floats]:
        """Pointwise, on the log cumulative hazard. At 0 or 1 it is Clopper and Pearson's."""
        s, tail = self.survival, (1 - level) / 2
        spread = np.sqrt(self.variances) / np.maximum(entr(s), 1e-300)
        power = np.exp(np.minimum(-ndtri(tail) * spread, 50))
        edge = tail ** (1 / self.size)
        low = np.where(s < 1, s**power, edge)
        # A curve never rises, so a later lower limit also bounds the earlier points.
        low = np.maximum.accumulate(low[::-1])[::-1]
        return low, np.where(s > 0, s ** (1 / power), 1 - edge)


def pool_curves(
    curves: Sequence[Curve], weights: Floats, c: Floats, setting_sd: float, target_size: float
) -> PooledCurve:
    """The trials' weighted mean. Once one has ended, the rest carry the curve on by their ratios.

    `c` has each arm's inverse effective size. `setting_sd` is the scale of the prior on how far
    the trials' log cumulative hazards differ; as for a mean, that spread joins the variance.
    """
    reach = np.array([len(curve.survival) for curve in curves])
    table = np.zeros((3, len(curves), reach.max() + 1))
    table[0, :, 0] = 1
    for i, one in enumerate(curves):
        table[:, i, 1 : reach[i] + 1] = one.survival, one.variances, one.target_sds
    shares = weights[:, None] * (reach[:, None] > np.arange(reach.max()))
    shares /= shares.sum(axis=0)

    def at(times: slice) -> tuple[Floats, Floats]:
        """Over the trials that reach each interval's end: the mean, and its relative variance."""
        survival, variances, sds = table[:, :, times]
        mean = np.maximum(np.sum(shares * survival, axis=0), 1e-100)
        variance = np.sum(shares**2 * variances, 0) + np.sum(shares * sds, 0) ** 2 / target_size
        return mean, variance / mean**2

    (before, earlier), (after, later) = at(slice(-1)), at(slice(1, None))
    survival = np.cumprod(np.minimum(after / before, 1), dtype=float).round(14)
    # Where the trials stay the same, these sums telescope.
    carried = np.cumsum(np.r_[0, later[:-1]] - earlier)
    variances = survival**2 * np.maximum(later + carried, 0)
    tau2 = _between_trials(table, reach, np.r_[1, survival], c, setting_sd)
    variances += entr(survival) ** 2 * tau2 * np.sum(shares**2, axis=0)
    return PooledCurve(survival, variances, float(1 / (weights**2 @ c)) * weights.sum() ** 2)


def _between_trials(table: Floats, reach: Ints, pooled: Floats, c: Floats, scale: float) -> float:
    """τ² of the log cumulative hazard, from the point where survival is nearest to 0.4."""
    middle = int(np.argmin(np.abs(pooled - 0.4)))
    at = np.minimum(reach, middle)
    own, variances = table[:2, np.arange(len(at)), at]
    mean = pooled[at]
    if (usable := (mean > 0) & (mean < 1)).sum() < 2:
        return 0.0
    own, variances, mean, c = (part[usable] for part in (own, variances, mean, c))
    binomial = c * mean * (1 - mean) / entr(mean) ** 2
    v = np.maximum(variances / entr(mean) ** 2, binomial / 100)
    spread = posterior((own - mean) / entr(mean), v, binomial, v + np.inf, 0 * v + scale)
    return spread.evident_tau2
