"""A data set as score files: the user's own, and those that the `logits` stage writes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, cycle
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from calibayes._errors import InputError
from calibayes._settings import Settings
from calibayes.ensembles.pooling import pooled
from calibayes.files.atomic import write_npz
from calibayes.files.options import ReadOptions
from calibayes.files.splits import read_split, write_split
from calibayes.predictions import Floats, Predictions, Reference
from calibayes.project.workspace import home
from calibayes.study.procedures import Splits, check_apart

SPLITS = ("train", "validation", "test")


def _as_paths(given: object) -> object:
    if given == []:
        raise ValueError("must be a file's path, or a list with one for each member")
    return given if isinstance(given, list) else [given]


_Paths = Annotated[tuple[Path, ...], BeforeValidator(_as_paths)]


class ScorePaths(Settings):
    """Each split has one file, or one for each member of an ensemble."""

    train: _Paths | None = None
    validation: _Paths
    test: _Paths

    def resolved(self) -> dict[str, list[Path]]:
        return {split: [home() / p.expanduser() for p in paths] for split, paths in self if paths}


class Loaded(NamedTuple):
    splits: dict[str, Predictions]  # pooled, their columns in the validation file's order
    notes: list[str]  # how each file was read
    members: Floats  # (M, n, C), the scores of the test rows


class ScoreSource(Settings):
    """A data set of score files, as params.yaml describes it."""

    scores: ScorePaths
    labels: ScorePaths | None = None
    read: ReadOptions = ReadOptions()

    @property
    def files(self) -> list[Path]:
        given = (each.resolved() for each in (self.scores, self.labels) if each)
        return [path for splits in given for paths in splits.values() for path in paths]

    def load(self) -> Loaded:
        from calibayes.files.scores import ScoreFile  # most stages need no pyarrow

        paths, labels = self.scores.resolved(), self.labels.resolved() if self.labels else {}
        sizes = {split: len(files) for split, files in paths.items()}
        if len(set(sizes.values())) > 1:
            raise InputError(f"Every split needs a file for each member, but they have {sizes}.")
        if any(len(files) not in (1, sizes["test"]) for files in labels.values()):
            raise InputError("`labels` needs one file for a split, or one for each member.")
        members: dict[str, list[Predictions]] = {split: [] for split in paths}
        notes, like = [], None
        for split in sorted(paths, key=lambda split: split != "validation"):
            for path, own_labels in zip(paths[split], cycle(labels.get(split) or [None])):
                try:
                    file = ScoreFile(path, self.read, like=like, labels=own_labels)
                    members[split].append(data := file.read())
                except InputError as error:
                    raise InputError(with_keys_for_flags(str(error))) from None
                like = like or Reference(str(file.path), data.classes, data.kind)
                notes.append(with_keys_for_flags(f"{file.path.name}: {' '.join(file.notes)}"))
        for each in zip(*members.values(), strict=True):
            check_apart(dict(zip(members, each, strict=True)))
        splits = {split: _pooled(members[split], paths[split]) for split in paths}
        return Loaded(splits, notes, np.stack([each.scores for each in members["test"]]))


def _pooled(members: Sequence[Predictions], paths: Sequence[Path]) -> Predictions:
    for (one, first), (other, second) in combinations(zip(members, paths, strict=True), 2):
        if not np.array_equal(one.labels, other.labels):
            raise InputError(
                f"{first} and {second} have different labels. An ensemble's files must hold the "
                "same rows, in the same order."
            )
        if np.array_equal(one.scores, other.scores):
            raise InputError(f"{first} and {second} hold the same scores. Name each member once.")
    if len(members) == 1:
        return members[0]
    scores = np.stack([each.scores if each.kind != "logits" else each.logits for each in members])
    return replace(members[0], scores=pooled(scores, members[0].kind))


def with_keys_for_flags(message: str) -> str:
    """The reader's messages name the commands' flags. Here the settings are in params.yaml."""

    def key(flag: re.Match[str]) -> str:
        name = flag[2].replace("-", "_").replace("id_column", "id_columns")
        value = f": {flag[3].strip()}" if flag[3] else ""
        return f"{'set ' if flag[1] else ''}`{'read.' * (name != 'labels')}{name}{value}`"

    flags = "scores|label-column|id-column|columns|classes|first-label|labels"
    return re.sub(
        rf"(pass )?(?<![\w-])--({flags})\b( (?:logits|probabilities|[01])\b)?", key, message
    )


def write_splits(folder: Path, splits: dict[str, Predictions]) -> None:
    """DVC has no optional dependencies, so an absent train split is a file with no arrays."""
    for split in SPLITS:
        if split in splits:
            write_split(folder / f"{split}.npz", splits[split])
        else:
            write_npz(folder / f"{split}.npz")


def read_splits(folder: Path, seed: int) -> Splits:
    """The rows that calibrators are fitted and chosen on. The test file is not opened."""
    train = folder / "train.npz"
    with np.load(train) as archive:
        has_train = bool(archive.files)
    return Splits(
        train=read_split(train) if has_train else None,
        validation=read_split(folder / "validation.npz"),
        seed=seed,
    )


def write_members(folder: Path, scores: NDArray[Any]) -> None:
    """Keep the (M, n, C) scores of the test rows, if they are an ensemble's."""
    if len(scores) > 1:
        write_npz(folder / "members.npz", members=scores)


def read_members(folder: Path) -> Floats | None:
    if not (path := folder / "members.npz").exists():
        return None
    with np.load(path) as archive:
        return np.asarray(archive["members"], dtype=np.float64)
