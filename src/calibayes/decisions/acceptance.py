"""The lowest confidence above which the error rate is proven to be small enough.

Falling thresholds get a binomial test each (Angelopoulos, Bates, Candès, Jordan and Lei, "Learn
then Test"). The level is shared among three starts. A test that passes hands its level on to the
next, and one that fails loses it, so the chance of any wrong pass is at most their sum. The
thresholds and the starts come from other rows than the tests do.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, ndtri

from calibayes.data.arrays import Floats, Indices
from calibayes.decisions.sets import NEVER

MAX_ERROR_RATE = 0.5  # above it, most accepted rows could be wrong

_STEPS = 200
_SLACK = 1e-7  # so that no threshold lies on a confidence that many rows share
_ROOM = 1.15  # a threshold's count of rows varies, and must still reach the fewest
_POWER = 0.8
#: Each start, as a share of what the most promising threshold accepts, and its part of the level.
_STARTS = {1 / 3: 0.2, 2 / 3: 0.3, 1: 0.5}


def fewest_rows(max_error: float, confidence: float) -> int:
    """The accepted rows that it takes, if none of them is wrong."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-max_error))


class Ladder(NamedTuple):
    """Falling thresholds, with what the calibrator expects of each."""

    thresholds: Floats
    shares: Floats  # of the rows that reach it
    errors: Floats  # their expected rate

    @classmethod
    def of(cls, confidences: Floats, wrong: NDArray[np.bool_]) -> Self:
        """From rows that the tests will not use. Their errors scale what is expected."""
        falling, counts = np.sort(confidences)[::-1], np.arange(1, len(confidences) + 1)
        steps = np.unique(np.ceil(np.arange(1, _STEPS + 1) * len(falling) / _STEPS).astype(int) - 1)
        expected = np.cumsum(1 - falling)
        rates = expected / counts * (wrong.sum() + 2) / (expected[-1] + 2)
        thresholds = np.append(falling[steps[:-1]] - _SLACK, 0)
        return cls(thresholds, counts[steps] / len(falling), rates[steps])

    def lowest_proven(
        self, confidences: Floats, wrong: NDArray[np.bool_], max_error: float, confidence: float
    ) -> float:
        """`NEVER` if none is proven."""
        return self._run_tests(*self._count(confidences, wrong), max_error, confidence)

    def provable_error(
        self, confidences: Floats, wrong: NDArray[np.bool_], above: float, confidence: float
    ) -> tuple[float, float] | None:
        """Return a low error rate that `lowest_proven` proves, and the share that it accepts.

        The rates tried lie between `above` and `MAX_ERROR_RATE`. They have two significant digits,
        so the rate that a message shows is exactly the rate that was tested. The first rate
        to pass would often pass by luck, so a rate must also pass at half the significance level.
        """
        counts = self._count(confidences, wrong)
        powers = range(math.floor(math.log10(above)) - 1, -1)
        for rate in (float(f"{digits}e{power}") for power in powers for digits in range(10, 100)):
            if not above < rate <= MAX_ERROR_RATE:
                continue
            threshold = self._run_tests(*counts, rate, confidence)
            if threshold < NEVER and self._run_tests(*counts, rate, (1 + confidence) / 2) < NEVER:
                return rate, float(np.mean(confidences >= threshold))
        return None

    def _count(self, confidences: Floats, wrong: NDArray[np.bool_]) -> tuple[Indices, Indices]:
        """Return the errors and the rows that reach each threshold. All rows reach the last."""
        order = np.argsort(-confidences)
        counts = np.searchsorted(-confidences[order], -self.thresholds, side="right")
        return np.append(0, wrong[order].cumsum())[counts], counts

    def _run_tests(
        self, errors: Indices, counts: Indices, max_error: float, confidence: float
    ) -> float:
        p_values = bdtr(errors, counts, max_error)
        lowest, level, parts = NEVER, 0.0, self._starts(int(counts[-1]), max_error, confidence)
        for threshold, p_value, part in zip(self.thresholds.tolist(), p_values, parts, strict=True):
            level += part * (1 - confidence)
            lowest, level = (threshold, level) if 0 < level >= p_value else (lowest, 0)
        return lowest

    def _starts(self, rows: int, max_error: float, confidence: float) -> Floats:
        """Each threshold's part of the level. The very top has too few rows to prove anything."""
        fewest = _ROOM * fewest_rows(max_error, confidence)
        first = min(int(np.searchsorted(self.shares * rows, fewest)), len(self.shares) - 1)
        margins = (max_error - self.errors) * np.sqrt(self.shares)  # in standard errors, roughly
        best = self.shares[first + margins[first:].argmax()]
        places = np.searchsorted(self.shares, best * np.array(list(_STARTS))).clip(first)
        return np.asarray(np.bincount(places, list(_STARTS.values()), len(self.shares)), np.float64)

    def rows_to_prove(self, max_error: float, confidence: float) -> float | None:
        """The rows at which some threshold would likely pass. None if none is expected to."""
        is_below = self.errors < max_error
        if not is_below.any():
            return None
        errors, spread = self.errors[is_below], math.sqrt(max_error * (1 - max_error))
        margin = ndtri(confidence) * spread + ndtri(_POWER) * np.sqrt(errors * (1 - errors))
        accepted = np.maximum(
            (margin / (max_error - errors)) ** 2, fewest_rows(max_error, confidence)
        )
        return float((accepted / self.shares[is_below]).min())
