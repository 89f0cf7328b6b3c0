"""Reading image data sets with one folder per class, optionally inside one folder per split."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from calibayes.errors import InputError
from calibayes.execution.progress import log
from calibayes.vision.data.collection import Collection, ImageSplits, split_named
from calibayes.vision.data.decoding import UNREADABLE_SUFFIXES, is_image


def read_folders(files: Sequence[Path]) -> ImageSplits:
    """Read an image data set with one folder per class, or return nothing if it has no images."""
    images = list(filter(is_image, files))
    if not images:
        return {}
    _report_skipped(sorted(set(files) - set(images)), images)
    groups = _by_folder(images)
    splits = {name: split for name in groups if (split := split_named(name))}
    # A class may be called "train", so folders count as splits only if most are named like splits.
    if "train" not in splits.values() or 2 * len(splits) < len(groups):
        return {"train": _classes(groups)}

    if unknown := [name for name in groups if name not in splits]:
        if len(splits) == 1 and all(len(_parents(groups[name])) == 1 for name in groups):
            return {"train": _classes(groups)}
        log.warning(f"Warning: ignored folders that are not named as splits: {', '.join(unknown)}.")
    found: ImageSplits = {}
    for name, split in sorted(splits.items(), key=lambda pair: pair[1] != "train"):
        if split in found:
            raise InputError(f"Two folders could be the {split} split. One is {name}.")
        (parent, *others), paths = _parents(groups[name]), groups[name]
        if others:
            found[split] = _classes(_by_folder(paths))
        elif split == "train":
            raise InputError(f"The images in {parent} need a folder for each class.")
        elif parent.name in found["train"].classes:
            found[split] = _classes({parent.name: paths})
        else:
            log.warning(f"Warning: ignored the folder {name}, which has no subfolder per class.")
    return found


def _report_skipped(others: Sequence[Path], images: Sequence[Path]) -> None:
    """Log skipped non-image files, or raise InputError if a class would lose unreadable images."""
    if not others:
        return
    classes, readable = _parents(images), {path.with_suffix("") for path in images}
    above = {folder.parent for folder in classes}
    # An unreadable image is not lost if a readable one has the same name, as with a camera's RAW
    # and JPEG files. A broken link counts as lost, because it may have pointed to a class folder.
    lost = [
        path
        for path in others
        if (
            path.suffix.lower() in UNREADABLE_SUFFIXES
            and path.parent.parent in above
            and path.with_suffix("") not in readable
        )
        or (path.parent in above and not path.suffix and not path.exists())
    ]
    if lost:
        raise InputError(
            f"{len(lost):,} file(s) are images in a format that cannot be read, or broken links, "
            f"such as {lost[0]}. Their classes would be incomplete. Convert them to PNG or JPEG, "
            "or remove them."
        )
    counts = Counter(path.suffix.lower() or path.name for path in others).most_common(5)
    log.info(f"Skipped non-image files: {', '.join(f'{count:,} {kind}' for kind, count in counts)}")
    for folder in sorted(x for x in _parents(others) - classes - above if x.parent in above):
        log.warning(f"Warning: {folder} holds no images, so it is not used as a class.")


def _parents(images: Sequence[Path]) -> set[Path]:
    return {path.parent for path in images}


def _by_folder(images: Sequence[Path]) -> dict[str, list[Path]]:
    """Group images by folder, at the first directory level that has several folders.

    Single enclosing folders, as in cars/cars/, are skipped.
    """
    top = Path(os.path.commonpath(list(_parents(images))))
    groups = defaultdict(list)
    for path in images:
        groups[path.parts[len(top.parts)] if path.parent != top else ""].append(path)
    loose = groups.pop("", [])
    if not groups:
        raise InputError(f"The images in {top} need a folder for each class (two or more).")
    if 2 * len(loose) > len(images):
        raise InputError(
            f"{len(loose):,} of the {len(images):,} images lie directly in {top}, and so have no "
            "class. Put each in its class's folder, or move them out of the data set."
        )
    if loose:
        log.warning(f"Warning: ignored {len(loose):,} image(s) with no class, such as {loose[0]}")
    return groups if len(groups) > 1 else _by_folder(*groups.values())


def _classes(groups: dict[str, list[Path]]) -> Collection:
    """Label each group of images with the name of its folder.

    A class folder may have subfolders. Raises InputError if their names suggest that the subfolders
    are the real classes or splits.
    """
    seen = set(groups)
    for name, group in groups.items():
        if len(inner := _parents(group)) > 1:
            top = Path(os.path.commonpath(list(inner)))
            below = {part for each in inner for part in each.relative_to(top).parts}
            if odd := sorted(each for each in below if each in seen or split_named(each)):
                raise InputError(
                    f"{top} contains the folder {odd[0]!r}, so {name!r} may not be a class. "
                    "Give the folder that holds the classes or the splits, or put each class's "
                    "images directly in its folder."
                )
            seen |= below
    paths = [path for group in groups.values() for path in group]
    return Collection.of_names(lambda: paths, [name for name in groups for _ in groups[name]])
