"""Data frames of each library to Arrow columns, and Arrow results back to that library."""

import sys
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa

from bayesjax.reading.errors import InputError
from bayesjax.reading.source import Source, loose

# pandas takes 100 µs to hand over a column, so a wide frame that is asked for more than this many
# gives all its plain numbers at once.
MANY_COLUMNS = 100


def from_frame(data: Any, wanted: Sequence[str] = ()) -> Source:
    """`wanted` names columns, to tell one row of a frame from one column."""
    if is_dask(data):
        data = data.compute()
    if _is(data, "pandas", "Series"):
        data = _from_series(data, wanted)
    elif _is(data, "polars", "Series") or _is(data, "pandas", "Index"):
        data = data.to_frame()
    elif _is(data, "polars", "LazyFrame"):
        data = data.collect()
    if _is(data, "pandas", "DataFrame"):
        return _from_pandas(data)
    if _is(data, "polars", "DataFrame"):
        names = data.columns
        enums = [name for name, kind in data.schema.items() if kind == sys.modules["polars"].Enum]
        return Source(
            names, lambda i: _polars_column(data.to_series(i)), len(data), "polars", ranked=enums
        )
    if (plain := _from_plain(data)) is not None:
        return _from_pandas(plain)
    unnamed = isinstance(data, pa.ChunkedArray) and not pa.types.is_struct(data.type)
    if hasattr(data, "__arrow_c_stream__") and not unnamed:
        table = pa.table(data)
        names, marked = table.column_names, pandas_categoricals(table.schema)
        return Source(
            names,
            lambda i: as_categorical(table[i]) if names[i] in marked else table[i],
            table.num_rows,
            "arrow",
            ranked=ordered_categoricals(table.schema),
        )
    raise TypeError(
        "data must be a pandas, Polars, Arrow or Dask table, a path, or a dict of columns such as "
        f"{{'x': [1, 2]}}, not {type(data).__name__}."
    )


def from_value(value: Any) -> pa.Array:
    """One value, as a frame's column would hold it."""
    if isinstance(value, str):
        return pa.array([value], pa.large_string())
    import pandas

    return _pandas_column(pandas.Series([value]))


def pandas_categoricals(schema: pa.Schema) -> set[str]:
    """The columns that were categoricals in the pandas frame that this table was made from."""
    columns = (schema.pandas_metadata or {}).get("columns", [])
    return {each.get("field_name") for each in columns if each["pandas_type"] == "categorical"}


def ordered_categoricals(schema: pa.Schema) -> list[str]:
    """The columns that Arrow, or the pandas frame that they came from, marks as ordered."""
    columns = (schema.pandas_metadata or {}).get("columns", [])
    names = [
        each.get("field_name") for each in columns if (each.get("metadata") or {}).get("ordered")
    ]
    return [*names, *(field.name for field in schema if getattr(field.type, "ordered", False))]


def as_categorical(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """As pandas had it. Parquet keeps the order of text only, so other levels are sorted."""
    if isinstance(column.type, pa.BaseExtensionType):
        return _pandas_column(column.to_pandas().astype("category"))
    declared = pa.types.is_dictionary(column.type)
    coded = pa.chunked_array([column] if isinstance(column, pa.Array) else column)
    coded = (coded if declared else coded.dictionary_encode()).combine_chunks()
    levels = without_extension(coded.dictionary)
    return pa.DictionaryArray.from_arrays(coded.indices, levels, ordered=declared)


def without_extension(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """UUIDs, periods and intervals as the text that they print."""
    if not isinstance(column.type, pa.BaseExtensionType):
        return column
    if column.type.extension_name.startswith("pandas."):
        return _pandas_column(column.to_pandas())
    if column.type.extension_name == "arrow.uuid":
        return _printed(column.to_pylist())
    return column.cast(column.type.storage_type)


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


def _from_series(series: Any, wanted: Sequence[str]) -> Any:
    import pandas

    names = set(map(loose, wanted))
    if series.index.inferred_type == "string" and (
        loose(str(series.name)) not in names or names <= set(map(loose, series.index))
    ):
        return pandas.DataFrame([series.to_dict()], [0 if series.name is None else series.name])
    if series.name is None:
        raise InputError("The Series has no name. Name its column, as in {'x': series}.")
    return series.to_frame()


def _from_plain(data: Any) -> Any:
    """A pandas frame from a dict of columns, one record or several; otherwise None."""
    if isinstance(data, np.ndarray | np.void) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    elif hasattr(data, "_asdict"):
        data = data._asdict()
    if isinstance(data, Mapping):
        data = {name: _unwrapped(value) for name, value in data.items()}
    elif not (isinstance(data, list) and data and all(isinstance(r, Mapping) for r in data)):
        return None
    import pandas

    if isinstance(data, dict) and not any(map(pandas.api.types.is_list_like, data.values())):
        data = [data]
    try:
        return pandas.DataFrame(data)
    except ValueError as error:
        raise InputError(
            f"Each column must be one value, or a list as long as the others ({error})."
        ) from error


def _unwrapped(value: Any) -> Any:
    """As pandas should take a dict's value. It would drop an Arrow column's zone or order."""
    value = _polars_column(value) if _is(value, "polars", "Series") else value
    if isinstance(value, pa.Array | pa.ChunkedArray):
        import pandas

        return pandas.arrays.ArrowExtensionArray(value)
    return np.asarray(value)[()] if getattr(value, "ndim", None) == 0 else value


def _polars_column(series: Any) -> pa.Array:
    return _printed(series.to_list()) if series.dtype.is_object() else series.to_arrow()


def _printed(values: list[Any]) -> pa.Array:
    return pa.array([None if value is None else str(value) for value in values], pa.large_string())


def _from_pandas(frame: Any) -> Source:
    names = [str(name) for name in frame.columns]
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]

    fetched = count()

    @cache
    def plain() -> dict[int, np.ndarray]:
        kinds = frame.dtypes.to_numpy()
        sets = (np.flatnonzero(kinds == np.dtype(kind)) for kind in (np.float64, np.int64))
        blocks = ((at, np.ascontiguousarray(frame.iloc[:, at].to_numpy().T)) for at in sets)
        return {j: a for at, block in blocks for j, a in zip(at.tolist(), block, strict=True)}

    def fetch(position: int) -> pa.Array:
        if next(fetched) > MANY_COLUMNS and len(names) > len(frame) and position in plain():
            return pa.array(plain()[position])
        if position < len(names):
            return _pandas_column(frame.iloc[:, position])
        return _pandas_column(frame.index.get_level_values(levels[position - len(names)]))

    kinds = [*frame.dtypes.items(), *((n, frame.index.get_level_values(n).dtype) for n in levels)]
    ranked = [str(name) for name, kind in kinds if _is_ordered(kind)]
    named = list(map(str, levels))
    return Source(names, fetch, len(frame), index=frame.index, index_names=named, ranked=ranked)


def _is_ordered(kind: Any) -> bool:
    return bool(getattr(getattr(kind, "pyarrow_dtype", kind), "ordered", False))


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
