"""The unit of parallel work: some methods, on one trial, under some imputations."""

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import block_diag

from trialbridge.core.arrays import Floats, Ints
from trialbridge.core.errors import FitError
from trialbridge.core.outcomes import CONTINUOUS
from trialbridge.data.encoding import Encoding
from trialbridge.data.impute.chained_equations import impute_study
from trialbridge.data.labels import fold
from trialbridge.data.studies import Study
from trialbridge.effects.comparison import Comparison, TargetView, compare, completers, with_dropout
from trialbridge.effects.estimators.means import weighted
from trialbridge.effects.estimators.regression import ARM_CODES, enough_for_regression, fit_by_arm
from trialbridge.effects.features import effective_size, feature_owners, features, moments
from trialbridge.effects.first_stage.fitting import MethodFit, fit_method
from trialbridge.effects.first_stage.support import Categories, inside
from trialbridge.effects.methods import METHODS
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.summary import Chain, Line, MethodSummary
from trialbridge.effects.weights.selection import capped, overlap
from trialbridge.learners.convergence import effective_draws, split_rhat
from trialbridge.pooling.scales import SCALES, Scale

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
    """If there are several imputations, only outcomes are missing, and imputed as published."""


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


def rows_of(study: Study, treatment: str) -> Ints:
    return np.flatnonzero((study.arm == 0) | (study.arm == study.arms.index(treatment)))


def run_task(task: Task) -> dict[str, ComparisonFits]:
    options, encoding = task.options, task.encoding
    setup, scale = options.setup, SCALES[options.scale]
    # By name, so that the order of the covariates cannot change a random method.
    owner = np.argsort(np.argsort(encoding.names))[feature_owners(encoding)]
    steps = np.zeros(len(encoding.covariates))
    steps[[one.column for one in task.categories]] = [one.step for one in task.categories]
    steps = steps[feature_owners(encoding)]
    results = {treatment: ComparisonFits() for treatment in task.methods}
    comparisons: dict[str, Comparison] = {}
    for imputation in task.imputations:
        study = impute_study(
            task.study, encoding, options.seed, imputation, outcomes=options.as_published
        )
        for treatment, found in results.items():
            rows = rows_of(study, treatment)
            rows = rows[inside(study.x[rows], task.categories)]
            x, y = features(study.x[rows], encoding), study.y[rows]
            if treatment not in comparisons:
                key = (options.seed, study.name, fold(treatment), imputation)
                treated, seen = study.arm[rows] > 0, ~np.isnan(y)
                comparisons[treatment] = compare(x, treated, task.target, owner, steps, key, seen)
            comparison = comparisons[treatment]
            means, covariance = moments(x, np.ones(len(x)))
            sds = np.where(task.target.sds > 0, task.target.sds, np.sqrt(np.diag(covariance)))
            gaps = (x - task.target.means) / np.where(sds > 0, sds, np.inf)
            for name in task.methods[treatment]:
                if name in found.failures:
                    continue
                try:
                    fit = fit_method(comparison, y, name, setup)
                    summary = _summarised(fit, name, scale, gaps, options.min_cell)
                except FitError as error:
                    found.failures[name] = str(error)
                    continue
                found.methods.setdefault(name, []).append(summary)
                if imputation == task.imputations[0]:
                    found.weights[name] = [np.full(len(study.y), np.nan)]
                    weights = with_dropout(comparison, fit.weights.values)
                    found.weights[name][0][rows[comparison.observed]] = weights / weights.mean()
                if name == "unweighted":
                    found.moments.append((means, covariance))
                    found.lines += _lines(fit)
                elif METHODS[name].needs_rows:
                    found.overlap.append(comparison.once(overlap))
    return results


def _summarised(
    fit: MethodFit, name: str, scale: Scale, gaps: Floats, min_cell: int
) -> MethodSummary:
    weights, estimate = fit.weights.values, fit.estimate(scale)
    if estimate.effect.variance <= 0 and fit.setup.kind.has_dispersion:
        raise FitError("its variance is zero")
    heaviest = float(fit.shares(weights).max())
    if METHODS[name].fit is weighted and heaviest >= GIVES_AWAY and min_cell > 1:
        raise FitError("one patient holds nearly all of an arm's weight")
    caps = CAPS if METHODS[name].uses_weights else ()
    analysed = with_dropout(fit.comparison, weights)
    ess = effective_size(analysed)
    if METHODS[name].uses_weights:
        weights, gaps = analysed, gaps[fit.comparison.observed]
    smd = weights @ gaps / weights.sum()
    return MethodSummary(
        **dict(estimate),
        capped={str(cap): fit.estimate(scale, capped(fit.weights.values, cap)) for cap in caps},
        # Under one overwhelming weight, exact means would be that patient's own covariates.
        smd=smd.round(1) if weights.max() > weights.sum() / 2 else smd,
        ess=ess,
        heaviest=heaviest,
        ensemble=fit.weights.ensemble | fit.outcome.ensemble,
        failed_learners=fit.weights.failures | fit.outcome.failures,
        chain=None if fit.outcome.trace is None else _chain(fit.outcome.trace * fit.outcomes.unit),
    )


def _chain(trace: Floats) -> Chain:
    thinned = trace[:, :: trace.shape[1] // TRACE_POINTS]
    return Chain(
        rhat=float(split_rhat(trace[:1])),
        effective_draws=float(effective_draws(trace[:1])),
        effect=thinned[0],
        sigma=thinned[1] if len(trace) > 1 else None,
    )


def _lines(fit: MethodFit) -> list[list[Line]]:
    """The control's line and the treatment's, if the trial is large enough for them."""
    comparison, y = fit.comparison.once(completers), fit.outcomes.y
    if not enough_for_regression(comparison):
        return []
    weights = with_dropout(fit.comparison, fit.weights.values)
    both = fit_by_arm(comparison, y - y.mean(), CONTINUOUS, weights)[0]
    to_units, lines = block_diag(1, comparison.unit), []
    for code in ARM_CODES:
        gradient = np.vstack([to_units, code * to_units])
        coefficients = both.coefficients @ gradient
        coefficients[0] += y.mean()
        parts = both.influence(gradient) * (y - y.mean() - both.held_out)[:, None]
        lines.append(Line(coefficients=coefficients, covariance=parts.T @ parts))
    return [lines]
