"""The keys `missing` and `recode`, and the words that record them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from trialbridge.core import Bools, listing
from trialbridge.data.labels import fold
from trialbridge.data.read.columns import Column, Text, margin
from trialbridge.data.read.identifiers import Privacy, unnamed
from trialbridge.data.read.numerals import (
    empty_cells,
    is_number,
    is_usual_code,
    kind_of,
    means_missing,
    read_number,
)

Recode = Mapping[str, Sequence[str]]
"""Each new value's old ones."""


def without(column: Column, codes: Sequence[str]) -> tuple[Column, dict[str, int]]:
    """The column with blanks for these codes, and how many rows had each."""
    if isinstance(column, Text):
        blanked = replace(column, codes=np.where(column.among(codes), -1, column.codes))
        return blanked, {code: column.count(code) for code in codes}
    gone: Bools = np.zeros(len(column), bool)
    sizes = dict.fromkeys(codes, 0)
    for code in codes:
        if (number := read_number(code)) is not None:
            rows = np.abs(column - number) <= margin(number)
            gone, sizes[code] = gone | rows, int(rows.sum())
    return np.where(gone, np.nan, column), sizes


def _identifies(name: str, column: Column, privacy: Privacy) -> bool:
    """Many different numbers are measurements here, unless the name says otherwise."""
    if kind_of(column) == "text":
        return privacy.identifies(name, column)
    return privacy.named_as_identifier(name)


def missing_words(
    name: str, column: Column, sizes: Mapping[str, int], privacy: Privacy
) -> tuple[str, str | None]:
    """What `missing` did; and the codes that never occur, if any."""
    identifier = _identifies(name, column, privacy)

    def shown(codes: list[str]) -> str:
        telling = [code for code in codes if not is_usual_code(read_number(code) or 0)]
        secret = identifier or any(privacy.few(sizes[code]) for code in telling)
        return unnamed(codes) if secret else listing(codes)

    # A reader has already made blanks of words such as NA among numbers.
    unused = [code for code, n in sizes.items() if not n and not means_missing(code)]
    return f"{shown(list(sizes))} taken as missing", shown(unused) if unused else None


def recode_words(name: str, before: Text, after: Text, recode: Recode, privacy: Privacy) -> str:
    identifier, words = _identifies(name, before, privacy), []
    for new, olds in recode.items():
        secret = identifier or any(privacy.few(before.count(old)) for old in olds)
        size = after.count(new)
        rare = privacy.few(size) or (identifier and not size)
        origin = unnamed(olds) if secret else listing(olds, 50)
        words.append(f"{origin} to " + ("another value" if rare else f"'{new}'"))
    return f"recoded {'; '.join(words)}"


def _new_names(text: Text, recode: Recode) -> dict[str, str]:
    """The new name of each value that the recode covers. An exact spelling wins."""
    exact = {old: new for new, olds in recode.items() for old in olds}
    folded = {fold(old): new for old, new in exact.items()}
    # A label that already is a new value may stay. A stray code must not pass for one.
    staying = {fold(new): new for new in recode if not is_number(new)}
    names = {}
    for name in text.names:
        keys = text.keys(name)
        matches = [exact.get(name), *map(folded.get, keys), *map(staying.get, keys)]
        if new := next(filter(None, matches), "" if means_missing(name) else None):
            names[name] = _written(new, text)
        elif new == "":
            names[name] = ""
    return names


def _written(new: str, text: Text) -> str:
    return new.replace(".", text.notation.decimal or ".") if is_number(new) else new


def recoded(text: Text, recode: Recode, blanked: Bools) -> Text:
    """`blanked` marks the cells that `missing` emptied, which stay missing."""
    names = _new_names(text, recode)
    news = [names.get(name, name) for name in text.names]
    filler = next((_written(new, text) for new, olds in recode.items() if "" in olds), None)
    if filler is not None:
        codes = np.where(empty_cells(text) & ~blanked, len(news), text.codes.astype(np.intp))
        text, news = replace(text, codes=codes), [*news, filler]
    return replace(
        text.renamed(news),
        stored={
            name: code
            for name, code in text.stored.items()
            if name not in names and name in text.names
        },
        shared={
            name: words
            for name, words in text.shared.items()
            if name not in names and name in text.names
        },
        # Numbered categories may merge; words that become numbers are meant as scores.
        categorical=text.categorical and all(map(is_number, text.counts)),
    )


def uncovered(text: Text, recode: Recode) -> dict[str, int]:
    names = _new_names(text, recode)
    # A recode that only mends words among numbers, such as `<5`, leaves the numbers alone.
    mends = all(is_number(new) and not any(map(is_number, olds)) for new, olds in recode.items())
    mends = mends and kind_of(replace(text, categorical=False)) == "numbers"
    return {
        name: n
        for name, n in text.counts.items()
        if name not in names and not (mends and (is_number(name) or name in text.stored))
    }
