"""Reading the Stanford Cars data set (Krause, Stark, Deng and Fei-Fei) from its MATLAB files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from calibayes.errors import InputError
from calibayes.execution.progress import log
from calibayes.vision.data.collection import Collection, ImageSplits
from calibayes.vision.data.official import read_mat

#: Each split's image folder, and the annotation files that may hold its labels. The test
#: annotations in the official devkit have no labels.
_SPLITS = {
    "train": ("cars_train", ("cars_train_annos.mat",)),
    "test": ("cars_test", ("cars_test_annos_withlabels.mat", "cars_test_annos.mat")),
}


def devkit_classes(files: Sequence[Path]) -> list[str]:
    """Return the class names in Stanford Cars' metadata file, or [] if there is no such file."""
    for path in files:
        if path.name in ("cars_meta.mat", "cars_annos.mat"):
            return list(map(str, read_mat(path, "class_names")[0]))
    return []


def read_cars(files: Sequence[Path]) -> ImageSplits:
    """Return the splits of Stanford Cars, or nothing if the files do not have its layout.

    The image folders are recognised by their names, at any depth.
    """
    by_name, classes = {path.name: path for path in files}, devkit_classes(files)
    images = {f"{path.parent.name}/{path.name}": path for path in files}
    folders = {path.parent.name for path in files}
    listed: dict[str, dict[str, Any]] = {}
    if "car_ims" in folders and "cars_annos.mat" in by_name:  # the release with a single folder
        for row in read_mat(by_name["cars_annos.mat"], "annotations")[0]:
            split = listed.setdefault("test" if row["test"] else "train", {})
            split[str(row["relative_im_path"])] = row["class"]
    for name, (folder, annotations) in _SPLITS.items():
        if folder not in folders:
            continue
        tables = (read_mat(by_name[f], "annotations")[0] for f in annotations if f in by_name)
        table = next((each for each in tables if "class" in (each.dtype.names or ())), None)
        if table is not None and classes:
            listed[name] = {f"{folder}/{row['fname']}": row["class"] for row in table}
        elif name == "train":
            raise InputError(f"{folder} needs the devkit's cars_meta.mat and {annotations[0]}.")
        else:
            log.warning(f"Warning: ignored {folder}, because {annotations[0]} is missing.")
    return {name: _present(name, labels, images, classes) for name, labels in listed.items()}


def _present(
    split: str, labels: dict[str, Any], images: dict[str, Path], classes: list[str]
) -> Collection:
    present = [name for name in labels if name in images]
    if missing := len(labels) - len(present):
        log.warning(f"Warning: {missing:,} of the {len(labels):,} {split} images are missing.")
    from_one = np.array([labels[name] for name in present], np.int64)
    return Collection(lambda: map(images.__getitem__, present), from_one - 1, classes)
