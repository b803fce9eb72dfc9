"""One arm's counts, shares, means and SDs, from the cells that give them."""

from collections.abc import Sequence
from math import ceil, floor, nan, sqrt
from statistics import NormalDist
from typing import Literal, NamedTuple

from trialbridge.core import exact, figure, significant
from trialbridge.data.published.table import OUTCOME, Key, N, Row

Unit = Literal["share", "percent", "count"]
"""What a plain number means in a column of shares."""

LARGEST_ARM = 10**9
# Where each form has its count, its denominator and its percentage.
_PARTS: dict[str, tuple[int | None, int | None, int | None]] = {
    "percent": (None, None, 0),
    "pair": (0, None, 1),
    "count_percent": (0, None, 1),
    "percent_count": (1, None, 0),
    "fraction": (0, 1, None),
    "fraction_percent": (0, 1, 2),
    "percent_fraction": (1, 2, 0),
}
SHARE_FORMS = _PARTS.keys() - {"pair"}


class Moments(NamedTuple):
    mean: float = nan
    sd: float = nan
    median: float = nan
    lone_spread: tuple[str, Key] | None = None
    """Which of `sd` and `se` was given, and where, unless both were."""


def size(row: Row) -> int:
    (n,) = row.numbers(N, like="the number of patients")
    if n % 1 or not 1 <= n <= LARGEST_ARM:
        raise row.error(N, "but must be a whole number of patients, from 1 up.")
    return int(n)


def _parts(row: Row, key: Key, unit: Unit) -> tuple[float | None, float, float | None, float]:
    """A cell's count, denominator and percentage, which agree; and the last one's rounding."""
    form = row[key].form
    values = row.numbers(key, ["number", *_PARTS], "a count or a share, as in 304, 304/334 or 91%")
    places = _PARTS.get(form) or ((0, None, None) if unit == "count" else (None, None, 0))
    count, total, percent = (None if i is None else values[i] for i in places)
    total = size(row) if total is None else total
    factor = 100 if form == "number" and unit == "share" else 1
    percent = None if percent is None else factor * percent
    error = factor * row.rounding(key, places[2] or 0) + 1e-9
    if count is not None and (count % 1 or count < 0 or total % 1 or total < 1):
        raise row.error(
            key, "but a count must be a whole number, from 0 up. A percentage needs its %."
        )
    if count is not None and max(count, total) > min(total, size(row)):
        raise row.error(
            key, f"which is more than the arm's {figure(min(total, size(row)), 0)} patients."
        )
    if percent is not None and not 0 <= percent <= 100:
        raise row.error(key, "but a share lies from 0 to 1, and a percentage from 0 to 100.")
    # Twice the rounding, since some journals cut digits off.
    if count is not None and percent is not None and abs(100 * count / total - percent) > 2 * error:
        raise row.error(
            key,
            f"but {figure(count, 0)} of {figure(total, 0)} is {figure(100 * count / total, 1)}%. "
            "Correct it or n, or write the count over its own denominator.",
        )
    return count, total, percent, error


def events(row: Row) -> float:
    key, n = (OUTCOME, "events"), size(row)
    count, total, percent, error = _parts(row, key, "count")
    if total != n:
        raise row.error(key, f"but n is {n:,}. Make n the number of patients who have an outcome.")
    if count is not None:
        return count
    assert percent is not None
    least, most = (
        ceil(n * max(percent - error, 0) / 100),
        floor(n * min(percent + error, 100) / 100),
    )
    if least != most:
        raise row.error(key, f"which does not tell one count among {n:,} patients. Give the count.")
    return least


def total_events(row: Row) -> float:
    key = OUTCOME, "events"
    (events,) = row.numbers(key, like="the total number of events, and not of patients with any")
    if events % 1 or events < 0:
        raise row.error(key, "but a count must be a whole number, from 0 up, and not a rate.")
    return events


def level_counts(rows: Sequence[Row], keys: Sequence[Key]) -> list[list[float]]:
    """Each arm's patients at each level."""
    plain = [[row.numbers(key)[0] for key in keys if row[key].form == "number"] for row in rows]
    unit: Unit = "count"
    # Whole numbers that add up to 100 may be percentages, or counts that leave some patients out.
    if any(value % 1 for values in plain for value in values):
        unit = (
            "share" if all(len(own) == len(keys) and sum(own) < 2 for own in plain) else "percent"
        )
    return [_at_levels(row, keys, unit) for row in rows]


def _at_levels(row: Row, keys: Sequence[Key], unit: Unit) -> list[float]:
    """Rounded shares that tell no one count give fractions of patients."""
    n = size(row)
    for key in (key for key in keys if not row[key]):
        raise row.error(key, "but an arm needs every level. Write 0 if nobody had it.")
    counts, slack = [], []
    for key in keys:
        count, total, percent, error = _parts(row, key, unit)
        if total != n:
            raise row.error(key, f"but n is {n:,}. Make n the patients who have an outcome.")
        counts.append(n * (percent or 0) / 100 if count is None else count)
        # A bare 0 or 0.5 among shares of two digits has only lost its zeros.
        slack.append(n * min(error, 0.5) / 100 if count is None else 0)
    if abs(sum(counts) - n) > sum(slack) + 1e-9:
        raise row.error(
            N,
            f"but its levels add up to {significant(sum(counts), 6)} patients. Make n the "
            "patients who have an outcome, count each at one level only, and write percentages "
            "with %.",
        )
    whole = [round(count) for count in counts]
    if sum(whole) == n and max(slack) < 0.5:
        return list(whole)
    return [count * n / sum(counts) for count in counts]


def share(row: Row, key: Key, unit: Unit) -> float:
    if not row[key]:
        return nan
    count, total, percent, _ = _parts(row, key, unit)
    return (percent or 0) / 100 if count is None else count / total


def unit_of(rows: Sequence[Row], keys: Sequence[Key], percentages: bool) -> Unit:
    """What the plain numbers mean in one covariate's columns of shares.

    `percentages` is whether the table gives other shares so, beside which 0.8 may be 0.8%.
    """
    plain = [
        (row.numbers(key)[0], row, key) for row in rows for key in keys if row[key].form == "number"
    ]
    small = [(row, key) for value, row, key in plain if 0 < value <= 1]
    large = [(value, row, key) for value, row, key in plain if value > 1]
    way_out = "Write each percentage with %, or each count over its n, as in 67/100."
    if small and percentages and not large:
        raise small[0][0].error(small[0][1], f"a share or, as others are, a percentage. {way_out}")
    if not large:
        return "share"
    whole = not any(value % 1 for value, *_ in plain)
    complete = [row for row in rows if all(row[key].form == "number" for key in keys)]
    if len(keys) > 1 and complete:  # Levels add up to 100, or to n.
        sums = [(sum(row.numbers(key)[0] for key in keys), size(row)) for row in complete]
        if whole and all(total == n for total, n in sums):
            return "count"
        if all(abs(total - 100) <= len(keys) / 2 for total, _ in sums):
            return "percent"
    _, row, key = large[0]
    if all(value <= 100 for value, *_ in large):
        if any(value % 1 or value > size(own) for value, own, _ in large):
            if not small:
                return "percent"
            raise row.error(key, f"but other cells there are at most 1, as shares are. {way_out}")
    elif whole:
        return "count"
    raise row.error(key, f"which could be a count or a percentage. {way_out}")


def moments(row: Row, name: str) -> Moments:
    """A number's, in the analysis' units; NaN where the table is silent."""
    given: dict[str, tuple[float, Key]] = {}
    for key in (key for key in row.cells if key[0] == name and row[key]):
        for statistic, value in _statistics(row, key).items():
            if given.setdefault(statistic, (value, key))[0] != value:
                raise row.error(
                    key, f"but '{row.headers[given[statistic][1]]}' has another {statistic}."
                )
    mean, sd, se, median, q1, q3 = (
        given.get(statistic, (nan,))[0] for statistic in ("mean", "sd", "se", "median", "q1", "q3")
    )
    n = size(row)
    spreads = sorted(given.keys() & {"sd", "se"})
    for spread in spreads:
        if given[spread][0] < 0:
            raise row.error(given[spread][1], f"but an {spread.upper()} cannot be negative.")
    if "sd" not in given:
        sd = se * sqrt(n)
    elif abs(sd / sqrt(n) - se) > 0.2 * se + 0.05 * sd:
        raise row.error(
            given["se"][1],
            f"but an SD of {exact(sd)} in {n:,} patients gives {significant(sd / sqrt(n), 2)}.",
        )
    if q1 > median or median > q3 or q1 > q3:
        raise row.error(
            given.get("q1", given.get("q3", (0, N)))[1], "but q1, median and q3 must rise."
        )
    # Wan et al., BMC Med Res Methodol 2014;14:135.
    if "mean" not in given:
        mean = (q1 + median + q3) / 3
    if not spreads and n > 1:
        sd = (q3 - q1) / (2 * NormalDist().inv_cdf((0.75 * n - 0.125) / (n + 0.25)))
    factor = row.factors.get(name, 1.0)
    lone = (spreads[0], given[spreads[0]][1]) if len(spreads) == 1 else None
    return Moments(mean * factor, sd * abs(factor), median * factor, lone)


def _statistics(row: Row, key: Key) -> dict[str, float]:
    """What one cell says of a number."""
    name, column = key
    form, stem = row[key].form, f"{name}_" if name else ""
    if column in ("sd", "se", "q1", "q3"):
        return {column: row.numbers(key)[0]}
    if column.startswith("median") or (form == "quartiles" and not column):
        if form == "interval" and column == "median":
            raise row.error(
                key,
                "which could hold quartiles or a range. If they are quartiles, name the column "
                f"{stem}median_iqr. A range cannot be used.",
            )
        like = "a median, alone or with its quartiles, as in 45 (38 to 52)"
        values = row.numbers(key, ["number", "interval", "quartiles"], like)
        return dict(zip(("median", "q1", "q3"), values, strict=False))
    if column not in ("", "mean", "mean_sd", "mean_se"):
        return {}
    like = "a mean, alone or with its SD, as in 45.2 (13.9)"
    like += f". Medians with quartiles go in {stem}median_iqr" if name else ""
    values = row.numbers(key, ["number", "pair", "plus_minus", "mean_sd", "mean_se"], like)
    low, comma, high = row[key].numerals[-1].partition(",")
    whole = form == "pair" and comma and "," not in row[key].numerals[0] and low.isdigit()
    if whole and high.isdigit() and int(low) <= values[0] <= int(high):
        raise row.error(key, f"which could hold an SD or two limits. Give {stem}sd its own column.")
    spread = "se" if "mean_se" in (form, column) and form != "mean_sd" else "sd"
    return dict(zip(("mean", spread), values, strict=False))
