"""What two arms' survival curves on the grid say: risks, restricted means and the hazard ratio."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import entr, exprel

from trialbridge.core import Floats
from trialbridge.learners.survival.product_limit import log_hazard_ratio


@dataclass(frozen=True)
class Curves:
    """Arrays are (control, treated) by intervals."""

    survival: Floats
    """At the interval's end."""
    position: Floats
    """How far through the interval its events fall, on average."""
    followed: Floats
    """How many of the trial's patients would be under follow-up, were there no events."""

    @cached_property
    def falls(self) -> Floats:
        return -np.diff(self.survival, prepend=1)

    @cached_property
    def time_at_risk(self) -> Floats:
        return self.survival + self.position * self.falls

    def measure(self, values: Floats, by_falls: Floats, by_time_at_risk: Floats) -> "Measure":
        """From the gradients in `falls` and `time_at_risk`."""
        by_falls = by_falls + by_time_at_risk * self.position
        by_survival = by_time_at_risk + np.diff(by_falls, append=0)
        return Measure(values, by_survival, by_time_at_risk * self.falls)

    @property
    def per_log_hazard(self) -> float:
        """How far the area under a curve moves with its log hazard, in intervals."""
        return float(entr(np.clip(self.time_at_risk, 1e-9, 1 - 1e-9)).sum() / 2)


@dataclass(frozen=True, eq=False)
class Measure:
    """A number for each arm, and its gradients in that arm's own curve."""

    values: Floats
    by_survival: Floats
    by_position: Floats


@dataclass(frozen=True)
class StepHazards:
    """Two arms' hazards, constant within each interval."""

    hazards: Floats
    followed: Floats

    @cached_property
    def _position(self) -> tuple[Floats, Floats]:
        """With its slope in the log hazard."""
        h = np.clip(self.hazards, 1e-3, 50)
        return 1 / h - 1 / np.expm1(h), h / (2 * np.sinh(h / 2)) ** 2 - 1 / h

    @cached_property
    def curves(self) -> Curves:
        return Curves(np.exp(-np.cumsum(self.hazards, axis=1)), self._position[0], self.followed)

    def gradient(self, measure: Measure) -> Floats:
        """In each arm's log hazards."""
        later = np.cumsum((measure.by_survival * self.curves.survival)[:, ::-1], axis=1)[:, ::-1]
        return measure.by_position * self._position[1] - self.hazards * later


def followed(events: Floats, exposure: Floats, patients: int) -> Floats:
    """One arm's `followed`: its time at risk, over what its life table gives a patient."""
    hazard = np.minimum(events / np.maximum(exposure, 1e-9), 50)
    alive = np.exp(hazard - np.cumsum(hazard)) * exprel(-hazard)
    return np.minimum(exposure / np.maximum(alive, 1e-300), patients)


def risk(curves: Curves) -> Measure:
    """By the horizon."""
    shape = curves.survival.shape
    return curves.measure(1 - curves.survival[:, -1], np.ones(shape), np.zeros(shape))


def restricted_mean(curves: Curves, width: float) -> Measure:
    """The area under the curve, whose intervals have this `width`."""
    shape = curves.survival.shape
    area = width * curves.time_at_risk.sum(axis=1)
    return curves.measure(area, np.zeros(shape), np.full(shape, width))


def hazards(curves: Curves) -> Measure:
    """What Cox's model would find, had these curves been `followed` as the trial was.

    Its score is U = Σ d₁π₀ − d₀π₁ over the intervals. Here d is an arm's events, and π its share of
    the hazard at the ratio θ. To first order, log θ moves by U's change over Σ (d₀ + d₁)π₀π₁.
    """
    events, exposure = curves.followed * curves.falls, curves.followed * curves.time_at_risk
    # Where only one arm is at risk, events say nothing of the ratio.
    total = events.sum(axis=0) * (exposure > 0).all(axis=0)
    log_ratio = log_hazard_ratio(total, float(events[1] @ (total > 0)), *exposure)
    relative = np.array([[1], [np.exp(log_ratio)]])
    at_risk = np.maximum(np.sum(relative * exposure, axis=0), 1e-300)
    others = (relative * exposure / at_risk)[::-1]
    values = event_shares(log_ratio, float(events.sum()), curves.followed[:, 0])
    information = total @ others.prod(axis=0)
    by_events = values[:, None] * curves.followed * others / (information or np.inf)
    return curves.measure(values, by_events, -by_events * total * relative / at_risk)


def event_shares(log_ratio: float, events: float, sizes: Floats) -> Floats:
    """The arms' events a patient, shared out so that their ratio is the hazard ratio.

    Unlike that ratio they stay finite in an arm without events, so they can be pooled first.
    """
    relative = np.array([1, np.exp(log_ratio)])
    return relative * events / max(float(sizes @ relative), 1e-300)


def median(survival: Floats) -> float:
    """In intervals, with a constant hazard inside each; NaN if the curve stays above a half."""
    if not (below := survival <= 0.5 + 1e-12).any():
        return np.nan
    k = int(below.argmax())
    before, after = np.r_[1, survival][k : k + 2]
    return float(
        k + (np.log(2 * before) / np.log(before / after) if after > 0 else 1 - 0.5 / before)
    )
