"""The whole job from checked data, and its second stage from summaries alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from trialbridge.core.errors import InputError, listing
from trialbridge.data.describe import frames
from trialbridge.data.disclosure import dominated
from trialbridge.data.encoding import Encoding
from trialbridge.data.labels import fold, spellings
from trialbridge.data.studies import BaselineTable, Population, Study
from trialbridge.effects.first_stage.eligibility import apply_eligibility
from trialbridge.effects.first_stage.trials import PatientWeights, summarise_trials
from trialbridge.effects.methods import METHODS
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.result import TransportResult
from trialbridge.effects.second_stage import doubts, patient_doubts, sensitivity, tables
from trialbridge.effects.second_stage.meta_analysis import MetaAnalysis
from trialbridge.effects.second_stage.transport_check import Check, check_transport
from trialbridge.effects.summary import ComparisonSummary, TrialSummary
from trialbridge.effects.target import TargetSummary, prepare_target, sampling_error


def analyse(
    encoding: Encoding,
    studies: Sequence[Study],
    target: Population | BaselineTable | TargetSummary,
    options: TransportOptions,
    notes: Sequence[str] = (),
) -> TransportResult:
    options.methods_for(target_rows=isinstance(target, Population))
    prepared = prepare_target(target, encoding, options)
    trials = [apply_eligibility(study, encoding, prepared, options) for study in studies]
    summaries, weights = summarise_trials(trials, encoding, prepared, options)
    result = second_stage(summaries, prepared.summary, encoding, options, notes)
    described: list[Study | Population] = [trial.included for trial in trials]
    described += [target] if isinstance(target, Population) else []
    revealing = [line for rows in described for line in dominated(rows, encoding, options.min_cell)]
    return replace(result, weights=_weights_frame(weights), revealing=tuple(revealing))


def _weights_frame(weights: list[PatientWeights]) -> pd.DataFrame:
    if not weights:
        return tables.frame([], "study treatment method patient arm weight")
    sizes = [len(one.values) for one in weights]

    def repeated(labels: list[str]) -> pd.Categorical:
        return pd.Categorical(labels).repeat(sizes)

    return pd.DataFrame(
        {
            "study": repeated([one.study.name for one in weights]),
            "treatment": repeated([one.treatment for one in weights]),
            "method": repeated([one.method for one in weights]),
            "patient": np.concatenate([one.study.ids for one in weights]),
            "arm": np.concatenate([np.array(o.study.arms, object)[o.study.arm] for o in weights]),
            "weight": np.concatenate([one.values for one in weights]),
        }
    )


def second_stage(
    summaries: Sequence[TrialSummary],
    target: TargetSummary,
    encoding: Encoding,
    options: TransportOptions,
    notes: Sequence[str] = (),
) -> TransportResult:
    """The summaries' features must be the encoding's, in its order."""
    summaries = sorted(summaries, key=lambda summary: summary.study)
    meta = gather(summaries, target, encoding, options)
    descriptions = [tables.with_last_step(meta, summary.description) for summary in summaries]
    found = frames([*descriptions, target.description], encoding)
    every = found["heterogeneity"] = tables.pooled(meta)
    found["pooled"] = every[every.method.isin(meta.methods)].reset_index(drop=True)
    for table in (
        tables.per_trial,
        tables.arms,
        tables.balance,
        tables.common_effect,
        tables.hartung_knapp,
        tables.before_transport,
    ):
        found[table.__name__] = table(meta)
    found["left_out"], found["ensembles"] = tables.left_out(meta), tables.ensembles(meta)
    found["convergence"], found["traces"] = tables.chains(meta)
    found["leave_one_out"] = sensitivity.leave_one_out(meta)
    found["capped_weights"] = sensitivity.capped_weights(meta)
    found["tipping_point"], found["modifiers"] = sensitivity.hidden_modifier(meta)
    checks = list(check_transport(meta))
    found["transport_check"] = sensitivity.transport_check(meta, checks)

    said = assess(meta, checks)
    serious = tuple(sentence for heads, sentence in said if heads)
    carried = [note for summary in summaries for note in summary.notes] + target.notes
    every_note = [*serious, *notes, *carried, *(sentence for _, sentence in said)]
    return TransportResult(
        **found,
        notes=tuple(dict.fromkeys(every_note)),
        doubts=serious,
        primary=meta.primary,
        options=options,
        target_kind=target.source,
        earlier_summaries=meta.earlier,
    )


def assess(meta: MetaAnalysis, checks: Sequence[Check]) -> list[doubts.Note]:
    said: list[doubts.Note] = []
    for treatment in meta.comparisons:
        own = [
            *doubts.about_pooling(meta, treatment, checks),
            *patient_doubts.about_left_out(meta, treatment),
            *doubts.about_overlap(meta, treatment),
            *patient_doubts.about_missing_outcomes(meta, treatment),
        ]
        said += doubts.on_subject(meta, treatment, own)
    said += patient_doubts.about_unused(meta)
    said += patient_doubts.about_missing_covariates(meta)
    said += patient_doubts.about_earlier_summaries(meta)
    said += doubts.about_learners(meta)
    if meta.options.as_published:
        warning = "ignore the target's sampling error that trials share, and are often too narrow"
        said.append((True, f"These are the paper's intervals. They {warning}."))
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
