"""What a reader is asked for and what it returns, and how columns are found by name."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trialbridge.core import Floats, InputError, Note, listing, note, suggest
from trialbridge.data import limits
from trialbridge.data.labels import fold, label
from trialbridge.data.read.columns import Column, Notation, Text, as_text
from trialbridge.data.read.identifiers import usual_identifier
from trialbridge.data.read.numerals import MISSING, is_number
from trialbridge.data.read.text import UTF8, decoded
from trialbridge.data.wording import Wording


@dataclass(frozen=True)
class Request:
    where: str
    """What messages call the table."""
    names: Sequence[str] | None
    """The columns to read where they exist; None for all."""
    labels: Collection[str] = ()
    """Those that are text even if they look like numbers."""
    id: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    seek_id: bool = False
    """Whether to read a column that has an identifier's name, if `id` names none."""
    assumed: set[str] = field(default_factory=set)
    """The character sets in which text has been read so far, where nothing stated them."""

    @property
    def notation(self) -> Notation:
        return Notation(self.decimal or ".", declared=self.decimal is not None)

    def decode(self, data: bytes, stated: str | None = None) -> str:
        """`stated` is the character set that the file gives; the key `encoding` overrules it."""
        text, encoding = decoded(data, self.where, self.encoding or stated)
        if not (self.encoding or stated):
            self.assumed.add(encoding)
        return text

    def decode_each(self, values: Sequence[Any], stated: str | None = None) -> list[Any]:
        """The same values, with bytes as text."""
        raw = [value for value in values if isinstance(value, bytes) and not value.isascii()]
        texts = self.decode(b"\x1f".join(raw), stated).split("\x1f") if raw else []
        known = dict(zip(raw, texts, strict=True))
        return [(known.get(v) or v.decode()) if isinstance(v, bytes) else v for v in values]

    def positions(self, header: Sequence[str]) -> dict[str, int]:
        """An exact name wins; otherwise case and spacing do not count."""
        if self.names is None:
            return {name: i for i, name in enumerate(header) if name}
        keys = [fold(name) for name in header]
        positions = {}
        for name in [*self.names, *([self.id] if self.id else [])]:
            key = fold(name)
            places = [i for i, other in enumerate(header) if other == name]
            places = places or [i for i, other in enumerate(keys) if other == key]
            if len(places) > 1:
                raise InputError(
                    f"{self.where} has {len(places)} columns named '{name}'. Rename all but one."
                )
            if places:
                positions[name] = places[0]
        return positions

    def for_rows(self, rows: int) -> "Request":
        return self if rows <= limits.ROWS_WITH_UNNAMED_ID else replace(self, seek_id=False)

    def unnamed_id(self, header: Sequence[str]) -> int | None:
        position = usual_identifier(header) if self.seek_id else None
        return None if self.id in self.positions(header) else position

    def used(self, header: Sequence[str]) -> list[int]:
        """The positions of all the columns that `build_table` will fetch."""
        positions = {*self.positions(header).values(), self.unnamed_id(header)}
        return sorted(position for position in positions if position is not None)

    def named_among(self, names: Collection[str], noun: str) -> list[str]:
        """Of a file's sheets or data frames, the one that `sheet` names, or else all."""
        if self.sheet is None:
            return list(names)
        named = [name for name in names if name == self.sheet]
        if named := named or [name for name in names if fold(name) == fold(self.sheet)]:
            return named
        raise InputError(f"{self.where} has no {noun} '{self.sheet}'. {suggest(self.sheet, names)}")

    def choose(
        self, headers: Mapping[str, Sequence[str]], rows: Mapping[str, int], noun: str
    ) -> str:
        """The one of a file's tables that holds the columns."""
        held = {name: self.likeness(header)[0] for name, header in headers.items()}
        most = max(held.values())
        # One that lacks a single name may be the newer copy, with that column renamed.
        best = [name for name, n in held.items() if n == most or n == most - 1 >= 3]
        if len(best) > 1 and self.names is not None:
            raise InputError(
                f"{self.where} has the {noun}s {listing(best)}. Name the one to read with the key "
                "sheet."
            )
        return max(best, key=rows.__getitem__)

    def likeness(self, cells: Sequence[str]) -> tuple[int, int]:
        """How much a row looks like the header: the names that it holds, or else its words."""
        keys = {fold(cell) for cell in cells} - {""}
        named = len(keys.intersection(map(fold, self.names or ())))
        return named, sum(not is_number(key) for key in keys)

    def check_last_row(self, cells: Sequence[Any]) -> None:
        """A row of totals would pass for a patient in a table that has no arms."""
        first = next(filter(None, map(label, cells)), "")
        if fold(first).rstrip(":") in ("total", "totals", "grand total", "sum", "mean", "average"):
            raise InputError(f"{self.where} ends in a row called '{first}'. Remove that row.")

    def check_rows(self, rows: int) -> None:
        limits.check_limit(rows, limits.ROWS, f"{self.where} has", "rows", "Use a sample of them.")


@dataclass(frozen=True)
class InputTable:
    where: str
    header: Sequence[str]
    columns: dict[str, Column]
    """By the requested name."""
    ids: NDArray[Any]
    """The requested id, or else each row's label."""
    has_id: bool
    unnamed_id: tuple[str, Floats] | None = None
    """If one was sought, a column that has an identifier's name, with a number for each value."""
    reading: Note | None = None
    """How its text was read, if that was assumed and is not UTF-8."""
    captions: Mapping[str, Wording] = field(default_factory=dict)
    """The file's own label and unit for each of `columns`, if its format has them."""

    def lacks(self, name: str) -> str:
        named = (column for column in self.header if column)
        return f"{self.where} has no column '{name}'. {suggest(name, named)}"


def _numbered(ids: Column) -> Floats:
    if not isinstance(ids, Text):
        return ids
    numbers = (np.nan if name in MISSING else i for i, name in enumerate(ids.names))
    return ids.spread(numbers, np.nan, float)


def build_table(
    request: Request,
    header: Sequence[str],
    index: Any,
    column: Callable[[int, bool], Column],
    ids: Callable[[int], NDArray[Any]] | None = None,
    caption: Callable[[int, Request], Wording] = lambda *_: Wording(),
) -> InputTable:
    """`column(position, as_labels)` fetches one column, and `ids(position)` its raw values.

    `caption(position, request)` fetches its label, which it decodes by that request.
    """
    request.check_rows(len(index))
    if not len(index):
        raise InputError(f"{request.where} has no rows of data.")
    positions = request.positions(header)

    def fetch(position: int, as_labels: bool) -> Column:
        try:
            return column(position, as_labels)
        except TypeError:
            raise InputError(
                f"{request.where}: column '{header[position]}' must hold one value in each cell."
            ) from None

    columns, unnamed = {}, None
    for name, position in positions.items():
        if request.names is None:
            with suppress(InputError):  # A column that nothing uses never matters.
                columns[name] = fetch(position, False)
        elif name in request.names:
            columns[name] = fetch(position, name in request.labels)
    if (id_position := request.for_rows(len(index)).unnamed_id(header)) is not None:
        with suppress(InputError):
            unnamed = header[id_position], _numbered(fetch(id_position, False))
    if request.id not in positions:
        labels = np.arange(len(index)) if isinstance(index, range) else np.asarray(index)
    elif ids is None:
        text = as_text(fetch(positions[request.id], True))
        labels = text.spread(text.names, "", object)
    else:
        labels = ids(positions[request.id])
    captions = {}
    for name in columns:
        # No number depends on a label, so one that cannot be read stops nothing, and is not noted.
        with suppress(InputError, TypeError):
            captions[name] = caption(positions[name], replace(request, assumed=set()))
    reading = None
    if others := sorted(request.assumed - {UTF8}):
        assumed = others[0].replace("utf_", "UTF-")
        reading = note("assumed_encoding", table=request.where, encoding=assumed)
    return InputTable(
        request.where, header, columns, labels, request.id in positions, unnamed, reading, captions
    )
