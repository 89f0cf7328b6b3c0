"""Which images are for training, validation and testing."""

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

_FEWEST = 5  # a fifth of the validation rows is held out


def plan_splits(
    found: ImageSplits, source: ImageSource, seed: int
) -> dict[str, tuple[str, Indices]]:
    """Each split's collection and its rows there. The seed moves the validation split alone."""
    plan = {name: (name, np.arange(len(each.labels))) for name, each in found.items()}
    if "test" not in plan and "validation" in plan:
        log.info("There is no test split, so the data set's validation split serves as one")
        plan["test"] = plan.pop("validation")
    labels, rest = found["train"].labels, plan["train"][1]
    if "test" not in plan:
        log.info(f"There is no test split, so a fixed {source.test_share:.0%} is set aside")
        rest, test = _stratified_split(rest, labels[rest], source.test_share, seed=0)
        plan["test"] = "train", test
    if "validation" not in plan:
        rest, validation = _stratified_split(rest, labels[rest], source.validation_share, seed)
        plan["validation"] = "train", validation
    plan["train"] = "train", rest

    for split, (_, rows) in plan.items():
        if len(rows) < _FEWEST:
            raise InputError(
                f"The {split} split would have {len(rows)} image(s), and needs {_FEWEST}. Add "
                "images, or change `validation_share` or `test_share`."
            )
    return {name: (plan[name][0], np.sort(plan[name][1])) for name in SPLITS}


def _stratified_split(
    rows: Indices, labels: Indices, share: float, seed: int
) -> tuple[Indices, Indices]:
    """The rest, and a `share` of the rows in which the classes keep their proportions."""
    count = max(math.ceil(share * len(rows)), _FEWEST)
    with suppress(ValueError):  # some class has one row, or there are more classes than `count`
        rest, chosen = train_test_split(
            np.arange(len(rows)), test_size=count, stratify=labels, random_state=seed
        )
        if len(set(labels[rest])) == len(set(labels)):
            return rows[rest], rows[chosen]
    random = np.random.RandomState(seed)
    shuffled_classes = random.permutation(labels.max() + 1)[labels]
    order = np.lexsort((random.random_sample(len(rows)), shuffled_classes))
    spare = rows[order[1:][np.diff(labels[order]) == 0]]  # each class keeps its first
    count = min(count, len(spare))
    chosen = spare[np.arange(count) * len(spare) // max(count, 1)]
    return np.setdiff1d(rows, chosen), chosen
