"""Whether a number's values can be true: its declared range, missing-value codes, absurd values.

A value is judged by the tail that the others have, so that honest skew passes. Let d₁ ≥ d₂ ≥ … be
their distances from the median. The logs of d₁ … dₘ over dₘ₊₁ are about exponential, even for a
tail as heavy as Pareto's (Hill's estimator). If they sum to T, a value that lies a further S beyond
log d₁ has a chance of about (1 + S/T)⁻ᵐ.
"""

from collections.abc import Mapping
from itertools import pairwise, takewhile

import numpy as np

from trialbridge.core import (
    Bools,
    Floats,
    InputError,
    Note,
    count,
    exact,
    listing,
    note,
    series,
    significant,
)
from trialbridge.data.harmonise.keys import HarmonisedTable
from trialbridge.data.options import Variable
from trialbridge.data.read.columns import margin
from trialbridge.data.read.numerals import is_usual_code

TAIL = 30
"""The most values, m, from which a tail is judged."""
MOST_SUSPECTS = 5
"""Distinct values. More of them, far out together, are a second kind of patient or other units."""
TIMES_AS_FAR = 5
"""The least that an absurd value lies from the median, in distances of the farthest other."""
ALWAYS_TOO_FAR = 500
# The surprise, or minus the log of the chance, at which a value is refused.
ABSURD = 6.5
CODED = 10.0


def check_range(values: Floats, variable: Variable, part: HarmonisedTable, subject: str) -> None:
    """Stop at values outside a declared `min` and `max`. `subject` opens the message."""
    ends = ("below", "min", variable.min, -1), ("above", "max", variable.max, 1)
    for side, key, end, sign in ends:
        if end is not None and (beyond := sign * (values - end) > margin(end)).any():
            raise InputError(
                f"{subject} has {_rows(values[beyond])}, {side} its {key} of {exact(end)}"
                f"{in_studies(part, beyond)}. Correct them, list them under missing, or widen the "
                "range."
            )


def check_codes(
    values: Floats, name: str, variable: Variable, part: HarmonisedTable, column: str | None = None
) -> None:
    """Stop at values such as 99 or -9 that stand apart. They are `column`'s, if not `name`'s."""
    factor = part.factors.get(column or name, 1)
    ends = (1, "max", variable.max, np.fmax), (-1, "min", variable.min, np.fmin)
    for sign, key, end, extreme in ends:
        if end is None and is_usual_code(extreme.reduce(values) / factor):
            own = values if factor == 1 else np.round(values / factor, 9)
            if (coded := _coded(own, sign if factor > 0 else -sign)).any():
                raise InputError(
                    f"{part.subject(column or name)} has {_rows(own[coded])}, apart from its other "
                    f"values{in_studies(part, coded)}. If they stand for a missing value, list "
                    f"them under missing or empty those cells. If they are real, declare "
                    f"variables.{name}.{key}."
                )


def _coded(values: Floats, sign: int) -> Bools:
    """The rows whose values are codes, at the top or, with a `sign` of -1, at the bottom."""
    turned = sign * values
    distinct = np.unique(turned[~np.isnan(turned)])[::-1]
    run = len(list(takewhile(is_usual_code, sign * distinct[:-1])))
    for cut in range(run, 0, -1):
        if _stand_apart(turned, distinct[:cut], distinct[cut:], sign):
            return turned >= distinct[cut - 1]
    return np.zeros(len(values), bool)


def _stand_apart(values: Floats, codes: Floats, others: Floats, sign: int) -> bool:
    """`codes` and then `others` are the distinct `values`, falling, all multiplied by `sign`."""
    gap, spacings = codes[-1] - others[0], -np.diff(others)
    step = spacings.min(initial=1)
    code = sign * codes[0]
    if (code < 0) != (sign < 0) or gap < 2 * max(spacings[:1].sum(), step):
        return False
    if 0 < code < 10 and (code != 9 or (spacings != 1).any()):
        return False  # 7 days a week, or a dose of 8: of single digits, only a 9 after 1, 2, 3.
    rest, rows = values[values < codes[-1]], int(np.count_nonzero(values >= codes[-1]))
    only_negatives = others[0] <= 0 and (code == -1 or code <= -7)
    if len(rest) < 3 or (gap < np.ptp(others) / 4 and not only_negatives):
        return False
    centre = np.median(rest)
    beyond = rest[rest > centre] - centre
    distances = beyond if len(beyond) else centre - rest[rest < centre]
    surprise = _surprise(distances + step / 2, codes[-1] - centre, rows)
    if len(spacings) or gap > 90:
        # An honest value would also have had to fall on a code exactly.
        surprise += min(rows, 3) * min(np.log(gap / step), 7)
    if abs(code) > 9 and gap > 2 * np.ptp(others):
        surprise += 2
    if only_negatives:  # More so where the others heap at 0, as amounts do.
        surprise += 8 if np.mean(rest == 0) > 0.2 else 4
    return bool(surprise > CODED)


def code_note(columns: Mapping[str, Floats], name: str, variable: Variable) -> list[Note]:
    """A value such as 99 that is far out within one study, but too weak a sign to stop at."""
    suspects = []
    for who, values in columns.items():
        for end, extreme in ((variable.min, values.min), (variable.max, values.max)):
            if end is None and not -9 < (code := extreme()) < 99 and is_usual_code(code):
                rest = values[values != code]
                if len(rest) >= 5 and np.abs(rest - code).min() > max(np.ptp(rest), 2):
                    suspects.append(who)
    return [note("suspect_code", sources=suspects, column=name)] if suspects else []


def _surprise(distances: Floats, distance: float, rows: int = 1) -> float:
    """Minus the log of the chance that `rows` values lie so far beyond these positive distances."""
    m = min(TAIL, len(distances) // 2, max(len(distances) // 5, 10))
    if not m:
        return 0
    tail = np.sort(np.partition(distances, -m - 1)[-m - 1 :])
    # The added half keeps a tail of ties from seeming to have no width at all.
    total = np.log(tail[1:] / tail[0]).sum() + 0.5
    return float((m + 1) * np.log1p(rows * max(np.log(distance / tail[-1]), 0) / total))


def check_absurd(columns: Mapping[str, Floats], name: str, variable: Variable) -> None:
    """Stop at a few values far beyond all the others. `columns` has each source's, without gaps."""
    if not columns or None not in (variable.min, variable.max) or not _has_far_values(columns):
        return
    values = np.concatenate(list(columns.values()))
    centre = float(np.median(values))
    far = _absurd_distance(values, centre)
    places, others = [], []
    for who, own in columns.items():
        absurd = np.abs(own - centre) >= far
        absurd &= np.where(own > centre, variable.max is None, variable.min is None)
        others.append(own[~absurd])
        # A whole study out there is in other units, or has a covariate that describes the study.
        if absurd.any() and (len(own) < 3 or not absurd.all()):
            places.append(f"{_rows(own[absurd])} in {who}")
    if places:
        rest = np.concatenate(others)
        raise InputError(
            f"'{name}' has {series(places, 5)}, far from all its other values, which run from "
            f"{significant(rest.min(), 6)} to {significant(rest.max(), 6)}. Correct them or list "
            f"them under missing. If they are real, declare variables.{name}.min and "
            f"variables.{name}.max."
        )


def _has_far_values(columns: Mapping[str, Floats]) -> bool:
    """False where a sample already shows that no value can be absurd, as it nearly always does."""
    stride = sum(map(len, columns.values())) // 2000 + 1
    sample = np.concatenate([values[::stride] for values in columns.values()])
    low, high = min(v.min() for v in columns.values()), max(v.max() for v in columns.values())
    centre = np.median(sample)
    distances = np.unique(np.abs(sample - centre))
    if len(distances) > MOST_SUSPECTS + 1:
        inner = distances[-MOST_SUSPECTS - 1]
    else:
        inner = np.quantile(np.abs(sample - centre), 0.9)
    return bool(max(high - centre, centre - low) > max((TIMES_AS_FAR - 1) * inner, 0))


def _absurd_distance(values: Floats, centre: float) -> float:
    """The least distance from the centre that is absurd; infinite if none is."""
    # Leaving out the median itself keeps a heap of zeros from narrowing the tail.
    distances = np.abs(values[values != centre] - centre)
    half_step = 0.5 if (values == np.rint(values)).all() else 0
    for inner, outer in pairwise(np.unique(distances)[-MOST_SUSPECTS - 1 :]):
        if outer > TIMES_AS_FAR * (inner + half_step):
            rest = distances[distances < outer] + half_step
            few = len(distances) - len(rest) <= max(2, len(values) // 50)
            certain = len(rest) >= 8 and outer > ALWAYS_TOO_FAR * (inner + half_step)
            if few and (certain or _surprise(rest, outer) > ABSURD):
                return float(outer)
    return np.inf


def _rows(values: Floats) -> str:
    shown = listing((f"{exact(value)}" for value in np.unique(values)), 4)
    return f"{shown} ({count(len(values), 'row')})"


def in_studies(part: HarmonisedTable, rows: Bools) -> str:
    studies = [who for who in part.by_study(np.where(rows, 0, np.nan)) if who != part.where]
    return f", in {series(studies, 5)}" if studies else ""
