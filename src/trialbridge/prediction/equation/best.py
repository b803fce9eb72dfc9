"""Each treatment's chance of being the best, without random draws. `best.js` repeats this."""

import numpy as np

from trialbridge.core.arrays import Floats

# A lead of this many standard deviations settles a comparison.
CERTAIN = 6.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
CONSTANTS = {"certain": CERTAIN, "nodes": _NODES.tolist(), "weights": _WEIGHTS.tolist()}


def chances_of_highest(means: Floats, covariance: Floats) -> Floats:
    """Treatments by patients, for normal values. `covariance` also has the patients last."""
    chances = np.zeros_like(means)
    for t in range(len(means)):
        rest = np.delete(np.arange(len(means)), t)
        shared = covariance[t, rest]
        of_leads = covariance[np.ix_(rest, rest)] + covariance[t, t] - shared - shared[:, None]
        sds = np.sqrt(np.maximum(np.diagonal(of_leads).T, 1e-300))
        leads = (means[t] - means[rest]) / sds
        contends = leads.min(axis=0) > -CERTAIN
        correlation = of_leads / sds / sds[:, None]
        chances[t, contends] = _all_positive(leads[:, contends], correlation[..., contends])
    return chances / chances.sum(axis=0)


def _all_positive(means: Floats, covariance: Floats) -> Floats:
    """For normal values with unit variances. It is exact for one or two.

    Any others are conditioned on in turn, the least sure first, and the rest are taken to be normal
    still (Mendell and Elston, Biometrics 1974;30:41).
    """
    from scipy.special import ndtr  # Slow to import, and many models need no ranking.

    if len(means) == 1:
        return np.asarray(ndtr(means[0]))
    chance = np.ones(means.shape[1])
    if len(means) > 2:
        order, patients = np.argsort(means, axis=0, kind="stable"), np.arange(len(chance))
        means, covariance = means[order, patients], covariance[order[:, None], order, patients]
    while len(means) > 2:
        sd = np.sqrt(np.maximum(covariance[0, 0], 1e-12))
        z, slopes = np.clip(means[0] / sd, -CERTAIN, CERTAIN), covariance[0, 1:] / sd
        own = ndtr(z)
        shift = np.exp(-z * z / 2) / np.sqrt(2 * np.pi) / own
        chance *= own
        means = means[1:] + slopes * shift
        covariance = covariance[1:, 1:] - slopes[:, None] * (slopes * shift * (shift + z))
    sds = np.sqrt(np.maximum(np.diagonal(covariance).T, 1e-12))
    h, k = np.clip(means / sds, -CERTAIN, CERTAIN)
    # Sheppard's integral for two, over the angle whose sine is their correlation.
    widest = np.arcsin(np.clip(covariance[0, 1] / sds[0] / sds[1], -1, 1))
    sines = np.sin(np.outer((_NODES + 1) / 2, widest))
    heights = np.exp((h * k * sines - (h * h + k * k) / 2) / (1 - sines * sines))
    both = ndtr(h) * ndtr(k) + widest * (_WEIGHTS @ heights) / (4 * np.pi)
    return np.asarray(chance * np.maximum(both, 0))
