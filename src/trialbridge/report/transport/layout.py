"""Tables with a row for each method or trial, under each treatment if there are several."""

from collections.abc import Collection, Mapping, Sequence

import pandas as pd

from trialbridge.core import InputError, suggest
from trialbridge.effects.result import TransportResult
from trialbridge.report.page import Table
from trialbridge.report.studies import crossed


def treatments_of(result: TransportResult) -> list[str]:
    """One whose trials end early can have curves, but no effect on the plan's scale."""
    return sorted({*result.pooled.treatment, *result.curves.treatment} - {result.options.control})


def check_among(method: str, those_with: Collection[str], what: str) -> None:
    if method not in (run := list(those_with)):
        raise InputError(f"'{method}' has no {what} in this result. {suggest(method, run)}")


def _names(result: TransportResult, frame: pd.DataFrame, by: str) -> list[tuple[str, ...]]:
    """Each row's stubs: its method or study, after its treatment if there are several."""
    names = method_labels(result, frame.method) if by == "method" else frame[by]
    if len(treatments_of(result)) == 1:
        return [(name,) for name in names]
    return list(zip(frame.treatment, names, strict=True))


def _stubs(result: TransportResult, by: str) -> list[str]:
    last = "Method" if by == "method" else "Trial"
    return ["Treatment", last] if len(treatments_of(result)) != 1 else [last]


def listed(
    result: TransportResult,
    caption: str,
    frame: pd.DataFrame,
    by: str,
    columns: Mapping[str, Sequence[str]],
    note: str = "",
    words: int = 0,
) -> Table:
    """`columns` has each header's cells, one for each row of `frame`."""
    stubs = _stubs(result, by)
    rows = zip(_names(result, frame, by), *columns.values(), strict=True)
    body = [[*names, *cells] for names, *cells in rows]
    return Table(caption, [*stubs, *columns], body, note, len(stubs), words, len(stubs) > 1)


def spread(
    result: TransportResult,
    caption: str,
    frame: pd.DataFrame,
    by: str,
    columns: Sequence[str],
    cells: Sequence[str],
    note: str = "",
) -> Table:
    """Each row of `frame` gives one of `cells`, under the header that `columns` has for it."""
    keys = zip(_names(result, frame, by), columns, strict=True)
    stubs = _stubs(result, by)
    return crossed(caption, stubs, dict(zip(keys, cells, strict=True)), note, len(stubs) > 1)


def method_labels(result: TransportResult, names: pd.Series) -> list[str]:
    return [result.label(name) for name in names]
