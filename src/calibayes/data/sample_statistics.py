"""The statistics of labelled rows that reveal copies, sorting and serial dependence."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from calibayes.data import serial
from calibayes.data.arrays import Floats, Indices, row_blocks
from calibayes.data.features import numbered_values
from calibayes.data.repeats import Ties, numbered, row_keys
from calibayes.data.rows import Rows
from calibayes.data.tasks import Summary

#: Near copies need many distinct rows of features, at most a share of all rows, and few rows each.
#: Their scores must differ by less than a share of the standard deviation of all scores.
_MIN_DISTINCT_FEATURES, _MAX_DISTINCT, _MAX_ROWS_PER_FEATURES, _MAX_SCORE_STEP = 100, 0.7, 25, 0.05
_SORTED_STEPS = 0.95  # Rows of equal times are sorted if this share of their steps go one way.


def summarise(rows: Rows) -> Summary:
    """Return `Task.summary` for all rows, computed in blocks to bound the memory use."""
    plain = replace(rows, segments={}, features={})
    blocks = map(plain.take, row_blocks(rows.scores, 2**16))
    parts = [rows.task.summary(each.probabilities, each.labels) for each in blocks]
    return Summary(*map(np.hstack, zip(*parts, strict=True)))


class SampleStatistics:
    """The statistics of rows that reveal dependence, each computed only if it is needed."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._keys = rows, row_keys(rows.scores)

    @cached_property
    def summary(self) -> Summary:
        """What each row's probabilities expect, and what its label shows."""
        return summarise(self._rows)

    @property
    def has_ties(self) -> bool:
        """Whether any two rows have equal scores."""
        return not np.diff(np.sort(self._keys)).all()

    @cached_property
    def ties(self) -> Ties:
        """The rows, arranged by equal scores and equal labels."""
        (expected, observed), labels = self.summary, self._rows.labels
        chances = expected[0]
        if self._rows.task.is_forecast:  # Equal rows on a bound, as at night, suggest no copies.
            chances = np.where(np.isin(labels, [labels.min(), labels.max()]), observed[0], chances)
        return Ties(self._keys, row_keys(labels), chances, observed[0])

    def copies_across(self, groups: Indices) -> Indices | None:
        """Return a number that the copies of a row share, if copies lie in different groups."""
        if not self.has_ties:
            return None
        _, first, index = np.unique(numbered(groups, self.ties.cells), True, True)
        (expected, observed), cells = self.summary, self.ties.cells[first]
        copies = Ties(self._keys[first], cells, expected[0, first], observed[0, first]).duplicates()
        return None if copies is None else copies[index]

    def similar_rows(self) -> Indices | None:
        """Return a number for rows that repeat their features and label, with nearly equal scores.

        Such rows come from one user or item. A fit by features would otherwise memorise them.
        """
        if not self._rows.features:
            return None
        keys = np.zeros(len(self._rows), np.int64)
        for column in self._rows.features.values():
            if (keys := numbered(keys, numbered_values(column)[1])).max() > _MAX_DISTINCT * len(
                keys
            ):
                return None
        chances, happened = self.summary.expected[0], self.summary.observed[0]
        ties = Ties(keys, row_keys(self._rows.labels), chances, happened)
        order = np.lexsort([chances, ties.cells])
        steps = np.diff(chances[order])[np.diff(ties.cells[order]) == 0]
        is_close = len(steps) and 0 < np.median(steps) < _MAX_SCORE_STEP * chances.std()
        is_fine = _MIN_DISTINCT_FEATURES < keys.max() > len(keys) / _MAX_ROWS_PER_FEATURES
        return ties.duplicates() if is_close and is_fine else None

    def places(self) -> Indices:
        """Return each row's place in time order. Rows of equal times keep their order in the file.

        Those rows are shuffled instead if the file sorts them by their labels or their scores.
        """
        times, (expected, observed) = self._rows.sampling.chronology, self.summary
        rows = np.arange(len(times))[:: -1 if (np.diff(times) <= 0).all() and np.ptp(times) else 1]
        order = rows[np.argsort(times[rows], kind="stable")]
        if (is_tied := np.diff(times[order]) == 0).any():
            runs = (numbered(times, x)[order] for x in (row_keys(self._rows.labels), observed[0]))
            is_sorted = any(np.count_nonzero(np.diff(each)) == each.max() for each in runs)
            for values in (expected[0], abs(expected[0] - 0.5)):
                steps = np.sign(np.diff(values[order]))[is_tied]
                is_sorted |= abs(steps.sum()) > (2 * _SORTED_STEPS - 1) * np.count_nonzero(steps)
            if is_sorted:
                rows = np.random.default_rng(0).permutation(len(times))
                order = rows[np.argsort(times[rows], kind="stable")]
        return np.argsort(order)

    @cached_property
    def series(self) -> Floats:
        """The rows' centred residuals and squared errors, as (k, n) series."""
        residuals = self.summary.residuals
        series, sampling = np.vstack([residuals, residuals[0] ** 2]), self._rows.sampling
        centred = series - (series @ sampling.weights / sampling.total)[:, None]
        return np.asarray(centred * (np.ptp(series, axis=1, keepdims=True) > 1e-12))

    @property
    def is_sorted(self) -> bool:
        """Whether the order of the rows follows their scores, labels or errors, and not time."""
        expected, observed = self.summary
        if (rows := self._rows).task.is_forecast:  # A trend in a real series is not a sorting.
            errors = rows.labels - rows.task.predicted(rows.probabilities, rows.classes)
            columns = rows.scores[:, [0, len(rows.classes) // 2, -1]].T
            return any(map(serial.is_monotone, [rows.labels, errors, abs(errors), *columns]))
        classes = row_keys(self._rows.labels), observed[0]
        return any(serial.is_sorted_by_class(each, expected[0]) for each in classes) or any(
            map(serial.is_sorted_by, [*expected, abs(expected[0] - 0.5), *self.series])
        )
