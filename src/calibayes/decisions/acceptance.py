"""The auto-accept threshold: the lowest confidence above which the error rate is provably small.

Descending thresholds each get a binomial test, as in Angelopoulos, Bates, Candès, Jordan and Lei,
"Learn then Test". The significance level is split among three starting thresholds. A test that
passes hands its level on to the next test, and a test that fails loses it, so the probability of
any wrong pass is at most the total level. The thresholds are chosen on other rows than the tests.
"""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, ndtri

from calibayes.data.arrays import Floats, Indices
from calibayes.model.policies import NEVER, Acceptance

MAX_ERROR_RATE = 0.5  # With a higher rate, most accepted rows could be wrong.

_STEPS = 200
_SLACK = 1e-7  # No threshold may lie exactly on a confidence that many rows share.
_ROWS_MARGIN = 1.15  # Tests start at this multiple of `min_rows`, as the accepted count varies.
_POWER = 0.8
#: Each starting threshold, as a share of the rows that the most promising threshold accepts, and
#: the part of the significance level that it gets.
_STARTS = {1 / 3: 0.2, 2 / 3: 0.3, 1: 0.5}


def min_rows(max_error: float, confidence: float) -> int:
    """Return the fewest accepted rows that can guarantee `max_error`, if none of them is wrong."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-max_error))


def why_none_is_accepted(gate: Acceptance) -> str:
    """Explain why auto-accept cannot guarantee the requested error rate, and name one it can."""
    target = f"an error rate of at most {100 * gate.max_error:g}%"
    if gate.is_out_of_reach:
        text = (
            f"No row is accepted: even the most confident rows are not expected to have {target}, "
            "so more rows are unlikely to prove it."
        )
    else:
        text = (
            f"No row is accepted, since {target} could not be proven. That would need about "
            f"{gate.rows_needed:,} labelled rows."
        )
    if (rate := gate.provable_error) is not None:
        return (
            f"{text} The same labelled rows can prove an error rate of {100 * rate:g}%, which "
            f"accepts {gate.provable_share:.1%} of rows: fit again with --max-error {rate:g} "
            "(max_error in Python and params.yaml)."
        )
    if gate.provable_share == 0:
        return f"{text} These rows support no other rate up to {MAX_ERROR_RATE:.0%}."
    return text


class ThresholdGrid(NamedTuple):
    """Candidate auto-accept thresholds, with the expected acceptance and error rate of each."""

    thresholds: Floats
    shares: Floats  # The share of rows that reach each threshold.
    errors: Floats  # The expected error rate among those rows.

    @classmethod
    def of(cls, confidences: Floats, wrong: NDArray[np.bool_]) -> Self:
        """Choose candidate auto-accept thresholds, on rows that are not used to test them.

        The expected error rates are scaled to match the real errors on those rows.
        """
        falling, counts = np.sort(confidences)[::-1], np.arange(1, len(confidences) + 1)
        steps = np.unique(np.ceil(np.arange(1, _STEPS + 1) * len(falling) / _STEPS).astype(int) - 1)
        expected = np.cumsum(1 - falling)
        rates = expected / counts * (wrong.sum() + 2) / (expected[-1] + 2)
        thresholds = np.append(falling[steps[:-1]] - _SLACK, 0)
        return cls(thresholds, counts[steps] / len(falling), rates[steps])

    def fit(
        self, gate: Acceptance, confidences: Floats, wrong: NDArray[np.bool_], total: int
    ) -> Acceptance:
        """Return the auto-accept policy with the lowest threshold that held-out rows validate.

        `total` is the number of all labelled rows, including those that are not held out.
        """
        held, target = len(wrong), (gate.max_error, gate.confidence)
        gate = replace(gate, threshold=self.lowest_proven(confidences, wrong, *target), rows=held)
        if not gate.accepts_none:
            return gate
        fewest, likely = min_rows(*target), self.rows_to_prove(*target)
        needed = max(likely or fewest, 1.5 * held) / max(held / total, 0.5)
        unit = 10 ** max(0, math.floor(math.log10(needed)) - 1)  # Round up to two digits.
        rate, share = self.provable_error(confidences, wrong, *target) or (None, 0)
        return replace(
            gate,
            rows_needed=math.ceil(needed / unit) * unit,
            is_out_of_reach=likely is None and held >= fewest,
            provable_error=rate,
            provable_share=share,
        )

    def lowest_proven(
        self, confidences: Floats, wrong: NDArray[np.bool_], max_error: float, confidence: float
    ) -> float:
        """Return the lowest confidence threshold that guarantees `max_error`, or else `NEVER`."""
        return self._run_tests(*self._count(confidences, wrong), max_error, confidence)

    def provable_error(
        self, confidences: Floats, wrong: NDArray[np.bool_], above: float, confidence: float
    ) -> tuple[float, float] | None:
        """Return a low error rate that auto-accept can guarantee, and the share of rows accepted.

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
        """Count the wrong rows and all rows whose confidence reaches each threshold."""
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
        """Split the significance level among the thresholds at which the sequential tests start."""
        fewest = _ROWS_MARGIN * min_rows(max_error, confidence)
        first = min(int(np.searchsorted(self.shares * rows, fewest)), len(self.shares) - 1)
        margins = (max_error - self.errors) * np.sqrt(self.shares)  # Roughly in standard errors.
        best = self.shares[first + margins[first:].argmax()]
        places = np.searchsorted(self.shares, best * np.array(list(_STARTS))).clip(first)
        return np.asarray(np.bincount(places, list(_STARTS.values()), len(self.shares)), np.float64)

    def rows_to_prove(self, max_error: float, confidence: float) -> float | None:
        """Estimate how many rows auto-accept needs to guarantee `max_error`; None if hopeless."""
        is_below = self.errors < max_error
        if not is_below.any():
            return None
        errors, spread = self.errors[is_below], math.sqrt(max_error * (1 - max_error))
        margin = ndtri(confidence) * spread + ndtri(_POWER) * np.sqrt(errors * (1 - errors))
        accepted = np.maximum((margin / (max_error - errors)) ** 2, min_rows(max_error, confidence))
        return float((accepted / self.shares[is_below]).min())
