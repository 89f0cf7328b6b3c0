"""Telling copies of a row from rows whose coarse scores are equal by chance.

Copies always have the same label. Independent rows with the same score have different labels about
as often as rows with similar scores do. A whole-number weight is judged as that many equal rows.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices, row_blocks

MIN_DISTINCT = 20  # Fewer distinct scores than this are always coarse scores.
_MANY = 100  # Coarse scores with this many values would have both labels at some of them.
_NEIGHBOURS = 10  # An outcome's chance is estimated from this many distinct scores on each side.
_MIN_CHANCE, _MAX_CHANCE = 0.05, 0.8  # Agreement on a likelier outcome is no evidence of copies.
_MIN_EVIDENCE, _MAX_EVIDENCE_OF_ONE = 7.0, 8.0  # These are logarithms of likelihood ratios.
_MIN_CELLS, _MIN_SINGLE_CELLS = 30, 10  # A common divisor of fewer counts may be a round number.
_LEVEL_OF_BALANCE = 0.005  # the chance that a weighted sample has the layout of a table
_MIN_SINGLE_SHARE = 0.9  # If this share of the scores occur once, they do not repeat by chance.


def row_keys(matrix: NDArray[Any]) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each row of numbers, which is equal for rows that are equal."""
    matrix = matrix.reshape(len(matrix), -1)
    factors = np.random.default_rng(0).integers(2**63, size=matrix.shape[1], dtype=np.uint64)
    keys, half = np.empty(len(matrix), np.uint64), np.uint64(32)
    for rows in row_blocks(matrix, 2**16):
        bits = (matrix[rows] + 0.0).astype(np.float64, copy=False).view(np.uint64)
        keys[rows] = (bits ^ (bits >> half)) @ (2 * factors + 1)
    return keys


def numbered(*keys: NDArray[Any]) -> Indices:
    """Return a number from 0 for each row, which is equal for rows that agree in all keys."""
    numbers = np.unique(keys[0], return_inverse=True)[1]
    for key in keys[1:]:
        numbers = np.unique(numbers * len(key) + numbered(key), return_inverse=True)[1]
    return numbers


def in_pieces(numbers: Indices, size: int) -> Indices:
    """Cut each set of rows that share a number into pieces of at most `size`, and number those."""
    sizes = np.bincount(numbers)
    places = np.argsort(np.argsort(numbers, kind="stable")) - (sizes.cumsum() - sizes)[numbers]
    return numbered(numbers, places // size)


class Ties:
    """Rows arranged in ties, which share their scores, and in cells, which share a label too.

    `chances` and `happened` are each row's probability and 0/1 outcome of a yes/no event.
    """

    def __init__(
        self, scores: NDArray[Any], labels: NDArray[Any], chances: Floats, happened: Floats
    ) -> None:
        self.ties = numbered(scores)
        self.cells = numbered(self.ties, labels)
        self._first = np.unique(self.ties, return_index=True)[1]
        self._tie_of_cell = self.ties[np.unique(self.cells, return_index=True)[1]]
        self._is_pure = np.bincount(self._tie_of_cell) == 1
        self._chances, self._happened = chances, happened

    def are_counts(self, weights: Floats, is_named_count: bool) -> bool:
        """Return whether whole-number weights count independent rows, as in an aggregated table.

        A table has one line for each score and label, or for each of those in each of some strata.
        The labels of a score then have more equal numbers of lines than a sample would give them.
        """
        if self._is_pure.all():
            chances = np.where(self._happened, self._chances, 1 - self._chances).clip(_MIN_CHANCE)
            log_odds_against = (1 - weights).clip(max=0) @ np.log(chances)
            return bool(len(self._first) < MIN_DISTINCT and log_odds_against < _MIN_EVIDENCE)
        if self._copies(weights):
            return False
        if is_named_count or (lines := np.bincount(self.cells)).max() == 1:
            return True
        from scipy.special import chdtr  # SciPy takes a while to import.

        means = np.bincount(self._tie_of_cell, lines) / np.bincount(self._tie_of_cell)
        imbalance = np.sum((lines - means[self._tie_of_cell]) ** 2 / means[self._tie_of_cell])
        # A sample's weights may depend only on the label, but counts differ between strata.
        are_varied = numbered(self.cells, weights).max() > (self.cells.max() + len(weights)) / 4
        return bool(are_varied and chdtr(len(lines) - len(means), imbalance) < _LEVEL_OF_BALANCE)

    def duplicates(self) -> Indices | None:
        """Return a number that the copies of a row share, or None if the rows are not copies.

        A cell with more rows than any row has copies, such as that of a saturated score of 1,
        holds several distinct rows.
        """
        sizes = np.bincount(self.cells)
        copies = int(np.gcd.reduce(sizes))
        if copies == 1 or len(sizes) < _MIN_CELLS or np.sum(sizes == copies) < _MIN_SINGLE_CELLS:
            copies = self._copies(np.ones(len(self.cells)))
        if not copies and self._is_pure.all() and np.median(sizes) > 1 and self._are_continuous():
            copies = int(np.quantile(sizes, 0.9))  # A model without errors gives no other evidence.
        if not copies:
            return None
        return in_pieces(self.cells, copies)

    def _are_continuous(self) -> bool:
        """Return whether there are many distinct scores, which lie on no grid as votes do."""
        if len(self._first) < _MANY:
            return False
        small, usual = np.quantile(np.diff(np.sort(self._chances[self._first])), [0.1, 0.5])
        return bool(small <= usual / 3)

    def _copies(self, weights: Floats) -> int:
        """Return the highest number of copies of a row, or 0 if chance explains the ties.

        The likelihood ratio compares independent labels with the hypothesis that half of the ties
        are copies.
        """
        if len(self._first) < MIN_DISTINCT:
            return 0
        sizes, chances = np.bincount(self.ties, weights), self._chance_of_first_outcome
        is_informative = (sizes > 1) & (chances <= _MAX_CHANCE)
        if (
            np.mean(sizes == 1) >= _MIN_SINGLE_SHARE
        ):  # Only a clipped or saturated score may repeat.
            stated, happened = self._chances[self._first], self._happened[self._first]
            is_repeated = (sizes > 1) & (stated.min() < stated) & (stated < stated.max())
            chances = np.where(is_repeated, np.where(happened, stated, 1 - stated), chances)
            is_informative |= is_repeated
        log_odds_against = (1 - sizes) * np.log(chances.clip(_MIN_CHANCE))
        ratios = np.logaddexp(0, np.where(self._is_pure, log_odds_against, -np.inf)) - np.log(2)
        if ratios.clip(max=_MAX_EVIDENCE_OF_ONE)[is_informative].sum() < _MIN_EVIDENCE:
            return 0
        return int(sizes[is_informative & self._is_pure].max())

    @cached_property
    def _chance_of_first_outcome(self) -> Floats:
        """The chance of each tie's first outcome, by its scores or by the neighbouring ties."""
        stated, happened = self._chances[self._first], self._happened[self._first] == 1
        order = np.argsort(stated, kind="stable")
        rates = (np.bincount(self.ties, self._happened) / np.bincount(self.ties))[order]
        # Each side is judged alone, as the classes may be separated exactly at this score.
        totals, places = np.append(0, rates.cumsum()), np.argsort(order)
        starts = np.clip([places - _NEIGHBOURS, places + 1], 0, len(rates))
        ends = np.clip([places, places + 1 + _NEIGHBOURS], 0, len(rates))
        sides = (totals[ends] - totals[starts] + 1e-9 * stated) / (ends - starts + 1e-9)
        estimates = np.vstack([stated, sides])
        return np.asarray(np.where(happened, estimates, 1 - estimates).max(axis=0))
