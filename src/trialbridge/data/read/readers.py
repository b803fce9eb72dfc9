"""Which reader a table needs. Each imports its library only when it is used."""

import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trialbridge.core import InputError, listing, suggest
from trialbridge.data import limits
from trialbridge.data.labels import label
from trialbridge.data.read.columns import Column, column_from
from trialbridge.data.read.tables import InputTable, Request, build_table
from trialbridge.data.sources import file_path

# By a file's ending: the module whose `read_file` reads it.
READERS = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".tab", ".dat"], "delimited"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "workbooks"),
    **dict.fromkeys([".sas7bdat", ".xpt", ".dta", ".sav", ".zsav"], "sas_stata_spss"),
    **dict.fromkeys([".rds", ".rdata", ".rda"], "r_files"),
    ".parquet": "parquet",
}


def read(source: Any, request: Request) -> InputTable:
    """The requested columns of a path, a pandas frame or a polars frame."""
    if isinstance(source, str | os.PathLike):
        return _file(file_path(source), request)
    _refuse_encoding(request)
    if isinstance(source, pd.DataFrame):
        return _pandas(source, request)
    if type(source).__module__.startswith("polars") and hasattr(source, "lazy"):
        return _polars(source.lazy().collect(), request)
    raise InputError(
        f"{request.where} is a {type(source).__name__}, but must be a pandas or polars frame, or "
        "the path of a file."
    )


def _refuse_encoding(request: Request) -> None:
    if request.encoding is not None:
        raise InputError(
            f"{request.where} holds Unicode, so it takes no encoding. Remove that key."
        )


def _file(path: Path, request: Request) -> InputTable:
    if not os.path.isfile(path):
        others = path.parent.glob("*") if os.path.isdir(path.parent) else ()
        near = [other.name for other in others if other.suffix.lower() in READERS]
        raise InputError(f"There is no file '{path}'. {suggest(path.name, near) if near else ''}")
    kind = READERS.get(path.suffix.lower())
    if kind is None:
        raise InputError(f"{path.name} must end in one of {listing(READERS, len(READERS))}.")
    if request.sheet is not None and kind not in ("workbooks", "r_files"):
        raise InputError(f"{path.name} is not a workbook, so it has no sheet. Remove that key.")
    if kind in ("workbooks", "parquet"):
        _refuse_encoding(request)
    way_out = "Keep only the columns that the plan uses."
    limits.check_limit(path.stat().st_size, limits.FILE_BYTES, f"{path.name} has", "bytes", way_out)
    reader: Callable[[Path, Request], InputTable] = import_module(f"{__package__}.{kind}").read_file
    try:
        return reader(path, request)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The libraries share no type of error for a damaged file.
        cause = label(getattr(error, "strerror", None) or error) or type(error).__name__
        if isinstance(error, UnicodeError) or "byte sequence" in cause:
            cause += ". Give its character set with the key encoding."
        raise InputError(f"Cannot read {path.name} as a {path.suffix} file: {cause}") from error


def _pandas(frame: Any, request: Request) -> InputTable:
    # A named index, as after set_index("patient"), serves as a column too.
    indexes = [name for name in frame.index.names if name is not None and name not in frame]
    header = [label(name) for name in [*frame.columns, *indexes]]

    def series(position: int) -> Any:
        if position < frame.shape[1]:
            return frame.iloc[:, position]
        return frame.index.get_level_values(indexes[position - frame.shape[1]])

    def column(position: int, as_labels: bool) -> Column:
        return column_from(series(position), request.notation, as_labels=as_labels)

    def ids(position: int) -> Any:
        values = series(position)
        # With gaps, whole numbers would become floats, which cannot hold 64 bits.
        return np.asarray(
            values.astype(object) if values.dtype.kind in "iu" and values.hasnans else values
        )

    return build_table(request, header, frame.index, column, ids)


def _polars(frame: Any, request: Request) -> InputTable:
    import polars as pl

    def column(position: int, as_labels: bool) -> Column:
        series = frame.to_series(position)
        if series.dtype.is_nested():
            raise TypeError
        if series.dtype.is_integer() and series.has_nulls():
            values = pd.arrays.IntegerArray(
                series.fill_null(0).to_numpy(), series.is_null().to_numpy()
            )
        elif series.dtype in (pl.Categorical, pl.Enum):
            values = pd.Categorical(series.to_numpy())
        else:
            values = series.to_numpy()
        return column_from(values, request.notation, as_labels=as_labels)

    return build_table(request, [label(name) for name in frame.columns], range(len(frame)), column)
