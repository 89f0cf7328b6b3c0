"""The auto-accept threshold: the lowest confidence above which the error rate is provably small.

Descending thresholds each get a binomial test, as in Angelopoulos, Bates, Candès, Jordan and Lei,
"Learn then Test". The significance level is split among three starting thresholds. A test that
passes hands its level on to the next test, and a test that fails loses it, so the probability of
any wrong pass is at most the total level. The thresholds are chosen on other rows than the tests.

Weighted or dependent rows are tested at their effective number. For rows in time order, a threshold
must also keep the error rate in each of the latest periods.
"""

import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from calibayes.data.arrays import Floats
from calibayes.decisions.tally import Predictions, Tally
from calibayes.model.policies import NEVER, Acceptance

MAX_ERROR_RATE = 0.5  # With a higher rate, most accepted rows could be wrong.

_STEPS = 200
_MAX_NAMED = 8
_SLACK = 1e-7  # No threshold may lie exactly on a confidence that many rows share.
_ROWS_MARGIN = 1.15  # Tests start at this multiple of `min_rows`, as the accepted count varies.
_POWER = 0.8
#: Each starting threshold, as a share of the rows that the most promising threshold accepts, and
#: the part of the significance level that it gets.
_STARTS = {1 / 3: 0.2, 2 / 3: 0.3, 1: 0.5}


def min_rows(max_error: float, confidence: float) -> int:
    """Return the fewest accepted rows that can guarantee `max_error`, if none of them is wrong."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-max_error))


def rounded_up(rows: float) -> int:
    """Round a number of rows up to two significant digits."""
    unit: int = 10 ** max(0, math.floor(math.log10(rows)) - 1)
    return math.ceil(rows / unit) * unit


def listed(names: list[str]) -> str:
    """Join the first few names of segments for a message, and count the others."""
    more = len(names) - _MAX_NAMED
    return "; ".join(names[:_MAX_NAMED]) + (f"; and {more:,} more" if more > 0 else "")


def describe_unproven(gate: Acceptance) -> list[str]:
    """Return sentences that name the segments in which no row is accepted, and give the reasons."""
    target, reasons = f"an error rate of at most {100 * gate.max_error:g}%", defaultdict(list)
    for cell, part in enumerate(gate.parts):
        if not (gate.within and part.accepts_none):
            continue
        name = gate.within.describe(cell)
        if part.is_refuted:
            reasons[f"whose latest rows do not have {target}"].append(name)
        elif part.is_out_of_reach:
            reasons[f"whose most confident rows are not expected to have {target}"].append(name)
        else:
            needs = f"{name} (needs {part.rows_needed:,} labelled rows or more)"
            reasons[f"which have too few rows to prove {target}"].append(needs)
    return [f"No row is accepted in these segments, {x}: {listed(reasons[x])}." for x in reasons]


def why_none_is_accepted(gate: Acceptance) -> str:
    """Explain why auto-accept cannot guarantee the requested error rate, and name one it can."""
    if gate.within:
        return " ".join(describe_unproven(gate))
    target = f"an error rate of at most {100 * gate.max_error:g}%"
    if gate.is_refuted:
        text = f"No row is accepted, because the latest rows do not have {target}."
    elif gate.is_out_of_reach:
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
    floor: float = 0.0  # No lower threshold is used. The last one, 0, then only counts the rows.

    @classmethod
    def of(cls, rows: Predictions) -> Self:
        """Choose candidate auto-accept thresholds, on rows that are not used to test them.

        The expected error rates are scaled to match the real errors on those rows.
        """
        if not len(order := np.argsort(-rows.confidences)):
            return cls(np.zeros(1), np.ones(1), np.zeros(1))._with_floor(rows.floor, 1, 0)
        falling, weights = rows.confidences[order], rows.sampling.weights[order]
        steps = np.unique(np.ceil(np.arange(1, _STEPS + 1) * len(falling) / _STEPS).astype(int) - 1)
        counts, expected = weights.cumsum(), np.cumsum(weights * (1 - falling))
        prior = 2 if rows.sampling.are_counts else 2 * weights.mean()
        rates = expected / counts * (weights @ rows.wrong[order] + prior) / (expected[-1] + prior)
        thresholds = np.append(falling[steps[:-1]] - _SLACK, 0)
        grid = cls(thresholds, counts[steps] / counts[-1], rates[steps])
        last = max(int(np.count_nonzero(falling >= rows.floor)) - 1, 0)
        return grid._with_floor(rows.floor, counts[last] / counts[-1], rates[last])

    def _with_floor(self, floor: float, share: float, error: float) -> Self:
        """Replace the thresholds below `floor` by that one, which has the given share and error."""
        if not floor:
            return self
        above = np.array([self.thresholds, self.shares, self.errors])[:, self.thresholds > floor]
        thresholds, shares, errors = np.column_stack([above, [floor, share, error], [0, 1, 1]])
        return type(self)(thresholds, shares, errors, floor)

    def fit(
        self,
        gate: Acceptance,
        every: Predictions,
        is_held: NDArray[np.bool_],
        *,
        suggests_a_rate: bool = True,
    ) -> Acceptance:
        """Return the auto-accept policy with the lowest threshold that held-out rows validate."""
        tally, target = Tally.of(self.thresholds, every, is_held), (gate.max_error, gate.confidence)
        gate = replace(gate, threshold=self.lowest_proven(tally, *target), rows=len(tally.sampling))
        if not gate.accepts_none:
            return gate
        fewest, likely = min_rows(*target), self.rows_to_prove(*target)
        held = tally.rows[-1] / tally.design_effects(gate.max_error)[-1]
        total = every.sampling.total if every.sampling.are_counts else len(is_held)
        per_row = max(tally.rows[-1] / every.sampling.total, 0.5)
        if not every.sampling.is_independent and held:
            per_row = held / total
        needed = max(likely or fewest, 1.5 * held) / per_row
        rate, share = None, None
        if suggests_a_rate:
            rate, share = self.provable_error(tally, *target) or (None, 0)
        timeless = tally._replace(latest_rates=0 * tally.latest_rates)
        return replace(
            gate,
            rows_needed=rounded_up(needed),
            is_out_of_reach=bool(likely is None and held >= fewest),
            is_refuted=self.lowest_proven(timeless, *target) < NEVER,
            provable_error=rate,
            provable_share=share,
        )

    def lowest_proven(self, tally: Tally, max_error: float, confidence: float) -> float:
        """Return the lowest confidence threshold that guarantees `max_error`, or else `NEVER`."""
        rows = tally.rows[-1] / tally.design_effects(max_error)[-1]
        p_values, parts = tally.p_values(max_error), self._starts(rows, max_error, confidence)
        is_passed, level = np.zeros(len(parts), bool), 0.0
        for step, (p_value, part) in enumerate(zip(p_values.tolist(), parts.tolist(), strict=True)):
            level += part * (1 - confidence)
            is_passed[step], level = (True, level) if 0 < level >= p_value else (False, 0)
        is_passed &= (tally.latest_rates <= max_error) & (self.thresholds >= self.floor)
        return float(self.thresholds[is_passed].min(initial=NEVER))

    def provable_error(
        self, tally: Tally, above: float, confidence: float
    ) -> tuple[float, float] | None:
        """Return a low error rate that auto-accept can guarantee, and the share of rows accepted.

        The rates tried lie between `above` and `MAX_ERROR_RATE`. They have two significant digits,
        so the rate that a message shows is exactly the rate that was tested. The first rate
        to pass would often pass by luck, so a rate must also pass at half the significance level.
        """
        powers = range(math.floor(math.log10(above)) - 1, -1)
        for rate in (float(f"{digits}e{power}") for power in powers for digits in range(10, 100)):
            if not above < rate <= MAX_ERROR_RATE:
                continue
            threshold = self.lowest_proven(tally, rate, confidence)
            if threshold < NEVER and self.lowest_proven(tally, rate, (1 + confidence) / 2) < NEVER:
                return rate, float(tally.rows[self.thresholds == threshold][0] / tally.rows[-1])
        return None

    def _starts(self, rows: float, max_error: float, confidence: float) -> Floats:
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
