"""Reading fitted tables as statements such as "region = north: odds x1.3 [1.1, 1.5]"."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, floored_log
from calibayes.data.features import Cut, Ranges
from calibayes.data.sampling import Z
from calibayes.model.features import FeatureTables, Term

_MIN_CHANGE = 0.02  # A smaller change of the log-odds, or of their slope, is not reported.
_MAX_PER_TABLE = 50


@dataclass(frozen=True)
class FeatureEffect:
    """What a `FeatureAware` learned about one segment, compared with the average row.

    The effects of all segments that contain a row multiply. `str(effect)` is one line of text.

    Attributes
    ----------
    segment : str
        The condition that defines the segment, such as "region = north and age >= 60".
    factor, low, high : float
        The factor for the odds, and its 95% credible interval.
    is_slope : bool
        Whether the factor instead multiplies the distance of the log-odds from their typical
        value. A factor below 1 then means that the scores say less in this segment.
    outcome : str or None
        The class or label whose odds change. It is None for two classes, where the odds are those
        of the second class, and for a slope that all classes share.
    share : float
        The share of the fitted rows that lie in the segment.
    """

    segment: str
    factor: float
    low: float
    high: float
    is_slope: bool
    outcome: str | None
    share: float

    @property
    def change(self) -> str:
        """The effect without its segment, such as "odds x1.3 [1.1, 1.5]"."""
        numbers = self.factor, self.low, self.high
        nearest = min(min(abs(x), abs(x - 1)) for x in numbers)
        digits = 1 if nearest >= 0.1 and self.high - self.low >= 0.3 else 2 + (nearest < 0.005)
        factor, low, high = (f"{x:.{digits}f}" for x in numbers)
        outcome = "" if self.outcome is None else f" of {self.outcome!r}"
        return f"{'slope' if self.is_slope else 'odds'}{outcome} x{factor} [{low}, {high}]"

    def __str__(self) -> str:
        return f"{self.segment}: {self.change}"


def ranked_effects(tables: FeatureTables) -> list[FeatureEffect]:
    """Return the effects whose 95% intervals exclude no change, with the most important first.

    The importance of an effect is its segment's share of the rows times its squared size.
    Neighbouring ranges of a number are joined where their effects are similar.
    """
    found = [each for term in tables.terms if term.cuts for each in _effects_of(term, tables)]
    return [effect for _, effect in sorted(found, key=lambda each: -each[0])]


def _effects_of(term: Term, tables: FeatureTables) -> Iterator[tuple[float, FeatureEffect]]:
    """Yield the importance and the description of each significant part of one table."""
    cuts = [tables.cuts[each] for each in term.cuts]
    shape = [*(cut.size for cut in cuts), -1]
    values, errors = _at_typical_score(term, tables), term.errors
    if not term.is_slope and values.shape[1] > 1 and tables.calibrator.task.is_exclusive:
        values, errors = _against_other_classes(values, tables), errors / (1 - 1 / values.shape[1])
    values, errors = values.reshape(shape), errors.reshape(shape)
    shares = np.full(len(term.values), 1 / len(term.values)) if term.shares is None else term.shares
    shares = np.broadcast_to(shares.reshape(shape), values.shape)
    is_left = (abs(values) > np.maximum(Z * errors, _MIN_CHANGE)) & (shares > 0)
    for _ in range(_MAX_PER_TABLE):
        if not is_left.any():
            return
        start = np.unravel_index(np.where(is_left, shares * values**2, -1).argmax(), values.shape)
        ratios = values / values[start]
        is_similar = (is_left & (ratios > 0.5) & (ratios < 2)) | (shares == 0)
        box = _widest_box([int(each) for each in start], is_similar, cuts)
        is_left[box], share = False, float(shares[box].sum())
        # The mean of the errors is an upper bound on the error of the mean.
        mean, error = (float((x[box] * shares[box]).sum()) / share for x in (values, errors))
        ends = mean + Z * error * np.array([0, -1, 1])
        factor, low, high = (1 + ends if term.is_slope else np.exp(ends)).tolist()
        segment = " and ".join(map(_describe, cuts, box))
        outcome = str(tables.calibrator.classes[start[-1]]) if values.shape[-1] > 1 else None
        effect = FeatureEffect(segment, factor, low, high, term.is_slope, outcome, share)
        yield share * mean**2, effect


def _at_typical_score(term: Term, tables: FeatureTables) -> Floats:
    """Return a term's values, with the share of its segments' slopes at the typical log-odds."""
    if term.is_slope or tables.typical_log_odds is None:
        return term.values
    slopes = [x.values for x in tables.terms if x.is_slope and list(x.cuts) == list(term.cuts)]
    return np.asarray(term.values + sum(slopes) * tables.typical_log_odds)


def _against_other_classes(biases: Floats, tables: FeatureTables) -> Floats:
    """Return how the biases of all classes change each class's log-odds in a typical row."""
    mix = tables.calibrator.class_mix
    priors = np.full(biases.shape[1], 1 / biases.shape[1]) if mix is None else mix.priors
    odds = priors * np.exp(biases)
    others = (odds.sum(axis=1, keepdims=True) - odds) / (priors.sum() - priors)
    return np.asarray(biases - floored_log(others))


def _widest_box(
    start: Sequence[int], is_similar: NDArray[np.bool_], cuts: Sequence[Cut]
) -> tuple[slice, ...]:
    """Extend one cell along each numeric axis for as long as all the cells are similar."""
    box = [slice(each, each + 1) for each in start]
    for axis, cut in enumerate(cuts):
        if isinstance(cut, Ranges) and start[axis] < cut.size - 1:
            band = is_similar[(*box[:axis], slice(cut.size - 1), *box[axis + 1 :])]
            others = tuple(each for each in range(band.ndim) if each != axis)
            breaks = np.array([-1, *np.flatnonzero(~band.all(axis=others)), cut.size - 1])
            after = breaks.searchsorted(start[axis])
            box[axis] = slice(int(breaks[after - 1]) + 1, int(breaks[after]))
    return tuple(box)


def _describe(cut: Cut, cells: slice) -> str:
    if not isinstance(cut, Ranges) or cells.stop == cells.start + 1:
        return cut.describe(cells.start)
    bounds = np.array([-math.inf, *cut.edges, math.inf])[[cells.start, cells.stop]]
    return Ranges(cut.name, bounds[np.isfinite(bounds)]).describe(int(cells.start > 0))
