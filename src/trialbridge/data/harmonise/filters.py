"""Row filters: `keep`, `drop` and a target's `subgroup`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from trialbridge.core import Bools, InputError, Ints, listing, note, suggest
from trialbridge.data.findings import Findings
from trialbridge.data.labels import fold
from trialbridge.data.read.columns import Text, as_text, margin
from trialbridge.data.read.identifiers import Privacy, unnamed
from trialbridge.data.read.numerals import as_numbers, empty_cells, means_missing
from trialbridge.data.read.tables import InputTable
from trialbridge.data.sources import Condition, FileKeys

DERIVED = "DTYPE"
_VERBS = {"keep": "Kept", "drop": "Left after dropping those", "subgroup": "Subgroup"}


@dataclass(frozen=True)
class RowFilter:
    key: str
    column: str
    condition: Condition


@dataclass(frozen=True)
class Filtered:
    step: str
    kept: Bools
    """The rows that are left after this filter and the earlier ones."""


def conditions(keys: FileKeys) -> list[RowFilter]:
    """Lists of values come first, so that a range never has to read rows that they remove."""
    listed = [
        RowFilter(key, column, condition)
        for key in _VERBS
        for column, condition in getattr(keys, key, {}).items()
    ]
    return sorted(listed, key=lambda one: one.condition.values is None)


def filter_rows(
    table: InputTable,
    filters: list[RowFilter],
    findings: Findings,
    privacy: Privacy,
    before_recoding: Mapping[str, Text],
    factors: Mapping[str, float],
) -> list[Filtered]:
    """Steps and notes are saved, so they name no identifier, and no value that few rows have."""
    kept = np.ones(len(table.ids), bool)
    steps = []
    for one in filters:
        column, condition = table.columns[one.column], one.condition
        subject, hint = f"{table.where}: column '{one.column}'", ""
        if condition.values is None:
            values = as_numbers(column[kept], subject) * factors.get(one.column, 1)
            low = -np.inf if condition.min is None else condition.min - margin(condition.min)
            high = np.inf if condition.max is None else condition.max + margin(condition.max)
            matches = np.zeros(len(kept), bool)
            matches[kept] = (values >= low) & (values <= high)
            secret = privacy.identifies(one.column, values) or privacy.few(int(matches.sum()))
            rule = "in a given range" if secret else str(condition)
        else:
            text = as_text(column)
            before = before_recoding.get(one.column, text)
            matches, sizes = _listed(text, before, condition.values, kept)
            identifier = privacy.identifies(one.column, text)
            named = [value for value in condition.values if value]
            secret = any(identifier or privacy.few(sizes[value]) for value in named)
            rule = f"among {unnamed(condition.values)}" if secret else str(condition)
            unused = partial(note, "unused_filter_value", subject=subject, key=one.key)
            if unknown := [v for v in named if not text.count(v) and not before.count(v)]:
                common = [name for name, n in text.counts.items() if not privacy.few(n)]
                hint = f" {suggest(unknown[0], common)}" if common and not identifier else ""
                lacks = f"{len(unknown):,} of the values" if identifier else listing(unknown)
                findings.notes.append(unused(lacking=lacks, hint=hint))
            elif "" in condition.values and not sizes[""] and text.count("NA"):
                hint = " List 'NA' too, if that stands for an empty cell."
                findings.notes.append(unused(lacking="an empty cell", hint=hint))
        kept = kept & (matches != (one.key == "drop"))
        step = f"{_VERBS[one.key]} where {one.column} is"
        if not kept.any():
            raise InputError(
                f"{table.where} has no rows left at the step: {step} {condition}.{hint}"
            )
        steps.append(Filtered(f"{step} {rule}", kept))
    return steps


def record_derived(
    table: InputTable, filters: Sequence[RowFilter], rows: Bools | Ints | slice, findings: Findings
) -> None:
    """Rows that ADaM marks as derived, as by LOCF, if they stay and no filter asked for them."""
    if DERIVED in table.columns and all(fold(one.column) != fold(DERIVED) for one in filters):
        kinds = [k for k in as_text(table.columns[DERIVED])[rows].counts if not means_missing(k)]
        if kinds:
            findings.derived.append(note("derived_rows", table=table.where, kinds=sorted(kinds)))


def _listed(
    text: Text, before: Text, values: list[str], kept: Bools
) -> tuple[Bools, dict[str, int]]:
    """The rows that have one of the values, and how many of the kept rows have each."""
    recoded = {value for value in values if text.count(value)}
    matches = text.among(recoded) | before.among(set(values) - recoded)
    left, left_before = (text, before) if kept.all() else (text[kept], before[kept])
    sizes = {value: (left if value in recoded else left_before).count(value) for value in values}
    if "" in values:
        empty = empty_cells(text)
        matches, sizes[""] = matches | empty, int(empty[kept].sum())
    return matches, sizes
