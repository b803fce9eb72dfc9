"""`transport`: each trial's effect carried to a target population, then pooled."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trialbridge.core.errors import InputError, listing
from trialbridge.core.stored import check_settings, read_stored
from trialbridge.data.load import Loaded, load
from trialbridge.data.sources import Target
from trialbridge.data.studies import BaselineTable, Population
from trialbridge.effects.analysis import analyse
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.result import TransportResult
from trialbridge.effects.target import TargetSummary


def transport(
    trials: Any, target: Any, *, control: Any, covariates: Sequence[str], **options: Any
) -> TransportResult:
    """Estimate each treatment's effect against `control` in a target population.

    Args:
        trials: A pandas or polars frame, a path or a `Data`, or a list of these.
        target: A frame, a path or a `Target`; or the path of a target's exported summary.
        control: The arm with which every other is compared.
        covariates: The columns that may modify the effect, in both the trials and the target.
        **options: `study`, `arm`, `outcome`, `event`, `better`, `id`, `variables`, `methods`,
            `primary`, `scale`, `pooling`, `priors`, `learners`, `outcome_learners`, `imputations`,
            `min_cell`, `seed`, `level`, `as_published`, `jobs` and `scheduler`, as in a plan.

    Raises:
        InputError: With the cause, and the way out.
    """
    given = {"control": control, "covariates": covariates, **options}
    return run_transport(trials, target, TransportOptions.parse(given, "transport"))


def run_transport(trials: Any, target: Any, options: TransportOptions) -> TransportResult:
    loaded, population = load_with_target(trials, target, options)
    result = analyse(loaded.encoding, loaded.studies, population, options, loaded.notes)
    return replace(result, inputs=loaded.inputs)


def load_with_target(
    trials: Any, target: Any, options: TransportOptions, *, partial: bool = False
) -> tuple[Loaded, Population | BaselineTable | TargetSummary]:
    if summary := exported_target(target, options):
        return load(trials, options, partial=True), summary
    if target is None:
        raise InputError("transport needs a target: a table of people, or a baseline table.")
    loaded = load(trials, options, target, partial=partial)
    assert loaded.target is not None
    return loaded, loaded.target


def exported_target(target: Any, options: TransportOptions) -> TargetSummary | None:
    """The summary that `target` names, if it is a JSON file."""
    table = target.table if isinstance(target, Target) else target
    if not isinstance(table, str | os.PathLike) or Path(table).suffix.lower() != ".json":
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
