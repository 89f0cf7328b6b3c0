"""A data set's raw files: their hash, and doing without them in a clone that has pulled."""

import hashlib
import os
import shutil
from pathlib import Path

from ruamel.yaml import YAML

from calibayes.errors import InputError
from calibayes.io.source import ScoreSource
from calibayes.project.workspace import STATE, folders, home
from calibayes.storage.atomic import write_bytes, write_text
from calibayes.storage.hashing import content_hash
from calibayes.storage.splits import DataSummary
from calibayes.vision.data.source import ImageSource


def hash_raw_files(source: ImageSource | ScoreSource) -> str:
    if isinstance(source, ScoreSource):
        return content_hash(source.files(*folders()))
    from calibayes.vision.data.collection import files_in  # score files need no Pillow
    from calibayes.vision.data.finding import folder_of

    folder = folder_of(source, home())
    return hash_files(files_in(folder) if folder else [])


def hash_files(paths: list[Path]) -> str:
    """A hash of contents and of names below their common folder, so the same in any clone.

    It is remembered under their sizes and times, since images take gigabytes.
    """
    stats = {str(path): path.stat() if path.exists() else path.lstat() for path in paths}
    listing = content_hash({k: [v.st_size, v.st_mtime_ns, v.st_ctime_ns] for k, v in stats.items()})
    if not (known := home() / STATE / "hashes" / listing).exists():
        top = os.path.commonpath([path.parent for path in paths] or [Path()])
        named = {x.relative_to(top).as_posix(): x if x.is_file() else None for x in paths}
        write_text(known, content_hash(named))
    return known.read_text(encoding="utf-8")


def hash_settings(source: ImageSource | ScoreSource, seed: int) -> str:
    """Of all that decides the splits, beside the raw files."""
    given = source.model_dump(mode="json", exclude={"train"}, exclude_defaults=True)
    return content_hash([given, seed if isinstance(source, ImageSource) else None])


def pulled_copy(source: ImageSource | ScoreSource, seed: int, data: Path) -> Path | None:
    """If no raw file is here, a folder with the splits that were made of them with these settings.

    It is a copy of `data`, which DVC deletes before `download` runs again.
    """
    if _can_be_had(source):
        return None
    settings = hash_settings(source, seed)
    copy, last = home() / STATE / "pulled" / settings, DataSummary.file_name
    if (data / last).exists() and (summary := DataSummary.load(data)).settings == settings:
        if (copy / last).exists() and DataSummary.load(copy) == summary:
            return copy
        shutil.rmtree(copy, ignore_errors=True)
        for file in [*data.glob("*.npz"), data / last]:
            write_bytes(copy / file.name, file.read_bytes())
    return copy if (copy / last).exists() else None


def require_locked_splits(name: str, summary: DataSummary) -> None:
    """Refuse splits that were made of other raw files than those that dvc.lock records."""
    lock = YAML(typ="safe").load(file) if (file := Path("dvc.lock")).exists() else None
    stage = (lock or {}).get("stages", {}).get(f"download@{name}", {})
    fingerprint = hashlib.md5(summary.raw.encode(), usedforsecurity=False).hexdigest()
    for each in stage.get("deps", ()):
        if each["path"].endswith(f".fingerprints/data/{name}") and each["md5"] != fingerprint:
            raise InputError(
                "Its raw files are not here, and its splits here are of other data than dvc.lock "
                "records. Run `dvc pull`, or put the raw files back."
            )


def _can_be_had(source: ImageSource | ScoreSource) -> bool:
    if isinstance(source, ScoreSource):
        return any(path.exists() for path in source.paths(*folders()))
    from calibayes.vision.data.finding import folder_of

    try:
        folder_of(source, home())
    except InputError:
        return False
    return True
