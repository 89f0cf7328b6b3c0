"""Binary calibrators, applied to each class against the rest."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from calibayes.calibrators.anchor import find_offsets
from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.inputs import InputLayout
from calibayes.calibrators.offsets import OFFSETS, with_offsets
from calibayes.data.arrays import Floats, is_top, namespace
from calibayes.data.rows import Rows
from calibayes.errors import InputError
from calibayes.storage.model_file import Arrays

_ONE_BIN = 0.1  # in probability


class Outcomes(NamedTuple):
    """One class against the rest, at each distinct score in ascending order."""

    log_odds: Floats
    hits: Floats  # the weight of the rows that belong to the class
    totals: Floats  # the weight of all rows

    @classmethod
    def of(cls, log_odds: Floats, is_hit: Any, weights: Floats) -> Self:
        distinct, index = np.unique(log_odds, return_inverse=True)
        sums = (np.bincount(index, each).astype(np.float64) for each in (weights * is_hit, weights))
        return cls(distinct, *sums)


class OneVsRest(Calibrator):
    """A curve per class, from its log-odds to its probability. Two classes need only one.

    Curves can be 0, even all at once. So 1 / (n + 1) of a uniform guess is mixed in, for n fitted
    rows, before each row is divided by its sum.

    A curve is a table of two columns, whose meaning is the method's. The tables are stored one
    under the other.
    """

    @staticmethod
    @abstractmethod
    def _fit_curve(settings: Any, outcomes: Outcomes) -> Floats:
        """One class's (k, 2) table."""

    @staticmethod
    @abstractmethod
    def _apply_curve(table: Floats, log_odds: Floats) -> Floats:
        """One class's (n,) probabilities."""

    @classmethod
    def _fit_together(cls, settings: Sequence[Any], data: Rows) -> list[Arrays]:
        offsets = _offsets(data)
        columns = _log_odds(with_offsets(data, offsets).logits, len(data.classes)).T
        tables = [
            cls._fit_curve(settings[0], Outcomes.of(column, data.labels == label, data.weights))
            for label, column in enumerate(columns, start=len(data.classes) - len(columns))
        ]
        state = {
            "tables": np.vstack(tables),
            "lengths": np.array([len(table) for table in tables]),
            "smoothing": np.array(1 / (data.weights.sum() + 1)),
        }
        if offsets is not None:
            state[OFFSETS] = offsets
        return [state] * len(settings)

    def _adopt(self, state: Arrays, layout: InputLayout) -> None:
        lengths, classes = state["lengths"], len(layout.classes)
        whole = state["tables"].shape == (lengths.sum(), 2) and 0 <= state["smoothing"] <= 1
        if not whole or len(lengths) != (1 if classes == 2 else classes):
            raise InputError(f"The curves do not fit {classes} classes.")
        super()._adopt(state, layout)

    def _predict(self, logits: Floats) -> Floats:
        xp, classes = namespace(logits), len(self.classes_)
        tables = np.split(self._state["tables"], self._state["lengths"].cumsum()[:-1])
        logits = logits - self._state[OFFSETS] if OFFSETS in self._state else logits
        log_odds = _log_odds(logits, classes)
        curves = [self._apply_curve(table, log_odds[:, i]) for i, table in enumerate(tables)]
        probs = xp.stack([1 - curves[0], *curves] if classes == 2 else curves, axis=1)
        smoothing = float(self._state["smoothing"])
        mixed: Floats = (1 - smoothing) * probs + smoothing / classes
        mixed /= xp.sum(mixed, axis=1, keepdims=True)
        return mixed


def step_function(table: Floats, inputs: Floats) -> Floats:
    """Look up a table of (upper edge, value) rows. Each step is closed on the right."""
    return np.asarray(table[np.searchsorted(table[:-1, 0], inputs), 1])


def _offsets(data: Rows) -> Floats | None:
    """A far column would be all of "the rest". With two classes it matters only to bins."""
    is_spread = len(data.classes) == 2 and np.ptp(data.probabilities[:, 1]) > _ONE_BIN
    return None if is_spread else find_offsets(data)


def _log_odds(logits: Floats, classes: int) -> Floats:
    """log(p / (1 - p)) of each class that has a curve, exact also where p rounds to 1."""
    xp = namespace(logits)
    logits = logits - xp.max(logits, axis=1, keepdims=True)
    if classes == 2:
        difference: Floats = logits[:, 1:] - logits[:, :1]
        return difference
    top, odds = is_top(logits), xp.exp(logits)
    rest = xp.where(top, 1.0, xp.sum(odds, axis=1, keepdims=True) - odds)
    others = xp.where(top, -xp.inf, logits)
    second = xp.max(others, axis=1, keepdims=True)
    against_top = second + xp.log(xp.sum(xp.exp(others - second), axis=1, keepdims=True))
    log_odds: Floats = xp.where(top, -against_top, logits - xp.log(rest))
    return log_odds
