"""How many answers can be automated: the error rate of the most confident ones, by their share."""

from decimal import ROUND_FLOOR, Context, Decimal
from typing import Self

import numpy as np
from pydantic import BaseModel

from calibayes.data.arrays import Floats
from calibayes.data.rows import Rows
from calibayes.metrics.bins import top_class
from calibayes.metrics.bootstrap import Interval, rate_interval
from calibayes.metrics.selective import curve_of

ERROR_RATES = 0.01, 0.05, 0.1

_SHARES = np.append(0.01, np.arange(1, 41) / 40)  # The curve has a point at each of these shares.
_TOLERANCE = 1e-9


class Point(BaseModel, defer_build=True):
    """The answers whose confidence reaches a threshold. The fields are public JSON keys."""

    threshold: float  # on the scale of the user's numbers, or a calibrated probability
    answered: float  # the share of all answers that reach the threshold
    error: Interval  # the share of wrong answers among those


class Level(BaseModel, defer_build=True):
    """The share of answers that can be automated at one error rate. The fields are JSON keys."""

    max_error: float
    #: The largest share at that rate on these rows. It is optimistic, as they chose its threshold.
    observed: float
    threshold: float | None  # the threshold of `observed`, unless that share is 0
    guaranteed: float = 0  # the share that auto-accept can prove with these rows


class Automation(BaseModel, defer_build=True):
    """The errors against the share answered, for one way to rank the answers."""

    levels: list[Level]
    curve: list[Point]  # from the most confident answers to all of them
    is_descending: bool = False  # whether a lower number is surer, as with an entropy
    #: If no level has a guarantee, a higher error rate that has one, and the share accepted at it.
    provable: tuple[float, float] | None = None

    @classmethod
    def observed_in(cls, rows: Rows) -> Self:
        """Measure the rows at every threshold. Answers of equal confidence always stay together."""
        answers = top_class(rows)
        limits, shares, accuracies = (each[::-1] for each in curve_of(answers))
        numbers, sign = _users_numbers(rows)

        def threshold(at: int) -> float:
            below = numbers[at + 1] if at + 1 < len(numbers) else -np.inf
            return sign * _shortest(float(numbers[at]), float(below)) + 0

        levels, places = [], set(np.searchsorted(shares, _SHARES - _TOLERANCE).tolist())
        is_before_tie = (np.diff(shares) > _SHARES[1]) & (shares[:-1] >= _SHARES[0])
        places |= set(np.flatnonzero(is_before_tie).tolist())
        for rate in ERROR_RATES:
            level = Level(max_error=rate, observed=0, threshold=None)
            for at in np.flatnonzero(1 - accuracies <= rate + _TOLERANCE)[-1:]:
                level.observed, level.threshold = min(1.0, float(shares[at])), threshold(at)
            levels.append(level)
        curve = []
        for at in sorted(places):
            is_kept = answers.confidence >= limits[at]
            error = rate_interval(1 - answers.correct[is_kept], rows.sampling.take(is_kept))
            curve.append(Point(threshold=threshold(at), answered=min(1, shares[at]), error=error))
        return cls(levels=levels, curve=curve, is_descending=sign < 0)

    def at_shares(self, shares: list[float]) -> list[Point]:
        """Return the point nearest to each share, or fewer if ties make some of them the same."""
        places = abs(np.subtract.outer(shares, [x.answered for x in self.curve])).argmin(axis=1)
        return [self.curve[at] for at in np.unique(places)]


def _users_numbers(rows: Rows) -> tuple[Floats, int]:
    """Return the user's number for each distinct confidence, times a sign that makes higher surer.

    The most confident comes first. The sign is returned too.
    """
    first = np.unique(rows.task.confidence(rows.probabilities), return_index=True)[1][::-1]
    low, high = rows.task.narrowed(np.array([[0.8, 0.2], [0.2, 0.8]]))[:, 0]
    sign = 1 if low < high else -1
    return sign * rows.task.narrowed(rows.scores[first])[:, 0], sign


def _shortest(number: float, below: float) -> float:
    """Round a threshold down to few digits, so that it still excludes the next lower number."""
    for exact in (f"{number:.12g}", repr(number)):  # The first form undoes a conversion's rounding.
        for digits in range(3, 18):
            if (rounded := float(Context(digits, ROUND_FLOOR).plus(Decimal(exact)))) > below:
                return rounded
    return number
