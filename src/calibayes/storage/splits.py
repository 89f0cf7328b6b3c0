"""The pipeline's own score files. They were checked on the way in, so nothing is guessed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from calibayes.data.arrays import ScoreKind
from calibayes.data.rows import Rows
from calibayes.storage.atomic import write_npz
from calibayes.storage.json_file import JsonFile

SPLITS = ("train", "validation", "test")
SHIFTED = "shifted.npz"  # sets of shifted rows, which `ShiftAware` is fitted on
AWARE_FILE = "shift-aware.safetensors"
CLEAN = "none"  # among the corruptions, the name of the images as they are

_SEGMENTS = "by_"  # starts the name of each column of segments
_ARRAYS: dict[ScoreKind, str] = {"logits": "logits", "probabilities": "probs"}


class DataSummary(JsonFile):
    file_name = "summary.json"

    hash: str
    rows: dict[str, int]
    classes: int
    raw: str = ""  # a hash of the files that it was made of
    settings: str = ""  # and one of how
    reading: dict[str, Any] = Field(default_factory=dict)  # of score files: a `Reading`


def write_splits(
    folder: Path, splits: Mapping[str, Rows], segments: Mapping[str, NDArray[Any]]
) -> None:
    """DVC has no optional dependencies, so an absent train split is a file with no arrays."""
    for split in SPLITS:
        arrays = _arrays_of(splits[split]) if split in splits else {}
        if split == "test":
            arrays |= {_SEGMENTS + name: cells.astype(str) for name, cells in segments.items()}
        write_npz(folder / f"{split}.npz", **arrays)


def _arrays_of(data: Rows) -> dict[str, NDArray[Any]]:
    narrow = data.scores.astype(np.float32)
    scores = narrow if np.array_equal(narrow, data.scores) else data.scores
    return {_ARRAYS[data.kind]: scores, "labels": data.label_names, "classes": data.classes}


def read_split(path: Path) -> Rows:
    with np.load(path, allow_pickle=False) as file:
        [(kind, name)] = (pair for pair in _ARRAYS.items() if pair[1] in file)
        return Rows.checked(file[name], file["labels"], kind=kind, classes=file["classes"])


def read_segments(path: Path) -> dict[str, NDArray[Any]]:
    with np.load(path, allow_pickle=False) as file:
        names = (name for name in file if name.startswith(_SEGMENTS))
        return {name.removeprefix(_SEGMENTS): file[name] for name in names}


def write_members(folder: Path, scores: NDArray[Any]) -> None:
    """Keep the (M, n, C) scores of the test rows, if they are an ensemble's."""
    if len(scores) > 1:
        write_npz(folder / "members.npz", members=scores)


def write_shifted(folder: Path, sets: Sequence[tuple[str, Rows]]) -> None:
    """Each comes with the name of its kind."""
    arrays = {
        "kinds": np.array([name for name, _ in sets]),
        "sizes": np.array([len(x) for _, x in sets]),
    }
    if sets:
        rows = [_arrays_of(data) for _, data in sets]
        joined = {key: np.concatenate([each[key] for each in rows]) for key in rows[0]}
        write_npz(folder / SHIFTED, **joined | arrays | {"classes": rows[0]["classes"]})


def read_shifted(folder: Path) -> list[tuple[str, Rows]]:
    if not (arrays := read_arrays(folder / SHIFTED)):
        return []
    rows, ends = read_split(folder / SHIFTED), arrays["sizes"].cumsum()
    parts = map(rows.take, np.split(np.arange(len(rows)), ends[:-1]))
    return list(zip(arrays["kinds"].tolist(), parts, strict=True))


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Those of an .npz file, or none if it is absent."""
    if not path.exists():
        return {}
    with np.load(path, allow_pickle=False) as file:
        return dict(file)
