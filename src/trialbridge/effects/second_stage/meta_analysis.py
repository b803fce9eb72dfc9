"""The trials' summaries, arranged for the second stage."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trialbridge.core import Floats
from trialbridge.data.describe import Description
from trialbridge.effects.first_stage.eligibility import SUPPORT_STEP
from trialbridge.effects.methods import BEFORE_TRANSPORT
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.second_stage.pool import PooledEffect, Pooling, Rule, pool_effect
from trialbridge.effects.summary import ComparisonSummary, MethodSummary
from trialbridge.effects.target import TargetSummary
from trialbridge.pooling.effect import Pooled
from trialbridge.pooling.estimates import ArmEstimates, TrialArms
from trialbridge.pooling.posterior import Posterior
from trialbridge.pooling.scales import DIFFERENCE


@dataclass(frozen=True)
class MetaAnalysis:
    comparisons: dict[str, dict[str, ComparisonSummary]]
    """By treatment, then by study."""
    descriptions: dict[str, Description]
    """By study, also for those with nothing to compare."""
    earlier: tuple[str, ...]
    """The studies that release 0.1.0 summarised."""
    methods: list[str]
    primary: str
    target: TargetSummary
    pooling: Pooling
    options: TransportOptions

    def estimates(self, treatment: str, method: str) -> dict[str, MethodSummary]:
        """By study, for those in which the method gave one."""
        trials = self.comparisons[treatment].items()
        return {study: c.methods[method] for study, c in trials if method in c.methods}

    def each(
        self, methods: Sequence[str] | None = None
    ) -> Iterator[tuple[str, str, dict[str, MethodSummary]]]:
        """Each treatment and method that has estimates, with them."""
        for treatment in self.comparisons:
            for method in dict.fromkeys(self.methods if methods is None else methods):
                if trials := self.estimates(treatment, method):
                    yield treatment, method, trials

    @cached_property
    def effects(self) -> dict[tuple[str, str], PooledEffect]:
        """By treatment and method."""
        return {
            (treatment, method): pool_effect(TrialArms.of(trials.values()), self.pooling)
            for treatment, method, trials in self.each([BEFORE_TRANSPORT, *self.methods])
        }

    @cached_property
    def unused(self) -> list[str]:
        """The studies that lack the control, or have nothing else."""
        compared = {study for trials in self.comparisons.values() for study in trials}
        return [study for study in self.descriptions if study not in compared]

    def shares(self, treatment: str, method: str) -> dict[str, float]:
        """Each trial's pooling weight."""
        if not (trials := self.estimates(treatment, method)):
            return {}
        return dict(zip(trials, self.effects[treatment, method].pooled.weights, strict=True))

    def arm_weights(self, treatment: str, method: str) -> Floats:
        """Those that pool the difference: a ratio's own favour the trials with more events."""
        if not (self.pooling.pool_arms and self.pooling.scale.is_ratio):
            return self.effects[treatment, method].pooled.weights
        trials = TrialArms.of(self.estimates(treatment, method).values())
        return pool_effect(trials, replace(self.pooling, scale=DIFFERENCE)).pooled.weights

    def pool(self, trials: Iterable[ArmEstimates], rule: Rule | None = None) -> Pooled | Posterior:
        pooling = replace(self.pooling, rule=rule) if rule else self.pooling
        return pool_effect(TrialArms.of(trials), pooling).pooled

    def arms(self, treatment: str, study: str) -> tuple[str, str]:
        """The control and the treatment, as that study spells them."""
        return self.options.control, self.comparisons[treatment][study].treatment

    def excluded(self, treatment: str, study: str) -> int:
        """How many patients of the two arms were in categories that the target lacks."""
        steps = self.descriptions[study].steps
        if len(steps) < 2 or steps[-1].step != SUPPORT_STEP:
            return 0
        before, after = (step.by_arm for step in steps[-2:])
        return sum(before.get(arm, 0) - after.get(arm, 0) for arm in self.arms(treatment, study))

    def possible(self, values: Sequence[float]) -> list[float]:
        """Effects as they are reported: a ratio as a ratio, a difference within its range."""
        scale = self.pooling.scale
        widest = np.inf if scale.is_ratio else np.ptp(self.options.outcome_type.limits)
        return [scale.shown(value) for value in np.clip(values, -widest, widest)]

    def shown(self, pooled: Pooled | Posterior) -> dict[str, float]:
        """An effect's columns. A ratio's `se` is on the log scale."""
        estimate, low, high = self.possible([pooled.estimate, *pooled.interval(self.options.level)])
        return {"estimate": estimate, "se": pooled.se, "ci_low": low, "ci_high": high}
