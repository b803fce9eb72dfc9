"""Measuring and wrapping a figure's labels, in points."""

import hashlib
import math
import unicodedata
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL import ImageFont

from trialbridge.core import printable
from trialbridge.report.figures.style import LINE, SIZE

BOLD = 1.15
"""How much wider bold type is."""
LONGEST = 240
"""In characters. Only a label longer than this is shortened."""


def text_width(text: str) -> float:
    """In matplotlib's own font, which is wider than a reader's is likely to be."""
    return sum(map(_advance, text))


@cache
def _advance(character: str) -> float:
    if unicodedata.combining(character):
        return 0.0
    font = _measure()
    # The scripts that it lacks have square characters.
    return SIZE * (font.getlength(character) / font.size if has(font, character) else 1)


@cache
def _measure() -> ImageFont.FreeTypeFont:
    return typeface(in_matplotlib("DejaVuSans.ttf"), 2048)  # Its own units, so nothing is rounded.


def in_matplotlib(font: str) -> str:
    """Found without importing matplotlib, which is slow."""
    package: Any = find_spec("matplotlib")
    return str(Path(package.origin).parent / "mpl-data" / "fonts" / "ttf" / font)


def typeface(file: str, size: float) -> ImageFont.FreeTypeFont:
    """Pillow also looks for the file's name among the computer's fonts."""
    return ImageFont.truetype(file, size, layout_engine=ImageFont.Layout.BASIC)


def has(font: ImageFont.FreeTypeFont, character: str) -> bool:
    """What it lacks has the size of its sign for that."""
    return character.isascii() or font.getbbox(character) != font.getbbox("\uffff")


def wrap(label: object, room: float = math.inf, bold: bool = False) -> list[str]:
    """Lines that fit `room`. One that is shortened gains a digest, so that no two read alike."""
    text = printable(" ".join(str(label).split()))
    if len(text) > LONGEST:
        digest = hashlib.sha256(text.encode()).hexdigest()[:6]
        text = f"{text[: LONGEST // 2]}…{text[-LONGEST // 4 :]} [{digest}]"
    room = room / (BOLD if bold else 1) + 0.01
    lines, start, width = [], 0, 0.0
    for end, character in enumerate(text):
        width += _advance(character)
        if width > room and end > start and _advance(character):
            cut = _last_break(text, start, end)
            lines.append(text[start:cut].rstrip())
            start, width = cut, text_width(text[cut : end + 1])
    return [*lines, text[start:]]


def _last_break(text: str, start: int, end: int) -> int:
    """After a space, or else within a name such as `dose_mg`, or else anywhere."""
    if (space := text.rfind(" ", start + 1, end + 1)) > 0:
        return space + 1
    return max(text.rfind(mark, start + 1, end) for mark in "_-/=") + 1 or end


def widest(labels: Iterable[object], most: float = math.inf, bold: bool = False) -> float:
    width = max((text_width(wrap(label)[0]) for label in labels), default=0.0)
    return min(width * (BOLD if bold else 1), most)


def overflow(labels: Iterable[object], room: float, bold: bool = False) -> float:
    """The height that the longest of `labels` needs beyond its first line."""
    return LINE * max((len(wrap(label, room, bold)) - 1 for label in labels), default=0)
