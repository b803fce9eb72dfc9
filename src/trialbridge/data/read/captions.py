"""A file's own label for a column, parted into words and a unit."""

import re
import unicodedata

from trialbridge.data import limits
from trialbridge.data.labels import fold, label
from trialbridge.data.wording import Wording

_SPELLINGS = {
    "y": "years? yrs?",
    "mo": "months? mos mths?",
    "wk": "weeks? wks",
    "d": "days?",
    "h": "hours? hrs?",
    "min": "minutes? mins",
    "s": "seconds? secs?",
    "kg": "kilo(gram(me)?)?s? kgs",
    "g": "gram(me)?s?",
    "lb": "pounds? lbs",
    "cm": "centimet(re|er)s?",
    "mm": "millimet(re|er)s?",
    "m": "met(re|er)s?",
    "in": "inch(es)?",
    "l": "lit(re|er)s?",
    "ug": "mcg",
    "u": "iu units?",
    "%": r"per\s?cent(age)? pct",
    "pts": "points?",
    "bpm": "beats/min",
    "": "cells",
}
_USUAL = {
    usual: re.compile(rf"(?<![a-z])({others.replace(' ', '|')})(?![a-z])")
    for usual, others in _SPELLINGS.items()
}
# One amount by two names.
_EQUAL = {"ng/ml": "ug/l", "pg/ml": "ng/l", "ug/ml": "mg/l", "gi/l": "109/l", "/mm3": "/ul"}
_FACTOR = (
    r"[x×]?[\d.]*([kdcmunpf]?(g|l|m|s|u|mol|eq|pa|cal|hz)|y|mo|wk|d|h|min|lb|oz|in|%|pts|bpm|mmhg"
    r"|cmh2o|°c|°f|gi|copies|mosm)[23]?|[x×]?10e?\d+"
)
_UNIT = re.compile(rf"/?({_FACTOR})(/({_FACTOR}))*")
_TRAILING = re.compile(r"(.*\S) ?[(\[]([^()\[\]]+)[)\]]")


def unit_key(unit: str) -> str:
    """What the spellings of one unit share: `kg/m^2` and `KG/M²`; `years` and `yr`."""
    key = unicodedata.normalize("NFKC", unit).casefold().replace("μ", "u").replace(" per ", "/")
    for usual, others in _USUAL.items():
        key = others.sub(usual, key)
    key = re.sub(r"[\s^*]|^[x×]|\.$", "", key)
    return _EQUAL.get(key, key)


def is_unit(text: str) -> bool:
    """Brackets also hold codes, ranges and times, as in `(M)`, `(0-10)` and `(24 h)`."""
    key = unit_key(text)
    counted = re.match(r"\d", key) and not re.match(r"10e?\d+/", key)
    return bool(_UNIT.fullmatch(key)) and not counted and not re.fullmatch(r"[A-KM-Z]\d?", text)


def from_caption(caption: object, unit: object = None) -> Wording:
    """`unit` is one that the file holds apart. What no plan could give is left out, never cut."""
    words, unit = _line(caption, limits.LABEL), _line(unit, limits.UNIT)
    parts = _TRAILING.fullmatch(words)
    if (
        parts
        and (own := _line(parts[2], limits.UNIT))
        and (is_unit(own) or fold(own) == fold(unit))
    ):
        words, unit = parts[1].strip(), unit or own
    return Wording(label=words or None, unit=unit or None)


def _line(text: object, longest: int) -> str:
    line = label(text) if isinstance(text, str) else ""
    return line if line.isprintable() and len(line) <= longest else ""
