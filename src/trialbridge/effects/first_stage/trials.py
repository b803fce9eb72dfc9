"""From each trial's tasks, one for some imputations or methods, to that trial's summary."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from trialbridge.core import Floats, parallel_map
from trialbridge.data.describe import describe
from trialbridge.data.studies import Encoding, Study
from trialbridge.effects.first_stage.eligibility import EligibleTrial, unsupported
from trialbridge.effects.first_stage.fitting import ComparisonFits, Task, TaskFits, run_task
from trialbridge.effects.first_stage.single_arms import single_arms
from trialbridge.effects.methods import BEFORE_TRANSPORT, METHODS
from trialbridge.effects.network.basis import basis_of
from trialbridge.effects.network.moments import study_moments
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.summary import (
    ComparisonSummary,
    JointArms,
    Line,
    MethodSummary,
    MissingOutcomes,
    TrialSummary,
)
from trialbridge.effects.target import PreparedTarget
from trialbridge.pooling.estimates import ArmEstimates, Curve, between_imputations, by_rubins_rules

SHARING = 10
"""So many imputations make a task, and share its searches."""


@dataclass(frozen=True)
class PatientWeights:
    study: Study
    treatment: str
    method: str
    values: Floats


def _tasks(
    trial: EligibleTrial,
    methods: list[str],
    encoding: Encoding,
    target: PreparedTarget,
    options: TransportOptions,
) -> list[Task]:
    """With complete covariates, weights are fitted once, so work is split by method instead."""
    study = trial.analysed
    incomplete = target.imputed or bool(np.isnan(study.x).any())
    if incomplete:
        every = range(options.imputations)
        splits = [(every[m : m + SHARING], methods) for m in every[::SHARING]]
    else:
        imputed = not options.conventions.model_dropout and np.isnan(study.y).any()
        imputations = range(options.imputations if imputed else 1)
        slow = [name for name in methods if METHODS[name].compiled]
        groups = [[name for name in methods if name not in slow], *([name] for name in slow)]
        splits = [(imputations, group) for group in groups]
    tasks = []
    for imputations, group in splits:
        todo = {c.treatment: [m for m in group if m not in c.failures] for c in trial.comparisons}
        if todo := {treatment: names for treatment, names in todo.items() if names}:
            views = {m: target.view(m, options.modifiers) for m in imputations}
            tasks.append(Task(study, encoding, options, trial.categories, todo, views, incomplete))
    return tasks


def summarise_trials(
    trials: Sequence[EligibleTrial],
    encoding: Encoding,
    target: PreparedTarget,
    options: TransportOptions,
) -> tuple[list[TrialSummary], list[PatientWeights]]:
    methods = [
        *dict.fromkeys([BEFORE_TRANSPORT, *options.methods_for(target_rows=target.has_rows)])
    ]
    tasks = [_tasks(trial, methods, encoding, target, options) for trial in trials]
    results = parallel_map(
        run_task,
        [task for own in tasks for task in own],
        jobs=options.jobs,
        scheduler=options.scheduler,
        label="Transporting",
        compiled=any(METHODS[name].compiled for name in methods),
    )
    summaries, weights = [], []
    aim = target.summary
    basis = basis_of(encoding, aim.means, aim.sds, aim.categories)
    for trial, own in zip(trials, tasks, strict=True):
        done = list(islice(results, len(own)))
        comparisons, covariances = [], []
        for comparison in trial.comparisons:
            parts = (one.comparisons.get(comparison.treatment) for one in done)
            fits = merged([part for part in parts if part])
            comparisons.append(over_imputations(comparison, fits, target.imputed))
            covariances += [covariance for _, covariance in fits.moments]
            for name in comparisons[-1].methods:
                if not METHODS[name].uses_weights:
                    continue
                mean = np.nan_to_num(fits.weights[name]).mean(axis=0)
                used = np.flatnonzero(~np.isnan(fits.weights[name]).all(axis=0))
                patients, mean = trial.analysed.take(used), mean[used] / mean[used].mean()
                weights.append(PatientWeights(patients, comparison.treatment, name, mean))
        borrowed = covariances and target.summary.covariance_of_means is None
        summaries.append(
            TrialSummary(
                study=trial.included.name,
                settings=options.settings(),
                description=describe(
                    trial.included, encoding, options.min_cell, options.outcome_type
                ),
                notes=list(trial.included.notes),
                features=target.summary.features,
                target_means=target.summary.means.mean(axis=0),
                covariance=np.mean(covariances, axis=0) if borrowed else None,
                comparisons=comparisons,
                joint_arms=_joint_arms(done, comparisons),
                modifiers=target.summary.confined_to(options.modifiers),
                single_arms=single_arms(trial, encoding, target.summary, options),
                moments=study_moments(trial.whole, basis, options)
                if options.runs_network
                else None,
            )
        )
    next(results, None)  # Lets the progress bar and the workers finish.
    return summaries, weights


def _joint_arms(done: list[TaskFits], comparisons: list[ComparisonSummary]) -> dict[str, JointArms]:
    joint = {}
    for name in METHODS:
        imputed: list[Any] = [arms[name] for one in done for arms in one.joint_arms if name in arms]
        treatments = [c.treatment for c in comparisons if name in c.methods]
        if treatments and all(imputed):
            joint[name] = joint_over_imputations(imputed, treatments)
    return joint


def merged(parts: list[ComparisonFits]) -> ComparisonFits:
    fits = ComparisonFits()
    for part in parts:
        for name, summaries in part.methods.items():
            fits.methods.setdefault(name, []).extend(summaries)
            fits.weights.setdefault(name, []).extend(part.weights[name])
        fits.failures = part.failures | fits.failures
        fits.overlap += part.overlap
        fits.moments += part.moments
        fits.lines += part.lines
    return fits


def over_imputations(
    comparison: ComparisonSummary, fits: ComparisonFits, target_imputed: bool
) -> ComparisonSummary:
    """A method that fails under any imputation fails: keeping the rest would select on the data."""
    failures = comparison.failures | fits.failures
    update: dict[str, object] = {"failures": failures}
    if fits.methods:
        update["methods"] = {
            name: _method_over_imputations(fits.methods[name], target_imputed)
            for name in METHODS
            if name in fits.methods and name not in failures
        }
    if fits.overlap:
        update["overlap"] = round(float(np.mean(fits.overlap)), 2)
    if fits.moments:
        update["means"] = np.mean([means for means, _ in fits.moments], axis=0)
    if fits.lines and BEFORE_TRANSPORT not in failures and not unsupported(comparison.thin):
        update["lines"] = [_line_over_imputations(arm) for arm in zip(*fits.lines, strict=True)]
    return comparison.model_copy(update=update)


def _line_over_imputations(lines: Sequence[Line]) -> Line:
    coefficients = np.array([line.coefficients for line in lines])
    within = np.mean([line.covariance for line in lines], axis=0)
    covariance = within + between_imputations(coefficients)
    return Line(coefficients=coefficients.mean(axis=0), covariance=covariance)


def _method_over_imputations(parts: list[MethodSummary], target_imputed: bool) -> MethodSummary:
    def combined(estimates: Sequence[ArmEstimates]) -> ArmEstimates:
        by_part = {
            name: by_rubins_rules([getattr(e, name) for e in estimates], keep_each=target_imputed)
            for name in ("effect", "control", "treated")
        }
        return ArmEstimates(**by_part, outcome_sd=float(np.mean([e.outcome_sd for e in estimates])))

    learners = dict.fromkeys(name for part in parts for name in part.ensemble)
    chains = [part.chain for part in parts if part.chain]
    chain = None
    if chains:
        rhat, draws = np.median([[c.rhat, c.effective_draws] for c in chains], axis=0).tolist()
        chain = chains[0].model_copy(update={"rhat": rhat, "effective_draws": draws})

    def by_key(each: list[dict[str, ArmEstimates]]) -> dict[str, ArmEstimates]:
        kept = [key for key in each[0] if all(key in one for one in each)]
        return {key: combined([one[key] for one in each]) for key in kept}

    curves = zip(*(part.curves or () for part in parts), strict=True)
    return MethodSummary(
        **dict(combined(parts)),
        capped=by_key([part.capped for part in parts]),
        scales=by_key([part.scales or {} for part in parts]) or None,
        curves=[Curve.over_imputations(arm) for arm in curves] or None,
        missing=_missing_over_imputations([part.missing for part in parts if part.missing]),
        arm_ess=np.mean([part.arm_ess or [0, 0] for part in parts], axis=0).tolist(),
        weight_bins=parts[0].weight_bins,
        smd=np.mean([part.smd for part in parts], axis=0),
        ess=float(np.mean([part.ess for part in parts])),
        heaviest=round(float(np.mean([part.heaviest for part in parts])), 2),
        ensemble={n: float(np.mean([part.ensemble.get(n, 0) for part in parts])) for n in learners},
        failed_learners={n: why for part in parts for n, why in part.failed_learners.items()},
        chain=chain,
        means_only=any(part.means_only for part in parts) or None,
    )


def _missing_over_imputations(parts: list[MissingOutcomes]) -> MissingOutcomes | None:
    if not parts:
        return None
    names = MissingOutcomes.model_fields
    return MissingOutcomes(**{n: np.mean([getattr(one, n) for one in parts], 0) for n in names})


def joint_over_imputations(imputed: Sequence[JointArms], treatments: list[str]) -> JointArms:
    """For the `treatments` that the method could fit under every imputation."""
    parts = [one.of(treatments) for one in imputed]
    means = np.array([part.means for part in parts])
    covariance = np.mean([part.covariance for part in parts], axis=0) + between_imputations(means)
    return JointArms(treatments=treatments, means=means.mean(axis=0), covariance=covariance)
