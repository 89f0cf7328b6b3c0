"""A data set that consists of score files, as params.yaml describes it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, cycle
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from calibayes.data.arrays import Floats
from calibayes.data.rows import Rows
from calibayes.errors import InputError
from calibayes.io.ambiguity import check_apart
from calibayes.io.options import Names, ReadOptions
from calibayes.io.parts import parts_of
from calibayes.io.plan import Plan
from calibayes.io.shared_groups import GroupedRows, separate_groups, shared_groups
from calibayes.settings import Settings

if TYPE_CHECKING:
    from calibayes.io.reader import ScoreFile


def _as_paths(given: object) -> object:
    if given == []:
        raise ValueError("must be a file's path, or a list with one for each member")
    return given if isinstance(given, list) else [given]


_Paths = Annotated[tuple[Path, ...], BeforeValidator(_as_paths)]


class ScorePaths(Settings):
    """The paths of each split: one file, or one file for each member of an ensemble."""

    train: _Paths | None = None
    validation: _Paths
    test: _Paths

    def under(self, *folders: Path) -> dict[str, list[Path]]:
        """Return each data split's file paths, resolved in the first folder that contains them."""
        return {split: [_find(x, folders) for x in paths] for split, paths in self if paths}


def _find(path: Path, folders: Sequence[Path]) -> Path:
    """Return the path within the first folder where it exists, or else within the first folder."""
    places = [folder / path.expanduser() for folder in folders]
    return next(filter(Path.exists, places), places[0])


class ScoreSplits(NamedTuple):
    """The rows that were read from the score files of a data set."""

    splits: dict[str, Rows]  # Averaged over the ensemble, in the validation file's class order.
    notes: list[str]  # how each file was read
    members: Floats  # (M, n, C), each member's scores for the test rows
    plan: Plan  # how the first validation file was read
    ids: list[NDArray[Any]]  # the test rows' (n,) values in each column that looks like an id


class ScoreSource(Settings):
    """The settings of a data set whose scores come from the user's own files."""

    scores: ScorePaths
    labels: ScorePaths | None = None
    read: ReadOptions = ReadOptions()
    by: Names = ()
    features: Names = ()
    shifted: dict[str, Path] = {}  # noqa: RUF012  (pydantic copies the default)

    def paths(self, *folders: Path) -> list[Path]:
        """Return every path that the settings name, resolved within the folders."""
        given = (each.under(*folders) for each in (self.scores, self.labels) if each)
        named = [path for splits in given for paths in splits.values() for path in paths]
        return [*named, *(_find(path, folders) for path in self.shifted.values())]

    def files(self, *folders: Path) -> list[Path]:
        """Return every file that a data set reads, with a folder replaced by its Parquet files."""
        named = self.paths(*folders)
        return [file for path in named for file in (parts_of(path) if path.is_dir() else [path])]

    def open(
        self, path: Path, like: Rows | None = None, has_features: bool = True, **settings: Any
    ) -> "ScoreFile":
        """Open a data set's score file, whose classes and kind of scores must match `like`.

        If the file `has_features`, they are those of `like`, or else those that the settings name.
        """
        from calibayes.io.reader import ScoreFile  # Most stages do not need to import pyarrow.

        if like is None:
            return ScoreFile(path, self.read, features=self.features, skip=self.by, **settings)
        name, skip = "the validation file", [*self.by, *(() if has_features else like.features)]
        reference = like.reference(name)
        reference = reference if has_features else reference._replace(features=None)
        return ScoreFile(path, self.read, like=reference, skip=skip, **settings)

    def validation_plan(self, *folders: Path) -> Plan:
        """Read the first validation file, whose columns later batches and requests must match."""
        labels = self.labels.under(*folders)["validation"][0] if self.labels else None
        (file := self.open(self.scores.under(*folders)["validation"][0], labels=labels)).read()
        return file.plan

    def load_shifted(self, splits: Mapping[str, Rows], *folders: Path) -> list[tuple[str, Rows]]:
        """Read each of the user's files of distribution-shifted data, as a name and its rows."""
        sets = []
        for name, path in self.shifted.items():
            data = self.open(_find(path, folders), splits["validation"]).read()
            check_apart({f"shifted.{name}": data, "test": splits["test"]})
            sets.append((name, data))
        return sets

    def load(
        self, *folders: Path, may_share_groups: bool = False, for_auto_accept: bool = False
    ) -> ScoreSplits:
        """Read all splits, and check that they agree in their classes and share no rows.

        A group that is in both the validation and the test split is kept in only one of them,
        unless the splits `may_share_groups`. Rows that are read `for_auto_accept` must leave no
        doubt about whether their labels grade answers.
        """
        paths = self.scores.under(*folders)
        labels = self.labels.under(*folders) if self.labels else {}
        sizes = {split: len(files) for split, files in paths.items()}
        if len(set(sizes.values())) > 1:
            raise InputError(f"Every split needs a file for each member, but they have {sizes}.")
        if any(len(files) not in (1, sizes["test"]) for files in labels.values()):
            raise InputError("`labels` needs one file for a split, or one for each member.")
        members: dict[str, list[Rows]] = {split: [] for split in paths}
        firsts: dict[str, ScoreFile] = {}
        notes, like = [], None
        for split in sorted(paths, key=lambda split: split != "validation"):
            for path, own_labels in zip(paths[split], cycle(labels.get(split) or [None])):
                # An ensemble's files hold the same rows, so the first file describes the rows.
                by = self.by if split == "test" and not members[split] else ()
                first = firsts.get(split)
                has_features = split != "train" and not first
                file = self.open(
                    path, like, has_features, labels=own_labels, by=by, first_member=first
                )
                data = file.read(is_train_split=split == "train", with_ids=split == "test")
                if data.task.is_forecast and len(paths[split]) > 1:
                    raise InputError(
                        "Forecasts need one file for each split. Put an ensemble's members in the "
                        "columns member_1, member_2 and so on, or give their mean and spread."
                    )
                if for_auto_accept:
                    file.require_clear_task(data)
                members[split].append(data)
                firsts.setdefault(split, file)
                like = like or data
                notes.append(f"{path.name}: {file.notes()}")
        for each in zip(*members.values(), strict=True):
            check_apart(dict(zip(members, each, strict=True)))
        splits = {split: _pool_members(members[split], paths[split]) for split in paths}
        test_scores = np.stack([each.scores for each in members["test"]])
        ids = firsts["test"].ids
        if not may_share_groups:
            grouped = {x: GroupedRows(x, splits[x], firsts[x].subjects) for x in splits}
            notes += _warnings_about_training(grouped)
            kept, said = separate_groups(grouped["validation"], grouped["test"])
            if said:
                splits["validation"] = splits["validation"].take(kept[0])
                splits["test"], test_scores = splits["test"].take(kept[1]), test_scores[:, kept[1]]
                ids = [each[kept[1]] for each in ids]
                notes += said
        return ScoreSplits(splits, notes, test_scores, firsts["validation"].plan, ids)


def _warnings_about_training(splits: Mapping[str, GroupedRows]) -> list[str]:
    """Return a warning for each held-out split with groups that the user's model was trained on."""
    held_out = [splits["validation"], splits["test"]] if "train" in splits else []
    return [
        f"Warning: the model was trained on {len(shared):,} groups of the {each.name} split, so it "
        "may do worse on new groups. Split the rows by group before you train the model."
        for each in held_out
        if (shared := shared_groups(splits["train"], each))
    ]


def _pool_members(members: Sequence[Rows], paths: Sequence[Path]) -> Rows:
    for (one, first), (other, second) in combinations(zip(members, paths, strict=True), 2):
        if not np.array_equal(one.labels, other.labels, equal_nan=True):
            raise InputError(
                f"{first} and {second} have different labels. An ensemble's files must hold the "
                "same rows, in the same order."
            )
        if np.array_equal(one.scores, other.scores):
            raise InputError(f"{first} and {second} hold the same scores. Name each member once.")
    if len(members) == 1:
        return members[0]
    from calibayes.ensembles.pooling import pooled  # SciPy takes a while to import.

    rows, scores = members[0], np.stack([each.scores for each in members])
    if rows.kind == "logits" and not rows.task.is_exclusive:
        probs = rows.task.probabilities(scores).mean(axis=0)
        return replace(rows, scores=rows.task.logits(probs, "probabilities"))
    if not rows.states_probabilities:  # A softmax of ratings has no meaning.
        ratings = np.mean([rows.task.narrowed(each) for each in scores], axis=0)
        return replace(rows, scores=rows.task.widened(ratings, rows.kind))
    return replace(rows, scores=pooled(scores, rows.kind))
