"""Synthetic times to an event, and their true effects."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from pydantic import Field

from trialbridge.core import Bools, Floats, Record
from trialbridge.data.labels import Number
from trialbridge.learners.survival.product_limit import log_hazard_ratio

STEPS = 48


class Survival(Record):
    """How a scenario's times arise. Its `baseline` and `effect` are then log hazards."""

    horizon: Number = Field(default=1.0, gt=0)
    shape: Number = Field(default=1.2, gt=0)
    """Weibull's. Where `baseline` is 0, the cumulative hazard reaches 1 at the horizon."""
    timing: Callable[[Floats], Floats | float] = lambda t: 1.0
    """What multiplies `effect` at each time."""
    dropout: Callable[[Floats, Bools], Floats | float] = lambda x, treated: 0.2
    """Each patient's hazard of dropping out, per horizon."""
    follow_up: Sequence[Number] = Field(default=(1.4,), min_length=1)
    """The longest in each trial, in horizons; the list repeats."""
    accrual: Number = Field(default=0.4, ge=0, lt=1)
    """The share of that over which patients enter."""

    @cached_property
    def _edges(self) -> Floats:
        return np.linspace(0, 1, STEPS + 1)

    def cumulative_hazards(self, baseline: Floats, effect: Floats) -> Floats:
        """People by steps, within which the hazard is constant."""
        timing = self.timing(self.horizon * (self._edges[1:] - 0.5 / STEPS))
        ratios = np.exp(baseline[:, None] + effect[:, None] * timing)
        return np.cumsum(ratios * np.diff(self._edges**self.shape), axis=1)

    def _ends(self, trial: int) -> tuple[float, float]:
        longest = self.follow_up[trial % len(self.follow_up)]
        return longest * (1 - self.accrual), longest

    def draw(
        self,
        x: Floats,
        treated: Bools,
        cumulative: Floats,
        trial: int,
        rng: np.random.Generator,
    ) -> tuple[Floats, Floats]:
        """Each patient's event by the horizon, and time."""
        n, reached = len(x), rng.exponential(size=len(x))
        step = np.minimum(np.sum(cumulative < reached[:, None], axis=1), STEPS - 1)
        low, high = np.pad(cumulative, [(0, 0), (1, 0)])[np.arange(n), [step, step + 1]]
        event = (step + (reached - low) / (high - low)) / STEPS
        dropout = rng.exponential(size=n) / np.maximum(self.dropout(x, treated), 1e-12)
        censored = np.minimum(dropout, rng.uniform(*self._ends(trial), n))
        seen = event <= np.minimum(censored, 1)
        return seen.astype(float), self.horizon * np.minimum(event, censored)

    def followed(self, x: Floats, treated: Bools, trial: int) -> Floats:
        """Arms by steps: how many of these patients would still be followed, without events."""
        middles, (first, last) = self._edges[1:] - 0.5 / STEPS, self._ends(trial)
        rates = np.broadcast_to(self.dropout(x, treated), len(x))
        running = np.clip((last - middles) / max(last - first, 1e-9), 0, 1)
        return np.array([~treated, treated]) @ np.exp(-np.outer(rates, middles)) * running

    def effects(self, cumulative: Sequence[Floats], followed: Floats) -> dict[str, float]:
        """By scale, as they are pooled: from (control, treated) over the whole population."""
        survival = np.array([np.r_[1, np.exp(-arm).mean(axis=0)] for arm in cumulative])
        alive, risks = (survival[:, 1:] + survival[:, :-1]) / 2, 1 - survival[:, -1]
        events = -np.diff(survival) * followed
        return {
            "hazard_ratio": log_hazard_ratio(events.sum(0), events[1].sum(), *(alive * followed)),
            "rmst_difference": float(self.horizon * (alive[1] - alive[0]).mean()),
            "difference": float(risks[1] - risks[0]),
            "ratio": float(np.log(risks[1] / risks[0])),
        }
