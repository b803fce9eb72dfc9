"""Proportional hazards, with a baseline that is constant within each interval of each stratum.

This is a Poisson regression on time at risk (Holford, Biometrics 1980;36:299). With D events in a
cell, and E = Σ e·exp(η) over its patients' times at risk e, the baseline's maximum is at D/E. What
remains of the log-likelihood is Σ δη − Σ D log E, whose cost does not grow with the intervals.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy

from trialbridge.core import Floats, Ints
from trialbridge.learners.glm import GlmFit, newton
from trialbridge.learners.survival.follow_up import FollowUp

LARGEST_LOG_RATIO = 50
ENOUGH_ROWS = 20_000
"""For a fit that only sets penalties or weights."""


def relative_hazard(eta: Floats) -> Floats:
    return np.exp(np.clip(eta, -LARGEST_LOG_RATIO, LARGEST_LOG_RATIO))


@dataclass(frozen=True)
class RiskSets:
    """At some coefficients. Arrays by cell are strata by intervals."""

    baseline: Floats
    """By cell: the hazard where η is zero."""
    means: Floats
    """By cell and column: over the time at risk, weighted by the hazard."""
    expected: Floats
    """Each patient's cumulative hazard."""
    information: Floats


@dataclass(frozen=True)
class ProportionalHazards:
    """It can stand in for a `Family` in `learnt_penalty`."""

    follow_up: FollowUp
    stratum: Ints
    strata: int

    penalty_rounds: ClassVar[tuple[int, ...]] = (4, 4)

    @cached_property
    def cell(self) -> Ints:
        return self.stratum * self.follow_up.intervals + self.follow_up.interval

    @cached_property
    def events(self) -> Floats:
        cells = self.strata * self.follow_up.intervals
        counts = np.bincount(self.cell, self.follow_up.event, cells)
        return counts.reshape(self.strata, -1).astype(float)

    @cached_property
    def _leaving(self) -> Any:
        """Sums over each cell's leavers; then the same, weighted by their time in it."""
        n, cells = len(self.cell), self.events.size
        shares = np.column_stack([np.ones(n), self.follow_up.fraction]).ravel()
        places = np.column_stack([self.cell, self.cell + cells]).ravel()
        return scipy.sparse.csc_array((shares, places, 2 * np.arange(n + 1)), (2 * cells, n))

    def over_time_at_risk(self, values: Floats) -> Floats:
        """Σ e·value in each cell, for a value or a row of them for each patient."""
        whole, part = (self._leaving @ values).reshape(2, *self.events.shape, *values.shape[1:])
        part[:, :-1] += np.cumsum(whole[:, :0:-1], axis=1)[:, ::-1]
        return part

    def _totals(self, ratio: Floats) -> Floats:
        # A cell may have no time at risk.
        return np.maximum(self.over_time_at_risk(ratio), 1e-30)

    def baseline(self, eta: Floats) -> Floats:
        return self.events / self._totals(relative_hazard(eta))

    def risk_sets(self, z: Floats, eta: Floats, events: Floats | None = None) -> RiskSets:
        """`events` may stand in for those that each cell had."""
        events = self.events if events is None else events
        ratio = relative_hazard(eta)
        totals = self._totals(ratio)
        baseline = events / totals
        means = self.over_time_at_risk(z * ratio[:, None]) / totals[..., None]
        expected = ratio * self.follow_up.accrued(baseline, self.stratum)
        between = (means * np.sqrt(events)[..., None]).reshape(events.size, z.shape[1])
        return RiskSets(baseline, means, expected, (z.T * expected) @ z - between.T @ between)

    def fit(
        self,
        z: Floats,
        y: Floats,
        weights: Floats | float = 1.0,
        *,
        penalty: Floats | float = 0.0,
        start: Floats | None = None,
        tolerance: float = 1e-9,
    ) -> GlmFit:
        """`y` is the follow-up's own `event`, and no `weights` are taken."""

        def loss(eta: Floats) -> float:
            totals = self._totals(relative_hazard(eta))
            return float(np.sum(self.events * np.log(totals)) - y @ eta)

        def derivatives(eta: Floats) -> tuple[Floats, Floats]:
            sets = self.risk_sets(z, eta)
            return z.T @ (y - sets.expected), sets.information

        return newton(z, loss, derivatives, penalty, start, tolerance)

    def dispersion(
        self, z: Floats, y: Floats, beta: Floats, weights: Floats | float, df: float
    ) -> float:
        return 1.0
