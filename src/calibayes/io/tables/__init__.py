"""Any supported file as a table of named columns, with no opinion on what they mean."""

from pathlib import Path

from calibayes.errors import InputError
from calibayes.io.parts import PARQUET
from calibayes.io.tables.arrays import open_npy, open_npz, open_tensors
from calibayes.io.tables.delimited import open_delimited
from calibayes.io.tables.jsonlines import open_json, open_json_lines
from calibayes.io.tables.packed import COMPRESSIONS, is_packed
from calibayes.io.tables.parquet import open_parquet, open_parts
from calibayes.io.tables.table import Limit, Table
from calibayes.io.tables.text import Text
from calibayes.io.tables.workbook import open_workbook

__all__ = ["Limit", "Table", "open_table"]

_DELIMITED, _JSON_LINES = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson")
_WORKBOOKS, _TENSORS = (".xlsx", ".xlsm"), (".pt", ".pth")


def open_table(
    path: Path, limit: Limit, encoding: str | None = None, has_header: bool = False
) -> Table:
    """Formats that cannot be streamed are read here, and held to the limit.

    Unless text `has_header` for sure, its first lines show whether it has one.
    """
    if path.is_dir():
        return open_parts(path)
    if not path.is_file():
        raise InputError("There is no such file.")
    if path.stat().st_size == 0:
        raise InputError("The file is empty.")
    suffix, unpacked_suffix = path.suffix.lower(), text_suffix(path)
    if unpacked_suffix in _DELIMITED:
        return open_delimited(Text.of_file(path, encoding), has_header=has_header)
    if unpacked_suffix in _JSON_LINES:
        return open_json_lines(Text.of_file(path, encoding))
    if unpacked_suffix == ".json":
        return open_json(Text.of_file(path, encoding), limit)
    if suffix in PARQUET:
        return open_parquet(path)
    if suffix in _WORKBOOKS:
        return open_workbook(path, has_header)
    if suffix in _TENSORS:
        return open_tensors(path, limit, encoding)
    if suffix == ".npy":
        return open_npy(path, limit, encoding)
    if suffix == ".npz" or _may_be_npz(path):
        return open_npz(path, limit, encoding)
    text = [*_DELIMITED, *_JSON_LINES, ".json"]
    others = [*PARQUET, *_WORKBOOKS, ".npz", ".npy", *_TENSORS]
    raise InputError(
        f"The name must end in one of {', '.join(others + text)}. "
        f"Those from .csv on may be followed by {', '.join(COMPRESSIONS)}."
    )


def text_suffix(path: Path) -> str:
    """Return the suffix before that of any compression, and before the .out that SageMaker adds."""
    name = path.stem if is_packed(path) else path.name
    return Path(name.lower().removesuffix(".out")).suffix


def _may_be_npz(path: Path) -> bool:
    """An .npz is read under any name but another kind of archive's."""
    with path.open("rb") as file:
        return file.read(2) == b"PK" and not path.suffix.lower().startswith((".xls", ".od", ".zip"))
