"""What `init` learns of a file: each column's values, and the columns that have usual names."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from trialbridge.core import Floats, InputError, Ints, Note, count, exact, listing
from trialbridge.data import limits
from trialbridge.data.check.agreement import units_note
from trialbridge.data.check.encoded import moments_of
from trialbridge.data.harmonise.captions import caption_of
from trialbridge.data.harmonise.covariates import FEW_LEVELS
from trialbridge.data.labels import fold, label, spellings
from trialbridge.data.published.table import key_of
from trialbridge.data.read.captions import unit_key
from trialbridge.data.read.columns import Column, as_text
from trialbridge.data.read.identifiers import usual_identifier
from trialbridge.data.read.numerals import as_numbers, kind_of
from trialbridge.data.read.readers import read
from trialbridge.data.read.tables import Request
from trialbridge.data.wording import Wording

# Usual names, ADaM's among them, with the likeliest first.
ROLES = {
    "study": ("study", "studyid", "study_id", "trial", "trial_id"),
    "arm": ("arm", "trt01p", "trtp", "trt01pn", "trtpn", "armcd", "treatment", "trt", "group"),
    "outcome": ("outcome", "chg", "aval", "avalc", "response", "y"),
}
ROLE_NAMES = {name for names in ROLES.values() for name in names}


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    column: Column
    kind: str
    words: str
    levels: list[str]
    """Its values, if they are few."""
    observed: Floats | None = None
    caption: Wording = field(default_factory=Wording)

    @cached_property
    def distinct(self) -> int:
        if self.observed is not None:
            return len(np.unique(self.observed))
        return len(as_text(self.column).counts)


@dataclass(frozen=True, eq=False)
class File:
    path: Path
    rows: int
    columns: dict[str, Profile]
    """By folded name."""
    reading: Note | None

    def first(self, names: Sequence[str]) -> Profile | None:
        """The first of these columns that it has, and that is not empty."""
        present = (self.columns[name] for name in names if name in self.columns)
        return next((column for column in present if column.kind != "empty"), None)

    def role(self, role: str) -> Profile | None:
        if role != "id":
            return self.first(ROLES[role])
        position = usual_identifier(keys := list(self.columns))
        return None if position is None else self.first([keys[position]])

    def by_arm(self, column: Profile) -> Ints:
        """Rows by the column's values and by arm; empty unless both have few values."""
        arm = self.role("arm")
        if not arm or arm.distinct > limits.ARMS or column.distinct > min(self.rows / 4, 10_000):
            return np.zeros((0, 0), int)
        groups, arms = as_text(column.column), as_text(arm.column)
        known = (groups.codes >= 0) & (arms.codes >= 0)
        shape = len(groups.names), len(arms.names)
        places = np.ravel_multi_index((groups.codes[known], arms.codes[known]), shape)
        cells = np.bincount(places, minlength=shape[0] * shape[1]).reshape(shape)
        return cells[cells.any(axis=1)][:, cells.any(axis=0)]

    @property
    def is_published(self) -> bool:
        """Whether it has a row for each arm, with that arm's size and any result."""
        keys = {key_of(column.name, []) or ("", "") for column in self.columns.values()}
        printed = {statistic for _, statistic in keys}
        if not printed & {"events", "n"} or not (arm := self.role("arm")) or self.role("id"):
            return False
        study = self.role("study")
        few = self.rows <= 2 * (arm.distinct + 1) * (study.distinct if study else 1)
        return few and ("n" in printed or self.columns.get("events", arm).kind == "text")

    def reports(self, covariate: str) -> bool:
        """Of a published table."""
        keys = (key_of(column.name, [covariate]) for column in self.columns.values())
        return any(key and key[0] == covariate for key in keys)

    @property
    def is_adam(self) -> bool:
        return "usubjid" in self.columns

    @property
    def is_long(self) -> bool:
        """Whether it has ADaM's basic structure: a row for each subject, parameter and visit."""
        return self.is_adam and self.first(["paramcd", "param", "avisit", "avisitn"]) is not None


def profile_file(path: Path) -> File:
    table = read(path, Request(path.name, None))
    columns = {
        fold(name): replace(_profile(name, one), caption=caption_of(table, name, name, slice(None)))
        for name, one in table.columns.items()
    }
    return File(path, len(table.ids), columns, table.reading)


def _profile(name: str, column: Column) -> Profile:
    kind = kind_of(column)
    if kind == "empty":
        return Profile(name, column, kind, "empty", [])
    if kind == "text":
        text = as_text(column)
        values = sorted(spellings(text.counts).values(), key=fold)
        missing = len(text) - sum(text.counts.values())
        few = len(values) <= 2 * FEW_LEVELS
        shown = listing(values, 2 * FEW_LEVELS) if few else count(len(values), "value")
        return Profile(
            name, column, kind, f"text, {shown}; {missing:,} missing", values if few else []
        )
    try:
        numbers = as_numbers(column, "it")
    except InputError as error:
        return Profile(name, column, kind, f"number; {error}", [])
    observed = numbers[~np.isnan(numbers)]
    distinct = np.unique(observed)
    levels = [label(value) for value in distinct] if len(distinct) <= 4 else []
    shown = listing(levels) if levels else f"from {exact(distinct[0])} to {exact(distinct[-1])}"
    words = f"number, {shown}; {len(numbers) - len(observed):,} missing"
    return Profile(name, column, kind, words, levels, observed)


def differences(tables: list[File]) -> list[str]:
    sentences = []
    for key in dict.fromkeys(key for one in tables for key in one.columns):
        having = [(one.path.name, one.columns[key]) for one in tables if key in one.columns]
        name, is_id = having[0][1].name, usual_identifier([key]) is not None
        if len(having) < len(tables) and key not in ROLE_NAMES and not is_id:
            sentences.append(f"'{name}' is only in {', '.join(file for file, _ in having)}.")
        forms = {(column.kind, frozenset(map(fold, column.levels))) for _, column in having}
        if len(forms) > 1 and key not in ROLES["study"] and not is_id:
            each = (f"{listing(c.levels) if c.levels else c.kind} in {file}" for file, c in having)
            sentences.append(f"'{name}' is {'; '.join(each)}.")
        units = [(file, c.caption.unit) for file, c in having if c.caption.unit]
        if len({unit_key(unit) for _, unit in units}) > 1:
            each = (f"'{unit}' in {file}" for file, unit in units)
            sentences.append(f"The unit of '{name}' is {'; '.join(each)}.")
        if not is_id:
            observed = {file: c.observed for file, c in having if c.observed is not None}
            sentences += map(str, units_note(name, moments_of(observed)))
    return sentences
