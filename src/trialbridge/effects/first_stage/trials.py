"""The first stage: from each trial's rows, and the target, to that trial's summary."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.core.parallel import parallel_map
from trialbridge.data.describe import describe
from trialbridge.data.encoding import Encoding
from trialbridge.data.studies import Study
from trialbridge.effects.first_stage.combining import merged, over_imputations
from trialbridge.effects.first_stage.eligibility import EligibleTrial
from trialbridge.effects.first_stage.task import Task, run_task
from trialbridge.effects.methods import METHODS
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.summary import TrialSummary
from trialbridge.effects.target import PreparedTarget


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
    if target.imputed or np.isnan(study.x).any():
        splits = [(range(m, m + 1), methods) for m in range(options.imputations)]
    else:
        imputed = options.as_published and np.isnan(study.y).any()
        imputations = range(options.imputations if imputed else 1)
        slow = [name for name in methods if METHODS[name].compiled]
        groups = [[name for name in methods if name not in slow], *([name] for name in slow)]
        splits = [(imputations, group) for group in groups]
    tasks = []
    for imputations, group in splits:
        todo = {c.treatment: [m for m in group if m not in c.failures] for c in trial.comparisons}
        if todo := {treatment: names for treatment, names in todo.items() if names}:
            view = target.view(imputations[0])
            tasks.append(Task(study, encoding, options, trial.categories, todo, imputations, view))
    return tasks


def summarise_trials(
    trials: Sequence[EligibleTrial],
    encoding: Encoding,
    target: PreparedTarget,
    options: TransportOptions,
) -> tuple[list[TrialSummary], list[PatientWeights]]:
    # The unweighted estimate is always made: heterogeneity and the check of transport need it.
    methods = [*dict.fromkeys(["unweighted", *options.methods_for(target_rows=target.has_rows)])]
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
    for trial, own in zip(trials, tasks, strict=True):
        done = list(islice(results, len(own)))
        comparisons, covariances = [], []
        for comparison in trial.comparisons:
            found = merged([d[comparison.treatment] for d in done if comparison.treatment in d])
            comparisons.append(over_imputations(comparison, found, target.imputed))
            covariances += [covariance for _, covariance in found.moments]
            for name in comparisons[-1].methods:
                if not METHODS[name].uses_weights:
                    continue
                mean = np.nan_to_num(found.weights[name]).mean(axis=0)
                used = np.flatnonzero(~np.isnan(found.weights[name]).all(axis=0))
                patients, mean = trial.analysed.take(used), mean[used] / mean[used].mean()
                weights.append(PatientWeights(patients, comparison.treatment, name, mean))
        borrowed = covariances and target.summary.covariance_of_means is None
        summaries.append(
            TrialSummary(
                study=trial.included.name,
                settings=options.settings(),
                description=describe(trial.included, encoding, options.min_cell),
                notes=list(trial.included.notes),
                features=target.summary.features,
                target_means=target.summary.means.mean(axis=0),
                covariance=np.mean(covariances, axis=0) if borrowed else None,
                comparisons=comparisons,
            )
        )
    next(results, None)  # Lets the progress bar and the workers finish.
    return summaries, weights
