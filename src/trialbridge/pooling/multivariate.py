"""Multivariate meta-analysis of studies that each estimate some combinations of a common θ.

    θ̂ⱼ ~ N(Mⱼ(θ + Uⱼuⱼ), Sⱼ),    uⱼₖ ~ N(0, τ²_c(k)),    τ_c ~ half-normal

so that θ̂ⱼ has covariance Sⱼ + Σ τ_c² MⱼK_cMⱼᵀ, with K_c = U_cU_cᵀ. The prior on θ is flat, but for
any coefficients that are shrunk. Given τ, the posterior is generalised least squares.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg.lapack import dpotrf

from trialbridge.core import Bools, FitError, Floats
from trialbridge.learners.likelihood import Normal, mixed
from trialbridge.learners.matrices import solve
from trialbridge.pooling.estimates import Heterogeneity, StudyEstimate
from trialbridge.pooling.quadrature import nodes

if TYPE_CHECKING:
    from trialbridge.pooling.given_tau import GivenTau

UNLIKE = (
    "the studies differ too much in precision to be pooled; check that they give the outcome and "
    "the covariates in the same units"
)


@dataclass(frozen=True)
class PooledNetwork:
    theta: Normal
    unidentified: int
    """In how many directions the studies say nothing about θ."""
    tau: Floats = field(default_factory=lambda: np.zeros((1, 0)))
    weights: Floats = field(default_factory=lambda: np.ones(1))
    """The posterior probability of each row of `tau`."""
    with_own: dict[int, Normal] = field(default_factory=dict)
    """The joint posterior of θ and some of uⱼ, for the studies that were asked for."""
    effects: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """The posterior mean of every study's uⱼ, if it was asked for."""


def pool_network(
    studies: Sequence[StudyEstimate],
    heterogeneity: Heterogeneity | None = None,
    *,
    fallback: Floats | None = None,
    prior: Floats | float = 0.0,
    own: Sequence[int] = (),
    own_effects: Bools | None = None,
    effects: bool = False,
    brief: bool = False,
) -> PooledNetwork:
    """Pool coefficients that are on comparable scales.

    `fallback` is each coefficient's prior precision, used only in the directions that no study
    informs, so it changes no estimable combination. If it is zero there too, the fit fails.
    `prior` is a precision around zero that always counts. `own_effects` picks the random effects
    of the `own` studies that `with_own` holds. For a resample's means, `brief` takes few values of
    τ, and saves the covariances given τ, which then count as zero.
    """
    size = studies[0].mapping.shape[1]
    total, cross = np.zeros((size + 1, size + 1)), []
    for j, study in enumerate(studies):
        both = np.column_stack([study.mapping, study.estimate])
        weighted = solve(study.covariance, both)
        total += both.T @ weighted
        if heterogeneity is not None:
            cross.append((study.mapping @ heterogeneity.loadings[j]).T @ weighted)
    free = np.ones(size, dtype=bool)
    if heterogeneity is not None and heterogeneity.shrunk is not None:
        free = np.count_nonzero(heterogeneity.shrunk, axis=0) == 0
    block = np.ix_(np.flatnonzero(free), np.flatnonzero(free))
    fallback = np.zeros(size) if fallback is None else fallback
    silent, unidentified = _where_silent(total[block], fallback[free])
    total[block] += silent
    total[np.diag_indices(size)] += prior
    if heterogeneity is None:
        covariance = solve(total[:-1, :-1], np.eye(size))
        theta = Normal(covariance @ total[:-1, -1], (covariance + covariance.T) / 2)
        return PooledNetwork(theta, unidentified)

    from trialbridge.pooling.given_tau import GivenTau  # Numba is slow to load.

    try:
        with np.errstate(divide="raise", over="raise", invalid="raise"):
            given = GivenTau(np.array(cross), total, heterogeneity)
            wanted = np.full(len(given.component), True) if own_effects is None else own_effects
            pooled = _over_tau(given, heterogeneity.scales, own, wanted, effects, brief)
    except (np.linalg.LinAlgError, FloatingPointError):
        raise FitError(UNLIKE) from None
    if not np.isfinite(pooled.theta.covariance).all():  # Compiled code raises nothing.
        raise FitError(UNLIKE)
    return replace(pooled, unidentified=unidentified)


def _over_tau(
    given: "GivenTau", scales: Floats, own: Sequence[int], wanted: Bools, effects: bool, brief: bool
) -> PooledNetwork:
    """Covariances are summed as the nodes come, with weights relative to the largest so far."""
    tau, log_weights = nodes(given.log_likelihood, scales, rough=brief)
    size, count = len(given.total) - 1, int(wanted.sum())
    means, top = np.empty((len(tau), size)), -np.inf
    within, beside = np.zeros((size, size)), np.zeros((len(own), count, size + count))
    for rows, log_likelihood, factors in given.batches(tau):
        log_weights[rows] += log_likelihood
        means[rows] = given.means(factors)
        if brief:
            continue
        before, top = top, max(top, log_weights[rows].max())
        within *= np.exp(before - top)
        beside *= np.exp(before - top)
        weights, covariances = np.exp(log_weights[rows] - top), given.covariances(factors)
        within += np.tensordot(weights, covariances, 1)
        for total, j in zip(beside, own, strict=True):
            total += given.own_covariance(j, wanted, tau[rows], covariances, weights)
    weights = np.exp(log_weights - log_weights.max())
    within /= weights.sum()
    beside /= weights.sum()
    weights /= weights.sum()
    with_own = {
        j: mixed(
            np.hstack([means, given.effects(j, tau, means)[:, wanted]]),
            np.block([[within, rows[:, :size].T], [rows]]),
            weights,
        )
        for j, rows in zip(own, beside, strict=True)
    }
    everyone = range(len(given.cross) if effects else 0)
    of_all = np.array([weights @ given.effects(j, tau, means) for j in everyone])
    return PooledNetwork(mixed(means, within, weights), 0, tau, weights, with_own, of_all)


def _where_silent(information: Floats, fallback: Floats) -> tuple[Floats, int]:
    """The prior precision of θ's place in the null space N, given the rest: DN(NᵀDN)⁻¹NᵀD."""
    # A factor that exists after this shift shows cheaply that no eigenvalue is so small.
    shifted = information - 1e-11 * np.trace(information) * np.eye(len(information))
    if not dpotrf(shifted)[1]:
        return np.zeros_like(information), 0
    values, vectors = np.linalg.eigh(information)
    null = vectors[:, values <= 1e-11 * values[-1]]
    if not null.size:
        return np.zeros_like(information), 0
    pulled = null.T * fallback
    if np.linalg.eigvalsh(pulled @ null)[0] < 1e-8:
        raise FitError("its studies do not estimate the outcome under every treatment")
    return pulled.T @ solve(pulled @ null, pulled), null.shape[1]
