"""The .npz files in which the pipeline stores the scores and labels of each data split.

Their rows were validated when the user's files were read, and their layout is fixed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from calibayes.data.arrays import Floats, ScoreKind
from calibayes.data.confidence import Confidence
from calibayes.data.forecasts import Forecast, Forecasting
from calibayes.data.rows import TASKS, Rows
from calibayes.data.sampling import Sampling
from calibayes.data.tasks import MULTI_LABEL
from calibayes.storage.atomic import write_npz
from calibayes.storage.json_file import JsonFile

SPLITS = ("train", "validation", "test")
SHIFTED = "shifted.npz"  # The sets of shifted rows on which `ShiftAware` is fitted.
AWARE_FILE = "shift-aware.safetensors"
CLEAN = "none"  # The name of the uncorrupted images in a list of corruptions.

_SEGMENTS = "by_"  # The name of each array of segment values starts with this prefix.
_FEATURES = "feature_"
_ARRAYS: dict[ScoreKind, str] = {"logits": "logits", "probabilities": "probs"}
#: The array for each field of `Sampling`. The names let the commands read a split too.
_SAMPLING = {each.name: each.name for each in fields(Sampling)} | {"weights": "sample_weight"}


class DataSummary(JsonFile):
    """The size and content hash of a prepared data set, and how the data set was read."""

    file_name = "summary.json"

    hash: str
    rows: dict[str, int]
    classes: int
    raw: str = ""  # A hash of the files from which the data set was prepared.
    settings: str = ""  # A hash of the settings with which the data set was prepared.
    reading: dict[str, Any] = Field(default_factory=dict)  # A `Reading`, for score files.


def write_splits(folder: Path, splits: Mapping[str, Rows]) -> None:
    """Write one .npz file per split, with the rows' scores, labels, sampling and other columns.

    A missing train split becomes a file without arrays, as DVC has no optional dependencies.
    """
    for split in SPLITS:
        data = splits.get(split)
        arrays = {} if data is None else _arrays_of(data) | _sampling_arrays(data.sampling)
        write_npz(folder / f"{split}.npz", **arrays)


def _arrays_of(data: Rows) -> dict[str, NDArray[Any]]:
    segments = {_SEGMENTS + name: cells.astype(str) for name, cells in data.segments.items()}
    features = {
        _FEATURES + name: cells.astype(str) if cells.dtype == object else cells
        for name, cells in data.features.items()
    }
    return _scores_and_labels(data) | segments | features


def _scores_and_labels(data: Rows) -> dict[str, NDArray[Any]]:
    """Return the main arrays of a split, in a layout in which the commands recognise its task."""
    if isinstance(data.task, Confidence):
        given = _as_given(data)
        return {"confidence": given, "correct": data.labels, "task": np.array(data.task.name)}
    if isinstance(task := data.task, Forecasting):
        stated = {task.form: data.scores} | (
            {"levels": task.levels} if task.form == "quantiles" else {}
        )
        named = dict(zip(task.columns, data.scores.T, strict=True))
        return (named if "mean" in named else stated) | {"y": data.labels}
    narrow = data.scores.astype(np.float32)
    scores = narrow if np.array_equal(narrow, data.scores) else data.scores
    labels = data.label_names if data.task.is_exclusive else data.labels
    return {_ARRAYS[data.kind]: scores, "labels": labels, "classes": data.classes}


def _as_given(data: Rows) -> Floats:
    """Return confidences on the user's scale, without the rounding errors of converting them."""
    numbers = data.task.narrowed(data.scores)
    rounded = numbers.round(10)
    is_exact = (data.task.widened(rounded, data.kind) == data.scores).all(axis=1)
    return np.where(is_exact, rounded[:, 0], numbers[:, 0])


def _sampling_arrays(sampling: Sampling, prefix: str = "") -> dict[str, NDArray[Any]]:
    """Return the arrays of a `Sampling`, whose groups are only numbers. Plain rows need none."""
    if sampling.is_plain and sampling.times is None:
        return {}
    values = {prefix + name: getattr(sampling, field) for field, name in _SAMPLING.items()}
    return {name: np.asarray(each) for name, each in values.items() if each is not None}


def _sampling_in(arrays: Mapping[str, NDArray[Any]], rows: int, prefix: str = "") -> Sampling:
    found = {field: arrays[prefix + x] for field, x in _SAMPLING.items() if prefix + x in arrays}
    values: dict[str, Any] = {field: x if x.ndim else x.item() for field, x in found.items()}
    return replace(Sampling.independent(rows), **values)


def read_split(path: Path) -> Rows:
    """Return the rows in the .npz file of one data split, with any segments and features."""
    with np.load(path, allow_pickle=False) as file:
        rows = _plain_rows(file)
        segments = {x.removeprefix(_SEGMENTS): file[x] for x in file if x.startswith(_SEGMENTS)}
        stored = {x.removeprefix(_FEATURES): file[x] for x in file if x.startswith(_FEATURES)}
        sampling = _sampling_in(file, len(rows))
    features = {name: x.astype(object) if x.dtype.kind == "U" else x for name, x in stored.items()}
    return replace(rows, sampling=sampling, segments=segments, features=features)


def _plain_rows(file: Mapping[str, NDArray[Any]]) -> Rows:
    """Return the scores and labels of a split as independent rows."""
    if "y" in file:
        forecast = Forecast(**{each.name: file.get(each.name) for each in fields(Forecast)})
        return Rows.checked(forecast, file["y"], kind="forecast")
    if "task" in file:
        task = TASKS[file["task"].item()]
        return Rows.checked(file["confidence"], file["correct"], kind="confidence", task=task)
    [(kind, name)] = (pair for pair in _ARRAYS.items() if pair[1] in file)
    scores, labels, classes = file[name].astype(np.float64), file["labels"], file["classes"]
    if labels.ndim == 2:  # Multi-label rows have a column of flags for each label.
        return Rows(scores, kind, labels, classes, Sampling.independent(len(labels)), MULTI_LABEL)
    return Rows.checked(scores, labels, kind=kind, classes=classes)


def write_members(folder: Path, scores: NDArray[Any]) -> None:
    """Write an ensemble's test scores, of shape (members, rows, classes). Skip a single model."""
    if len(scores) > 1:
        write_npz(folder / "members.npz", members=scores)


def write_shifted(folder: Path, sets: Sequence[tuple[str, Rows]]) -> None:
    """Write distribution-shifted data sets to one file, each with the name of its shift."""
    if sets:
        kinds, rows = [name for name, _ in sets], [_arrays_of(data) for _, data in sets]
        joined = {
            key: first if key in ("classes", "task") else np.concatenate([x[key] for x in rows])
            for key, first in rows[0].items()
        }
        for place, (_, data) in enumerate(sets):
            joined |= _sampling_arrays(data.sampling, f"{place}_")
        write_npz(folder / SHIFTED, **joined, kinds=kinds, sizes=[len(data) for _, data in sets])


def read_shifted(folder: Path) -> list[tuple[str, Rows]]:
    """Return the named distribution-shifted data sets that are stored in a folder, if any."""
    if not (arrays := read_arrays(folder / SHIFTED)):
        return []
    rows, ends = read_split(folder / SHIFTED), arrays["sizes"].cumsum()
    parts = map(rows.take, np.split(np.arange(len(rows)), ends[:-1]))
    sets = (
        replace(x, sampling=_sampling_in(arrays, len(x), f"{at}_")) for at, x in enumerate(parts)
    )
    return list(zip(arrays["kinds"].tolist(), sets, strict=True))


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Return all arrays of an .npz file by name, or an empty dict if the file does not exist."""
    if not path.exists():
        return {}
    with np.load(path, allow_pickle=False) as file:
        return dict(file)
