"""Cross-validation folds for grouped rows and rows in time, and folds that lack a class."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Indices
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.data.splitting import folds_of
from calibayes.errors import InputError, quote, warn

Split: TypeAlias = tuple[Indices, Indices]  # a fold's training rows and its held-out rows

_FOLDS = 5
_FEW_ROWS = 5  # A class with fewer rows than this may be absent from the calibrator's rows.


def dependent_splits(rows: Rows, count: int | None) -> list[Split]:
    """Return `count` folds, by default five, that keep each group of the rows whole.

    If the rows have times, each fold holds out rows that are later than its training rows.
    """
    units, is_in_time = rows.sampling.units.max() + 1, rows.sampling.times is not None
    count = max(2, min(_FOLDS, units - is_in_time)) if count is None else count
    if not 2 <= count <= units - is_in_time:
        raise InputError(
            f"cv: cannot make {count} fold(s) from {units} independent group(s) of rows. There "
            "must be at least two folds, and each needs groups to train on and to hold out."
        )
    if not is_in_time:
        parts = _stratified_parts(rows.sampling, rows.labels, count)
        masks = [(parts != each, parts == each) for each in range(count)]
    else:
        masks = [(fold.fitted, fold.held) for fold in folds_of(rows, count + 1, seed=0)[1]]
    # Many estimators refuse to be trained on a single class.
    usable = (pair for pair in masks if np.ptp(rows.labels[pair[0]]))
    return [(np.flatnonzero(train), np.flatnonzero(test)) for train, test in usable]


def _stratified_parts(sampling: Sampling, labels: Indices, count: int) -> Indices:
    """Return each row's fold, dealing the groups out by their rarest class and then by size.

    scikit-learn's `StratifiedGroupKFold` has the same aim, but loops over the groups in Python.
    """
    units = sampling.units
    rarity, sizes = np.bincount(labels).argsort().argsort()[labels], np.bincount(units)
    rarest = np.full(len(sizes), rarity.max())
    np.minimum.at(rarest, units, rarity)
    return np.asarray(np.lexsort((-sizes, rarest)).argsort()[units] % count)


def without_unseen_labels(splits: list[Split], y: NDArray[Any]) -> list[Split]:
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
