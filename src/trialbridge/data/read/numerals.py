"""Numbers written as text. Whatever could be read in two ways is refused."""

import re
from collections.abc import Collection, Iterable
from itertools import pairwise

import numpy as np

from trialbridge.core import Bools, Floats, InputError, count, listing
from trialbridge.data.read.columns import Column, Text

MISSING = ("", ".", "NA", "N/A", "#N/A", "NaN", "NULL")
_MISSING = {word.casefold() for word in MISSING}
_SAS_MISSING = re.compile(r"\.[A-Za-z_]")
_LOGICAL = {"true": 1.0, "false": 0.0}
_OTHER = {".": ",", ",": "."}
_GROUPS = " '’"
_NUMBER = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{other}{_GROUPS}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][+-]?\d+)?"
    )
    for mark, other in _OTHER.items()
}
_PLAIN = {mark: str.maketrans(mark, ".", other + _GROUPS) for mark, other in _OTHER.items()}
# Numbers that codebooks use for refused, unknown and the like.
_CODE = re.compile(r"-?(7{2,}|8{2,}|9+[6-9]|9+\.9+)|-[1-9]|[7-9]")
_NO_ANSWER = re.compile(
    r"missing|refus|declined|unknown|skipped|no (answer|response|data)|\b(n/?a|dk|inap)\b"
    r"|n.?t (know|sure|appl|avail|asked|ascert|assess|answer|done|record|report|measur|seen|state)",
    re.IGNORECASE,
)


def is_usual_code(value: float) -> bool:
    """Whether it often stands for a missing value, as 99 and -9 do."""
    return bool(_CODE.fullmatch(f"{value:.12g}"))


def means_missing(name: str) -> bool:
    """Among numbers, that is. Among labels, `NA` may be North America."""
    return name.casefold() in _MISSING or bool(_SAS_MISSING.fullmatch(name))


def read_number(name: str, mark: str = ".") -> float | None:
    name = name.replace("−", "-")
    if _NUMBER[mark].fullmatch(name):
        return float(name.translate(_PLAIN[mark]))
    return _LOGICAL.get(name.casefold())


def is_number(name: str) -> bool:
    return read_number(name, ".") is not None or read_number(name, ",") is not None


def marks_shown(names: Iterable[str]) -> set[str]:
    """The decimal marks that some value proves: `1,5` proves a comma, and `1,234` nothing."""
    return {
        mark
        for name in names
        for mark, other in _OTHER.items()
        if (mark in name or other in name)
        and read_number(name, other) is None
        and read_number(name, mark) is not None
    }


def kind_of(column: Column) -> str:
    """`empty`, `numbers` or `text`: by its type or, without one, by at least half its values."""
    if not isinstance(column, Text):
        return "empty" if np.isnan(column).all() else "numbers"
    filled = {name: n for name, n in column.counts.items() if not means_missing(name)}
    if filled and column.categorical:
        return "text"
    if any(name in column.stored or name in column.shared for name in filled):
        return "numbers" if _is_scale(column, filled) else "text"
    numbers = sum(n for name, n in filled.items() if is_number(name))
    return "empty" if not filled else "numbers" if 2 * numbers >= sum(filled.values()) else "text"


def empty_cells(text: Text) -> Bools:
    """The blanks and, among numbers, words such as `NA`."""
    if kind_of(text) == "text":
        return text.codes < 0
    return text.spread(map(means_missing, text.names), True, bool)


def _is_scale(text: Text, names: Collection[str]) -> bool:
    """Whether value labels only mark points on a scale, such as its ends."""
    bare = [
        read_number(name) for name in names if name not in text.stored and name not in text.shared
    ]
    marked = [read_number(code) for code in (*text.stored.values(), *text.shared)]
    values, points = (sorted(v for v in some if v is not None) for some in (bare, marked))
    if not values or not points or len(values) < len(bare):
        return False
    apart = all(high - low > 1 for low, high in pairwise(points))
    return 2 * len(bare) >= len(names) or (
        apart and points[0] < values[0] <= values[-1] < points[-1]
    )


def _behind_labels(text: Text, names: Collection[str]) -> dict[str, float | None]:
    """The number behind each value label, or None where that is no measurement."""
    codes = {name: read_number(text.stored[name]) for name in names if name in text.stored}
    # Where labels such as `40 to 64` give the measurement, the codes merely count them.
    described = [name for name in codes if re.search(r"\d", name) and text.stored[name] not in name]
    if any(map(is_number, described)) or (described and len(codes) == len(names)):
        return {}
    values = [v for name in names if (v := codes.get(name, read_number(name))) is not None]
    ordinary = [value for value in values if not is_usual_code(value)] or values

    def no_answer(name: str, code: float | None) -> bool:
        if code is None or _NO_ANSWER.search(name):
            return True
        below = code < 0 <= min(ordinary) and len(codes) < len(names)
        return is_usual_code(code) and (below or code > 1.25 * max(ordinary) + 2)

    codes |= {name: read_number(name) for name in names if name in text.shared}
    return {n: None if no_answer(text.shared.get(n, n), v) else v for n, v in codes.items()}


def as_numbers(column: Column, subject: str, way_out: str = "") -> Floats:
    """`subject` opens the error's message, and `way_out` adds to its advice."""
    if not isinstance(column, Text):
        values = column
    else:
        filled = [name for name in column.counts if not means_missing(name)]
        mark = _decimal_mark(column, filled, subject)
        read = {name: read_number(name, mark) for name in filled}
        if column.stored or column.shared:
            read |= _behind_labels(column, filled)
        if words := [name for name, value in read.items() if value is None]:
            declared = f" with decimal = '{mark}'" if column.notation.declared else ""
            raise InputError(
                f"{subject} must hold numbers{declared}, but has {with_rows(column, words)}. "
                f"Correct them, recode them to numbers, or list them under missing.{way_out}"
            )
        values = column.spread((read.get(name, np.nan) for name in column.names), np.nan, float)
    # Squares of anything larger overflow.
    if infinite := int(np.count_nonzero((values > 1e100) | (values < -1e100))):
        raise InputError(
            f"{subject} is infinite, or too large to use, in {count(infinite, 'row')}. "
            "Correct them or leave them empty."
        )
    return values


def _decimal_mark(text: Text, names: list[str], subject: str) -> str:
    usual = text.notation.decimal
    if usual and text.notation.declared:
        return usual
    shown = marks_shown(names)
    advice = "Correct them, or declare the decimal mark: decimal = '.' or decimal = ','."
    if len(shown) == 2:
        points, commas = ([name for name in names if marks_shown([name]) == {m}] for m in ".,")
        raise InputError(
            f"{subject} mixes decimal points, as in '{points[0]}', with decimal commas in "
            f"{with_rows(text, commas)}. Correct them to use one mark."
        )
    mark = shown.pop() if shown else usual
    marked = [name for name in names if name.count(".") + name.count(",") and is_number(name)]
    grouped = [name for name in marked if mark is None or _OTHER[mark] in name]
    # `1,234` is a thousand and more only beside the likes of `1,234.5` or `1,234,567`.
    if grouped and not marks_shown(grouped):
        raise InputError(
            f"{subject} has {with_rows(text, grouped)}, where the mark could be a decimal mark or "
            f"could group thousands. {advice}"
        )
    return mark or "."


def with_rows(text: Text, names: Collection[str], most: int = 4) -> str:
    """`'a' and 'b' (3 rows)`."""
    return f"{listing(names, most)} ({count(sum(text.counts[name] for name in names), 'row')})"
