"""The studies' log-likelihoods for an outcome with curves, near any coefficients.

An arm's is Σ δη − Σₖ μₖ. The first sum is over its events, and needs only their moments. μₖ is the
number of events expected in interval k, which its `ArmHazards` give.
"""

from functools import cached_property

import numpy as np

from trialbridge.core import FitError, Floats, Ints
from trialbridge.effects.network.likelihood import Likelihoods
from trialbridge.effects.summary import ArmHazards
from trialbridge.learners.survival.hazards import relative_hazard
from trialbridge.learners.survival.measures import followed
from trialbridge.network.published import PublishedCurves, as_quadratic, time_columns


class CurveLikelihoods(Likelihoods):
    @cached_property
    def in_time(self) -> Floats:
        assert self.outcome.grid is not None
        return time_columns(len(self.outcome.grid) - 1)

    @property
    def times(self) -> int:
        return self.in_time.shape[1]

    @cached_property
    def hazards(self) -> list[ArmHazards]:
        own = [arm.hazards for arm in self.rows if arm.hazards]
        if [len(one.events) for one in own] != [len(self.in_time)] * len(self.rows):
            raise FitError("a summary lacks its arms' time at risk")
        return own

    @cached_property
    def counts(self) -> tuple[Floats, Floats, Ints]:
        """Each arm's events and time at risk by interval, and its reach; zero if not printed."""
        events, exposure = np.zeros((2, len(self.n), len(self.in_time)))
        reach = np.zeros(len(self.n), int)
        for a, own in enumerate(self.hazards):
            events[a], exposure[a], reach[a] = own.events, own.exposure, own.reach
        for study, _, arms in self.published:
            for a, curve in zip(arms, study.curves or (), strict=False):
                events[a], exposure[a], reach[a] = curve.events, curve.time_at_risk, curve.reach
        return events, exposure, reach

    @cached_property
    def followed(self) -> Floats:
        """Over all the studies: the share who would be under follow-up in each interval."""
        events, exposure, _ = self.counts
        total = np.sum(list(map(followed, events, exposure, self.n)), axis=0)
        return total / total[0] if total[0] else np.ones(len(total))

    @cached_property
    def log_rate(self) -> float:
        events, exposure, _ = self.counts
        return float(np.log((events.sum() + 0.5) / (exposure.sum() + len(self.in_time))))

    def start(self) -> Floats:
        events, exposure, _ = self.counts
        start = np.zeros((len(self.n), self.means.shape[1] + self.times))
        start[:, 0] = np.log((events.sum(1) + 1) / (exposure.sum(1) + np.exp(-self.log_rate)))
        return start

    def quadratics(self, coefficients: Floats, spent: float) -> list[tuple[Floats, Floats]]:
        count, width = len(self.rows), coefficients.shape[1]
        h, g = np.zeros((count, width, width)), np.zeros((count, width))
        for a in range(count):
            h[a], g[a] = self._of_arm(a, coefficients[a])
        tables = [
            PublishedCurves(
                study,
                points,
                self.in_time,
                self.outcome,
                self.followed,
                (self.added * self.n / 2)[own],
            ).linearised(coefficients[own])
            for study, points, own in self.published
        ]
        return self._by_study(h, g) + list(map(as_quadratic, tables))

    def _of_arm(self, a: int, coefficients: Floats) -> tuple[Floats, Floats]:
        own, lift = self.hazards[a], self.lifts[self.arms.study[a]][:, 1:]
        width, covariance = len(lift), own.covariance.reshape(lift.shape[1], lift.shape[1])
        at_means = np.hstack([np.tile(self.means[a], (len(self.in_time), 1)), self.in_time])
        step = coefficients[:width] @ lift - own.slopes
        pull = covariance @ step
        log_risk = own.log_risk + (own.trend + pull / 2) @ step
        expected = own.exposure * relative_hazard(at_means @ coefficients + log_risk)
        at_risk = at_means.copy()
        at_risk[:, :width] += (own.trend + pull) @ lift.T

        added = self.added[a] * self.n[a] / 2 * own.exposure / max(own.exposure.sum(), 1e-9)
        g = own.events @ at_means + (added - expected) @ at_risk
        g[:width] += self.n[a] * self.with_y[a]
        h = (at_risk.T * expected) @ at_risk
        h[:width, :width] += expected.sum() * lift @ covariance @ lift.T
        share = self.size[a] / self.n[a]
        return share * h, share * (g + h @ coefficients)
