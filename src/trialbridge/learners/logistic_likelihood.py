"""A quadratic form that stands in for a study's logistic likelihood until there is a pooled fit.

The usual one, an estimate and its Wald covariance, is the expansion at the study's own maximum.
That point is far from the truth when there are many coefficients, and absent under separation;
pooling then draws effects towards zero. Here the score and information are instead averaged over
a normal approximation q = N(m, V) to the posterior under a ridge prior with precision P:

    p̄ = E_q expit(η),   G = Zᵀ diag(E_q p(1 - p)) Z,   V = (G + P)⁻¹,   Zᵀ(y - p̄) = Pm

The prior only says where the quadratic should fit. It is then taken out again: θ̂ = m + G⁻¹Pm.
As the study grows, θ̂ and G become those of maximum likelihood.
"""

import numpy as np

from trialbridge.core import Bools, Floats, Ints
from trialbridge.learners import likelihood
from trialbridge.learners.glm import expit, logistic, logit
from trialbridge.learners.matrices import solve

# Prior SDs on the log odds. Those of the slopes and interactions are learnt from the study, with
# these values counting as `PRIOR_WEIGHT` coefficients.
INTERCEPT_SD, EFFECT_SD, SLOPE_SD, INTERACTION_SD = 5.0, 2.5, 0.3, 0.15
PRIOR_WEIGHT = 4
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)


def logistic_likelihoods(
    blocks: likelihood.Blocks,
    gram: Floats,
    withheld: Bools | None = None,
    *,
    tolerance: float = 1e-5,
) -> likelihood.Nested:
    """With and without interactions. `gram` is ZᵀZ."""
    width, y = blocks[0][0].shape[1], np.concatenate([y for _, y, *_ in blocks])
    kept = likelihood.estimable(gram, width, len(y) - likelihood.FEWEST_DF, withheld)
    z = np.concatenate([likelihood.design(z, a, kept) for a, (z, *_) in enumerate(blocks)])
    main = int((~likelihood.is_interaction(kept, width)).sum())
    without, mean = _averaged(kept[:main], width, z[:, :main], y, np.zeros(main), tolerance)
    start = np.r_[mean, np.zeros(len(kept) - main)]
    return _averaged(kept, width, z, y, start, tolerance)[0], without


def _averaged(
    columns: Ints, width: int, z: Floats, y: Floats, mean: Floats, tolerance: float
) -> tuple[likelihood.Likelihood, Floats]:
    """The quadratic form, and m. The search starts from `mean`."""
    interactions = likelihood.is_interaction(columns, width)
    groups = (columns % width > 0) & ~interactions, interactions
    fixed = np.where(columns == 0, INTERCEPT_SD, EFFECT_SD) ** 2
    prior = learnt_variances(fixed, groups, 0 * mean, 0 * mean)
    spread, offset = np.zeros(len(y)), np.zeros(len(y))
    for _ in range(200):
        earlier, penalty = mean, 1 / prior
        mean = logistic(
            z, y, offset=offset, penalty=penalty, start=mean, tolerance=10 * tolerance**2
        ).coefficients
        eta = z @ mean
        gram = (z.T * _expected(eta, spread)[1]) @ z
        if offset.any() and np.abs(mean - earlier).max() < tolerance:
            break
        covariance = solve(gram + np.diag(penalty), np.eye(len(mean)))
        spread = np.sqrt(np.einsum("ij,ij->i", z @ covariance, z))
        offset = logit(np.clip(_expected(eta, spread)[0], 1e-15, 1 - 1e-15)) - np.clip(eta, -34, 34)
        prior = learnt_variances(prior, groups, mean, 1 - np.diag(covariance) * penalty)
    return likelihood.Likelihood(
        columns, mean + solve(gram, penalty * mean), gram, None, len(y)
    ), mean


def learnt_variances(
    prior: Floats, groups: tuple[Bools, Bools], mean: Floats, determined: Floats
) -> Floats:
    """`prior`, after MacKay's update for the slopes and for the interactions.

    Each coefficient counts as far as the data have `determined` it.
    """
    prior = prior.copy()
    for group, sd in zip(groups, (SLOPE_SD, INTERACTION_SD), strict=True):
        squares = mean[group] @ mean[group] + PRIOR_WEIGHT * sd**2
        prior[group] = squares / (determined[group].sum() + PRIOR_WEIGHT)
    return prior


def _expected(eta: Floats, spread: Floats) -> tuple[Floats, Floats]:
    """The means of p and of p(1 - p), where p = expit(N(eta, spread²))."""
    risk, variance = np.zeros(len(eta)), np.full(len(eta), 1e-12)
    for node, weight in zip(_NODES, _WEIGHTS / _WEIGHTS.sum(), strict=True):
        p = expit(eta + node * spread)
        risk += weight * p
        variance += weight * p * (1 - p)
    return risk, variance
