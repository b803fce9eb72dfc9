"""A draft's lines of TOML, in which the files' own text stays text."""

import re

from trialbridge.data.draft.profiles import Profile
from trialbridge.data.labels import fold


def question(line: str, words: str) -> str:
    return f"{line}  {comment(f'QUESTION: {words}'.rstrip())}"


def renamed(role: str, column: Profile) -> list[str]:
    return [] if fold(column.name) == role else [f"rename.{role} = {string(column.name)}"]


def key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else string(name)


def string(text: str) -> str:
    return '"' + _escaped(text, '"\\') + '"'


def comment(text: str) -> str:
    return "# " + _escaped(text)


def _escaped(text: str, also: str = "") -> str:
    return "".join(c if c.isprintable() and c not in also else _escape(c) for c in text)


def _escape(character: str) -> str:
    return "\\" + character if character in '"\\' else f"\\U{ord(character):08X}"
