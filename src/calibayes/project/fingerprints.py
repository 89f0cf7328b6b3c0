"""Hashes of what DVC cannot list as dependencies: the installed library, and users' files."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]

_SCORES = ("predictions.py", "files/splits.py", "project/score_files.py")
_NETWORK = ("vision/backbones.py", "vision/network.py", "vision/images.py")
_ENSEMBLE = (*_NETWORK, "vision/ensemble.py", "project/networks.py")
_POOLING = "ensembles/pooling.py"
_TRAINING = tuple(f"vision/{name}.py" for name in ("augmentation", "recipe", "training", "weights"))
_STUDY = ("study/grid.py", "study/procedures.py", "study/records.py")
_CALIBRATORS = (*_SCORES, *_STUDY, "calibrators", "gvi")
_SCORING = (*_CALIBRATORS, "metrics", "study/scoring.py")

#: The library code that decides each stage's result, beside its own module in `steps/`.
#: Checks, messages and logging are left out: an edit to them must not retrain a network.
STAGE_CODE = {
    "download": (
        *_SCORES,
        _POOLING,
        "files",
        "vision/data",
        "vision/images.py",
        "project/summaries.py",
    ),
    "train": (*_NETWORK, *_TRAINING, "ensembles/objectives.py", "project/summaries.py"),
    "logits": (*_SCORES, *_ENSEMBLE, _POOLING),
    "corrupt": (*_ENSEMBLE, "vision/corruptions.py", "vision/data"),
    "fit": (*_CALIBRATORS, "study/fitting.py"),
    "select_k": _SCORING,
    "evaluate": _SCORING,
    "shift": (*_SCORING, _POOLING, "study/shifted.py"),
    "report": (
        "report",
        "study",
        "project/table.py",
        "project/notes.py",
        "project/plots.py",
        "project/study_report.py",
        "project/shift_report.py",
    ),
}


def hash_code(stage: str, package: Path = _PACKAGE) -> str:
    parts = [package / part for part in (f"project/steps/{stage}.py", *STAGE_CODE[stage])]
    files = [file for part in parts for file in _sources_in(part) or [part]]
    # Read as text, so that a checkout's line endings make no difference.
    return hash_values([file.read_text(encoding="utf-8") for file in files])


def _sources_in(folder: Path) -> list[Path]:
    return sorted([*folder.rglob("*.py"), *folder.rglob("*.html")])


def hash_files(paths: Iterable[Path]) -> str:
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return hash_values(digests)


def hash_listing(paths: Iterable[Path]) -> str:
    """For gigabytes of images: names, sizes and times. If only a time changed, `download` runs
    again, writes the same bytes, and nothing after it is out of date.
    """
    stats = {str(path): path.stat() if path.exists() else path.lstat() for path in paths}
    return hash_values({k: [v.st_size, v.st_mtime_ns, v.st_ctime_ns] for k, v in stats.items()})


def hash_values(values: object) -> str:
    """16 hexadecimal digits for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
