"""Inferring how rows were sampled, from what the user states and from the rows themselves."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data import serial
from calibayes.data.arrays import Floats, Indices, row_blocks
from calibayes.data.repeats import Ties, numbered, row_keys
from calibayes.data.row_columns import checked_groups, checked_times, checked_weights
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling, Unit
from calibayes.data.tasks import Summary
from calibayes.data.trimming import trimmed

_SCORE_RANGES, _ROWS_PER_RANGE = 10, 50
_MIN_BLOCKS = 7
_MAX_RUNS_PER_UNIT = 1.5
_PRIOR_SQUARE = 0.25  # A fit's design effect assumes one more unit with this squared residual.


def with_sampling(rows: Rows, weights: Any = None, groups: Any = None, times: Any = None) -> Rows:
    """Validate a user's weights, groups and times, and return the rows with their `Sampling`.

    Every entry point calls this function once. Rows with the weight 0 are dropped. Unless the user
    names groups, duplicated rows and serial dependence in the order of the rows are detected.
    """
    given = Sampling(
        checked_weights(weights, len(rows)),
        groups=checked_groups(groups, len(rows)),
        times=checked_times(times, len(rows)),
    )
    found = _Evidence(replace(rows, sampling=given))
    rows = replace(rows, sampling=_with_kind_of_weights(given, found))
    if not given.weights.all():
        found = _Evidence(rows := rows.take(given.weights > 0))
    sampling = _with_units(rows.sampling, found)
    is_table = sampling.are_counts and sampling.total > len(rows)
    if times is not None:
        sampling = _in_time(sampling, found)
    elif groups is None and not is_table:
        sampling = _in_order(sampling, found)
    return replace(rows, sampling=sampling)


def as_independent(rows: Rows, trims_weights: bool = False) -> Rows:
    """Return rows for a fit, whose weights sum to the number of independent rows they are worth.

    The copies of a row within a unit are merged, so duplicated rows give the fit of the originals.
    """
    if (sampling := rows.sampling).is_independent:
        return rows
    if sampling.groups is not None:
        cells = numbered(sampling.groups, row_keys(rows.scores), row_keys(rows.labels))
        first = np.sort(np.unique(cells, return_index=True)[1])
        weights = np.bincount(cells, sampling.weights)[cells[first]].astype(float)
        rows = rows.take(first)
        are_counts = sampling.are_counts and not (sampling.weights == 1).all()
        sampling = replace(rows.sampling, weights=weights, are_counts=are_counts)
    expected, observed = summary = summarise(rows)
    if trims_weights and not sampling.are_counts:
        sampling = replace(sampling, weights=trimmed(sampling.weights, rows.labels, summary))
    count = min(_SCORE_RANGES, len(rows) // _ROWS_PER_RANGE + 1)
    prior, effects = _PRIOR_SQUARE * sampling.total / len(rows), []
    for chances, outcomes in zip(expected, observed, strict=True):
        # A miscalibration that all rows share is what the fit learns, and is not dependence.
        ranges = numbered(np.searchsorted(np.quantile(chances, np.arange(count) / count), chances))
        terms = outcomes - chances
        biases, sizes = (np.bincount(ranges, sampling.weights * each) for each in (terms, 1))
        terms = terms - (biases / sizes)[ranges]
        variance = sampling.variance(terms) + prior * sampling.unit_weight
        effects.append(variance / (sampling.weights @ terms**2 + prior))
    return rows.with_weights((sampling.weights / max(effects)).astype(np.float32).astype(float))


def sampling_of_part(whole: Sampling, rows: Indices, residuals: Floats) -> Sampling:
    """Describe some of the rows, such as a segment. `residuals` has a value for every row.

    A part that covers only a short time has too few of the whole series' blocks to be judged. It
    gets blocks that suit the dependence among its own rows.
    """
    part = whole.take(rows)
    if part.unit != "blocks" or part.size >= _MIN_BLOCKS:
        return part
    unit: Unit = "rows" if part.inner is None else "groups"
    part = Sampling(part.weights, part.are_counts, part.inner, unit, part.times)
    series = np.array([x - part.mean(x) for x in (residuals[rows], residuals[rows] ** 2)])
    return _in_blocks(part, series, serial.Z_FOR_TIMES) or part


def summarise(rows: Rows) -> Summary:
    """Return `Task.summary` for all rows, computed in blocks to bound the memory use."""
    plain = replace(rows, segments={}, features={})
    blocks = map(plain.take, row_blocks(rows.scores, 2**16))
    parts = [rows.task.summary(each.probabilities, each.labels) for each in blocks]
    return Summary(*map(np.hstack, zip(*parts, strict=True)))


class _Evidence:
    """The statistics of rows that reveal dependence, each computed only if it is needed."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._keys = rows, row_keys(rows.scores)

    @cached_property
    def summary(self) -> Summary:
        return summarise(self._rows)

    @property
    def has_ties(self) -> bool:
        return not np.diff(np.sort(self._keys)).all()

    @cached_property
    def ties(self) -> Ties:
        expected, observed = self.summary
        return Ties(self._keys, row_keys(self._rows.labels), expected[0], observed[0])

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
        classes = row_keys(self._rows.labels), observed[0]
        return any(serial.is_sorted_by_class(each, expected[0]) for each in classes) or any(
            map(serial.is_sorted_by, [*expected, abs(expected[0] - 0.5), *self.series])
        )


def _with_kind_of_weights(sampling: Sampling, found: _Evidence) -> Sampling:
    """Decide whether the weights are counts. Other weights get a mean of at least 1."""
    weights = sampling.weights
    if (weights == (weights > 0)).all():
        return sampling
    if (
        (weights == weights.round()).all()
        and weights.max() < 2**53
        and found.ties.are_counts(weights)
    ):
        return sampling
    shares = weights / weights.max()
    if (shares == (shares > 0)).all():
        return replace(sampling, weights=shares)
    is_in_rows = weights.mean() >= 1 and weights.max() < 2**53
    weights = weights if is_in_rows else shares / shares.mean()
    return replace(sampling, weights=weights, are_counts=False)


def _with_units(sampling: Sampling, found: _Evidence) -> Sampling:
    """Make the user's groups the units of the rows, or else the copies of each row."""
    is_table = sampling.are_counts and sampling.total > len(sampling)
    if sampling.groups is not None:
        has_repeats = is_table or sampling.units.max() + 1 < len(sampling)
        return replace(sampling, unit="groups") if has_repeats else replace(sampling, groups=None)
    copies = found.ties.duplicates() if found.has_ties and not is_table else None
    return sampling if copies is None else sampling.grouped(copies, "duplicates")


def _in_order(sampling: Sampling, found: _Evidence) -> Sampling:
    """Take the order of the rows as time order if neighbouring rows depend on each other."""
    if np.count_nonzero(np.diff(units := sampling.units)) > _MAX_RUNS_PER_UNIT * units.max():
        return sampling  # Copies of a row that lie all over the file have no place in its order.
    ordered = replace(sampling, times=np.arange(len(sampling)))
    blocked = _in_blocks(ordered, found.series, serial.Z_FOR_ORDER)
    return sampling if blocked is None or found.is_sorted else blocked


def _in_time(sampling: Sampling, found: _Evidence) -> Sampling:
    """Join the units into blocks of time that are long enough to be independent.

    Groups that last long, such as customers, can also share a change that occurs at one time. The
    stronger dependence then gives the units, and the variance allows for both, as in Cameron,
    Gelbach and Miller, "Robust Inference With Multiway Clustering".
    """
    nested = _in_blocks(sampling, found.series, serial.Z_FOR_TIMES) or sampling
    if sampling.groups is None:
        return nested
    ungrouped = replace(sampling, groups=None)
    if not (crossed := _in_blocks(ungrouped, found.series, serial.Z_FOR_TIMES)):
        return nested
    both = sampling.grouped(numbered(nested.units, crossed.units))
    if both.units.max() < 2 * nested.units.max():  # Most units lie within one block of time.
        return nested
    first, second, shared = (each.variance(found.series[0]) for each in (nested, crossed, both))
    best = nested if first >= second else crossed
    factor = (first + second - shared) / max(first, second, 1e-300)
    return replace(best, inflation=best.inflation * max(1, factor))


def _in_blocks(sampling: Sampling, series: Floats, min_z: float) -> Sampling | None:
    """Join consecutive units into blocks, or return None if the units are not correlated."""
    order = time_order(sampling)
    blocks = serial.find_blocks(np.array([sampling.sums(each)[order] for each in series]), min_z)
    if blocks is None:
        return None
    numbers = np.argsort(order) * (len(order) // blocks.length) // len(order)
    joined = sampling.grouped(numbers[sampling.units], "blocks")
    return replace(joined, inflation=blocks.inflation, inner=sampling.groups)


def time_order(sampling: Sampling) -> Indices:
    """Return the units from the earliest to the latest, by the mean time of their rows.

    Units of the same time are shuffled, because a file may sort them by their labels.
    """
    assert sampling.times is not None
    units = sampling.units
    times: NDArray[Any] = sampling.times.astype(np.float64)
    times = times if sampling.groups is None else np.bincount(units, times) / np.bincount(units)
    if (np.diff(times) > 0).all():
        return np.arange(len(times))
    shuffled = np.random.default_rng(0).permutation(len(times))
    return shuffled[np.argsort(times[shuffled], kind="stable")]
