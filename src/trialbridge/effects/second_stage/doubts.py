"""What should make a reader doubt the answer, and the lesser notes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from trialbridge.core import Note, note
from trialbridge.core.text import figure
from trialbridge.data.description.records import Description
from trialbridge.data.labels import fold
from trialbridge.data.options import PUBLISHED
from trialbridge.effects.features import GOOD_BALANCE
from trialbridge.effects.first_stage.eligibility import COMMON_SHARE, FEWEST_IN_CATEGORY
from trialbridge.effects.methods import BEFORE_TRANSPORT, METHODS
from trialbridge.effects.second_stage.meta_analysis import MetaAnalysis
from trialbridge.effects.second_stage.pool import Rule
from trialbridge.effects.second_stage.sensitivity import TransportCheck
from trialbridge.effects.second_stage.tables import ONLY_A_SUMMARY
from trialbridge.learners.convergence import HIGH_RHAT
from trialbridge.pooling.effect import Pooled
from trialbridge.pooling.estimates import TrialArms
from trialbridge.pooling.posterior import Posterior
from trialbridge.pooling.risks import FEW_EVENTS

DOMINANT_WEIGHT = 0.2
LOW_ESS_SHARE = 0.25
NOTABLE_SHARE = 0.02
SERIOUS_SHARE = 0.1
HIGH_I2 = 0.5
PRIOR_TAIL = 1.64
"""In units of its scale: the prior on τ puts a fifth of its mass above this."""


ABOUT_ONE_METHOD = (
    "trials_left_out", "poor_overlap", "imbalance", "small_effective_size", "learner_left_out",
    "unsettled_chain", "failed_transport_check",
)  # fmt: skip
"""The notes that still hold, of the other methods, when the network heads the report."""


def about_trials(
    meta: MetaAnalysis,
    checks: Sequence[TransportCheck],
    in_network: Iterable[str] = (),
    unanchored: Collection[str] = (),
) -> list[Note]:
    said: list[Note] = []
    for treatment in meta.comparisons:
        own = [
            *about_pooling(meta, treatment, checks),
            *about_left_out(meta, treatment),
            *about_overlap(meta, treatment),
            *about_missing_outcomes(meta, treatment),
        ]
        said += on_treatment(meta, treatment, own)
    said += about_unused(meta, in_network, unanchored)
    said += about_missing_covariates(meta)
    said += about_earlier_summaries(meta)
    said += about_learners(meta)
    if not meta.options.conventions.target_error:
        said.append(note("target_error_ignored", doubt=True))
    return said


def on_treatment(meta: MetaAnalysis, treatment: str, notes: Iterable[Note]) -> list[Note]:
    named = {"treatment": treatment if len(meta.comparisons) > 1 else None}
    return [one.model_copy(update=named) for one in notes]


def must_extrapolate(meta: MetaAnalysis, treatment: str) -> bool:
    """Whether each of its trials misses much of the target."""
    return all(
        max([*c.beyond.values(), 1 - (1 if c.overlap is None else c.overlap)])
        > SERIOUS_SHARE + 1e-9
        for c in meta.comparisons[treatment].values()
    )


def about_overlap(meta: MetaAnalysis, treatment: str) -> list[Note]:
    """Among many trials one always stands out by chance, so each is a doubt only where its trials
    carry over half of the answer."""
    return [*_about_support(meta, treatment), *_about_weights(meta, treatment)]


def _about_support(meta: MetaAnalysis, treatment: str) -> Iterator[Note]:
    weights = meta.shares(treatment, meta.primary) if METHODS[meta.primary].transports else {}
    trials = meta.comparisons[treatment]
    used = {study: c for study, c in trials.items() if c.methods.keys() - {BEFORE_TRANSPORT}}

    def mostly(studies: Iterable[str]) -> bool:
        return sum(weights.get(study, 0) for study in studies) > 0.5 - 1e-9

    for category in dict.fromkeys(name for c in used.values() for name in c.thin):
        lacking = [study for study, c in used.items() if category in c.thin]
        share = used[lacking[0]].thin[category]
        values: dict[str, Any] = {
            "category": category,
            "share": share,
            "fewest": FEWEST_IN_CATEGORY,
        }
        yield note(
            "thin_category", lacking, doubt=share > COMMON_SHARE / 2 and mostly(lacking), **values
        )
    for covariate in dict.fromkeys(name for c in used.values() for name in c.beyond):
        shares = {study: c.beyond.get(covariate, 0.0) for study, c in used.items()}
        if notable := {study: share for study, share in shares.items() if share > NOTABLE_SHARE}:
            serious = mostly(study for study, share in shares.items() if share >= SERIOUS_SHARE)
            yield note("beyond_range", notable, doubt=serious, covariate=covariate, shares=notable)
    unlike = {s: 1 - c.overlap for s, c in used.items() if c.overlap is not None}
    if poor := {study: share for study, share in unlike.items() if share > SERIOUS_SHARE}:
        yield note("poor_overlap", poor, doubt=mostly(poor), shares=poor)


def _about_weights(meta: MetaAnalysis, treatment: str) -> Iterator[Note]:
    """One set of notes for each kind of weights, the primary method's first."""
    by_weights: dict[str, str] = {}
    matching = meta.target.matching(meta.options.modifiers)
    # A published study's mean is not aimed at if it is no modifier's, or comes from quartiles.
    aimed_at = matching.moments if matching else True
    for method in (meta.primary, *meta.methods):
        if METHODS[method].transports:
            by_weights.setdefault(METHODS[method].weights, method)
    for weights, method in by_weights.items():
        trials = meta.estimates(treatment, method)
        shares = meta.shares(treatment, method) if method == meta.primary else {}
        smds = {study: np.abs(trial.smd * aimed_at).round(6) for study, trial in trials.items()}
        if worst := {
            study: [figure(smd.max(), 2, unlike=[GOOD_BALANCE]), meta.target.features[smd.argmax()]]
            for study, smd in sorted(smds.items(), key=lambda item: -item[1].max())
            if smd.max() > GOOD_BALANCE
        }:
            serious = sum(shares.get(study, 0) for study in worst) > 0.5
            yield note(
                "imbalance", worst, doubt=serious, weights=weights, worst=worst, limit=GOOD_BALANCE
            )
        sizes = {study: meta.comparisons[treatment][study].n for study in trials}
        for study, plain in meta.estimates(treatment, BEFORE_TRANSPORT).items():
            if meta.descriptions[study].clusters:  # The design effect is no fault of the weights.
                sizes[study] = round(plain.ess)
        if small := {
            study: [trial.ess, sizes[study]]
            for study, trial in trials.items()
            if trial.ess < LOW_ESS_SHARE * sizes[study] or trial.heaviest >= DOMINANT_WEIGHT
        }:
            serious = sum(shares.get(study, 0) for study in small) > 0.5
            heaviest = max(trial.heaviest for trial in trials.values())
            values: dict[str, Any] = {"weights": weights, "sizes": small, "heaviest": heaviest}
            yield note("small_effective_size", small, doubt=serious, **values)


def about_learners(meta: MetaAnalysis) -> Iterator[Note]:
    failed: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    unsettled: dict[str, dict[str, float]] = defaultdict(dict)
    for _, name, trials in meta.each():
        for study, trial in trials.items():
            for learner, reason in trial.failed_learners.items():
                failed[name, learner, reason][study] = None
            if trial.chain and trial.chain.rhat > HIGH_RHAT:
                unsettled[name][study] = trial.chain.rhat
    for (name, learner, reason), studies in failed.items():
        yield note("learner_left_out", studies, method=name, learner=learner, reason=reason)
    for name in meta.methods:
        method, primary = METHODS[name], name == meta.primary
        if method.caveat and any(meta.each([name])):
            yield note(method.caveat, doubt=primary, method=method.label)
        if rhat := unsettled[name]:
            yield note("unsettled_chain", rhat, doubt=primary, method=method.label, rhat=rhat)


def about_pooling(
    meta: MetaAnalysis, treatment: str, checks: Sequence[TransportCheck]
) -> Iterator[Note]:
    main = meta.effects.get((treatment, meta.primary))
    if main is None:
        yield note("no_estimate", doubt=True, method=meta.primary)
        return
    transported = METHODS[meta.primary].transports
    if not transported:
        yield note("not_transported", doubt=True)
    elif meta.target.source == "baseline table":
        yield note("baseline_table", doubt=True)
    yield from _about_few_trials(meta, treatment)
    if _fewest_events(meta.with_every_trial, treatment) < FEW_EVENTS:
        yield note("few_events", doubt=True, fewest=FEW_EVENTS)
    if len(main.theta) > 1 and (i2 := main.heterogeneity[1]) > HIGH_I2:
        yield note("heterogeneity", doubt=True, i2=i2, transported=transported)
    low, high = main.pooled.interval(meta.options.level)
    if apart := [
        method
        for (subject, method), effect in meta.effects.items()
        if subject == treatment and METHODS[method].transports
        if not low <= effect.pooled.estimate <= high
    ]:
        yield note("methods_disagree", doubt=True, methods=apart)
    own = [check for check in checks if check.treatment == treatment]
    if missed := [check.study for check in own if check.p_value < 0.05 / len(own)]:
        yield note("failed_transport_check", missed, doubt=transported)


def _about_few_trials(meta: MetaAnalysis, treatment: str) -> Iterator[Note]:
    def by(rule: Rule) -> list[float]:
        other = meta.pool(meta.estimates(treatment, meta.primary).values(), rule)
        return meta.options.possible([other.estimate, *other.interval(meta.options.level)])

    pooled = meta.effects[treatment, meta.primary].pooled
    if len(pooled.weights) == 1:
        yield note("one_trial", doubt=True)
    elif meta.options.pooling == "common":
        yield note("common_effect", doubt=True)
    elif (
        isinstance(pooled, Posterior) and pooled.tau_quantile(0.5) > PRIOR_TAIL * pooled.prior_scale
    ):
        yield note("beyond_prior", doubt=True, hartung_knapp=by("hartung_knapp"))
    elif isinstance(pooled, Pooled) and pooled.common:
        yield note("dominant_trial", doubt=True)
    elif len(pooled.weights) == 2:
        yield note(
            "two_trials", doubt=True, prior=isinstance(pooled, Posterior), common=by("common")
        )


def _fewest_events(meta: MetaAnalysis, treatment: str) -> float:
    """In either pooled arm, taken at its effective size."""
    trials = TrialArms.of(meta.estimates(treatment, meta.primary).values())
    weights = meta.arm_weights(treatment, meta.primary)
    sizes, means = 1 / (weights**2 @ trials.inverse_sizes[:, :2]), weights @ trials.values[:, :2]
    return min(map(meta.pooling.outcome.fewer_events, sizes, means))


SERIOUS_LOSS = 1 / 3
SERIOUS_COVARIATE_SHARE = 0.2


def about_unused(
    meta: MetaAnalysis, in_network: Iterable[str] = (), unanchored: Collection[str] = ()
) -> Iterator[Note]:
    """It heads the report if they hold many of the patients, or all who had some treatment."""
    if not (unused := [name for name in meta.unused if name not in unanchored]):
        return
    studies, control = meta.descriptions, meta.options.control
    share = sum(studies[name].n for name in unused) / sum(d.n for d in studies.values())
    known = {fold(arm) for arm in (control, *meta.comparisons, *in_network)}
    arms = dict.fromkeys(arm for name in unused for arm in studies[name].arms)
    lost = [arm for arm in arms if fold(arm) not in known]
    serious = share > SERIOUS_SHARE or bool(lost)
    yield note("nothing_to_compare", unused, doubt=serious, control=control, lost=lost)


def about_left_out(meta: MetaAnalysis, treatment: str) -> Iterator[Note]:
    """Trials that are left out head the report only if, together, they hold many patients."""
    trials, used = meta.comparisons[treatment], meta.estimates(treatment, meta.primary)
    sizes = {study: c.n + meta.excluded(treatment, study) for study, c in trials.items()}
    everyone = sum(sizes.values())
    in_other_trials = sum(n for study, n in sizes.items() if study not in used)
    excluded = sum(meta.excluded(treatment, study) for study in used)
    if used and excluded and in_other_trials + excluded > SERIOUS_LOSS * everyone:
        yield note(
            "many_excluded",
            doubt=True,
            patients=everyone,
            excluded=excluded,
            left_out=in_other_trials,
        )

    reasons = defaultdict(list)
    for study, comparison in trials.items():
        by_reason = defaultdict(list)
        for method in meta.methods:
            if method not in comparison.methods:
                by_reason[comparison.failures.get(method, ONLY_A_SUMMARY)].append(method)
        for reason, methods in by_reason.items():
            reasons[reason, tuple(methods)].append(study)
    transported = {name for name in meta.methods if METHODS[name].transports}
    for (reason, failed), studies in reasons.items():
        scope = None
        if len(failed) > 1 and transported <= set(failed):
            scope = "transported" if transported == set(failed) else "all"
        serious = meta.primary in failed and in_other_trials > SERIOUS_SHARE * everyone
        yield note(
            "trials_left_out", studies, doubt=serious, methods=failed, scope=scope, reason=reason
        )


def about_missing_outcomes(meta: MetaAnalysis, treatment: str) -> Iterator[Note]:
    """By arm, in the trials of the primary estimate, which count by their weight in it."""
    weights, details = meta.shares(treatment, meta.primary), {}
    worst = {}
    for study in weights:
        counts = meta.descriptions[study]
        arms = meta.arms(treatment, study)[::-1]
        shares = {arm: counts.missing_outcomes.get(arm, 0) / counts.arms[arm] for arm in arms}
        worst[study] = max(shares.values())
        details[study] = [part for arm, share in shares.items() for part in (share, arm)]
    if not any(worst.values()):
        return
    ranked = {s: details[s] for s in sorted(worst, key=lambda s: -worst[s]) if worst[s]}
    serious = sum(weights[study] * share for study, share in worst.items()) > SERIOUS_SHARE
    yield missing_outcomes_note(meta, ranked, serious)


def missing_outcomes_note(meta: MetaAnalysis, shares: dict[str, Any], serious: bool) -> Note:
    options = meta.options
    fits = meta.each_primary()
    return note(
        "missing_outcomes",
        shares,
        doubt=serious,
        shares=shares,
        imputations=options.imputations if options.imputes_outcomes else 0,
        further=options.ancillary_columns if options.outcome_type.grid is None else [],
        tipping=any(trial.missing for *_, trials in fits for trial in trials.values()),
    )


def least_complete(of: Description) -> float:
    """The largest share missing of a covariate that it measured."""
    missing = (sum(c.missing.values()) for c in of.covariates if c.observed)
    return max(missing, default=0) / max(of.n, 1)


def about_missing_covariates(meta: MetaAnalysis) -> Iterator[Note]:
    weights = [meta.shares(treatment, meta.primary) for treatment in meta.comparisons]
    target = meta.target.description
    shares = {s: least_complete(meta.descriptions[s]) for own in weights for s in own}
    typical = [sum(weight * shares[study] for study, weight in own.items()) for own in weights]
    if any(METHODS[name].transports for name in meta.methods):
        shares[target.name] = least_complete(target)
        typical.append(shares[target.name])
    if gaps := {name: share for name, share in shares.items() if share}:
        serious = (
            max(typical, default=0) > SERIOUS_COVARIATE_SHARE and METHODS[meta.primary].transports
        )
        imputations = meta.options.imputations
        yield note("missing_covariates", gaps, doubt=serious, shares=gaps, imputations=imputations)


def about_earlier_summaries(meta: MetaAnalysis) -> Iterator[Note]:
    if (studies := meta.earlier) and meta.options.conventions != PUBLISHED:
        dropout = any(any(meta.descriptions[study].missing_outcomes.values()) for study in studies)
        ratio = meta.pooling.scale.is_ratio
        yield note("earlier_summaries", studies, doubt=True, dropout=dropout, ratio=ratio)
