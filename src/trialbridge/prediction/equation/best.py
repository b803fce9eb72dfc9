"""Each treatment's chance of being the best, without random draws. `best.js` repeats this."""

import numpy as np

from trialbridge.core.arrays import Floats

# A lead of this many standard deviations settles a comparison.
CERTAIN = 6.0
# Among four or more, whose chances are approximate, a treatment this far behind another has none.
HOPELESS = 4.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
CONSTANTS = {
    "certain": CERTAIN,
    "hopeless": HOPELESS,
    "nodes": _NODES.tolist(),
    "weights": _WEIGHTS.tolist(),
}
# Treatments times patients in a batch.
BATCH = 5000


def chances_of_highest(means: Floats, covariance: Floats) -> Floats:
    """Treatments by patients, for normal values. `covariance` also has the patients last."""
    step = max(BATCH // len(means), 1)
    chances = np.zeros_like(means)
    for start in range(0, means.shape[1], step):
        own = np.s_[..., start : start + step]
        chances[own] = _of_batch(means[own], np.ascontiguousarray(covariance[own]))
    return chances / chances.sum(axis=0)


def _of_batch(means: Floats, covariance: Floats) -> Floats:
    """The chance that all a treatment's leads are positive. It is exact for one or two.

    Any others are conditioned on in turn, the least sure first, and the rest are taken to be normal
    still (Mendell and Elston, Biometrics 1974;30:41).
    """
    from scipy.special import ndtr  # Slow to import, and many models need no ranking.

    (arms, n), variances = means.shape, np.diagonal(covariance).T
    sds = np.sqrt(np.maximum(variances + variances[:, None] - 2 * covariance, 1e-300))
    leads = (means[:, None] - means) / sds
    leads[range(arms), range(arms)] = np.inf
    contends = leads.min(axis=1) > -(HOPELESS if arms > 3 else CERTAIN)
    t, patient = np.nonzero(contends)
    rivals = np.argsort(leads[t, :, patient], kind="stable")[:, :-1].T.copy()
    # From here on, arrays are rivals by contenders, and what has been conditioned on is left be.
    in_row = rivals * n + patient
    at = t * arms * n + in_row
    sd, shared = sds.take(at), covariance.take(at)
    lead, apart = leads.take(at) * sd, variances[t, patient] - shared
    slopes, lost = np.empty((arms - 1, *at.shape)), np.empty(at.shape)

    def covariances(j: int, given: int) -> Floats:
        """Of lead j with itself and the later ones, given that the first few are positive."""
        row = covariance.take(rivals[j] * (arms * n) + in_row[j:])
        row -= shared[j:]
        row += apart[j]
        if given:
            row -= np.einsum("kn,kin->in", lost[:given] * slopes[:given, j], slopes[:given, j:])
        row[0] = np.maximum(row[0], 1e-12 * sd[j] ** 2)
        return row

    chances, chance, last = np.zeros_like(means), np.ones(len(t)), arms - 3
    if arms == 2:
        chances[contends] = ndtr(lead[0] / sd[0])
        return chances
    for j in range(last):
        row = covariances(j, j)
        spread = np.sqrt(row[0])
        z = np.minimum(np.maximum(lead[j] / spread, -CERTAIN), CERTAIN)
        own = ndtr(z)
        shift = np.exp(-z * z / 2) / np.sqrt(2 * np.pi) / own
        chance *= own
        lost[j] = shift * (shift + z)
        lead[j:] += shift * np.divide(row, spread, out=slopes[j, j:])
    (first, between), (second,) = covariances(last, last), covariances(last + 1, last)
    spread = np.sqrt([first, second])
    chances[contends] = chance * _both_positive(lead[last:] / spread, between / spread.prod(axis=0))
    return chances


def _both_positive(means: Floats, correlation: Floats) -> Floats:
    """Sheppard's integral, over the angle whose sine is the correlation."""
    from scipy.special import ndtr

    h, k = np.clip(means, -CERTAIN, CERTAIN)
    widest = np.arcsin(np.clip(correlation, -1, 1))
    sines = np.sin(np.outer((_NODES + 1) / 2, widest))
    heights = np.exp((h * k * sines - (h * h + k * k) / 2) / (1 - sines * sines))
    both = ndtr(h) * ndtr(k) + widest * (_WEIGHTS @ heights) / (4 * np.pi)
    return np.asarray(np.maximum(both, 0))
