"""The first stage again for each level of a covariate, with that part of the target."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trialbridge.core import InputError
from trialbridge.data.studies import Encoding, Study
from trialbridge.effects.first_stage.eligibility import apply_eligibility
from trialbridge.effects.first_stage.trials import summarise_trials
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.summary import (
    ComparisonSummary,
    MethodSummary,
    SubgroupSummary,
    TrialSummary,
)
from trialbridge.effects.target import PreparedTarget, TargetSummary, prepare_target
from trialbridge.pooling.estimates import ArmEstimates

FEWEST_IN_TARGET = 10


def subgroup_levels(
    target: TargetSummary, options: TransportOptions
) -> Iterator[tuple[str, float, float]]:
    """Each covariate, value and share of the target."""
    for name in options.subgroups or ():
        if name not in target.encoding.names:
            continue  # It had one value everywhere.
        if name not in target.categories:
            raise InputError(
                f"subgroups names '{name}', which has no categories. Cut it into some with "
                f"variables.{name}.bands."
            )
        for value, share in target.categories[name].T.tolist():
            yield name, value, share


def with_subgroups(
    summaries: list[TrialSummary],
    studies: Sequence[Study],
    encoding: Encoding,
    target: PreparedTarget,
    options: TransportOptions,
) -> list[TrialSummary]:
    """By the best method that works trial by trial, if the target's rows are at hand."""
    levels, people = list(subgroup_levels(target.summary, options)), target.observed
    if not (levels and people and (methods := options.methods_for(target_rows=True))):
        return summaries
    method = options.primary_among(methods)
    options = options.model_copy(update={"methods": [method], "primary": method})
    parts: list[list[SubgroupSummary]] = [[] for _ in studies]
    for name, value, _ in levels:
        rows = people.x[:, encoding.names.index(name)] == value
        if (
            rows.sum() < max(FEWEST_IN_TARGET, options.min_cell)
            or np.isnan(people.x[rows]).all(axis=0).any()
        ):
            continue
        design = people.design and replace(people.design, cluster=people.design.cluster[rows])
        own = replace(people, x=people.x[rows], weights=people.weights[rows], design=design)
        part = prepare_target(own, encoding, options)
        trials = [apply_eligibility(study, encoding, part, options) for study in studies]
        error: dict[str, Any] = {
            "covariance": part.summary.covariance_of_means,
            "df": part.summary.df,
            "effective_size": part.summary.effective_size,
        }
        for so_far, summary in zip(
            parts, summarise_trials(trials, encoding, part, options)[0], strict=True
        ):
            comparisons = [
                _effect_only(one, method) for one in summary.comparisons if method in one.methods
            ]
            so_far.append(
                SubgroupSummary(
                    covariate=name, value=value, method=method, comparisons=comparisons, **error
                )
            )
    return [
        one.model_copy(update={"subgroups": own}) for one, own in zip(summaries, parts, strict=True)
    ]


def _effect_only(comparison: ComparisonSummary, method: str) -> ComparisonSummary:
    """A site exports no more of a subgroup than its pooling needs."""
    whole = comparison.methods[method]
    kept = whole.model_dump(include={*ArmEstimates.model_fields, "scales", "ess", "heaviest"})
    methods = {method: MethodSummary(**kept, smd=np.zeros(len(whole.smd)))}
    return ComparisonSummary(treatment=comparison.treatment, n=comparison.n, methods=methods)
