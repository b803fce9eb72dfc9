"""The tables that follow from the studies' scores."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from trialbridge.data.describe import PERCENTS
from trialbridge.network.studies import Network
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.validation.performance import (
    BENEFIT_METRICS,
    loss_name,
    measures,
    squared_error,
)
from trialbridge.prediction.validation.scores import StudyScores, Validation

Optimism = Mapping[tuple[str, str, str | None, str], float]
"""By study, model, treatment and metric."""

_KEYS = ["validation", "model", "study", "design"]
_COLUMNS = {
    "performance": [*_KEYS, "treatment", "metric", "value", "n"],
    "differences": [*_KEYS, "versus", "metric", "difference", "se", "ci_low", "ci_high", "n"],
    "calibration": [*_KEYS, "treatment", "bin", "n", "predicted", "observed", "se"],
    "benefit": [
        *("model", "study", "treatment", "n", "mean", "sd"),
        *(f"q{percent:02}" for percent in PERCENTS),
        "share_negative",
    ],
}


@dataclass(frozen=True)
class _Group:
    """One study or part; or, without a name, all the held-out ones of a design."""

    validation: str
    study: str | None
    design: str
    members: list[Validation]

    @property
    def models(self) -> list[str]:
        """Those that every member scored."""
        names = [[score.model for score in member.models] for member in self.members]
        return [name for name in names[0] if all(name in others for others in names)]

    def positions(self, model: str) -> Iterator[tuple[Validation, int]]:
        for member in self.members:
            yield member, [score.model for score in member.models].index(model)


def score_tables(
    scores: Sequence[StudyScores], network: Network, optimism: Optimism
) -> dict[str, pd.DataFrame]:
    rows: dict[str, list[tuple[Any, ...]]] = {name: [] for name in _COLUMNS}
    options, corrected = network.options, []
    for group in _groups(scores, network):
        # A model for real-world patients does not try to predict a trial's level, only its effects.
        only_benefit = group.design == "trial" and bool(network.registries)
        for model in group.models:
            keys = (model, group.study, group.design)
            for found in measures([v.models[m] for v, m in group.positions(model)], options):
                if only_benefit and found.metric not in BENEFIT_METRICS:
                    continue
                rows["performance"].append((group.validation, *keys, *found))
                excess = optimism.get((group.study or "", model, found.treatment, found.metric))
                if group.validation == "internal" and excess is not None:
                    corrected.append(
                        ("corrected", *keys, *found._replace(value=found.value - excess))
                    )
        if not only_benefit:
            rows["differences"] += _differences(group, options)
        if not only_benefit and group.study is not None:
            rows["calibration"] += _calibration(group)
            rows["benefit"] += _benefit(group)
    rows["performance"] += corrected
    return {name: pd.DataFrame(rows[name], columns=columns) for name, columns in _COLUMNS.items()}


def _groups(scores: Sequence[StudyScores], network: Network) -> list[_Group]:
    groups, totals = [], defaultdict(list)
    for study in sorted(scores, key=lambda study: study.study):
        design = network.design(study.study)
        for one in study.validations:
            name = f"{study.study}: {', '.join(one.parts)}" if one.parts else study.study
            groups.append(_Group(one.validation, name, design, [one]))
            if one.validation == "external":
                totals[design].append(one)
    groups += [_Group("external", None, design, members) for design, members in totals.items()]
    return sorted(groups, key=lambda group: (group.validation != "internal", group.design))


def _differences(group: _Group, options: DevelopOptions) -> Iterator[tuple[Any, ...]]:
    """Paired by patient, with the fitted models taken as given."""
    z, n = NormalDist().inv_cdf((1 + options.level) / 2), sum(v.n for v in group.members)
    low, high = options.variable(options.outcome).limits
    bound = 1.0 if options.event is not None else (high - low) ** 2
    places = {model: list(group.positions(model)) for model in group.models}
    loss = {
        model: squared_error([arm for v, m in place for arm in v.models[m].arms])
        for model, place in places.items()
    }
    for model, versus in combinations(places, 2):
        variance = sum(
            v.n * (v.loss_covariance[a, a] - 2 * v.loss_covariance[a, b] + v.loss_covariance[b, b])
            for (v, a), (_, b) in zip(places[model], places[versus], strict=True)
        )
        gap, se = loss[model] - loss[versus], float(np.sqrt(max(variance, 0))) / n
        keys = (group.validation, model, group.study, group.design, versus, loss_name(options))
        yield (*keys, gap, se, max(gap - z * se, -bound), min(gap + z * se, bound), n)


def _calibration(group: _Group) -> Iterator[tuple[Any, ...]]:
    for score in group.members[0].models:
        keys = (group.validation, score.model, group.study, group.design)
        for arm in score.arms:
            for k, one in enumerate(arm.bins, 1):
                yield (*keys, arm.treatment, k, one.n, one.predicted, one.observed, one.se)


def _benefit(group: _Group) -> Iterator[tuple[Any, ...]]:
    for score in group.members[0].models:
        for one in score.benefit:
            keys = (score.model, group.study, one.treatment, group.members[0].n)
            yield (*keys, one.mean, one.sd, *one.quantiles, one.share_negative)
