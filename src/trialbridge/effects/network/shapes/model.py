"""The fitted network, where each treatment has a run of values in the target."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg import block_diag

from trialbridge.core import Floats
from trialbridge.effects.network.heterogeneity import TargetMeans
from trialbridge.effects.network.model import Level, NetworkModel
from trialbridge.network.multilevel import MultilevelFit
from trialbridge.pooling.curves import PooledCurve


class ShapedNetworkModel(NetworkModel, ABC):
    @abstractmethod
    def _level(self, fit: MultilevelFit) -> Level: ...

    @abstractmethod
    def _marginal(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        """An arm's values over the target, their gradients, and each person's part in them."""

    @abstractmethod
    def curve(self, treatment: int) -> PooledCurve: ...

    def _in_target(self, fit: MultilevelFit) -> TargetMeans:
        """The baseline's shape is the studies' mean, under the weights that its level has."""
        width, studies = fit.coefficients.shape[1], len(self.data.studies)
        own = np.r_[0, width - self.likelihoods.times : width]
        level, of_level, variance, settings = self._level(fit)
        weights = of_level[: -len(self.arms.study)][-studies:]
        shares = weights[weights > 0]
        shapes, of_shapes, errors = map(
            np.array, zip(*map(fit.own_shape, np.flatnonzero(weights > 0).tolist()), strict=True)
        )
        apart = shapes - shares @ shapes
        between = apart.T @ apart / max(len(shares) - 1, 1)
        covariance = block_diag(variance, np.tensordot(shares**2, errors + between, 1))
        of_baseline = np.vstack([of_level, np.tensordot(shares, of_shapes, 1)])

        to_treatments = fit.prior.to_coefficients[: len(self.data.treatments) * width]
        coefficients = (to_treatments @ fit.mean).reshape(-1, width)
        coefficients[:, own] += np.r_[level, shares @ shapes]
        values, gradients, people = zip(*map(self._marginal, coefficients), strict=True)
        by_baseline = np.vstack(gradients)[:, own]
        return TargetMeans(
            fit,
            np.concatenate(values),
            block_diag(*gradients) @ to_treatments + by_baseline @ of_baseline,
            by_baseline,
            by_baseline @ covariance @ by_baseline.T,
            settings,
            self._shared(np.hstack(people)),
        )

    def ranked(self, draws: Floats) -> Floats:
        """By the contrasts with the first treatment, turned to rise with the outcome."""
        contrasts = [self.gradient(t, 0, self.grid) for t in range(len(self.data.treatments))]
        estimates, gradients = map(np.array, zip(*contrasts, strict=True))
        values = estimates + (draws - self.grid.mixed.mean) @ gradients.T
        return -values if self.scale in self.outcome.in_time else values
