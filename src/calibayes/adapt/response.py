"""Choosing the correction for a shifted batch, and estimating the accuracy on that batch."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from calibayes.adapt import hedging
from calibayes.adapt.repairs import BIASES, SCALE, Repair, no_repairs
from calibayes.adapt.statistics import CleanRows, ShiftStatistics
from calibayes.adapt.training import MIN_ROWS, ShiftedBatch, fit_weights, sample_of, shift_features
from calibayes.data.arrays import Floats, floored_log, softmax
from calibayes.data.copies import rows_per_copy
from calibayes.errors import InputError
from calibayes.metrics.bootstrap import Interval
from calibayes.model.model import Adapter, Model

_REACH = 1.5  # A correction extrapolates to this multiple of the largest distance in the fit.
_MIN_SKEW = 0.05
# If the fitted biases are this strong, the clean class frequencies are fully restored.
_FULL_PULL = 0.2
_MAX_NUMBERS = 100_000  # The size of the sample of a batch on which the scenarios are computed.
_UNFAMILIAR = 0.7  # A batch is unfamiliar if its statistics are this far from all training shifts.
#: The prior for the error of the estimated accuracy far from clean rows, and its weight in sets.
_PRIOR_ERROR, _PRIOR_SETS = 0.15, 2
_SETS_PER_KIND = 5  # The severities of one kind of shift have similar errors.


class Finding(NamedTuple):
    """The outcome of `ShiftAware.adapt`: whether a batch was corrected, why, and its accuracy."""

    applied: bool
    reason: str
    accuracy: Interval  # The estimated accuracy, with a 95% interval.
    is_familiar: bool = True

    def __str__(self) -> str:
        value, low, high = self.accuracy
        estimate = f"{value:.0%} (95% interval {low:.0%} to {high:.0%})"
        text = f"{self.reason} Its accuracy is estimated at {estimate}."
        return text if high - low < 1 else self.reason


class Repairing(Adapter):
    """An adapter that corrects a shifted batch by a table of repairs."""

    @abstractmethod
    def correct(
        self, logits: Floats, probs: Floats, *, hedged: bool = True
    ) -> tuple[Floats, Finding]:
        """Return the table of repairs for a batch, and a report on the batch."""

    def adapt(self, model: Model, logits: Floats) -> tuple[Model, Finding]:
        """Return the model repaired for a shifted batch, and a report. No prediction changes."""
        if not len(logits):
            raise InputError("There are no rows.")
        plain = replace(model.with_correction(None), adapter=None)
        logits = logits[sample_of(logits)]
        table, found = self.correct(model.input.floored(logits), plain.predict(logits))
        repair = Repair(table, keeps_top=not model.task.has_fixed_prediction)
        return plain.with_correction(repair if found.applied else None), found


@dataclass(frozen=True, eq=False)
class Response(Repairing):
    """A fitted rule for how much to lower a batch's confidence, given how far it has shifted."""

    clean: CleanRows
    weights: Floats  # [[a, c], [b, e]] of the softening formula in `adapt.training`.
    # (k, 4): each training batch's distance, skew, and rises in confidence and spread.
    seen: Floats
    error: Floats  # The median training distance, and the accuracy's margin for a severe shift.

    @classmethod
    def of(cls, clean: CleanRows, batches: Sequence[ShiftedBatch]) -> Self:
        """Fit the shift correction, and the error of its accuracy estimates, on shifted batches."""
        seen = np.array([_outline(each.shift) for each in batches])
        plain = [each for each in batches if not each.is_remixed]
        typical = np.median([max(x.shift.distance, x.shift.noise) for x in plain])
        fitted = cls(clean, fit_weights(batches), seen, np.array([typical, 0]))
        errors = [
            (fitted._estimate(x.shift, x.log_probs) - x.accuracy) / fitted._size(x.shift)
            for x in batches
        ]
        count = len(errors) + _PRIOR_SETS
        variance = (np.square(errors).sum() + _PRIOR_SETS * _PRIOR_ERROR**2) / count
        width = stdtrit(3 + len(plain) / _SETS_PER_KIND, 0.975) * np.sqrt(variance)
        return cls(clean, fitted.weights, seen, np.array([typical, width]))

    def correct(
        self, logits: Floats, probs: Floats, *, hedged: bool = True
    ) -> tuple[Floats, Finding]:
        """Return the scale-and-bias adjustments for a shifted batch, and a report on the batch.

        If `hedged` is false, the table has only the repair that is best for a batch with the clean
        mix of classes. Only a caller that tests that repair on labels should pass false.
        """
        table, confidence = no_repairs(probs.shape[1]), float(probs.max(axis=1).mean())
        if len(probs) < MIN_ROWS:
            reason = f"The batch is left unchanged, because it has fewer than {MIN_ROWS} rows."
            return table, Finding(False, reason, Interval(confidence, 0, 1))
        shift = self.clean.compare(logits, probs)
        if shift.is_chosen_by_class or (shift.certainty and shift.is_filtered):
            reason = (
                "The batch seems to be selected by confidence or by predicted class, so it is "
                "left unchanged and its accuracy is unknown."
            )
            return table, Finding(False, reason, Interval(confidence, 0, 1), is_familiar=False)
        value = self._estimate(shift, floored_log(probs))
        rows = len(probs) / rows_per_copy(logits)
        of_rows = value * (1 - value) * (1 / rows + 1 / self.clean.counts.sum())
        half = np.sqrt(4 * of_rows + (self.error[1] * self._size(shift)) ** 2)
        if not shift.certainty:
            reason = "The batch looks like clean rows, in some mix of classes, and is unchanged."
            # With few classes a shift can look like a new mix, but would lower the confidence.
            accuracy = _interval(value, min(value, confidence) - half, value + half)
            return table, Finding(False, reason, accuracy)

        log_probs, severity = floored_log(_some_rows(probs)), self._severity(shift)
        scale, biases = self._balanced_repair(shift, log_probs)
        table[0, SCALE], table[0, BIASES] = scale, biases
        scenarios = hedging.skewed_scenarios(log_probs, self.clean.priors, scale, severity)
        is_applied = bool(scale != 1 or biases.any())
        if hedged:
            table = hedging.hedge(log_probs, table, scenarios, severity)
        if not (self._is_skewed(shift) and self._is_familiar(shift)):
            reason = (
                "The batch is unlike the clean rows and every shift in the fit, so its accuracy is "
                f"unknown. It is {'softened by a guess' if is_applied else 'left unchanged'}."
            )
            return table, Finding(is_applied, reason, Interval(value, 0, 1), is_familiar=False)
        # The estimate assumes the clean mix. A batch of the over-predicted classes is more
        # accurate than that, and a batch of the other classes is less accurate.
        highest = max(confidence, hedging.highest_accuracy(log_probs, scenarios))
        high = max(value + half, highest + 1 / np.sqrt(rows))
        accuracy = _interval(value, (value - half) * (1 - shift.skew), high)
        unchanged = "but the fit gave no reason to change its probabilities"
        outcome = "and its probabilities are softened" if is_applied else unchanged
        return table, Finding(is_applied, f"The batch has shifted, {outcome}.", accuracy)

    def _balanced_repair(self, shift: ShiftStatistics, log_probs: Floats) -> tuple[float, Floats]:
        """Return a logit scale, and biases that move a batch towards the clean class frequencies.

        The mix is restored entirely only if the fit learned to lower over-predicted classes.
        """
        scale, biases = self._repair(shift)
        if not biases.any():
            return scale, biases
        pull = np.abs(biases).sum() / np.abs(shift.excess).sum()
        way, logits = shift.certainty * min(1, pull / _FULL_PULL), scale * log_probs + biases
        mix = softmax(logits).mean(axis=0) ** (1 - way) * self.clean.priors**way
        return scale, biases + hedging.biases_for_mix(logits, mix / mix.sum())

    def _severity(self, shift: ShiftStatistics) -> float:
        """Rate from 0 to 1 how clearly a batch's shift exceeds what label shift would explain.

        A skewed mix inflates the distance of a mild shift, and a severe shift of an even batch
        moves the distance further than the skew.
        """
        beyond_mix = (shift.distance - shift.skew / 2) / self.error[0] - 0.5
        beyond_skew = 4 * (shift.distance / (shift.skew + 1e-9) - 0.9)
        return float(np.clip(min(beyond_mix, beyond_skew), 0, 1))

    def _repair(self, shift: ShiftStatistics) -> tuple[float, Floats]:
        """Return the logit scale and biases that correct a shift, limiting any extrapolation.

        The shift's distance is capped at 1.5 times the largest distance in the fit.
        """
        limit = _REACH * self.seen[:, 0].max() if self._is_skewed(shift) else 0
        capped = shift._replace(distance=min(shift.distance, limit))
        softness, pull = shift_features(capped) @ self.weights
        return float(np.exp(-softness)), -pull * shift.excess

    def _estimate(self, shift: ShiftStatistics, log_probs: Floats) -> float:
        """Estimate a batch's accuracy as the mean corrected probability of each row's top class."""
        scale, biases = self._repair(shift)
        tops = softmax(scale * log_probs + biases)[np.arange(len(log_probs)), log_probs.argmax(1)]
        return float(shift.certainty * tops.mean() + (1 - shift.certainty) * shift.accuracy)

    def _size(self, shift: ShiftStatistics) -> float:
        """Return a shift's size from 0 to 1, which scales the error of the accuracy estimate."""
        distance = np.hypot(shift.distance, shift.noise)
        return float(distance / (distance + self.error[0]))

    def _is_skewed(self, shift: ShiftStatistics) -> bool:
        """Return whether the predicted class frequencies moved as much as in the fitted shifts.

        The comparison allows for each shift's distance from the clean rows.
        """
        steepest = (self.seen[:, 0] / (self.seen[:, 1] + _MIN_SKEW)).max()
        return bool(shift.distance <= _REACH * steepest * (shift.skew + _MIN_SKEW))

    def _is_familiar(self, shift: ShiftStatistics) -> bool:
        """Return whether a batch's shift resembles one that `ShiftAware` was fitted on.

        The batch's shift may be weaker than the fitted shift, or of similar strength.
        """
        units = np.sqrt(np.square(self.seen).mean(axis=0)) + 0.1
        own, seen = _outline(shift) / units, self.seen / units
        along = (seen @ own / np.square(seen).sum(axis=1).clip(1e-12)).clip(0, _REACH)
        distances = np.sqrt(np.square(own - along[:, None] * seen).mean(axis=1))
        return bool(distances.min() < _UNFAMILIAR)


def _interval(value: float, low: float, high: float) -> Interval:
    return Interval(value, max(0.0, float(low)), min(1.0, float(high)))


def _outline(shift: ShiftStatistics) -> Floats:
    return np.array([shift.distance, shift.skew, shift.confidence, shift.spread])


def _some_rows(probs: Floats) -> Floats:
    """Return a random sample of a batch's probabilities, to bound the memory of later steps."""
    count = np.clip(_MAX_NUMBERS // probs.shape[1], 300, 2000)
    return probs[np.random.RandomState(0).permutation(len(probs))[:count]]
