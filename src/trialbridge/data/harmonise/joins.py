"""A left join of a filtered long table, such as ADaM's visits, on the subject."""

from collections.abc import Collection

import numpy as np

from trialbridge.core import InputError, Ints, count, listing, note
from trialbridge.data.findings import Findings
from trialbridge.data.harmonise.captions import caption_of, describing
from trialbridge.data.harmonise.filters import DERIVED, conditions, filter_rows, record_derived
from trialbridge.data.labels import fold
from trialbridge.data.read.columns import Column, Text, as_text, gather
from trialbridge.data.read.identifiers import Privacy
from trialbridge.data.read.readers import read
from trialbridge.data.read.tables import InputTable, Request
from trialbridge.data.sources import Join, name_of
from trialbridge.data.studies import Change
from trialbridge.data.wording import Wording


def joined(
    subjects: InputTable, join: Join, labels: Collection[str], findings: Findings, privacy: Privacy
) -> tuple[dict[str, Column], list[Change], dict[str, Wording]]:
    """The join's columns, row for row with `subjects`. Whoever has no match gets blanks."""
    by_row = [(conditions(keys), columns) for keys, columns in join.by_row()]
    filters = [one for own, _ in by_row for one in own]
    taken = {new: old for _, columns in by_row for new, old in columns.items()}
    names = list(dict.fromkeys([*join.on, *taken.values(), *(one.column for one in filters)]))
    text = {*join.on, DERIVED, *(one.column for one in filters if one.condition.values)}
    text |= {old for new, old in taken.items() if new in labels}
    where = name_of(join.file, f"The table joined to {subjects.where}")
    wanted = [*names, DERIVED, *describing(taken.values())]
    request = Request(where, wanted, text, None, join.sheet, join.decimal, join.encoding)
    long = read(join.file, request)
    findings.record_input(join.file, long.reading)
    absent = [subjects.lacks(name) for name in join.on if name not in subjects.columns]
    if absent := absent + [long.lacks(name) for name in names if name not in long.columns]:
        raise InputError("\n".join(absent))
    columns, changes, captions = {}, [], {}
    for own, sources in by_row:
        steps = filter_rows(long, own, findings, privacy, {}, {})
        rows = np.flatnonzero(steps[-1].kept) if steps else np.arange(len(long.ids))
        record_derived(long, own, rows, findings)
        matched = _matched(subjects, long, join.on, rows, findings)
        rule = "".join(f"; {one.step[0].lower()}{one.step[1:]}" for one in steps)
        for new, old in sources.items():
            columns[new] = gather(long.columns[old], matched)
            captions[new] = caption_of(long, old, old, rows)
            changes.append(Change(column=new, change=f"joined from '{old}' of another table{rule}"))
    return columns, changes, captions


def _matched(
    subjects: InputTable, long: InputTable, key_columns: list[str], rows: Ints, findings: Findings
) -> Ints:
    """Each subject's one row among these of the long table; -1 if there is none."""
    left, right = _subjects(subjects, long, key_columns, rows)
    on, where = listing(key_columns), long.where
    if blank := int(np.count_nonzero(right < 0)):
        raise InputError(f"{where} has {count(blank, 'row')} without {on}. Fill it in.")
    times = np.bincount(right, minlength=left.max() + 1)
    if twice := int(np.count_nonzero(times > 1)):
        key = as_text(long.columns[key_columns[-1]])
        example = key.names[key.codes[rows[np.argmax(times[right] > 1)]]]
        raise InputError(
            f"{where} has more than one row for {count(twice, 'subject')}, such as '{example}'. "
            "Give the join a keep that leaves one row each, such as one parameter at one visit."
        )
    position = np.full(len(times) + 1, -1)
    position[right] = rows
    strangers = len(rows) - int(np.count_nonzero(np.isin(right, left)))
    if strangers == len(rows):
        raise InputError(f"No row of {where} matches {subjects.where} on {on}. Check their codes.")
    if strangers:
        findings.notes.append(
            note("unjoined_rows", table=where, rows=strangers, key=on, subjects=subjects.where)
        )
    return position[left]


def _matching_keys(left: Text, right: Text) -> tuple[list[str], list[str]]:
    """A key for each name. If only one side has value labels, the other may hold their codes."""
    names = [[fold(name) for name in text.names] for text in (left, right)]
    for side, (text, other) in enumerate([(left, right), (right, left)]):
        if text.stored and not other.stored:
            codes, theirs = [fold(text.stored.get(n, n)) for n in text.names], set(names[1 - side])
            if len(theirs.intersection(codes)) > len(theirs.intersection(names[side])):
                names[side] = codes
    return names[0], names[1]


def _subjects(
    subjects: InputTable, long: InputTable, on: list[str], rows: Ints
) -> tuple[Ints, Ints]:
    """Each table's subjects in one numbering; -1 where a key is blank."""
    numbers = np.zeros(len(subjects.ids) + len(rows), int)
    blank = np.zeros(len(numbers), bool)
    for name in on:
        known: dict[str, int] = {}
        sides = as_text(subjects.columns[name]), as_text(long.columns[name])[rows]
        codes = np.concatenate(
            [
                text.spread((known.setdefault(key, len(known)) for key in keys), -1, int)
                for text, keys in zip(sides, _matching_keys(*sides), strict=True)
            ]
        )
        blank |= codes < 0
        numbers = np.unique(numbers * len(known) + codes, return_inverse=True)[1]
    numbers[blank] = -1
    return numbers[: len(subjects.ids)], numbers[len(subjects.ids) :]
