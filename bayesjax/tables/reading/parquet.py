"""Parquet files as one table, in parts that can be read apart."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import dataset

from bayesjax.tables.reading.source import EVERY_COLUMN, Source, chunk_rows, loose


@dataclass(frozen=True)
class RowGroups:
    """Some of one file's row groups, and which of the table's columns to read from them."""

    fragment: Any
    schema: pa.Schema
    columns: list[str]

    def __call__(self) -> Iterator[Source]:
        # Arrow would otherwise hold every byte that it has read until the scan ends.
        scan = dataset.ParquetFragmentScanOptions(pre_buffer=False, use_buffered_stream=True)
        batches = self.fragment.to_batches(
            self.schema,
            self.columns,
            batch_size=chunk_rows(len(self.columns)),
            batch_readahead=0,
            fragment_scan_options=scan,
        )
        for batch in batches:
            yield self.source(batch)

    def source(self, table: Any) -> Source:
        names = self.schema.names
        return Source(names, lambda i: table.column(names[i]), table.num_rows)


def row_groups(
    files: Sequence[Path], base: Path, wanted: Sequence[str]
) -> Iterator[tuple[Path, int, Any]]:
    """Each part with its file and the rows before it there. Folders `key=value` add columns."""
    paths = [str(file.absolute()) for file in files]
    options = {"format": "parquet", "partition_base_dir": str(base.absolute())}
    table = dataset.dataset(paths, partitioning="hive", **options)
    # A folder such as store=007 names a key, which stays as typed.
    keys = (
        table.partitioning.schema
        if any("=" in str(f.absolute().relative_to(base)) for f in files)
        else []
    )
    typed = [
        field.with_type(pa.string())
        if any(re.search(rf"[/\\]{re.escape(field.name)}=0[^/\\]", path) for path in paths)
        else field
        for field in keys
    ]
    hive = dataset.partitioning(pa.schema(typed), flavor="hive")
    fragments = list(dataset.dataset(paths, partitioning=hive, **options).get_fragments())
    own = pa.unify_schemas([f.physical_schema for f in fragments], promote_options="permissive")
    own = [field for field in own if not field.name.startswith("__index_level_")]  # pandas' own
    schema = pa.schema(
        [*own, *(field for field in typed if field.name not in {f.name for f in own})]
    )
    asked = set(map(loose, wanted))
    columns = [name for name in schema.names if EVERY_COLUMN in wanted or loose(name) in asked]
    for file, fragment in zip(files, fragments, strict=True):
        skipped = rows = 0
        ids: list[int] = []
        for number, group in enumerate(fragment.row_groups, 1):
            ids, rows = [*ids, group.id], rows + group.num_rows
            if rows >= chunk_rows(len(columns)) or number == fragment.num_row_groups:
                yield file, skipped, RowGroups(fragment.subset(row_group_ids=ids), schema, columns)
                skipped, ids, rows = skipped + rows, [], 0
    # So that a table without rows still has its columns.
    yield files[-1], 0, _Empty(schema)


@dataclass(frozen=True)
class _Empty:
    schema: pa.Schema

    def __call__(self) -> Iterator[Source]:
        yield Source(self.schema.names, self.schema.empty_table().column, 0)
