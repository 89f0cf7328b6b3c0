"""Inferring how rows were sampled, from what the user states and from the rows themselves."""

from dataclasses import replace
from typing import Any

import numpy as np

from calibayes.data import serial
from calibayes.data.arrays import Floats, Indices
from calibayes.data.repeats import numbered, row_keys
from calibayes.data.row_columns import COUNT_NAMES, checked_groups, checked_times, checked_weights
from calibayes.data.rows import Rows
from calibayes.data.sample_statistics import SampleStatistics, summarise
from calibayes.data.sampling import Sampling, Unit
from calibayes.data.shrinking import shrunk
from calibayes.data.topics import sorting_topic

_SCORE_RANGES, _ROWS_PER_RANGE = 10, 50
_PERIODS = 5
_MIN_DATES, _CORRELATION_OF_DATE = 10, 0.2  # With fewer dates, this correlation is assumed.
_MIN_BLOCKS_OF_PART = 7  # With fewer blocks, hardly any fault is significant.
_MAX_RUNS_PER_UNIT = 1.5  # Copies are adjacent if a row's copies form fewer runs on average.
_MAX_JOINED_SHARE = 0.05  # Groups that share copies are joined unless one gets more of the rows.
_PRIOR_SQUARE = 0.25  # A fit's design effect assumes one more unit with this squared residual.


def with_sampling(
    rows: Rows,
    weights: Any = None,
    groups: Any = None,
    times: Any = None,
    *,
    weights_name: object = None,
    is_sorted: bool = False,
) -> Rows:
    """Validate a user's weights, groups and times, and return the rows with their `Sampling`.

    Every entry point calls this function once. Rows with the weight 0 are dropped. Duplicated rows
    are detected, and so is serial dependence in the order of the rows unless the user names groups.
    `weights_name`, or else the name of a series of weights, may say that the weights are counts.
    The order is ignored if the caller knows that it `is_sorted`, or if answers are sorted by topic.
    """
    given = Sampling(
        checked_weights(weights, len(rows)),
        groups=checked_groups(groups, len(rows)),
        times=checked_times(times, len(rows)),
    )
    found = SampleStatistics(replace(rows, sampling=given))
    name = str(weights_name or getattr(weights, "name", "")).strip().lower().replace(" ", "_")
    rows = replace(
        rows, sampling=_with_kind_of_weights(given, found, bool(COUNT_NAMES.fullmatch(name)))
    )
    if not given.weights.all():
        found = SampleStatistics(rows := rows.take(given.weights > 0))
    sampling = _with_units(rows.sampling, found)
    if times is not None:
        sampling = _in_time(replace(sampling, places=found.places()), found)
    elif groups is None and not (sampling.is_table or is_sorted or _are_sorted_answers(rows)):
        sampling = _in_order(sampling, found)
    return replace(rows, sampling=sampling)


def as_independent(rows: Rows, shrinks_weights: bool = False) -> Rows:
    """Return rows for a fit, whose weights sum to the number of independent rows they are worth.

    The copies of a row within a group are merged, so duplicated rows give the fit of the originals.
    """
    if (sampling := rows.sampling).is_independent:
        return rows
    if sampling.groups is not None and not sampling.is_table:
        cells = numbered(sampling.groups, row_keys(rows.scores), row_keys(rows.labels))
        are_copies = cells.max() == sampling.units.max()
        if are_copies or (sampling.unit == "groups" and cells.max() + 1 < len(rows)):
            # Equal rows beside other rows of a group may be frequencies, which must not be shrunk.
            shrinks_weights &= bool(are_copies)
            first = np.sort(np.unique(cells, return_index=True)[1])
            weights = np.bincount(cells, sampling.weights)[cells[first]].astype(float)
            rows = rows.take(first)
            sampling = replace(rows.sampling, weights=weights, are_counts=False)
    expected, observed = summary = summarise(rows)
    if shrinks_weights and not sampling.are_counts:
        sampling = replace(sampling, weights=shrunk(sampling.weights, rows.labels, summary))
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
        if rows.task.is_forecast and sampling.times is not None:
            effects.append(_effect_of_periods(sampling, terms))
    return rows.with_weights((sampling.weights / max(effects)).astype(np.float32).astype(float))


def _effect_of_periods(sampling: Sampling, terms: Floats) -> float:
    """Return the design effect of centred terms, if only a few long periods are independent.

    All forecasts of one week can be too low, as at the start of an epidemic. A short series has too
    few periods for `serial` to prove that dependence, but a fit must not mistake it for a bias.
    """
    periods = np.argsort(np.argsort(sampling.chronology, kind="stable")) * _PERIODS // len(terms)
    effect = replace(sampling, groups=periods, inflation=_PERIODS / (_PERIODS - 1)).design_effect(
        terms
    )
    dates = sampling.grouped(numbered(np.asarray(sampling.times)))
    if dates.size < _MIN_DATES:  # So few dates cannot show how much their rows share.
        return max(effect, _CORRELATION_OF_DATE * dates.unit_weight)
    return effect


def sampling_of_part(whole: Sampling, rows: Indices, residuals: Floats) -> Sampling:
    """Describe some of the rows, such as a segment. `residuals` has a value for every row.

    A part that covers only a short time has too few of the whole series' blocks to be judged. It
    gets blocks that suit the dependence among its own rows.
    """
    part = whole.take(rows)
    if part.unit != "blocks" or part.size >= _MIN_BLOCKS_OF_PART:
        return part
    unit: Unit = "rows" if part.inner is None else "groups"
    part = replace(part, groups=part.inner, unit=unit, inflation=1.0, inner=None)
    series = np.array([x - part.mean(x) for x in (residuals[rows], residuals[rows] ** 2)])
    return _in_blocks(part, series, serial.Z_FOR_TIMES) or part


def _with_kind_of_weights(
    sampling: Sampling, found: SampleStatistics, is_named_count: bool
) -> Sampling:
    """Decide whether the weights are counts. Other weights get a mean of at least 1."""
    weights = sampling.weights
    if (weights == (weights > 0)).all():
        return sampling
    if (
        (weights == weights.round()).all()
        and weights.max() < 2**53
        and found.ties.are_counts(weights, is_named_count)
    ):
        return sampling
    shares = weights / weights.max()
    if (shares == (shares > 0)).all():
        return replace(sampling, weights=shares)
    is_in_rows = weights.mean() >= 1 and weights.max() < 2**53
    weights = weights if is_in_rows else shares / shares.mean()
    return replace(sampling, weights=weights, are_counts=False)


def _with_units(sampling: Sampling, found: SampleStatistics) -> Sampling:
    """Make the user's groups the units of the rows, or else the copies of each row.

    A join can put the copies of a row into different groups. Such groups are joined. If that would
    leave too few units, the stronger of the two kinds of dependence gives the units.
    """
    if sampling.groups is None:
        copies = found.ties.duplicates() if found.has_ties and not sampling.is_table else None
        copies = found.similar_rows() if copies is None and not sampling.is_table else copies
        return sampling if copies is None else sampling.grouped(copies, "duplicates")
    if sampling.units.max() + 1 == len(sampling) and not sampling.is_table:
        return replace(sampling, groups=None)
    named = replace(sampling, unit="groups")
    if sampling.is_table or (copies := found.copies_across(named.units)) is None:
        return named
    from scipy.sparse import coo_array, csgraph  # SciPy takes a while to import.

    links = np.ones(len(copies)), (named.units, len(copies) + copies)
    joined = csgraph.connected_components(coo_array(links, (2 * len(copies),) * 2), False)[1]
    if np.bincount(joined := joined[named.units]).max() <= _MAX_JOINED_SHARE * len(copies):
        return named.grouped(joined.astype(np.int64))
    return _stronger(named.grouped(copies, "duplicates"), named, found.series[0])


def _are_sorted_answers(rows: Rows) -> bool:
    return rows.declared == "confidence" and bool(sorting_topic({**rows.segments, **rows.features}))


def _in_order(sampling: Sampling, found: SampleStatistics) -> Sampling:
    """Take the order of the rows as time order if neighbouring rows depend on each other."""
    if np.count_nonzero(np.diff(units := sampling.units)) > _MAX_RUNS_PER_UNIT * units.max():
        return sampling  # Copies of a row that lie all over the file have no place in its order.
    ordered = replace(sampling, times=np.arange(len(sampling)))
    blocked = _in_blocks(ordered, found.series, serial.Z_FOR_ORDER)
    return sampling if blocked is None or found.is_sorted else blocked


def _in_time(sampling: Sampling, found: SampleStatistics) -> Sampling:
    """Join the units into blocks of time that are long enough to be independent.

    Groups that last long, such as customers, can also share a change that occurs at one time.
    """
    nested = _in_blocks(sampling, found.series, serial.Z_FOR_TIMES) or sampling
    if sampling.groups is None:
        return nested
    ungrouped = replace(sampling, groups=None)
    if not (crossed := _in_blocks(ungrouped, found.series, serial.Z_FOR_TIMES)):
        return nested
    is_nested = numbered(nested.units, crossed.units).max() < 2 * nested.units.max()
    return nested if is_nested else _stronger(nested, crossed, found.series[0])


def _stronger(first: Sampling, second: Sampling, residuals: Floats) -> Sampling:
    """Return the more dependent of two groupings, with a variance that allows for both.

    See Cameron, Gelbach and Miller, "Robust Inference With Multiway Clustering".
    """
    both = replace(first, groups=numbered(first.units, second.units), inflation=1.0)
    of_first, of_second, shared = (each.variance(residuals) for each in (first, second, both))
    best = first if of_first >= of_second else second
    factor = (of_first + of_second - shared) / max(of_first, of_second, 1e-300)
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

    Units of the same mean time are shuffled.
    """
    units, times = sampling.units, sampling.chronology
    times = times if sampling.groups is None else np.bincount(units, times) / np.bincount(units)
    if (np.diff(times) > 0).all():
        return np.arange(len(times))
    shuffled = np.random.default_rng(0).permutation(len(times))
    return shuffled[np.argsort(times[shuffled], kind="stable")]
