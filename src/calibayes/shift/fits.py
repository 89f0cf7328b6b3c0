"""The monitor's own fits: the baseline's, a challenger's and the shadow's."""

import warnings

import numpy as np
from sklearn.base import clone

from calibayes.calibrators.base import Calibrator, Layout, fit_group
from calibayes.calibrators.methods import for_rows
from calibayes.predictions import PROBABILITY_FLOOR, Floats, Indices, Predictions
from calibayes.shift.evidence import losses
from calibayes.shift.state import Normal, Rows, thinned

_FOLDS = 5


def normal_of(calibrator: Calibrator, reference: Predictions) -> Normal:
    """The calibrator may have seen these rows. So its loss is the worse of its own and of fits
    that each leave a fifth out.
    """
    logits, labels = reference.logits, reference.labels
    folds, crossed = (
        np.random.default_rng(0).permutation(len(labels)) % _FOLDS,
        np.empty(len(labels)),
    )
    for fold in range(_FOLDS):
        held = folds == fold
        fitted = refitted(calibrator, calibrator._method, logits[~held], labels[~held])
        crossed[held] = losses(fitted._of_logits(logits[held]), labels[held])
    worse = max(losses(calibrator._of_logits(logits), labels), crossed, key=np.mean)
    return Normal(thinned(logits), float(worse.mean()), float(worse.std() / np.sqrt(len(worse))))


def refitted(like: Calibrator, method: str, logits: Floats, labels: Indices) -> Calibrator:
    """One that takes the same input, and has the same settings if it is of the same method."""
    data = Predictions(logits, "logits", labels, like.classes_, np.ones(len(labels)))
    new = (
        clone(like)
        if method == like._method
        else for_rows(method, data, 0, {"scores": like.scores})
    )
    return _fitted(new, data, Layout(like.classes_, like.n_features_in_, like._columns))


def shadow_losses(earlier: Rows, new: Rows) -> Floats:
    """Those of vector scaling on top of what was served. It is quick enough for every check."""
    before, after = (np.log(each.served.clip(PROBABILITY_FLOOR)) for each in (earlier, new))
    classes = np.arange(before.shape[1])
    data = Predictions(before, "logits", earlier.labels, classes, np.ones(len(earlier)))
    shadow = _fitted(for_rows("vector", data, 0, {}), data, Layout(classes, len(classes), None))
    return losses(shadow._of_logits(after), new.labels)


def _fitted(calibrator: Calibrator, data: Predictions, layout: Layout) -> Calibrator:
    with warnings.catch_warnings(action="ignore"):  # such as of a class without labels
        for failure in fit_group([calibrator], data, layout):
            raise failure
    return calibrator
