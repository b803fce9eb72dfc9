"""Text and numbers, on their way to a page, a terminal or a file's name.

One rule writes every number. What the user gave is `exact`. An estimate has the places that its
uncertainty supports (`interval`), any other result a few `significant` digits, and a share is a
`percent`. Rounding never makes a limit read as no effect, or a share as none or all.
"""

import hashlib
import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any


def printable(text: str) -> str:
    """Control characters become visible, so that a label cannot command a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\xa0" else ascii(c)[1:-1] for c in text)


def decimals(sizes: Iterable[float], digits: int = 2) -> int:
    """Enough places to show a typical one of `sizes` to `digits` significant digits."""
    usable = sorted(abs(size) for size in sizes if 0 < abs(size) < math.inf)
    if not usable:
        return digits
    return min(max(digits - 1 - math.floor(math.log10(usable[(len(usable) - 1) // 2])), 0), 12)


def figure(value: float, places: int, unlike: Iterable[float] = ()) -> str:
    """To `places`, or up to three more if it would pass for one of `unlike`, which it is not."""
    if abs(value) > 1e300:
        return "∞" if value > 0 else "-∞"
    if abs(value) >= 1e9:
        return f"{value:.2g}"
    others = [other for other in unlike if other != value]
    for more in range(places, places + 4):
        if round(value, more) not in others:
            return f"{value:z,.{more}f}"
    return f"{value:.1g}" if round(value, places) == 0 else f"{value:,.{places + 3}f}"


def exact(value: float) -> str:
    """As it would be typed in a plan, less the noise of binary fractions."""
    return f"{value:z.12g}"


def significant(value: float, digits: int = 3, *, padded: bool = False) -> str:
    """Whole numbers keep all their digits. Exactly 0.25 is 0.250 only if `padded`, for a column."""
    if 0 < abs(value) < 1e-6:
        return f"{value:.{digits - 1}e}"
    most = decimals([value], digits)
    enough = (n for n in range(most) if math.isclose(round(value, n), value, rel_tol=1e-12))
    return figure(value, most if padded and value else next(enough, most))


def percent(share: float, places: int = 0) -> str:
    points, step = round(100 * share, 9), 10.0**-places
    if points > 0 and round(points, places) == 0:
        return f"<{figure(step, places)}%"
    if points < 100 and round(points, places) == 100:
        return f">{figure(100 - step, places)}%"
    return f"{figure(points, places)}%"


def formatted(value: Any, form: str) -> str:
    """As `format`, but `.1%`, `.3g`, `g` and `.2f` are written by the functions above."""
    if not (match := re.fullmatch(r",?(?:\.(\d+))?([%gf])", form)):
        return format(value, form)
    if match[1] is None:
        return percent(value) if match[2] == "%" else exact(value)
    rules: dict[str, Any] = {"%": percent, "g": significant, "f": figure}
    return rules[match[2]](value, int(match[1]))


def interval_decimals(limits: Iterable[Sequence[float]]) -> int:
    """For rows of (estimate, low, high): a typical interval's shorter half gets two digits."""
    return decimals(min(estimate - low, high - estimate) for estimate, low, high in limits)


def interval_figures(estimate: float, low: float, high: float, places: int) -> list[str]:
    """No limit reads as no effect, 0 or 1, unless it is. What may be a ratio keeps two digits."""
    if low > 0:
        values = estimate, low, high
        return [figure(v, max(places, min(decimals([v]), places + 3)), [0, 1]) for v in values]
    return [figure(estimate, places), figure(low, places, [0]), figure(high, places, [0])]


def interval(
    estimate: float, low: float, high: float, places: int | None = None, label: str = ""
) -> str:
    """`-0.35 (-0.52 to -0.18)`, with any `label` before the limits."""
    places = interval_decimals([(estimate, low, high)]) if places is None else places
    return "{1} ({0}{2} to {3})".format(label, *interval_figures(estimate, low, high, places))


def level_label(level: float) -> str:
    return f"{exact(100 * level)}%"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def file_stem(name: str) -> str:
    """Safe on every system. A name that had to change gains a digest, so that no two collide."""
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[:60].strip("._")
    return stem if stem == name else f"{stem}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def bullets(sentences: Iterable[str]) -> str:
    return "\n".join(wrapped(text, "- ") for text in sentences)


def wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text),
        96,
        initial_indent=indent,
        subsequent_indent=" " * len(indent),
        break_long_words=False,
        break_on_hyphens=False,
    )
