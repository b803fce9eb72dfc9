"""A draft's lines for `variables`: the files' labels and units, and knots for curved covariates.

All are comments, since only the columns that the user goes on to choose may be named there.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from trialbridge.core import Floats, InputError, Ints
from trialbridge.data.draft import curvature, times
from trialbridge.data.draft.lines import key, string
from trialbridge.data.draft.outcome_kinds import exposures
from trialbridge.data.draft.profiles import File, Profile
from trialbridge.data.harmonise.captions import common_label, common_unit
from trialbridge.data.labels import fold, label
from trialbridge.data.read.columns import as_text, gather
from trialbridge.data.read.numerals import as_numbers

# What the search for curves looks at, which bounds its cost.
MOST_ROWS, MOST_COLUMNS, MOST_ARMS = 10_000, 40, 60
# Patterns of folded text.
_EVENT = re.compile(r"1|y|yes|dead|died|death|event")
_CENSORING = re.compile(r"cens|cnsr")

Pair = tuple[File, File]
"""A study's file, and the one that holds its outcomes, which may be the same."""


def captions(
    covariates: Sequence[str], tables: Sequence[File], studies: Sequence[Pair], adam: bool
) -> list[str]:
    columns = {name: [one.columns[fold(name)] for one in tables] for name in covariates}
    responses = [_response(outcomes) for _, outcomes in studies]
    for role, name in {
        "outcome": "CNSR" if adam else "outcome",
        "time": "AVAL" if adam else "time",
    }.items():
        columns[name] = [own[role] for own in responses if role in own]
    lines = []
    for name, profiles in columns.items():
        words = common_label([p.caption.label for p in profiles if p.caption.label])
        unit = common_unit([p.caption.unit for p in profiles if p.caption.unit])
        own = {
            "label": None if adam and name == "AVAL" else words,
            "unit": None if adam and name == "CNSR" else unit,
        }
        lines += [f"# variables.{key(name)}.{k} = {string(v)}" for k, v in own.items() if v]
    heading = [
        "",
        "# The files' own labels and units, which reports use. To change one, or to have it where",
        "# sites' summaries are pooled, uncomment it:",
    ]
    return [*heading, *lines] if lines else []


def knots(covariates: Sequence[str], studies: Sequence[Pair]) -> list[str]:
    total, frames = sum(one.rows for one, _ in studies), []
    for number, (one, outcomes) in enumerate(studies):
        rows = np.linspace(0, one.rows - 1, min(one.rows, one.rows * MOST_ROWS // total + 1))
        with suppress(InputError):  # The profile of that column says what is wrong with it.
            frames.append(
                _patients(one, outcomes, covariates[:MOST_COLUMNS], rows.astype(int), number)
            )
    if not (found := _curved([frame for frame in frames if len(frame)], covariates[:MOST_COLUMNS])):
        return []
    return [
        "",
        "# The outcome is clearly curved in these. If one is a covariate, a spline may suit it:",
        *(
            f"# variables.{key(name)}.knots = [{', '.join(map(label, own))}]"
            for name, own in found.items()
        ),
    ]


def _response(one: File) -> dict[str, Profile]:
    """Its outcome, with any time or exposure; nothing if they are in doubt."""
    if timing := times.timing(one):
        statuses = list(dict.fromkeys(timing.statuses))
        certain = len(timing.times) == len(statuses) == 1
        return {"outcome": statuses[0], "time": timing.times[0]} if certain else {}
    outcome, at_risk = one.role("outcome"), exposures(one)
    return ({"outcome": outcome} if outcome else {}) | ({"exposure": at_risk[0]} if at_risk else {})


def _patients(
    one: File, outcomes: File, covariates: Sequence[str], rows: Ints, number: int
) -> pd.DataFrame:
    """Some of a file's rows: the response by role, and the covariates by position."""
    response, parameter = _response(outcomes), outcomes.first(["paramcd", "param"])
    if not response or (parameter and parameter.distinct > 1):
        return pd.DataFrame()
    theirs = _last_visits(one, outcomes, rows) if outcomes.is_long else rows
    columns = {role: _cells(column, theirs) for role, column in response.items()}
    status = response["outcome"]
    if "time" in response or status.observed is None:
        columns["outcome"] = _events(status, theirs, timed="time" in response)
    groups = [as_text(c.column[rows]) for c in map(one.role, ("study", "arm")) if c]
    codes = [text.codes.tolist() for text in groups]
    frame = pd.DataFrame(columns).assign(
        arm=list(map(str, zip([number] * len(rows), *codes, strict=True)))
    )
    for j, name in enumerate(covariates):
        frame[j] = _cells(one.columns[fold(name)], rows)
    return frame.dropna(subset=list(response))


def _cells(column: Profile, rows: Ints) -> Floats | pd.Series:
    """Numbers, or folded text. Row -1 is blank."""
    cells = gather(column.column, rows)
    if column.kind == "numbers":
        return as_numbers(cells, column.name)
    text = as_text(cells)
    return pd.Series(text.spread(map(fold, text.names), None, object), dtype=object)


def _events(status: Profile, rows: Ints, *, timed: bool) -> Floats:
    """All NaN unless the usual names tell the event. Without times, either of two values serves."""
    text, levels = as_text(gather(status.column, rows)), status.levels
    events = [level for level in levels if _EVENT.fullmatch(fold(level))]
    if timed and _CENSORING.search(fold(status.name)):
        events = ["0"] if fold(status.name) == "cnsr" else []  # Others code it either way.
    elif not timed:
        events = (events or levels[1:]) if len(levels) == 2 else []
    elif levels == ["1", "2"]:  # As R's survival package has them.
        events = ["2"]
    return np.where((text.codes >= 0) & (len(events) == 1), text.among(events), np.nan)


def _last_visits(one: File, long: File, rows: Ints) -> Ints:
    """For these rows of subjects, each one's latest row of the long table; -1 if it has none."""
    subjects, theirs = (as_text(file.columns["usubjid"].column) for file in (one, long))
    order = np.arange(long.rows)
    if (visit := long.first(["avisitn"])) and visit.observed is not None:
        order = np.argsort(np.nan_to_num(_cells(visit, order), nan=-np.inf), kind="stable")
    latest = dict(zip(theirs.codes[order].tolist(), order.tolist(), strict=True))
    by_name: Mapping[str, int] = {name: latest.get(i, -1) for i, name in enumerate(theirs.names)}
    last = subjects[rows].spread((by_name.get(name, -1) for name in subjects.names), -1, int)
    return np.where(last == rows, last, -1) if one is long else last


def _curved(frames: Sequence[pd.DataFrame], covariates: Sequence[str]) -> dict[str, Floats]:
    if not frames:
        return {}
    patients = pd.concat(frames, ignore_index=True)
    patients = patients[patients["arm"].isin(patients["arm"].value_counts().index[:MOST_ARMS])]
    numbers, groups = {}, [pd.factorize(patients["arm"])[0]]
    for j, name in enumerate(covariates):
        if patients[j].dtype.kind == "f":
            if np.isfinite(values := patients[j].to_numpy()).any():
                numbers[name] = _without_far_values(values)
        elif patients[j].nunique() <= curvature.FEWEST_VALUES:
            groups.append(pd.factorize(patients[j])[0])
    y, time, exposure = (
        patients[role].to_numpy(float) if role in patients else None
        for role in ("outcome", "time", "exposure")
    )
    if y is None or (time is not None and np.isnan(time).any()):  # The files' outcomes differ.
        return {}
    ways = curvature.of_values(y, exposure) if time is None else curvature.of_times(time, y)
    return curvature.curved(numbers, groups, ways)


def _without_far_values(values: Floats) -> Floats:
    """One code such as 999 would bend any line."""
    low, middle, high = np.nanquantile(values, [0.05, 0.5, 0.95])
    return np.where((high > low) & (np.abs(values - middle) > 10 * (high - low)), np.nan, values)
