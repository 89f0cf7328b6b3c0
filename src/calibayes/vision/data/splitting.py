"""Dividing a data set's images into training, validation and test splits."""

import math
from contextlib import suppress

import numpy as np
from sklearn.model_selection import train_test_split

from calibayes.data.arrays import Indices
from calibayes.errors import InputError
from calibayes.execution.progress import log
from calibayes.storage.splits import SPLITS
from calibayes.vision.data.collection import ImageSplits
from calibayes.vision.data.source import ImageSource

_MIN_IMAGES = 5  # the minimum size of a split, because a study holds out a fifth of validation


def plan_splits(
    found: ImageSplits, source: ImageSource, seed: int
) -> dict[str, tuple[str, Indices]]:
    """Assign images to train, validation and test, and return each one's source split and rows.

    The seed changes which images are used for validation, but never the test images.
    """
    plan = {name: (name, np.arange(len(each.labels))) for name, each in found.items()}
    if "test" not in plan and "validation" in plan:
        log.info("There is no test split, so the validation split is used for testing")
        plan["test"] = plan.pop("validation")
    labels, rest = found["train"].labels, plan["train"][1]
    if "test" not in plan:
        log.info(f"There is no test split, so {source.test_share:.0%} of the images become one")
        rest, test = _stratified_split(rest, labels[rest], source.test_share, seed=0)
        plan["test"] = "train", test
    if "validation" not in plan:
        rest, validation = _stratified_split(rest, labels[rest], source.validation_share, seed)
        plan["validation"] = "train", validation
    plan["train"] = "train", rest

    for split, (_, rows) in plan.items():
        if len(rows) < _MIN_IMAGES:
            raise InputError(
                f"The {split} split would have {len(rows)} image(s), but needs {_MIN_IMAGES}. Add "
                "images, or change `validation_share` or `test_share`."
            )
    return {name: (plan[name][0], np.sort(plan[name][1])) for name in SPLITS}


def _stratified_split(
    rows: Indices, labels: Indices, share: float, seed: int
) -> tuple[Indices, Indices]:
    """Split rows in two, and return the remainder and a stratified sample of the fraction `share`.

    Every class keeps at least one row in the remainder.
    """
    count = max(math.ceil(share * len(rows)), _MIN_IMAGES)
    with suppress(ValueError):  # raised if a class has one row, or the classes outnumber `count`
        rest, chosen = train_test_split(
            np.arange(len(rows)), test_size=count, stratify=labels, random_state=seed
        )
        if len(set(labels[rest])) == len(set(labels)):
            return rows[rest], rows[chosen]
    random = np.random.RandomState(seed)
    shuffled_classes = random.permutation(labels.max() + 1)[labels]
    order = np.lexsort((random.random_sample(len(rows)), shuffled_classes))
    spare = rows[order[1:][np.diff(labels[order]) == 0]]  # all but one row of each class
    count = min(count, len(spare))
    chosen = spare[np.arange(count) * len(spare) // max(count, 1)]
    return np.setdiff1d(rows, chosen), chosen
