"""`transport` with files between its stages."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trialbridge.api.transport import exported_target, load_with_target
from trialbridge.core.errors import InputError, listing
from trialbridge.core.stored import Stored
from trialbridge.data.check.agreement import compare_sites
from trialbridge.data.disclosure import review
from trialbridge.data.encoding import Encoding
from trialbridge.data.studies import Population, Study
from trialbridge.effects.analysis import second_stage
from trialbridge.effects.estimators.means import weighted
from trialbridge.effects.features import feature_names
from trialbridge.effects.first_stage.eligibility import apply_eligibility
from trialbridge.effects.first_stage.trials import summarise_trials
from trialbridge.effects.methods import METHODS
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.result import TransportResult
from trialbridge.effects.summary import TrialSummary
from trialbridge.effects.target import TargetSummary, prepare_target


def summarize_trials(
    trials: Any, target: Any, options: TransportOptions
) -> tuple[list[Stored], list[str]]:
    """The site's summaries, and the small counts that its custodian should approve."""
    loaded, population = load_with_target(trials, target, options, partial=True)
    encoding, min_cell = loaded.encoding, options.min_cell
    options.methods_for(target_rows=isinstance(population, Population))
    prepared = prepare_target(population, encoding, options)
    eligible = [apply_eligibility(study, encoding, prepared, options) for study in loaded.studies]

    terms = len(encoding.terms) + 1
    exported: list[tuple[Study | Population, int]] = [
        (trial.included, terms * len(trial.analysed.arms)) for trial in eligible
    ]
    # Those who are excluded are counted in a note, by category.
    exported += [
        (study, 0)
        for study, trial in zip(loaded.studies, eligible, strict=True)
        if trial.included is not study
    ]
    exported += [(population, terms)] if isinstance(population, Population) else []
    to_approve = review(exported, encoding, min_cell=min_cell, binary=options.event is not None)

    found = summarise_trials(eligible, encoding, prepared, options)[0]
    to_approve += _dominated(found) if min_cell > 1 else []
    summaries: list[Stored] = [*found]
    if not isinstance(population, TargetSummary):
        summaries.append(prepared.summary)
    return summaries, [*loaded.notes, *to_approve]


def _dominated(summaries: Sequence[TrialSummary]) -> Iterator[str]:
    """Where a weighted mean is mostly one patient's outcome."""
    for summary in summaries:
        for comparison in summary.comparisons:
            shares = {
                name: method.heaviest
                for name, method in comparison.methods.items()
                if METHODS[name].fit is weighted and method.heaviest > 0.5
            }
            if share := max(shares.values(), default=0):
                yield (
                    f"In study '{summary.study}', one patient holds {share:.0%} of an arm's weight "
                    f"under {listing(shares)}, so its mean is near that patient's outcome."
                )


def pool_trials(
    summaries: Sequence[TrialSummary],
    targets: Sequence[TargetSummary],
    planned_target: Any,
    options: TransportOptions,
) -> TransportResult:
    """The target's summary is among the files, or else made from the plan's own `[target]`."""
    if not summaries:
        raise InputError("None of the files is a trial's summary.")
    if not targets and planned_target is None:
        raise InputError("The target's summary is missing. Add it to the files.")
    if given := targets[0] if targets else exported_target(planned_target, options):
        order = list(options.covariates)
        covariates = sorted(given.encoding.covariates, key=lambda c: order.index(c.name))
        encoding = Encoding(covariates=covariates)
    else:
        loaded, population = load_with_target([], planned_target, options, partial=True)
        encoding = loaded.encoding
        given = prepare_target(population, encoding, options).summary

    names = feature_names(encoding)
    by_name: dict[str, TrialSummary | TargetSummary] = {f"'{s.study}'": s for s in summaries}
    for name, summary in (by_name | {"the target": given}).items():
        if sorted(summary.features) != sorted(names):
            raise InputError(
                f"The summary of {name} has the terms {listing(summary.features)}, but the plan "
                f"gives {listing(names)}."
            )
    target = given.in_order(names)
    aligned = [summary.in_order(names) for summary in summaries]
    means = target.means.mean(axis=0)
    if others := [
        summary.study
        for summary in aligned
        if not np.allclose(summary.target_means, means, rtol=1e-8, atol=1e-8 * target.sds)
    ]:
        raise InputError(
            f"{listing(others)} had a different target from this one. Summarize every trial "
            "against the same target."
        )
    descriptions = [
        *sorted((s.description for s in aligned), key=lambda d: d.name),
        target.description,
    ]
    notes = compare_sites(descriptions, encoding, options)
    return second_stage(aligned, target, encoding, options, notes)
