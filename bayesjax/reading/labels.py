"""Columns of names: a small integer for each row, and the distinct values that they stand for."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesjax.reading.numbers import matches


@dataclass(frozen=True)
class Labels:
    """Row i holds `values[codes[i]]`, or nothing where its code is -1."""

    codes: np.ndarray
    values: pa.Array

    def spread(self, per_value: np.ndarray, missing: float) -> np.ndarray:
        """One entry a row from one entry a value."""
        return np.append(per_value, np.array(missing, per_value.dtype)).take(self.codes)

    def counts(self, rows: np.ndarray | None = None) -> np.ndarray:
        codes = self.codes if rows is None else self.codes[rows]
        return np.bincount(codes + 1, minlength=len(self.values) + 1)[1:]

    def renamed(self, values: pa.Array) -> "Labels":
        """With each value replaced; equal ones become one, and null ones missing."""
        if values.equals(self.values):
            return self
        distinct = encode(values)
        return Labels(self.spread(distinct.codes, -1), distinct.values)

    def select(self, order: np.ndarray) -> "Labels":
        """With only these values, in this order."""
        if np.array_equal(order, np.arange(len(self.values))):
            return self
        rank = np.full(len(self.values), -1, np.int32)
        rank[order] = np.arange(len(order))
        return Labels(self.spread(rank, -1), self.values.take(order))

    def sorted(self) -> "Labels":
        return self.select(sort_order([self.values]))

    def first(self, among: np.ndarray) -> tuple[int, str]:
        """The first row whose value is marked in `among`, and that value."""
        row = int(self.spread(among, False).argmax())
        return row, as_text(self.values)[int(self.codes[row])].as_py()


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def encode(column: pa.Array | pa.ChunkedArray) -> Labels:
    """A column's distinct values: a categorical's in its own order, and others in any."""
    if pa.types.is_signed_integer(column.type) and len(column) and not column.null_count:
        numbers = column.to_numpy()
        if int(numbers.max()) - int(numbers.min()) < len(numbers):
            return _encode_dense(numbers)
    declared = pa.types.is_dictionary(column.type)
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float32()) if column.type == pa.float16() else column
        column = pc.if_else(
            pc.is_nan(column), None, pc.add(column, pa.scalar(0.0, column.type))
        )  # no -0.0
    elif pa.types.is_null(column.type) or pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    coded = column if declared else pc.dictionary_encode(column)
    if isinstance(coded, pa.ChunkedArray):
        coded = coded.combine_chunks()
    indices = coded.indices.cast(pa.int32())
    labels = Labels(indices.fill_null(-1).to_numpy(), coded.dictionary)
    if is_text(labels.values.type):
        labels = Labels(labels.codes, labels.values.cast(pa.large_string()))
    return labels.select(np.flatnonzero(labels.counts())) if declared else labels


def _encode_dense(numbers: np.ndarray) -> Labels:
    """Integers in a narrow range index a table, which is several times faster than hashing."""
    least = numbers.min()
    places = np.subtract(numbers, least, dtype=np.intp)
    seen = np.zeros(int(numbers.max()) - int(least) + 1, bool)
    seen[places] = True
    rank = np.cumsum(seen, dtype=np.int32) - 1
    return Labels(rank[places], pa.array((np.flatnonzero(seen) + least).astype(numbers.dtype)))


def as_text(values: pa.Array) -> pa.Array:
    """Values as a CSV file would spell them, so that 7, 7.0 and "7" are one name."""
    if pa.types.is_timestamp(values.type):
        text = values.cast(pa.timestamp(values.type.unit)).cast(pa.large_string())
        return pc.replace_substring_regex(text, r"( 00:00:00)?(\.0+)?$", "")
    if pa.types.is_floating(values.type):  # Arrow would write 10000000001 with an exponent
        wide = values.cast(pa.float64())
        whole = pc.and_(pc.equal(wide, pc.floor(wide)), pc.less(pc.abs(wide), 2.0**53))
        digits = pc.if_else(whole, wide, None).cast(pa.int64()).cast(pa.large_string())
        return pc.coalesce(digits, values.cast(pa.large_string()))
    if pa.types.is_duration(values.type):
        values = values.cast(pa.duration("ns"))
    return values.cast(pa.large_string())


def sort_order(columns: list[pa.Array]) -> np.ndarray:
    """The order that sorts rows by these columns, with "9" before "10"."""
    keys = []
    for column in columns:
        if is_text(column.type) and matches(column, r"^-?[0-9]+(\.[0-9]+)?$").all():
            keys.append(column.cast(pa.float64()))
        keys.append(column)
    names = [str(i) for i in range(len(keys))]
    order = pc.sort_indices(pa.table(keys, names=names), [(name, "ascending") for name in names])
    return order.to_numpy().astype(np.intp)
