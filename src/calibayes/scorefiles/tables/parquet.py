"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from calibayes.errors import explaining
from calibayes.scorefiles.tables.table import VALUES_AT_ONCE, Limit, Table

_DAMAGE = "This is not a whole Parquet file", pa.ArrowException, OSError


def open_parquet(path: Path, limit: Limit) -> Table:
    from pyarrow.parquet import ParquetFile

    with explaining(*_DAMAGE), ParquetFile(path) as file:
        about = file.metadata
    group = about.row_group(0) if about.num_rows else None
    values = sum(group.column(i).num_values for i in range(group.num_columns)) if group else 0
    rows_at_once = VALUES_AT_ONCE * group.num_rows // values + 1 if group and values else 1000

    def batches() -> Iterator[pa.RecordBatch]:
        # Without a buffer, a row group is read whole, and one can be the whole file.
        buffer = max(2**14, 2**23 // max(1, about.num_columns))
        with explaining(*_DAMAGE), ParquetFile(path, buffer_size=buffer, pre_buffer=False) as file:
            yield from filter(len, file.iter_batches(rows_at_once, use_threads=False))

    return Table(batches, about.num_rows)
