"""Fitting methods to one trial: the unit of parallel work, and each method's `ArmEstimates`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from trialbridge.core import FitError, Floats, Ints
from trialbridge.data.impute.chained_equations import impute_study
from trialbridge.data.labels import fold
from trialbridge.data.studies import Encoding, Study
from trialbridge.effects.comparison import Comparison, Setup, TargetView, compare
from trialbridge.effects.estimators.arm_curves import ArmCurves
from trialbridge.effects.estimators.arm_means import Arms, OutcomeFit
from trialbridge.effects.estimators.hazard_model import CurveOutcomes
from trialbridge.effects.estimators.outcome_model import Outcomes, outcomes_of
from trialbridge.effects.estimators.regression import enough_for_regression, fit_by_arm
from trialbridge.effects.features import (
    ARM_CODES,
    effective_size,
    feature_owners,
    features,
    moments,
)
from trialbridge.effects.first_stage.eligibility import Categories, inside, rows_of
from trialbridge.effects.methods import METHODS, WEIGHTS, Method
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.summary import Chain, JointArms, Line, MethodSummary
from trialbridge.effects.weights.selection import Weights, capped
from trialbridge.learners.convergence import effective_draws, split_rhat
from trialbridge.learners.glm import GAUSSIAN
from trialbridge.outcomes.base import OutcomeType
from trialbridge.pooling.estimates import ArmEstimates, Estimate
from trialbridge.pooling.sandwich import sandwich
from trialbridge.pooling.scales import DIFFERENCE, SCALES, Scale


@dataclass(frozen=True)
class MethodFit:
    method: Method
    outcomes: Outcomes
    setup: Setup
    weights: Weights
    """For the whole trial, before any allowance for dropout."""
    fitted: OutcomeFit

    def shares(self, weights: Floats) -> Floats:
        """Completers by arms: each one's share of the arm's weight."""
        comparison = self.outcomes.comparison
        return comparison.completers.arm_shares(comparison.with_dropout(weights))

    @cached_property
    def arms(self) -> Arms:
        """Of the standardised outcome, under the method's own weights."""
        return self.fitted.means(self.weights.values)

    def estimate(self, scale: Scale, weights: Floats | None = None) -> ArmEstimates:
        """`scale` is that of the trial's own contrast, unless arms are pooled first."""
        outcomes, comparison = self.outcomes, self.outcomes.comparison
        arms = (self.arms if weights is None else self.fitted.means(weights)).on(scale)
        shares = self.shares(self.weights.values if weights is None else weights)
        sizes = comparison.completers.arms.sum(axis=0)
        least = (1 + comparison.squared_distance if self.method.extrapolates else 1) / sizes
        inverse_sizes = np.maximum(np.sum(shares**2, axis=0), least)
        means = outcomes.centre + outcomes.unit * arms.means
        covariance = outcomes.unit**2 * arms.covariance
        if self.setup.conventions.pool_arms:
            scale = DIFFERENCE
        else:
            plain = outcomes.y @ comparison.completers.arms / sizes
            means, covariance[[0, 1], [0, 1]] = outcomes.outcome.continuity_correction(
                means, np.diag(covariance), plain, inverse_sizes, scale
            )

        def by_delta_method(value: Any, gradient: Floats) -> Estimate:
            variance = float(gradient @ covariance @ gradient)
            if not np.isfinite(value + variance):
                raise FitError("its estimate is not finite")
            slopes, unexplained, in_units = None, 0.0, gradient * outcomes.unit
            if arms.surface and self.setup.conventions.target_error:
                slopes = arms.surface.slopes @ in_units @ comparison.unit
                unexplained = abs(float(in_units @ arms.surface.unexplained @ in_units))
            return Estimate(
                estimate=float(value),
                variance=max(variance, 0.0),
                df=arms.df,
                inverse_size=float(inverse_sizes @ (gradient != 0)),
                slopes=slopes,
                unexplained=unexplained,
            )

        effect = by_delta_method(scale.g(means) @ [-1, 1], scale.slope(means) * [-1, 1])
        control, treated = map(by_delta_method, means, np.eye(2))
        sd = outcomes.sd if arms.sd is None else arms.sd
        return ArmEstimates(effect=effect, control=control, treated=treated, outcome_sd=sd)


def weights_of(comparison: Comparison, setup: Setup) -> Callable[[str], Weights]:
    """Each kind is fitted once, for all the methods and imputed outcomes that use it."""
    return cache(lambda name: WEIGHTS[name](comparison, setup))


def fit_method(
    method: Method, outcomes: Outcomes, weights: Callable[[str], Weights], setup: Setup
) -> MethodFit:
    """Raises `FitError` where the method can give no number for this trial."""
    if outcomes.comparison.completers.arms.sum(axis=0).min() < method.least_per_arm:
        raise FitError(f"an arm has fewer than {method.least_per_arm} patients")
    fit: Any = method.fit_curves if isinstance(outcomes, CurveOutcomes) else method.fit
    own = weights(method.weights)
    return MethodFit(method, outcomes, setup, own, fit(outcomes, own.values, setup))


def _outcomes(comparison: Comparison, study: Study, rows: Ints, outcome: OutcomeType) -> Outcomes:
    outcomes = outcomes_of(comparison, study.y[rows], outcome)
    if outcome.grid is None:
        return outcomes
    seen = study.take(rows[comparison.observed])
    return CurveOutcomes(**vars(outcomes), follow_up=outcome.follow_up(seen.y, seen.exposure))


CAPS = (99, 95)
TRACE_POINTS = 200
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
    imputations: range
    target: TargetView
    """If there are several imputations, only outcomes are missing."""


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
    for imputation in task.imputations:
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
            if treatment not in prepared:
                key = (options.seed, study.name, fold(treatment), imputation)
                treated, seen = study.arm[rows] > 0, ~np.isnan(y)
                comparison = compare(x, treated, task.target, owner, steps, key, seen)
                prepared[treatment] = comparison, weights_of(comparison, setup)
            comparison, weights = prepared[treatment]
            means, covariance = moments(x, np.ones(len(x)))
            sds = np.where(task.target.sds > 0, task.target.sds, np.sqrt(np.diag(covariance)))
            gaps = (x - task.target.means) / np.where(sds > 0, sds, np.inf)
            outcomes = None
            for name in [name for name in task.methods[treatment] if name not in fits.failures]:
                try:
                    outcomes = outcomes or _outcomes(comparison, study, rows, setup.outcome)
                    fit = fit_method(METHODS[name], outcomes, weights, setup)
                    summary = _summarised(fit, scale, gaps, options.min_cell)
                except FitError as error:
                    fits.failures[name] = str(error)
                    continue
                fits.methods.setdefault(name, []).append(summary)
                by_method.setdefault(name, {})[treatment] = rows, fit
                if imputation == task.imputations[0]:
                    fits.weights[name] = [np.full(len(study.y), np.nan)]
                    analysed = comparison.with_dropout(fit.weights.values)
                    fits.weights[name][0][rows[comparison.observed]] = analysed / analysed.mean()
                if not fit.method.transports:
                    fits.moments.append((means, covariance))
                    fits.lines += _lines(fit, scale)
                elif fit.method.needs_rows:
                    fits.overlap.append(comparison.overlap)
        results.joint_arms.append({k: _joint_arms(v, len(study.y)) for k, v in by_method.items()})
    return results


def _joint_arms(fits: Mapping[str, tuple[Ints, MethodFit]], patients: int) -> JointArms | None:
    """Comparisons covary through the influence of the control's patients, whom they share."""
    influence, means, others = np.zeros((patients, len(fits), 2)), [], []
    for t, (rows, fit) in enumerate(fits.values()):
        if not fit.outcomes.has(DIFFERENCE):
            return None
        arms, unit = fit.arms.on(DIFFERENCE), fit.outcomes.unit
        if arms.influence is not None:
            influence[rows, t] = unit * arms.influence
        elif len(fits) > 1:
            return None
        means.append(fit.outcomes.centre + unit * arms.means)
        others.append(np.zeros((2, 2)) + unit**2 * arms.other_covariance)
    covariance = sandwich(influence.reshape(patients, -1))
    for t, block in enumerate(others):
        covariance[2 * t : 2 * t + 2, 2 * t : 2 * t + 2] += block
    return JointArms(treatments=list(fits), means=np.ravel(means), covariance=covariance)


def _summarised(fit: MethodFit, scale: Scale, gaps: Floats, min_cell: int) -> MethodSummary:
    weights = fit.weights.values
    over_time: dict[str, Any] = {}
    if isinstance(fit.arms, ArmCurves):
        estimate = fit.estimate(fit.setup.outcome.model_scale)
        over_time = {"scales": dict(_on_every_scale(fit)), "curves": fit.arms.stored()}
    else:
        estimate = fit.estimate(scale)
    if not fit.setup.outcome.can_pool(estimate.effect.variance):
        raise FitError("its variance is zero")
    heaviest = float(fit.shares(weights).max())
    if fit.method.weighted_mean and heaviest >= GIVES_AWAY and min_cell > 1:
        raise FitError("one patient holds nearly all of an arm's weight")
    caps = CAPS if fit.method.uses_weights and fit.outcomes.has(scale) else ()
    analysed = fit.outcomes.comparison.with_dropout(weights)
    ess = effective_size(analysed)
    if fit.method.uses_weights:
        weights, gaps = analysed, gaps[fit.outcomes.comparison.observed]
    smd = weights @ gaps / weights.sum()
    return MethodSummary(
        **dict(estimate),
        **over_time,
        capped={str(cap): fit.estimate(scale, capped(fit.weights.values, cap)) for cap in caps},
        # Under one overwhelming weight, exact means would be that patient's own covariates.
        smd=smd.round(1) if weights.max() > weights.sum() / 2 else smd,
        ess=ess,
        heaviest=heaviest,
        means_only=fit.weights.means_only or None,
        ensemble=fit.weights.ensemble | fit.fitted.ensemble,
        failed_learners=fit.weights.failures | fit.fitted.failures,
        chain=None if fit.fitted.trace is None else _chain(fit.fitted.trace * fit.outcomes.unit),
    )


def _on_every_scale(fit: MethodFit) -> Iterator[tuple[str, ArmEstimates]]:
    for scale in filter(fit.outcomes.has, fit.setup.outcome.scales):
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
    if isinstance(fit.arms, ArmCurves):
        y = fit.arms.pseudo_values(scale)
    weights = fit.outcomes.comparison.with_dropout(fit.weights.values)
    both = fit_by_arm(comparison, y - y.mean(), GAUSSIAN, weights)[0]
    to_units, lines = block_diag(1, comparison.unit), []
    for code in ARM_CODES:
        gradient = np.vstack([to_units, code * to_units])
        coefficients = both.coefficients @ gradient
        coefficients[0] += y.mean()
        influence = both.pull(gradient) * (y - y.mean() - both.held_out)[:, None]
        lines.append(Line(coefficients=coefficients, covariance=sandwich(influence)))
    return [lines]
