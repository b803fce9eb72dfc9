"""Excel and OpenDocument workbooks, read as they look when they are opened."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from trialbridge.core import InputError, count, listing
from trialbridge.data import limits
from trialbridge.data.labels import label
from trialbridge.data.read.columns import Column, Notation, column_from
from trialbridge.data.read.sheet_markup import Markup, Position, ods_markup, xlsx_markup, xlsx_parts
from trialbridge.data.read.tables import InputTable, Request, build_table

Rows = list[list[Any]]


def read_file(path: Path, request: Request) -> InputTable:
    members = _members(path)
    limits.check_expansion(sum(members.values()), path)
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    sheet = _sheet(book, path, members, request)
    markup = _markup(book, sheet.name, path, members)
    # By default, an error such as #DIV/0! would read as an empty cell.
    rows: Rows = sheet.to_python(preserve_errors=True)
    top, left = origin = sheet.start or (0, 0)
    for first, last, error in markup.errors:
        for i, j in _within(first, last, origin, rows):
            rows[i][j] = error
    filled = [i for i, row in enumerate(rows) if float in map(type, row) or any(map(label, row))]
    above = _unmerge(rows, markup, origin, request)
    header = [label(cell) for cell in rows[above]]
    filled = [i for i in filled if i > above]
    rows = [rows[i] for i in filled]
    request.check_last_row(rows[-1] if rows else ())

    def column(position: int, as_labels: bool) -> Column:
        if unknown := [
            i for i, j in markup.uncalculated if j - left == position and i - top > above
        ]:
            raise InputError(
                f"{request.where}: column '{header[position]}' has "
                f"{count(len(unknown), 'formula')} with no stored value; the first is in row "
                f"{min(unknown) + 1:,}. Open the workbook, recalculate it and save it."
            )
        cells = [row[position] for row in rows]
        kinds = set(map(type, cells))
        if kinds <= {float, str} and not any(cell for cell in cells if type(cell) is str):
            numbers = [np.nan if type(cell) is str else cell for cell in cells]
            return column_from(np.array(numbers), request.notation, as_labels=as_labels)
        if kinds != {str}:
            cells = [getattr(cell, "value", cell) for cell in cells]
        # Where every number was typed as text, nothing shows what `1.234` means.
        shown = request.decimal or float in kinds
        return column_from(cells, request.notation if shown else Notation(None))

    if markup.uncalculated and not rows:
        column(markup.uncalculated[-1][1] - left, False)
    return build_table(request, header, [i - above - 1 for i in filled], column)


def _members(path: Path) -> dict[str, int]:
    """The size of each file in the archive, once expanded. An .xls file is no archive."""
    with path.open("rb") as file:
        if file.read(2) != b"PK" or not is_zipfile(file):
            return {}
        with ZipFile(file) as archive:
            return {one.filename: one.file_size for one in archive.infolist()}


def _sheet(
    book: CalamineWorkbook, path: Path, members: dict[str, int], request: Request
) -> CalamineSheet:
    """The one that is named, or else the visible one that holds the columns."""
    names = [
        one.name
        for one in book.sheets_metadata
        if one.typ == SheetTypeEnum.WorkSheet
        and (one.visible == SheetVisibleEnum.Visible or request.sheet is not None)
    ]
    sheets, headers, unread = {}, {}, {}
    for name in request.named_among(names, "sheet"):
        try:
            sheets[name] = book.get_sheet_by_name(name, load_merged_cells=False)
        except CalamineError as error:
            stray = "a cell lies far from the others. Delete it"
            unread[name] = stray if "Cell limit" in str(error) else label(error)
            continue
        if top := sheets[name].to_python(nrows=limits.TITLE_ROWS):
            headers[name] = [label(cell) for cell in top[_header_row(top, request)]]
    chosen = None
    if headers:
        chosen = request.choose(headers, {name: sheets[name].height for name in headers}, "sheet")
    for name, cause in unread.items():
        if chosen is None or _may_hold_the_table(
            name, chosen, headers[chosen], path, members, request
        ):
            other = "" if request.sheet else " If another sheet holds the table, name that one."
            raise InputError(f"Cannot read the sheet '{name}' of {path.name}: {cause}.{other}")
    if chosen is None:
        hidden = [name for name in book.sheet_names if name not in names]
        hint = f" To read a hidden sheet, of {listing(hidden)}, name it." if hidden else ""
        raise InputError(f"{request.where} is empty.{hint}")
    return sheets[chosen]


def _may_hold_the_table(
    unread: str,
    chosen: str,
    header: list[str],
    path: Path,
    members: dict[str, int],
    request: Request,
) -> bool:
    """A sheet that cannot be read is passed over, unless it may be the better one."""
    if request.names and not request.likeness(header)[0]:
        return True
    if "xl/workbook.xml" not in members:
        return False
    with ZipFile(path) as archive:
        parts = xlsx_parts(archive)
    return 2 * members[parts[unread]] > members[parts[chosen]]


def _markup(book: CalamineWorkbook, name: str, path: Path, members: dict[str, int]) -> Markup:
    markup, may_be_merged = Markup(), True
    if "content.xml" in members:
        with ZipFile(path) as archive:
            return ods_markup(archive, name)
    if "xl/workbook.xml" in members:
        with ZipFile(path) as archive:
            markup, may_be_merged = xlsx_markup(archive, name)
    if may_be_merged:
        markup.merged = book.get_sheet_by_name(name, load_merged_cells=True).merged_cell_ranges
    return markup


def _header_row(rows: Rows, request: Request) -> int:
    scores = [request.likeness([label(cell) for cell in row]) for row in rows[: limits.TITLE_ROWS]]
    return scores.index(max(scores))


def _unmerge(rows: Rows, markup: Markup, origin: Position, request: Request) -> int:
    """Give each merged cell its range's value, and return the header's row.

    Down to the header, a value is only carried down: a name across two columns names the first.
    """

    def spread(first: Position, last: Position) -> None:
        if first[0] >= origin[0] and first[1] >= origin[1]:
            for i, j in _within(first, last, origin, rows):
                rows[i][j] = rows[first[0] - origin[0]][first[1] - origin[1]]

    for first, last in markup.merged:
        spread(first, (last[0], first[1]))
    above = _header_row(rows, request)
    for first, last in markup.merged:
        if first[0] - origin[0] > above and last[1] > first[1]:
            spread(first, last)
    return above


def _within(first: Position, last: Position, origin: Position, rows: Rows) -> Iterator[Position]:
    """The places in `rows` of a range's cells."""
    top, left = origin
    for i in range(max(first[0] - top, 0), min(last[0] - top + 1, len(rows))):
        for j in range(max(first[1] - left, 0), min(last[1] - left + 1, len(rows[i]))):
            yield i, j
