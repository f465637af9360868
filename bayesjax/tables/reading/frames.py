"""Data frames of each library to Arrow columns, and Arrow results back to that library."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from bayesjax.tables.reading.source import Source


def from_frame(data: Any) -> Source:
    if is_dask(data):
        data = data.compute()
    if _is(data, "pandas", "DataFrame"):
        return _from_pandas(data)
    if _is(data, "polars", "LazyFrame"):
        data = data.collect()
    if _is(data, "polars", "DataFrame"):
        return Source(data.columns, lambda i: data.to_series(i).to_arrow(), len(data), "polars")
    if isinstance(data, Mapping):
        import pandas

        return _from_pandas(pandas.DataFrame(data))
    if hasattr(data, "__arrow_c_stream__"):
        table = pa.table(data)
        return Source(table.column_names, table.column, table.num_rows, "arrow")
    raise TypeError(
        "data must be a pandas, Polars, Arrow or Dask table, a dict of columns or a path, "
        f"not {type(data).__name__}."
    )


def to_frame(table: pa.Table, library: str, index: Any = None) -> Any:
    if library == "arrow":
        return table
    if library == "polars":
        import polars

        return polars.from_arrow(table, rechunk=False)
    frame = table.to_pandas(split_blocks=False, use_threads=False)
    if index is not None:
        frame.index = index
    return frame


def is_dask(data: Any) -> bool:
    return _is(data, "dask.dataframe", "DataFrame")


def _is(data: Any, library: str, kind: str) -> bool:
    """`isinstance`, without importing a library that the caller has not."""
    return library in sys.modules and isinstance(data, getattr(sys.modules[library], kind))


def _from_pandas(frame: Any) -> Source:
    names = [str(name) for name in frame.columns]
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]

    def fetch(position: int) -> pa.Array:
        if position < len(names):
            return _pandas_column(frame.iloc[:, position])
        return _pandas_column(frame.index.get_level_values(levels[position - len(names)]))

    return Source(names, fetch, len(frame), index=frame.index, index_names=list(map(str, levels)))


def _pandas_column(series: Any) -> pa.Array:
    if series.dtype == np.float64:
        return pa.array(series.to_numpy())  # NaN stays NaN, so nothing is copied
    if series.dtype == "category":
        # In pandas the order of the categories is a choice even when they are not "ordered".
        codes = series.array.codes
        levels = _pandas_column(series.array.categories)
        return pa.DictionaryArray.from_arrays(codes, levels, mask=codes < 0, ordered=True)
    try:
        column = pa.array(series, from_pandas=True)
        if not isinstance(column.type, pa.BaseExtensionType):
            return column
    except (pa.ArrowException, OverflowError):
        pass  # Mixed objects, like periods and intervals, are read as the text that they print.
    text = np.asarray(series.astype(str), object)
    return pa.array(text, pa.large_string(), mask=np.asarray(series.isna()))
