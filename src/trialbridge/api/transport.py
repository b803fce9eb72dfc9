"""`transport`: its stages in one run, and with files between them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trialbridge.api.jobs import Job
from trialbridge.core import InputError, Note, Stored, listing, percent, read_stored
from trialbridge.core.stored import check_settings
from trialbridge.data import limits
from trialbridge.data.check.agreement import compare_sites
from trialbridge.data.disclosure import review
from trialbridge.data.labels import repeated
from trialbridge.data.load import Loaded, load
from trialbridge.data.merging import changes, preview, with_merged_categories
from trialbridge.data.published.studies import as_read, with_implied_event
from trialbridge.data.sources import Published, Target, is_json
from trialbridge.data.studies import BaselineTable, Encoding, Population, Study
from trialbridge.effects.analysis import analyse, check_overlap, second_stage
from trialbridge.effects.features import feature_names
from trialbridge.effects.first_stage.eligibility import (
    EligibleTrial,
    apply_eligibility,
    unsupported,
)
from trialbridge.effects.first_stage.subgroups import with_subgroups
from trialbridge.effects.first_stage.trials import summarise_trials
from trialbridge.effects.methods import METHODS
from trialbridge.effects.network.basis import PRODUCTS, basis_of
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.result import TransportResult
from trialbridge.effects.summary import TrialSummary
from trialbridge.effects.target import AnyTarget, PreparedTarget, TargetSummary, prepare_target

NO_TARGET = BaselineTable(2, np.empty(0), np.empty(0))
"""Without covariates, every population is alike."""


def transport(
    trials: Any, target: Any = None, *, control: Any, covariates: Sequence[str], **options: Any
) -> TransportResult:
    """Estimate each treatment's effect against `control` in a target population.

    Args:
        trials: A pandas or polars frame, a path, a `Data` or a `Published`, or a list of these.
        target: A frame, a path or a `Target`; or the path of a target's exported summary. Without
            covariates it may be None.
        control: The arm with which every other is compared.
        covariates: The columns that may modify the effect, in both the trials and the target.
        **options: `study`, `arm`, `outcome`, `event`, `time`, `horizon`, `censored`,
            `outcome_type`, `exposure`, `outcome_levels`, `adjust`, `auxiliary`, `better`, `id`,
            `variables`, `methods`, `primary`, `scale`, `pooling`, `priors`, `modifiers`, `classes`,
            `subgroups`, `baseline_risk`, `unanchored`, `learners`, `outcome_learners`,
            `imputations`, `min_cell`, `seed`, `level`, `as_published`, `jobs` and `scheduler`, as
            in a plan. A cluster-randomised trial names its `cluster` in a `Data`.

    Raises:
        InputError: With the cause, and the way out.
    """
    given = {"control": control, "covariates": covariates, **options}
    return run_transport(trials, target, TransportOptions.parse(given, "transport"))


def run_transport(trials: Any, target: Any, options: TransportOptions) -> TransportResult:
    options = with_implied_event(trials, options)
    loaded, population = load_with_target(trials, target, options)
    options = options.worded(loaded.captions)
    result = analyse(
        loaded.encoding, loaded.studies, population, options, loaded.notes, loaded.published
    )
    return replace(result, inputs=loaded.inputs)


def check_trials(
    trials: Any, target: Any, options: TransportOptions
) -> tuple[dict[str, Any], list[Note]]:
    options = with_implied_event(trials, options)
    loaded, population = load_with_target(trials, target, options)
    tables, notes = check_overlap(
        loaded.encoding, loaded.studies, population, options, loaded.published
    )
    tables["published"] = as_read(loaded.published, loaded.encoding)
    encoding, once = loaded.encoding, options.model_copy(update={"imputations": 1})
    prepared = prepare_target(population, encoding, once)
    eligible, merges = _for_export(loaded, prepared, options)
    exported = _exported(eligible, population, encoding, options)
    tables["export"] = preview(exported, merges, encoding, options)
    return tables, [*loaded.notes, *(note for s in loaded.published for note in s.notes), *notes]


def load_with_target(
    trials: Any, target: Any, options: TransportOptions, *, partial: bool = False
) -> tuple[Loaded, AnyTarget]:
    lacking: Any = "allow" if options.runs_network else "stop"
    if summary := exported_target(target, options):
        loaded = load(trials, options, lacking=lacking, partial=True, elsewhere=partial)
        return _within_limits(loaded), summary
    if target is None and options.covariates:
        raise InputError(
            "transport needs a target: a table of people, a baseline table or one of the studies. "
            "To describe the trials' own patients instead, set covariates = []."
        )
    loaded = load(trials, options, target, lacking=lacking, partial=partial)
    return _within_limits(loaded), loaded.target or NO_TARGET


def _within_limits(loaded: Loaded) -> Loaded:
    terms, way_out = len(loaded.encoding.terms), "Divide it into several studies, such as regions"
    for study in loaded.studies:
        n, subject = len(study.y), f"Trial '{study.name}' has"
        limits.check_limit(n, limits.TRIAL_PATIENTS, subject, "patients", f"{way_out}.")
        noun, way = f"values in its {terms} terms", f"{way_out}, or drop covariates."
        limits.check_limit(n * terms, limits.TRIAL_VALUES, subject, noun, way)
    return loaded


def exported_target(target: Any, options: TransportOptions) -> TargetSummary | None:
    """The summary that `target` names, if it is a JSON file."""
    table = target.table if isinstance(target, Target) else target
    if not is_json(table):
        return None
    name = Path(table).name
    if isinstance(target, Target) and (keys := target.keys.model_dump(exclude_defaults=True)):
        raise InputError(
            f"{name} is a summary, so {listing(keys)} cannot act on it. Put them in the plan of "
            "the target's site, and summarize it again."
        )
    summary = read_stored(table, TargetSummary)
    check_settings(summary.settings, options.settings(), name)
    return summary


def summarize_trials(
    trials: Any, target: Any, options: TransportOptions
) -> tuple[list[Stored], list[str]]:
    """The site's summaries, and the small counts that its custodian should approve."""
    loaded, population = load_with_target(trials, target, options, partial=True)
    encoding, min_cell = loaded.encoding, options.min_cell
    options.methods_for(target_rows=isinstance(population, Population))
    prepared = prepare_target(population, encoding, options)
    eligible, to_approve = _for_export(loaded, prepared, options)
    studies = [trial.whole for trial in eligible]
    to_approve += review(_exported(eligible, population, encoding, options), encoding, options)

    by_trial = summarise_trials(eligible, encoding, prepared, options)[0]
    by_trial = with_subgroups(by_trial, studies, encoding, prepared, options)
    to_approve += (
        [*_dominated(by_trial), *_joint_counts(by_trial, prepared.summary)] if min_cell > 1 else []
    )
    summaries: list[Stored] = [*by_trial]
    if not isinstance(population, TargetSummary):
        summaries.append(prepared.summary)
    return summaries, [*map(str, loaded.notes), *to_approve]


def _for_export(
    loaded: Loaded, target: PreparedTarget, options: TransportOptions
) -> tuple[list[EligibleTrial], list[str]]:
    """The trials with their rare categories merged; what was merged, and what that costs."""
    studies = [with_merged_categories(study, loaded.encoding, options) for study in loaded.studies]
    eligible = [apply_eligibility(study, loaded.encoding, target, options) for study in studies]
    costs = [
        f"Study '{study.name}' gives '{comparison.treatment}' only to unweighted and network, "
        f"since after merging {reason}."
        for study, trial in zip(studies, eligible, strict=True)
        for comparison in trial.comparisons
        if study.merges and study.merges.categories and (reason := unsupported(comparison.thin))
    ]
    return eligible, [*changes(loaded.studies, studies), *costs]


def _exported(
    eligible: Sequence[EligibleTrial],
    population: AnyTarget,
    encoding: Encoding,
    options: TransportOptions,
) -> Iterator[tuple[Study | Population, int]]:
    """Each set of people that an export describes, with its model's parameters."""
    terms = len(encoding.terms) + 1
    for trial in eligible:
        yield trial.included, terms * len(trial.analysed.arms)
        # Those who are excluded are counted in a note, by category, and enter the network.
        if trial.included is not trial.whole:
            yield trial.whole, terms * len(trial.whole.arms) if options.runs_network else 0
    if isinstance(population, Population):
        yield population, terms


def _dominated(summaries: Sequence[TrialSummary]) -> Iterator[str]:
    """Where a weighted mean is mostly one patient's outcome."""
    for summary in summaries:
        for comparison in summary.comparisons:
            shares = {
                name: method.heaviest
                for name, method in comparison.methods.items()
                if METHODS[name].weighted_mean and method.heaviest > 0.5
            }
            if share := max(shares.values(), default=0):
                yield (
                    f"In study '{summary.study}', one patient holds {percent(share)} of an arm's "
                    f"weight under {listing(shares)}, so its mean is near that patient's outcome."
                )


def _joint_counts(summaries: Sequence[TrialSummary], target: TargetSummary) -> Iterator[str]:
    basis = basis_of(target.encoding, target.means, target.sds, target.categories)
    products = np.compress(basis.tier == PRODUCTS, basis.names)
    of_categories = {*products[basis.discrete[basis.pairs].all(axis=1)]}
    for summary in summaries:
        if summary.moments and of_categories.intersection(summary.moments.columns):
            yield (
                f"Study '{summary.study}' exports products of categories. From them follow counts "
                "of four categories together, or of two and a binary outcome, which may be small."
            )


def pool_trials(
    files: Sequence[Stored | Published], planned_target: Any, options: TransportOptions
) -> TransportResult:
    """The target's summary is among the files, or else made from the plan's own `[target]`."""
    summaries = [one for one in files if isinstance(one, TrialSummary)]
    targets = [one for one in files if isinstance(one, TargetSummary)]
    tables = [one for one in files if isinstance(one, Published)]
    for one in summaries:
        _check_variances(one, options)
    if not summaries:
        raise InputError("None of the files is a trial's summary.")
    if not targets and planned_target is None and options.covariates:
        raise InputError("The target's summary is missing. Add it to the files.")
    if given := targets[0] if targets else exported_target(planned_target, options):
        order = list(options.covariates)
        covariates = sorted(given.encoding.covariates, key=lambda c: order.index(c.name))
        encoding = Encoding(covariates=covariates)
        loaded = load(tables, options, lacking="allow", partial=True) if tables else None
    else:
        loaded, population = load_with_target(tables, planned_target, options, partial=True)
        encoding = loaded.encoding
        given = prepare_target(population, encoding, options).summary
    published = loaded.published if loaded else ()
    if twice := repeated([*(s.study for s in summaries), *(s.name for s in published)]):
        raise InputError(
            f"{listing(twice)} has both a summary and a published table. Give it once."
        )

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
    modifiers = target.confined_to(options.modifiers)
    if others := [summary.study for summary in aligned if summary.modifiers != modifiers]:
        raise InputError(
            f"{listing(others)} matched the published study on other modifiers than this plan's. "
            "Give every site the same modifiers, and summarize again."
        )
    descriptions = [
        *sorted((s.description for s in aligned), key=lambda d: d.name),
        target.description,
    ]
    notes = compare_sites(descriptions, encoding, options, published)
    notes += loaded.notes if loaded and tables else ()
    return second_stage(aligned, target, encoding, options, notes, published)


def _check_variances(summary: TrialSummary, options: TransportOptions) -> None:
    for name, method in (pair for one in summary.comparisons for pair in one.methods.items()):
        least = min(one.effect.variance for one in method.every_estimate)
        if least <= 0 and not (options.conventions.pool_arms and options.outcome_type.can_pool(0)):
            raise InputError(f"In '{summary.study}', the variance of '{name}' is not positive.")


JOB = Job(
    options=TransportOptions,
    run=run_transport,
    check=check_trials,
    summarize=summarize_trials,
    pool=pool_trials,
    pooled_files=(TrialSummary, TargetSummary),
    report="trialbridge.report.transport.page:transport_report",
    takes_target=True,
)
