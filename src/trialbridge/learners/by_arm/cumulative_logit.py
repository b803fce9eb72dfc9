"""Ordered levels by their cumulative odds (McCullagh, J R Stat Soc B 1980;42:109).

    logit P(Y > k) = (1, x)ᵀθ + cₖ

The middle cut point is zero. The others lie the widths of the levels between from it, and κ holds
those widths' logarithms, so the cut points are in order whatever κ is.
"""

from dataclasses import dataclass

import numpy as np

from trialbridge.core import Floats
from trialbridge.learners.glm import expit, logit

# Of a level's log width.
NARROWEST, WIDEST = -15.0, 5.0


def width_terms(levels: int) -> tuple[str, ...]:
    """The names of κ. The lowest level, which counts as 1, and the highest have no width."""
    return tuple(f"(width of level {k})" for k in range(2, levels))


def middle_cut(levels: int) -> int:
    """The position of the level above which the cut point is zero."""
    return (levels - 2) // 2


def cut_points(kappa: Floats) -> tuple[Floats, Floats]:
    """c, and its slopes in κ."""
    after = np.tri(len(kappa) + 1, len(kappa), -1)
    slopes = (after[len(kappa) // 2] - after) * np.exp(np.clip(kappa, NARROWEST, WIDEST))
    return slopes.sum(axis=1), slopes


def without_covariates(counts: Floats) -> tuple[float, Floats]:
    """The intercept and κ that give these counts of the levels, with half a patient more each."""
    cuts = logit(1 - np.cumsum(counts + 0.5)[:-1] / np.sum(counts + 0.5))
    return float(cuts[middle_cut(len(counts))]), np.log(-np.diff(cuts))


def chances(log_odds: Floats) -> tuple[Floats, Floats]:
    """Those of each level, and dP(Y > k)/dη. The last axis has the cut points.

    As products, since a difference would lose a rare level to rounding.
    """
    above, below, ones = expit(log_odds), expit(-log_odds), np.ones((*log_odds.shape[:-1], 1))
    apart = np.concatenate([ones, -np.expm1(np.diff(log_odds)), ones], axis=-1)
    levels = np.concatenate([ones, above], axis=-1) * np.concatenate([below, ones], axis=-1) * apart
    return np.maximum(levels, 1e-300), above * below


@dataclass(frozen=True)
class CumulativeLikelihood:
    """One arm's likelihood, as a function of its own (θ, κ)."""

    z: Floats
    shares: Floats
    """Patients by levels: 1 at each one's own."""

    def _fitted(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        theta, kappa = np.split(coefficients, [self.z.shape[1]])
        cuts, slopes = cut_points(kappa)
        return *chances((self.z @ theta)[:, None] + cuts), slopes

    def loss(self, coefficients: Floats) -> float:
        return -float(np.sum(self.shares * np.log(self._fitted(coefficients)[0])))

    def _by_cut(self, levels: Floats, density: Floats) -> tuple[Floats, Floats, Floats]:
        """Each patient's score in the cut points; their information with η, and with the next."""
        lower, upper = density / levels[:, :-1], density / levels[:, 1:]
        score = upper * self.shares[:, 1:] - lower * self.shares[:, :-1]
        total = self.shares.sum(axis=1, keepdims=True)
        moves = -np.diff(density, prepend=0, append=0) * total
        with_next = -upper[:, :-1] * density[:, 1:] * total
        return score, upper * moves[:, 1:] - lower * moves[:, :-1], with_next

    def residuals(self, coefficients: Floats) -> tuple[Floats, Floats]:
        score, with_eta, _ = self._by_cut(*self._fitted(coefficients)[:2])
        return score.sum(axis=1), with_eta.sum(axis=1)

    def derivatives(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """The score and Fisher's information."""
        levels, density, slopes = self._fitted(coefficients)
        score, with_eta, with_next = self._by_cut(levels, density)
        z, cross, steps = self.z, self.z.T @ with_eta @ slopes, np.diff(slopes, axis=0)
        of_widths = (slopes.T * with_eta.sum(axis=0)) @ slopes
        of_widths -= (steps.T * with_next.sum(axis=0)) @ steps
        information = np.block([[(z.T * with_eta.sum(axis=1)) @ z, cross], [cross.T, of_widths]])
        return np.r_[score.sum(axis=1) @ z, score.sum(axis=0) @ slopes], information
