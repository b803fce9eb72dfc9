"""A comparison's follow-up, with its models of the event's hazard, Q, and of censoring, G."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trialbridge.core import Floats, Ints
from trialbridge.effects.estimators.arm_design import ARM_CODES, ArmDesign
from trialbridge.effects.estimators.outcomes import Outcomes
from trialbridge.learners.glm import POISSON
from trialbridge.learners.matrices import inverse
from trialbridge.learners.smoother import learnt_penalty
from trialbridge.learners.survival.censoring import Censoring, chance_uncensored
from trialbridge.learners.survival.follow_up import FollowUp
from trialbridge.learners.survival.hazards import ENOUGH_ROWS, ProportionalHazards, relative_hazard
from trialbridge.learners.survival.measures import followed
from trialbridge.learners.survival.product_limit import EventTimes, ProductLimit
from trialbridge.pooling.scales import Scale

LARGEST_CUMULATIVE = 100
MOST_LEVERAGE = 0.5


@dataclass(frozen=True)
class CurveOutcomes(Outcomes):
    """Everything here is of the completers, and is worked out once for all the methods."""

    follow_up: FollowUp

    @cached_property
    def arm(self) -> Ints:
        return self.comparison.completers.treated.astype(int)

    @cached_property
    def members(self) -> list[Ints]:
        return [np.flatnonzero(self.arm == arm) for arm in (0, 1)]

    @cached_property
    def by_arm(self) -> list[FollowUp]:
        return [self.follow_up.take(rows) for rows in self.members]

    @cached_property
    def reach(self) -> int:
        return min(own.reach for own in self.by_arm)

    def has(self, scale: Scale) -> bool:
        """Only the model's own scale can do without the whole curve."""
        return scale is self.outcome.model_scale or self.reach == self.follow_up.intervals

    @cached_property
    def followed(self) -> Floats:
        return np.array(
            [followed(own.events, own.time_at_risk, len(own.time)) for own in self.by_arm]
        )

    @cached_property
    def hazards(self) -> ProportionalHazards:
        """Each arm has its own baseline."""
        return ProportionalHazards(self.follow_up, self.arm, 2)

    @cached_property
    def event_times(self) -> EventTimes:
        return EventTimes(self.follow_up, self.arm)

    @cached_property
    def kaplan_meier(self) -> ProductLimit:
        return ProductLimit(self.event_times, np.ones(len(self.arm)))

    @cached_property
    def censoring(self) -> list[Censoring]:
        x, arms = self.comparison.completers.x, zip(self.members, self.by_arm, strict=True)
        return [chance_uncensored(x[rows], own) for rows, own in arms]

    @cached_property
    def censoring_weights(self) -> Floats:
        """Patients by intervals: the arm's mean of G, over the patient's own."""
        weights = np.empty((len(self.arm), self.follow_up.intervals))
        for rows, censoring in zip(self.members, self.censoring, strict=True):
            weights[rows] = censoring.midway.mean(axis=0) / censoring.midway
        return weights

    @cached_property
    def uncensored_at_exit(self) -> Floats:
        """G at each patient's own time."""
        chance = np.empty(len(self.arm))
        for rows, own, censoring in zip(self.members, self.by_arm, self.censoring, strict=True):
            cell = np.arange(len(rows)), own.interval
            chance[rows] = np.exp(
                -censoring.cumulative[cell] - own.fraction * censoring.hazards[cell]
            )
        return chance

    @cached_property
    def lines(self) -> "HazardModel":
        """Main terms and their interactions with the arm, predicted at the completers' own rows."""
        return HazardModel(self, self.comparison.completers.line_by_arm)


class HazardModel:
    """Q: proportional hazards on the design's columns. Each of `groups` has a learnt penalty."""

    def __init__(
        self, outcomes: CurveOutcomes, design: ArmDesign, groups: Ints | None = None
    ) -> None:
        self.outcomes, self.design = outcomes, design
        z, y, likelihood = design.z, outcomes.follow_up.event, outcomes.hazards
        penalty, start = design.penalty(POISSON, 0), None
        rows = slice(None, None, 1 + len(y) // ENOUGH_ROWS)
        sample = ProportionalHazards(outcomes.follow_up.take(rows), outcomes.arm[rows], 2)
        if groups is not None and groups.any():
            penalty = learnt_penalty(z[rows], y[rows], sample, penalty, groups)
        if rows.step > 1:
            start = sample.fit(z[rows], y[rows], penalty=penalty, tolerance=1e-3).coefficients
        self.coefficients = likelihood.fit(z, y, penalty=penalty, start=start).coefficients
        self.eta, self.penalty = z @ self.coefficients, penalty
        self.baseline = likelihood.baseline(self.eta)

    def cumulative(self, eta: Floats, arm: int) -> Floats:
        """Rows by intervals: the hazard up to the end of each."""
        hazards = relative_hazard(eta)[:, None] * np.cumsum(self.baseline[arm])
        return np.minimum(hazards, LARGEST_CUMULATIVE, out=hazards)

    @cached_property
    def eta_at_rows(self) -> Floats:
        return self.design.predict(self.coefficients).T

    @cached_property
    def survival(self) -> Floats:
        """Arms by the design's `rows` by intervals."""
        return np.exp([-self.cumulative(eta, arm) for arm, eta in enumerate(self.eta_at_rows)])

    @cached_property
    def _scores(self) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """Each patient's martingale by interval, and score for β; the risk sets' means; β's
        covariance; and each patient's leverage."""
        outcomes, z, own = self.outcomes, self.design.z, self.outcomes.follow_up
        sets = outcomes.hazards.risk_sets(z, self.eta)
        covariance = inverse(sets.information + np.diag(self.penalty))
        expected = own.exposure * relative_hazard(self.eta)[:, None] * self.baseline[outcomes.arm]
        centred = z * sets.expected[:, None]
        for rows, means in zip(outcomes.members, sets.means, strict=True):
            centred[rows] -= expected[rows] @ means
        leverage = np.sum(centred @ covariance * centred, axis=1) / np.maximum(sets.expected, 1e-12)
        at_exit = z - sets.means[outcomes.arm, own.interval]
        martingales = -expected
        martingales[np.arange(len(z)), own.interval] += own.event
        scores = own.event[:, None] * at_exit - centred
        return martingales, scores, sets.means, covariance, np.minimum(leverage, MOST_LEVERAGE)

    @property
    def leverage(self) -> Floats:
        return self._scores[4]

    def influence(self, arm: int, by_baseline: Floats, by_coefficients: Floats) -> Floats:
        """Each patient's, through the fit, on quantities that have a column in both gradients.

        `by_baseline` is in the logarithm of that arm's baseline hazards.
        """
        martingales, scores, means, covariance, _ = self._scores
        influence = scores @ (covariance @ (by_coefficients - means[arm].T @ by_baseline))
        rows, events = self.outcomes.members[arm], self.outcomes.hazards.events[arm]
        influence[rows] += martingales[rows] @ (by_baseline / np.maximum(events, 1)[:, None])
        return influence

    def gradients(self, arm: int, shares: Floats) -> tuple[Floats, Floats]:
        """Those of the arm's mean curve over the design's `rows`, as `influence` takes them."""
        slopes = -(shares * relative_hazard(self.eta_at_rows[arm]))[:, None] * self.survival[arm]
        by_baseline = np.triu(np.outer(self.baseline[arm], slopes.sum(axis=0)))
        by_coefficients = self.design.gradient(slopes, ARM_CODES[arm])
        return by_baseline, by_coefficients * np.cumsum(self.baseline[arm])
