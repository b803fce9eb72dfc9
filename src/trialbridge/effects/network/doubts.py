"""What should make a reader doubt the network's answer."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trialbridge.core import Note, note
from trialbridge.core.notes import merge_studies
from trialbridge.effects.network.basis import MOST_IMPUTATIONS
from trialbridge.effects.network.model import NetworkModel
from trialbridge.effects.second_stage.doubts import (
    PRIOR_TAIL,
    SERIOUS_COVARIATE_SHARE,
    SERIOUS_LOSS,
    SERIOUS_SHARE,
    least_complete,
    missing_outcomes_note,
)
from trialbridge.effects.second_stage.meta_analysis import MetaAnalysis
from trialbridge.pooling.risks import FEW_EVENTS

CLEAR_TAU = 0.3
"""In units of the prior's scale: heterogeneity is clear if τ is 95% sure to be above this."""


def about_network(
    model: NetworkModel, inconsistency: Sequence[dict[str, Any]], meta: MetaAnalysis
) -> Iterator[Note]:
    if not model.basis.names:
        yield note("no_covariates")
    elif model.target.source == "baseline table":
        yield note("baseline_table", doubt=True)
    yield from _about_heterogeneity(model)
    if pairs := [
        [row["treatment"], row["comparator"]]
        for row in inconsistency
        if row["p_value"] < 0.05 / len(inconsistency)
    ]:
        yield note("inconsistency", doubt=True, pairs=pairs)
    yield from _about_events(model)
    yield from _about_extrapolation(model)
    yield from _about_assumed_modifiers(model)
    yield from _about_unmeasured(model)
    yield from _about_missing_values(model, meta)


def _about_heterogeneity(model: NetworkModel) -> Iterator[Note]:
    data, grid, scale = model.data, model.grid, model.means.fit.prior.tau
    repeats = sum(len(own) - 1 for own in data.arms) - (len(data.treatments) - 1)
    if len(data.studies) == 1:
        yield note("one_trial", doubt=True)
    elif not scale:
        yield note("common_effect", doubt=True)
    else:
        low, median = np.interp([0.05, 0.5], np.cumsum(grid.probabilities), grid.tau) / scale
        if low > CLEAR_TAU:
            yield note("network_heterogeneity", doubt=True, beyond_prior=bool(median > PRIOR_TAIL))
        elif repeats <= 1:
            yield note("few_repeats", doubt=True, repeats=repeats)


def _about_events(model: NetworkModel) -> Iterator[Note]:
    likelihoods = model.likelihoods
    printed = [np.where(s.scale is None, s.outcomes, np.nan) for s in model.data.published]
    means = np.concatenate([likelihoods.centre + likelihoods.unit * likelihoods.y, *printed])
    each = likelihoods.exposure / likelihoods.unit
    sizes, totals = (np.bincount(model.arms.treatment, own) for own in (each, each * means))
    if few := [
        name
        for name, n, total in zip(model.data.treatments, sizes, totals, strict=True)
        if np.isfinite(total) and model.outcome.fewer_events(n, total / n) < FEW_EVENTS
    ]:
        yield note("few_events_in_network", doubt=True, arms=few, fewest=FEW_EVENTS)


def _about_extrapolation(model: NetworkModel) -> Iterator[Note]:
    classes = model.classes.classes
    far: dict[str, dict[str, float]] = defaultdict(dict)
    for c in np.unique(classes):
        for covariate, share in model.out_of_reach(classes[model.arms.treatment] == c).items():
            if share > SERIOUS_SHARE:
                far[covariate] |= dict.fromkeys(
                    np.compress(classes == c, model.data.treatments).tolist(), share
                )
    for covariate, by_arm in far.items():
        yield note("network_extrapolates", doubt=True, covariate=covariate, shares=by_arm)


def _about_assumed_modifiers(model: NetworkModel) -> Iterator[Note]:
    """It is no doubt in the treatment's own trial, where its effect was seen."""
    data, classes = model.data, model.classes
    if not data.summaries and model.means.fit.prior.gamma.size:
        yield note("modifiers_without_rows", doubt=True)
        return
    at_home = dict(zip(data.studies, data.arms, strict=True)).get(model.target.from_study or "", ())
    for name, c in zip(data.treatments, classes.classes, strict=True):
        if not classes.has_rows[c] and model.means.fit.prior.gamma.size:
            yield note("assumed_modifiers", doubt=name not in at_home, arm=name)


def _about_unmeasured(model: NetworkModel) -> Iterator[Note]:
    data, encoding, arms = model.data, model.basis.encoding, model.arms
    lacking = [
        [name for name in encoding.names if name not in own.skewness] for own in data.moments
    ]
    lacking += [study.unreported(encoding) for study in data.published]
    n = model.likelihoods.n
    affected = np.array([bool(names) for names in lacking])[arms.study]
    shares = np.bincount(arms.treatment, n * affected) / np.bincount(arms.treatment, n)
    yield from merge_studies(
        note("unreported_covariates", [study], doubt=shares.max() > SERIOUS_LOSS, columns=names)
        for study, names in zip(data.studies, lacking, strict=True)
        if names
    )


def _about_missing_values(model: NetworkModel, meta: MetaAnalysis) -> Iterator[Note]:
    studies, details = [summary.description for summary in model.data.summaries], {}
    everyone, worst = model.likelihoods.n.sum(), 0.0
    for study in (study for study in studies if any(study.missing_outcomes.values())):
        shares = [(study.missing_outcomes.get(a, 0) / max(n, 1), a) for a, n in study.arms.items()]
        details[study.name] = [part for arm in sorted(shares, reverse=True) for part in arm]
        worst += study.n * max(shares)[0]
    if ranked := dict(sorted(details.items(), key=lambda item: item[1], reverse=True)):
        serious = worst > SERIOUS_SHARE * everyone
        yield missing_outcomes_note(meta, ranked, serious)

    target = model.target.description
    if gaps := {d.name: share for d in [*studies, target] if (share := least_complete(d))}:
        in_trials = sum(study.n * gaps.get(study.name, 0) for study in studies) / everyone
        serious = max(in_trials, gaps.get(target.name, 0)) > SERIOUS_COVARIATE_SHARE
        imputations = min(model.options.imputations, MOST_IMPUTATIONS)
        yield note("missing_covariates", gaps, doubt=serious, shares=gaps, imputations=imputations)
