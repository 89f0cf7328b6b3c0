"""The tests of all candidate segments for one yes/no event, with Bonferroni's correction."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.metrics.diagnosis import NEGLIGIBLE
from calibayes.metrics.events import Counts, Events
from calibayes.metrics.few_units import deviance, with_correlation
from calibayes.metrics.search.baseline import Recalibration
from calibayes.metrics.search.candidates import MIN_ROWS, Grid, Mask, SearchColumn, Span, rows_of

SEARCH_ERROR_RATE = 0.04  # the highest probability of reporting a segment for calibrated scores
MAX_PAIRS = 300  # This is the number of pairs among 25 columns.

_MIN_PAIRED_COLUMNS = 3
_SHARE_OF_PAIRS = 0.4  # Pairs get this share of the error rate, and single columns get the rest.
_SHARE_OF_SPREAD = 0.2  # This share is for probabilities that are too extreme or too moderate.
_MAX_SHARE_OF_ROWS = 0.9
# A gap matters if it exceeds this multiple of its variance, which is about its shift in log-odds.
_MIN_SHIFT = 0.15
_MIN_GAP = 5  # A gap must also exceed this number of independent events.
_MIN_DEVIANCE = 4  # No candidate with a lower deviance is significant.
_MIN_INTERACTION = 13.8  # A chi-square with two degrees of freedom exceeds this once in 1,000.
# A candidate with at least this share of the rows may be undecided if it spans fewer units.
_MIN_UNDECIDED_SHARE, _FEW_UNITS = 0.04, 15


class Candidate(NamedTuple):
    """A segment that is significantly miscalibrated."""

    spans: tuple[Span, ...]
    evidence: float  # the deviance, minus a penalty for the number of similar candidates
    #: 1 if more events occur than predicted, -1 if fewer, and 2 or -2 if the spread is wrong.
    direction: int
    effect: float  # the design effect
    scan: "Scan"


class _Results(NamedTuple):
    """The tests of a grid's candidates. The second row of each array tests the spread."""

    evidence: Floats  # (2, candidates)
    signs: Indices  # the sign of each gap that is significant and large, and otherwise 0
    effects: Floats
    is_undecided: bool  # whether a large gap is not significant only because of too few units


class _GridTests:
    """Compare an event's outcomes with given probabilities in the candidates of any grid.

    The second test of a candidate swaps events and non-events among the lower half of the scores.
    It finds probabilities that are too extreme or too moderate, although their sum is right.
    """

    def __init__(self, events: Events, probs: Floats, halves: Indices, is_fitted: bool) -> None:
        self._sampling, self._halves, self._is_fitted = events.sampling, halves, is_fitted
        self._residuals, self._probs = events.happened - probs, probs
        weights, spread = events.sampling.weights, probs * (1 - probs)
        terms: list[Any] = [weights, weights * events.happened, weights * probs, weights * spread]
        if not events.sampling.are_counts:
            terms += [1.0 * (weights > 0), weights * spread * _expected_row_effects(events, probs)]
        self._terms = np.array(terms)
        self._totals = self._terms.sum(axis=1)

    def test(self, grid: Grid, rates: Floats, among: Indices | None = None) -> _Results:
        """Test each candidate, or those whose gaps have the signs `among`.

        `rates` are the error rates of all the grid's tests of the total and of the spread.
        """
        low, high = np.moveaxis(grid.sums(self._terms, self._halves), 1, 0)
        sums, size = (low + high).clip(0), 0 if self._sampling.are_counts else 4
        rows, variance, weighted = sums[0], sums[3] + 1e-100, sums[-1] + 1e-100
        observed, expected = (np.array([sums[i], high[i] + low[0] - low[i]]) for i in (1, 2))
        is_tested = (sums[size] >= MIN_ROWS) & (rows <= _MAX_SHARE_OF_ROWS * self._totals[0])
        levels = rates[:, None] / max(1, is_tested.sum())
        variances, effects = np.array([variance] * 2), np.array([weighted / variance] * 2)
        if self._is_fitted:
            # The fitted intercept removes from a segment's gap its share of the total gap of all
            # rows, which changes the variance of that gap.
            share = (variance / (self._totals[3] + 1e-100)).clip(max=0.99)
            variances[0] *= (1 - share) ** 2 + share**2 * (self._totals[-1] / weighted - 1).clip(0)
        counts = Counts(np.array([rows] * 2), observed, expected, variances, effects)
        signs = np.sign(observed - expected).astype(np.int64) * is_tested * (levels > 0)
        if among is None:
            signs *= counts.gaps > NEGLIGIBLE * counts.rarer
        else:
            signs *= signs == among
        signs *= _is_significant(counts, levels, signs != 0)
        suspected = signs.any(axis=0) & (rows >= _MIN_UNDECIDED_SHARE * self._totals[0])
        if not self._sampling.is_independent and signs.any():
            for test, flips in enumerate((np.ones(1), 2.0 * self._halves - 1)):
                if len(chosen := np.flatnonzero(signs[test])):
                    measured = grid.effects(
                        self._sampling, flips * self._residuals, self._probs, chosen
                    )
                    effects[test, chosen] = np.maximum(effects[test, chosen], measured)
            signs *= _is_significant(counts, levels, signs != 0)
        evidence = _deviance(counts) + 2 * np.log(levels + 1e-300)
        is_undecided = not signs.any() and self._has_few_units(grid, rows, suspected)
        return _Results(np.where(is_tested, evidence, -np.inf), signs, effects, is_undecided)

    def _has_few_units(self, grid: Grid, weights: Floats, among: Mask) -> bool:
        """Return whether the lightest of a single column's flagged candidates spans few units."""
        if self._sampling.groups is None or len(grid.shape) > 1 or not among.any():
            return False
        at = int(np.where(among, weights, np.inf).argmin())
        unit_weight = self._sampling.weight_of_units(rows_of(grid.spans(at)))
        return bool(weights[at] / unit_weight < _FEW_UNITS)


class Scan:
    """The candidate segments of one event, such as the positive class or a correct prediction.

    Testing the scores themselves bounds the false reports for calibrated scores. A candidate must
    also deviate from a baseline in the same direction, so that a miscalibration which all rows
    share, or which another segment explains, is not reported again.
    """

    def __init__(
        self, events: Events, columns: Sequence[SearchColumn], share: float, is_main: bool
    ) -> None:
        """Test the scores. The event has a `share` of the error rate, and of the pairs."""
        sampling = with_correlation(events.sampling, events.probs[None], events.happened[None])
        self._events = events = replace(events, sampling=sampling)
        self._halves = _score_halves(events)
        #: The columns in which a large gap could not be judged, because it spans too few units.
        self.undecided = set[str]()
        spread = _SHARE_OF_SPREAD if is_main else 0
        rates = SEARCH_ERROR_RATE * share * np.array([1 - spread, spread])
        pairs = math.comb(len(columns), 2)
        # The correction counts the untested pairs too, because the labels decide which are tested.
        self._rates = {
            1: rates * (1 - _SHARE_OF_PAIRS * bool(pairs)) / len(columns),
            2: rates * _SHARE_OF_PAIRS / max(pairs, 1),
        }
        grids = [Grid((each.fine,)) for each in columns]
        paired = max(_MIN_PAIRED_COLUMNS, int(0.5 + math.sqrt(0.25 + 2 * share * MAX_PAIRS)))
        if len(columns) > paired:
            tests = self._baseline_tests([])
            best = [tests.test(each, self._rates[1]).evidence.max() for each in grids]
            columns = [columns[at] for at in np.sort(np.argsort(best)[-paired:])]
        grids += [Grid((first.coarse, second.coarse)) for first, second in combinations(columns, 2)]
        raw = _GridTests(events, events.probs, self._halves, is_fitted=False)
        results = {each: raw.test(each, self._rates[len(each.shape)]) for each in grids}
        self.signs = {grid: each.signs for grid, each in results.items() if each.signs.any()}
        if undecided := [grid for grid, each in results.items() if each.is_undecided]:
            tests = self._baseline_tests([])  # A gap that all rows share is not the column's own.
            for grid in undecided:
                if (found := tests.test(grid, self._rates[1])).is_undecided or found.signs.any():
                    self.undecided.add(grid.partitions[0].cut.name)

    def candidates(self, known: Sequence[Mask]) -> Iterator[Candidate]:
        """Yield each grid's best candidate that the `known` segments do not explain."""
        tests = self._baseline_tests(known)
        for grid, among in list(self.signs.items()):
            found = tests.test(grid, self._rates[len(grid.shape)], among)
            if found.is_undecided:
                self.undecided.add(grid.partitions[0].cut.name)
            if found.signs.any():
                evidence = np.where(found.signs, found.evidence, -np.inf)
                at = test, number = np.unravel_index(evidence.argmax(), evidence.shape)
                direction, spans = int(found.signs[at] * (1 + test)), grid.spans(int(number))
                yield Candidate(spans, evidence[at], direction, found.effects[at], self)
            elif len(grid.shape) > 1:
                del self.signs[grid]  # To save time, a pair that has failed is not tested again.

    def opposite(self, found: Candidate) -> Candidate | None:
        """Return all other rows, if they form a candidate that is wrong in the other direction."""
        [span], others = found.spans, ~rows_of(found.spans)
        cells, spans = span.partition.cells[others], span.partition.spans
        rest = Span(span.partition, int(cells.min()), int(cells.max()))
        numbers = np.flatnonzero((spans == rest[1:]).all(axis=1))
        tested = [signs for grid, signs in self.signs.items() if grid.partitions == rest[:1]]
        is_opposite = (tested[0][abs(found.direction) - 1, numbers] * found.direction < 0).any()
        if is_opposite and (rest.rows() == others).all():
            return found._replace(spans=(rest,), direction=-found.direction)
        return None

    def interacts(self, pair: Candidate, known: Sequence[Mask]) -> bool:
        """Return whether a pair of conditions explains significantly more than its two parts do."""
        parts = [*known, *(each.rows() for each in pair.spans)]
        apart, together = (self._baseline.fit(x) for x in (parts, [*parts, rows_of(pair.spans)]))
        return 2 * (apart.loss - together.loss) / pair.effect > _MIN_INTERACTION

    @cached_property
    def _baseline(self) -> Recalibration:
        return Recalibration(self._events)

    def _baseline_tests(self, known: Sequence[Mask]) -> _GridTests:
        return _GridTests(
            self._events, self._baseline.fit(known).probs, self._halves, is_fitted=True
        )


def _score_halves(events: Events) -> Indices:
    """Return 1 for the higher scores, which hold half of the outcomes' variance, and else 0."""
    probs = events.probs
    weights = events.sampling.weights * probs * (1 - probs) + 1e-300
    return np.asarray(probs > np.quantile(probs, 0.5, weights=weights, method="inverted_cdf"), int)


def _expected_row_effects(events: Events, probs: Floats) -> Floats:
    """Return each row's contribution to the design effect, averaged over its two outcomes.

    Weights may depend on the label, as when negatives were down-sampled. A segment that happens to
    have few heavy rows would otherwise understate its own variance.
    """
    weights, happened = events.sampling.weights, events.happened
    no, yes = (
        (each @ weights**2 + weights.mean() ** 2) / (each @ weights + weights.mean())
        for each in (1 - happened, happened)
    )
    return np.asarray(weights / np.where(happened, yes, no) * ((1 - probs) * yes + probs * no))


def _deviance(counts: Counts) -> Floats:
    """Return the deviance of a Poisson count that has the same variance and exceeds its mean."""
    return deviance(counts.variance / counts.effect + 1e-9, counts.gaps / counts.effect)


def _is_significant(counts: Counts, levels: Floats, among: Mask) -> Mask:
    """Return which of the flagged gaps are both significant and large enough to matter."""
    is_large = counts.gaps > np.maximum(_MIN_SHIFT * counts.variance, _MIN_GAP * counts.effect)
    chosen: Mask = among & is_large & (_deviance(counts) > _MIN_DEVIANCE)
    p_values = Counts(*(np.asarray(each)[chosen] for each in counts)).p_values()
    chosen[chosen] = p_values < np.broadcast_to(levels, chosen.shape)[chosen]
    return chosen
