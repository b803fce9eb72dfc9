"""Frames as CSV files that a spreadsheet opens safely."""

import re
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@].", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def to_csv(frame: pd.DataFrame) -> str:
    """Numbers keep full precision. Text that a spreadsheet would run gains a leading apostrophe.

    Excel reads UTF-8 only after a byte-order mark, which R's `read.csv` may take for part of a
    name, so there is one only if the text needs it.
    """
    safe = frame.rename(columns=_as_text)
    for place, (_, column) in enumerate(safe.items()):  # Two columns may share a name.
        if column.dtype.kind == "O" and any(_as_text(v) is not v for v in column.unique()):
            safe.isetitem(place, pd.Series(map(_as_text, column), index=column.index, dtype=object))
    text: str = safe.to_csv(index=False, lineterminator="\n")
    return text if text.isascii() else "\ufeff" + text


def _as_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if "\r" in value:  # The writer would not quote it, and the rest would start a new row.
        value = re.sub("\r\n?", "\n", value)
    return "'" + value if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
