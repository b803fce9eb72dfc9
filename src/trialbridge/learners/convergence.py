"""Diagnostics for Markov chains, as in Gelman et al., Bayesian Data Analysis, 3rd ed., ch. 11.

Both take draws shaped (chains, draws) or (chains, draws, parameters), with at least four draws a
chain, and give one value a parameter. One chain will do, since each is split in half.
"""

import numpy as np

from trialbridge.core import Floats

HIGH_RHAT, FEWEST_DRAWS = 1.05, 100
"""A chain with a higher R-hat, or with fewer effective draws, has not mixed."""


def split_rhat(draws: Floats) -> Floats:
    """√(var⁺ / W): near 1 when the halves of all chains agree, and 1 for a constant."""
    within, total = _variances(_halves(draws))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(np.where(total > 0, total / within, 1.0))


def effective_draws(draws: Floats) -> Floats:
    """The number of independent draws that would estimate the mean as well: N / (1 + 2 Σ ρₜ).

    The sum runs over Geyer's initial monotone sequence. A constant counts all its draws.
    """
    halves = _halves(draws)
    chains, length = halves.shape[:2]
    within, total = _variances(halves)
    spectrum = np.fft.rfft(halves - halves.mean(axis=1, keepdims=True), 2 * length, axis=1)
    power = (np.abs(spectrum) ** 2).mean(axis=0)
    autocovariance = np.fft.irfft(power, axis=0)[: length - length % 2] / length
    rho = 1 - (within - autocovariance) / np.where(total > 0, total, 1.0)
    rho[0] = 1
    pairs = np.minimum.accumulate(np.maximum(rho[::2] + rho[1::2], 0), axis=0)
    size = chains * length
    # Antithetic chains can drive the sum to zero; the floor is Stan's.
    time = np.maximum(2 * pairs.sum(axis=0) - 1, 1 / np.log10(size))
    return size / np.where(total > 0, time, 1.0)


def _halves(draws: Floats) -> Floats:
    half = draws.shape[1] // 2
    if half < 2:
        raise ValueError("a chain needs at least four draws")
    # From the first draw, so that a constant has a variance of exactly zero.
    return np.concatenate([draws[:, :half], draws[:, -half:]]) - draws[0, 0]


def _variances(chains: Floats) -> tuple[Floats, Floats]:
    """W, the variance within chains, and var⁺ = W (n − 1)/n + B/n."""
    length = chains.shape[1]
    within = chains.var(axis=1, ddof=1).mean(axis=0)
    return within, within * (length - 1) / length + chains.mean(axis=1).var(axis=0, ddof=1)
