"""Measuring and wrapping a figure's labels, in points."""

import hashlib
import math
import unicodedata
from collections.abc import Iterable
from functools import cache

from matplotlib import font_manager

from trialbridge.core import printable

SIZE, LINE = 8.5, 10.5
"""The type's size, and the distance between a label's lines."""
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
    font = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    if not font.get_char_index(ord(character)):
        return SIZE  # The scripts that it lacks have square characters.
    font.set_size(SIZE, 72)
    return font.load_char(ord(character)).linearHoriAdvance / 2**16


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
