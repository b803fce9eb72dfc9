"""The trials' summaries, arranged for the second stage."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trialbridge.core import Floats, listing
from trialbridge.data.description.records import Description
from trialbridge.data.labels import fold
from trialbridge.data.studies import Encoding
from trialbridge.effects.first_stage.eligibility import SUPPORT_STEP
from trialbridge.effects.methods import BEFORE_TRANSPORT, METHODS, NETWORK
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.second_stage.pool import PooledEffect, Pooling, Rule, pool_effect
from trialbridge.effects.summary import ComparisonSummary, MethodSummary, TrialSummary
from trialbridge.effects.target import TargetSummary, sampling_error
from trialbridge.pooling.effect import Pooled
from trialbridge.pooling.estimates import ArmEstimates, TrialArms
from trialbridge.pooling.posterior import Posterior
from trialbridge.pooling.scales import DIFFERENCE, Scale


@dataclass(frozen=True)
class MetaAnalysis:
    summarised: dict[str, dict[str, ComparisonSummary]]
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

    @cached_property
    def comparisons(self) -> dict[str, dict[str, ComparisonSummary]]:
        """Those, with their estimates on this analysis' scale."""
        return {
            treatment: {study: c.on_scale(self.options.scale) for study, c in trials.items()}
            for treatment, trials in self.summarised.items()
        }

    @cached_property
    def _other_scales(self) -> dict[Scale, "MetaAnalysis"]:
        return {
            scale: replace(
                self,
                pooling=replace(self.pooling, scale=scale),
                options=self.options.model_copy(update={"scale": scale.name}),
            )
            for scale in self.pooling.outcome.stored_scales
            if scale is not self.pooling.scale
        }

    def on_scale(self, scale: Scale) -> "MetaAnalysis":
        return self._other_scales.get(scale, self)

    @property
    def with_every_trial(self) -> "MetaAnalysis":
        """On a scale to which a trial that ends before the horizon also contributes."""
        outcome = self.pooling.outcome
        return self if outcome.grid is None else self.on_scale(outcome.model_scale)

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

    def each_primary(self) -> Iterator[tuple[str, str, dict[str, MethodSummary]]]:
        return self.each([self.primary] if self.has_answer else [])

    @cached_property
    def effects(self) -> dict[tuple[str, str], PooledEffect]:
        """By treatment and method."""
        return {
            (treatment, method): pool_effect(TrialArms.of(trials.values()), self.pooling)
            for treatment, method, trials in self.each([BEFORE_TRANSPORT, *self.methods])
        }

    @property
    def has_answer(self) -> bool:
        return self.primary in self.methods and any(self.each([self.primary]))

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


def gather(
    summaries: Sequence[TrialSummary],
    target: TargetSummary,
    encoding: Encoding,
    options: TransportOptions,
    spelling: Mapping[str, str],
) -> MetaAnalysis:
    comparisons: dict[str, dict[str, ComparisonSummary]] = {}
    for summary in summaries:
        for comparison in summary.comparisons:
            treatment = spelling.get(fold(comparison.treatment), comparison.treatment)
            comparisons.setdefault(treatment, {})[summary.study] = comparison
    every = [c for trials in comparisons.values() for c in trials.values()]
    tried = [c.methods.keys() | c.failures.keys() for c in every]
    methods = [
        name
        for name in METHODS
        if name in (options.methods or METHODS) and any(name in names for names in tried)
    ]
    # Where some sites had only the target's summary, the headline should still use every trial.
    primary = options.primary_among([m for m in methods if all(m in names for names in tried)])

    lent = [(s.description.n, s.covariance) for s in summaries if s.covariance is not None]
    in_trials = sum((n * own for n, own in lent), np.zeros((len(target.features),) * 2))
    error = sampling_error(target, in_trials, encoding)
    return MetaAnalysis(
        summarised=dict(sorted(comparisons.items())),
        descriptions={summary.study: summary.description for summary in summaries},
        earlier=tuple(summary.study for summary in summaries if summary.release),
        methods=methods,
        primary=primary,
        target=target,
        pooling=options.pooling_for(error),
        options=options,
    )


def nothing_left(meta: MetaAnalysis, of_network: str = "") -> str:
    """Why there is no answer. `of_network` is why that gave none, if it was tried."""
    if of_network and (meta.primary not in meta.methods or meta.options.primary == NETWORK):
        return f"The network gives no estimate: {of_network}."
    if not meta.comparisons:
        return f"No study has both the control, '{meta.options.control}', and a treatment."
    reasons: dict[str, dict[str, None]] = {}
    for trials in meta.comparisons.values():
        for study, comparison in trials.items():
            reasons.setdefault(comparison.failures[meta.primary], {})[study] = None
    lines = [f"In {listing(studies, 6)}: {reason}." for reason, studies in reasons.items()]
    return "\n".join(
        [
            f"The primary method, '{meta.primary}', gives no estimate in any trial.",
            *lines,
            "Restrict the target to people like the trials' patients, or drop the covariate.",
        ]
    )
