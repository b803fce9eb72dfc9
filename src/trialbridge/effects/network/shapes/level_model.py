"""The fitted network for ordered levels. A treatment's values are its log odds above each."""

import numpy as np

from trialbridge.core import Floats
from trialbridge.effects.network.heterogeneity import OverTau
from trialbridge.effects.network.model import Level
from trialbridge.effects.network.shapes.level_likelihood import LevelLikelihoods, marginal_levels
from trialbridge.effects.network.shapes.model import ShapedNetworkModel
from trialbridge.learners.glm import BINOMIAL, GAUSSIAN, expit, logit
from trialbridge.network.multilevel import MultilevelFit
from trialbridge.network.published import contrast_of_levels
from trialbridge.pooling.curves import PooledCurve


class LevelNetworkModel(ShapedNetworkModel):
    likelihoods_of = LevelLikelihoods
    likelihoods: LevelLikelihoods

    def _level(self, fit: MultilevelFit) -> Level:
        return self._baseline(fit, GAUSSIAN)

    def _marginal(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        people, gradients = marginal_levels(
            self.people.target, self.likelihoods.scores, coefficients
        )
        over = np.tri(people.shape[1], people.shape[1] - 1, -1)
        above = BINOMIAL.inside(people.mean(axis=0) @ over)
        over = over / BINOMIAL.variance(above)
        return logit(above), over.T @ gradients, people @ over

    def _above(self, grid: OverTau) -> Floats:
        return np.minimum.accumulate(
            expit(grid.mixed.mean).reshape(len(self.data.treatments), -1), 1
        )

    def gradient(self, treatment: int, comparator: int, grid: OverTau) -> tuple[float, Floats]:
        pair, above = [comparator, treatment], self._above(grid)
        estimate, own = contrast_of_levels(above[pair], np.ones(2), self.outcome, self.scale)
        gradient = np.zeros(above.shape)
        np.add.at(gradient, pair, own * BINOMIAL.variance(above[pair]))
        return estimate, gradient.ravel()

    def arm(self, linked: Floats) -> tuple[float, Floats]:
        """Its mean level."""
        return 1 + float(expit(linked).sum()), BINOMIAL.variance(expit(linked))

    def curve(self, treatment: int) -> PooledCurve:
        own, above = self.values_of(treatment), self._above(self.grid)[treatment]
        variances = np.diag(self.grid.mixed.covariance + self.means.shared)[own]
        return PooledCurve(above, variances * BINOMIAL.variance(above) ** 2)
