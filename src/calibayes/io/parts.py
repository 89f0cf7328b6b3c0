"""The files that make up a folder of Parquet parts, as Spark, Dask and Arrow write one."""

import re
from collections.abc import Iterable
from pathlib import Path

from calibayes.errors import InputError

PARQUET = (".parquet", ".pq")

#: Table formats that keep replaced and deleted rows on disk, and the files that mark each format.
_TABLE_FORMATS = {
    "a Delta": "_delta_log",
    "an Iceberg": "metadata/*.metadata.json*",
    "a Hudi": ".hoodie",
    "a Paimon": "snapshot/snapshot-[0-9]*",
}


def parts_of(folder: Path) -> list[Path]:
    """In the order of their numbers, so that part.2 comes before part.10."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() in PARQUET)
    parts = [
        p for p in found if p.is_file() and not any(map(is_aside, p.relative_to(folder).parts))
    ]
    return sorted(parts, key=lambda p: re.sub(r"\d+", lambda m: m[0].zfill(20), p.as_posix()))


def refuse_table_formats(folder: Path, parts: Iterable[Path]) -> None:
    """Raise InputError if the folder is, contains or lies in a table that keeps old files."""
    inner = {folder / each for part in parts for each in part.relative_to(folder).parents}
    for root in (folder, *folder.resolve().parents, *sorted(inner)):
        for name, marker in _TABLE_FORMATS.items():
            if any(root.glob(marker)):
                raise InputError(
                    f"{'This' if root == folder else root} is {name} table, whose parts may be out "
                    "of date. Export the table's current rows to a Parquet file first."
                )


def is_aside(name: str) -> bool:
    """Whether it is a writer's own file or folder, as _SUCCESS, _temporary and checksums are."""
    return name.startswith((".", "_")) and "=" not in name
