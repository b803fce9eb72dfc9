"""Numbers as a reader should see them. The CSV tables keep every digit."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from trialbridge.core.text import decimals, figure, interval_figures

ABSENT = "–"
EFFECT = ("estimate", "ci_low", "ci_high")


def interval_decimals(limits: Any) -> int:
    """For a column of (estimate, low, high): a typical interval's shorter half gets two digits."""
    estimate, low, high = np.asarray(limits, dtype=float).reshape(-1, 3).T
    return decimals(np.minimum(estimate - low, high - estimate))


def number(value: Any, places: int = 0) -> str:
    if pd.isna(value):
        return ABSENT
    if math.isinf(value) or abs(value) > 1e300:
        return "∞" if value > 0 else "−∞"
    return figure(value, places).replace("-", "−")


def significant(value: Any, digits: int = 3) -> str:
    if pd.isna(value) or value == 0:
        return number(value)
    if abs(value) < 1e-6:
        return f"{value:.{digits - 1}e}".replace("-", "−")
    return number(value, decimals([value], digits))


def _figures(estimate: float, low: float, high: float, places: int) -> list[str]:
    values = estimate, low, high
    texts = interval_figures(*values, places)
    return [
        text.replace("-", "−") if abs(value) < 1e300 else number(value)
        for value, text in zip(values, texts, strict=True)
    ]


def span(low: Any, high: Any, places: int) -> str:
    return ABSENT if pd.isna(low) else " to ".join(_figures(low, low, high, places)[1:])


def interval(estimate: Any, low: Any, high: Any, places: int) -> str:
    """`−0.35 (−0.52 to −0.18)`."""
    if pd.isna(low):
        return number(estimate, places)
    return "{} ({} to {})".format(*_figures(estimate, low, high, places))


def intervals(
    frame: pd.DataFrame, places: int | None = None, columns: Iterable[str] = EFFECT
) -> list[str]:
    """One for each row, all to the same number of places."""
    limits = frame[list(columns)].to_numpy(dtype=float)
    places = interval_decimals(limits) if places is None else places
    return [interval(estimate, low, high, places) for estimate, low, high in limits]


def with_spread(value: Any, spread: Any, places: int) -> str:
    """`41.2 (11.0)`: a mean and its SD, or an estimate and its standard error."""
    return number(value, places) + ("" if pd.isna(spread) else f" ({number(spread, places)})")


def percent(share: Any, places: int = 0) -> str:
    return ABSENT if pd.isna(share) else number(100 * share, places) + "%"


def p_value(p: Any) -> str:
    return "<0.001" if p < 0.001 else number(p, 3 if p < 0.1 else 2)


def level_label(level: float) -> str:
    return f"{100 * level:g}%"
