"""Opening a file of any supported format as a table, without interpreting its columns."""

from pathlib import Path

from calibayes.errors import InputError
from calibayes.io.parts import PARQUET, parts_of
from calibayes.io.tables.arrays import open_npy, open_npz, open_tensors
from calibayes.io.tables.compression import COMPRESSIONS, is_compressed
from calibayes.io.tables.delimited import open_delimited
from calibayes.io.tables.jsonlines import open_json, open_json_lines
from calibayes.io.tables.lm_eval import (
    are_samples,
    holds_samples,
    open_converted_samples,
    open_sample_files,
    open_samples,
)
from calibayes.io.tables.parquet import open_parquet, open_parts
from calibayes.io.tables.table import Limit, Table
from calibayes.io.tables.text import Text
from calibayes.io.tables.tokens import with_token_rows
from calibayes.io.tables.workbook import open_workbook

__all__ = ["Limit", "Table", "open_table"]

DELIMITED, _WORKBOOKS = (".csv", ".tsv", ".txt"), (".xlsx", ".xlsm")
TEXT = *DELIMITED, ".jsonl", ".ndjson", ".json"
_ARRAYS = {".npz": open_npz, ".npy": open_npy, ".pt": open_tensors, ".pth": open_tensors}


def open_table(
    path: Path, limit: Limit, encoding: str | None = None, has_header: bool = False
) -> Table:
    """Open a file or a folder of files as a table, choosing the format by the suffix.

    `limit` applies to the formats that must be loaded whole. Unless `has_header` is true, the
    first lines of a CSV file or a sheet decide whether it has a header.
    """
    return with_token_rows(_open(path, limit, encoding, has_header))


def open_json_text(text: Text, path: Path, limit: Limit) -> Table:
    """Open the text of a JSON or JSON Lines file as a table."""
    if holds_samples(text):
        return open_samples(text, path.name, limit)
    return open_json(text, limit) if text_suffix(path) == ".json" else open_json_lines(text)


def _open(path: Path, limit: Limit, encoding: str | None, has_header: bool) -> Table:
    if path.is_dir():
        samples = [each for each in parts_of(path) if each.suffix.lower() not in PARQUET]
        return open_sample_files(samples, limit, encoding) if samples else open_parts(path)
    if not path.is_file():
        raise InputError("There is no such file.")
    if path.stat().st_size == 0:
        raise InputError("The file is empty.")
    suffix, inner_suffix = path.suffix.lower(), text_suffix(path)
    if inner_suffix in TEXT:
        text = Text.of_file(path, encoding)
        if inner_suffix in DELIMITED:
            return open_delimited(text, has_header=has_header)
        return open_json_text(text, path, limit)
    if suffix in PARQUET:
        table = open_parquet(path)
        return open_converted_samples(table, path.name) if are_samples(table.names) else table
    if suffix in _WORKBOOKS:
        return open_workbook(path, has_header)
    if suffix in _ARRAYS or _may_be_npz(path):
        return _ARRAYS.get(suffix, open_npz)(path, limit, encoding)
    raise InputError(
        f"The file name must end in one of {', '.join([*PARQUET, *_WORKBOOKS, *_ARRAYS, *TEXT])}. "
        f"The suffix of a text format may be followed by {', '.join(COMPRESSIONS)}."
    )


def text_suffix(path: Path) -> str:
    """Return a file's suffix, ignoring a compression suffix and the .out that SageMaker adds."""
    name = path.stem if is_compressed(path) else path.name
    return Path(name.lower().removesuffix(".out")).suffix


def _may_be_npz(path: Path) -> bool:
    """Return whether a file is a zip archive whose suffix names no other zip-based format."""
    with path.open("rb") as file:
        return file.read(2) == b"PK" and not path.suffix.lower().startswith((".xls", ".od", ".zip"))
