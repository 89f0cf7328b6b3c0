"""Reading a Parquet file, or a folder of Parquet files (parts) that together hold one table."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from calibayes.errors import InputError, explaining
from calibayes.io.limits import Maximum
from calibayes.io.parts import PARQUET, parts_of, refuse_table_formats
from calibayes.io.tables.table import Table, values_at_once

_DAMAGE = pa.ArrowException, OSError, UnicodeError
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def open_parquet(path: Path) -> Table:
    """Open a Parquet file as a table that is read in batches."""
    with _opened(path, "The file") as file:
        return Table(lambda: _batches(path, "The file"), file.metadata.num_rows)


def open_parts(folder: Path) -> Table:
    """Open a folder of Parquet parts as one table. A subfolder region=north adds a column."""
    # `pyarrow.dataset` would read the folder name zip=007 as the number 7, and would fill a column
    # that one part lacks with nulls. Both change the user's data without a warning.
    parts = {path: f"The part {path.relative_to(folder)}" for path in parts_of(folder)}
    refuse_table_formats(folder, parts)
    if not parts:
        raise InputError(
            f"The folder has no file whose name ends in {' or '.join(PARQUET)}, and no "
            "samples_*.jsonl of lm-evaluation-harness."
        )
    schemas, rows = {}, 0
    for path, subject in parts.items():
        with _opened(path, subject) as file:
            if file.metadata.num_rows:
                keys = dict.fromkeys(_partition(path, folder, file.schema_arrow), pa.string())
                schemas[path] = pa.schema([*file.schema_arrow, *keys.items()])
                rows += file.metadata.num_rows
    schema = _common_schema({parts[path]: each for path, each in schemas.items()})

    def batches() -> Iterator[pa.RecordBatch]:
        for path in schemas:
            for batch in _batches(path, parts[path]):
                for key, value in _partition(path, folder, batch.schema).items():
                    batch = batch.append_column(key, pa.array([value] * len(batch), pa.string()))
                with explaining(f"{parts[path]} has incompatible column types", pa.ArrowException):
                    batch = batch.select(schema.names).cast(schema)
                yield batch

    note = f"Read {len(parts):,} Parquet part(s) as one table."
    return Table(lambda: _joined(batches()), rows, notes=[note])


@contextmanager
def _opened(path: Path, subject: str, **options: Any) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    cause = f"{subject} is not a whole Parquet file"
    with explaining(cause, *_DAMAGE), ParquetFile(path, **options) as file:
        Maximum.COLUMNS.check(file.metadata.num_columns)
        yield file


def _batches(path: Path, subject: str) -> Iterator[pa.RecordBatch]:
    with _opened(path, subject) as file:
        about = file.metadata
    groups = map(about.row_group, range(about.num_row_groups))
    if (group := next((each for each in groups if each.num_rows), None)) is None:
        return
    per_row = sum(group.column(i).num_values for i in range(group.num_columns)) / group.num_rows
    Maximum.PARQUET_ROW.check(per_row)
    rows_at_once = int(values_at_once(about.num_columns) / max(per_row, 1)) + 1
    # Without a buffer size, Arrow loads a whole row group, which can be the entire file.
    buffer = max(2**12, 2**23 // max(1, about.num_columns))
    with _opened(path, subject, buffer_size=buffer, pre_buffer=False) as file:
        for batch in filter(len, file.iter_batches(rows_at_once, use_threads=False)):
            with explaining(f"{subject} has text that is not UTF-8", pa.ArrowInvalid):
                batch.validate(full=True)
            yield batch


def _partition(part: Path, folder: Path, own: pa.Schema) -> dict[str, str | None]:
    """Return the column values that a Parquet file's folder names encode, as in region=north/."""
    pairs = (map(unquote, name.partition("=")) for name in part.relative_to(folder).parent.parts)
    return {
        key: None if value == _NO_PARTITION else value
        for key, equals, value in pairs
        if equals and key not in own.names
    }


def _common_schema(schemas: dict[str, pa.Schema]) -> pa.Schema:
    """Return one schema for several Parquet files, even if a column is integer in only some."""
    if not schemas:
        raise InputError("The Parquet files in the folder have no rows.")
    wanted = set(next(iter(schemas.values())).names)
    for subject, schema in schemas.items():
        if odd := wanted.symmetric_difference(schema.names):
            raise InputError(
                f"{subject} and the folder's first Parquet file differ in the column {min(odd)!r}."
            )
    with explaining("The Parquet parts have incompatible column types", pa.ArrowException):
        return pa.unify_schemas(list(schemas.values()), promote_options="permissive")


def _joined(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Merge small batches, because the first batch must have enough rows to infer column roles."""
    for first in batches:
        group, size = [first], first.nbytes
        while size <= 2**21 and (batch := next(batches, None)) is not None:
            group.append(batch)
            size += batch.nbytes
        yield from pa.Table.from_batches(group).combine_chunks().to_batches()
