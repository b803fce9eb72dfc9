"""Applying a table's keys, in this order: rename, join, missing, recode, filters, multiply."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trialbridge.core import Bools, Floats, InputError, count, listing, note, suggest
from trialbridge.data.findings import Findings
from trialbridge.data.harmonise import recoding
from trialbridge.data.harmonise.captions import Captions, after_keys, caption_of, describing
from trialbridge.data.harmonise.filters import Filtered, conditions, filter_rows
from trialbridge.data.harmonise.joins import joined
from trialbridge.data.labels import fold, label
from trialbridge.data.options import MIN_CELL
from trialbridge.data.read.columns import Column, as_text
from trialbridge.data.read.identifiers import Privacy, usual_identifier
from trialbridge.data.read.numerals import as_numbers
from trialbridge.data.read.readers import read
from trialbridge.data.read.tables import InputTable, Request
from trialbridge.data.sources import TableKeys, name_of
from trialbridge.data.studies import Change
from trialbridge.data.wording import Wording


@dataclass(frozen=True)
class HarmonisedTable:
    """One table, harmonised."""

    table: InputTable
    """Every row, before the filters, with the analysis' names and codes."""
    columns: dict[str, Column]
    """The rows that were kept."""
    ids: NDArray[Any]
    filters: list[Filtered]
    changes: list[Change]
    failed: set[str]
    """The columns that are absent because a problem with them has been reported."""
    factors: Mapping[str, float]
    """What has multiplied the file's own values."""
    captions: Captions
    """The files' own labels and units, where the keys leave them true."""
    study: str | None = None
    """The name of its one study."""
    study_column: str | None = None

    @property
    def where(self) -> str:
        return self.table.where

    @property
    def kept(self) -> Bools | slice:
        """Those of `table`'s rows that the filters left."""
        return self.filters[-1].kept if self.filters else slice(None)

    @property
    def unnamed_id(self) -> tuple[str, Floats] | None:
        """The table's, for the rows that were kept."""
        whole = self.table.unnamed_id
        return whole and (whole[0], whole[1][self.kept])

    def by_study(self, values: Floats) -> dict[str, Floats]:
        """A column's observed values, under the words for their study or else for the table."""
        seen = ~np.isnan(values)
        if self.study or self.study_column not in self.columns:
            who = f"study '{self.study}'" if self.study else self.where
            return {who: values[seen]} if seen.any() else {}
        studies = as_text(self.columns[self.study_column])
        studies, values = studies[seen & (studies.codes >= 0)], values[seen & (studies.codes >= 0)]
        sizes = studies.counts
        groups = np.split(
            values[np.argsort(studies.codes, kind="stable")], np.cumsum([*sizes.values()])
        )
        return {f"study '{name}'": group for name, group in zip(sizes, groups, strict=False)}

    def subject(self, name: str) -> str:
        return f"{self.where}: column '{name}'"

    def numbers(self, name: str, way_out: str = "") -> Floats:
        return as_numbers(self.columns[name], self.subject(name), way_out)

    def require(self, name: str, findings: Findings, way_out: str = "") -> bool:
        if name not in self.columns and name not in self.failed:
            findings.problems.append(self.table.lacks(name) + way_out)
        return name in self.columns


def harmonise(
    source: Any,
    keys: TableKeys,
    where: str,
    findings: Findings,
    *,
    names: Sequence[str],
    labels: Collection[str],
    id: str | None = None,
    seek_id: bool = False,
    identifier: str | None = None,
    min_cell: int = MIN_CELL,
) -> HarmonisedTable:
    """Read `names`, of which `labels` are never numbers. Those that the table lacks are absent.

    `identifier` names a column of patients' identifiers that, unlike `id`, need not be read.
    """
    spelt = {fold(name): name for name in [*names, *([id] if id else [])]}
    keys = _respelt(keys, spelt)
    filters = conditions(keys)
    on = [name for join in keys.join for name in join.on]
    declared = [*keys.missing, *keys.recode, *keys.multiply, *(f.column for f in filters)]
    by_value = [f.column for f in filters if f.condition.values]
    joined_in = {name for join in keys.join for name in join.columns}
    in_file = {name: keys.rename.get(name, name) for name in names if name not in joined_in}
    table = _renamed(
        source,
        keys,
        where,
        [*names, *declared, *on, *describing(in_file.values())],
        {*labels, *keys.recode, *by_value, *on},
        id,
        seek_id,
    )
    findings.record_input(source, table.reading)
    subjects = [join.on[-1] for join in keys.join]
    if identifier := id or identifier:
        subjects += [identifier, keys.rename.get(identifier, identifier)]
    subjects += [
        new
        for new, old in keys.rename.items()
        if old in subjects or usual_identifier([old]) is not None
    ]
    privacy = Privacy(set(map(fold, subjects)), min_cell)
    changes = [Change(column=new, change=f"read from '{old}'") for new, old in keys.rename.items()]
    columns, failed = table.columns, set()
    for new, old in keys.rename.items():
        if new not in columns and new != id:
            backwards = fold(new) in map(fold, table.header)
            hint = f" A rename reads new = old: {old} = '{new}'." if backwards else ""
            findings.problems.append(table.lacks(old) + hint)
            failed |= {new, old} if backwards else {new}

    captions: dict[str, Wording] = {}
    for join in keys.join:
        failed |= join.columns.keys()
        with findings.gathering():
            added, how, worded = joined(
                table, join, {*labels, *keys.recode, *by_value}, findings, privacy
            )
            captions |= worded
            columns |= added
            changes += how
            failed -= added.keys()
    if absent := [name for name in declared if name not in columns]:
        lines = [_undeclarable(table, keys, name) for name in absent if name not in failed]
        raise InputError("\n".join(lines))

    unblanked = {name: as_text(columns[name]).codes >= 0 for name in keys.recode}
    for name, codes in keys.missing.items():
        blanked, sizes = recoding.without(columns[name], codes)
        words, unused = recoding.missing_words(name, columns[name], sizes, privacy)
        columns[name] = blanked
        changes.append(Change(column=name, change=words))
        if unused:
            findings.notes.append(
                note("unused_missing_code", table=table.where, column=name, codes=unused)
            )
    originals = {name: as_text(columns[name]) for name in keys.recode}
    for name, recode in keys.recode.items():
        before = originals[name]
        columns[name] = after = recoding.recoded(
            before, recode, unblanked[name] & (before.codes < 0)
        )
        changes.append(
            Change(column=name, change=recoding.recode_words(name, before, after, recode, privacy))
        )

    filtered = filter_rows(table, filters, findings, privacy, originals, keys.multiply)
    rows: Bools | slice = filtered[-1].kept if filtered else slice(None)
    kept = {name: column[rows] for name, column in columns.items() if name not in failed}
    captions |= {
        new: caption_of(table, new, old, rows) for new, old in in_file.items() if new in kept
    }
    captions = {name: after_keys(one, name, keys) for name, one in captions.items()}
    part = HarmonisedTable(
        table, kept, table.ids[rows], filtered, changes, failed, keys.multiply, captions
    )
    for name, recode in keys.recode.items():
        if left := recoding.uncovered(originals[name][rows], recode):
            findings.problems.append(
                f"{part.subject(name)} has {listing(left, 6)} "
                f"({count(sum(left.values()), 'row')}), which its recode does not cover. "
                "Add them to it, or list them under missing."
            )
            failed.add(name)
    for name, factor in keys.multiply.items():
        changes.append(Change(column=name, change=f"multiplied by {label(factor)}"))
        if name not in failed:
            failed.add(name)
            with findings.gathering():
                kept[name] = part.numbers(name) * factor
                failed.remove(name)
    for name in failed:
        kept.pop(name, None)
    return part


def _respelt(keys: TableKeys, spelt: dict[str, str]) -> TableKeys:
    """Spell each column's name one way, so that `recode.ARM` acts on `arm`."""

    def same(entries: Mapping[str, Any]) -> dict[str, Any]:
        return {spelt.setdefault(fold(name), name): value for name, value in entries.items()}

    update: dict[str, Any] = {key: same(value) for key, value in keys if isinstance(value, dict)}
    update["join"] = [join.model_copy(update={"columns": same(join.columns)}) for join in keys.join]
    return keys.model_copy(update=update)


def _renamed(
    source: Any,
    keys: TableKeys,
    where: str,
    names: list[str],
    labels: set[str],
    id: str | None,
    seek_id: bool,
) -> InputTable:
    joined_in = {name for join in keys.join for name in join.columns}
    renames = [name for name in keys.rename if name != id]
    own = {
        name: keys.rename.get(name, name) for name in [*names, *renames] if name not in joined_in
    }
    request = Request(
        name_of(source, where),
        list(own.values()),
        {own[name] for name in labels if name in own},
        keys.rename.get(id, id) if id else None,
        keys.sheet,
        keys.decimal,
        keys.encoding,
        seek_id,
    )
    table = read(source, request)
    columns = {new: table.columns[old] for new, old in own.items() if old in table.columns}
    captions = {new: table.captions[old] for new, old in own.items() if old in table.captions}
    return replace(table, columns=columns, captions=captions)


def _undeclarable(table: InputTable, keys: TableKeys, name: str) -> str:
    known = [*keys.rename, *table.columns, *filter(None, table.header)]
    return f"{table.where} has no column '{name}', which its keys name. {suggest(name, known)}"
