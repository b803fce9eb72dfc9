"""Parquet files, of which only the requested columns are read."""

from pathlib import Path

import pandas as pd

from trialbridge.core import InputError
from trialbridge.data.labels import label
from trialbridge.data.read.columns import Column, column_from
from trialbridge.data.read.tables import InputTable, Request, build_table


def read_file(path: Path, request: Request) -> InputTable:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"{path.name} needs pyarrow: install trialbridge[parquet].") from None
    # With gaps, whole numbers would become floats, which cannot hold 64 bits.
    whole = {pyarrow.int64(): pd.Int64Dtype(), pyarrow.uint64(): pd.UInt64Dtype()}
    with pyarrow.parquet.ParquetFile(path) as file:
        schema = file.schema_arrow
    # Parquet keeps categories as such only if they are text; pandas records the others.
    recorded = (schema.pandas_metadata or {}).get("columns", ())
    categories = {one["field_name"] for one in recorded if one["pandas_type"] == "categorical"}
    header = [label(name) for name in schema.names]
    # Text comes far quicker as a dictionary, unless every row has its own.
    plain = (pyarrow.string(), pyarrow.large_string())
    ids_at = request.positions(header).get(request.id or "")
    texts = [one.name for i, one in enumerate(schema) if one.type in plain and i != ids_at]
    with pyarrow.parquet.ParquetFile(path, read_dictionary=texts) as file:

        def column(position: int, as_labels: bool) -> Column:
            name = schema.names[position]
            stored = file.read([name]).column(name)
            values = stored.to_pandas(types_mapper=whole.get if stored.null_count else None)
            if name in categories:
                values = values.astype("category")
            typed = name in categories or name not in texts
            return column_from(values, request.notation, as_labels=as_labels, typed=typed)

        return build_table(request, header, range(file.metadata.num_rows), column)
