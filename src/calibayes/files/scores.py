"""Score files: .npz with `logits` or `probs`, `labels`, and optionally `classes`."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes._errors import InputError
from calibayes.files.atomic import write_npz
from calibayes.predictions import Predictions, ScoreKind

_KINDS: dict[str, ScoreKind] = {"logits": "logits", "probs": "probabilities"}
_HOW_TO_WRITE = "Write it with numpy.savez(path, logits=..., labels=...), or probs= for logits=."


def read_scores(path: Path) -> Predictions:
    """Read and validate a score file. Every error names the file."""
    try:
        arrays = _read_arrays(path)
        found = [name for name in _KINDS if name in arrays]
        if len(found) != 1 or "labels" not in arrays:
            raise InputError(
                "It needs the array 'labels', and one of 'logits' and 'probs'. "
                f"It has: {', '.join(arrays) or 'none of these'}. {_HOW_TO_WRITE}"
            )
        return Predictions.checked(
            arrays[found[0]], arrays["labels"], kind=_KINDS[found[0]], classes=arrays.get("classes")
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def write_scores(path: Path, data: Predictions) -> None:
    name = "logits" if data.kind == "logits" else "probs"
    narrow = data.scores.astype(np.float32)
    scores = narrow if np.array_equal(narrow, data.scores) else data.scores
    write_npz(path, **{name: scores}, labels=data.label_names, classes=data.classes)


def _read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    if not path.is_file():
        raise InputError("There is no such file.")
    if not zipfile.is_zipfile(path):
        raise InputError(f"This is not an .npz file, or it is cut short. {_HOW_TO_WRITE}")
    try:
        with np.load(path, allow_pickle=False) as archive:
            # Other arrays, such as ids, are named in errors but never loaded.
            wanted = (*_KINDS, "labels", "classes")
            return {name: archive[name] if name in wanted else np.empty(0) for name in archive}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"The file is damaged ({error}).") from None
    except ValueError as error:
        raise InputError(
            f"An array cannot be read ({error}). Pickled objects are never loaded: "
            "save names as text, with numpy.asarray(names, dtype=str)."
        ) from None
