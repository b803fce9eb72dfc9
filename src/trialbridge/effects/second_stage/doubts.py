"""What should make a reader doubt the answer, and the lesser notes, as sentences."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace

import numpy as np

from trialbridge.core.errors import listing, series
from trialbridge.core.text import figure
from trialbridge.effects.estimates import TrialArms
from trialbridge.effects.features import GOOD_BALANCE
from trialbridge.effects.first_stage.support import COMMON_SHARE, FEWEST_IN_CATEGORY
from trialbridge.effects.methods import METHODS
from trialbridge.effects.second_stage.meta_analysis import MetaAnalysis
from trialbridge.effects.second_stage.pool import Rule
from trialbridge.effects.second_stage.transport_check import Check
from trialbridge.effects.wording import interval
from trialbridge.pooling.posterior import Posterior
from trialbridge.pooling.risks import FEW_EVENTS, effective_events

DOMINANT_WEIGHT = 0.2
LOW_ESS_SHARE = 0.25
NOTABLE_SHARE = 0.02
SERIOUS_SHARE = 0.1
HIGH_I2 = 0.5
HIGH_RHAT = 1.1
PRIOR_TAIL = 1.64
"""In units of its scale: the prior on τ puts a fifth of its mass above this."""

Note = tuple[bool, str]
"""Whether it bears on the headline answer, and the sentence."""


def among(items: dict[str, str], most: int = 6) -> str:
    """`'A' (12%), 'B' (9%) and 3 more`."""
    return series((f"'{name}' ({detail})" for name, detail in items.items()), most)


def worst_first(values: dict[str, float], form: str) -> str:
    ranked = sorted(values.items(), key=lambda item: -round(item[1], 6))
    return among({name: format(value, form) for name, value in ranked})


def on_subject(meta: MetaAnalysis, treatment: str, notes: Iterable[Note]) -> list[Note]:
    subject = f"For '{treatment}': " if len(meta.comparisons) > 1 else ""
    return [(heads, subject + sentence) for heads, sentence in notes]


def about_overlap(meta: MetaAnalysis, treatment: str) -> list[Note]:
    return [*_about_support(meta, treatment), *_about_weights(meta, treatment)]


def _about_support(meta: MetaAnalysis, treatment: str) -> Iterator[Note]:
    """Where the target lies outside the trials.

    A note heads the report only if its trials carry over half of the primary estimate.
    """
    weights = {} if meta.primary == "unweighted" else meta.shares(treatment, meta.primary)
    trials = meta.comparisons[treatment]
    used = {study: c for study, c in trials.items() if c.methods.keys() - {"unweighted"}}

    def mostly(studies: Iterable[str]) -> bool:
        return sum(weights.get(study, 0) for study in studies) > 0.5 - 1e-9

    for category in dict.fromkeys(name for c in used.values() for name in c.thin):
        lacking = [study for study, c in used.items() if category in c.thin]
        share = used[lacking[0]].thin[category]
        yield (
            share > COMMON_SHARE / 2 and mostly(lacking),
            f"{share:.1%} of the target has '{category}', of which an arm has under "
            f"{FEWEST_IN_CATEGORY} patients in {listing(lacking, 6)}. Their effect there is "
            "borrowed from other patients.",
        )
    for covariate in dict.fromkeys(name for c in used.values() for name in c.beyond):
        shares = {study: c.beyond.get(covariate, 0.0) for study, c in used.items()}
        if notable := {study: share for study, share in shares.items() if share > NOTABLE_SHARE}:
            yield (
                mostly(study for study, share in shares.items() if share >= SERIOUS_SHARE),
                f"Part of the target lies beyond the range of '{covariate}' in an arm of "
                f"{worst_first(notable, '.0%')}, so its effect is extrapolated.",
            )
    unlike = {s: 1 - c.overlap for s, c in used.items() if c.overlap is not None}
    if poor := {study: share for study, share in unlike.items() if share > SERIOUS_SHARE}:
        yield (
            mostly(poor),
            f"Overlap is poor in {worst_first(poor, '.0%')}: that share of the target is less "
            "likely to be enrolled than any patient of one of the arms was.",
        )


def _about_weights(meta: MetaAnalysis, treatment: str) -> Iterator[Note]:
    """One set of notes for each kind of weights, the primary method's first.

    Among many trials one is always unbalanced by chance, so a note heads the report only where its
    trials carry over half of the answer.
    """
    by_weights: dict[str, str] = {}
    for method in (meta.primary, *meta.methods):
        by_weights.setdefault(METHODS[method].weights, method)
    by_weights.pop("unweighted", None)
    for family, method in by_weights.items():
        if not (trials := meta.estimates(treatment, method)):
            continue
        shares = meta.effects[treatment, method].pooled.weights * (method == meta.primary)
        sizes = {study: meta.comparisons[treatment][study].n for study in trials}
        weights = f"the '{family}' weights"
        smds = {study: np.abs(trial.smd).round(6) for study, trial in trials.items()}
        terms = {
            study: f"{figure(smd.max(), 2, unlike=[GOOD_BALANCE])}, "
            + meta.target.features[smd.argmax()]
            for study, smd in sorted(smds.items(), key=lambda item: -item[1].max())
            if smd.max() > GOOD_BALANCE
        }
        if terms:
            yield (
                bool(shares @ [study in terms for study in trials] > 0.5),
                f"After {weights}, the worst standardised mean difference is over {GOOD_BALANCE} "
                f"in {among(terms)}.",
            )
        small = {
            study: f"{trial.ess:,.0f} of {sizes[study]:,}"
            for study, trial in trials.items()
            if trial.ess < LOW_ESS_SHARE * sizes[study] or trial.heaviest >= DOMINANT_WEIGHT
        }
        if small:
            heaviest = max(trial.heaviest for trial in trials.values())
            yield (
                bool(shares @ [study in small for study in trials] > 0.5),
                f"Under {weights}, the effective sample size is small in {among(small)}. One "
                f"patient holds up to {heaviest:.0%} of an arm's weight.",
            )


def about_learners(meta: MetaAnalysis) -> Iterator[Note]:
    failed: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    unsettled = {}
    for _, method, trials in meta.each():
        for study, trial in trials.items():
            for learner, reason in trial.failed_learners.items():
                failed[method, learner, reason][study] = None
            if trial.chain and trial.chain.rhat > HIGH_RHAT:
                unsettled[study] = trial.chain.rhat
    for (method, learner, reason), studies in failed.items():
        yield (
            False,
            f"The learner '{learner}' is left out of the ensemble of '{method}' in "
            f"{listing(studies, 6)}: {reason}.",
        )
    if "bart" in meta.methods:
        yield (
            meta.primary == "bart",
            "BART shrinks effect modification, so its estimate leans towards the trials' own, and "
            "its interval is too narrow where they differ much from the target.",
        )
    if unsettled:
        yield (
            meta.primary == "bart",
            f"BART's chain may not have converged: R-hat is high in "
            f"{worst_first(unsettled, '.2f')}.",
        )


def about_pooling(meta: MetaAnalysis, treatment: str, checks: Sequence[Check]) -> Iterator[Note]:
    main = meta.effects.get((treatment, meta.primary))
    if main is None:
        yield True, f"'{meta.primary}' gave no estimate in any trial."
        return
    transported = meta.primary != "unweighted"
    if not transported:
        yield True, "The unweighted estimate describes the trials' patients, not the target."
    elif meta.target.source == "baseline table":
        yield (
            True,
            "A baseline table gives only means, SDs and shares. Covariates that act together, or "
            "the shape of a distribution, can shift the effect unseen.",
        )
    yield from _about_few_trials(meta, treatment)
    yield from _about_few_events(meta, treatment)
    if len(main.theta) > 1 and (i2 := main.heterogeneity[1]) > HIGH_I2:
        place = " even in the target" if transported else ""
        yield (
            True,
            f"The trials disagree{place} (I² = {i2:.0%}). Something that was not measured may "
            "modify the effect.",
        )
    low, high = main.pooled.interval(meta.options.level)
    if apart := [
        method
        for (subject, method), effect in meta.effects.items()
        if subject == treatment and method != "unweighted"
        if not low <= effect.pooled.estimate <= high
    ]:
        yield True, f"Methods disagree: {listing(apart)} fell outside the main interval."
    own = [check for check in checks if check.treatment == treatment]
    if missed := [check.study for check in own if check.p_value < 0.05 / len(own)]:
        yield (
            transported,
            f"The other trials did not predict the effect that {listing(missed, 6)} found, so "
            "they may miss the target's too.",
        )


def _about_few_trials(meta: MetaAnalysis, treatment: str) -> Iterator[Note]:
    def by(rule: Rule) -> str:
        other = meta.pool(meta.estimates(treatment, meta.primary).values(), rule)
        return interval(SimpleNamespace(**meta.shown(other)))

    pooled = meta.effects[treatment, meta.primary].pooled
    k, rule = len(pooled.weights), meta.options.pooling
    if k == 1:
        yield True, "One trial supplies the estimate, so heterogeneity cannot be judged."
    elif rule == "common":
        yield True, "The interval holds only if all the trials share one effect."
    elif isinstance(pooled, Posterior):
        if pooled.tau_median > PRIOR_TAIL * pooled.prior_scale:
            yield (
                True,
                "The trials differ more than the prior on τ expects, so the interval may be too "
                f"narrow. Without a prior (Hartung-Knapp), it is {by('hartung_knapp')}.",
            )
        elif k == 2:
            yield (
                True,
                "With two trials, heterogeneity is barely known, so the interval's width rests on "
                f"the prior on τ. If they share one effect, it is {by('common')}.",
            )
    elif pooled.common:
        yield True, "One trial has nearly all the weight, so heterogeneity cannot be judged."
    elif k == 2:
        yield (
            True,
            "With two trials, heterogeneity is barely known. If they share one effect, it is "
            f"{by('common')}.",
        )


def _about_few_events(meta: MetaAnalysis, treatment: str) -> Iterator[Note]:
    if meta.pooling.kind.has_dispersion:
        return
    trials = TrialArms.of(meta.estimates(treatment, meta.primary).values())
    weights = meta.arm_weights(treatment, meta.primary)
    events = effective_events(trials.values[:, :2], trials.inverse_sizes[:, :2], weights)
    if events.min() < FEW_EVENTS:
        yield (
            True,
            f"After weighting, an arm has the equivalent of under {FEW_EVENTS} events, or of "
            "patients without one, in all. The estimate and its limits are rough.",
        )
