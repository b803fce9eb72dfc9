"""Fitting methods to one trial: the unit of parallel work, and what each method hands in."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from trialbridge.core import FitError, Floats, Ints
from trialbridge.data.impute.chained_equations import impute_study
from trialbridge.data.labels import fold
from trialbridge.data.studies import Encoding, Study
from trialbridge.effects.comparison import Shared, TargetView, compare
from trialbridge.effects.estimators.arm_curves import ArmCurves
from trialbridge.effects.estimators.arm_levels import ArmLevels
from trialbridge.effects.estimators.regression import enough_for_regression, fit_by_arm
from trialbridge.effects.features import (
    ARM_CODES,
    feature_owners,
    features,
    moments,
)
from trialbridge.effects.first_stage.eligibility import Categories, inside, rows_of
from trialbridge.effects.first_stage.method_fit import (
    MethodFit,
    fit_method,
    outcomes_for,
    weights_of,
    with_design,
)
from trialbridge.effects.first_stage.missing import missing_outcomes
from trialbridge.effects.methods import METHODS
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.summary import Chain, JointArms, Line, MethodSummary, WeightBins
from trialbridge.effects.weights.selection import capped
from trialbridge.learners.convergence import effective_draws, split_rhat
from trialbridge.learners.glm import GAUSSIAN
from trialbridge.learners.survival.follow_up import merged_intervals
from trialbridge.pooling.estimates import ArmEstimates
from trialbridge.pooling.sandwich import sandwich
from trialbridge.pooling.scales import DIFFERENCE, SCALES, Scale

CAPS = (99, 95)
TRACE_POINTS = 200
WEIGHT_EDGES = np.array([0, 0.125, 0.25, 0.5, 1, 2, 4, 8])
GIVES_AWAY = 0.9
"""With this share of the weight, a weighted mean is one patient's outcome."""


@dataclass(frozen=True)
class Task:
    study: Study
    """In content order; its first arm is the control."""
    encoding: Encoding
    options: TransportOptions
    categories: list[Categories]
    methods: dict[str, list[str]]
    """By treatment."""
    targets: dict[int, TargetView]
    """By imputation."""
    incomplete: bool
    """Whether imputations differ in the trial's or the target's covariates, or only in outcomes."""


@dataclass
class ComparisonFits:
    """For one treatment; each list has an entry for each imputation."""

    methods: dict[str, list[MethodSummary]] = field(default_factory=dict)
    weights: dict[str, list[Floats]] = field(default_factory=dict)
    """For all the study's rows; NaN for those that were not compared."""
    failures: dict[str, str] = field(default_factory=dict)
    overlap: list[float] = field(default_factory=list)
    moments: list[tuple[Floats, Floats]] = field(default_factory=list)
    lines: list[list[Line]] = field(default_factory=list)


@dataclass(frozen=True)
class TaskFits:
    comparisons: dict[str, ComparisonFits]
    joint_arms: list[dict[str, JointArms | None]]
    """For each imputation, by method."""


def feature_steps(encoding: Encoding, categories: list[Categories]) -> Floats:
    """The distance between each feature's two values, or 0 for a continuous one."""
    steps = np.zeros(len(encoding.covariates))
    steps[[one.column for one in categories]] = [one.step for one in categories]
    return steps[feature_owners(encoding)]


def run_task(task: Task) -> TaskFits:
    options, encoding = task.options, task.encoding
    setup, scale = options.setup, SCALES[options.scale]
    # By name, so that the order of the covariates cannot change a random method.
    owner = np.argsort(np.argsort(encoding.names))[feature_owners(encoding)]
    steps = feature_steps(encoding, task.categories)
    results = TaskFits({treatment: ComparisonFits() for treatment in task.methods}, [])
    prepared = {}
    several = task.incomplete and options.imputations > 1
    shared = {t: Shared(options.imputations, 0 in task.targets) for t in task.methods if several}
    for imputation, target in task.targets.items():
        outcomes_too = not options.conventions.model_dropout
        study = impute_study(
            task.study,
            encoding,
            options.seed,
            imputation,
            outcomes=outcomes_too,
            kind=options.outcome_type,
        )
        by_method: dict[str, dict[str, tuple[Ints, MethodFit]]] = {}
        for treatment, fits in results.comparisons.items():
            rows = rows_of(study, treatment)
            rows = rows[inside(study.x[rows], task.categories)]
            x, y = features(study.x[rows], encoding), study.y[rows]
            if fresh := task.incomplete or treatment not in prepared:
                key = (options.seed, study.name, fold(treatment), imputation)
                treated, seen = study.arm[rows] > 0, ~np.isnan(y)
                comparison = compare(x, treated, target, owner, steps, key, seen)
                comparison = replace(comparison, shared=shared.get(treatment))
                comparison = with_design(comparison, study.take(rows), setup.outcome)
                prepared[treatment] = comparison, weights_of(comparison, setup)
            comparison, weights = prepared[treatment]
            means, covariance = moments(x, np.ones(len(x)))
            sds = np.where(target.sds > 0, target.sds, np.sqrt(np.diag(covariance)))
            gaps = (x - target.means) / np.where(sds > 0, sds, np.inf)
            outcomes = None
            for name in [name for name in task.methods[treatment] if name not in fits.failures]:
                try:
                    outcomes = outcomes or outcomes_for(comparison, study.take(rows), setup.outcome)
                    fit = fit_method(METHODS[name], outcomes, weights, setup)
                    summary = _summarised(fit, scale, gaps, options.min_cell)
                except FitError as error:
                    fits.failures[name] = str(error)
                    continue
                fits.methods.setdefault(name, []).append(summary)
                by_method.setdefault(name, {})[treatment] = rows, fit
                if fresh:
                    fits.weights.setdefault(name, []).append(np.full(len(study.y), np.nan))
                    analysed = comparison.with_dropout(fit.weights.values)
                    fits.weights[name][-1][rows[comparison.observed]] = analysed / analysed.mean()
                if not fit.method.transports:
                    fits.moments.append((means, covariance))
                    fits.lines += _lines(fit, scale)
                elif fit.method.needs_rows:
                    fits.overlap.append(comparison.overlap)
        results.joint_arms.append({k: _joint_arms(v, study) for k, v in by_method.items()})
    return results


def _joint_arms(fits: Mapping[str, tuple[Ints, MethodFit]], study: Study) -> JointArms | None:
    """Comparisons covary through the influence of the control's patients, whom they share."""
    patients = len(study.y)
    influence, means, others = np.zeros((patients, len(fits), 2)), [], []
    for t, (rows, fit) in enumerate(fits.values()):
        if not fit.outcomes.has(DIFFERENCE):
            return None
        arms, unit = fit.on(DIFFERENCE), fit.outcomes.unit
        if arms.influence is not None:
            influence[rows, t] = unit * arms.influence
        elif len(fits) > 1:
            return None
        means.append(fit.outcomes.centre + unit * arms.means)
        others.append(np.zeros((2, 2)) + unit**2 * arms.other_covariance)
    covariance = sandwich(influence.reshape(patients, -1), study.cluster)
    for t, block in enumerate(others):
        covariance[2 * t : 2 * t + 2, 2 * t : 2 * t + 2] += block
    return JointArms(treatments=list(fits), means=np.ravel(means), covariance=covariance)


def _summarised(fit: MethodFit, scale: Scale, gaps: Floats, min_cell: int) -> MethodSummary:
    weights = fit.weights.values
    by_scale: dict[str, Any] = {}
    if isinstance(fit.arms, ArmCurves | ArmLevels):
        estimate = fit.estimate(fit.setup.outcome.model_scale)
        by_scale = {"scales": dict(_on_every_scale(fit)), "curves": fit.arms.stored()}
    else:
        estimate = fit.estimate(scale)
    if not fit.setup.outcome.can_pool(estimate.effect.variance):
        raise FitError("its variance is zero")
    by_arm = fit.shares(weights)
    heaviest = float(by_arm.max())
    if fit.method.weighted_mean and heaviest >= GIVES_AWAY and min_cell > 1:
        raise FitError("one patient holds nearly all of an arm's weight")
    caps = CAPS if fit.method.uses_weights and fit.outcomes.has(scale) else ()
    analysed = fit.outcomes.comparison.with_dropout(weights)
    ess, *arm_ess = fit.effective_sizes(
        np.column_stack([analysed / analysed.sum(), by_arm])
    ).tolist()
    bins = _binned(analysed / analysed.mean(), min_cell) if fit.method.uses_weights else None
    if fit.method.uses_weights:
        weights, gaps = analysed, gaps[fit.outcomes.comparison.observed]
    smd = weights @ gaps / weights.sum()
    return MethodSummary(
        **dict(estimate),
        **by_scale,
        capped={str(cap): fit.estimate(scale, capped(fit.weights.values, cap)) for cap in caps},
        # Under one overwhelming weight, exact means would be that patient's own covariates.
        smd=smd.round(1) if weights.max() > weights.sum() / 2 else smd,
        ess=ess,
        arm_ess=arm_ess,
        weight_bins=bins,
        heaviest=heaviest,
        missing=missing_outcomes(fit),
        means_only=fit.weights.means_only or None,
        ensemble=fit.weights.ensemble | fit.fitted.ensemble,
        failed_learners=fit.weights.failures | fit.fitted.failures,
        chain=None if fit.fitted.trace is None else _chain(fit.fitted.trace * fit.outcomes.unit),
    )


def _binned(weights: Floats, min_cell: int) -> WeightBins:
    """A bin with under `min_cell` patients joins a neighbour."""
    counts = np.bincount(np.searchsorted(WEIGHT_EDGES, weights.round(9), "right") - 1)
    ends = np.array(merged_intervals(counts.astype(float), max(min_cell, 1)))
    starts = np.r_[0, ends[:-1] + 1]
    return WeightBins(
        edges=WEIGHT_EDGES[starts].tolist(), counts=np.add.reduceat(counts, starts).tolist()
    )


def _on_every_scale(fit: MethodFit) -> Iterator[tuple[str, ArmEstimates]]:
    for scale in filter(fit.outcomes.has, fit.setup.outcome.stored_scales):
        with suppress(FitError):  # As published, a trial can lack a ratio and have a difference.
            yield scale.name, fit.estimate(scale)


def _chain(trace: Floats) -> Chain:
    thinned = trace[:, :: trace.shape[1] // TRACE_POINTS]
    return Chain(
        rhat=float(split_rhat(trace[:1])),
        effective_draws=float(effective_draws(trace[:1])),
        effect=thinned[0],
        sigma=thinned[1] if len(trace) > 1 else None,
    )


def _lines(fit: MethodFit, scale: Scale) -> list[list[Line]]:
    """The control's line and the treatment's, if the trial is large enough for them."""
    comparison, y = fit.outcomes.comparison.completers, fit.outcomes.y
    if not (enough_for_regression(comparison) and fit.outcomes.has(scale)):
        return []
    weights = fit.outcomes.comparison.with_dropout(fit.weights.values)
    if fit.setup.outcome.by_scale or fit.outcomes.needs_completing:
        comparison, weights = fit.outcomes.comparison.everyone, fit.weights.values
        y = _pseudo_values(fit, scale)
    both = fit_by_arm(comparison, y - y.mean(), GAUSSIAN, weights)[0]
    to_units, lines = block_diag(1, comparison.unit), []
    for code in ARM_CODES:
        gradient = np.vstack([to_units, code * to_units])
        coefficients = both.coefficients @ gradient
        coefficients[0] += y.mean()
        influence = both.pull(gradient) * (y - y.mean() - both.held_out)[:, None]
        lines.append(
            Line(coefficients=coefficients, covariance=sandwich(influence, comparison.cluster))
        )
    return [lines]


def _pseudo_values(fit: MethodFit, scale: Scale) -> Floats:
    """Outcomes whose means are the arms' values (Andersen et al., Biometrika 2003;90:15)."""
    arms, outcomes = fit.arms.on(scale), fit.outcomes
    assert arms.influence is not None
    members = outcomes.comparison.arms
    values = np.sum(members * (arms.means + arms.influence * members.sum(axis=0)), axis=1)
    return outcomes.centre + outcomes.unit * values
