"""R's .rds and .RData files. rdata parses them, and only the columns in use are converted."""

import bz2
import codecs
import gzip
import lzma
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rdata.parser import DEFAULT_ALTREP_MAP, CharFlags, RObjectType, parse_data

from trialbridge.core import InputError
from trialbridge.data import limits
from trialbridge.data.labels import label
from trialbridge.data.read.captions import from_caption
from trialbridge.data.read.columns import Column, column_from, with_value_labels
from trialbridge.data.read.tables import InputTable, Request, build_table
from trialbridge.data.wording import Wording

COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
CAPTION = "label", "units"
"""The attributes that haven and Hmisc give a column."""
INTEGER64_NA = np.iinfo(np.int64).min


@dataclass(frozen=True)
class _NumbersAsText:
    """R saves `as.character(x)` as x."""

    numbers: Any


def _sequence(kind: RObjectType, state: Any) -> tuple[Any, range]:
    """R saves `1:n` as three numbers. It stays a range until it is used, since n may be vast."""
    n, start, step = map(int, state.value)
    return replace(state.info, type=kind), range(start, start + n * step, step)


def _as_character(state: Any) -> tuple[Any, _NumbersAsText]:
    info = replace(state.info, type=RObjectType.STR, object=False, attributes=False, tag=False)
    return info, _NumbersAsText(state.value[0])


# rdata's own cut a falling sequence short, and write a missing number as the word nan.
COMPACT_FORMS = {
    **DEFAULT_ALTREP_MAP,
    b"compact_intseq": partial(_sequence, RObjectType.INT),
    b"compact_realseq": partial(_sequence, RObjectType.REAL),
    b"deferred_string": _as_character,
}


def read_file(path: Path, request: Request) -> InputTable:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of the file's ending.
        parsed = parse_data(_expanded(path), altrep_constructor_dict=COMPACT_FORMS)
    vectors = _Vectors(request, parsed.extra.encoding)
    several = parsed.object.info.type is RObjectType.LIST
    objects = dict(_pairs(parsed.object)) if several else {path.stem: parsed.object}
    frames = {name: one for name, one in objects.items() if "data.frame" in vectors.classes(one)}
    if not frames:
        raise InputError(f"{path.name} must hold {'a' if several else 'one'} data frame.")
    headers = {
        name: [label(column) for column in vectors.attribute(frames[name], "names")]
        for name in request.named_among(frames, "data frame")
    }
    sizes = {name: _rows(frames[name]) for name in headers}
    name = request.choose(headers, sizes, "data frame")

    def column(position: int, as_labels: bool) -> Column:
        return vectors.column(frames[name].value[position], sizes[name], as_labels)

    def caption(position: int, request: Request) -> Wording:
        own, node = replace(vectors, request=request), frames[name].value[position]
        return from_caption(*(next(iter(own.attribute(node, key)), None) for key in CAPTION))

    return build_table(request, headers[name], range(sizes[name]), column, caption=caption)


def _expanded(path: Path) -> bytes:
    with path.open("rb") as file:
        start = file.read(5)
    opener = next((f for magic, f in COMPRESSIONS.items() if start.startswith(magic)), open)
    most = limits.most_expanded(path)
    with opener(path, "rb") as file:
        # Seeking expands without keeping, so a refusal takes no memory.
        if opener is not open:
            limits.check_expansion(file.seek(most + 1), path)
            file.seek(0)
        data: bytes = file.read()
    if data.startswith(tuple(COMPRESSIONS)):
        raise InputError(f"{path.name} is compressed twice. Unpack it, or save it again from R.")
    return data


def _pairs(node: Any) -> Iterator[tuple[str, Any]]:
    """The names and values of a pairlist, which holds attributes or the objects of an .RData."""
    while node is not None and node.info.type is RObjectType.LIST:
        symbol = node.tag.referenced_object or node.tag
        value, node = node.value
        yield symbol.value.value.decode(errors="replace"), value


def _rows(frame: Any) -> int:
    names = dict(_pairs(frame.attributes))["row.names"].value
    if isinstance(names, np.ma.MaskedArray):  # NA and then the count stand for 1 to n.
        return abs(int(names[1]))
    return len(names.numbers.value if isinstance(names, _NumbersAsText) else names)


@dataclass(frozen=True)
class _Vectors:
    request: Request
    native: str | None
    """The character set of the session that saved the file, if it says."""

    def classes(self, node: Any) -> list[Any]:
        return list(self.attribute(node, "class"))

    def attribute(self, node: Any, name: str) -> Any:
        held = dict(_pairs(node.attributes)).get(name)
        return () if held is None else self.values(held)

    def values(self, node: Any) -> Any:
        """A vector as pandas holds it, without its attributes."""
        values = node.value
        if isinstance(values, _NumbersAsText):
            numbers = self.values(values.numbers)
            return pd.Series([None if pd.isna(v) else f"{v:.15g}" for v in numbers], dtype=object)
        if isinstance(values, range):
            self.request.check_rows(len(values))
            return pd.Series(values)
        if node.info.type is RObjectType.STR:
            return self._texts(values)
        if node.info.type not in (RObjectType.LGL, RObjectType.INT, RObjectType.REAL):
            raise TypeError
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(float), np.nan)
        elif values.dtype.kind == "f":  # R's NA is a signalling NaN, on which numpy warns.
            values = np.where(np.isnan(values), np.nan, values)
        return pd.Series(values)

    def _texts(self, cells: list[Any]) -> Any:
        places: dict[tuple[bytes | None, int], int] = {}
        marks = int(CharFlags.UTF8 | CharFlags.LATIN1)
        codes = [places.setdefault((c.value, c.info.gp & marks), len(places)) for c in cells]
        # R reads text that it has marked as Latin-1 in cp1252.
        marked = [
            raw.decode("utf-8" if mark & CharFlags.UTF8 else "cp1252", "replace")
            if mark and raw
            else raw
            for raw, mark in places
        ]
        return pd.Series(self.request.decode_each(marked, self._stated()), dtype=object).take(codes)

    def _stated(self) -> str | None:
        """A session in ASCII or UTF-8 keeps whatever bytes it was given, so it vouches for none."""
        try:
            name = codecs.lookup(self.native or "ascii").name
        except LookupError:
            return None
        return None if name in ("ascii", "utf-8") else name

    def column(self, node: Any, rows: int, as_labels: bool) -> Column:
        classes, values = self.classes(node), self.values(node)
        if len(values) != rows:  # A matrix.
            raise TypeError
        if "integer64" in classes:
            whole = node.value.view(np.int64)
            values = pd.arrays.IntegerArray(whole, whole == INTEGER64_NA)
        elif "factor" in classes:
            # A level may be NA, after `addNA`.
            places, levels = pd.factorize(self.attribute(node, "levels"))
            codes = np.append(-1, places).take(values.fillna(0).to_numpy(int))
            values = pd.Categorical.from_codes(codes, levels)
        elif "haven_labelled" in classes:
            return self._labelled(node, values, as_labels)
        return column_from(values, self.request.notation, as_labels=as_labels)

    def _labelled(self, node: Any, values: Any, as_labels: bool) -> Column:
        """A column from haven, with its value labels and SPSS's missing codes."""
        gone = values.isin(self.attribute(node, "na_values"))
        if len(ends := self.attribute(node, "na_range")):
            gone |= values.between(*ends)
        column = column_from(values.mask(gone), self.request.notation, as_labels=as_labels)
        codes = dict(_pairs(node.attributes)).get("labels")
        if codes is None:
            return column
        named = zip(self.values(codes), self.attribute(codes, "names"), strict=True)
        return with_value_labels(column, named)
