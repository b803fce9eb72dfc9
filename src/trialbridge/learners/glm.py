"""Generalised linear models, with weights and a ridge penalty."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from trialbridge.core import Floats
from trialbridge.learners.matrices import solve


def expit(eta: Floats) -> Floats:
    return 1 / (1 + np.exp(-np.maximum(eta, -700.0)))


def logit(p: Floats) -> Floats:
    return np.log(p) - np.log1p(-p)


def with_intercept(x: Floats) -> Floats:
    return np.column_stack([np.ones(len(x)), x])


@dataclass(frozen=True)
class GlmFit:
    coefficients: Floats
    information: Floats
    """ZᵀWZ plus the penalty: the inverse of the coefficients' covariance, up to the dispersion."""
    converged: bool = True
    """False under separation, where the likelihood has no maximum."""


def newton(
    z: Floats,
    loss: Callable[[Floats], float],
    derivatives: Callable[[Floats], tuple[Floats, Floats]],
    penalty: Floats | float,
    start: Floats | None,
    tolerance: float,
) -> GlmFit:
    """Minimise loss(Zβ) + ½ Σ penaltyⱼ βⱼ², halving any overshoot.

    `derivatives` gives the score and the information, from Zβ.
    """
    beta = np.zeros(z.shape[1]) if start is None else start
    current, eta = None, z @ beta

    def penalised(beta: Floats, eta: Floats) -> float:
        return loss(eta) + float((penalty * beta**2).sum()) / 2

    for _ in range(40):
        score, information = derivatives(eta)
        information.flat[:: len(beta) + 1] += penalty
        step = solve(information, score - penalty * beta)
        # Newton's error squares at each step, so such a step leaves one under `tolerance`.
        if np.abs(z @ step).max() ** 2 < tolerance:
            return GlmFit(beta + step, information)
        current = penalised(beta, eta) if current is None else current
        for _ in range(30):
            eta = z @ (beta + step)
            proposed = penalised(beta + step, eta)
            if proposed <= current + 1e-12 * abs(current):
                break
            step = step / 2
        beta, current = beta + step, proposed
    return GlmFit(beta, information, converged=False)


@dataclass(frozen=True)
class Family:
    """A distribution with its canonical link (McCullagh and Nelder, 1989, chapter 2)."""

    mean: Callable[[Floats], Floats]
    """The expected outcome μ, from the linear predictor η."""
    link: Callable[[Floats], Floats]
    variance: Callable[[Floats], Floats]
    """The outcome's variance at μ, up to the dispersion. It is also dμ/dη."""
    inside: Callable[[Floats], Floats]
    """Moves a prediction to where `link` is finite."""
    cumulant: Callable[[Floats], Floats]
    """b(η), where an outcome's log-likelihood is yη − b(η)."""
    dispersions: int = 0
    """How many parameters the variance has of its own."""
    penalty_rounds: tuple[int, ...] = (4, 4)
    """How often a learnt penalty is updated, after each renewal of the likelihood's quadratic."""
    flat_penalty: float = 0.1
    """What stands for no penalty: just enough to keep the maximum finite."""

    def fit(
        self,
        z: Floats,
        y: Floats,
        weights: Floats | float = 1.0,
        *,
        offset: Floats | float = 0.0,
        penalty: Floats | float = 0.0,
        start: Floats | None = None,
        tolerance: float = 1e-9,
    ) -> GlmFit:
        def loss(eta: Floats) -> float:
            eta = eta + offset
            return float((weights * (self.cumulant(eta) - y * eta)).sum())

        def derivatives(eta: Floats) -> tuple[Floats, Floats]:
            mu = self.mean(eta + offset)
            # numpy knows a product with its own transpose, and works out only half of it.
            root = z.T * np.sqrt(weights * np.maximum(self.variance(mu), 1e-12))
            return z.T @ (weights * (y - mu)), root @ root.T

        return newton(z, loss, derivatives, penalty, start, tolerance)

    def dispersion(
        self, z: Floats, y: Floats, beta: Floats, weights: Floats | float, df: float
    ) -> float:
        return 1.0

    def ceiling(self, y: Floats) -> float:
        """Beyond this, no prediction from these outcomes is believed."""
        return np.inf

    def held_out(self, eta: Floats, moves: Floats) -> Floats:
        """The mean after one Newton step has taken `moves` from η."""
        return self.mean(eta - moves)

    def ridges(self, slight: float) -> tuple[float, float, float]:
        """The least penalties on an intercept, a standardised slope and its interaction.

        A prior SD of 2.5 keeps separation finite (Gelman et al., Ann Appl Stat 2008;2:1360).
        """
        return 1e-3, 1 / 2.5**2, 1 / 2.5**2

    def shifts(self, h: Floats, y: Floats, mu: Floats, weights: Floats) -> Floats:
        """The regression of y on columns `h` that share no row, with link(μ) as its offset."""
        fit = self.fit(h, y, weights, offset=self.link(mu), penalty=1e-6, tolerance=1e-14)
        return fit.coefficients


class _LeastSquares(Family):
    """The normal family, whose likelihood is exactly quadratic and always has a maximum."""

    def fit(self, z: Floats, y: Floats, weights: Floats | float = 1.0, **given: Any) -> GlmFit:
        weighted = z.T * weights
        information = weighted @ z
        information[np.diag_indices(len(information))] += given.get("penalty", 0)
        return GlmFit(solve(information, weighted @ (y - given.get("offset", 0))), information)

    def dispersion(
        self, z: Floats, y: Floats, beta: Floats, weights: Floats | float, df: float
    ) -> float:
        return float(np.sum(weights * (y - z @ beta) ** 2)) / df

    def ridges(self, slight: float) -> tuple[float, float, float]:
        """Interactions are held tighter, so an arm that lacks a category borrows the other's."""
        return 1e-10, slight / 1000, slight

    def shifts(self, h: Floats, y: Floats, mu: Floats, weights: Floats) -> Floats:
        return (weights * (y - mu)) @ h / (weights @ h**2)


class _Overdispersed(Family):
    """A quasi-likelihood, whose dispersion is Pearson's (Wedderburn, Biometrika 1974;61:439)."""

    def dispersion(
        self, z: Floats, y: Floats, beta: Floats, weights: Floats | float, df: float
    ) -> float:
        mu = self.inside(self.mean(z @ beta))
        squares = np.sum(weights * (y - mu) ** 2 / self.variance(mu))
        return max(float(squares) / df, 1e-3)

    def ridges(self, slight: float) -> tuple[float, float, float]:
        """Prior SDs of 1 and 0.5: no bound holds a rate back, as one does a risk."""
        return 1e-3, 1.0, 4.0

    def ceiling(self, y: Floats) -> float:
        return float(y.max()) + 1e-9

    def held_out(self, eta: Floats, moves: Floats) -> Floats:
        """A step upwards is taken on the mean's own scale, as its exponential would overshoot."""
        return self.mean(eta - np.maximum(moves, 0)) * (1 - np.minimum(moves, 0))


GAUSSIAN: Family = _LeastSquares(
    mean=np.asarray,
    link=np.asarray,
    variance=np.ones_like,
    inside=np.asarray,
    cumulant=lambda eta: eta**2 / 2,
    dispersions=1,
    penalty_rounds=(8,),
    flat_penalty=1e-6,
)
BINOMIAL = Family(
    mean=expit,
    link=logit,
    variance=lambda p: p * (1 - p),
    inside=lambda p: np.clip(p, 1e-9, 1 - 1e-9),
    cumulant=lambda eta: np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta))),
)
POISSON = Family(
    mean=lambda eta: np.exp(np.minimum(eta, 100.0)),
    link=np.log,
    variance=np.asarray,
    inside=lambda rate: np.maximum(rate, 1e-9),
    cumulant=lambda eta: np.exp(np.minimum(eta, 100.0)),
)
QUASI_POISSON: Family = _Overdispersed(**vars(POISSON))
logistic = BINOMIAL.fit
