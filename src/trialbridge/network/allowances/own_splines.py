"""A ridge regression in which each arm has splines of its own, beside those that all arms share.

No patient is in two arms, so the arms' own splines meet only through the shared coefficients, and
can be taken out one arm at a time. The whole information is never formed: with 300 covariates and
three arms, it would have 7,800 rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trialbridge.core import Floats, Ints
from trialbridge.learners.glm import GAUSSIAN, Family
from trialbridge.learners.matrices import inverse
from trialbridge.learners.smoother import updated_penalty


@dataclass(frozen=True)
class Design:
    """The coefficients are the `shared` ones, which end with the splines, then each arm's own."""

    rows: Sequence[Floats]
    """For each arm, the shared columns that are not zero there."""
    places: Sequence[Ints]
    """Those columns' coefficients."""
    shared: int
    splines: int

    def own(self, a: int) -> slice:
        return slice(self.shared + a * self.splines, self.shared + (a + 1) * self.splines)

    def times(self, b: Floats) -> list[Floats]:
        """Xb, by arm."""
        products = []
        for a, (x, place) in enumerate(zip(self.rows, self.places, strict=True)):
            summed = b[place]
            summed[len(place) - self.splines :] += b[self.own(a)]
            products.append(x @ summed)
        return products

    def score(self, residuals: Sequence[Floats]) -> Floats:
        """Xᵀr."""
        total = np.zeros(self.shared + len(self.rows) * self.splines)
        for a, (x, place, r) in enumerate(zip(self.rows, self.places, residuals, strict=True)):
            part = r @ x
            total[place] += part
            total[self.own(a)] = part[len(place) - self.splines :]
        return total

    def squares(self, weights: Sequence[Floats]) -> list[Floats]:
        """Each arm's part of XᵀWX."""
        roots = (x * np.sqrt(w)[:, None] for x, w in zip(self.rows, weights, strict=True))
        return [root.T @ root for root in roots]

    def in_place(self, squares: Sequence[Floats]) -> Floats:
        """Those, each among all the shared coefficients."""
        placed = np.zeros((len(squares), self.shared, self.shared))
        for whole, place, part in zip(placed, self.places, squares, strict=True):
            whole[np.ix_(place, place)] = part
        return placed


class Inverse:
    """Of XᵀWX + P. With A an arm's own block and C its block with the shared coefficients, the
    gain is K = A⁻¹C, and the shared coefficients' information loses CᵀK."""

    def __init__(self, design: Design, squares: Sequence[Floats], penalty: Floats) -> None:
        self.design, unit = design, np.eye(design.splines)
        self.alone: list[Floats] = []
        self.gains: list[Floats] = []
        information = np.diag(penalty[: design.shared])
        ridge = penalty[-1]  # The arms' own splines all have the same.
        for gram, place in zip(squares, design.places, strict=True):
            k = len(place) - design.splines
            alone = np.linalg.inv(gram[k:, k:] + ridge * unit)
            gain = np.hstack([alone @ gram[k:, :k], unit - ridge * alone])
            left = np.empty_like(gram)
            left[k:], left[:k, :k] = ridge * gain, gram[:k, :k] - gram[:k, k:] @ gain[:, :k]
            left[:k, k:] = left[k:, :k].T
            information[np.ix_(place, place)] += left
            self.alone.append(alone)
            self.gains.append(gain)
        self.of_shared = inverse(information)

    def times(self, right: Floats) -> Floats:
        design, result = self.design, right.copy()
        for a, place in enumerate(design.places):
            result[place] -= self.gains[a].T @ right[design.own(a)]
        result[: design.shared] = self.of_shared @ result[: design.shared]
        for a, place in enumerate(design.places):
            own = design.own(a)
            result[own] = self.alone[a] @ right[own] - self.gains[a] @ result[place]
        return result

    def diagonal(self) -> Floats:
        own = [np.diag(alone) + self._forms(a, self.gains[a]) for a, alone in enumerate(self.alone)]
        return np.concatenate([np.diag(self.of_shared), *own])

    def leverages(self, a: int) -> Floats:
        """xᵀ(XᵀWX + P)⁻¹x, for each patient of an arm."""
        x = self.design.rows[a]
        own = x[:, x.shape[1] - self.design.splines :]
        alone: Floats = np.einsum("ij,ij->i", own @ self.alone[a], own)
        return alone + self._forms(a, x - own @ self.gains[a])

    def _forms(self, a: int, rows: Floats) -> Floats:
        place = self.design.places[a]
        return np.asarray(np.einsum("ij,ij->i", rows @ self.of_shared[np.ix_(place, place)], rows))


def learnt_penalties(
    design: Design, outcomes: Sequence[Floats], family: Family, least: Floats, group: Ints
) -> Floats:
    """As `learners.smoother.learnt_penalty` would give from the whole of X."""
    y, penalty = np.concatenate(outcomes), np.where(group > 0, 10.0, least)
    beta = np.zeros(len(group))
    for rounds in family.penalty_rounds:
        squares, score = _near_maximum(design, outcomes, family, penalty, beta)
        for _ in range(rounds):
            covariance = Inverse(design, squares, penalty)
            beta = covariance.times(score)
            freedom = np.maximum(1 - penalty * covariance.diagonal(), 0)
            del covariance  # Before the next is made, as it may take hundreds of megabytes.
            eta, df = np.concatenate(design.times(beta)), max(len(y) - freedom.sum(), 1)
            dispersion = family.dispersion(eta[:, None], y, np.ones(1), 1.0, df)
            penalty = updated_penalty(beta, dispersion * freedom, least, group, len(y))
        del squares
    return penalty


def _near_maximum(
    design: Design, outcomes: Sequence[Floats], family: Family, penalty: Floats, beta: Floats
) -> tuple[list[Floats], Floats]:
    """The likelihood's quadratic, as XᵀWX and XᵀW times the working response."""
    y = np.concatenate(outcomes)

    def loss(beta: Floats) -> float:
        eta = np.concatenate(design.times(beta))
        return float(np.sum(family.cumulant(eta) - y * eta) + penalty @ beta**2 / 2)

    for _ in range(40):
        etas = design.times(beta)
        means = [family.mean(eta) for eta in etas]
        weights = [np.maximum(family.variance(mean), 1e-12) for mean in means]
        arms = zip(weights, etas, outcomes, means, strict=True)
        squares, score = (
            design.squares(weights),
            design.score([w * e + y - m for w, e, y, m in arms]),
        )
        if family is GAUSSIAN:
            break
        step = Inverse(design, squares, penalty).times(score) - beta
        if max(np.abs(moved).max() for moved in design.times(step)) ** 2 < 1e-3:
            break
        current = loss(beta)
        halved = (beta + step / 2**k for k in range(30))
        beta = next((b for b in halved if loss(b) <= current + 1e-12 * abs(current)), beta)
    return squares, score
