"""Reads Parquet, after measuring what it would unpack to.

A file's size says little: it stores a text once, however many rows repeat it.
"""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dream_jax.data.formats.cells import MAX_FILE_BYTES
from dream_jax.data.formats.rows import Record, Rows
from dream_jax.errors import UserError

MAX_ROWS = 2_000_000
MAX_VALUES = 20_000_000  # Cells, and the items of lists.

_BATCH_ROWS = 64


def read_parquet(content: bytes, rows: Rows) -> Iterator[Record]:
    for number, row in enumerate(_rows(content, rows.file), start=1):
        yield from rows.records(row, f"{rows.file}, row {number}")


def _rows(content: bytes, name: str) -> Iterator[dict[str, Any]]:
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        _check_size(content, file.metadata, name)
        if len(set(names := file.schema_arrow.names)) < len(names):
            raise UserError(f"{name}: two of its columns have the same name. Remove one.")
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(_BATCH_ROWS, [group], use_threads=False):
                yield from batch.to_pylist()
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise UserError(f"{name} is not a readable Parquet file: {error}") from None


def _check_size(content: bytes, metadata: pq.FileMetaData, name: str) -> None:
    def check(count: int, limit: int, unit: str) -> None:
        if count > limit:
            raise UserError(f"{name} unpacks to over the limit of {limit:,} {unit}. Split it up.")

    groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
    columns = range(metadata.num_columns)
    check(metadata.num_rows, MAX_ROWS, "rows")
    check(sum(g.column(n).num_values for g in groups for n in columns), MAX_VALUES, "values")
    check(sum(group.total_byte_size for group in groups), MAX_FILE_BYTES, "bytes")
    total = 0
    for size in _sizes(content, metadata):
        total += size
        check(total, MAX_FILE_BYTES, "bytes")


def _sizes(content: bytes, metadata: pq.FileMetaData) -> Iterator[int]:
    """The bytes of each piece of text, found without writing out any repeats."""
    for n in range(metadata.num_columns):
        column = metadata.schema.column(n)
        for group in range(metadata.num_row_groups):
            chunk = metadata.row_group(group).column(n)
            if column.physical_type == "FIXED_LEN_BYTE_ARRAY":
                yield column.length * chunk.num_values
            elif column.physical_type == "BYTE_ARRAY":
                # Arrow cannot keep the delta encodings' repeats folded, so those go row by row.
                is_delta = any(each.startswith("DELTA") for each in chunk.encodings)
                folded = [] if is_delta else [column.path]
                file = pq.ParquetFile(
                    pa.BufferReader(content), metadata=metadata, read_dictionary=folded
                )
                size = 1 if is_delta else MAX_ROWS
                for batch in file.reader.iter_batches(size, [group], [n], use_threads=False):
                    yield sum(map(_unpacked_bytes, batch.columns))


def _unpacked_bytes(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type):
        lengths = pc.take(pc.binary_length(array.dictionary), array.indices)
        return pc.sum(lengths).as_py() or 0
    if pa.types.is_struct(array.type):
        return sum(map(_unpacked_bytes, array.flatten()))
    return _unpacked_bytes(array.values) if pa.types.is_nested(array.type) else array.nbytes
