"""Fitting methods to one trial: the unit of parallel work."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from trialbridge.core import FitError, Floats, Ints, stream
from trialbridge.core.arrays import moments
from trialbridge.data.impute.chained_equations import impute_study
from trialbridge.data.labels import fold
from trialbridge.data.studies import Encoding, Study
from trialbridge.effects.comparison import Shared, TargetView, compare
from trialbridge.effects.features import feature_owners, features
from trialbridge.effects.first_stage.eligibility import Categories, inside, rows_of
from trialbridge.effects.first_stage.method_fit import (
    MethodFit,
    fit_method,
    outcomes_for,
    weights_of,
    with_design,
)
from trialbridge.effects.first_stage.method_summary import arm_lines, summarised
from trialbridge.effects.first_stage.target_sample import sample_of
from trialbridge.effects.methods import METHODS
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.summary import JointArms, Line, MethodSummary
from trialbridge.pooling.sandwich import sandwich
from trialbridge.pooling.scales import DIFFERENCE, SCALES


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
    # The paper's TMLE takes the target's error from its rows, and users' learners may lack weights.
    sampled = several and setup.conventions.weighted_targeting and not setup.selection_learners
    for imputation, target in task.targets.items():
        if sampled:
            rng = stream(options.seed, task.study.name, imputation, "target")
            target = sample_of(target, len(task.study.y), rng)
        study = impute_study(
            task.study,
            encoding,
            options.seed,
            imputation,
            outcomes=not options.conventions.model_dropout,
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
                    leads = not several or name not in fits.methods
                    summary = summarised(fit, scale, gaps, leads=leads)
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
                    fits.lines += arm_lines(fit, scale)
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
