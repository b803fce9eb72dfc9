"""What calamine does not tell of a sheet, from the XML of an .xlsx or .ods file.

Positions are (row, column) on the sheet, from 0.
"""

import io
import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field
from xml.etree import ElementTree
from zipfile import ZipFile

Position = tuple[int, int]

_FORMULA_CELL = re.compile(
    rb"<(?:\w+:)?c\b([^>]*)>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*<[^>]*>)\s*"
    rb"(?:<(?:\w+:)?v\b[^>/]*>([^<]*))?"
)
_REFERENCE = re.compile(rb"""\br=["']([A-Z]+)(\d+)""")
_TEXT_RESULT = re.compile(rb"""\bt=["'](?:str|inlineStr)["']""")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_ODS_ERROR = re.compile(r"#[A-Z/0]+[!?]?|Err:\d+")


@dataclass
class Markup:
    merged: list[tuple[Position, Position]] = field(default_factory=list)
    """The first and last cell of each merged range."""
    errors: list[tuple[Position, Position, str]] = field(default_factory=list)
    """The first and last cell of each range that shows one error."""
    uncalculated: list[Position] = field(default_factory=list)
    """Formulas whose result the file does not hold."""


def xlsx_parts(archive: ZipFile) -> dict[str, str]:
    """The file within the archive that holds each sheet."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): posixpath.join("/xl", link.get("Target", "")) for link in links}
    return {
        sheet.get("name", ""): posixpath.normpath(targets[link]).lstrip("/")
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        for key, link in sheet.items()
        if key.endswith("}id") and link in targets
    }


def xlsx_markup(archive: ZipFile, sheet: str) -> tuple[Markup, bool]:
    """Also whether the sheet has merged cells, whose ranges calamine can give."""
    xml, markup = archive.read(xlsx_parts(archive)[sheet]), Markup()
    has_merged = b"mergeCell" in xml
    if b"</f>" not in xml and b":f>" not in xml:
        return markup, has_merged
    zeros: dict[bytes, list[bytes]] = defaultdict(list)
    calculated = set()
    for cell in _FORMULA_CELL.finditer(xml):
        letters, row = at.groups() if (at := _REFERENCE.search(cell[1])) else (b"", b"")
        if not cell[2] and not _TEXT_RESULT.search(cell[1]) and row:
            markup.uncalculated.append(_position(letters, row))
        elif cell[2] == b"0" and row:
            zeros[letters].append(row)
        else:
            calculated.add(letters)
    # A library that cannot calculate may store 0 for every formula, and ask Excel to do so later.
    if re.search(rb"""fullCalcOnLoad=["'](1|true)""", archive.read("xl/workbook.xml")):
        for letters in zeros.keys() - calculated:
            markup.uncalculated += [_position(letters, row) for row in zeros[letters]]
    return markup, has_merged


def _position(letters: bytes, row: bytes) -> Position:
    column = sum((letter - 64) * 26**i for i, letter in enumerate(reversed(letters)))
    return int(row) - 1, column - 1


def ods_markup(archive: ZipFile, sheet: str) -> Markup:
    xml, markup = archive.read("content.xml"), Markup()
    if not any(sign in xml for sign in (b":formula=", b"-spanned=", b'type="error"')):
        return markup
    row, inside = 0, False
    for event, element in ElementTree.iterparse(io.BytesIO(xml), ("start", "end")):
        if element.tag == f"{_TABLE}table":
            inside = event == "start" and element.get(f"{_TABLE}name") == sheet
        elif element.tag == f"{_TABLE}table-row" and event == "end":
            if inside:
                height = _number(element, "rows-repeated")
                _add_ods_row(markup, element, row, height)
                row += height
            element.clear()
    return markup


def _add_ods_row(markup: Markup, cells: ElementTree.Element, row: int, height: int) -> None:
    column = 0
    for cell in cells:
        width = _number(cell, "columns-repeated")
        down, across = _number(cell, "rows-spanned"), _number(cell, "columns-spanned")
        if down * across > 1:
            markup.merged.append(((row, column), (row + down - 1, column + across - 1)))
        shown = "".join(text for line in cell.iterfind("{*}p") for text in line.itertext())
        formula = f"{_TABLE}formula" in cell.attrib
        if "error" in cell.attrib.values() or (formula and _ODS_ERROR.fullmatch(shown)):
            last = row + height - 1, column + width - 1
            markup.errors.append(((row, column), last, shown or "#ERROR"))
        # A result that is empty text has no type either, but has its paragraph.
        elif formula and f"{_OFFICE}value-type" not in cell.attrib and not len(cell):
            markup.uncalculated += [(row, column + i) for i in range(min(width, 2**14))]
        column += width


def _number(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))
