"""The Bayesian LASSO, by Gibbs sampling on sufficient statistics.

With the unpenalised coefficients integrated out, the data say of the penalised ones

    p(y | γ, σ) ∝ σ^-df exp(-[rss + (γ - γ̂)ᵀG(γ - γ̂)] / 2σ²),

so an iteration costs the same for any number of patients. The priors are γᵢ ~ Laplace(0, b),
written as γᵢ ~ N(0, ωᵢ) with exponential ωᵢ, a flat one on σ, and a `Hyperprior` on b.
"""

from dataclasses import dataclass

import numpy as np

from trialbridge.core import Floats
from trialbridge.core.jit import inlined, jit, summing

BURN_IN = 50
# The conditional covariance costs more than the rest of an iteration, and changes slowly.
COVARIANCE_EVERY = 4


@dataclass(frozen=True)
class Hyperprior:
    """p(b) ∝ b^-(shape + 1) exp(-rate / b), for b < bound."""

    shape: float
    rate: float
    bound: float


UNIFORM = Hyperprior(shape=-1.0, rate=0.0, bound=5.0)
"""b ~ U(0, 5), as in Seo et al."""
GAMMA = Hyperprior(shape=1.0, rate=0.1, bound=np.inf)
"""1/b ~ Gamma(1, 0.1), which keeps b away from zero."""


@dataclass(frozen=True)
class LassoPosterior:
    mean: Floats
    covariance: Floats
    residual_variance: float
    draws: Floats
    """Chains by iterations by (each γ, then log b)."""


def bayesian_lasso(
    estimate: Floats,
    gram: Floats,
    rss: float | None,
    df: int,
    rng: np.random.Generator,
    *,
    prior: Hyperprior = UNIFORM,
    chains: int = 4,
    draws: int = 1000,
) -> LassoPosterior:
    """`estimate` is γ̂, `gram` is G and `df` is the patients less the unpenalised coefficients.

    `rss=None` fixes σ at 1, for a likelihood that is itself a normal approximation. The moments
    average those of γ given ω and σ, which is more precise than averaging the draws.
    """
    size = len(estimate)
    trace, means = np.empty((chains, draws, size + 1)), np.empty((chains, draws, size))
    within, variance = np.zeros((chains, size, size)), 0.0
    data = (np.array(estimate), np.array(gram, order="C"), -1.0 if rss is None else rss, df)
    for chain in range(chains):
        start = 0.1 / 4.0 ** ((chain + 1) // 2 * (-1) ** chain)  # Spread out, for R-hat.
        hyperprior = (prior.shape, prior.rate, prior.bound, min(start, prior.bound / 2))
        filled = trace[chain], means[chain], within[chain]
        room = np.empty((3, size)), np.zeros((2, size, size))
        variance += _chain(*data, *hyperprior, rng, *filled, *room)
    mean = means.mean(axis=(0, 1))
    deviations = (means - mean).reshape(-1, size)
    covariance = within.mean(axis=0) + deviations.T @ deviations / len(deviations)
    return LassoPosterior(mean, covariance, variance / chains, trace)


@jit()
def _chain(
    estimate: Floats,
    gram: Floats,
    rss: float,
    df: int,
    shape: float,
    rate: float,
    bound: float,
    b: float,
    rng: np.random.Generator,
    trace: Floats,
    means: Floats,
    within: Floats,
    lines: Floats,
    squares: Floats,
) -> float:
    """Fill `trace`, the conditional `means` and the mean conditional covariance; return E(σ²)."""
    size, draws = len(estimate), len(trace)
    moment, gamma, mean, factor, inverse = lines[0], lines[1], lines[2], squares[0], squares[1]
    at_zero = 0.0
    for i in range(size):
        moment[i] = _dot(gram[i], estimate, size)
        at_zero += moment[i] * estimate[i]
        gamma[i] = b
    variance, total = (rss / df if rss >= 0 else 1.0), 0.0
    share = 1 / ((draws + COVARIANCE_EVERY - 1) // COVARIANCE_EVERY)

    for step in range(-BURN_IN, draws):
        # γ | ω, σ has precision LLᵀ = G/σ² + diag(1/ω).
        for i in range(size):
            for j in range(i):
                entry = gram[i, j] / variance - _dot(factor[i], factor[j], j)
                factor[i, j] = entry * factor[j, j]
            pivot = gram[i, i] / variance + 1 / _mixing_variance(gamma[i], b, rng)
            factor[i, i] = 1 / np.sqrt(pivot - _dot(factor[i], factor[i], i))  # Kept inverted.
            mean[i] = (moment[i] / variance - _dot(factor[i], mean, i)) * factor[i, i]
            gamma[i] = mean[i] + rng.standard_normal()
        for i in range(size - 1, -1, -1):
            mean[i] *= factor[i, i]
            gamma[i] *= factor[i, i]
            for j in range(i):
                mean[j] -= factor[i, j] * mean[i]
                gamma[j] -= factor[i, j] * gamma[i]
        if step >= 0 and step % COVARIANCE_EVERY == 0:
            _add_inverse(factor, inverse, share, within)

        quadratic, linear, absolute = 0.0, _dot(gamma, moment, size), 0.0
        for i in range(size):
            quadratic += gamma[i] * _dot(gram[i], gamma, size)
            absolute += abs(gamma[i])
        if rss >= 0:
            residual = rss + at_zero - 2 * linear + quadratic
            variance = residual / (2 * rng.standard_gamma((df - 1) / 2))
        b = _laplace_scale(b, size + shape, absolute + rate, bound, rng)

        # Near zero, b and γ hold each other still. Stretching both at once frees them (Yu and
        # Meng's interweaving); the likelihood proposes the stretch and the prior accepts it.
        stretch = linear / quadratic + rng.standard_normal() * np.sqrt(variance / quadratic)
        threshold = -rng.standard_exponential()
        allowed = 0 < stretch * b < bound
        if not allowed or rate * (1 - 1 / stretch) / b - (shape + 1) * np.log(stretch) < threshold:
            stretch = 1.0
        b *= stretch
        for i in range(size):
            gamma[i] *= stretch

        if step >= 0:
            total += variance
            trace[step, size] = np.log(b)
            for i in range(size):
                trace[step, i], means[step, i] = gamma[i], mean[i]
    return total / draws


@summing
def _dot(left: Floats, right: Floats, length: int) -> float:
    total = 0.0
    for k in range(length):
        total += left[k] * right[k]
    return total


@inlined
def _mixing_variance(gamma: float, b: float, rng: np.random.Generator) -> float:
    """ω | γ, b: the reciprocal of an inverse Gaussian, in a form that is stable as γ nears 0."""
    centre, spread = abs(gamma) * b, (rng.standard_normal() * b) ** 2 / 2
    root = centre + spread + np.sqrt(spread * (spread + 2 * centre))
    return root if rng.random() * (root + centre) < root else centre * centre / root


@inlined
def _laplace_scale(
    b: float, shape: float, rate: float, bound: float, rng: np.random.Generator
) -> float:
    """b | γ: inverse gamma, cut off at `bound`."""
    if shape > 0:
        proposed = rate / rng.standard_gamma(shape)
        return proposed if proposed < bound else b
    # With a single γ the density, exp(-rate/b)/b, is proper only through the bound: slice it.
    lowest = rate / (rate / b + rng.standard_exponential())
    return lowest * (bound / lowest) ** rng.random()


@inlined
def _add_inverse(factor: Floats, inverse: Floats, share: float, total: Floats) -> None:
    """Add `share` of (LLᵀ)⁻¹ to `total`. `inverse` is room for the transpose of L⁻¹."""
    size = len(factor)
    for j in range(size):
        inverse[j, j] = factor[j, j]
        for i in range(j + 1, size):
            inverse[j, i] = -_dot(factor[i], inverse[j], i) * factor[i, i]
    for i in range(size):
        for j in range(i + 1):
            total[i, j] += share * _dot(inverse[i], inverse[j], size)
            total[j, i] = total[i, j]
