"""Handling of cross-validation folds whose training rows lack a class."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Indices
from calibayes.errors import InputError, quote, warn

_FEW_ROWS = 5  # A class with fewer rows than this may be absent from the calibrator's rows.


def without_unseen_labels(
    splits: list[tuple[Indices, Indices]], y: NDArray[Any]
) -> list[tuple[Indices, Indices]]:
    """Drop from each cross-validation fold the held-out rows whose class it never trains on.

    From such rows a calibrator would learn that the lowest scores mean that class, and then
    predict it everywhere.
    """
    classes, labels = np.unique(y, return_inverse=True)
    kept, (trained, known, unknown) = [], np.zeros((3, len(classes)), np.int64)
    for train, test in splits:
        is_known = np.isin(labels[test], labels[train])
        for counts, rows in ((trained, train), (known, test[is_known]), (unknown, test[~is_known])):
            counts += np.bincount(labels[rows], minlength=len(classes))
        if is_known.any():
            kept.append((train, test[is_known]))
    is_lost = (trained == 0) | ((known == 0) & (unknown >= (_FEW_ROWS if kept else 1)))
    if is_lost.any():
        raise InputError(
            f"No fold has the class {quote(classes.tolist()[is_lost.argmax()])} among both its "
            "training and its held-out rows, so it cannot be calibrated. Choose another `cv`."
        )
    if unknown.any():
        warn(
            f"The calibrator leaves out {unknown.sum():,} held-out row(s) whose class is in no "
            f"training row of their fold, such as {quote(classes.tolist()[unknown.argmax()])}."
        )
    return kept
