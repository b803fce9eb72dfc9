"""The studies' log-likelihoods for ordered levels, near any coefficients.

The model is that of adjacent categories (Agresti, Analysis of Ordinal Categorical Data, 2010):

    log P(level k) = tₖη + φₖᵀs + a constant

where η is the linear predictor, t the level's score and s the arm's shape. Unlike cumulative odds,
its likelihood needs only each level's count and the columns' moments with the score.
"""

from functools import cached_property

import numpy as np
from scipy.special import softmax

from trialbridge.core import FitError, Floats
from trialbridge.data.studies import PublishedStudy
from trialbridge.effects.network.likelihood import Likelihoods
from trialbridge.effects.network.moments import NormalColumns
from trialbridge.network.published import as_quadratic, linearised_levels
from trialbridge.pooling.estimates import StudyEstimate

SHAPE_SCALE = 2.0
"""Studies differ more in how they use a scale's levels than in the shapes of their hazards."""


def marginal_levels(people: Floats, scores: Floats, coefficients: Floats) -> tuple[Floats, Floats]:
    """People by their chances of each level; and levels by the gradients of the group's shares."""
    slopes, shape = np.split(coefficients, [people.shape[1]])
    chances = softmax(np.outer(people @ slopes, scores[:, 0]) + scores[:, 1:] @ shape, axis=1)
    means = chances @ scores
    by_slopes = (chances * (scores[:, 0] - means[:, :1])).T @ people
    by_shape = chances.sum(axis=0)[:, None] * scores[:, 1:] - chances.T @ means[:, 1:]
    return chances, np.hstack([by_slopes, by_shape]) / len(people)


class LevelLikelihoods(Likelihoods):
    @property
    def times(self) -> int:
        return len(self.outcome.levels) - 2

    @cached_property
    def shares(self) -> Floats:
        """Arms by levels; zero if not printed. A treatment gains one patient, spread over them."""
        shares = np.zeros((len(self.n), len(self.outcome.levels)))
        for a, arm in enumerate(self.rows):
            if arm.above is None or len(arm.above) != self.times + 1:
                raise FitError("a summary lacks its arms' levels")
            shares[a] = -np.diff(arm.above, prepend=1, append=0)
        for study, _, arms in self.published:
            if study.level_counts is not None:
                shares[arms] = study.level_counts / study.n[:, None]
        overall = self.n @ shares + 0.5
        return shares + np.outer(self.added, overall / overall.sum())

    @cached_property
    def scores(self) -> Floats:
        """Levels by (t, φ). Over two SDs, t makes η about a log odds."""
        positions, weights = np.arange(self.times + 2), self.n @ np.abs(self.shares)
        centred = positions - np.average(positions, weights=weights)
        sd = max(np.sqrt(np.average(centred**2, weights=weights)), 0.5)
        basis = np.linalg.qr(np.vander(positions, 2), "complete")[0]
        return np.column_stack([centred / (2 * sd), SHAPE_SCALE * basis[:, 2:]])

    def start(self) -> Floats:
        logs = np.log(self.n @ np.abs(self.shares))
        fitted = np.linalg.lstsq(np.column_stack([self.scores, np.ones(len(logs))]), logs)[0]
        return np.tile(
            np.insert(fitted[:-1], 1, np.zeros(self.means.shape[1] - 1)), (len(self.n), 1)
        )

    def quadratics(self, coefficients: Floats, spent: float) -> list[tuple[Floats, Floats]]:
        count, width, scores = len(self.rows), self.means.shape[1], self.scores
        own, shares = coefficients[:count], self.shares[:count]
        columns = NormalColumns(self.means, self.covariances, own[:, :width])
        shape = own[:, width:] @ scores[:, 1:].T
        chances = softmax(columns.eta[..., None] * scores[:, 0] + shape[:, None], axis=2)
        means = chances @ scores
        apart = scores - means[:, :, None]
        covariances = np.einsum("ank,anki,ankj->anij", chances, apart, apart, optimize=True)

        h = np.zeros((count, own.shape[1], own.shape[1]))
        h[:, :width, :width] = columns.mean_outer(covariances[..., 0, 0])
        h[:, width:, :width] = columns.mean_times(covariances[:, :, 0, 1:].transpose(0, 2, 1))
        h[:, :width, width:] = h[:, width:, :width].transpose(0, 2, 1)
        h[:, width:, width:] = np.moveaxis(covariances[..., 1:, 1:], 1, -1) @ columns.weights
        total, step = shares.sum(axis=1, keepdims=True), scores[1, 0] - scores[0, 0]
        observed = step * self.with_y + (shares @ scores[:, :1]) * self.means
        by_slopes = observed - total * columns.mean_times(means[:, None, :, 0])[:, 0]
        by_shape = shares @ scores[:, 1:] - total * (columns.weights @ means[..., 1:])
        h *= (self.size[:, None] * total)[..., None]
        g = self.size[:, None] * np.hstack([by_slopes, by_shape]) + (h @ own[..., None])[..., 0]
        tables = [
            self._linearised(study, points, self.shares[arms], coefficients[arms])
            for study, points, arms in self.published
        ]
        return self._by_study(h, g) + list(map(as_quadratic, tables))

    def _linearised(
        self, study: PublishedStudy, points: Floats, shares: Floats, coefficients: Floats
    ) -> StudyEstimate:
        arms = [
            marginal_levels(z, self.scores, c) for z, c in zip(points, coefficients, strict=True)
        ]
        seen = None if study.scale else shares / shares.sum(axis=1, keepdims=True)
        return linearised_levels(study, self.outcome, seen, arms, coefficients)
