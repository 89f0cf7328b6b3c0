"""Learning from shifted, labelled rows how much to lower the confidence on a shifted batch.

With p the calibrator's probabilities, d the batch's distance from clean rows, and m the lesser of d
and the batch's skew, the softened probabilities are

    softmax(exp(-a d - b m) log p - (c d + e m) excess)

The model has only these four weights, because a few kinds of shift say little about the next kind.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from calibayes.adapt.statistics import CleanRows, ShiftStatistics
from calibayes.data.arrays import Floats, Indices, floored_log
from calibayes.data.dependence import as_independent
from calibayes.data.rows import Rows
from calibayes.errors import InputError
from calibayes.model.model import Model

MIN_ROWS = 50  # A smaller batch is too noisy to compare with the clean rows.

_MAX_COMPARED_ROWS, _MAX_FITTED_ROWS = 10_000, 2000  # These limits apply to each shifted set.
_MAX_NUMBERS = 2_000_000
_REMIXED_WEIGHT = 0.5  # The weight of a set's subsample with another mix of classes.
_RIDGE = 1e-3


class ShiftedBatch(NamedTuple):
    """One batch of shifted, labelled rows, reduced to what fitting `ShiftAware` needs."""

    shift: ShiftStatistics
    log_probs: Floats
    labels: Indices
    accuracy: float
    is_remixed: bool


def prepared_sets(model: Model, clean: Rows, shifted: Sequence[Rows]) -> list[Rows]:
    """Validate raw rows, and return an evenly weighted sample of the clean and each shifted set."""
    if not model.task.is_exclusive:
        raise InputError("Adapting to a shift needs one class per row, not multi-label scores.")
    if model.correction:
        raise InputError("The calibrator is already adapted or repaired. Pass the original one.")
    if not shifted:
        raise InputError("The fit needs at least one set of shifted rows, with their labels.")
    clean, *shifted = map(_evenly_weighted, map(model.input.prepared, [clean, *shifted]))
    for place, each in enumerate([clean, *shifted]):
        if len(each) < MIN_ROWS:
            which = f"Shifted set {place}" if place else "The clean set"
            raise InputError(f"{which} has {len(each)} rows, and needs {MIN_ROWS}.")
    return [each.take(sample_of(each.scores)) for each in [clean, *shifted]]


def summarise_sets(
    model: Model, clean: Rows, shifted: Sequence[Rows]
) -> tuple[CleanRows, list[list[ShiftedBatch]]]:
    """Summarise the unshifted rows, and make training batches from the other `prepared_sets`."""
    summary = CleanRows.of(
        clean.with_finite_scores(model.input.mask_depth), model.predict(clean.logits)
    )
    return summary, [list(_batches(summary, model, each, len(shifted))) for each in shifted]


def _evenly_weighted(rows: Rows) -> Rows:
    """Resample rows in proportion to their weights, so that they resemble an unweighted batch.

    The new rows share one weight, and are worth as many independent rows as the given ones.
    """
    if rows.sampling.is_plain:
        return rows
    rows = as_independent(rows)
    total = rows.sampling.total
    count = max(len(rows), min(int(total), _MAX_COMPARED_ROWS))
    chosen = np.searchsorted(rows.weights.cumsum(), (np.arange(count) + 0.5) * total / count)
    return rows.take(chosen).with_weights(np.full(count, min(1, total / count), float))


def sample_of(scores: Floats) -> Indices:
    """Return the indices of a random sample of a batch's rows, large enough to measure a shift."""
    count = max(1000, min(_MAX_COMPARED_ROWS, _MAX_NUMBERS // scores.shape[1]))
    return np.sort(np.random.RandomState(0).permutation(len(scores))[:count])


def _batches(clean: CleanRows, model: Model, rows: Rows, sets: int) -> Iterator[ShiftedBatch]:
    """Yield two training batches from shifted rows: all rows, and a class-imbalanced subsample.

    The subsample keeps the fit from mistaking new class frequencies for a shift of the inputs.
    """
    logits, probs, labels = (
        model.input.floored(rows.logits),
        model.predict(rows.logits),
        rows.labels,
    )
    random, (count, classes) = np.random.RandomState(0), probs.shape
    keys = random.exponential(size=count) / random.dirichlet(np.ones(classes))[labels]
    size = int(np.clip(_MAX_NUMBERS // (sets * classes), 100, _MAX_FITTED_ROWS))
    for is_remixed, part in ((False, np.arange(count)), (True, keys.argsort()[: count // 3])):
        if len(part) >= MIN_ROWS:
            some = part[random.permutation(len(part))[:size]]
            shift = clean.compare(logits[part], probs[part])
            accuracy = float(np.mean(probs[part].argmax(axis=1) == labels[part]))
            yield ShiftedBatch(shift, floored_log(probs[some]), labels[some], accuracy, is_remixed)


def shift_features(shift: ShiftStatistics) -> Floats:
    """Return the two features of a batch's shift from which its confidence correction is computed.

    They are the distance, and the lesser of distance and skew, each times the shift's certainty.
    """
    distance = shift.certainty * shift.distance
    return np.array([distance, min(distance, shift.certainty * shift.skew)])


def fit_weights(batches: Sequence[ShiftedBatch]) -> Floats:
    """Fit the four weights of the confidence correction, by minimising the shifted batches' NLL."""
    inputs = np.array([shift_features(each.shift) for each in batches])
    units = inputs.max(axis=0).clip(1e-6)
    shares = np.array([_REMIXED_WEIGHT if each.is_remixed else 1 for each in batches])
    shares = shares / shares.sum()

    def loss(flat: Floats) -> tuple[float, Floats]:
        amounts = inputs / units @ flat.reshape(2, 2)
        found = np.array([loss_and_slopes(*pair) for pair in zip(batches, amounts, strict=True)])
        slopes = (inputs / units).T @ (shares[:, None] * found[:, 1:])
        return shares @ found[:, 0] + _RIDGE * flat @ flat / 2, slopes.ravel() + _RIDGE * flat

    options = {"ftol": 1e-6, "maxiter": 50}
    best = minimize(loss, np.zeros(4), jac=True, bounds=[(0, None)] * 4, options=options).x
    return np.asarray(best.reshape(2, 2) / units[:, None])


def loss_and_slopes(batch: ShiftedBatch, amounts: Floats) -> tuple[float, float, float]:
    """Return a corrected batch's NLL, and its derivatives by the two strengths of the correction.

    The strengths, `amounts`, are a d + b m and c d + e m in this module's formula.
    """
    scaled = np.exp(-amounts[0]) * batch.log_probs
    labelled = np.arange(len(batch.labels)), batch.labels
    answers = log_softmax(scaled - amounts[1] * batch.shift.excess, axis=1)
    errors = np.exp(answers)
    errors[labelled] -= 1
    slopes = -np.vecdot(errors, scaled).mean(), -errors.mean(axis=0) @ batch.shift.excess
    return -answers[labelled].mean(), *slopes
