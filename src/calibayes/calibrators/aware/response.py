"""What to do about a batch's signs, as learnt from shifted rows with labels.

With p the calibrator's probabilities, d the batch's distance and m the lesser of that and its skew,
the answer is

    softmax(exp(-a d - b m) log p - (c d + e m) excess)

Four numbers are all that a few kinds of shift can teach about the next kind.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, stdtrit

from calibayes.calibrators.aware.signs import Clean, Signs
from calibayes.calibrators.repairs import BIASES, SCALE, no_repairs
from calibayes.metrics.bootstrap import Interval
from calibayes.predictions import PROBABILITY_FLOOR, Floats, Indices, softmax

FEWEST_ROWS = 50  # in a batch

_MOST_ROWS, _MOST_NUMBERS = 2000, 2_000_000  # of each shifted set, and of all, in the fit
_MIXED = 0.5  # the weight of a set's copy with another mix of classes
_RIDGE = 1e-3
_REACH = 1.5  # times the largest distance in the fit
_LEAST_SKEW = 0.05
_STRANGE = 0.7  # from every shift in the fit, in the root mean square of their signs
_USUAL_ERROR, _SETS_TO_DOUBT_IT = 0.15, 2  # of the estimated accuracy, far from clean rows
_SETS_PER_KIND = 5  # severities of one kind err alike


class Rows(NamedTuple):
    logits: Floats  # finite
    probs: Floats  # the calibrator's
    labels: Indices

    def take(self, rows: Indices) -> "Rows":
        return Rows(self.logits[rows], self.probs[rows], self.labels[rows])


class Lesson(NamedTuple):
    """One batch of shifted rows, as the fit needs it."""

    signs: Signs
    log_probs: Floats
    labels: Indices
    accuracy: float
    is_mixed: bool


class Finding(NamedTuple):
    """What `ShiftAware.adapt` found."""

    applied: bool
    reason: str
    accuracy: Interval  # with 95% bounds
    is_familiar: bool = True

    def __str__(self) -> str:
        value, low, high = self.accuracy
        estimate = (
            f" Its accuracy is estimated at {value:.0%} (95% interval {low:.0%} to {high:.0%})."
        )
        return self.reason + (estimate if high - low < 1 else "")


def lessons_of(clean: Clean, rows: Rows, sets: int) -> Iterator[Lesson]:
    """The set, and a part of it with another mix, or a new mix would pass for a worse shift."""
    random, (count, classes) = np.random.RandomState(0), rows.probs.shape
    keys = random.exponential(size=count) / random.dirichlet(np.ones(classes))[rows.labels]
    most = int(np.clip(_MOST_NUMBERS // (sets * classes), 100, _MOST_ROWS))
    for is_mixed, part in ((False, rows), (True, rows.take(keys.argsort()[: count // 3]))):
        if len(part.labels) >= FEWEST_ROWS:
            some = part.take(random.permutation(len(part.labels))[:most])
            signs = clean.signs_of(part.logits, part.probs)
            accuracy = float(np.mean(part.probs.argmax(axis=1) == part.labels))
            yield Lesson(signs, _log(some.probs), some.labels, accuracy, is_mixed)


@dataclass(frozen=True)
class Response:
    clean: Clean
    weights: Floats  # (2, 2): a and c, then b and e
    seen: Floats  # (k, 4): `_outline` of each lesson
    error: Floats  # the typical distance, and the interval's half-width far beyond it

    @classmethod
    def of(cls, clean: Clean, lessons: Sequence[Lesson]) -> Self:
        seen = np.array([_outline(each.signs) for each in lessons])
        plain = [each for each in lessons if not each.is_mixed]
        typical = np.median([max(x.signs.distance, x.signs.noise) for x in plain])
        fitted = cls(clean, _fit(lessons), seen, np.array([typical, 0]))
        errors = [
            (fitted._estimate(x.signs, x.log_probs) - x.accuracy) / fitted._size(x.signs)
            for x in lessons
        ]
        count = len(errors) + _SETS_TO_DOUBT_IT
        variance = (np.square(errors).sum() + _SETS_TO_DOUBT_IT * _USUAL_ERROR**2) / count
        width = stdtrit(3 + len(plain) / _SETS_PER_KIND, 0.975) * np.sqrt(variance)
        return cls(clean, fitted.weights, seen, np.array([typical, width]))

    def meet(self, logits: Floats, probs: Floats) -> tuple[Floats, Finding]:
        """A table of one repair for this batch, and why."""
        table, confidence = no_repairs(probs.shape[1]), float(probs.max(axis=1).mean())
        if len(probs) < FEWEST_ROWS:
            reason = (
                f"The batch is left alone: it takes {FEWEST_ROWS} rows to judge, not {len(probs)}."
            )
            return table, Finding(False, reason, Interval(confidence, 0, 1))
        signs = self.clean.signs_of(logits, probs)
        if signs.sureness and signs.is_filtered:
            reason = "The batch seems to be chosen by its confidence, so it cannot be judged."
            return table, Finding(False, reason, Interval(confidence, 0, 1), is_familiar=False)
        table[0, SCALE], table[0, BIASES] = self._head(signs)
        is_applied = bool(table[0, SCALE] != 1 or table[0, BIASES].any())
        value = self._estimate(signs, _log(probs))
        if signs.sureness and not (self._is_skewed(signs) and self._is_familiar(signs)):
            reason = (
                "The batch is unlike the clean rows and every shift in the fit, so its accuracy is "
                f"unknown. It is {'softened by a guess' if is_applied else 'left alone'}."
            )
            return table, Finding(is_applied, reason, Interval(value, 0, 1), is_familiar=False)
        of_rows = value * (1 - value) * (1 / len(probs) + 1 / self.clean.counts.sum())
        half = np.sqrt(4 * of_rows + (self.error[1] * self._size(signs)) ** 2)
        # With few classes, a shift can pass for a new mix. It would then lower the confidence.
        low = value - half if signs.sureness else min(value, confidence) - half
        accuracy = Interval(value, max(0.0, float(low)), min(1.0, float(value + half)))
        if is_applied:
            reason = "The batch has shifted, and its probabilities are softened."
        elif signs.sureness:
            reason = (
                "The batch has shifted, but the fit gave no reason to change its probabilities."
            )
        else:
            reason = "The batch looks like clean rows, in some mix of classes, and is left alone."
        return table, Finding(is_applied, reason, accuracy)

    def _head(self, signs: Signs) -> tuple[float, Floats]:
        """It goes no further than the fit did."""
        most = _REACH * self.seen[:, 0].max() if self._is_skewed(signs) else 0
        softness, pull = _inputs(signs._replace(distance=min(signs.distance, most))) @ self.weights
        return float(np.exp(-softness)), -pull * signs.excess

    def _estimate(self, signs: Signs, log_probs: Floats) -> float:
        """The mean probability of the top class, before that is kept on top."""
        scale, biases = self._head(signs)
        tops = softmax(scale * log_probs + biases)[np.arange(len(log_probs)), log_probs.argmax(1)]
        return float(signs.sureness * tops.mean() + (1 - signs.sureness) * signs.accuracy)

    def _size(self, signs: Signs) -> float:
        """From 0 to 1. The estimate's error is in proportion to it."""
        most = np.hypot(signs.distance, signs.noise)
        return float(most / (most + self.error[0]))

    def _is_skewed(self, signs: Signs) -> bool:
        """As far as lessons at such a distance were. Logits that were merely rescaled are not."""
        steepest = (self.seen[:, 0] / (self.seen[:, 1] + _LEAST_SKEW)).max()
        return bool(signs.distance <= _REACH * steepest * (signs.skew + _LEAST_SKEW))

    def _is_familiar(self, signs: Signs) -> bool:
        """Whether its outline is near that of a lesson, or of a milder or somewhat worse one."""
        units = np.sqrt(np.square(self.seen).mean(axis=0)) + 0.1
        own, seen = _outline(signs) / units, self.seen / units
        along = (seen @ own / np.square(seen).sum(axis=1).clip(1e-12)).clip(0, _REACH)
        return bool(np.sqrt(np.square(own - along[:, None] * seen).mean(axis=1)).min() < _STRANGE)


def _outline(signs: Signs) -> Floats:
    return np.array([signs.distance, signs.skew, signs.confidence, signs.spread])


def _inputs(signs: Signs) -> Floats:
    return np.array(
        [signs.sureness * each for each in (signs.distance, min(signs.distance, signs.skew))]
    )


def _log(probs: Floats) -> Floats:
    return np.log(np.maximum(probs, PROBABILITY_FLOOR))


def _fit(lessons: Sequence[Lesson]) -> Floats:
    inputs = np.array([_inputs(each.signs) for each in lessons])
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
    """The NLL, and its slopes in the softness and in the pull."""
    scaled = np.exp(-head[0]) * lesson.log_probs
    labelled = np.arange(len(lesson.labels)), lesson.labels
    answers = log_softmax(scaled - head[1] * lesson.signs.excess, axis=1)
    errors = np.exp(answers)
    errors[labelled] -= 1
    slopes = -np.vecdot(errors, scaled).mean(), -errors.mean(axis=0) @ lesson.signs.excess
    return -answers[labelled].mean(), *slopes
