"""The two ways in which an analysis can fail, and the words to say so."""

import os
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class InputError(ValueError):
    """The data or the options cannot be analysed. The message names the cause and the way out."""


class FitError(Exception):
    """One method cannot be fitted to one study. The analysis goes on, and says so in a note."""


def checked_path(path: str | os.PathLike[str]) -> Path:
    """No system allows NUL in a path, and Python's own complaint does not say which has it."""
    if "\0" in (text := os.fspath(path)):
        raise InputError(f"The path {text!r} holds a NUL character. Type it again without that.")
    return Path(path)


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices` to a misspelt `name`, or else lists them."""
    folded = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(name.casefold(), folded, n=1):
        return f"Did you mean '{folded[nearest[0]]}'?"
    return f"The choices are {listing(folded.values())}."


def series(parts: Iterable[str], most: int | None = None) -> str:
    """`a, b and c`, cut short after `most` parts."""
    shown = list(parts)
    if most is not None and len(shown) > most:
        shown = [*shown[:most], f"{len(shown) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def listing(names: Iterable[object], most: int = 12) -> str:
    """`'a', 'b' and 'c'`."""
    return series((f"'{name}'" for name in names), most) or "none"


def count(n: int, noun: str, plural: str | None = None) -> str:
    """`1 row`, `2,000 rows`."""
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"
