"""Reads Parquet, after measuring what it would unpack to.

A file's size says little: it stores a text once, however many rows repeat it.
"""

import io
import itertools
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dream_jax.data.cells import MAX_FILE_BYTES, MAX_VALUES, Row, check_size
from dream_jax.errors import UserError

MAX_ROWS = 2_000_000


def rows(content: bytes, name: str) -> Iterator[Row]:
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        _check_size(content, file.metadata, name)
        if len(set(names := file.schema_arrow.names)) < len(names):
            raise UserError(f"{name}: two of its columns have the same name. Remove one.")
        groups = range(file.num_row_groups)
        batches = (batch for n in groups for batch in file.iter_batches(64, [n], use_threads=False))
        for number, row in enumerate((row for each in batches for row in each.to_pylist()), 1):
            yield f"{name}, row {number}", row
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise UserError(f"{name} is not a readable Parquet file: {error} Copy it again.") from None


def _check_size(content: bytes, metadata: pq.FileMetaData, name: str) -> None:
    groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
    values = sum(g.column(n).num_values for g in groups for n in range(metadata.num_columns))
    check_size(name, metadata.num_rows, MAX_ROWS, "rows")
    check_size(name, values, MAX_VALUES, "values")
    check_size(name, sum(group.total_byte_size for group in groups), MAX_FILE_BYTES, "bytes")
    for total in itertools.accumulate(_sizes(content, metadata)):
        check_size(name, total, MAX_FILE_BYTES, "bytes")


def _sizes(content: bytes, metadata: pq.FileMetaData) -> Iterator[int]:
    """The bytes of each piece of text, found without writing out any repeats."""
    for n, group in itertools.product(range(metadata.num_columns), range(metadata.num_row_groups)):
        column, chunk = metadata.schema.column(n), metadata.row_group(group).column(n)
        if column.physical_type == "FIXED_LEN_BYTE_ARRAY":
            yield column.length * chunk.num_values
        elif column.physical_type == "BYTE_ARRAY":
            # Arrow cannot keep the delta encodings' repeats folded, so those go row by row.
            is_delta = any(each.startswith("DELTA") for each in chunk.encodings)
            folded, size = ([], 1) if is_delta else ([column.path], MAX_ROWS)
            file = pq.ParquetFile(io.BytesIO(content), metadata=metadata, read_dictionary=folded)
            for batch in file.reader.iter_batches(size, [group], [n], use_threads=False):
                yield sum(map(_unpacked_bytes, batch.columns))


def _unpacked_bytes(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type):
        lengths = pc.take(pc.binary_length(array.dictionary), array.indices)
        return pc.sum(lengths).as_py() or 0
    if pa.types.is_struct(array.type):
        return sum(map(_unpacked_bytes, array.flatten()))
    return _unpacked_bytes(array.values) if pa.types.is_nested(array.type) else array.nbytes
