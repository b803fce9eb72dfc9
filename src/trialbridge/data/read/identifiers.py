"""Columns that name patients, and values so rare that they do."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from trialbridge.core import count
from trialbridge.data import limits
from trialbridge.data.labels import fold
from trialbridge.data.read.columns import Column, Text

# Usual names, ADaM's among them, with the likeliest to be unique first.
USUAL_NAMES = (
    *("usubjid", "id", "subjid", "subjectid", "patientid", "participantid", "personid"),
    *("recordid", "patid", "ptid", "pid", "seqn", "patient", "subject", "participant"),
)


def usual_identifier(header: Sequence[str]) -> int | None:
    """The position of the column whose name says that it identifies patients."""
    keys = [re.sub(r"[\W_]", "", fold(name)) for name in header]
    return next((keys.index(name) for name in USUAL_NAMES if name in keys), None)


@dataclass(frozen=True)
class Privacy:
    """Which of a plan's values may stand in steps, changes and notes, all of which are saved."""

    identifiers: Collection[str]
    """Folded names of the columns that are known to identify patients."""
    min_cell: int

    def named_as_identifier(self, name: str) -> bool:
        return fold(name) in self.identifiers or usual_identifier([name]) is not None

    def identifies(self, name: str, column: Column) -> bool:
        if self.named_as_identifier(name):
            return True
        if isinstance(column, Text):
            return len(column.counts) > min(len(column) / 2, limits.LEVELS)
        some = column[~np.isnan(column)][:10_000]
        return bool((some % 1 == 0).all()) and len(np.unique(some)) > 0.9 * len(some)

    def few(self, patients: int) -> bool:
        return 0 < patients < self.min_cell


def unnamed(values: Collection[str]) -> str:
    return count(len(values), "listed value")
