"""Results' frames, of which one analysis makes about fifty."""

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame


def frame(rows: Iterable[dict[str, Any] | tuple[Any, ...]], columns: str) -> "DataFrame":
    """With these columns even if it has no rows. What a row lacks is missing."""
    rows, empty = list(rows), _empty(columns).copy()
    return type(empty)(rows, columns=empty.columns) if rows else empty


@cache
def _empty(columns: str) -> "DataFrame":
    """Most of a result's frames are empty, and pandas is slow to make one."""
    import pandas as pd

    return pd.DataFrame([], columns=columns.split())
