"""Treatments with rows against those of the published study that is the target."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trialbridge.core import Floats, InputError, Note, listing, note
from trialbridge.data.labels import fold
from trialbridge.data.studies import PublishedStudy
from trialbridge.effects.methods import METHODS
from trialbridge.effects.second_stage.doubts import LOW_ESS_SHARE
from trialbridge.effects.second_stage.meta_analysis import MetaAnalysis
from trialbridge.effects.second_stage.pool import pool_effect
from trialbridge.effects.summary import SingleArm, TrialSummary
from trialbridge.learners.survival.follow_up import FollowUp
from trialbridge.learners.survival.product_limit import EventTimes, ProductLimit
from trialbridge.network.studies import connected
from trialbridge.pooling.effect import Pooled
from trialbridge.pooling.estimates import ArmEstimates, Estimate, TrialArms, welch_df
from trialbridge.pooling.posterior import Posterior

Row = dict[str, Any]


def indirect_contrasts(meta: MetaAnalysis, study: PublishedStudy) -> tuple[list[Row], list[Note]]:
    """Rows of `contrasts`, by Bucher et al. (J Clin Epidemiol 1997;50:683).

    With A the treatment that has rows, B the published one and C the control, d_AB = d_AC − d_BC,
    and the variances add. d_AC is pooled over the trials after transport to the published study.
    """
    methods = [name for name in meta.methods if METHODS[name].comparison]
    if not methods:
        return [], []
    notes = [*_about_common_arms(meta, study), *_about_matching(meta, methods)]
    arms, control = [fold(arm) for arm in study.arms], fold(meta.options.control)
    if control not in arms:
        return [], notes
    if not _reaches_horizon(meta, study):
        return [], [*notes, note("ends_early", [study.name])]
    if study.scale not in (None, meta.pooling.scale):
        return [], [*notes, note("indirect_scale", [study.name], scale=study.scale.name)]
    published = {
        arm: _published_effect(meta, study, arms.index(control), position)
        for position, arm in enumerate(study.arms)
        if arms[position] != control
    }
    rows: list[Row] = []
    with_rows = {fold(treatment) for treatment in meta.comparisons}
    for treatment, method, _ in meta.each(methods):
        own = meta.effects[treatment, method].pooled
        for comparator, (effect, variance) in published.items():
            # Two treatments that both sides have could be compared either way round.
            if not (fold(treatment) in arms and fold(comparator) in with_rows):
                contrast = _less(own, effect, variance)
                rows += _both_orders(meta, treatment, comparator, method, contrast, anchored=True)
    return rows, notes


def _less(own: Pooled | Posterior, effect: float, variance: float) -> Pooled | Posterior:
    """The published study is one more setting, so it adds τ² as well as its own variance."""
    if isinstance(own, Posterior):
        own = replace(own, within=own.within + own.tau**2)
    else:
        variance += own.tau2
    return replace(own, estimate=own.estimate - effect, shared=own.shared + variance)


def _published_effect(
    meta: MetaAnalysis, study: PublishedStudy, control: int, treated: int
) -> tuple[float, float]:
    """On the scale of pooling, with its variance."""
    if study.scale is None:
        both: Iterator[Estimate] = (_published_arm(meta, study, arm) for arm in (control, treated))
        if study.curves:
            both = _from_curves(meta, study.curves[control], study.curves[treated])
        elif study.level_counts is not None:
            both = _from_levels(meta, study.level_counts[[control, treated]])
        effect = _contrast(meta, *both)
        return effect.estimate, effect.se**2
    reference = np.isnan(study.outcomes)
    values, variances = np.nan_to_num(study.outcomes), np.where(reference, 0, study.ses**2)
    variance = variances[control] + variances[treated]
    if not reference[[control, treated]].any():
        # Both contrasts hold the reference arm's variance, whose share follows the arms' sizes.
        pair = [control, treated]
        variance -= 2 * np.min(
            variances[pair] * study.n[pair] / (study.n[pair] + study.n[reference])
        )
    return float(values[treated] - values[control]), float(variance)


def _reaches_horizon(meta: MetaAnalysis, study: PublishedStudy) -> bool:
    whole = all(curve.reach == curve.intervals for curve in study.curves or ())
    return whole or meta.pooling.scale is meta.pooling.outcome.model_scale


def _from_curves(meta: MetaAnalysis, *arms: FollowUp) -> Iterator[Estimate]:
    """The two arms' measures, from their reconstructed rows."""
    times, events = (
        np.concatenate(part) for part in zip(*((a.time, a.event) for a in arms), strict=True)
    )
    arm = np.repeat([0, 1], [len(own.time) for own in arms])
    fit = ProductLimit(
        EventTimes(FollowUp(times, events, arms[0].intervals), arm), np.ones(len(arm))
    )
    values, influence = meta.pooling.outcome.on_own_times(fit)[meta.pooling.scale]
    for value, variance, n in zip(
        values, np.bincount(arm, influence**2), np.bincount(arm), strict=True
    ):
        yield Estimate(
            estimate=float(value), variance=float(variance), df=float(n), inverse_size=1 / n
        )


def _from_levels(meta: MetaAnalysis, counts: Floats) -> Iterator[Estimate]:
    """The two arms' measures, from their patients at each level."""
    sizes = counts.sum(axis=1)
    shares = counts / sizes[:, None]
    above = np.clip(1 - np.cumsum(shares, axis=1)[:, :-1], 0, 1)
    measure = meta.pooling.outcome.on_levels(above, sizes)[meta.pooling.scale]
    for value, gradient, own, n in zip(
        measure.values, measure.gradients, shares, sizes, strict=True
    ):
        scores = np.cumsum(np.r_[0, gradient])
        variance = own @ (scores - own @ scores) ** 2 / n
        yield Estimate(
            estimate=float(value), variance=float(variance), df=float(n), inverse_size=1 / float(n)
        )


def _published_arm(meta: MetaAnalysis, study: PublishedStudy, arm: int) -> Estimate:
    mean, n, variance = study.outcomes[arm], int(study.n[arm]), study.ses[arm] ** 2
    size = n if study.exposure is None else float(study.exposure[arm])
    if np.isnan(variance):
        variance = meta.pooling.outcome.family.variance(mean) / size
    return Estimate(
        estimate=float(mean), variance=float(variance), df=max(n - 1, 1), inverse_size=1 / size
    )


def _contrast(meta: MetaAnalysis, control: Estimate, treated: Estimate) -> Pooled | Posterior:
    """Of two independent arms, taken as one trial, so that zero cells are treated as in any."""
    variances = np.array([control.variance, treated.variance]) + 1e-300
    effect = Estimate(
        estimate=treated.estimate - control.estimate,
        variance=control.variance + treated.variance,
        df=welch_df(variances, np.array([control.df, treated.df])),
        inverse_size=control.inverse_size + treated.inverse_size,
    )
    arms = ArmEstimates(effect=effect, control=control, treated=treated, outcome_sd=0.0)
    return pool_effect(TrialArms.of([arms]), replace(meta.pooling, pool_arms=True)).pooled


def _both_orders(
    meta: MetaAnalysis,
    treatment: str,
    comparator: str,
    method: str,
    contrast: Pooled | Posterior,
    *,
    anchored: bool,
) -> Iterator[Row]:
    common = {"method": method, "scale": meta.options.scale, "direct_trials": 0}
    orders = (treatment, comparator), (comparator, treatment)
    for (first, second), shown in zip(orders, meta.options.both_ways(contrast), strict=True):
        yield {"treatment": first, "comparator": second, "anchored": anchored} | common | shown


def _about_common_arms(meta: MetaAnalysis, study: PublishedStudy) -> Iterator[Note]:
    control, apart = fold(meta.options.control), defaultdict(list)
    for name, description in meta.descriptions.items():
        own = {fold(arm) for arm in description.arms}
        common = [arm for arm in study.arms if fold(arm) in own]
        if common and len(own) > 1 and control not in map(fold, common):
            apart[common[0]].append(name)
    for arm, studies in apart.items():
        yield note("other_common_arm", studies, arm=arm, published=study.name)


def _about_matching(meta: MetaAnalysis, methods: Sequence[str]) -> Iterator[Note]:
    if studies := {
        study: None
        for _, _, trials in meta.each(methods)
        for study, trial in trials.items()
        if trial.means_only
    }:
        yield note("means_only", studies)


def unlinked(arms: dict[str, Iterable[str]], start: str) -> list[str]:
    """The studies that no chain of shared treatments joins to `start`."""
    folded = {study: [fold(arm) for arm in own] for study, own in arms.items()}
    reached = connected(folded.values(), folded[start][0])
    return [study for study, own in folded.items() if reached.isdisjoint(own)]


def unanchored_contrasts(
    meta: MetaAnalysis, study: PublishedStudy, summaries: Sequence[TrialSummary]
) -> tuple[list[Row], list[Note]]:
    """Each arm of the `summaries`, which nothing links to `study`, against each of its arms."""
    names = [summary.study for summary in summaries]
    if study.scale is not None:
        raise InputError(
            f"An unanchored comparison needs each arm's own outcome, but '{study.name}' gives only "
            "contrasts. Give its arms' events, or means and SDs."
        )
    if unprepared := [summary.study for summary in summaries if summary.single_arms is None]:
        raise InputError(
            f"The summary of {listing(unprepared)} was made without unanchored = true. Summarize "
            "again with it."
        )
    groups: dict[tuple[str, str, str], list[SingleArm]] = defaultdict(list)
    notes: list[Note] = []
    for summary in summaries:
        for arm in summary.single_arms or ():
            notes += _about_arm(summary.study, arm)
            if arm.mean:
                groups[fold(arm.treatment), arm.comparator, arm.method].append(arm)
    if not groups:
        raise InputError(
            "\n".join(
                [
                    f"No arm of {listing(names)} can be matched to '{study.name}'.",
                    *dict.fromkeys(map(str, notes)),
                    "An unanchored comparison needs covariates on which the two overlap, and one "
                    f"of the methods {listing(m for m in METHODS if METHODS[m].single_arm)}.",
                ]
            )
        )
    rows: list[Row] = []
    positions = {fold(arm): position for position, arm in enumerate(study.arms)}
    for (_, comparator, method), arms in groups.items():
        published = _published_arm(meta, study, positions[fold(comparator)])
        contrast = _contrast(meta, published, _pooled_arm(arms))
        rows += _both_orders(meta, arms[0].treatment, comparator, method, contrast, anchored=False)
    return rows, [note("unanchored", names, doubt=True, published=study.name), *notes]


def _pooled_arm(arms: Sequence[SingleArm]) -> Estimate:
    """By effective size. If the studies' means differ by more than chance, that is the variance."""
    means = [arm.mean for arm in arms if arm.mean]
    theta, v, c, df = np.array([[m.estimate, m.variance, m.inverse_size, m.df] for m in means]).T
    shares = 1 / c / np.sum(1 / c)
    estimate, k = float(shares @ theta), len(means)
    variance = shares**2 @ v
    if k > 1:
        variance = max(variance, shares @ (theta - estimate) ** 2 / (k - 1))
    return Estimate(
        estimate=estimate,
        variance=float(variance),
        df=float(df.sum()),
        inverse_size=float(1 / np.sum(1 / c)),
    )


def _about_arm(study: str, arm: SingleArm) -> Iterator[Note]:
    names: dict[str, Any] = {"arm": arm.treatment, "comparator": arm.comparator}
    if arm.mean is None:
        label = METHODS[arm.method].comparison
        yield note("arm_unmatched", [study], method=label, reason=arm.failure, **names)
        return
    ess = 1 / arm.mean.inverse_size
    small = ess < LOW_ESS_SHARE * arm.n
    yield note("arm_matched", [study], doubt=small, ess=round(ess), n=arm.n, **names)
    if arm.means_only:
        yield note("means_only", [study])
