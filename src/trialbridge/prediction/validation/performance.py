"""The measures of Seo et al. (equations 11 to 14), from one study's scores or from several."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.core.outcomes import BINARY
from trialbridge.learners.glm import independent_columns, solve
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.validation.scores import ArmScore, ModelScore

BENEFIT_METRICS = {"effect_bias", "benefit_slope", "c_for_benefit"}
# Each arm's moments are those of these columns.
ONE, OUTCOME, PREDICTED, BASE = np.eye(4)


class Measure(NamedTuple):
    treatment: str | None
    metric: str
    value: float
    n: int


def loss_name(options: DevelopOptions) -> str:
    return "brier" if options.outcome_type is BINARY else "mse"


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
        yield Measure(treatment, loss_name(options), loss, n)
        yield Measure(treatment, "bias", sum(arm.n * _bias(arm) for arm in arms) / n, n)
        if totals[treatment]:
            yield Measure(treatment, "r2", 1 - n * loss / totals[treatment], n)
    within = sum(total for treatment, total in totals.items() if treatment is not None)
    if within and not options.as_published:
        n = sizes[None]
        yield Measure(None, "r2_within_arms", 1 - n * squared_error(everyone) / within, n)
    lines = _benefit_line(scores, options.as_published)
    if options.outcome_type is not BINARY:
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
    scores: Sequence[ModelScore], as_published: bool
) -> dict[tuple[str | None, str], float]:
    """Equation 14: y on an intercept, ŷ₀ and (ŷₜ - ŷ₀)·1(arm = t).

    Over several studies each has its own intercept, so that arms are compared within studies.
    Unless `as_published`, so has each arm: else the right average effect alone gives slope 1.
    """
    arms, designs = [], []
    for j, study in enumerate(scores):
        for a, arm in enumerate(study.arms if len(study.arms) > 1 else ()):
            intercept = "benefit_intercept" if len(scores) == 1 else f"_{j}"
            if a and not as_published:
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


def _within_arms(study: ModelScore) -> dict[str, float]:
    """The study's measures, with an AUC that compares patients only within an arm.

    Each arm counts by its information, which goes as events × non-events / patients.
    """
    overall = {metric: value for metric, value in study.measures.items() if metric != "auc"}
    if arms := [arm for arm in study.arms if "auc" in arm.measures]:
        weights = [arm.n * arm.covariance[0, 0] for arm in arms]
        auc = np.average([arm.measures["auc"] for arm in arms], weights=weights)
        return {"auc": float(auc)} | overall
    return overall


def _averaged(scores: Sequence[ModelScore], options: DevelopOptions) -> Iterator[Measure]:
    """Measures that belong to one study; over several, their mean weighted by patients."""
    found: dict[tuple[str | None, str], list[tuple[float, int]]] = defaultdict(list)
    for study in scores:
        first = study.arms[0]
        overall = study.measures if options.as_published else _within_arms(study)
        for metric, value in overall.items():
            found[None, metric].append((value, sum(arm.n for arm in study.arms)))
        for arm in study.arms:
            for metric, value in arm.measures.items():
                found[arm.treatment, metric].append((value, arm.n))
            if arm is not first and first.treatment == options.control:
                found[arm.treatment, "effect_bias"].append((_bias(arm) - _bias(first), arm.n))
    for (treatment, metric), pairs in found.items():
        n = sum(size for _, size in pairs)
        yield Measure(treatment, metric, sum(value * size for value, size in pairs) / n, n)
