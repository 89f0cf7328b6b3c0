"""The monitor's own fits: the baseline's, a challenger's and the shadow's."""

import warnings

import numpy as np
from sklearn.base import clone

from calibayes.calibrators.base import Calibrator, traits_of
from calibayes.calibrators.fitting import fit_rows
from calibayes.calibrators.inputs import InputLayout, layout_of
from calibayes.calibrators.methods import new_calibrator
from calibayes.calibrators.predicting import predict_logits
from calibayes.data.arrays import PROBABILITY_FLOOR, Floats, Indices, floor_masks
from calibayes.data.rows import Rows
from calibayes.monitor.step.evidence import losses
from calibayes.monitor.step.skill import measure_skill
from calibayes.monitor.step.state import Baseline, LabelledRows, subsample

_FOLDS = 5


def measure_baseline(calibrator: Calibrator, reference: Rows) -> Baseline:
    """The reference's outputs and loss, to compare later rows with.

    The calibrator may have been fitted on these rows. So the loss is the worse of its own and that
    of a five-fold cross-validation.
    """
    logits, labels = floor_masks(reference.logits), reference.labels
    folds = np.random.default_rng(0).permutation(len(labels)) % _FOLDS
    crossed = np.empty(len(labels))
    for fold in range(_FOLDS):
        held = folds == fold
        fitted = refit(calibrator, traits_of(calibrator).method, logits[~held], labels[~held])
        crossed[held] = losses(predict_logits(fitted, logits[held]), labels[held])
    probs = predict_logits(calibrator, logits)
    worse = max(losses(probs, labels), crossed, key=np.mean)
    error = worse.std() / np.sqrt(len(worse))
    return Baseline(
        subsample(logits), float(worse.mean()), float(error), measure_skill(probs, labels)
    )


def refit(like: Calibrator, method: str, logits: Floats, labels: Indices) -> Calibrator:
    """A new fit that takes the same input as `like`, and its settings if the method is the same."""
    data = Rows(logits, "logits", labels, like.classes_, np.ones(len(labels)))
    if method == traits_of(like).method:
        return _fit_quietly(clone(like), data, layout_of(like))
    new = new_calibrator(method, data, 0, {"scores": like.scores})
    return _fit_quietly(new, data, layout_of(like))


def shadow_losses(earlier: LabelledRows, new: LabelledRows) -> Floats:
    """The new rows' losses under the shadow: vector scaling of what was served, fitted earlier."""
    before, after = (np.log(each.served.clip(PROBABILITY_FLOOR)) for each in (earlier, new))
    classes = np.arange(before.shape[1])
    data = Rows(before, "logits", earlier.labels, classes, np.ones(len(earlier)))
    shadow = _fit_quietly(new_calibrator("vector", data, 0, {}), data, None)
    return losses(predict_logits(shadow, after), new.labels)


def _fit_quietly(calibrator: Calibrator, data: Rows, layout: InputLayout | None) -> Calibrator:
    with warnings.catch_warnings(action="ignore"):  # such as of a class without labels
        return fit_rows(calibrator, data, layout)
