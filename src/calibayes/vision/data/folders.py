"""A folder per class, with or without a folder per split above."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from calibayes._errors import InputError
from calibayes._progress import log
from calibayes.vision.data.collection import Collection, Found, split_named
from calibayes.vision.data.decoding import SUFFIXES


def read_folders(files: Sequence[Path]) -> Found:
    images = [path for path in files if path.suffix.lower() in SUFFIXES]
    if not images:
        return {}
    if others := [path for path in files if path.suffix.lower() not in SUFFIXES]:
        log.info(f"Skipped {len(others):,} file(s) that are no images, such as {others[0]}")
    groups = _by_folder(images)
    splits = {name: split_named(name) for name in groups}
    # "train" is a class too, but then it holds images and no folders.
    if not any(splits[name] == "train" and _parents(groups[name]) > 1 for name in groups):
        return {"train": _classes(groups)}

    if unknown := [name for name in groups if splits[name] is None]:
        log.warning(f"Warning: left out the folder(s) {', '.join(unknown)}, which name no split.")
    found: Found = {}
    for name, split in splits.items():
        if split in found:
            raise InputError(f"Two folders could be the {split} split. One is {name}.")
        if split and _parents(groups[name]) == 1:
            log.warning(f"Warning: left out the folder {name}, which has no folder per class.")
        elif split:
            found[split] = _classes(_by_folder(groups[name]))
    return found


def _parents(images: Sequence[Path]) -> int:
    return len({path.parent for path in images})


def _by_folder(images: Sequence[Path]) -> dict[str, list[Path]]:
    """Grouped at the first level that has several folders, below any such as cars/cars/."""
    top = Path(os.path.commonpath([path.parent for path in images]))
    groups = defaultdict(list)
    for path in images:
        groups[path.parts[len(top.parts)] if path.parent != top else ""].append(path)
    loose = groups.pop("", [])
    if not groups:
        raise InputError(f"The images in {top} need a folder for each class, and two at least.")
    if loose:
        log.warning(f"Warning: left out {len(loose):,} image(s) of no class, such as {loose[0]}")
    return groups if len(groups) > 1 else _by_folder(*groups.values())


def _classes(groups: dict[str, list[Path]]) -> Collection:
    paths = [path for group in groups.values() for path in group]
    return Collection.of_names(lambda: paths, [name for name in groups for _ in groups[name]])
