"""CSV and its kin. The requested names say which line is the header, and under which separator."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trialbridge.core import Bools, InputError, count
from trialbridge.data import limits
from trialbridge.data.labels import label
from trialbridge.data.read.columns import Column, Notation, column_from
from trialbridge.data.read.numerals import MISSING, marks_shown, means_missing
from trialbridge.data.read.tables import InputTable, Request, build_table

SEPARATORS = ",;\t|"
PREVIEW_ROWS = 100
CACHED_BYTES = 2**18


@dataclass(frozen=True)
class _Layout:
    data: bytes
    """UTF-8, from the header on."""
    first_line: int
    separator: str
    header: list[str]

    def records(self) -> Iterator[list[str]]:
        return islice(_records(self.data, self.separator), 1, None)


def read_file(path: Path, request: Request) -> InputTable:
    layout = _layout(request.decode(path.read_bytes()).encode(), request)
    end = layout.data[-10_000:].rstrip(b" \r\n" + layout.separator.encode()).splitlines()
    request.check_last_row(
        end[-1].decode(errors="ignore").replace('"', "").split(layout.separator) if end else ()
    )
    positions = request.positions(layout.header)
    preview = list(islice(layout.records(), PREVIEW_ROWS))
    if not any(cell.strip() for row in layout.records() for cell in row):
        raise InputError(f"{request.where} has no rows of data.")
    regular, lines = _regular(layout, request)
    request = request.for_rows(lines - 1)
    used = request.used(layout.header)
    samples = {i: {label(row[i]) for row in preview if i < len(row)} for i in used or [0]}
    ids_at = {i for name, i in positions.items() if name == request.id}
    labels = ids_at | {i for name, i in positions.items() if name in request.labels}
    labels |= set(used).difference(positions.values())
    notation = _notation([samples[i] for i in samples.keys() - labels], layout.separator, request)
    types: dict[int, Any] = {}
    for i, cells in samples.items():
        # Categories are the fastest text, but pandas 3 makes 007 a number unless a word is there.
        # Identifiers that are words come fastest if pandas finds their type itself.
        text = (None if i in ids_at else "category") if any(map(_is_word, cells)) else object
        types[i] = float if i not in labels and _plain(cells, notation) else text

    blank = None if regular else _blank_rows(layout, request)
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.DtypeWarning):
            frame = _parse(layout, types, notation)
    except (ValueError, pd.errors.DtypeWarning):  # As text, the checks can say which cell differs.
        frame = _parse(layout, dict.fromkeys(types, object), notation)
    if blank is None and _may_be_blank(frame):
        blank = _blank_rows(layout, request)
    labels_of_rows: Any = range(len(frame))
    if blank is not None and blank.any():
        # A row of empty cells keeps its number, so that predictions line up with the file.
        numbered = np.cumsum([bool(cells) for cells in layout.records()]) - 1
        frame, labels_of_rows = frame[~blank], numbered[~blank]

    def column(position: int, as_labels: bool) -> Column:
        return column_from(frame[position], notation, as_labels=as_labels, typed=False)

    def ids(position: int) -> NDArray[Any]:
        return frame[position].str.strip().to_numpy(object)

    return build_table(request, layout.header, labels_of_rows, column, ids)


def _records(data: bytes, separator: str) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", "replace", newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _layout(data: bytes, request: Request) -> _Layout:
    lines = [line[0] for line in islice(re.finditer(rb"[^\r\n]*\r?\n?", data), limits.TITLE_ROWS)]
    candidates = []
    for i, line in enumerate(lines):
        for separator in SEPARATORS:
            if separator == SEPARATORS[0] or separator.encode() in line:
                # A quoted name may run over several lines.
                cells = next(_records(b"".join(lines[i : i + 20]), separator), [])
                candidates.append((request.likeness(cells), -i, separator, cells))
    _, above, separator, cells = max(candidates, key=lambda candidate: candidate[:2])
    header = [label(cell) for cell in cells]
    if not any(header):
        raise InputError(f"{request.where} is empty.")
    return _Layout(data[sum(map(len, lines[:-above])) :], 1 - above, separator, header)


def _notation(samples: list[set[str]], separator: str, request: Request) -> Notation:
    if request.decimal:
        return request.notation
    shown = marks_shown(cell for cells in samples for cell in cells)
    # Semicolons come from countries where `1.234` may be over a thousand.
    return Notation(shown.pop() if len(shown) == 1 else None if separator == ";" else ".")


def _is_word(cell: str) -> bool:
    special = cell.casefold() in ("inf", "infinity", "true", "false") or means_missing(cell)
    return cell[:1].isalpha() and not special


def _plain(cells: set[str], notation: Notation) -> bool:
    if notation.decimal is None:
        return False
    number = re.compile(rf"[+-]?\d*[{notation.decimal}]?\d+([eE][+-]?\d+)?")
    filled = [cell for cell in cells if not means_missing(cell)]
    return bool(filled) and all(number.fullmatch(cell) for cell in filled)


def _parse(layout: _Layout, types: dict[int, Any], notation: Notation) -> Any:
    return pd.read_csv(
        io.BytesIO(layout.data),
        sep=layout.separator,
        decimal=notation.decimal or ".",
        header=0,
        names=range(len(layout.header)),
        index_col=False,
        usecols=list(types),
        dtype={i: kind for i, kind in types.items() if kind},
        keep_default_na=False,
        na_values={i: MISSING for i in types if types[i] is float},
        skipinitialspace=b'"' in layout.data,  # It is slow, and matters only before a quote.
        skip_blank_lines=False,
    )


def _regular(layout: _Layout, request: Request) -> tuple[bool, int]:
    """A quick proof that every line has the header's number of cells, and the number of lines.

    pandas does not check.
    """
    data, width = np.frombuffer(layout.data, np.uint8), len(layout.header)
    quoted, returns = b'"' in layout.data, b"\r" in layout.data
    line = layout.separator.encode() * (width - 1) + (b"\r\n" if returns else b"\n")
    marks = set(line + b'"' * quoted)
    pieces = []
    for piece in np.split(data, range(CACHED_BYTES, len(data), CACHED_BYTES)):
        marked = reduce(np.logical_or, (piece == mark for mark in marks))
        pieces.append(piece.take(np.flatnonzero(marked)).tobytes())
    if not layout.data.endswith(b"\n"):
        pieces.append(line[width - 1 :])
    skeleton = b"".join(pieces).replace(b'""', b"") if quoted else b"".join(pieces)
    lines = int(np.count_nonzero(np.frombuffer(skeleton, np.uint8) == line[-1]))
    request.check_rows(lines - 1)
    return skeleton == line * lines, lines


def _may_be_blank(frame: Any) -> bool:
    """Whether a row is blank in every column that was read."""
    blank = np.ones(len(frame), bool)
    for position in sorted(frame, key=lambda position: frame[position].dtype.kind != "f"):
        cells = frame[position][blank] if not blank.all() else frame[position]
        empty = cells.isna() if cells.dtype.kind == "f" else cells.str.strip() == ""
        blank[blank] = empty.to_numpy(bool)
        if not blank.any():
            return False
    return True


def _blank_rows(layout: _Layout, request: Request) -> Bools:
    """Stops at rows whose cells do not line up with the header."""
    width = max(i for i, name in enumerate(layout.header) if name) + 1
    most = len(layout.header)
    blank, ragged = [], []
    for line, cells in enumerate(layout.records(), layout.first_line + 1):
        blank.append(not (cells and cells[0].strip()) and not "".join(cells).strip())
        # Two stray quotes make one cell of all the rows between them.
        swallowed = any("\n" in c and c.count(layout.separator) >= max(most - 1, 2) for c in cells)
        if not blank[-1] and (len(cells) < width or "".join(cells[most:]).strip() or swallowed):
            ragged.append((line, len(cells)))
    if ragged:
        line, n_cells = ragged[0]
        raise InputError(
            f"{request.where} has {count(len(ragged), 'row')} out of line with its header of "
            f"{count(width, 'column')}; the first is row {line:,}, with {count(n_cells, 'cell')}. "
            "Remove stray quotes and any notes below the table, and quote values that hold "
            f"{layout.separator!r}."
        )
    return np.array(blank, bool)
