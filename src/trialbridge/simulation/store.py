"""Finished replicates, in one SQLite file: a kill loses only the replicates under way."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trialbridge import __version__
from trialbridge.core.arrays import Floats
from trialbridge.core.errors import InputError
from trialbridge.core.stored import check_format
from trialbridge.simulation.experiment import Experiment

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
