"""The stages in order: from checked data, from summaries alone, or only as far as overlap."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from trialbridge.core import InputError, Note, distinct, frame, note
from trialbridge.data.description.follow_up import printed_counts
from trialbridge.data.description.records import describe_published
from trialbridge.data.description.tables import frames, published_frames
from trialbridge.data.disclosure import dominated
from trialbridge.data.studies import Encoding, Population, PublishedStudy, Study
from trialbridge.effects.first_stage.eligibility import apply_eligibility
from trialbridge.effects.first_stage.subgroups import subgroup_levels, with_subgroups
from trialbridge.effects.first_stage.trials import PatientWeights, summarise_trials
from trialbridge.effects.methods import BEFORE_TRANSPORT, NETWORK, simplest_weights
from trialbridge.effects.network.tables import FRAMES, network_rows
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.result import TransportResult
from trialbridge.effects.second_stage import (
    curves,
    doubts,
    modification,
    sensitivity,
    tables,
    weighting,
)
from trialbridge.effects.second_stage.absolute import absolute_risks
from trialbridge.effects.second_stage.meta_analysis import gather, nothing_left
from trialbridge.effects.second_stage.missing import missing_outcomes
from trialbridge.effects.second_stage.synthesis import arm_spellings, assess, synthesise
from trialbridge.effects.summary import TrialSummary
from trialbridge.effects.target import AnyTarget, TargetSummary, prepare_target
from trialbridge.network.studies import connected


def analyse(
    encoding: Encoding,
    studies: Sequence[Study],
    target: AnyTarget,
    options: TransportOptions,
    notes: Sequence[Note] = (),
    published: Sequence[PublishedStudy] = (),
) -> TransportResult:
    options.methods_for(target_rows=isinstance(target, Population))
    prepared = prepare_target(target, encoding, options)
    trials = [apply_eligibility(study, encoding, prepared, options) for study in studies]
    summaries, weights = summarise_trials(trials, encoding, prepared, options)
    summaries = with_subgroups(summaries, studies, encoding, prepared, options)
    result = second_stage(summaries, prepared.summary, encoding, options, notes, published)
    described: list[Study | Population] = [trial.included for trial in trials]
    described += [target] if isinstance(target, Population) else []
    revealing = [line for rows in described for line in dominated(rows, encoding, options)]
    return replace(result, weights=_weights_frame(weights), revealing=tuple(revealing))


def _weights_frame(weights: list[PatientWeights]) -> pd.DataFrame:
    if not weights:
        return frame([], "study treatment method patient arm weight")
    sizes = [len(one.values) for one in weights]

    def repeated(labels: list[str]) -> pd.Categorical:
        names, codes = np.unique(np.array(labels, object), return_inverse=True)
        return pd.Categorical.from_codes(codes.repeat(sizes), list(names))

    columns = {
        "study": repeated([one.study.name for one in weights]),
        "treatment": repeated([one.treatment for one in weights]),
        "method": repeated([one.method for one in weights]),
        "patient": np.concatenate([one.study.ids for one in weights]),
        "arm": np.concatenate([np.array(o.study.arms, object)[o.study.arm] for o in weights]),
        "weight": np.concatenate([one.values for one in weights]),
    }
    return pd.DataFrame(columns)


def second_stage(
    summaries: Sequence[TrialSummary],
    target: TargetSummary,
    encoding: Encoding,
    options: TransportOptions,
    notes: Sequence[Note] = (),
    published: Sequence[PublishedStudy] = (),
) -> TransportResult:
    """The summaries' features must be the encoding's, in its order."""
    summaries = sorted(summaries, key=lambda summary: summary.study)
    both = synthesise(summaries, published, target, encoding, options)
    meta, heads, outcome = both.meta, both.network_heads, options.outcome_type
    by_trial = meta.has_answer and not heads
    descriptions = [
        tables.with_last_step(meta, s.description) if by_trial else s.description for s in summaries
    ]
    descriptions += [
        describe_published(study, encoding).model_copy(update={"follow_up": printed_counts(study)})
        for study in published
    ]
    own_scale = tables.pooled_rows(meta)
    named = frames(
        [*descriptions, target.description], encoding, options.outcome_type, published
    ) | {
        "pooled": frame((row for row in own_scale if row["method"] in meta.methods), tables.POOLED),
        "heterogeneity": frame(own_scale, tables.POOLED),
        "per_trial": tables.per_trial(meta),
        "scales": tables.scales(meta, own_scale),
        "restricted_means": frame([], tables.ARMS),
        "balance": tables.balance(meta),
        "common_effect": tables.by_rule(meta, "common"),
        "hartung_knapp": tables.by_rule(meta, "hartung_knapp"),
        "before_transport": tables.before_transport(meta),
        "left_out": tables.left_out(meta),
        "ensembles": tables.ensembles(meta),
        "leave_one_out": sensitivity.leave_one_out(meta),
        "capped_weights": sensitivity.capped_weights(meta),
        "effective_sizes": weighting.effective_sizes(meta),
        "weighted_means": weighting.weighted_means(meta),
        "weight_bins": weighting.weight_bins(meta),
        "modifier_effects": modification.modifier_effects(both),
        "missing_outcomes": missing_outcomes(meta, both.network if heads else None),
        "transport_check": sensitivity.transport_check(meta, both.checks),
    }
    for name, scale in tables.arm_scales(outcome).items():
        named[name] = tables.arms(meta.on_scale(scale) if outcome.by_scale else meta)
    named |= published_frames(published, encoding)
    named["convergence"], named["traces"] = tables.chains(meta)
    named["tipping_point"], named["modifiers"] = sensitivity.hidden_modifier(meta)
    rows = network_rows(both.network, NETWORK, heads=heads) if both.network else defaultdict(list)
    rows["contrasts"] += both.indirect
    rows["inconsistency"] = both.inconsistency
    about_curves: list[Note] = []
    if outcome.by_scale:
        for arm in [*curves.pooled_curves(meta), *curves.of_network(both.network)]:
            for name, own in arm.items():
                rows[name] += own
    if outcome.grid is not None:
        spelling = arm_spellings(summaries, published, options)
        rows["proportional_hazards"] = curves.proportional_hazards(descriptions, spelling, options)
        about_curves += curves.about_curves(meta, rows["proportional_hazards"])
    for name, columns in (FRAMES | curves.CURVE_FRAMES).items():
        named[name] = frame(rows.pop(name, []), columns)
    for name, more in rows.items():
        named[name] = tables.extended(named[name], more)
    named["absolute_risks"] = absolute_risks(named["scales"], named["arms"], options)
    named["subgroups"], about_subgroups = modification.subgroups(both, summaries)
    carried = [one for summary in summaries for one in summary.notes] + target.notes
    carried += [one for study in published for one in study.notes]
    return TransportResult(
        options=options,
        tables=named,
        coded_notes=distinct([*notes, *carried, *assess(both), *about_curves, *about_subgroups]),
        primary=both.primary,
        pairwise=meta.primary if meta.has_answer else None,
        target_study=target.from_study,
        target_kind=target.source if target.features or target.from_study else "none",
        earlier_summaries=meta.earlier,
        joint_arms={summary.study: summary.joint_arms for summary in summaries},
    )


def check_overlap(
    encoding: Encoding,
    studies: Sequence[Study],
    target: AnyTarget,
    options: TransportOptions,
    published: Sequence[PublishedStudy] = (),
) -> tuple[dict[str, pd.DataFrame], list[Note]]:
    """The first stage under the simplest weights, of which nothing about outcomes is kept."""
    has_rows = isinstance(target, Population)
    options.methods_for(target_rows=has_rows)
    method = simplest_weights(target_rows=has_rows) if encoding.covariates else BEFORE_TRANSPORT
    network = options.runs_network
    options = options.model_copy(
        update={
            "methods": [method],
            "primary": method,
            "scale": next(iter(options.outcome_type.scales)).name,
            "imputations": min(options.imputations, 5),
        }
    )
    summaries, described = first_stage(encoding, studies, target, options)
    list(subgroup_levels(described, options))  # It stops at one that has no categories.
    meta = gather(summaries, described, encoding, options, arm_spellings(summaries, (), options))
    if not (network or meta.has_answer):
        raise InputError(nothing_left(meta))
    rows = []
    notes = [note for summary in summaries for note in summary.notes] + meta.target.notes
    arms = {s.study: list(s.description.arms) for s in summaries} | {
        s.name: list(s.arms) for s in published
    }
    linked = connected(list(arms.values()), options.control)
    if not network:
        notes += doubts.about_unused(meta)
    elif apart := [name for name, own in arms.items() if len(own) < 2 or own[0] not in linked]:
        notes.append(note("not_in_network", apart, doubt=True, fitted=True))
    for treatment, comparisons in meta.comparisons.items():
        for study, comparison in comparisons.items():
            row = {"study": study, "treatment": treatment, "n": comparison.n}
            for column, name in (("worst_smd", BEFORE_TRANSPORT), ("worst_smd_weighted", method)):
                if trial := comparison.methods.get(name):
                    row[column] = np.abs(trial.smd).max(initial=0)
            rows.append(row | ({"ess": trial.ess} if trial else {}))
        own = [*doubts.about_left_out(meta, treatment), *doubts.about_overlap(meta, treatment)]
        notes += doubts.on_treatment(meta, treatment, own)
    overlap = frame(rows, "study treatment n ess worst_smd worst_smd_weighted")
    descriptions = [*(summary.description for summary in summaries), meta.target.description]
    return frames(descriptions, encoding, options.outcome_type, published) | {
        "overlap": overlap
    }, notes


def first_stage(
    encoding: Encoding, studies: Sequence[Study], target: AnyTarget, options: TransportOptions
) -> tuple[list[TrialSummary], TargetSummary]:
    prepared = prepare_target(target, encoding, options)
    trials = [apply_eligibility(study, encoding, prepared, options) for study in studies]
    return summarise_trials(trials, encoding, prepared, options)[0], prepared.summary
