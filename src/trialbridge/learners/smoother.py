"""Penalised regression as a linear smoother: held-out predictions and influence, without refits."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from trialbridge.core import FitError, Floats, Ints
from trialbridge.learners.glm import Family
from trialbridge.learners.matrices import solve
from trialbridge.learners.survival.hazards import ProportionalHazards


@dataclass(frozen=True)
class Smoother:
    z: Floats
    weights: Floats | float
    coefficients: Floats
    information: Floats
    fitted: Floats
    held_out: Floats
    """Each row's prediction from the other rows; one Newton step, unless by least squares."""

    def pull(self, gradient: Floats) -> Floats:
        """∂/∂y of quantities whose gradients in the coefficients are `gradient`'s columns."""
        return ((self.z @ solve(self.information, gradient)).T * self.weights).T


def _inverse_root(information: Floats) -> Floats:
    root, failed = lapack.dpotrf(information, lower=True)
    if failed:
        raise FitError("its design matrix is singular")
    return lapack.dtrtri(root, lower=True)[0]


def smoother(
    z: Floats,
    y: Floats,
    family: Family,
    penalty: Floats,
    weights: Floats | float = 1.0,
    cluster: Ints | None = None,
) -> Smoother:
    """Fit, and predict each row from the others (Pregibon, Ann Stat 1981;9:705).

    Held out, ηᵢ becomes ηᵢ − wᵢqᵢ(yᵢ − μᵢ)/(1 − hᵢ). Here qᵢ = zᵢᵀI⁻¹zᵢ, for the information I, and
    hᵢ = wᵢvᵢqᵢ is the row's leverage, for its variance vᵢ. A `cluster` is held out whole.
    """
    fit = family.fit(z, y, weights, penalty=penalty, tolerance=1e-12)
    eta = z @ fit.coefficients
    fitted = family.mean(eta)
    whitened = z @ _inverse_root(fit.information).T
    curvature, score = weights * family.variance(fitted), weights * (y - fitted)
    if cluster is None:
        q = np.einsum("ij,ij->i", whitened, whitened)
        moves = q * score / np.maximum(1 - q * curvature, 1e-14)
    else:
        moves, order = np.empty(len(y)), np.argsort(cluster, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(cluster[order])) + 1):
            own = whitened[rows]
            remaining = (1 + 1e-9) * np.eye(z.shape[1]) - (own.T * curvature[rows]) @ own
            moves[rows] = own @ np.linalg.solve(remaining, score[rows] @ own)
    return Smoother(
        z, weights, fit.coefficients, fit.information, fitted, family.held_out(eta, moves)
    )


def learnt_penalty(
    z: Floats,
    y: Floats,
    family: Family | ProportionalHazards,
    least: Floats,
    group: Ints,
    weights: Floats | float = 1.0,
    start: Floats | None = None,
) -> Floats:
    """One ridge penalty for each group of columns, by marginal likelihood; group 0 keeps `least`.

    MacKay's (1992) update: λ = σ² × (the group's degrees of freedom) / Σβ². A fixed number of
    rounds keeps the result a smooth function of the data. A logistic likelihood is replaced by its
    quadratic at the latest fit, which is renewed once.
    """
    penalty = np.where(group > 0, 10.0, least)
    beta = start
    for rounds in family.penalty_rounds:
        fit = family.fit(z, y, weights, penalty=penalty, start=beta, tolerance=1e-3)
        curvature, score = fit.information - np.diag(penalty), fit.information @ fit.coefficients
        for _ in range(rounds):
            root = _inverse_root(curvature + np.diag(penalty))
            beta = root.T @ (root @ score)
            freedom = np.maximum(1 - penalty * np.sum(root**2, axis=0), 0)
            dispersion = family.dispersion(z, y, beta, weights, max(len(y) - freedom.sum(), 1))
            penalty = updated_penalty(beta, dispersion * freedom, least, group, len(y))
    return penalty


def updated_penalty(beta: Floats, freedom: Floats, least: Floats, group: Ints, n: int) -> Floats:
    """One of MacKay's updates. `freedom` is each coefficient's degrees of freedom, times σ²."""
    learnt = np.bincount(group, freedom) / (np.bincount(group, beta**2) + 1e-12)
    return np.where(group > 0, np.clip(learnt[group], least, 1e3 * n), least)


def backward_selection(fit: Smoother, y: Floats, family: Family, group: Ints, df: Ints) -> Ints:
    """The columns left once no group's removal lowers the AIC, by Wald's approximation.

    Group 0 always stays; group g has `df[g]` degrees of freedom.
    """
    beta, covariance = fit.coefficients, solve(fit.information, np.eye(len(group)))
    covariance = covariance * max(family.dispersion(fit.z, y, beta, 1.0, len(y)), 1e-12)
    columns = {g: np.flatnonzero(group == g) for g in np.unique(group[group > 0])}
    while columns:
        cost = {
            g: beta[j] @ solve(covariance[j][:, j], beta[j]) - 2 * df[g] for g, j in columns.items()
        }
        worst = min(cost, key=cost.__getitem__)
        if cost[worst] >= 0:
            break
        j = columns.pop(worst)
        gain = solve(covariance[j][:, j], covariance[j]).T
        beta, covariance = beta - gain @ beta[j], covariance - gain @ covariance[j]
    return np.flatnonzero(np.isin(group, [0, *columns]))
