"""What loading has found so far. Problems gather, so that a user hears of them all at once."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trialbridge.core import InputError, Note
from trialbridge.data.sources import file_path


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    unusable: set[str] = field(default_factory=set)
    """Columns with a reported problem, which later checks leave alone."""
    absences: dict[str, list[str]] = field(default_factory=dict)
    """By covariate, a sentence for each table that has no such column."""
    readings: list[Note] = field(default_factory=list)
    """How each file that is not UTF-8 was read, which may be the cause of a problem."""
    derived: list[Note] = field(default_factory=list)
    """Of each table whose derived rows would pass for observations."""
    digests: dict[Path, str] = field(default_factory=dict)

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Record an `InputError` and carry on after the block."""
        try:
            yield
        except InputError as error:
            self.problems += str(error).strip().splitlines()

    def stop_if_any(self) -> None:
        if self.problems:
            raise InputError("\n".join(dict.fromkeys([*self.problems, *map(str, self.readings)])))

    def record_input(self, source: Any, reading: Note | None = None) -> None:
        if reading:
            self.readings.append(reading)
            self.notes.append(reading)
        if isinstance(source, str | os.PathLike):
            path = file_path(source).resolve()
            if path not in self.digests:
                with path.open("rb") as file:
                    self.digests[path] = hashlib.file_digest(file, "sha256").hexdigest()

    def inputs(self) -> dict[str, str]:
        """SHA-256 by file name; files of one name in different folders are numbered."""
        named: dict[str, str] = {}
        for path, digest in self.digests.items():
            names = (f"{path.name} ({n})" if n > 1 else path.name for n in range(1, len(named) + 2))
            named[next(name for name in names if name not in named)] = digest
        return named
