"""A data set as score files: the user's own, and those that the `logits` stage writes."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from calibayes._errors import InputError
from calibayes._settings import Settings
from calibayes.files.atomic import write_npz
from calibayes.files.scores import read_scores, write_scores
from calibayes.predictions import Predictions
from calibayes.project.workspace import home
from calibayes.study.procedures import Splits

SPLITS = ("train", "validation", "test")


class ScorePaths(Settings):
    train: Path | None = None
    validation: Path
    test: Path


class ScoreSource(Settings):
    """A data set of score files, as params.yaml describes it."""

    scores: ScorePaths

    @property
    def paths(self) -> dict[str, Path]:
        return {split: home() / path.expanduser() for split, path in self.scores if path}

    def read(self) -> dict[str, Predictions]:
        """The splits, checked against each other, their columns in the validation file's order."""
        paths = self.paths
        splits = {split: read_scores(path) for split, path in paths.items()}
        for split, data in splits.items():
            try:
                splits[split] = _like(splits["validation"], data)
            except InputError as error:
                raise InputError(f"{paths[split]} {error} as {paths['validation']}.") from None
        for first, second in combinations(splits, 2):
            if _overlap(splits[first], splits[second]):
                raise InputError(
                    f"The {first} and {second} files hold the same scores, or most of one is in "
                    "the other. A calibrator has to be judged on rows that played no part in it."
                )
        return splits


def _overlap(first: Predictions, second: Predictions) -> bool:
    if np.array_equal(first.scores, second.scores):
        return True
    rows = [{hash(row.tobytes()) for row in data.scores} for data in (first, second)]
    # Coarse scores, such as a forest's votes, repeat by chance: within a file as well as across.
    all_differ = len(rows[0]) + len(rows[1]) > 0.99 * (len(first) + len(second))
    return all_differ and len(rows[0] & rows[1]) > min(map(len, rows)) / 2


def _like(reference: Predictions, data: Predictions) -> Predictions:
    if data.kind != reference.kind:
        raise InputError(f"holds {data.kind}, and must hold the same kind of scores")
    names, wanted = data.classes.tolist(), reference.classes.tolist()
    if len(names) != len(wanted):
        raise InputError(f"has {len(names)} classes, and must have the same {len(wanted)}")
    if missing := [name for name in wanted if name not in names]:
        raise InputError(f"has no class {missing[0]!r}, and must have the same classes")
    order = np.array([names.index(name) for name in wanted])
    labels = np.argsort(order)[data.labels]
    return replace(data, scores=data.scores[:, order], labels=labels, classes=reference.classes)


def write_splits(folder: Path, splits: dict[str, Predictions]) -> None:
    """DVC has no optional dependencies, so an absent train split is a file with no arrays."""
    for split in SPLITS:
        if split in splits:
            write_scores(folder / f"{split}.npz", splits[split])
        else:
            write_npz(folder / f"{split}.npz")


def read_splits(folder: Path, seed: int) -> Splits:
    """The rows that calibrators are fitted and chosen on. The test file is not opened."""
    train = folder / "train.npz"
    with np.load(train) as archive:
        has_train = bool(archive.files)
    return Splits(
        train=read_scores(train) if has_train else None,
        validation=read_scores(folder / "validation.npz"),
        seed=seed,
    )
