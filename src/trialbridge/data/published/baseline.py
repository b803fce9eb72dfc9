"""Published arms' covariates, on the encoding of the studies that have rows."""

import re
from collections.abc import Collection, Sequence
from math import isnan, sqrt

import numpy as np

from trialbridge.core import Floats, InputError, exact, listing, significant
from trialbridge.data.harmonise.targets import level_shares
from trialbridge.data.labels import fold
from trialbridge.data.options import Variable
from trialbridge.data.published import statistics
from trialbridge.data.published.statistics import SHARE_FORMS, Moments, Unit
from trialbridge.data.published.table import Key, PrintedTable, Row
from trialbridge.data.studies import Covariate

_STATED: dict[str, Unit] = {"percent": "percent", "n": "count", "n_percent": "count"}
_PERCENT = re.compile(r"[ ,]*\(%\)$|, ?%$")


def levels_named(name: str, tables: Sequence[PrintedTable]) -> list[str]:
    levels = [_level(key) for table in tables for key in table.keys if key[0] == name]
    return list({fold(level): level for level in levels if level is not None}.values())


def _level(key: Key) -> str | None:
    return _PERCENT.sub("", key[1][1:]) if key[1].startswith("=") else None


def _plain(rows: Sequence[Row], keys: Sequence[Key]) -> list[float]:
    return [row.numbers(key)[0] for row in rows for key in keys if row[key].form == "number"]


def has_bare_percentages(table: PrintedTable, shares: Collection[str]) -> bool:
    """Whether some column of these covariates has the likes of 66.8, with no % to say so."""
    keys = [
        key
        for key in table.keys
        if key[0] in shares and (not key[1] or (_level(key) and not _PERCENT.search(key[1])))
    ]
    return any(value > 1 and value % 1 for value in _plain(table.rows, keys))


def summaries(
    table: PrintedTable,
    covariate: Covariate,
    variable: Variable,
    indicator: bool | None,
    percentages: bool,
) -> Floats:
    """Means, SDs and medians, each by arm and term.

    `indicator` is whether patients' rows have only 0 and 1 there, or None without any rows.
    `percentages` is from `has_bare_percentages`.
    """
    name, rows = covariate.name, table.rows
    keys = [key for key in table.keys if key[0] == name and any(row[key] for row in rows)]
    if not keys:
        return np.full((3, len(rows), len(covariate.terms)), np.nan)
    subject = f"{table.where}: '{name}'"
    if covariate.knots is not None:
        raise InputError(f"{subject} cannot give the means of a spline's terms. Remove its knots.")
    if covariate.levels is None and not _are_shares(rows, keys, indicator):
        values = [_checked(row, keys, variable)[:3] for row in rows]
        return np.array(values).T[:, :, None]
    if name in rows[0].factors:
        raise InputError(f"{subject} is given as shares, so multiply cannot act on it.")
    levels = covariate.levels or ["0", "1"]
    if any(key[1].startswith("mean") for key in keys):  # A share's SD follows from it.
        keys = [key for key in keys if key[1] not in ("sd", "se")]
    named = {key: _level(key) or "1" for key in keys}
    for key in (key for key in keys if _level(key) is None):
        if set(map(fold, levels)) != {"0", "1"} or key[1] not in ("", "mean", *_STATED):
            raise InputError(
                f"{subject} has the levels {listing(levels, 6)}, so it needs a share for each, in "
                f"columns such as '{name}={levels[-1]}', and not '{table.keys[key]}'."
            )
    stated = {k: "percent" if _PERCENT.search(k[1]) else _STATED.get(k[1]) for k in keys}
    unit = statistics.unit_of(rows, [key for key in keys if not stated[key]], percentages)
    if in_percent := [key for key in keys if stated[key] == "percent"]:
        # A workbook keeps a cell that shows 67% as 0.67.
        largest = max(_plain(rows, in_percent), default=0)
        if 0 < largest <= 1:
            raise InputError(
                f"{subject} is headed as a percentage, but is at most {exact(largest)}. Write each "
                "percentage with %, or take that word out of the header if they are shares."
            )
    shares = np.full((len(rows), len(levels) - 1), np.nan)
    for i, row in enumerate(rows):
        entry: dict[str, float] = {}
        for key in (key for key in keys if row[key]):
            share = statistics.share(row, key, stated[key] or unit)
            if abs(entry.setdefault(fold(named[key]), share) - share) > 0.01:
                raise row.error(
                    key,
                    f"but another column gives a share of {significant(entry[fold(named[key])])}.",
                )
        if entry:
            whose = f"{table.where}, study '{row.study}', arm '{row.arm}': '{name}'"
            spelt = {named[key]: entry[fold(named[key])] for key in keys if row[key]}
            shares[i] = level_shares(whose, name, levels, spelt)[1:]
    return np.array([shares, np.sqrt(shares * (1 - shares)), np.full_like(shares, np.nan)])


def _are_shares(rows: Sequence[Row], keys: Sequence[Key], indicator: bool | None) -> bool:
    """Whether these columns of an undeclared number treat it as 0 or 1."""
    name = keys[0][0]
    filled = [(row, key) for row in rows for key in keys if row[key]]
    evident = [
        (row, key)
        for row, key in filled
        if key[1] in _STATED or _level(key) or (not key[1] and row[key].form in SHARE_FORMS)
    ]
    if indicator:
        return True
    if any(key[1].startswith(("mean", "median")) for key in keys):
        return False
    if evident and indicator is None:
        return True
    if evident:
        raise evident[0][0].error(
            evident[0][1],
            f"a share, but the patients' '{name}' is not 0 or 1. Recode theirs, declare its levels "
            f"or bands, or give {name}_mean and {name}_sd.",
        )
    if len(keys) > 1 or keys[0][1]:
        return False
    for row, key in filled:
        if row[key].form == "number" and not (indicator is None and 0 <= row.numbers(key)[0] <= 1):
            share = f"{name}_percent" if indicator is None else "recode the patients' to 0 and 1"
            raise row.error(
                key,
                f"which could be a mean or a share. Name the column {name}_mean, or else {share}.",
            )
    if indicator is not None:
        return False
    pairs = [(row, key) for row, key in filled if row[key].form == "pair"]
    if pairs and all(_count_and_percent(row, key) for row, key in pairs):
        way_out = f"Name the column {name}_mean_sd or {name}_n_percent."
        raise pairs[0][0].error(keys[0], f"a mean and SD, or a count and percentage. {way_out}")
    return all(row[key].form == "number" for row, key in filled)


def _count_and_percent(row: Row, key: Key) -> bool:
    first, second = row.numbers(key, ["pair"])
    return not first % 1 and abs(100 * first / statistics.size(row) - second) < 1


def _checked(row: Row, keys: Sequence[Key], variable: Variable) -> Moments:
    moments = statistics.moments(row, keys[0][0])
    filled = [key for key in keys if row[key]]
    low, high = variable.limits
    if filled and isnan(moments.mean) and isnan(moments.median):
        raise row.error(filled[0], "but the arm has no mean or median to go with it.")
    if any(value < low or value > high for value in (moments.mean, moments.median)):
        raise row.error(
            filled[0], f"which puts it outside its declared range, {exact(low)} to {exact(high)}."
        )
    # No distribution within a range has a larger SD (Bhatia and Davis), but for rounding and n − 1.
    if moments.sd > 1.5 * sqrt((high - moments.mean) * (moments.mean - low) + 1e-300):
        raise row.error(
            filled[-1], f"but its declared range cannot hold an SD of {significant(moments.sd)}."
        )
    return moments
