"""Penalised regression as a linear smoother: held-out predictions and influence, without refits."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from trialbridge.core.arrays import Floats, Ints
from trialbridge.core.errors import FitError
from trialbridge.core.outcomes import CONTINUOUS, OutcomeType
from trialbridge.learners.glm import logistic, solve


@dataclass(frozen=True)
class Smoother:
    z: Floats
    weights: Floats | float
    coefficients: Floats
    information: Floats
    fitted: Floats
    held_out: Floats
    """Each row's prediction from the other rows; for a binary outcome, after one Newton step."""

    def influence(self, gradient: Floats) -> Floats:
        """∂/∂y of quantities whose gradients in the coefficients are `gradient`'s columns."""
        return ((self.z @ solve(self.information, gradient)).T * self.weights).T


def _fit(
    z: Floats,
    y: Floats,
    kind: OutcomeType,
    penalty: Floats,
    weights: Floats | float,
    start: Floats | None = None,
    tolerance: float = 1e-12,
) -> tuple[Floats, Floats]:
    if kind is not CONTINUOUS:
        fit = logistic(z, y, weights, penalty=penalty, start=start, tolerance=tolerance)
        return fit.coefficients, fit.information
    weighted = z.T * weights
    information = weighted @ z + np.diag(penalty)
    return solve(information, weighted @ y), information


def _inverse_root(information: Floats) -> Floats:
    root, failed = lapack.dpotrf(information, lower=True)
    if failed:
        raise FitError("its design matrix is singular")
    return lapack.dtrtri(root, lower=True)[0]


def smoother(
    z: Floats, y: Floats, kind: OutcomeType, penalty: Floats, weights: Floats | float = 1.0
) -> Smoother:
    """Held out, ηᵢ becomes ηᵢ − wᵢqᵢ(yᵢ − μᵢ)/(1 − hᵢ), where qᵢ = zᵢᵀI⁻¹zᵢ and hᵢ = wᵢvᵢqᵢ."""
    coefficients, information = _fit(z, y, kind, penalty, weights)
    eta = z @ coefficients
    fitted = kind.mean(eta)
    whitened = z @ _inverse_root(information).T
    pull = weights * np.einsum("ij,ij->i", whitened, whitened)
    remaining = np.maximum(1 - pull * kind.variance(fitted), 1e-14)
    held_out = kind.mean(eta - pull * (y - fitted) / remaining)
    return Smoother(z, weights, coefficients, information, fitted, held_out)


def learnt_penalty(
    z: Floats,
    y: Floats,
    kind: OutcomeType,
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
    shrunk = group > 0
    penalty = np.where(shrunk, 10.0, least)
    beta = start
    for rounds in [8] if kind is CONTINUOUS else [4, 4]:
        beta, information = _fit(z, y, kind, penalty, weights, beta, tolerance=1e-3)
        curvature, score = information - np.diag(penalty), information @ beta
        for _ in range(rounds):
            root = _inverse_root(curvature + np.diag(penalty))
            beta = root.T @ (root @ score)
            freedom = np.maximum(1 - penalty * np.sum(root**2, axis=0), 0)
            dispersion = 1.0
            if kind is CONTINUOUS:
                squares = float(np.sum(weights * (y - z @ beta) ** 2))
                dispersion = squares / max(len(y) - float(freedom.sum()), 1)
            sizes = np.bincount(group, beta**2) + 1e-12
            learnt = dispersion * np.bincount(group, freedom) / sizes
            penalty = np.where(shrunk, np.clip(learnt[group], least, 1e3 * len(y)), least)
    return penalty


def backward_selection(fit: Smoother, y: Floats, kind: OutcomeType, group: Ints, df: Ints) -> Ints:
    """The columns left once no group's removal lowers the AIC, by Wald's approximation.

    Group 0 always stays; group g has `df[g]` degrees of freedom.
    """
    beta, covariance = fit.coefficients, solve(fit.information, np.eye(len(group)))
    if kind is CONTINUOUS:
        covariance = covariance * max(float(np.mean((y - fit.fitted) ** 2)), 1e-12)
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
