"""The stages in order: from checked data, from summaries alone, or only as far as overlap."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from trialbridge.core import InputError, Note, distinct, listing, note
from trialbridge.data.describe import frames
from trialbridge.data.disclosure import dominated
from trialbridge.data.labels import fold, spellings
from trialbridge.data.studies import Encoding, Population, Study
from trialbridge.effects.first_stage.eligibility import apply_eligibility
from trialbridge.effects.first_stage.trials import PatientWeights, summarise_trials
from trialbridge.effects.methods import BEFORE_TRANSPORT, METHODS, simplest_weights
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.result import TransportResult
from trialbridge.effects.second_stage import doubts, sensitivity, tables
from trialbridge.effects.second_stage.meta_analysis import MetaAnalysis
from trialbridge.effects.second_stage.sensitivity import TransportCheck
from trialbridge.effects.summary import ComparisonSummary, TrialSummary
from trialbridge.effects.target import AnyTarget, TargetSummary, prepare_target, sampling_error


def analyse(
    encoding: Encoding,
    studies: Sequence[Study],
    target: AnyTarget,
    options: TransportOptions,
    notes: Sequence[Note] = (),
) -> TransportResult:
    options.methods_for(target_rows=isinstance(target, Population))
    prepared = prepare_target(target, encoding, options)
    trials = [apply_eligibility(study, encoding, prepared, options) for study in studies]
    summaries, weights = summarise_trials(trials, encoding, prepared, options)
    result = second_stage(summaries, prepared.summary, encoding, options, notes)
    described: list[Study | Population] = [trial.included for trial in trials]
    described += [target] if isinstance(target, Population) else []
    revealing = [line for rows in described for line in dominated(rows, encoding, options)]
    return replace(result, weights=_weights_frame(weights), revealing=tuple(revealing))


def _weights_frame(weights: list[PatientWeights]) -> pd.DataFrame:
    if not weights:
        return tables.frame([], "study treatment method patient arm weight")
    sizes = [len(one.values) for one in weights]

    def repeated(labels: list[str]) -> pd.Categorical:
        return pd.Categorical(labels).repeat(sizes)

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
) -> TransportResult:
    """The summaries' features must be the encoding's, in its order."""
    summaries = sorted(summaries, key=lambda summary: summary.study)
    meta = gather(summaries, target, encoding, options)
    descriptions = [tables.with_last_step(meta, summary.description) for summary in summaries]
    every, checks = tables.pooled(meta), list(sensitivity.check_transport(meta))
    named = frames([*descriptions, target.description], encoding) | {
        "pooled": every[every.method.isin(meta.methods)].reset_index(drop=True),
        "heterogeneity": every,
        "per_trial": tables.per_trial(meta),
        "arms": tables.arms(meta),
        "balance": tables.balance(meta),
        "common_effect": tables.by_rule(meta, "common"),
        "hartung_knapp": tables.by_rule(meta, "hartung_knapp"),
        "before_transport": tables.before_transport(meta),
        "left_out": tables.left_out(meta),
        "ensembles": tables.ensembles(meta),
        "leave_one_out": sensitivity.leave_one_out(meta),
        "capped_weights": sensitivity.capped_weights(meta),
        "transport_check": sensitivity.transport_check(meta, checks),
    }
    named["convergence"], named["traces"] = tables.chains(meta)
    named["tipping_point"], named["modifiers"] = sensitivity.hidden_modifier(meta)
    carried = [one for summary in summaries for one in summary.notes] + target.notes
    return TransportResult(
        options=options,
        tables=named,
        coded_notes=distinct([*notes, *carried, *assess(meta, checks)]),
        primary=meta.primary,
        target_kind=target.source,
        earlier_summaries=meta.earlier,
        joint_arms={summary.study: summary.joint_arms for summary in summaries},
    )


def assess(meta: MetaAnalysis, checks: Sequence[TransportCheck]) -> list[Note]:
    said: list[Note] = []
    for treatment in meta.comparisons:
        own = [
            *doubts.about_pooling(meta, treatment, checks),
            *doubts.about_left_out(meta, treatment),
            *doubts.about_overlap(meta, treatment),
            *doubts.about_missing_outcomes(meta, treatment),
        ]
        said += doubts.on_treatment(meta, treatment, own)
    said += doubts.about_unused(meta)
    said += doubts.about_missing_covariates(meta)
    said += doubts.about_earlier_summaries(meta)
    said += doubts.about_learners(meta)
    if not meta.options.conventions.target_error:
        said.append(note("target_error_ignored", doubt=True))
    return said


def gather(
    summaries: Sequence[TrialSummary],
    target: TargetSummary,
    encoding: Encoding,
    options: TransportOptions,
) -> MetaAnalysis:
    sizes: Counter[str] = Counter()
    for summary in summaries:
        sizes.update(summary.description.arms)
    spelling = spellings(sizes)
    comparisons: dict[str, dict[str, ComparisonSummary]] = {}
    for summary in summaries:
        for comparison in summary.comparisons:
            treatment = spelling.get(fold(comparison.treatment), comparison.treatment)
            comparisons.setdefault(treatment, {})[summary.study] = comparison
    every = [c for trials in comparisons.values() for c in trials.values()]
    if not every:
        raise InputError(f"No study has both the control, '{options.control}', and a treatment.")
    tried = [c.methods.keys() | c.failures.keys() for c in every]
    methods = [
        name
        for name in METHODS
        if name in (options.methods or METHODS) and any(name in names for names in tried)
    ]
    # Where some sites had only the target's summary, the headline should still use every trial.
    primary = options.primary_among([m for m in methods if all(m in names for names in tried)])
    if not any(primary in c.methods for c in every):
        raise InputError(_nothing_left(primary, comparisons))

    lent = [(s.description.n, s.covariance) for s in summaries if s.covariance is not None]
    in_trials = np.asarray(sum(n * covariance for n, covariance in lent), dtype=float)
    error = sampling_error(target, in_trials, encoding)
    return MetaAnalysis(
        comparisons=dict(sorted(comparisons.items())),
        descriptions={summary.study: summary.description for summary in summaries},
        earlier=tuple(summary.study for summary in summaries if summary.release),
        methods=methods,
        primary=primary,
        target=target,
        pooling=options.pooling_for(error),
        options=options,
    )


def _nothing_left(primary: str, comparisons: dict[str, dict[str, ComparisonSummary]]) -> str:
    reasons: dict[str, dict[str, None]] = {}
    for trials in comparisons.values():
        for study, comparison in trials.items():
            reasons.setdefault(comparison.failures[primary], {})[study] = None
    lines = [f"In {listing(studies, 6)}: {reason}." for reason, studies in reasons.items()]
    return "\n".join(
        [
            f"The primary method, '{primary}', gives no estimate in any trial.",
            *lines,
            "Restrict the target to people like the trials' patients, or drop the covariate.",
        ]
    )


def check_overlap(
    encoding: Encoding, studies: Sequence[Study], target: AnyTarget, options: TransportOptions
) -> tuple[dict[str, pd.DataFrame], list[Note]]:
    """The first stage under the simplest weights, of which nothing about outcomes is kept."""
    has_rows = isinstance(target, Population)
    options.methods_for(target_rows=has_rows)
    method = simplest_weights(target_rows=has_rows)
    options = options.model_copy(
        update={
            "methods": [method],
            "primary": method,
            "scale": "difference",
            "imputations": min(options.imputations, 5),
        }
    )
    meta, summaries = meta_analysis(encoding, studies, target, options)
    rows = []
    notes = [note for summary in summaries for note in summary.notes] + meta.target.notes
    notes += doubts.about_unused(meta)
    for treatment, comparisons in meta.comparisons.items():
        for study, comparison in comparisons.items():
            row = {"study": study, "treatment": treatment, "n": comparison.n}
            for column, name in (("worst_smd", BEFORE_TRANSPORT), ("worst_smd_weighted", method)):
                if trial := comparison.methods.get(name):
                    row[column] = np.abs(trial.smd).max()
            rows.append(row | ({"ess": trial.ess} if trial else {}))
        own = [*doubts.about_left_out(meta, treatment), *doubts.about_overlap(meta, treatment)]
        notes += doubts.on_treatment(meta, treatment, own)
    overlap = tables.frame(rows, "study treatment n ess worst_smd worst_smd_weighted")
    descriptions = [*(summary.description for summary in summaries), meta.target.description]
    return frames(descriptions, encoding) | {"overlap": overlap}, notes


def meta_analysis(
    encoding: Encoding, studies: Sequence[Study], target: AnyTarget, options: TransportOptions
) -> tuple[MetaAnalysis, list[TrialSummary]]:
    """Both stages, short of any table."""
    prepared = prepare_target(target, encoding, options)
    trials = [apply_eligibility(study, encoding, prepared, options) for study in studies]
    summaries = summarise_trials(trials, encoding, prepared, options)[0]
    return gather(summaries, prepared.summary, encoding, options), summaries
