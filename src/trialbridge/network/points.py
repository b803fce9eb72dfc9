"""Integration points: people who stand for those whom a table of means, SDs and shares describes.

Their correlations and skew must come from elsewhere.
"""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import scipy
from scipy.special import ndtri

from trialbridge.core import Floats
from trialbridge.data.studies import Covariate, Encoding
from trialbridge.learners.matrices import matrix_power

POINTS = 256
MOST_SKEW = 4.0
LEAST_EIGENVALUE = 1e-4
# Each dimension's first eight direction numbers, in 256ths: Joe and Kuo's, as in scipy.
_DIRECTIONS = (
    "8040201008040201", "80c0a0f088ccaaff", "80c06090e85c8ec5", "80c02050f874a293",
    "804020b0f8dc7a9d", "80406030c82456fb", "80c0a0d058943ee3", "8040a0508824122d",
    "8040a05028d46a71", "8040e0b098948a5b", "8040a010086c9e23", "8040203058ac962b",
    "80c0a050f88ce233", "80c0609038c442a3", "804020f0a8549a9d",
)  # fmt: skip


@dataclass(frozen=True)
class Shape:
    """What a baseline table leaves unsaid, by covariate."""

    correlation: Floats
    """Categories count as their levels' positions."""
    skewness: Floats
    two_values: dict[str, tuple[float, float]]
    """Of each number that has only those."""


def as_covariates(encoding: Encoding) -> Floats:
    """Terms by covariates: takes terms to each number, or to each level's position."""
    scores = np.zeros((len(encoding.terms), len(encoding.covariates)))
    for j, covariate in enumerate(encoding.covariates):
        own = np.flatnonzero(encoding.owner == j)
        scores[own, j] = np.arange(1, len(own) + 1) if covariate.levels else np.eye(len(own))[0]
    return scores


def correlation_of(covariance: Floats) -> Floats:
    """A constant is independent of everything."""
    sds = np.sqrt(np.where(np.diag(covariance) > 0, np.diag(covariance), np.inf))
    correlation = covariance / sds / sds[:, None]
    np.fill_diagonal(correlation, 1)
    return correlation


def sobol(dimensions: int, size: int) -> Floats:
    """The usual few come from a table: importing scipy.stats takes longer than a small analysis."""
    if size != 256 or dimensions > len(_DIRECTIONS):
        return scipy.stats.qmc.Sobol(dimensions, scramble=False).random(size)
    directions = np.array([list(bytes.fromhex(own)) for own in _DIRECTIONS[:dimensions]]).T
    # Each point is the last one XOR the direction of its number's lowest set bit.
    lowest = [(i & -i).bit_length() - 1 for i in range(1, size)]
    steps = np.vstack([np.zeros(dimensions, int), directions[lowest]])
    return np.bitwise_xor.accumulate(steps) / size


@cache
def _normal_scores(dimensions: int) -> Floats:
    """Sobol points, moved to the middles of their cells and made exactly uncorrelated."""
    size = POINTS * 2 ** max(int(np.log2(dimensions)) - 3, 0)
    scores = ndtri(sobol(dimensions, size) + 0.5 / size)
    return scores @ matrix_power(scores.T @ scores / size, -0.5, LEAST_EIGENVALUE)


def integration_points(means: Floats, sds: Floats, encoding: Encoding, shape: Shape) -> Floats:
    """People with these terms' means and SDs, by a Gaussian copula. A number is shifted log-normal.

    Cutting a normal score into categories weakens its correlations, so they are first raised.
    """
    if not encoding.covariates:
        return np.empty((1, 0))
    scores = _normal_scores(len(encoding.covariates))[:, np.argsort(np.argsort(encoding.names))]
    margins = [
        partial(_margin, covariate, means[own], sds[own][0], skew, shape.two_values)
        for j, (covariate, skew) in enumerate(zip(encoding.covariates, shape.skewness, strict=True))
        for own in [encoding.owner == j]
    ]

    def people(scores: Floats) -> Floats:
        return np.column_stack([margin(z) for margin, z in zip(margins, scores.T, strict=True)])

    x = people(scores)
    spread = x.std(axis=0)
    kept = np.mean(x * scores, axis=0) / np.where(spread > 0, spread, np.inf)
    kept = np.maximum(kept, 0.5)
    latent = np.clip(shape.correlation / np.outer(kept, kept), -0.98, 0.98)
    np.fill_diagonal(latent, 1)
    return people(scores @ matrix_power(latent, 0.5, LEAST_EIGENVALUE))


def _margin(
    covariate: Covariate,
    means: Floats,
    sd: float,
    skewness: float,
    two_values: dict[str, tuple[float, float]],
    z: Floats,
) -> Floats:
    values = two_values.get(covariate.name)
    if covariate.levels is None and values is None:
        # The skewness of exp(σz) is (w² + 3)w, where w² = exp(σ²) − 1.
        w = 2 * np.sinh(np.arcsinh(np.clip(skewness, -MOST_SKEW, MOST_SKEW) / 2) / 3)
        sigma = np.sign(w) * np.sqrt(np.log1p(w * w))
        skewed = np.expm1(sigma * z) / sigma if abs(sigma) > 1e-6 else z
        return means[0] + sd * (skewed - skewed.mean()) / skewed.std()
    shares = means if values is None else (means[:1] - values[0]) / (values[1] - values[0])
    edges = np.cumsum([1 - shares.sum(), *shares[:-1]])
    position = np.searchsorted(edges, (np.argsort(np.argsort(z)) + 0.5) / len(z))
    return position.astype(float) if values is None else np.take(values, position)
