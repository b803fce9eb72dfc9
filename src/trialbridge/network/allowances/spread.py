"""What overdispersion and clusters add to the covariance of a study's regression.

The estimates stay. Their covariance is a sandwich I⁻¹MI⁻¹, whose middle comes from a model, so that
it has full rank with few clusters and follows from no patient's residual. With uᵢ a patient's score
in their linear predictor, and wᵢ its information:

    Var(uᵢ) = wᵢ + kwᵢ²,      Cov(uᵢ, uⱼ) = σ²wᵢwⱼ within a cluster

k is the negative binomial's, and zero but for a count. σ² is the variance of the clusters' levels
on the linear predictor. Both are estimated by moments.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from trialbridge.core import FitError, Floats, Ints
from trialbridge.learners.likelihood import Blocks, design
from trialbridge.learners.matrices import inverse
from trialbridge.network.first_stage import Dispersion
from trialbridge.outcomes.base import OutcomeType
from trialbridge.pooling.sandwich import totals_by

# All the studies' k counts as this much `Dispersion.weight` beside a study's own.
POOLED_WEIGHT = 100
FEWEST_CLUSTER_DF = 1.5


@dataclass(frozen=True)
class Linearised:
    """A study's likelihood at one point."""

    score: Floats
    by_arm: Floats
    """Each arm's information."""
    rows: Floats
    """Patients by coefficients: how each moves their linear predictor."""
    u: Floats
    w: Floats
    arm: Ints

    @property
    def covariance(self) -> Floats:
        return inverse(self.by_arm.sum(axis=0))

    @property
    def step(self) -> Floats:
        return self.covariance @ self.score

    @property
    def residuals(self) -> Floats:
        """u, at the study's own fit."""
        return self.u - self.w * (self.rows @ self.step)


def linearised(blocks: Blocks, columns: Ints, at: Floats, outcome: OutcomeType) -> Linearised:
    parts = []
    for a, arm in enumerate(blocks):
        n, width = arm.z.shape
        picks = design(np.eye(width + len(outcome.shape_terms)), a, columns)
        score, information = outcome.derivatives(arm, picks @ at, 0)
        shape = np.tile(information[0, width:] / information[0, 0], (n, 1))
        rows = design(np.hstack([arm.z, shape]), a, columns)
        own = [score @ picks], [picks.T @ information @ picks]
        parts.append((*own, rows, *outcome.residuals(arm, picks @ at), np.full(n, a)))
    scores, *rest = map(np.concatenate, zip(*parts, strict=True))
    return Linearised(scores.sum(axis=0), *rest)


def own_dispersion(fit: Linearised) -> Dispersion:
    w, mean = fit.w, float(fit.w.mean())
    left = np.maximum(1 - w * np.einsum("ij,ij->i", fit.rows @ fit.covariance, fit.rows), 1e-6)
    return Dispersion(
        k=max(float(np.sum(fit.residuals**2 - w * left) / np.sum((w * left) ** 2)), 0),
        weight=float(left.sum()) * (mean / (1 + mean)) ** 2,
        unevenness=float(np.mean(w**2)) / mean**2,
    )


def moderated_dispersions(own: Mapping[str, Dispersion]) -> dict[str, float]:
    """Each k, drawn towards the others'. A small study's moves with its errors, and so would its
    weight."""
    if not own:
        return {}
    pooled = np.average([d.k for d in own.values()], weights=[d.weight for d in own.values()])
    return {
        name: float(np.average([d.k, pooled], weights=[d.weight, POOLED_WEIGHT]))
        for name, d in own.items()
    }


def printed_dispersion(own: Sequence[Dispersion]) -> float:
    """For an arm that is known only by its totals: its variance is 1 + this × its mean count."""
    return float(np.average([d.k * d.unevenness for d in own], weights=[d.weight for d in own]))


def between_patients(fit: Linearised, k: float, inflation: Floats) -> Floats:
    """Their part of M − I. `inflation` is each arm's, for its missing outcomes."""
    excess = (fit.rows.T * (k * fit.w**2 * inflation[fit.arm])) @ fit.rows if k else 0
    return np.tensordot(inflation - 1, fit.by_arm, 1) + excess


def between_clusters(fit: Linearised, cluster: Ints) -> Floats:
    """Their part of M − I, enlarged so that normal limits are as wide as Student's.

    With t a cluster's information with each coefficient and W its total w, the residuals' totals
    are A = diag(W) − tI⁻¹tᵀ times the clusters' levels, plus noise (Henderson's third method).

    The arms' means are kept independent of the slopes, as they are in I. Otherwise shrinking an
    interaction would move the effect towards that of the average cluster, not the average patient.
    """
    cluster, u = np.unique(cluster, return_inverse=True)[1], fit.residuals
    t = totals_by(fit.rows * fit.w[:, None], cluster)
    sizes, totals, noise, squares = totals_by(
        np.column_stack([fit.w, u, u**2, fit.w**2]), cluster
    ).T
    noise *= len(u) / max(len(u) - t.shape[1], 1)
    moved = t @ fit.covariance
    taken = np.einsum("ij,ij->i", moved, t)
    left = 1 - taken / sizes
    if left.sum() < FEWEST_CLUSTER_DF:
        raise FitError("it has too few clusters for the covariates that describe whole clusters")
    reach = sizes**2 - 2 * sizes * taken + np.einsum("ij,ij->i", moved @ (t.T @ t), moved)
    excess, unit = (
        np.sum((totals**2 - noise * left) / sizes),
        np.sum((reach - squares * left) / sizes),
    )
    variance = max(excess / unit, 0) if unit > 1e-9 * sizes.sum() else 0
    shared = variance * (1 - squares / sizes**2)
    each = noise.sum() / sizes.sum() * sizes + shared * sizes**2
    # Satterthwaite's, for an arm's variance Σ each, in which σ² has the factor ΣW².
    error = sizes @ sizes / sizes.sum() * np.linalg.norm(each / sizes)
    df = max(left.mean() * (each.sum() / error) ** 2, FEWEST_CLUSTER_DF)
    student = (stdtrit(df, 0.975) / ndtri(0.975)) ** 2
    scale = shared + (student - 1) * each / sizes**2
    arm = fit.arm[np.unique(cluster, return_index=True)[1]]
    levels = sizes[:, None] * (totals_by(t, arm) / np.bincount(arm, sizes)[:, None])[arm]
    return np.asarray(sum((part.T * scale) @ part for part in (levels, t - levels)))
