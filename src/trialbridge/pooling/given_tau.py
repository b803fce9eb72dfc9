"""Generalised least squares at many τ, with the random effects taken out by Woodbury's rule.

Effects with the same τ can be rotated freely, so each study's are turned to the eigenvectors of
their information. Those of the widest group, usually the slopes, then each take w·ccᵀ from the
total, with w = τ²/(1 + τ²λ). Over the nodes these w span few dimensions, to within rounding, so a
few sums of ccᵀ serve every node. Only the handful of other effects are taken out node by node.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg.blas import dsyrk, dtrsv
from scipy.linalg.lapack import dpotrf, dpotri

from trialbridge.core import Bools, Floats, Ints
from trialbridge.core.jit import jit
from trialbridge.pooling.estimates import Heterogeneity

# Nodes are taken in batches of about this many numbers, which stay in the cache, or else this few.
BATCH, FEWEST = 100_000, 4
ROUNDING = 1e-14


class GivenTau:
    """`total` sums the studies' [M θ̂]ᵀS⁻¹[M θ̂], and `cross` holds each one's (MU)ᵀS⁻¹[M θ̂]."""

    def __init__(self, cross: Floats, total: Floats, heterogeneity: Heterogeneity) -> None:
        self.cross, self.inner = cross, cross[:, :, :-1] @ heterogeneity.loadings
        self.component, shrunk = heterogeneity.component, heterogeneity.shrunk
        self.shrunk = np.zeros((0, len(total) - 1)) if shrunk is None else shrunk.astype(float)
        self.shrunk_sds = heterogeneity.shrunk_sds
        self.total = total.copy()
        # Keeps the last pivot positive when the fit is perfect, whatever the rounding.
        self.total[-1, -1] += 1 + 1e-9 * total[-1, -1]

        values, rotation = np.empty(cross.shape[:2]), np.zeros_like(self.inner)
        for c in np.unique(self.component):
            group = np.flatnonzero(self.component == c)
            block = slice(None), group[:, None], group
            values[:, group], rotation[block] = np.linalg.eigh(self.inner[block])
        # A study has no information on most effects of the treatments that it lacks.
        informed = values > ROUNDING * values.max(axis=1, keepdims=True)
        self._widest = int(np.bincount(self.component, informed.sum(axis=0)).argmax())
        wide = self.component == self._widest
        self._values, others = np.maximum(values[:, wide], 0), informed & ~wide
        self._starts = np.r_[0, np.cumsum(others.sum(axis=1))]
        self._owners, self._rest = np.nonzero(others)[0], self.component[np.nonzero(others)[1]]
        # For each effect, its row of `cross` and then its information with its study's others.
        first = np.argsort(~others, axis=1, kind="stable")[:, : others.sum(axis=1).max()]
        beside = self.inner @ np.take_along_axis(rotation, first[:, None], axis=2)
        rows = rotation.swapaxes(1, 2) @ np.concatenate([cross, beside], axis=2)
        self._wide, self._others = rows[:, wide], rows[others]
        self._places = (np.cumsum(others, axis=1) - 1)[others]
        self._latest: tuple[bytes, Floats, Floats, Floats] = b"", total, total, total

    def _without_widest(self, tau: Floats) -> tuple[Floats, Floats, Floats]:
        """At these values of its τ: weights on a few rows, each of which holds a `total` and the
        other effects' rows; and the log determinants."""
        distinct, back = np.unique(tau, return_inverse=True)
        if self._latest[0] != distinct.tobytes():
            variances, size = distinct[:, None] ** 2, len(self.total)
            raised = 1 + variances * self._values.ravel()
            w = variances / raised
            largest = np.maximum(w[-1], 1e-300)
            left, singular, right = np.linalg.svd(w / largest, full_matrices=False)
            rank = np.count_nonzero(singular > ROUNDING * singular[0])
            sums = np.empty((1 + rank, self.total.size + self._others.size))
            sums[0] = np.r_[self.total.ravel(), self._others.ravel()]
            flat = self._wide.reshape(-1, self._wide.shape[2])[:, :size]
            for row, own in zip(sums[1:], right[:rank] * largest, strict=True):
                weighted = self._wide * own.reshape(*self._values.shape, 1)
                row[: size**2] = (flat.T @ weighted.reshape(len(flat), -1)[:, :size]).ravel()
                by_study = self._wide[:, :, size:].swapaxes(1, 2) @ weighted
                row[size**2 :] = by_study[self._owners, self._places].ravel()
            weights = np.column_stack([np.ones(len(w)), -left[:, :rank] * singular[:rank]])
            self._latest = distinct.tobytes(), weights, sums, np.log(raised).sum(axis=1) / 2
        _, weights, sums, log_determinants = self._latest
        return weights[back], sums, log_determinants[back]

    def batches(self, tau: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        """Rows of `tau`, their log-likelihoods, and in the upper triangles the Cholesky factors of
        `total` less what the random effects absorb."""
        weights, sums, log_determinants = self._without_widest(tau[:, self._widest])
        sds = np.maximum(self.shrunk_sds(tau[:, tau.shape[1] - len(self.shrunk) :]), 1e-7)
        log_determinants = log_determinants + np.log(sds) @ self.shrunk.sum(axis=1)
        size, step = len(self.total), max(FEWEST, BATCH // sums.shape[1])
        for start in range(0, len(tau), step):
            rows = slice(start, start + step)
            both = weights[rows] @ sums
            both[:, : size**2 - 1 : size + 1] += sds[rows] ** -2 @ self.shrunk
            factors = both[:, : size**2].reshape(-1, size, size)
            absorbed = np.empty((len(both), len(self._others), size))
            own_sds = np.ascontiguousarray(tau[rows][:, self._rest])
            log_likelihood, most = np.zeros(len(both)), np.diff(self._starts).max(initial=0)
            _absorb(both, self._starts, own_sds, absorbed, np.empty((most, most)), log_likelihood)
            # LAPACK sees the transposes, and works in place.
            for factor, taken in zip(factors.swapaxes(1, 2), absorbed.swapaxes(1, 2), strict=True):
                if taken.size:
                    dsyrk(-1.0, taken, 1.0, factor, 0, 1, 1)
                if dpotrf(factor, 1, 1, 1)[1]:
                    raise np.linalg.LinAlgError
            pivots = np.diagonal(factors, axis1=1, axis2=2)
            log_likelihood -= np.log(pivots[:, :-1]).sum(axis=1) + pivots[:, -1] ** 2 / 2
            yield rows, log_likelihood - log_determinants[rows], factors

    def log_likelihood(self, tau: Floats) -> Floats:
        return np.concatenate([values for _, values, _ in self.batches(tau)])

    def means(self, factors: Floats) -> Floats:
        """Of θ, at each node."""
        last = np.eye(1, len(self.total), len(self.total) - 1)[0]
        solved = np.array([dtrsv(factor.T, last, lower=1, trans=1) for factor in factors])
        return -solved[:, :-1] / solved[:, -1:]

    def covariances(self, factors: Floats) -> Floats:
        """Of θ, at each node."""
        halves = np.array([dpotri(factor.T[:-1, :-1], 1)[0].T for factor in factors])
        halves.reshape(len(halves), -1)[:, :: len(self.total)] /= 2
        return halves + halves.swapaxes(1, 2)

    def _precisions(self, study: int, sds: Floats) -> Floats:
        """Of a study's effects over their SDs, given θ."""
        return np.eye(sds.shape[1]) + sds[:, :, None] * self.inner[study] * sds[:, None, :]

    def effects(self, study: int, tau: Floats, means: Floats) -> Floats:
        """The means of a study's effects at each node, from those of θ."""
        sds, cross = tau[:, self.component], self.cross[study]
        scores = (sds * (cross[:, -1] - means @ cross[:, :-1].T))[..., None]
        step = max(FEWEST, BATCH // self.inner[study].size)
        solved = [
            np.linalg.solve(self._precisions(study, sds[k : k + step]), scores[k : k + step])
            for k in range(0, len(tau), step)
        ]
        return sds * np.concatenate(solved)[..., 0]

    def own_covariance(
        self, study: int, wanted: Bools, tau: Floats, covariances: Floats, weights: Floats
    ) -> Floats:
        """Of a study's `wanted` effects with (θ, those effects), summed over these nodes."""
        sds = tau[:, self.component]
        given_theta = sds[:, :, None] * np.linalg.inv(self._precisions(study, sds)) * sds[:, None]
        slope = -given_theta[:, wanted] @ self.cross[study, :, :-1]
        shared = slope @ covariances
        alone = given_theta[:, wanted][..., wanted] + shared @ slope.swapaxes(1, 2)
        return np.hstack([np.tensordot(weights, part, 1) for part in (shared, alone)])


@jit(fastmath={"reassoc", "contract"})
def _absorb(
    both: Floats,
    starts: Ints,
    sds: Floats,
    absorbed: Floats,
    factor: Floats,
    log_likelihood: Floats,
) -> None:
    """For each D = diag(sds) and study: LLᵀ = I + D·inner·D. Store L⁻¹D·cross, and −Σ log|L|.

    A row of `both` holds a node's total, and then for each effect its `cross` and its `inner`.
    """
    nodes, _, size = absorbed.shape
    width = size + len(factor)
    for node in range(nodes):
        for study in range(len(starts) - 1):
            first = starts[study]
            for i in range(starts[study + 1] - first):
                row, sd = absorbed[node, first + i], sds[node, first + i]
                given = both[node, size * size + (first + i) * width :]
                for k in range(size):
                    row[k] = sd * given[k]
                pivot = 1 + sd * sd * given[size + i]
                for j in range(i):
                    entry = sd * sds[node, first + j] * given[size + j]
                    for k in range(j):
                        entry -= factor[i, k] * factor[j, k]
                    entry *= factor[j, j]
                    factor[i, j] = entry
                    pivot -= entry * entry
                    earlier = absorbed[node, first + j]
                    for k in range(size):
                        row[k] -= entry * earlier[k]
                inverted = 1 / np.sqrt(pivot)
                factor[i, i] = inverted
                log_likelihood[node] += np.log(inverted)
                for k in range(size):
                    row[k] *= inverted
