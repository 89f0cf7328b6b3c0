"""The pipeline's own score files. They were checked on the way in, so nothing is guessed."""

from pathlib import Path

import numpy as np

from calibayes.files.atomic import write_npz
from calibayes.predictions import Predictions, ScoreKind

_ARRAYS: dict[ScoreKind, str] = {"logits": "logits", "probabilities": "probs"}


def write_split(path: Path, data: Predictions) -> None:
    narrow = data.scores.astype(np.float32)
    scores = narrow if np.array_equal(narrow, data.scores) else data.scores
    write_npz(path, **{_ARRAYS[data.kind]: scores}, labels=data.label_names, classes=data.classes)


def read_split(path: Path) -> Predictions:
    with np.load(path, allow_pickle=False) as file:
        [(kind, name)] = (pair for pair in _ARRAYS.items() if pair[1] in file)
        return Predictions.checked(file[name], file["labels"], kind=kind, classes=file["classes"])
