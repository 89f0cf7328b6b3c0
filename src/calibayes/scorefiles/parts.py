"""The files that make up a folder of Parquet parts, as Spark, Dask and Arrow write one."""

import re
from pathlib import Path

PARQUET = (".parquet", ".pq")


def parts_of(folder: Path) -> list[Path]:
    """In the order of their numbers, so that part.2 comes before part.10."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() in PARQUET)
    parts = [
        p for p in found if p.is_file() and not any(map(is_aside, p.relative_to(folder).parts))
    ]
    return sorted(parts, key=lambda p: re.sub(r"\d+", lambda m: m[0].zfill(20), p.as_posix()))


def is_aside(name: str) -> bool:
    """Whether it is a writer's own file or folder, as _SUCCESS, _temporary and checksums are."""
    return name.startswith((".", "_")) and "=" not in name
