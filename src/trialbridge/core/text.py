"""Text and numbers, on their way to a terminal or a file's name."""

import hashlib
import math
import re
import textwrap
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Control characters become visible, so that a label cannot command a terminal."""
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
    return f"{100 * level:g}%"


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
