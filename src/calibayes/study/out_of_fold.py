"""Calibrating each row with a calibrator that was fitted on other rows."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calibayes.calibrators.methods import fit_model
from calibayes.data.rows import Rows
from calibayes.data.splitting import Fold
from calibayes.study.feature_models import with_useful_features


class OutOfFold(NamedTuple):
    """Calibrated rows that the calibrator was not fitted on, and the median duration of a fit."""

    rows: Rows
    seconds: float


def out_of_fold(
    method: str,
    settings: Mapping[str, Any],
    data: Rows,
    seed: int,
    folds: Sequence[Fold],
    test: Rows | None = None,
    *,
    uses_features: bool,
) -> list[OutOfFold]:
    """Return rows calibrated from their scores alone, followed by any corrected by features.

    These are the `test` rows or, without those, the rows that `folds` hold out, in their own order.
    """

    def predict(fitted_on: Rows, others: Rows) -> list[OutOfFold]:
        start = time.perf_counter()
        fits = [(model := fit_model(method, fitted_on, seed, settings), time.perf_counter())]
        if uses_features:
            fits.append((with_useful_features(model, fitted_on), time.perf_counter()))
        return [OutOfFold(each.calibrate(others), end - start) for each, end in fits]

    if test is not None:
        return predict(data, test)
    probs = np.empty((1 + uses_features, len(data), data.take(slice(1)).probabilities.shape[1]))
    seconds = np.empty((len(probs), len(folds)))
    for place, fold in enumerate(folds):
        for version, found in enumerate(predict(data.take(fold.fitted), data.take(fold.held))):
            probs[version, fold.held], seconds[version, place] = found.rows.scores, found.seconds
    return [
        OutOfFold(data.with_probabilities(each).take(held_by(folds)), float(np.median(times)))
        for each, times in zip(probs, seconds, strict=True)
    ]


def held_by(folds: Sequence[Fold]) -> NDArray[np.bool_]:
    """Return a mask of the rows that any of the folds holds out."""
    return np.asarray(np.any([fold.held for fold in folds], axis=0))
