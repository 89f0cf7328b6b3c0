"""A data set as score files: the user's own, and those that the `logits` stage writes."""

import re
from pathlib import Path

import numpy as np

from calibayes._errors import InputError
from calibayes._settings import Settings
from calibayes.files.atomic import write_npz
from calibayes.files.options import ReadOptions
from calibayes.files.splits import read_split, write_split
from calibayes.predictions import Predictions, Reference
from calibayes.project.workspace import home
from calibayes.study.procedures import Splits, check_apart

SPLITS = ("train", "validation", "test")


class ScorePaths(Settings):
    train: Path | None = None
    validation: Path
    test: Path

    def resolved(self) -> dict[str, Path]:
        return {split: home() / path.expanduser() for split, path in self if path}


class ScoreSource(Settings):
    """A data set of score files, as params.yaml describes it."""

    scores: ScorePaths
    labels: ScorePaths | None = None
    read: ReadOptions = ReadOptions()

    @property
    def files(self) -> list[Path]:
        given = (each.resolved() for each in (self.scores, self.labels) if each)
        return [path for paths in given for path in paths.values()]

    def load(self) -> tuple[dict[str, Predictions], list[str]]:
        """The splits, their columns in the validation file's order, and how each was read."""
        from calibayes.files.scores import ScoreFile  # most stages need no pyarrow

        paths, labels = self.scores.resolved(), self.labels.resolved() if self.labels else {}
        splits, notes, like = {}, [], None
        for split in sorted(paths, key=lambda split: split != "validation"):
            try:
                file = ScoreFile(paths[split], self.read, like=like, labels=labels.get(split))
                splits[split] = data = file.read()
            except InputError as error:
                raise InputError(_with_keys_for_flags(str(error))) from None
            like = like or Reference(str(file.path), data.classes, data.kind)
            notes.append(_with_keys_for_flags(f"{file.path.name}: {' '.join(file.notes)}"))
        splits = {split: splits[split] for split in paths}
        check_apart(splits)
        return splits, notes


def _with_keys_for_flags(message: str) -> str:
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
