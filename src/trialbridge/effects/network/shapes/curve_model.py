"""The fitted network for an outcome with curves, and each treatment's curve in the target."""

from functools import cached_property

import numpy as np

from trialbridge.core import FitError, Floats, Ints, listing
from trialbridge.effects.network.heterogeneity import OverTau, TargetMeans
from trialbridge.effects.network.model import Level
from trialbridge.effects.network.shapes.curve_likelihood import CurveLikelihoods
from trialbridge.effects.network.shapes.model import ShapedNetworkModel
from trialbridge.learners.glm import BINOMIAL
from trialbridge.learners.survival.measures import StepHazards
from trialbridge.network.multilevel import MultilevelFit
from trialbridge.network.published import contrast_of_hazards, marginal_hazards
from trialbridge.pooling.curves import PooledCurve


class CurveNetworkModel(ShapedNetworkModel):
    likelihoods_of = CurveLikelihoods
    likelihoods: CurveLikelihoods

    @cached_property
    def _followed_to(self) -> tuple[Ints, Ints]:
        """By treatment: its whole intervals, and those with anyone at risk, in its longest trial.

        One that is known only by its hazard ratio is taken to keep that ratio.
        """
        _, exposure, reach = self.likelihoods.counts
        both = np.zeros((2, len(self.data.treatments)), int)
        for longest, own in zip(both, (reach, np.sum(exposure > 0, axis=1)), strict=True):
            np.maximum.at(longest, self.arms.treatment, own)
        printed = both[1] == 0
        both[:, printed] = both.max(axis=1, keepdims=True)
        return both[0], np.where(both[1] > 0, both[1], exposure.shape[1])

    def has(self, treatment: int) -> bool:
        whole = self._followed_to[0][treatment] == len(self.likelihoods.in_time)
        return self.scale is self.outcome.model_scale or bool(whole)

    def _in_target(self, fit: MultilevelFit) -> TargetMeans:
        if short := [name for t, name in enumerate(self.data.treatments) if not self.has(t)]:
            raise FitError(f"no trial follows {listing(short)} to the horizon")
        return super()._in_target(fit)

    def _level(self, fit: MultilevelFit) -> Level:
        # Around the overall rate, a mean of odds is near one of logs, but allows for no events.
        return self._baseline(fit, BINOMIAL, self.likelihoods.log_rate)

    def _marginal(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        arm = marginal_hazards(self.people.target, self.likelihoods.in_time, coefficients)
        return np.log(arm.hazards), arm.gradients, -np.diff(arm.survival, prepend=1) / arm.hazards

    def gradient(self, treatment: int, comparator: int, grid: OverTau) -> tuple[float, Floats]:
        """A hazard ratio is over the studies' follow-up, for as long as both treatments had any."""
        pair, hazards = [comparator, treatment], self._hazards(grid)
        followed = self.likelihoods.followed.copy()
        followed[self._followed_to[1][pair].min() :] = 0
        estimate, own = contrast_of_hazards(hazards[pair], followed, self.outcome, self.scale)
        gradient = np.zeros(hazards.shape)
        np.add.at(gradient, pair, own)
        return estimate, gradient.ravel()

    def _hazards(self, grid: OverTau) -> Floats:
        return np.exp(grid.mixed.mean).reshape(len(self.data.treatments), -1)

    def arm(self, linked: Floats) -> tuple[float, Floats]:
        steps = StepHazards(np.exp([linked, linked]), np.ones((2, len(linked))))
        measure = self.outcome.measures(steps.curves)[self.scale]
        return float(measure.values[0]), steps.gradient(measure)[0]

    def curve(self, treatment: int) -> PooledCurve:
        own, reach = self.values_of(treatment), self._followed_to[0][treatment]
        covariance = (self.grid.mixed.covariance + self.means.shared)[own, own]
        hazards = self._hazards(self.grid)[treatment]
        survival = np.exp(-np.cumsum(hazards))
        gradients = np.tril(np.outer(survival, hazards))
        variances = np.maximum(np.sum(gradients @ covariance * gradients, axis=1), 0)
        return PooledCurve(survival[:reach], variances[:reach])
