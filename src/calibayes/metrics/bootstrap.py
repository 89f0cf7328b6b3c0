"""Confidence intervals for the metrics, and for their differences between two methods.

The Bayesian bootstrap (Rubin) gives each independent unit, such as a row or a group of rows, a
random exponential weight. Every metric is a function of a few weighted means, so one matrix product
resamples all metrics.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field
from scipy import sparse
from scipy.special import betaincinv

from calibayes.data.arrays import Floats, Indices
from calibayes.data.column_matching import other_names
from calibayes.data.containers import ArrayLike, Table, as_table
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling, Z
from calibayes.data.scores import scores_as_fitted
from calibayes.errors import InputError
from calibayes.metrics.rows import Scored
from calibayes.metrics.scores import Stated, checked_probs, nll_by_row, sampled_probs
from calibayes.settings import Bins, Count, Seed, Settings, Share, validate

#: Methods are ranked only on at least this many prediction errors. With fewer, an overconfident
#: method can have the lowest NLL by luck, which a bootstrap cannot detect.
ERRORS_TO_RANK = 10

_BLOCK_SIZE = 2**21  # the number of random weights that are generated at once
_MAX_REUSED_WEIGHTS = 2**19  # A bootstrap with at most this many random weights keeps them.
_MAX_DENSE_SUMS = 2**15  # Up to this many sums are faster to resample as a dense matrix.
_MIN_Z_FOR_SIGN = 3.0  # A bin's gap has a known sign if it is this many standard errors from 0.
_MAX_VALUES = {"accuracy": 1, "ece": 1, "nll": np.inf, "brier": 2}


class Interval(NamedTuple):
    """An estimated `value`, with the `low` and `high` ends of its confidence interval."""

    value: float
    low: float
    high: float


def share_bounds(hits: Floats, trials: Floats) -> tuple[Floats, Floats]:
    """Return the ends of the 95% Clopper-Pearson interval of the proportion hits / trials."""
    misses = trials - hits
    low = np.where(hits > 1e-9, betaincinv(hits, misses + 1, 0.025), 0)
    return low, np.where(misses > 1e-9, betaincinv(hits + 1, misses, 0.975), 1)


def share_interval(share: float, trials: float) -> Interval:
    """Return a proportion with its 95% Clopper-Pearson interval."""
    return Interval(share, *map(float, share_bounds(np.array(share * trials), np.array(trials))))


def rate_interval(flags: ArrayLike, sampling: Sampling) -> Interval:
    """Return the weighted share of true flags, with an interval for their effective number.

    The interval is that of Korn and Graubard, "Confidence Intervals for Proportions with Small
    Expected Number of Positive Counts Estimated from Survey Data".
    """
    return share_interval(min(1, sampling.mean(flags)), sampling.effective_rows(flags))


def normal_interval(sums: ArrayLike, sampling: Sampling, counts: Floats | None = None) -> Interval:
    """Return a weighted mean with its 95% normal interval.

    With `counts`, each entry of `sums` is the sum of that many values, which may be correlated.
    """
    counts = np.ones(len(sums)) if counts is None else counts
    mean = sampling.mean(sums) / sampling.mean(counts)
    reach = Z * sampling.standard_error(sums - mean * counts) / sampling.mean(counts)
    return Interval(mean, mean - reach, mean + reach)


def mean_losses(before: Rows, after: Rows | None = None) -> dict[str, Interval]:
    """Return the mean NLL per known label "before" and "after" calibration, and its "change".

    The labels of one row may be correlated, so the 95% intervals never separate them.
    """
    losses, counts = before.task.losses(before.probabilities, before.labels)
    sums = {"before": losses}
    if after is not None:
        sums |= {"after": (calibrated := nll_by_row(after)), "change": calibrated - losses}
    return {name: normal_interval(values, before.sampling, counts) for name, values in sums.items()}


class Options(Settings):
    """The settings of the bootstrap."""

    bins: Bins = 15
    level: Share = 0.95
    resamples: Annotated[Count, Field(le=100_000)] = 2000
    random_state: Seed | None = 0
    max_groups: Count = 20_000  # More units than this are resampled in random sets.

    @classmethod
    def of(cls, **given: object) -> Self:
        """Validate the bootstrap's settings, and raise InputError for an invalid one."""
        return validate(cls, given, "")


class _Resampled(NamedTuple):
    """A metric's value, with the bootstrap samples for its lower and its upper bound."""

    value: float
    lower: Floats
    upper: Floats

    def minus(self, other: Self) -> "_Resampled":
        value = self.value - other.value
        return _Resampled(value, self.lower - other.upper, self.upper - other.lower)

    def interval(self, level: float, floor: float = -np.inf, cap: float = np.inf) -> Interval:
        tail = (1 - level) / 2
        low = min(max(_quantile(self.lower, tail), floor), self.value)
        high = min(max(_quantile(self.upper, 1 - tail), self.value), cap)
        return Interval(self.value, float(low), float(high))


def _quantile(samples: Floats, level: float) -> float:
    """Return the value of `np.quantile`, whose overhead would dominate with thousands of labels."""
    return float(np.interp(level * (len(samples) - 1), np.arange(len(samples)), np.sort(samples)))


class Measured(NamedTuple):
    """The metrics of one set of predictions, with their bootstrap samples."""

    metrics: dict[str, _Resampled]
    level: float

    def intervals(self) -> dict[str, Interval]:
        """Return the value and the confidence interval of each metric."""
        return {k: v.interval(self.level, 0, _MAX_VALUES[k]) for k, v in self.metrics.items()}

    def minus(self, other: "Measured") -> dict[str, Interval]:
        """Return each metric minus that of `other`, with a paired bootstrap interval.

        `other` must come from the same `resample` call.
        """
        return {k: v.minus(other.metrics[k]).interval(self.level) for k, v in self.metrics.items()}


def intervals(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    level: float = 0.95,
    bins: int = 15,
    resamples: int = 2000,
    random_state: int | None = 0,
    scores: Stated = "probabilities",
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
    groups: ArrayLike = None,
    times: ArrayLike = None,
) -> dict[str, Interval]:
    """Compute bootstrap confidence intervals for the accuracy, ECE, NLL and Brier score.

    Each interval bounds the metric in the population that the rows were sampled from. The ECE's
    interval allows for the sampling noise that inflates the ECE, so a lower end above 0 is evidence
    of miscalibration.

    Parameters
    ----------
    probs : array-like of shape (n, C) or (n,)
        Predicted probabilities. A single column is the probability of the second of two classes.
    labels : array-like of shape (n,)
        The true classes, as column numbers or as class names.
    level : float, default=0.95
        The confidence level of the intervals.
    bins : int, default=15
        The number of probability bins.
    resamples : int, default=2000
        The number of bootstrap samples.
    random_state : int or None, default=0
        The seed of the bootstrap samples.
    scores : {"probabilities", "confidence"}, default="probabilities"
        With "confidence", `probs` has one confidence per answer, and `labels` says which are right.
    classes : sequence, optional
        The class name of each column of `probs`. By default, the column names of a data frame.
    sample_weight, groups, times : array-like of shape (n,), optional
        Each row's weight, its group and its time, as for `calibayes.evaluate`.

    Returns
    -------
    dict of str to Interval
        A named tuple (value, low, high) for each of "accuracy", "ece", "nll" and "brier".

    Examples
    --------
    >>> from calibayes import metrics
    >>> found = metrics.intervals([[0.9, 0.1]] * 100, [0] * 70 + [1] * 30)
    >>> [round(each, 1) for each in found["accuracy"]]
    [0.7, 0.6, 0.8]
    """
    options = Options.of(bins=bins, level=level, resamples=resamples, random_state=random_state)
    data = sampled_probs(probs, labels, classes, sample_weight, groups, times, scores=scores)
    return resample([Scored.of(data)], options)[0].intervals()


def differences(
    probs: ArrayLike,
    baseline: ArrayLike,
    labels: ArrayLike,
    *,
    level: float = 0.95,
    bins: int = 15,
    resamples: int = 2000,
    random_state: int | None = 0,
    scores: Stated = "probabilities",
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
    groups: ArrayLike = None,
    times: ArrayLike = None,
) -> dict[str, Interval]:
    """Compute each metric of `probs` minus that of `baseline`, with paired bootstrap intervals.

    Both sets of predictions are resampled with the same row weights, which cancels the noise that
    they share. A difference whose interval contains 0 is not statistically significant. When both
    sets are well calibrated, the interval of the ECE is wide, and the NLL is the more sensitive
    metric.

    Parameters
    ----------
    probs : array-like of shape (n, C) or (n,)
        Predicted probabilities. A single column is the probability of the second of two classes.
    baseline : array-like of shape (n, C) or (n,)
        Probabilities that another method predicted for the same rows.
    labels : array-like of shape (n,)
        The true classes, as column numbers or as class names.
    level : float, default=0.95
        The confidence level of the intervals.
    bins : int, default=15
        The number of probability bins.
    resamples : int, default=2000
        The number of bootstrap samples.
    random_state : int or None, default=0
        The seed of the bootstrap samples.
    scores : {"probabilities", "confidence"}, default="probabilities"
        With "confidence", `probs` has one confidence per answer, and `labels` says which are right.
    classes : sequence, optional
        The class name of each column of `probs`. By default, the column names of a data frame.
    sample_weight, groups, times : array-like of shape (n,), optional
        Each row's weight, its group and its time, as for `calibayes.evaluate`.

    Returns
    -------
    dict of str to Interval
        A named tuple (value, low, high) for each of "accuracy", "ece", "nll" and "brier".

    Examples
    --------
    >>> from calibayes import metrics
    >>> honest, bold, labels = [0.7] * 1000, [0.9] * 1000, [1] * 700 + [0] * 300
    >>> metrics.differences(honest, bold, labels)["nll"].high < 0
    True
    """
    options = Options.of(bins=bins, level=level, resamples=resamples, random_state=random_state)
    probs, baseline = as_table(probs), as_table(baseline)
    data = sampled_probs(probs, labels, classes, sample_weight, groups, times, scores=scores)
    are_named = isinstance(baseline, Table) and len(baseline.names) > 1 and scores != "confidence"
    if isinstance(probs, Table) and are_named:
        columns, classes = other_names(probs, data.classes.tolist()), data.classes
        baseline = scores_as_fitted(baseline, "probabilities", classes, columns)
    other = checked_probs(baseline, labels, classes, sample_weight, scores=scores)
    other = replace(other.take(other.weights > 0), sampling=data.sampling)
    sides = [Scored.of(data), Scored.of(other)]
    first, second = (len(side.classes) for side in sides)
    if first != second:
        raise InputError(f"probs has {first} classes, but baseline has {second}.")
    ours, theirs = resample(sides, options)
    return ours.minus(theirs)


def mean_intervals(values: Floats, seed: int, sampling: Sampling | None = None) -> list[Interval]:
    """Return the weighted mean of each column of (n, k) values, with its 95% bootstrap interval."""
    options, sampling = Options.of(random_state=seed), sampling or Sampling.independent(len(values))
    units = _Units.of(sampling, np.arange(len(values)), options)
    sums = np.array([np.bincount(units.numbers, units.weights * each) for each in values.T])
    means, resampled = units.means(sums, options, np.random.default_rng(seed))
    pairs = zip(means.tolist(), resampled, strict=True)
    return [_Resampled(mean, each, each).interval(options.level) for mean, each in pairs]


def resample(sides: Sequence[Scored], options: Options) -> list[Measured]:
    """Bootstrap the metrics of several sets of predictions for the same rows.

    All sets get the same random weights, and so do all labels of one multi-label row.
    """
    sampling, generator = sides[0].forecasts.sampling, np.random.default_rng(options.random_state)
    units = _Units.of(sampling, sides[0].row_numbers, options)
    parts = [part for side in sides for part in _unit_sums(side, units, options.bins)]
    sums = _stacked(parts)
    observed, means = (np.split(x, len(sides)) for x in units.means(sums, options, generator))

    # A bootstrap cannot produce an outcome that the sample lacks, such as an error among 50 correct
    # rows. Each bound therefore allows for one extra unfavourable row. For accuracy, this gives the
    # Clopper-Pearson interval.
    rows = sampling.effective_rows(sides[0].forecasts.correct)
    unseen = generator.beta(1, rows, options.resamples)
    return [
        Measured(_metrics(list(side.losses), value, resampled, unseen), options.level)
        for side, value, resampled in zip(sides, observed, means, strict=True)
    ]


class _Units(NamedTuple):
    """The sets of rows that share one random weight in a bootstrap."""

    numbers: Indices  # (n,), the set that each row belongs to
    weights: Floats  # (n,), the weight of each row within its set
    copies: Floats  # how many independent copies of each set there are
    stretch: float  # This factor on the samples' deviations allows for few or correlated units.

    @classmethod
    def of(cls, sampling: Sampling, row_numbers: Indices, options: Options) -> Self:
        """Choose the sets to resample. Entries that share a row number always stay together."""
        if sampling.is_independent and not sampling.is_plain:
            counts = np.bincount(row_numbers, sampling.weights) / np.bincount(row_numbers)
            return cls(row_numbers, np.ones(len(sampling)), counts, 1)
        # A single group cannot be resampled, but the stretch makes its interval very wide.
        numbers = (
            sampling.units if sampling.groups is not None and sampling.units.any() else row_numbers
        )
        if (count := numbers.max() + 1) > options.max_groups:
            # Resampling random sets of units gives a mean the same variance, at a bounded cost.
            numbers = (np.random.default_rng(0).permutation(count) % options.max_groups)[numbers]
        factor = sampling.inflation * sampling.widening * (1 + 1 / sampling.size)
        stretch = 1 if sampling.is_plain else np.sqrt(factor)
        return cls(numbers, sampling.weights, np.ones(numbers.max() + 1), stretch)

    def means(
        self, sums: ArrayLike, options: Options, generator: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Return k weighted means and their (k, resamples) samples, from (k, sets) sums."""
        sizes, means = np.bincount(self.numbers, self.weights), []
        at_once = max(1, _BLOCK_SIZE // len(sizes))
        with_sizes = _stacked([sums, sizes[None]])
        is_small = len(sizes) <= options.max_groups <= _MAX_REUSED_WEIGHTS / options.resamples
        for start in range(0, options.resamples, at_once):
            shape = len(sizes), min(at_once, options.resamples - start)
            if (self.copies != 1).any():
                sampled = generator.standard_gamma(self.copies[:, None], shape)
            elif is_small and (seed := options.random_state) is not None:
                sampled = _reused_weights(options.max_groups, options.resamples, seed)[: len(sizes)]
            else:
                sampled = generator.standard_exponential(shape)
            totals = with_sizes @ sampled
            means.append(totals[:-1] / totals[-1])
        observed = sums @ self.copies / (sizes @ self.copies)
        return observed, observed[:, None] + self.stretch * (np.hstack(means) - observed[:, None])


def _stacked(parts: Sequence[ArrayLike]) -> ArrayLike:
    """Stack matrices, as a sparse matrix if any of them is sparse."""
    is_sparse = any(map(sparse.issparse, parts))
    return (
        sparse.vstack(list(map(sparse.csr_array, parts)), "csr") if is_sparse else np.vstack(parts)
    )


@lru_cache(maxsize=1)
def _reused_weights(sets: int, resamples: int, seed: int) -> Floats:
    """Return the random weights that the bootstraps of all labels and segments share."""
    return np.random.default_rng([seed, 1]).standard_exponential((sets, resamples))


def _unit_sums(side: Scored, units: _Units, bins: int) -> list[ArrayLike]:
    """Sum the correct predictions, losses and per-bin calibration gaps over each set of rows.

    The results are two matrices with a column for each set. A gap is observed minus predicted.
    """
    rows, columns = side.calibration, (side.forecasts.correct, *side.losses.values())
    totals = np.array([np.bincount(units.numbers, units.weights * each) for each in columns])
    gaps, sets = units.weights * (rows.correct - rows.confidence), totals.shape[1]
    cells = rows.bin_numbers(bins), units.numbers
    if bins * sets > _MAX_DENSE_SUMS:
        return [totals, sparse.csr_array((gaps, cells), (bins, sets))]
    return [totals, np.bincount(cells[0] * sets + cells[1], gaps, bins * sets).reshape(bins, sets)]


def _metrics(
    losses: Sequence[str], observed: Floats, resampled: Floats, unseen: Floats
) -> dict[str, _Resampled]:
    """Convert bootstrapped means into bootstrap samples of the accuracy, ECE and losses.

    The means are those of the rows of `_unit_sums`.
    """
    one_more_wrong, first_bin = resampled[0] * (1 - unseen), 1 + len(losses)
    accuracy = _Resampled(float(observed[0]), one_more_wrong, one_more_wrong + unseen)
    ece = _ece(observed[first_bin:, None], resampled[first_bin:], unseen)
    means = map(_Resampled, observed[1:].tolist(), resampled[1:], resampled[1:])
    return {"accuracy": accuracy, "ece": ece, **dict(zip(losses, means, strict=False))}


def _ece(gaps: Floats, resampled: Floats, unseen: Floats) -> _Resampled:
    """Return the ECE with bootstrap samples of its bounds, from the signed gap of each bin.

    The ECE sums |gap| over the bins, and the plain bootstrap fails at the kink of |gap| at 0. If a
    bin's gap has a clear sign, noise can move the ECE either way. In any other bin, noise may have
    raised the ECE by its full size, so the lower bound subtracts that size.
    """
    value, noise = float(np.abs(gaps).sum()), resampled - gaps
    # A gap of 0 has no sign apart from rounding errors, and any noise raises it.
    signed = np.where(np.abs(gaps) > 1e-12, np.sign(gaps) * noise, np.abs(noise))
    clear = np.abs(gaps) > _MIN_Z_FOR_SIGN * noise.std(axis=1, keepdims=True)
    lower = value + np.where(clear, signed, -np.abs(noise)).sum(axis=0)
    return _Resampled(value, lower - unseen, value + signed.sum(axis=0) + unseen)
