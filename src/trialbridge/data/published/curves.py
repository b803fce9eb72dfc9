"""Rows that were reconstructed from Kaplan-Meier figures, matched to their table's arms."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from trialbridge.core import Floats, InputError, count, listing
from trialbridge.data.findings import Findings
from trialbridge.data.harmonise.keys import HarmonisedTable, harmonise
from trialbridge.data.harmonise.outcome import RecordedOutcome
from trialbridge.data.labels import fold
from trialbridge.data.options import Options
from trialbridge.data.published import statistics
from trialbridge.data.published.table import OUTCOME, N, Row
from trialbridge.data.read.columns import as_text
from trialbridge.data.sources import Data, DataKeys, Published

EVENTS = (OUTCOME, "events")
# How far a reconstruction may be from the printed counts: a share of them, or else a few patients.
SIZE_SLACK, EVENTS_SLACK, FEW = 0.05, 0.15, 3
OWN_KEYS = "The curves can have keys of their own, as a table of patients has."


@dataclass(frozen=True)
class Curve:
    """One arm's rows."""

    study: str
    arm: str
    y: Floats
    time: Floats
    status: Floats
    """1 for an event at any time, as a paper counts them."""


@dataclass(frozen=True)
class Curves:
    part: HarmonisedTable
    by_arm: Mapping[tuple[str, str], Curve]
    """By the folded names of the study and the arm."""

    @property
    def by_study(self) -> dict[str, list[Curve]]:
        groups: dict[str, list[Curve]] = {}
        for (study, _), curve in self.by_arm.items():
            groups.setdefault(study, []).append(curve)
        return {arms[0].study: arms for arms in groups.values()}


def parted(published: Published, options: Options) -> tuple[Published, Data | None]:
    """The table and its curves, each with its keys.

    Curves without keys of their own take those for the time and the status, and share the table's
    labels and filters of studies and arms.
    """
    keys, curves = published.keys, published.curves
    if curves is None:
        return published, None
    if options.outcome_type.grid is None:
        raise InputError("curves are for a time to an event. Give the option time, or remove them.")
    if isinstance(curves, Data):
        curves = copy(curves)
        curves.keys = curves.keys.model_copy(update={"study": curves.keys.study or keys.study})
        return published, curves
    theirs = {fold(options.outcome), fold(options.time or "")}
    shared = theirs | {fold(options.study), fold(options.arm)}
    by_column = {key: entries for key, entries in keys if isinstance(entries, dict)}
    table, rows = copy(published), Data(curves)
    table.keys = keys.model_copy(
        update={
            key: {name: value for name, value in entries.items() if fold(name) not in theirs}
            for key, entries in by_column.items()
        }
    )
    taken = {
        key: {
            n: v for n, v in entries.items() if fold(n) in (theirs if key == "rename" else shared)
        }
        for key, entries in by_column.items()
    }
    rows.keys = DataKeys(study=keys.study).model_copy(update=taken)
    return table, rows


def read_curves(curves: Data, options: Options, findings: Findings) -> Curves:
    keys, labels = curves.keys, [options.study, options.arm, options.outcome]
    names = [*labels, str(options.time)]
    part = harmonise(
        curves.table, keys, "The table of curves", findings, names=names, labels=labels, min_cell=1
    )
    needed = names[1:] if keys.study else names
    if absent := [name for name in needed if name not in part.columns]:
        raise InputError(
            f"{part.table.lacks(absent[0])} Curves take a row for each reconstructed patient, "
            f"with {listing(needed)}, and not a figure's coordinates."
        )
    response = options.outcome_type.read(RecordedOutcome([part], options, keys.change_from))
    assert response.exposure is not None and response.status is not None
    status, arm = response.status, as_text(part.columns[options.arm])
    own = as_text(part.columns[options.study]) if options.study in part.columns else None
    if keys.study and own is not None and len(set(map(fold, own.counts))) > 1:
        raise InputError(
            f"{part.where} holds {listing(own.counts, 6)}, but the key study makes them one, "
            f"'{keys.study}'. Remove that key, or keep one study's rows."
        )
    study, studies = (
        (np.zeros(len(status), int), [keys.study or ""])
        if keys.study or own is None
        else (own.codes.astype(int), own.names)
    )
    if blank := int(np.count_nonzero(np.isnan(response.y) | (study < 0) | (arm.codes < 0))):
        raise InputError(
            f"{part.where} lacks a study, an arm, a time or a status in {count(blank, 'row')}. A "
            "reconstruction leaves no gaps, so fill them in or drop those rows."
        )
    pairs, pair = np.unique(study * len(arm.names) + arm.codes, return_inverse=True)
    named = [(studies[code // len(arm.names)], arm.names[code % len(arm.names)]) for code in pairs]
    spelt = {(fold(one), fold(other)): (one, other) for one, other in named}
    place = {key: i for i, key in enumerate(spelt)}
    group = np.array([place[fold(one), fold(other)] for one, other in named], int)[pair]
    # In content order, so that the file's own changes nothing.
    order = np.lexsort([response.y, response.exposure, group])
    groups = np.split(order, np.cumsum(np.bincount(group)))
    return Curves(
        part,
        {
            key: Curve(*spelt[key], response.y[at], response.exposure[at], status[at])
            for key, at in zip(spelt, groups, strict=False)
        },
    )


def check_listed(curves: Curves, rows: Sequence[Row], where: str) -> None:
    """A curve without a row in the table would be lost in silence."""
    listed = {(fold(row.study), fold(row.arm)) for row in rows}
    if stray := [f"{c.study}: {c.arm}" for key, c in curves.by_arm.items() if key not in listed]:
        raise InputError(
            f"{curves.part.where} has curves for {listing(stray, 6)}, for which {where} has no "
            f"row. Add those rows, spell the names alike, or drop the curves. {OWN_KEYS}"
        )


def curves_of(rows: Sequence[Row], curves: Curves | None) -> list[Curve]:
    """One study's, in the order of its rows; none if it is known in another way."""
    if curves is None:
        return []
    own = [curves.by_arm.get((fold(row.study), fold(row.arm))) for row in rows]
    found = [curve for curve in own if curve]
    if found and (lacking := [row.arm for row, one in zip(rows, own, strict=True) if not one]):
        raise InputError(
            f"{curves.part.where} has no curve for {listing(lacking)} in study '{rows[0].study}'. "
            "Add it, or drop that row of the table."
        )
    for row, curve in zip(rows, found, strict=False):
        _check_counts(row, curve)
    if len(found) > len({(curve.time.tobytes(), curve.y.tobytes()) for curve in found}):
        raise InputError(
            f"{curves.part.where} has the same rows for two arms of study '{rows[0].study}'. "
            "Give each arm its own curve."
        )
    return found


def _check_counts(row: Row, curve: Curve) -> None:
    n, size = statistics.size(row), len(curve.y)
    if abs(size - n) > max(SIZE_SLACK * n, FEW):
        raise row.error(
            N,
            f"but its curve has {count(size, 'row')}. Give one row for each patient, for one "
            "outcome, and check that the arms are not swapped.",
        )
    if row[EVENTS]:
        printed, events = statistics.events(row), int(curve.status.sum())
        slack = max(EVENTS_SLACK * printed, FEW) + abs(size - n)
        if abs(events - printed) > slack:
            inverted = abs(size - events - printed) <= slack
            cause = "Its status seems inverted." if inverted else "Check both, or empty this cell."
            raise row.error(EVENTS, f"but its curve has {count(events, 'event')}. {cause}")
