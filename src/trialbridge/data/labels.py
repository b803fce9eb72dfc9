"""Labels: the names of studies, arms, categories and columns, however they were typed."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

# A dose of `1,000` is not a dose of `1`.
_WHOLE = re.compile(r"(-?\d+)(?!,000$)[.,]0+")
_LOGICAL = {"true": "1", "false": "0"}


def label(value: object) -> str:
    """A cell as text: `1.0` reads `1`, and spaces are tidied."""
    if isinstance(value, float | np.floating):
        return str(value + 0).removesuffix(".0")
    return unicodedata.normalize("NFC", " ".join(str(value).split()))


def fold(text: str) -> str:
    """What the spellings of one label share: `Placebo` and `PLACEBO `; `1`, `1.0` and `TRUE`."""
    key = " ".join(unicodedata.normalize("NFKC", text).split()).casefold()
    if key.endswith(".") and key[-2:-1].isalpha():
        key = key[:-1]
    if whole := _WHOLE.fullmatch(key):
        return whole[1]
    return _LOGICAL.get(key, key)


def spellings(counts: Mapping[str, int], declared: Iterable[str] = ()) -> dict[str, str]:
    """For each folded label, its declared spelling or else its commonest."""
    rarest_first = sorted(counts, key=lambda name: (counts[name], name))
    return {fold(name): name for name in [*rarest_first, *declared]}


def repeated(names: Iterable[str]) -> list[str]:
    """The names that repeat an earlier one, in any spelling."""
    keys = [(fold(name), name) for name in names]
    first = {key: i for i, (key, _) in reversed(list(enumerate(keys)))}
    return [name for i, (key, name) in enumerate(keys) if first[key] != i]


def _as_label(value: Any) -> Any:
    return label(value) if isinstance(value, str | int | float | np.generic) else value


def _as_cell(value: Any) -> Any:
    return "" if value is None or value != value else _as_label(value)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("cannot be blank")
    if "\0" in text:
        raise ValueError("cannot hold the character NUL")
    return text


def as_list(value: Any) -> Any:
    """One value stands for a list of one; tuples, arrays and indexes for lists."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, tuple | range):
        return list(value)
    return value if isinstance(value, list | set | frozenset) else [value]


def _as_python(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


Name = Annotated[str, AfterValidator(_not_blank)]
Label = Annotated[Name, BeforeValidator(_as_label)]
"""Text, which may be typed as a number or a boolean."""
Labels = Annotated[list[Label], Field(min_length=1), BeforeValidator(as_list)]
Cells = Annotated[
    list[Annotated[str, BeforeValidator(_as_cell)]], Field(min_length=1), BeforeValidator(as_list)
]
"""Labels, among which `""` is an empty cell."""
Whole = Annotated[int, BeforeValidator(_as_python)]
Number = Annotated[float, BeforeValidator(_as_python)]
