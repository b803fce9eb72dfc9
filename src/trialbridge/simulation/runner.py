"""Running the replicates that a folder lacks, and summarising all that it holds."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from trialbridge.core.arrays import Floats
from trialbridge.core.parallel import parallel_map
from trialbridge.simulation.experiment import COUNTS, Experiment
from trialbridge.simulation.store import Store

# Tasks handed over at once, so that neither this process nor a scheduler holds them all.
BATCH = 2000


@dataclass(frozen=True)
class Batch:
    experiment: Experiment
    seed: int
    replicate: int
    methods: list[str]


def score_batch(task: Batch) -> Mapping[str, Floats]:
    return task.experiment.score(task.seed, task.replicate, task.methods)


def _lacking(store: Store, experiments: Sequence[Experiment], seed: int) -> Iterator[Batch]:
    """By replicate, so that a run that is cut short has something on every scenario."""
    for replicate in range(max(n for one in experiments for n in one.replicates.values())):
        for one in experiments:
            if methods := [
                method
                for method, n in one.replicates.items()
                if replicate < n and not store.has(one.name, method, replicate)
            ]:
                yield Batch(one, seed, replicate, methods)


def run(
    store: Store,
    experiments: Sequence[Experiment],
    seed: int,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> None:
    lacking = _lacking(store, experiments, seed)
    while tasks := list(islice(lacking, BATCH)):
        label = f"Replicates {tasks[0].replicate + 1:,} to {tasks[-1].replicate + 1:,}"
        results = parallel_map(score_batch, tasks, jobs=jobs, scheduler=scheduler, label=label)
        for task, scores in zip(tasks, results, strict=True):
            store.add(task.experiment.name, task.replicate, scores)


def _moments(replicates: Iterable[Floats], shape: tuple[int, int]) -> tuple[int, Floats, Floats]:
    """The count, and each value's mean and Monte Carlo error where it is not NaN (Welford)."""
    total, n, mean, squares = 0, np.zeros(shape), np.zeros(shape), np.zeros(shape)
    for values in replicates:
        seen = ~np.isnan(values)
        total, n = total + 1, n + seen
        step = np.where(seen, values - mean, 0)
        mean += step / np.maximum(n, 1)
        squares += step * np.where(seen, values - mean, 0)
    error = np.sqrt(squares / np.where(n > 1, n * (n - 1), np.nan))
    return total, np.where(n > 0, mean, np.nan), error


def summarise(store: Store, experiments: Sequence[Experiment]) -> pd.DataFrame:
    """A row for each cell and stored method: each measure's mean, and its Monte Carlo error."""
    frames = []
    for one in experiments:
        for method in (name for name in one.methods if name in store.methods(one.name)):
            shape = len(one.cells), len(one.measures)
            total, mean, error = _moments(store.scores(one, method), shape)
            columns: dict[str, object] = {"method": method, "replicates": total}
            for j, measure in enumerate(one.measures):
                if measure in COUNTS:
                    columns[measure] = np.rint(mean[:, j] * total).astype(int)
                else:
                    columns |= {measure: mean[:, j], f"{measure}_mcse": error[:, j]}
                if measure == "mse":
                    root = np.sqrt(mean[:, j])
                    columns |= {"rmse": root, "rmse_mcse": error[:, j] / np.fmax(2 * root, 1e-300)}
            frames.append(pd.DataFrame(list(one.cells)).assign(**columns))
    return pd.concat(frames, ignore_index=True)
