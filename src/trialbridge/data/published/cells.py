"""A cell as journals print it: `45.2 (13.9)`, `304/334`, `67%`, `1.8 (1.2 to 2.7)`, `NR`."""

import re
import unicodedata
from dataclasses import dataclass

from trialbridge.data.read.numerals import is_number, means_missing

_NUMBER = r"([-+]?(?:\d[\d.,'’]*\d|\d|[.,]\d+)(?:e[-+]?\d+)?)"
_TO = r" ?(?:-|to|,|;) ?"
# In order, so that `45,2 (13,9)` has two numbers and not three.
_FORMS = [
    ("number", "#"),
    ("percent", "#%"),
    ("pair", r"#\(#\)"),
    ("mean_sd", r"#\(sd[ =:]*#\)"),
    ("mean_se", r"#\(sem?[ =:]*#\)"),
    ("plus_minus", "#±#"),
    ("plus_minus", r"#\(±#\)"),
    ("fraction", "#/#"),
    ("fraction_percent", r"#/#\(#%?\)"),
    ("count_percent", r"#\(#%\)"),
    ("percent_count", r"#%\(#\)"),
    ("percent_fraction", r"#%\(#/#\)"),
    ("interval", rf"#\(#{_TO}#\)"),
    ("quartiles", rf"#\(iqr[ ,=:]*#{_TO}#\)"),
    ("limits", rf"#\(95%ci[ ,=:]*#{_TO}#\)"),
]
_PATTERNS = [(form, re.compile(pattern.replace("#", _NUMBER))) for form, pattern in _FORMS]
_TYPOGRAPHY = str.maketrans("−–—‐‑·[]", "-----.()")
_NOT_REPORTED = re.compile(r"-+|n\.?/?[ra]\.?|not (reported|available|stated|given)")
_REFERENCE = re.compile(r"([01]([.,]0+)?)?\(?ref(\.|erence|erent)?\)?")
LONGEST = 80


@dataclass(frozen=True)
class Cell:
    text: str
    form: str
    """One of `_FORMS`; or `empty`, `reference` or `unknown`."""
    numerals: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.form != "empty"


EMPTY = Cell("", "empty")


def parse(text: str) -> Cell:
    if len(text) > LONGEST:
        return Cell(text[:LONGEST] + "…", "unknown")
    # NFKC would make a digit of a footnote's superscript.
    plain = "".join(c if c in "⁰¹²³⁴⁵⁶⁷⁸⁹" else unicodedata.normalize("NFKC", c) for c in text)
    plain = re.sub(r"\+/?-", "±", plain.translate(_TYPOGRAPHY).casefold())
    plain = re.sub(r" ?([()%±/]) ?", r"\1", plain)
    if means_missing(plain) or _NOT_REPORTED.fullmatch(plain):
        return Cell(text, "empty")
    if _REFERENCE.fullmatch(plain):
        return Cell(text, "reference")
    if is_number(plain):
        return Cell(text, "number", (plain,))
    for form, pattern in _PATTERNS:
        if (match := pattern.fullmatch(plain)) and all(map(is_number, match.groups())):
            return Cell(text, form, match.groups())
    return Cell(text, "unknown")


def rounding(numeral: str, mark: str) -> float:
    """How far a printed number may be from the true one."""
    digits, _, power = numeral.partition("e")
    return 0.5 * 10.0 ** (min(int(power or 0), 100) - len(digits.partition(mark)[2]))
