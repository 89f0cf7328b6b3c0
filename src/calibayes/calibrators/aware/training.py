"""Learn from shifted rows with labels how far to soften a batch.

With p the calibrator's probabilities, d the batch's distance and m the lesser of d and the batch's
skew, the softened probabilities are

    softmax(exp(-a d - b m) log p - (c d + e m) excess)

A few kinds of shift can teach no more than these four weights about the next kind.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from calibayes.calibrators.aware.signs import Clean, Signs
from calibayes.data.arrays import PROBABILITY_FLOOR, Floats, Indices

FEWEST_ROWS = 50  # in a batch

_MAX_ROWS, _MAX_NUMBERS = 2000, 2_000_000  # of each shifted set, and of all, in the fit
_MIXED = 0.5  # the weight of a set's copy with another mix of classes
_RIDGE = 1e-3


class ScoredRows(NamedTuple):
    logits: Floats  # finite
    probs: Floats  # the calibrator's
    labels: Indices

    def take(self, rows: Indices) -> "ScoredRows":
        return ScoredRows(self.logits[rows], self.probs[rows], self.labels[rows])


class Lesson(NamedTuple):
    """One batch of shifted rows, as the fit needs it."""

    signs: Signs
    log_probs: Floats
    labels: Indices
    accuracy: float
    is_mixed: bool


def lessons_of(clean: Clean, rows: ScoredRows, sets: int) -> Iterator[Lesson]:
    """Yield the set, and a part of it with another mix, so that a mix is not taken for a shift."""
    random, (count, classes) = np.random.RandomState(0), rows.probs.shape
    keys = random.exponential(size=count) / random.dirichlet(np.ones(classes))[rows.labels]
    most = int(np.clip(_MAX_NUMBERS // (sets * classes), 100, _MAX_ROWS))
    for is_mixed, part in ((False, rows), (True, rows.take(keys.argsort()[: count // 3]))):
        if len(part.labels) >= FEWEST_ROWS:
            some = part.take(random.permutation(len(part.labels))[:most])
            signs = clean.signs_of(part.logits, part.probs)
            accuracy = float(np.mean(part.probs.argmax(axis=1) == part.labels))
            yield Lesson(signs, floored_log(some.probs), some.labels, accuracy, is_mixed)


def head_inputs(signs: Signs) -> Floats:
    """Return d and m of the formula above, scaled by how sure the shift is."""
    return np.array(
        [signs.sureness * each for each in (signs.distance, min(signs.distance, signs.skew))]
    )


def floored_log(probs: Floats) -> Floats:
    return np.log(np.maximum(probs, PROBABILITY_FLOOR))


def fit_weights(lessons: Sequence[Lesson]) -> Floats:
    """Return the (2, 2) weights that minimise the NLL of the shifted sets."""
    inputs = np.array([head_inputs(each.signs) for each in lessons])
    units = inputs.max(axis=0).clip(1e-6)
    shares = np.array([_MIXED if each.is_mixed else 1 for each in lessons])
    shares = shares / shares.sum()

    def loss(flat: Floats) -> tuple[float, Floats]:
        heads = inputs / units @ flat.reshape(2, 2)
        found = np.array([loss_and_slopes(*pair) for pair in zip(lessons, heads, strict=True)])
        slopes = (inputs / units).T @ (shares[:, None] * found[:, 1:])
        return shares @ found[:, 0] + _RIDGE * flat @ flat / 2, slopes.ravel() + _RIDGE * flat

    options = {"ftol": 1e-6, "maxiter": 50}
    best = minimize(loss, np.zeros(4), jac=True, bounds=[(0, None)] * 4, options=options).x
    return np.asarray(best.reshape(2, 2) / units[:, None])


def loss_and_slopes(lesson: Lesson, head: Floats) -> tuple[float, float, float]:
    """Return the NLL, and its slopes in the softness and in the pull."""
    scaled = np.exp(-head[0]) * lesson.log_probs
    labelled = np.arange(len(lesson.labels)), lesson.labels
    answers = log_softmax(scaled - head[1] * lesson.signs.excess, axis=1)
    errors = np.exp(answers)
    errors[labelled] -= 1
    slopes = -np.vecdot(errors, scaled).mean(), -errors.mean(axis=0) @ lesson.signs.excess
    return -answers[labelled].mean(), *slopes
