"""Any supported file as a table of named columns, with no opinion on what they mean."""

from pathlib import Path

from calibayes.errors import InputError
from calibayes.scorefiles.tables.arrays import open_npy, open_npz, open_tensors
from calibayes.scorefiles.tables.delimited import open_delimited
from calibayes.scorefiles.tables.parquet import open_parquet
from calibayes.scorefiles.tables.table import Limit, Table

__all__ = ["Limit", "Table", "open_table"]

_OPENERS = {
    ".npz": open_npz,
    ".npy": open_npy,
    ".pt": open_tensors,
    ".pth": open_tensors,
    ".parquet": open_parquet,
    ".pq": open_parquet,
}
_TEXT = (".csv", ".tsv", ".txt")


def open_table(path: Path, limit: Limit, encoding: str | None = None) -> Table:
    """Formats that cannot be streamed are read here, and held to the limit."""
    if not path.is_file():
        raise InputError("This is a folder." if path.is_dir() else "There is no such file.")
    if path.stat().st_size == 0:
        raise InputError("The file is empty.")
    if path.suffix.lower() in _TEXT:
        return open_delimited(path, encoding)
    if opener := _OPENERS.get(path.suffix.lower()):
        return opener(path, limit)
    # An .npz is read under any name.
    with path.open("rb") as file:
        if file.read(2) == b"PK" and not path.suffix.lower().startswith((".xls", ".od", ".zip")):
            return open_npz(path, limit)
    raise InputError(f"The name must end in one of {', '.join([*_OPENERS, *_TEXT])}.")
