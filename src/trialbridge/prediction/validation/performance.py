"""The tables of performance, from the studies' scores."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from trialbridge.core import Note, note
from trialbridge.core.notes import merge_studies
from trialbridge.data.description.records import PERCENTS
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.validation import decisions, pooled
from trialbridge.prediction.validation.measures import Measure, measures, shared_variance
from trialbridge.prediction.validation.moments import Key, Moments
from trialbridge.prediction.validation.records import StudyScores, Validation

BENEFIT_METRICS = {"effect_bias", "benefit_slope", "c_for_benefit"}

Optimism = Mapping[tuple[str, str, str | None, str], float]
"""By study, model, treatment and metric."""

_KEYS = ["validation", "model", "study", "design"]
_COLUMNS = {
    "performance": [*_KEYS, "treatment", "metric", "value", "n", "se", "ci_low", "ci_high"],
    "pooled_performance": ["model", "design", "treatment", "metric", *pooled.COLUMNS],
    "benefit_by_quarter": [*_KEYS, *decisions.QUARTER_COLUMNS],
    "decision_curves": [*_KEYS, *decisions.CURVE_COLUMNS],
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
    scores: Sequence[StudyScores],
    options: DevelopOptions,
    design: Callable[[str], str],
    optimism: Optimism | None = None,
    terms: int = 0,
) -> dict[str, pd.DataFrame]:
    """`design` gives a study's: `trial`, `registry`, or `other` if it took no part in any fit.

    `terms` counts those of the models, where the studies were held out from each other.
    """
    rows: dict[str, list[tuple[Any, ...]]] = {name: [] for name in _COLUMNS}
    corrected, groups = [], _groups(scores, design)
    held_out: dict[tuple[int, str], list[Measure]] = {}
    totalled = {group.design for group in groups if group.study is None}

    def row(measure: Measure) -> tuple[Any, ...]:
        return *measure[:5], *measure.interval(options.level)

    for group in groups:
        # Beside registries, totals of outcomes are theirs: the models are for their patients.
        aside = group.design == "trial" and bool(options.registries)
        for model in group.models:
            keys = (group.validation, model, group.study, group.design)
            own = [v.models[m] for v, m in group.positions(model)]
            found = list(measures(own, options))
            if group.study is not None:
                held_out[id(group.members[0]), model] = found
            else:
                each = [held_out[id(member), model] for member in group.members]
                dependent = terms if group.design != "other" else 0
                found, together = _over_studies(found, each, dependent, options.level)
                rows["pooled_performance"] += [(model, group.design, *one) for one in together]
            for measure in found:
                if aside and group.study is None and measure.metric not in BENEFIT_METRICS:
                    continue
                rows["performance"].append((*keys, *row(measure)))
                excess = (optimism or {}).get((group.study or "", model, *measure[:2]))
                if group.validation == "internal" and excess is not None:
                    less = measure._replace(value=measure.value - excess)
                    corrected.append(("corrected", *keys[1:], *row(less)))
            rows["benefit_by_quarter"] += [(*keys, *r) for r in decisions.quarters(own, options)]
            curves: list[tuple[Any, ...]] = []
            if group.study is None or group.validation == "internal":
                curves += decisions.benefit_curves(own, options)
            if group.study is None or group.design not in totalled:
                curves += decisions.risk_curves([arm for one in own for arm in one.arms], options)
            rows["decision_curves"] += [(*keys, *one) for one in curves]
        if group.study is not None:
            rows["calibration"] += _calibration(group)
        if not aside:
            rows["differences"] += _differences(group, options)
        if not aside and group.study is not None:
            rows["benefit"] += _benefit(group)
    rows["performance"] += corrected
    return {name: pd.DataFrame(rows[name], columns=columns) for name, columns in _COLUMNS.items()}


def _over_studies(
    totals: list[Measure], studies: list[list[Measure]], terms: int, level: float
) -> tuple[list[Measure], list[tuple[Any, ...]]]:
    """The totals, with what the studies' dependence adds to their errors; and the pooled rows."""
    parts: dict[Key, list[Measure]] = defaultdict(list)
    for one in chain(*studies):
        parts[one[:2]].append(one)
    shared = {m[:2]: shared_variance(m, terms, len(parts[m[:2]]) or 1) for m in totals}
    together = {key: pooled.pooled(own, level, shared.get(key, 0)) for key, own in parts.items()}
    return (
        [total._replace(se=total.se * (1 + shared[total[:2]]) ** 0.5) for total in totals],
        [(*key, *values) for key, values in together.items() if values],
    )


def _groups(scores: Sequence[StudyScores], design_of: Callable[[str], str]) -> list[_Group]:
    groups, totals = [], defaultdict(list)
    for study in sorted(scores, key=lambda study: study.study):
        design = design_of(study.study)
        for one in study.validations:
            name = f"{study.study}: {', '.join(one.parts)}" if one.parts else study.study
            groups.append(_Group(one.validation, name, design, [one]))
            if one.validation == "external":
                totals[design].append(one)
    for design, members in totals.items():
        latest = max(one.time or 0 for one in members)
        alike = [one for one in members if (one.time or 0) == latest]
        groups.append(_Group("external", None, design, alike))
    return sorted(groups, key=lambda group: (group.validation != "internal", group.design))


def scored_earlier(scores: Sequence[StudyScores], options: DevelopOptions) -> list[Note]:
    if (grid := options.outcome_type.grid) is None:
        return []
    return merge_studies(
        note("scored_earlier", [study.study], time=float(grid[time]))
        for study in sorted(scores, key=lambda study: study.study)
        for time in sorted({one.time or 0 for one in study.validations})
        if 0 < time < len(grid) - 1
    )


def _differences(group: _Group, options: DevelopOptions) -> Iterator[tuple[Any, ...]]:
    """Paired by patient, with the fitted models taken as given."""
    z, n = NormalDist().inv_cdf((1 + options.level) / 2), sum(v.n for v in group.members)
    bound = np.ptp(options.outcome_type.limits) ** 2
    places = {model: list(group.positions(model)) for model in group.models}
    loss = {
        model: Moments([v.models[m].arms for v, m in place]).squared_error
        for model, place in places.items()
    }
    for model, versus in combinations(places, 2):
        variance = sum(
            v.n * (v.loss_covariance[a, a] - 2 * v.loss_covariance[a, b] + v.loss_covariance[b, b])
            for (v, a), (_, b) in zip(places[model], places[versus], strict=True)
        )
        gap, se = loss[model] - loss[versus], float(np.sqrt(max(variance, 0))) / n
        keys = (
            group.validation,
            model,
            group.study,
            group.design,
            versus,
            options.outcome_type.loss,
        )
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
