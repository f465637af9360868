"""Parquet files as one table, in parts that can be read apart."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas
import pyarrow as pa
from pyarrow import dataset, fs

from bayesjax.reading.errors import InputError, listed, quoted
from bayesjax.reading.frames import (
    as_categorical,
    ordered_categoricals,
    pandas_categoricals,
    without_extension,
)
from bayesjax.reading.labels import is_text
from bayesjax.reading.paths import File
from bayesjax.reading.source import EVERY_COLUMN, Source, chunk_rows, loose
from bayesjax.reading.spans import from_intervals

# Arrow can read pandas' periods and intervals only once pandas has converted one.
pa.array(pandas.PeriodIndex([], freq="D"))

# A folder such as store=007 names a key, which stays as typed.
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FLOAT = re.compile(r"-?((0|[1-9][0-9]{0,14})(\.[0-9]+)?|[1-9](\.[0-9]+)?e[-+][0-9]+|inf)|nan|NaN")


@dataclass(frozen=True)
class RowGroups:
    """Some of one file's row groups, or none, and which of the table's columns to read from them.

    `types` has each column's distinct types in all the files.
    """

    fragment: Any
    ids: list[int]
    keys: dict[str, str | None]
    types: dict[str, list[pa.DataType]]
    columns: list[str]

    def __call__(self) -> Iterator[Source]:
        schema = self.fragment.physical_schema
        marked = pandas_categoricals(schema)
        if not self.ids:
            yield self._source(
                pa.RecordBatch.from_arrays([pa.nulls(0, t) for t in schema.types], schema=schema),
                marked,
            )
            return
        # Arrow would otherwise hold every byte that it has read until the scan ends.
        scan = dataset.ParquetFragmentScanOptions(pre_buffer=False, use_buffered_stream=True)
        own = set(schema.names)
        batches = self.fragment.subset(row_group_ids=self.ids).to_batches(
            columns=[name for name in self.columns if name in own],
            batch_size=chunk_rows(len(self.columns)),
            batch_readahead=0,
            fragment_scan_options=scan,
        )
        for batch in batches:
            yield self._source(batch, marked)

    def _source(self, table: Any, categoricals: set[str]) -> Source:
        names, own = list(self.types), set(table.schema.names)

        def fetch(position: int) -> pa.Array:
            name = names[position]
            if name not in own:
                column = pa.repeat(self.keys.get(name), table.num_rows)
            elif name in categoricals:
                column = as_categorical(table.column(name))
            else:
                column = without_extension(table.column(name))
            column = _in_common(name, column, self.types[name], absent=name not in own)
            return from_intervals(column) if self._is_interval(name, column.type) else column

        return Source(names, fetch, table.num_rows, ranked=self._ranked)

    def _is_interval(self, name: str, kind: pa.DataType) -> bool:
        """Arrow reads such a column as bytes."""
        return pa.types.is_fixed_size_binary(kind) and any(
            each.path == name and each.converted_type == "INTERVAL"
            for each in self.fragment.metadata.schema
        )

    @cached_property
    def _ranked(self) -> list[str]:
        """By the schema that was written, since an ordered column of numbers is read as plain."""
        written = (self.fragment.metadata.metadata or {}).get(b"ARROW:schema")
        if written is None:
            return ordered_categoricals(self.fragment.physical_schema)
        return ordered_categoricals(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written))))


def _in_common(name: str, column: pa.Array, types: list[pa.DataType], absent: bool) -> pa.Array:
    """The column under a type that it has in every file. A clash matters only once it is read."""
    if len(types) == 1 and not absent:
        return column
    types = [kind for kind in types if not pa.types.is_null(kind)] or types
    coded = all(map(pa.types.is_dictionary, types))
    if coded and pa.types.is_dictionary(column.type):
        return column.cast(pa.dictionary(pa.int32(), _joint(name, types), column.type.ordered))
    try:
        column = column.cast(_joint(name, types))
    except pa.ArrowException as error:
        raise InputError(
            f"Column {quoted(name)} has different types in the files: {error}"
        ) from error
    if not coded:
        return column
    column = column.dictionary_encode()
    return pa.DictionaryArray.from_arrays(
        column.indices, column.dictionary, ordered=types[0].ordered
    )


def _joint(name: str, types: list[pa.DataType]) -> pa.DataType:
    plain = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types]
    schemas = [pa.schema({name: pa.large_string() if is_text(kind) else kind}) for kind in plain]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException as error:
        raise InputError(
            f"Column {quoted(name)} has different types in the files: {listed(plain)}. "
            "Write it with one type, or leave it out."
        ) from error


def open_file(file: File) -> Any:
    file.path.stat()  # for the system's own words when there is no such file
    fragment = dataset.ParquetFileFormat().make_fragment(str(file.path), fs.LocalFileSystem())
    fragment.ensure_complete_metadata()
    return fragment


def _types(files: Sequence[File], fragments: Sequence[Any]) -> dict[str, list[pa.DataType]]:
    """Each column's distinct types. A file's own column stands before one that its folder names."""
    types: dict[str, list[pa.DataType]] = defaultdict(list)
    for fragment in fragments:
        schema = fragment.physical_schema
        marked = pandas_categoricals(schema)
        for field in schema:
            kind = _type_read(field.type, field.name in marked)
            # pandas saves a frame's unnamed index as a column.
            if not field.name.startswith("__index_level_") and kind not in types[field.name]:
                types[field.name].append(kind)
    for key in dict.fromkeys(key for file in files for key in file.keys if key not in types):
        types[key] = [_key_type({value for file in files if (value := file.keys.get(key))})]
    return dict(types)


def _key_type(values: set[str]) -> pa.DataType:
    """That of the column which was written as these folders' names."""
    if all(map(_WHOLE.fullmatch, values)):
        return pa.int64()
    if {value.lower() for value in values} <= {"true", "false"}:
        return pa.bool_()
    # Only a decimal column pads with zeros, and it pads all alike: 1.9 and 1.10 are versions.
    decimals = [value.partition(".")[2] for value in values if "e" not in value]
    padded = any(len(each) > 1 and each.endswith("0") for each in decimals)
    if all(map(_FLOAT.fullmatch, values)) and not (padded and len(set(map(len, decimals))) > 1):
        return pa.float64()
    return pa.large_string()


def _type_read(kind: pa.DataType, categorical: bool) -> pa.DataType:
    if not categorical and not isinstance(kind, pa.BaseExtensionType):
        return kind
    return (as_categorical if categorical else without_extension)(pa.nulls(0, kind)).type


def row_groups(
    files: Sequence[File], fragments: Sequence[Any], wanted: Sequence[str]
) -> Iterator[tuple[File, int, RowGroups]]:
    """Each part with its file and the rows before it there."""
    types, asked = _types(files, fragments), set(map(loose, wanted))
    columns = [name for name in types if EVERY_COLUMN in wanted or loose(name) in asked]

    def part(file: File, fragment: Any, ids: list[int]) -> RowGroups:
        return RowGroups(fragment, ids, file.keys, types, columns)

    for file, fragment in zip(files, fragments, strict=True):
        skipped = rows = 0
        ids: list[int] = []
        for number, group in enumerate(fragment.row_groups, 1):
            ids, rows = [*ids, group.id], rows + group.num_rows
            if rows >= chunk_rows(len(columns)) or number == fragment.num_row_groups:
                yield file, skipped, part(file, fragment, ids)
                skipped, ids, rows = skipped + rows, [], 0
    # So that a table without rows still has its columns.
    yield files[-1], 0, part(files[-1], fragments[-1], [])
