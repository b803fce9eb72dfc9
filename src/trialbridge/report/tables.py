"""Tables as CSV files that a spreadsheet opens safely."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from pydantic_core import to_json

from trialbridge.core import Floats

_FORMULA = re.compile(r"\s*[=+\-@].", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_NEEDS_QUOTES = re.compile(r'[",\n]')
_NOT_PLAIN = re.compile(r'[",\n\r=+\-@]')


def to_csv(frame: pd.DataFrame) -> str:
    """Numbers keep full precision. Text that a spreadsheet would run gains a leading apostrophe."""
    text = header(frame.columns) + lines(cells(column) for _, column in frame.items())
    return mark_for(text) + text


def mark_for(text: str) -> str:
    """Excel reads UTF-8 only after a byte-order mark, which R's `read.csv` may take for part of a
    name, so there is one only if the text needs it."""
    return "" if text.isascii() else "\ufeff"


def header(names: Iterable[Any]) -> str:
    return lines([_cell(name)] for name in names)


def lines(columns: Iterable[list[str]]) -> str:
    """From columns of `cells`. A lone empty cell is quoted, since readers skip blank lines."""
    rows = list(map(",".join, zip(*columns, strict=True)))
    return "\n".join([*(rows if all(rows) else (row or '""' for row in rows)), ""])


def cells(column: Any) -> list[str]:
    """An array's or a series' values, as the file has them."""
    if column.dtype == np.float64:
        return _numbers(np.asarray(column))
    if column.dtype == np.bool_:
        return ["True" if value else "False" for value in column.tolist()]
    if column.dtype.kind != "O":  # Dates, for one, are written as briefly as the column allows.
        column = pd.Series(column).astype("string")
    values: list[Any] = column.tolist()
    if set(map(type, values)) == {str} and not _NOT_PLAIN.search("".join(values)):
        return values
    return list(map(_cell, values))


def _numbers(values: Floats) -> list[str]:
    """Each one's `repr`. JSON has the same digits far sooner, but its own rules for exponents."""
    texts = to_json(values.tolist())[1:-1].decode().split(",")[: len(values)]
    sizes = np.abs(values)
    with_exponent = np.flatnonzero((sizes >= 1e16) | (sizes < 1e-4) & (sizes > 0))
    for place, value in zip(with_exponent.tolist(), values[with_exponent].tolist(), strict=True):
        texts[place] = repr(value)
    for place in np.flatnonzero(np.isnan(values)).tolist():
        texts[place] = ""
    return texts


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        text = "" if pd.isna(value) is True else str(value)
    else:
        # A carriage return alone would start a new row, with whatever follows it.
        text = re.sub("\r\n?", "\n", value) if "\r" in value else value
        if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
            text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
