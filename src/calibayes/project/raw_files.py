"""Hashing a data set's raw files, and running without them on splits that `dvc pull` fetched."""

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
    """Return a hash of the score files or the images that a data set is made from."""
    if isinstance(source, ScoreSource):
        return content_hash(source.files(*folders()))
    from calibayes.vision.data.collection import files_in  # Score files skip importing Pillow.
    from calibayes.vision.data.finding import folder_of

    folder = folder_of(source, home())
    return hash_files(files_in(folder) if folder else [])


def hash_files(paths: list[Path]) -> str:
    """Hash the files' contents and their relative names, with the same result in every clone.

    Images can take gigabytes, so the hash is cached under the files' sizes and modification times.
    """
    stats = {str(path): path.stat() if path.exists() else path.lstat() for path in paths}
    listing = content_hash({k: [v.st_size, v.st_mtime_ns, v.st_ctime_ns] for k, v in stats.items()})
    if not (known := home() / STATE / "hashes" / listing).exists():
        top = os.path.commonpath([path.parent for path in paths] or [Path()])
        named = {x.relative_to(top).as_posix(): x if x.is_file() else None for x in paths}
        write_text(known, content_hash(named))
    return known.read_text(encoding="utf-8")


def hash_settings(source: ImageSource | ScoreSource, seed: int) -> str:
    """Hash the settings that, together with the raw files, determine a data set's splits."""
    given = source.model_dump(mode="json", exclude={"train"}, exclude_defaults=True)
    return content_hash([given, seed if isinstance(source, ImageSource) else None])


def pulled_copy(source: ImageSource | ScoreSource, seed: int, data: Path) -> Path | None:
    """Return a folder with a data set's splits from `dvc pull`, if the raw files are missing.

    The folder is a copy of `data`, because DVC deletes `data` before it runs `download` again.
    Return None if the raw files are available, or if the splits were made with other settings.
    """
    if _has_raw_files(source):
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
    """Raise InputError if the splits come from other raw files than dvc.lock records."""
    lock = YAML(typ="safe").load(file) if (file := Path("dvc.lock")).exists() else None
    stage = (lock or {}).get("stages", {}).get(f"download@{name}", {})
    fingerprint = hashlib.md5(summary.raw.encode(), usedforsecurity=False).hexdigest()
    for each in stage.get("deps", ()):
        if each["path"].endswith(f".fingerprints/data/{name}") and each["md5"] != fingerprint:
            raise InputError(
                "The raw files are missing, and the local splits were made from other data than "
                "dvc.lock records. Run `dvc pull`, or restore the raw files."
            )


def _has_raw_files(source: ImageSource | ScoreSource) -> bool:
    """Return whether a data set's raw files are on this machine or can be downloaded."""
    if isinstance(source, ScoreSource):
        return any(path.exists() for path in source.paths(*folders()))
    from calibayes.vision.data.finding import folder_of

    try:
        folder_of(source, home())
    except InputError:
        return False
    return True
