"""Listing the files (parts) of a folder from Spark, Dask, Arrow or lm-evaluation-harness."""

import re
from collections.abc import Iterable
from pathlib import Path

from calibayes.errors import InputError

PARQUET = (".parquet", ".pq")

_SAMPLES = "samples_*.jsonl"  # lm-evaluation-harness writes one such file for each task.

#: Table formats that keep replaced and deleted rows on disk, and the files that mark each format.
_TABLE_FORMATS = {
    "a Delta": "_delta_log",
    "an Iceberg": "metadata/*.metadata.json*",
    "a Hudi": ".hoodie",
    "a Paimon": "snapshot/snapshot-[0-9]*",
}


def parts_of(folder: Path) -> list[Path]:
    """Return a folder's Parquet files, or else its logged samples, with part.2 before part.10."""
    found = (x for x in folder.rglob("*") if x.suffix.lower() in PARQUET or x.match(_SAMPLES))
    parts = [path for path in found if path.is_file() and not _is_hidden(path.relative_to(folder))]
    parts = [path for path in parts if path.suffix.lower() in PARQUET] or parts
    return sorted(parts, key=lambda p: re.sub(r"\d+", lambda m: m[0].zfill(20), p.as_posix()))


def refuse_table_formats(folder: Path, parts: Iterable[Path]) -> None:
    """Raise InputError if a folder is, contains or is inside a Delta table or a similar table."""
    inner = {folder / each for part in parts for each in part.relative_to(folder).parents}
    for root in (folder, *folder.resolve().parents, *sorted(inner)):
        for name, marker in _TABLE_FORMATS.items():
            if any(root.glob(marker)):
                raise InputError(
                    f"{'This' if root == folder else root} is {name} table, whose parts may be out "
                    "of date. Export the table's current rows to a Parquet file first."
                )


def _is_hidden(path: Path) -> bool:
    """Return whether a path is a writer's bookkeeping, such as _temporary or a .crc checksum."""
    return any(name.startswith((".", "_")) and "=" not in name for name in path.parts)
