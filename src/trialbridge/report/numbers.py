"""Numbers by the rule of `core.text`, typeset for a page. The CSV tables keep every digit."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from trialbridge.core import decimals, text
from trialbridge.core.text import figure

ABSENT = "–"
EFFECT = ("estimate", "ci_low", "ci_high")


def number(value: Any, places: int = 0) -> str:
    return ABSENT if pd.isna(value) else _typeset(figure(value, places))


def _typeset(figures: str) -> str:
    return figures.replace("-", "−")


def significant(value: Any, digits: int = 3) -> str:
    return ABSENT if pd.isna(value) else _typeset(text.significant(value, digits, padded=True))


def exact(value: Any) -> str:
    return _typeset(text.exact(value))


def span(low: Any, high: Any, places: int) -> str:
    if pd.isna(low):
        return ABSENT
    return _typeset(" to ".join(text.interval_figures(low, low, high, places)[1:]))


def interval(estimate: Any, low: Any, high: Any, places: int) -> str:
    if pd.isna(low):
        return number(estimate, places)
    return _typeset(text.interval(estimate, low, high, places))


def intervals(
    frame: pd.DataFrame, places: int | None = None, columns: Iterable[str] = EFFECT
) -> list[str]:
    """One for each row, all to the same number of places."""
    limits = frame[list(columns)].to_numpy(dtype=float)
    places = text.interval_decimals(limits) if places is None else places
    return [interval(estimate, low, high, places) for estimate, low, high in limits]


def with_spread(value: Any, spread: Any, places: int) -> str:
    """`41.2 (11.0)`: a mean and its SD, or an estimate and its standard error."""
    return number(value, places) + ("" if pd.isna(spread) else f" ({number(spread, places)})")


def percent(share: Any, places: int = 0) -> str:
    return ABSENT if pd.isna(share) else _typeset(text.percent(share, places))


def p_value(p: Any) -> str:
    return "<0.001" if p < 0.001 else number(p, 3 if p < 0.1 else 2)


def grid_time(time: float, horizon: float | None) -> str:
    """With enough places to tell a twelfth of the horizon."""
    return number(time, 0 if time == round(time) else decimals([(horizon or 1) / 12], 2))
