"""Each arm's distribution over ordered levels: any method, once for each threshold."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from trialbridge.core import FitError, Floats
from trialbridge.effects.comparison import Setup
from trialbridge.effects.estimators.arm_means import ArmMeans, OutcomeFit, Surface
from trialbridge.effects.estimators.further_columns import Estimator
from trialbridge.effects.estimators.outcomes import Outcomes
from trialbridge.learners.matrices import matrix_power
from trialbridge.outcomes.base import LevelMeasure
from trialbridge.pooling.estimates import Curve
from trialbridge.pooling.scales import DIFFERENCE, Scale


@dataclass(frozen=True)
class ArmLevels:
    outcomes: Outcomes
    thresholds: list[ArmMeans]
    """The share above each level but the last."""

    @cached_property
    def above(self) -> Floats:
        """Arms by thresholds."""
        return falling(np.array([one.means for one in self.thresholds]).T)

    @cached_property
    def _measures(self) -> dict[Scale, LevelMeasure]:
        return self.outcomes.outcome.on_levels(self.above, self.outcomes.comparison.arms.sum(0))

    def on(self, scale: Scale) -> ArmMeans:
        measure = self._measures[scale]
        parts = list(zip(measure.gradients.T, self.thresholds, strict=True))
        influence = sum(
            gradient * one.influence for gradient, one in parts if one.influence is not None
        )
        other = sum(np.abs(g)[:, None] * _root(one.other_covariance) for g, one in parts)

        def surface() -> Surface:
            surfaces = [(gradient, one.surface) for gradient, one in parts if one.surface]
            # What the slopes leave is taken to move together over the thresholds.
            left = np.sum([g[:, None] * _root(one.unexplained) for g, one in surfaces], axis=0)
            return Surface(np.sum([g * one.slopes for g, one in surfaces], 0), left @ left.T)

        df = max(one.df for one in self.thresholds)
        return ArmMeans(
            measure.values,
            np.asarray(influence),
            df,
            surface if any(one.find_surface for one in self.thresholds) else None,
            np.dot(other, np.transpose(other)),
            measure.sd,
        )

    def stored(self) -> list[Curve]:
        comparison = self.outcomes.comparison
        variances = [np.diag(one.covariance(comparison.cluster)) for one in self.thresholds]
        in_target = [
            comparison.sds**2 @ one.surface.slopes**2 + np.diag(one.surface.unexplained)
            if one.surface
            else np.zeros(2)
            for one in self.thresholds
        ]
        return [
            Curve(survival=above, variances=v, target_sds=sds)
            for above, v, sds in zip(
                self.above, np.transpose(variances), np.sqrt(np.abs(in_target)).T, strict=True
            )
        ]


def falling(above: Floats) -> Floats:
    """Each row as the nearest shares that never rise."""
    return np.clip(
        [scipy.optimize.isotonic_regression(row, increasing=False).x for row in above], 0, 1
    )


def _root(covariance: Floats | float) -> Floats:
    if not np.any(covariance):
        return np.zeros((2, 2))
    return matrix_power(np.zeros((2, 2)) + covariance, 0.5)


def by_threshold(
    estimator: Estimator, outcomes: Outcomes, weights: Floats, setup: Setup
) -> OutcomeFit:
    """A level that the trial lacks has no patients in the target either, and shifts no other."""
    if not np.ptp(outcomes.y):
        raise FitError("all its patients are at one level")
    # Thresholds with as many patients above them are the same, and share a fit.
    distinct = {one.y.sum(): one for one in outcomes.thresholds if np.ptp(one.y)}
    fits = {count: estimator(one, weights, setup) for count, one in distinct.items()}

    def levels(weights: Floats) -> ArmLevels:
        means = {count: fit.means(weights).on(DIFFERENCE) for count, fit in fits.items()}
        constant = (ArmMeans(one.y[[0, 0]], None, 1.0) for one in outcomes.thresholds)
        pairs = zip(outcomes.thresholds, constant, strict=True)
        return ArmLevels(outcomes, [means.get(one.y.sum(), same) for one, same in pairs])

    names = dict.fromkeys(name for fit in fits.values() for name in fit.ensemble)
    ensemble = {n: float(np.mean([fit.ensemble.get(n, 0) for fit in fits.values()])) for n in names}
    return OutcomeFit(
        levels, ensemble, {k: v for f in fits.values() for k, v in f.failures.items()}
    )
