"""Running the replicates that a folder lacks, keeping them, and summarising all that it holds."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from trialbridge import __version__
from trialbridge.core import Floats, InputError, parallel_map
from trialbridge.core.stored import check_format
from trialbridge.simulation.experiment import COUNTS, Experiment

FILE = "replicates.sqlite"
FORMAT = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS scores (
    experiment TEXT, method TEXT, replicate INTEGER,
    cells_by_measures BLOB NOT NULL,  -- little-endian doubles
    PRIMARY KEY (experiment, method, replicate)
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


@dataclass(frozen=True)
class Store:
    database: sqlite3.Connection
    folder: Path

    def claim(self, study: str, seed: int, experiments: list[Experiment]) -> None:
        """Record the settings, or refuse if the folder's replicates were made under others."""
        wanted = {"": {"study": study, "seed": seed, "version": __version__}} | {
            one.name: {**one.settings, "measures": one.measures} for one in experiments
        }
        with self.database:
            for name, settings in wanted.items():
                text = json.dumps(settings)
                self.database.execute("INSERT OR IGNORE INTO settings VALUES (?, ?)", (name, text))
                rows = self.database.execute("SELECT json FROM settings WHERE name = ?", (name,))
                theirs, ours = json.loads(rows.fetchone()[0]), json.loads(text)
                if differences := [
                    f"{key} is {theirs.get(key)!r} there and {ours.get(key)!r} now"
                    for key in ours | theirs
                    if theirs.get(key) != ours.get(key)
                ]:
                    subject = f" for '{name}'" if name else ""
                    raise InputError(
                        f"'{self.folder}' holds a simulation with other settings{subject}: "
                        f"{'; '.join(differences)}. Use the same ones, or another folder."
                    )

    def has(self, experiment: str, method: str, replicate: int) -> bool:
        query = "SELECT 1 FROM scores WHERE experiment = ? AND method = ? AND replicate = ?"
        return bool(self.database.execute(query, (experiment, method, replicate)).fetchone())

    def add(self, experiment: str, replicate: int, scores: Mapping[str, Floats]) -> None:
        rows = [
            (experiment, method, replicate, np.asarray(values, "<f8").tobytes())
            for method, values in scores.items()
        ]
        with self.database:
            self.database.executemany("INSERT OR IGNORE INTO scores VALUES (?, ?, ?, ?)", rows)

    def methods(self, experiment: str) -> list[str]:
        query = "SELECT DISTINCT method FROM scores WHERE experiment = ? ORDER BY method"
        return [method for (method,) in self.database.execute(query, (experiment,))]

    def scores(self, experiment: Experiment, method: str) -> Iterator[Floats]:
        """Cells by measures, one replicate at a time and always in the same order."""
        query = (
            "SELECT cells_by_measures FROM scores WHERE experiment = ? AND method = ? "
            "ORDER BY replicate"
        )
        for (values,) in self.database.execute(query, (experiment.name, method)):
            yield np.frombuffer(values, "<f8").reshape(-1, len(experiment.measures))


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write '{folder}': {error.strerror}.") from None
    try:
        with closing(sqlite3.connect(folder / FILE, timeout=60)) as database:
            if version := database.execute("PRAGMA user_version").fetchone()[0]:
                check_format(version, FORMAT, FILE)
            else:
                database.executescript(_SCHEMA)
            yield Store(database, folder)
    except sqlite3.DatabaseError as error:
        raise InputError(f"Cannot use '{folder / FILE}': {error}.") from None


# Tasks handed over at once, so that neither this process nor a scheduler holds them all.
BATCH = 2000


@dataclass(frozen=True)
class Replicate:
    experiment: Experiment
    seed: int
    replicate: int
    methods: list[str]


def score_replicate(task: Replicate) -> Mapping[str, Floats]:
    return task.experiment.score(task.seed, task.replicate, task.methods)


def _lacking(store: Store, experiments: Sequence[Experiment], seed: int) -> Iterator[Replicate]:
    """By replicate, so that a run that is cut short has something on every scenario."""
    for replicate in range(max(n for one in experiments for n in one.replicates.values())):
        for one in experiments:
            if methods := [
                method
                for method, n in one.replicates.items()
                if replicate < n and not store.has(one.name, method, replicate)
            ]:
                yield Replicate(one, seed, replicate, methods)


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
        results = parallel_map(score_replicate, tasks, jobs=jobs, scheduler=scheduler, label=label)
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
                    columns[measure] = np.rint(np.nan_to_num(mean[:, j]) * total).astype(int)
                else:
                    columns |= {measure: mean[:, j], f"{measure}_mcse": error[:, j]}
                if measure == "mse":
                    root = np.sqrt(mean[:, j])
                    columns |= {"rmse": root, "rmse_mcse": error[:, j] / np.fmax(2 * root, 1e-300)}
            scored = ~np.isnan(mean).all(axis=1)
            frames.append(pd.DataFrame(list(one.cells)).assign(**columns)[scored])
    return pd.concat(frames, ignore_index=True)
