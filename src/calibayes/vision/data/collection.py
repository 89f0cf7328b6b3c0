"""Labelled images that are not yet decoded: the common result of all image data set readers."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np

from calibayes.data.arrays import Indices
from calibayes.errors import InputError
from calibayes.vision.data.decoding import Item

_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval", "trainset"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "valset"], "validation"),
    **dict.fromkeys(["test", "testing", "testset"], "test"),
}


@dataclass(frozen=True)
class Collection:
    """A sequence of undecoded images, with their labels and class names."""

    items: Callable[[], Iterable[Item]]  # each call returns the images from the start
    labels: Indices  # positions in `classes`
    classes: Sequence[str]

    @classmethod
    def of_names(cls, items: Callable[[], Iterable[Item]], names: Sequence[str]) -> Self:
        """Create a labelled image collection from the class name of each image.

        The classes are sorted by name, and numeric names are sorted by value.
        """
        classes = sorted(set(names), key=lambda name: (len(name) * name.isdigit(), name))
        position = {name: index for index, name in enumerate(classes)}
        return cls(items, np.array([position[name] for name in names], np.int64), classes)

    def in_terms_of(self, classes: Sequence[str], whose: str) -> Self:
        """Return the same images with labels that index `classes`, matching the classes by name.

        Case and separators are ignored where that is unambiguous, so "C/V" matches the folder name
        "C-V". `whose` names the source of `classes` in the error message.
        """
        position = {_plain(name): index for index, name in enumerate(classes)}
        position = position if len(position) == len(classes) else {}
        exact = {name: index for index, name in enumerate(classes)}
        new = np.array([exact.get(name, position.get(_plain(name), -1)) for name in self.classes])
        if (unknown := new[self.labels] < 0).any():
            name = self.classes[self.labels[unknown.argmax()]]
            raise InputError(f"The class {name!r} is not among those of {whose}.")
        return replace(self, labels=new[self.labels], classes=classes)


#: A data set's images under the keys "train", "validation" and "test". A reader returns an empty
#: dict if the files do not have its layout.
ImageSplits: TypeAlias = dict[str, Collection]


def split_named(name: str) -> str | None:
    """Return the split that a name such as "val" or "train-00000-of-00002" means, or None."""
    splits = {_SPLIT_WORDS.get(word) for word in re.findall("[a-z]+", name.lower())} - {None}
    return splits.pop() if len(splits) == 1 else None


def files_in(folder: Path) -> list[Path]:
    """Return the sorted files under a folder, without hidden files and archive metadata."""
    return sorted(_walk(folder, frozenset()))


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # a symbolic link points back to a parent folder
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}.") from None
    for entry in entries:
        if entry.name.startswith((".", "__MACOSX", "@eaDir")):
            continue
        yield from _walk(Path(entry), above | {real}) if entry.is_dir() else [Path(entry)]


def _plain(name: str) -> str:
    return re.sub(r"(?<=\w)[\s_/\\:-]+(?=\w)", "", name).casefold()
