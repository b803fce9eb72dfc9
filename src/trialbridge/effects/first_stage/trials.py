"""From each trial's tasks, one for some imputations or methods, to that trial's summary."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from trialbridge.core import Floats, parallel_map
from trialbridge.data.description.records import describe
from trialbridge.data.studies import Encoding, Study
from trialbridge.effects.first_stage.eligibility import EligibleTrial
from trialbridge.effects.first_stage.fitting import Task, run_task
from trialbridge.effects.first_stage.imputations import joint_arms, merged, over_imputations
from trialbridge.effects.first_stage.single_arms import single_arms
from trialbridge.effects.methods import BEFORE_TRANSPORT, METHODS
from trialbridge.effects.network.basis import basis_of
from trialbridge.effects.network.moments import study_moments
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.summary import TrialSummary
from trialbridge.effects.target import PreparedTarget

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
                joint_arms=joint_arms(done, comparisons),
                modifiers=target.summary.confined_to(options.modifiers),
                single_arms=single_arms(trial, encoding, target.summary, options),
                moments=study_moments(trial.whole, basis, options)
                if options.runs_network
                else None,
            )
        )
    next(results, None)  # Lets the progress bar and the workers finish.
    return summaries, weights
