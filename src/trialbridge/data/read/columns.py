"""A column is either numbers or text. Work on text is done once for each distinct value."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trialbridge.core import Bools, Floats, Ints
from trialbridge.data.labels import fold, label

SINGLE_BITS = 25
"""Single precision keeps 24 bits and rounds, so it errs by at most one unit of the 25th."""


def shortened(values: Floats, bits: int) -> Floats:
    """Each value as a short decimal that is within one unit of its last bit, if there is one."""
    short, fewest = values.copy(), int((bits - 2) * np.log10(2))
    rows = np.flatnonzero((values != np.rint(values)) & (np.abs(values) > 1e-12))
    for digits in (fewest, fewest + 1):
        stored = values[rows]
        places = digits - 1 - np.floor(np.log10(np.abs(stored))).astype(int)
        scale = (10.0 ** np.arange(32)).take(places, mode="clip")
        decimal = np.rint(stored * scale) / scale
        near = np.abs(decimal - stored) <= np.ldexp(1.0, np.frexp(stored)[1] - bits)
        short[rows[near]] = decimal[near]
        rows = rows[~near]
    return short


def _are_single(values: Floats) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):  # A workbook keeps 15 digits of them.
        return not (np.abs(values.astype(np.float32) - values) > 1e-14 * np.abs(values)).any()


def as_meant(values: Floats, *, single: bool = False) -> Floats:
    """Shortened if all are in single precision, which they stay when a program widens them."""
    sample = values[:: len(values) // 100 + 1]
    if not single and not (_are_single(sample) and _are_single(values)):
        return values
    # A column usually has a fixed number of decimal places, which is far quicker to restore.
    for places in range(7):
        if not _differ(sample.round(places), sample) and not _differ(
            short := values.round(places), values
        ):
            return short
    return shortened(values, SINGLE_BITS)


def _differ(decimals: Floats, singles: Floats) -> bool:
    first, second = decimals.astype(np.float32), singles.astype(np.float32)
    return bool(((first < second) | (first > second)).any())


def margin(end: float) -> float:
    """How far a value may miss a number in the plan, and still be that number.

    A unit factor rounds. So does single precision once it is exported as text, as 5.6999998, but
    it holds whole numbers exactly.
    """
    return abs(end) * (2.0**-23 if end % 1 and abs(end) < 1e5 else 1e-12)


_DECIMAL = re.compile(r"(-?\d+)([.,])(\d*[1-9])0*")


@dataclass(frozen=True)
class Notation:
    """How numbers are written in a table's text."""

    decimal: str | None = "."
    """The usual decimal mark, or None if nothing shows which it is."""
    declared: bool = False


@dataclass(frozen=True)
class Text:
    codes: Ints
    """Each row's position in `names`, or -1 if it is blank."""
    names: Sequence[str]
    notation: Notation = Notation()
    stored: Mapping[str, str] = field(default_factory=dict)
    """For a value label of SPSS, Stata or R: the code behind it."""
    shared: Mapping[str, str] = field(default_factory=dict)
    """For a code that goes by itself, because another has the same label: that label."""
    categorical: bool = False
    """Whether its type says that it is categories, as an R factor's does."""

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Ints | Bools | slice) -> "Text":
        return replace(self, codes=self.codes[rows])

    @cached_property
    def counts(self) -> dict[str, int]:
        """The names that occur."""
        sizes = np.bincount(np.add(self.codes, 1, dtype=np.intp), minlength=len(self.names) + 1)
        return {name: n for name, n in zip(self.names, sizes[1:].tolist(), strict=True) if n}

    def spread(self, values: Iterable[Any], blank: Any, dtype: Any) -> NDArray[Any]:
        """A value for each row, from one for each name."""
        return np.array([*values, blank], dtype).take(self.codes)

    def renamed(self, names: Iterable[str]) -> "Text":
        """Equal new names merge, and an empty one is blank."""
        positions = {"": -1}
        codes = [positions.setdefault(name, len(positions) - 1) for name in names]
        if codes == list(range(len(self.names))):
            return replace(self, names=list(positions)[1:])
        small = np.min_scalar_type(-len(positions))
        return replace(self, codes=self.spread(codes, -1, small), names=list(positions)[1:])

    def among(self, values: Iterable[str]) -> Bools:
        chosen = np.zeros(len(self.names) + 1, bool)
        chosen[[i for value in values for i in self._by_key.get(fold(value), ())]] = True
        return chosen.take(self.codes)

    def count(self, value: str) -> int:
        """The number of rows that `among` finds for it."""
        return sum(self.counts.get(self.names[i], 0) for i in self._by_key.get(fold(value), ()))

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for i, name in enumerate(self.names):
            for key in self.keys(name):
                positions.setdefault(key, []).append(i)
        return positions

    def keys(self, name: str) -> list[str]:
        """What a plan may call this value: its name or else its code, label or number.

        Those count only where no other value goes by them.
        """
        other = self.stored.get(name) or self.shared.get(name) or self._number(name)
        return [fold(name), *([fold(other)] if other and fold(other) not in self._folded else [])]

    @cached_property
    def _folded(self) -> set[str]:
        return set(map(fold, self.names))

    def _number(self, name: str) -> str | None:
        """`5.70` and `5,7` as a plan writes them. `1,500` may be over a thousand."""
        if not (parts := _DECIMAL.fullmatch(name)):
            return None
        thousands = parts[2] != self.notation.decimal and name[-4:-3] == parts[2]
        return None if thousands else f"{parts[1]}.{parts[3]}"


Column: TypeAlias = Floats | Text


def column_from(
    values: Any, notation: Notation, *, as_labels: bool = False, typed: bool = True
) -> Column:
    """From a series, an array or a list of cells. Unless `typed`, a reader chose its dtype."""
    series = pd.Series(values, dtype=object if isinstance(values, list) else None, copy=False)
    if categorical := isinstance(series.dtype, pd.CategoricalDtype):
        codes, distinct = series.cat.codes.to_numpy(), series.cat.categories
    elif series.dtype.kind in "fiub" and not as_labels:
        numbers = series.to_numpy(float, na_value=np.nan)
        if not typed or series.dtype.kind != "f":
            return numbers
        return as_meant(numbers, single=series.dtype == np.float32)
    else:
        codes, distinct = pd.factorize(series)
        codes = codes.astype(np.min_scalar_type(-len(distinct) - 1))  # Far quicker to sort.
    if distinct.dtype.kind == "f":
        distinct = as_meant(distinct.to_numpy(float))
    # A cell that holds a true number must read back as itself among cells that hold text.
    mark = notation.decimal or "."
    names = [
        label(value).replace(".", mark) if isinstance(value, float) else label(value)
        for value in distinct.tolist()
    ]
    text = Text(codes, names, notation, categorical=categorical and typed)
    return text.renamed("" if name == "." else name for name in names)


def as_text(column: Column) -> Text:
    text = column if isinstance(column, Text) else column_from(column, Notation(), as_labels=True)
    assert isinstance(text, Text)
    return text


def with_value_labels(column: Column, value_labels: Iterable[tuple[Any, Any]]) -> Column:
    """From pairs of a code and its label. A number stays one if none of its values has a label."""
    named = {
        label(code): label(name) for code, name in value_labels if label(name) not in ("", ".")
    }
    if not named:
        return column
    text = as_text(column)
    if text.notation.decimal == ",":  # Codes are written with points.
        text = replace(text.renamed(text._number(n) or n for n in text.names), notation=Notation())
    if not named.keys() & text.counts.keys():
        return column
    worded = {code: name for code, name in named.items() if fold(name) != fold(code)}
    if not worded:  # A factor of numbers, as other programs export it.
        return replace(text, categorical=text.counts.keys() <= named.keys())
    # Codes stay apart, so a label names one only if nothing else goes by that label.
    uses = Counter(fold(worded.get(code, code)) for code in {*named, *text.names})
    own = {code: name for code, name in worded.items() if uses[fold(name)] == 1}
    if set(map(fold, own.values())).intersection(map(fold, worded.keys() - own.keys())):
        own = {}
    return replace(
        text.renamed(own.get(code, code) for code in text.names),
        stored={name: code for code, name in own.items()},
        shared={code: name for code, name in worded.items() if code not in own},
    )


def gather(column: Column, rows: Ints) -> Column:
    """The rows at these positions; -1 gives a blank."""
    if isinstance(column, Text):
        return replace(column, codes=np.append(column.codes, -1)[rows])
    return np.append(column, np.nan)[rows]
