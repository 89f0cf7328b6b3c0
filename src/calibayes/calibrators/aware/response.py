"""Choose the correction for a batch, and estimate the batch's accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from calibayes.calibrators.aware import hedging
from calibayes.calibrators.aware.signs import Clean, Signs
from calibayes.calibrators.aware.training import (
    FEWEST_ROWS,
    Lesson,
    fit_weights,
    floored_log,
    head_inputs,
)
from calibayes.calibrators.repairs import BIASES, SCALE, no_repairs
from calibayes.data.arrays import Floats, softmax
from calibayes.metrics.bootstrap import Interval

_REACH = 1.5  # times the largest distance in the fit
_LEAST_SKEW = 0.05
_FULL_PULL = 0.2  # From this learned pull on, a correction restores the clean mix entirely.
_MAX_NUMBERS = 100_000  # in the sample of a batch that the scenarios are worked out on
_STRANGE = 0.7  # from every shift in the fit, in the root mean square of their signs
_USUAL_ERROR, _SETS_TO_DOUBT_IT = 0.15, 2  # of the estimated accuracy, far from clean rows
_SETS_PER_KIND = 5  # severities of one kind err alike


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
        fitted = cls(clean, fit_weights(lessons), seen, np.array([typical, 0]))
        errors = [
            (fitted._estimate(x.signs, x.log_probs) - x.accuracy) / fitted._size(x.signs)
            for x in lessons
        ]
        count = len(errors) + _SETS_TO_DOUBT_IT
        variance = (np.square(errors).sum() + _SETS_TO_DOUBT_IT * _USUAL_ERROR**2) / count
        width = stdtrit(3 + len(plain) / _SETS_PER_KIND, 0.975) * np.sqrt(variance)
        return cls(clean, fitted.weights, seen, np.array([typical, width]))

    def correct(
        self, logits: Floats, probs: Floats, *, hedged: bool = True
    ) -> tuple[Floats, Finding]:
        """Return a table of repairs for this batch, and what was found.

        Unless it is `hedged`, the table is the one repair that is best if the batch has the clean
        mix of classes. Only a caller that tests that repair on labels should ask for it.
        """
        table, confidence = no_repairs(probs.shape[1]), float(probs.max(axis=1).mean())
        if len(probs) < FEWEST_ROWS:
            reason = (
                f"The batch is left alone: it takes {FEWEST_ROWS} rows to judge, not {len(probs)}."
            )
            return table, Finding(False, reason, Interval(confidence, 0, 1))
        signs = self.clean.signs_of(logits, probs)
        if signs.is_chosen_by_class or (signs.sureness and signs.is_filtered):
            reason = (
                "The batch seems to be chosen by its confidence or its predicted class, so it is "
                "left alone and its accuracy is unknown."
            )
            return table, Finding(False, reason, Interval(confidence, 0, 1), is_familiar=False)
        value = self._estimate(signs, floored_log(probs))
        of_rows = value * (1 - value) * (1 / len(probs) + 1 / self.clean.counts.sum())
        half = np.sqrt(4 * of_rows + (self.error[1] * self._size(signs)) ** 2)
        if not signs.sureness:
            reason = "The batch looks like clean rows, in some mix of classes, and is left alone."
            # With few classes, a shift can pass for a new mix. It would then lower the confidence.
            accuracy = _interval(value, min(value, confidence) - half, value + half)
            return table, Finding(False, reason, accuracy)

        log_probs, severity = floored_log(_some_rows(probs)), self._severity(signs)
        scale, biases = self._balanced_head(signs, log_probs)
        table[0, SCALE], table[0, BIASES] = scale, biases
        scenarios = hedging.skewed_scenarios(log_probs, self.clean.priors, scale, severity)
        is_applied = bool(scale != 1 or biases.any())
        if hedged:
            table = hedging.hedge(log_probs, table, scenarios, severity)
        if not (self._is_skewed(signs) and self._is_familiar(signs)):
            reason = (
                "The batch is unlike the clean rows and every shift in the fit, so its accuracy is "
                f"unknown. It is {'softened by a guess' if is_applied else 'left alone'}."
            )
            return table, Finding(is_applied, reason, Interval(value, 0, 1), is_familiar=False)
        # The estimate assumes the clean mix. A batch of the over-predicted classes is more
        # accurate than that, and a batch of the other classes is less accurate.
        highest = max(confidence, hedging.highest_accuracy(log_probs, scenarios))
        high = max(value + half, highest + 1 / np.sqrt(len(probs)))
        accuracy = _interval(value, (value - half) * (1 - signs.skew), high)
        if is_applied:
            reason = "The batch has shifted, and its probabilities are softened."
        else:
            reason = (
                "The batch has shifted, but the fit gave no reason to change its probabilities."
            )
        return table, Finding(is_applied, reason, accuracy)

    def _balanced_head(self, signs: Signs, log_probs: Floats) -> tuple[float, Floats]:
        """Return `_head`, with biases that also restore the clean mix of classes.

        The biases go all the way only where the fit has learned to hold classes back.
        """
        scale, biases = self._head(signs)
        if not biases.any():
            return scale, biases
        pull = np.abs(biases).sum() / np.abs(signs.excess).sum()
        way, logits = signs.sureness * min(1, pull / _FULL_PULL), scale * log_probs + biases
        mix = softmax(logits).mean(axis=0) ** (1 - way) * self.clean.priors**way
        return scale, biases + hedging.biases_for_mix(logits, mix / mix.sum())

    def _severity(self, signs: Signs) -> float:
        """Return from 0 to 1 how clearly the distance exceeds what a skewed mix would explain.

        A skewed mix inflates the distance of a mild shift, and a severe shift of an even batch
        moves the distance further than the skew.
        """
        beyond_mix = (signs.distance - signs.skew / 2) / self.error[0] - 0.5
        beyond_skew = 4 * (signs.distance / (signs.skew + 1e-9) - 0.9)
        return float(np.clip(min(beyond_mix, beyond_skew), 0, 1))

    def _head(self, signs: Signs) -> tuple[float, Floats]:
        """Return the scale and the biases, for at most 1.5 times the fit's largest distance."""
        most = _REACH * self.seen[:, 0].max() if self._is_skewed(signs) else 0
        softness, pull = (
            head_inputs(signs._replace(distance=min(signs.distance, most))) @ self.weights
        )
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


def _interval(value: float, low: float, high: float) -> Interval:
    return Interval(value, max(0.0, float(low)), min(1.0, float(high)))


def _outline(signs: Signs) -> Floats:
    return np.array([signs.distance, signs.skew, signs.confidence, signs.spread])


def _some_rows(probs: Floats) -> Floats:
    """Return a random sample that is small enough to hold the answers of every scenario."""
    count = np.clip(_MAX_NUMBERS // probs.shape[1], 300, 2000)
    return probs[np.random.RandomState(0).permutation(len(probs))[:count]]
