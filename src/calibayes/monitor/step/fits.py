"""The monitor's own fits: the baseline's, a challenger's and the shadow's."""

import warnings

import numpy as np

from calibayes.calibrators import methods
from calibayes.data.arrays import PROBABILITY_FLOOR, Floats, Indices, floor_masks
from calibayes.data.rows import Rows
from calibayes.model.model import Model
from calibayes.monitor.step.evidence import losses
from calibayes.monitor.step.skill import measure_skill
from calibayes.monitor.step.state import Baseline, LabelledRows, subsample

_FOLDS = 5


def measure_baseline(calibrator: Model, reference: Rows) -> Baseline:
    """The reference's outputs and loss, to compare later rows with.

    The calibrator may have been fitted on these rows. So the loss is the worse of its own and that
    of a five-fold cross-validation.
    """
    logits, labels = floor_masks(reference.logits), reference.labels
    folds = np.random.default_rng(0).permutation(len(labels)) % _FOLDS
    crossed = np.empty(len(labels))
    for fold in range(_FOLDS):
        held = folds == fold
        fitted = refit(calibrator, calibrator.method, logits[~held], labels[~held])
        crossed[held] = losses(fitted.predict(logits[held]), labels[held])
    probs = calibrator.predict(logits)
    worse = max(losses(probs, labels), crossed, key=np.mean)
    error = worse.std() / np.sqrt(len(worse))
    return Baseline(
        subsample(logits), float(worse.mean()), float(error), measure_skill(probs, labels)
    )


def refit(like: Model, method: str, logits: Floats, labels: Indices) -> Model:
    """A new fit that takes the same input as `like`, and its settings if the method is the same."""
    data = Rows(logits, "logits", labels, like.classes, np.ones(len(labels)))
    with warnings.catch_warnings(action="ignore"):  # such as of a class without labels
        return methods.refit(like, data, method)


def shadow_losses(earlier: LabelledRows, new: LabelledRows) -> Floats:
    """The new rows' losses under the shadow: vector scaling of what was served, fitted earlier."""
    before, after = (np.log(each.served.clip(PROBABILITY_FLOOR)) for each in (earlier, new))
    classes = np.arange(before.shape[1])
    data = Rows(before, "logits", earlier.labels, classes, np.ones(len(earlier)))
    with warnings.catch_warnings(action="ignore"):
        shadow = methods.fit_model("vector", data)
    return losses(shadow.predict(after), new.labels)
