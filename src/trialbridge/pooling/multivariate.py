"""Multivariate meta-analysis of studies that each estimate some combinations of a common θ.

    θ̂ⱼ ~ N(Mⱼ(θ + Uⱼuⱼ), Sⱼ),    uⱼₖ ~ N(0, τ²_c(k)),    τ_c ~ half-normal

so that θ̂ⱼ has covariance Sⱼ + Σ τ_c² MⱼK_cMⱼᵀ, with K_c = U_cU_cᵀ. The prior on θ is flat, but for
any coefficients that are shrunk. Given τ, the posterior is generalised least squares.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from trialbridge.core import Bools, FitError, Floats, Ints
from trialbridge.core.jit import jit
from trialbridge.learners.glm import solve
from trialbridge.learners.likelihood import Normal, mixed, mixture
from trialbridge.pooling.estimates import StudyEstimate
from trialbridge.pooling.quadrature import nodes

# Nodes are taken in batches of about this many numbers, to bound the memory.
BATCH = 1_000_000
UNLIKE = (
    "the studies differ too much in precision to be pooled; check that they give the outcome and "
    "the covariates in the same units"
)


@dataclass(frozen=True)
class Heterogeneity:
    scales: Floats
    """The scale of each τ's half-normal prior."""
    loadings: Floats
    """U: studies by coefficients by random effects."""
    component: Ints
    """Which τ each random effect has."""
    shrunk: Bools | None = None
    """Coefficients with a N(0, τ²) prior: a row for each such τ, which are the last."""
    shrunk_sds: Callable[[Floats], Floats] = np.asarray
    """From rows of those τ to the priors' SDs, if they are not the τ themselves."""


@dataclass(frozen=True)
class PooledNetwork:
    theta: Normal
    unidentified: int
    """In how many directions the studies say nothing about θ."""
    tau: Floats = field(default_factory=lambda: np.zeros((1, 0)))
    weights: Floats = field(default_factory=lambda: np.ones(1))
    """The posterior probability of each row of `tau`."""
    with_own: dict[int, Normal] = field(default_factory=dict)
    """The joint posterior of θ and uⱼ, for the studies that were asked for."""
    effects: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """The posterior mean of every study's uⱼ, if it was asked for."""


def pool_network(
    studies: Sequence[StudyEstimate],
    heterogeneity: Heterogeneity | None = None,
    *,
    fallback: Floats | None = None,
    prior: Floats | float = 0.0,
    own: Sequence[int] = (),
    effects: bool = False,
) -> PooledNetwork:
    """Pool coefficients that are on comparable scales.

    `fallback` is each coefficient's prior precision, used only in the directions that no study
    informs, so it changes no estimable combination. If it is zero there too, the fit fails.
    `prior` is a precision around zero that always counts.
    """
    squares = np.array([_weighted_squares(study) for study in studies])
    total = squares.sum(axis=0)
    size = len(total) - 1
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

    given = _GivenTau(squares, total, heterogeneity)
    try:
        with np.errstate(divide="raise", over="raise", invalid="raise"):
            pooled = _over_tau(given, heterogeneity.scales, own, effects)
    except (np.linalg.LinAlgError, FloatingPointError):
        raise FitError(UNLIKE) from None
    if not np.isfinite(pooled.theta.covariance).all():  # Compiled code raises nothing.
        raise FitError(UNLIKE)
    return replace(pooled, unidentified=unidentified)


def _over_tau(
    given: "_GivenTau", scales: Floats, own: Sequence[int], effects: bool
) -> PooledNetwork:
    tau, log_weights = nodes(given.log_likelihood, scales)
    batches, means = [], []
    for rows, log_likelihood, remaining in given.batches(tau):
        log_weights[rows] += log_likelihood
        weights = np.exp(log_weights[rows] - log_weights[rows].max())
        weights /= weights.sum()
        batches.append((rows, given.posteriors(tau[rows], remaining, weights, own)))
        if effects:
            means.append(given.effects(tau[rows], remaining, weights))
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    shares = np.array([weights[rows].sum() for rows, _ in batches])
    theta, *joint = (mixture(parts, shares) for parts in zip(*(b for _, b in batches), strict=True))
    pooled = PooledNetwork(theta, 0, tau, weights, dict(zip(own, joint, strict=True)))
    return replace(pooled, effects=np.tensordot(shares, means, 1)) if effects else pooled


def _weighted_squares(study: StudyEstimate) -> Floats:
    """[M θ̂]ᵀS⁻¹[M θ̂]: the information, the score and the sum of squares in one matrix."""
    both = np.column_stack([study.mapping, study.estimate])
    return both.T @ solve(study.covariance, both)


def _where_silent(information: Floats, fallback: Floats) -> tuple[Floats, int]:
    """The prior precision of θ's place in the null space N, given the rest: DN(NᵀDN)⁻¹NᵀD."""
    values, vectors = np.linalg.eigh(information)
    null = vectors[:, values <= 1e-11 * values[-1]]
    if not null.size:
        return np.zeros_like(information), 0
    pulled = null.T * fallback
    if np.linalg.eigvalsh(pulled @ null)[0] < 1e-8:
        raise FitError("its studies do not estimate the outcome under every treatment")
    return pulled.T @ solve(pulled @ null, pulled), null.shape[1]


class _GivenTau:
    """Generalised least squares at many τ, with the random effects taken out by Woodbury's rule."""

    def __init__(self, squares: Floats, total: Floats, heterogeneity: Heterogeneity) -> None:
        loadings, shrunk = heterogeneity.loadings, heterogeneity.shrunk
        self.cross = np.ascontiguousarray(loadings.transpose(0, 2, 1) @ squares[:, :-1])
        self.inner = np.ascontiguousarray(self.cross[:, :, :-1] @ loadings)
        self.component = heterogeneity.component
        self.shrunk = [] if shrunk is None else [np.flatnonzero(group) for group in shrunk]
        self.shrunk_sds = heterogeneity.shrunk_sds
        self.total = total.copy()
        # Keeps the last pivot positive when the fit is perfect, whatever the rounding.
        self.total[-1, -1] += 1 + 1e-9 * total[-1, -1]

    def batches(self, tau: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        """Rows of `tau`, their log-likelihoods, and `total` less what the random effects absorb."""
        step = max(1, BATCH // (self.cross.size + self.total.size))
        for start in range(0, len(tau), step):
            rows = slice(start, start + step)
            sds = np.ascontiguousarray(tau[rows][:, self.component])
            absorbed = np.empty((len(sds), *self.cross.shape))
            log_likelihood = -_absorb(self.inner, self.cross, sds, absorbed)
            absorbed = absorbed.reshape(len(sds), -1, len(self.total))
            remaining = self.total - absorbed.transpose(0, 2, 1) @ absorbed
            prior_sds = self.shrunk_sds(tau[rows, tau.shape[1] - len(self.shrunk) :])
            for group, prior_sd in zip(self.shrunk, np.maximum(prior_sds.T, 1e-7), strict=True):
                remaining[:, group, group] += prior_sd[:, None] ** -2
                log_likelihood -= len(group) * np.log(prior_sd)
            pivots = np.diagonal(np.linalg.cholesky(remaining), axis1=1, axis2=2)
            log_likelihood -= np.log(pivots[:, :-1]).sum(axis=1) + pivots[:, -1] ** 2 / 2
            yield rows, log_likelihood, remaining

    def log_likelihood(self, tau: Floats) -> Floats:
        return np.concatenate([values for _, values, _ in self.batches(tau)])

    def effects(self, tau: Floats, remaining: Floats, weights: Floats) -> Floats:
        """Studies by random effects: their means, mixed over these rows of `tau`."""
        theta = np.linalg.solve(remaining[:, :-1, :-1], remaining[:, :-1, -1:])[..., 0]
        scores = np.tensordot(np.column_stack([-theta, np.ones(len(tau))]), self.cross, (1, 2))
        sds = tau[:, None, self.component]
        scaled = np.eye(len(self.component)) + sds[..., None] * self.inner * sds[..., None, :]
        means = sds * np.linalg.solve(scaled, (sds * scores)[..., None])[..., 0]
        return np.tensordot(weights, means, 1)

    def posteriors(
        self, tau: Floats, remaining: Floats, weights: Floats, own: Sequence[int]
    ) -> list[Normal]:
        """θ, then (θ, uⱼ) for each of `own`, mixed over these rows of `tau`."""
        covariances = np.linalg.inv(remaining[:, :-1, :-1])
        means = covariances @ remaining[:, :-1, -1:]
        within = np.tensordot(weights, covariances, 1)
        posteriors = [mixed(means[..., 0], within, weights)]
        sds = tau[:, self.component]
        outer = sds[:, :, None] * sds[:, None, :]
        for j in own:
            given_theta = outer * np.linalg.inv(np.eye(sds.shape[1]) + outer * self.inner[j])
            gain = given_theta @ self.cross[j]
            slope = -gain[..., :-1]
            shared = slope @ covariances
            between = np.tensordot(weights, shared, 1)
            alone = np.tensordot(weights, given_theta + shared @ slope.transpose(0, 2, 1), 1)
            both = np.concatenate([means, gain[..., -1:] + slope @ means], axis=1)[..., 0]
            posteriors.append(
                mixed(both, np.block([[within, between.T], [between, alone]]), weights)
            )
        return posteriors


@jit(fastmath={"reassoc", "contract"})
def _absorb(inner: Floats, cross: Floats, sds: Floats, absorbed: Floats) -> Floats:
    """For each D = diag(sds) and study: LLᵀ = I + D·inner·D. Store L⁻¹D·cross; return Σ log|L|."""
    studies, effects, width = cross.shape
    factor, log_determinant = np.zeros((effects, effects)), np.zeros(len(sds))
    for node in range(len(sds)):
        sd = sds[node]
        for study in range(studies):
            rows = absorbed[node, study]
            for i in range(effects):
                row = rows[i]
                for k in range(width):
                    row[k] = sd[i] * cross[study, i, k]
                pivot = 1 + sd[i] * sd[i] * inner[study, i, i]
                for j in range(i):
                    entry = sd[i] * sd[j] * inner[study, i, j]
                    for k in range(j):
                        entry -= factor[i, k] * factor[j, k]
                    entry *= factor[j, j]
                    factor[i, j] = entry
                    pivot -= entry * entry
                    if entry != 0:
                        earlier = rows[j]
                        for k in range(width):
                            row[k] -= entry * earlier[k]
                inverted = 1 / np.sqrt(pivot)
                factor[i, i] = inverted
                log_determinant[node] -= np.log(inverted)
                for k in range(width):
                    row[k] *= inverted
    return log_determinant
