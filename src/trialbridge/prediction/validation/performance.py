"""From the studies' scores to the measures of Seo et al. (equations 11 to 14), and their tables."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from trialbridge.core import Floats, Note, note
from trialbridge.core.notes import merge_studies
from trialbridge.data.describe import PERCENTS
from trialbridge.learners.glm import independent_columns, solve
from trialbridge.prediction.options import DevelopNetwork, DevelopOptions
from trialbridge.prediction.validation.scores import ArmScore, ModelScore, StudyScores, Validation

LOSSES = {"mse": "mean squared error", "brier": "Brier score"}
BENEFIT_METRICS = {"effect_bias", "benefit_slope", "c_for_benefit"}
# Each arm's moments are those of these columns.
ONE, OUTCOME, PREDICTED, BASE = np.eye(4)


class Measure(NamedTuple):
    treatment: str | None
    metric: str
    value: float
    n: int


def squared_error(arms: Sequence[ArmScore]) -> float:
    """The mean of (ŷ - y)², equation 11."""
    total = sum(
        arm.n
        * (arm.covariance[0, 0] - 2 * arm.covariance[0, 1] + arm.covariance[1, 1] + _bias(arm) ** 2)
        for arm in arms
    )
    return float(total / sum(arm.n for arm in arms))


def _bias(arm: ArmScore) -> float:
    return float(arm.means[1] - arm.means[0])


def measures(scores: Sequence[ModelScore], options: DevelopOptions) -> Iterator[Measure]:
    """One model's measures over all patients of these studies."""
    everyone = [arm for study in scores for arm in study.arms]
    by_arm: dict[str | None, list[ArmScore]] = defaultdict(list, {None: everyone})
    for arm in everyone:
        by_arm[arm.treatment].append(arm)
    sizes = {treatment: sum(arm.n for arm in arms) for treatment, arms in by_arm.items()}
    totals = {treatment: _total_squares(arms) for treatment, arms in by_arm.items()}
    for treatment, arms in by_arm.items():
        n, loss = sizes[treatment], squared_error(arms)
        yield Measure(treatment, options.outcome_type.loss, loss, n)
        yield Measure(treatment, "bias", sum(arm.n * _bias(arm) for arm in arms) / n, n)
        if totals[treatment]:
            yield Measure(treatment, "r2", 1 - n * loss / totals[treatment], n)
    within = sum(total for treatment, total in totals.items() if treatment is not None)
    if within and options.conventions.within_arms:
        n = sizes[None]
        yield Measure(None, "r2_within_arms", 1 - n * squared_error(everyone) / within, n)
    lines = _benefit_line(scores, options.conventions.within_arms)
    if options.outcome_type.calibration_line:
        lines = _outcome_line(everyone) | lines
    for (treatment, metric), value in lines.items():
        yield Measure(treatment, metric, value, sizes[treatment])
    yield from _averaged(scores, options)


def _total_squares(arms: Sequence[ArmScore]) -> float:
    """Of the outcome about its mean over these arms; 0 if that is only rounding."""
    n = sum(arm.n for arm in arms)
    mean = sum(arm.n * arm.means[0] for arm in arms) / n
    total = sum(arm.n * (arm.covariance[0, 0] + (arm.means[0] - mean) ** 2) for arm in arms)
    return float(total) if total > 1e-20 * n * mean**2 else 0.0


Line = dict[tuple[str | None, str], Floats]
"""For one arm, each regressor as a combination of the arm's columns."""


def _outcome_line(arms: Sequence[ArmScore]) -> dict[tuple[str | None, str], float]:
    """Equation 13: y on an intercept and ŷₜ·1(arm = t)."""
    designs: list[Line] = [
        {(None, "calibration_intercept"): ONE, (arm.treatment, "calibration_slope"): PREDICTED}
        for arm in arms
    ]
    return _regression(arms, designs)


def _benefit_line(
    scores: Sequence[ModelScore], within_arms: bool
) -> dict[tuple[str | None, str], float]:
    """Equation 14: y on an intercept, ŷ₀ and (ŷₜ - ŷ₀)·1(arm = t).

    Over several studies each has its own intercept, so that arms are compared within studies.
    With `within_arms` so has each arm, or else the right average effect alone gives slope 1.
    """
    arms, designs = [], []
    for j, study in enumerate(scores):
        for a, arm in enumerate(study.arms if len(study.arms) > 1 else ()):
            intercept = "benefit_intercept" if len(scores) == 1 else f"_{j}"
            if a and within_arms:
                intercept = f"_{j} {a}"
            design: Line = {(None, intercept): ONE, (None, "baseline_slope"): BASE}
            if a:
                design[arm.treatment, "benefit_slope"] = PREDICTED - BASE
            arms.append(arm)
            designs.append(design)
    return {key: value for key, value in _regression(arms, designs).items() if key[1][0] != "_"}


def _regression(
    arms: Sequence[ArmScore], designs: Sequence[Line]
) -> dict[tuple[str | None, str], float]:
    """Least squares from moments. A regressor that the earlier ones determine has no estimate."""
    keys = sorted(dict.fromkeys(key for d in designs for key in d), key=lambda k: "slope" in k[1])
    position = {key: k for k, key in enumerate(keys)}
    gram, moment = np.zeros((len(keys), len(keys))), np.zeros(len(keys))
    for arm, design in zip(arms, designs, strict=True):
        means = np.concatenate([[1], arm.means])
        squares = np.outer(means, means)
        squares[1:, 1:] += arm.covariance
        regressors, own = np.array(list(design.values())), [position[key] for key in design]
        gram[np.ix_(own, own)] += arm.n * regressors @ squares @ regressors.T
        moment[own] += arm.n * regressors @ squares @ OUTCOME
    kept = independent_columns(gram)
    if not len(kept):
        return {}
    estimates = solve(gram[np.ix_(kept, kept)], moment[kept]).tolist()
    return {keys[k]: estimate for k, estimate in zip(kept, estimates, strict=True)}


def _within_arms(study: ModelScore, name: str) -> dict[str, float]:
    """The study's measures, with an AUC or concordance that compares patients only within an arm.

    Each arm counts by its information, which goes as events × non-events / patients.
    """
    overall = {metric: value for metric, value in study.measures.items() if metric != name}
    if arms := [arm for arm in study.arms if name in arm.measures]:
        weights = [arm.n * arm.covariance[0, 0] + 1e-300 for arm in arms]
        value = np.average([arm.measures[name] for arm in arms], weights=weights)
        return {name: float(value)} | overall
    return overall


def _averaged(scores: Sequence[ModelScore], options: DevelopOptions) -> Iterator[Measure]:
    """Measures that belong to one study; over several, their mean weighted by patients."""
    by_metric: dict[tuple[str | None, str], list[tuple[float, int]]] = defaultdict(list)
    for study in scores:
        first, name = study.arms[0], options.outcome_type.discrimination[1]
        within = options.conventions.within_arms or name not in study.measures
        overall = _within_arms(study, name) if within else study.measures
        for metric, value in overall.items():
            by_metric[None, metric].append((value, sum(arm.n for arm in study.arms)))
        for arm in study.arms:
            for metric, value in arm.measures.items():
                by_metric[arm.treatment, metric].append((value, arm.n))
            if arm is not first and first.treatment == options.control:
                by_metric[arm.treatment, "effect_bias"].append((_bias(arm) - _bias(first), arm.n))
    for (treatment, metric), pairs in by_metric.items():
        n = sum(size for _, size in pairs)
        yield Measure(treatment, metric, sum(value * size for value, size in pairs) / n, n)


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
    scores: Sequence[StudyScores], network: DevelopNetwork, optimism: Optimism
) -> dict[str, pd.DataFrame]:
    rows: dict[str, list[tuple[Any, ...]]] = {name: [] for name in _COLUMNS}
    options, corrected = network.options, []
    for group in _groups(scores, network):
        # A model for real-world patients does not try to predict a trial's level, only its effects.
        only_benefit = group.design == "trial" and bool(network.registries)
        for model in group.models:
            keys = (model, group.study, group.design)
            for measure in measures([v.models[m] for v, m in group.positions(model)], options):
                if only_benefit and measure.metric not in BENEFIT_METRICS:
                    continue
                rows["performance"].append((group.validation, *keys, *measure))
                excess = optimism.get((group.study or "", model, measure.treatment, measure.metric))
                if group.validation == "internal" and excess is not None:
                    corrected.append(
                        ("corrected", *keys, *measure._replace(value=measure.value - excess))
                    )
        if not only_benefit:
            rows["differences"] += _differences(group, options)
        if not only_benefit and group.study is not None:
            rows["calibration"] += _calibration(group)
            rows["benefit"] += _benefit(group)
    rows["performance"] += corrected
    return {name: pd.DataFrame(rows[name], columns=columns) for name, columns in _COLUMNS.items()}


def _groups(scores: Sequence[StudyScores], network: DevelopNetwork) -> list[_Group]:
    groups, totals = [], defaultdict(list)
    for study in sorted(scores, key=lambda study: study.study):
        design = network.design(study.study)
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
        model: squared_error([arm for v, m in place for arm in v.models[m].arms])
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
