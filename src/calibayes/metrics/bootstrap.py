"""Intervals for the metrics, and for their differences between two methods.

Rows are resampled by the Bayesian bootstrap (Rubin): each gets a random exponential weight. Every
metric is a function of a few weighted means, so one matrix product resamples them all.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field
from scipy import sparse
from scipy.special import betaincinv

from calibayes.data.arrays import Floats
from calibayes.data.column_matching import other_names
from calibayes.data.containers import ArrayLike, Table, as_table
from calibayes.data.scores import scores_as_fitted
from calibayes.errors import InputError
from calibayes.metrics.rows import Scored
from calibayes.metrics.scores import checked_probs
from calibayes.settings import Bins, Count, Seed, Settings, Share, validate

#: The NLL rests on the errors. On fewer, boldness wins by luck, and no bootstrap can see that.
ERRORS_TO_RANK = 10
Z = 1.959963984540054  # the standard errors on either side of a 95% interval

_NUMBERS_AT_ONCE = 2**21
_STANDARD_ERRORS_FOR_A_SIGN = 3.0
_MOST = {"accuracy": 1, "ece": 1, "nll": np.inf, "brier": 2}


class Interval(NamedTuple):
    """A measured value, and the range that holds the true one at the chosen level."""

    value: float
    low: float
    high: float


def share_bounds(hits: Floats, trials: Floats) -> tuple[Floats, Floats]:
    """Clopper and Pearson's 95% interval of hits / trials."""
    misses = trials - hits
    low = np.where(hits > 1e-9, betaincinv(hits, misses + 1, 0.025), 0)
    return low, np.where(misses > 1e-9, betaincinv(hits + 1, misses, 0.975), 1)


def share_interval(share: float, trials: float) -> Interval:
    return Interval(share, *map(float, share_bounds(np.array(share * trials), np.array(trials))))


def normal_interval(sums: ArrayLike, counts: Floats | None = None) -> Interval:
    """The 95% interval of a mean. A row may hold the sum of several values, which go together."""
    counts = np.ones(len(sums)) if counts is None else counts
    mean = float(sums.sum() / counts.sum())
    reach = Z * float(np.linalg.norm(sums - mean * counts) / counts.sum())
    return Interval(mean, mean - reach, mean + reach)


class Options(Settings):
    bins: Bins = 15
    level: Share = 0.95
    resamples: Annotated[Count, Field(le=100_000)] = 2000
    random_state: Seed | None = 0
    most_groups: Count = 20_000

    @classmethod
    def of(cls, **given: object) -> Self:
        return validate(cls, given, "")


class _Resampled(NamedTuple):
    """A metric's value, and resampled values whose quantiles bound it from below and above."""

    value: float
    lower: Floats
    upper: Floats

    def minus(self, other: "_Resampled") -> "_Resampled":
        value = self.value - other.value
        return _Resampled(value, self.lower - other.upper, self.upper - other.lower)

    def interval(self, level: float, least: float = -np.inf, most: float = np.inf) -> Interval:
        tail = (1 - level) / 2
        low = np.clip(np.quantile(self.lower, tail), least, self.value)
        high = np.clip(np.quantile(self.upper, 1 - tail), self.value, most)
        return Interval(self.value, float(low), float(high))


class Measured(NamedTuple):
    """The metrics of one set of predictions, resampled."""

    metrics: dict[str, _Resampled]
    level: float

    def intervals(self) -> dict[str, Interval]:
        return {k: each.interval(self.level, 0, _MOST[k]) for k, each in self.metrics.items()}

    def minus(self, other: "Measured") -> dict[str, Interval]:
        """Both must come from one call of `resample`."""
        return {k: v.minus(other.metrics[k]).interval(self.level) for k, v in self.metrics.items()}


def intervals(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    level: float = 0.95,
    bins: int = 15,
    resamples: int = 2000,
    random_state: int | None = 0,
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> dict[str, Interval]:
    """Bootstrap intervals for "accuracy", "ece", "nll" and "brier", each as (value, low, high).

    They bound the metric on endlessly many rows like these. ECE's allows for the noise that
    inflates it, so `low` > 0 is evidence of miscalibration.

    Examples
    --------
    >>> from calibayes import metrics
    >>> found = metrics.intervals([[0.9, 0.1]] * 100, [0] * 70 + [1] * 30)
    >>> [round(each, 1) for each in found["accuracy"]]
    [0.7, 0.6, 0.8]
    """
    options = Options.of(bins=bins, level=level, resamples=resamples, random_state=random_state)
    data = checked_probs(probs, labels, classes, sample_weight)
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
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> dict[str, Interval]:
    """Each metric of `probs` minus that of `baseline`, two predictions for the same rows.

    The names and arguments are those of `intervals`. Both sides are resampled with the same rows,
    which cancels the noise that they share. An interval that holds 0 is within noise. Between two
    well calibrated sides, ECE's is wide and mostly does: the NLL is the sharper test.

    Examples
    --------
    >>> from calibayes import metrics
    >>> honest, bold, labels = [0.7] * 1000, [0.9] * 1000, [1] * 700 + [0] * 300
    >>> metrics.differences(honest, bold, labels)["nll"].high < 0
    True
    """
    options = Options.of(bins=bins, level=level, resamples=resamples, random_state=random_state)
    probs, baseline = as_table(probs), as_table(baseline)
    data = checked_probs(probs, labels, classes, sample_weight)
    if isinstance(probs, Table) and isinstance(baseline, Table) and len(baseline.names) > 1:
        columns, classes = other_names(probs, data.classes.tolist()), data.classes
        baseline = scores_as_fitted(baseline, "probabilities", classes, columns)
    sides = [Scored.of(data), Scored.of(checked_probs(baseline, labels, classes, sample_weight))]
    first, second = (len(side.classes) for side in sides)
    if first != second:
        raise InputError(f"probs has {first} classes, but baseline has {second}.")
    ours, theirs = resample(sides, options)
    return ours.minus(theirs)


def mean_intervals(values: Floats, seed: int) -> list[Interval]:
    """A 95% interval for the mean of each column of (n, k) values."""
    options, ones = Options.of(random_state=seed), np.ones(len(values))
    resampled = _resampled_means(values.T, ones, options, ones)[0]
    pairs = zip(values.mean(axis=0).tolist(), resampled, strict=True)
    return [_Resampled(mean, each, each).interval(options.level) for mean, each in pairs]


def resample(sides: Sequence[Scored], options: Options) -> list[Measured]:
    """Several predictions for the same rows, all resampled with the same weights."""
    weights = sides[0].forecasts.weights
    pool = _pooling(weights, options.most_groups)
    columns = sparse.hstack([pool @ _columns(side, options.bins) for side in sides]).T.tocsr()
    sizes = pool.sum(axis=1)
    group_weights = pool @ weights / sizes
    means, unseen = _resampled_means(columns, group_weights, options, sizes)
    observed = np.split(columns @ group_weights / weights.sum(), len(sides))
    return [
        Measured(_metrics(list(side.losses), value, resampled, unseen), options.level)
        for side, value, resampled in zip(sides, observed, np.split(means, len(sides)), strict=True)
    ]


def _pooling(weights: Floats, most_groups: int) -> sparse.sparray:
    """(groups, n) of 0s and 1s. Usually each row is a group.

    Very many rows of equal weight are dealt into random groups. Resampling those gives a mean the
    same spread, at a cost that no longer grows.
    """
    rows = np.arange(len(weights))
    groups = rows
    if len(rows) > most_groups and (weights == 1).all():
        groups = np.random.default_rng(0).permutation(rows) % most_groups
    return sparse.csr_array((np.ones(len(rows)), (groups, rows)))


def _resampled_means(
    columns: ArrayLike, weights: Floats, options: Options, sizes: Floats
) -> tuple[Floats, Floats]:
    """(k, resamples) means of (k, groups) sums, and the share that one more row would have."""
    generator = np.random.default_rng(options.random_state)
    at_once = max(1, _NUMBERS_AT_ONCE // len(sizes))
    means = []
    for start in range(0, options.resamples, at_once):
        shape = len(sizes), min(at_once, options.resamples - start)
        drawn = generator.standard_gamma(weights[:, None], shape)
        means.append(columns @ drawn / (sizes @ drawn))

    # A bootstrap cannot draw what the rows lack, such as an error among 50 right rows. So each
    # bound allows for one more row that counts against it. For accuracy that is Clopper-Pearson.
    return np.hstack(means), generator.beta(1, weights @ sizes, options.resamples)


def _columns(side: Scored, bins: int) -> sparse.sparray:
    """Return for each row: correct, each loss, and observed - predicted in its bin's column."""
    rows, first_bin = side.calibration, 1 + len(side.losses)
    gaps = rows.correct - rows.confidence
    values = np.column_stack([side.forecasts.correct, *side.losses.values(), gaps])
    places = np.tile(np.arange(first_bin + 1), (len(side), 1))
    places[:, -1] += rows.bin_numbers(bins)
    starts = np.arange(0, values.size + 1, first_bin + 1)
    return sparse.csr_array((values.ravel(), places.ravel(), starts), (len(side), first_bin + bins))


def _metrics(
    losses: Sequence[str], observed: Floats, resampled: Floats, unseen: Floats
) -> dict[str, _Resampled]:
    one_more_wrong, first_bin = resampled[0] * (1 - unseen), 1 + len(losses)
    return {
        "accuracy": _Resampled(float(observed[0]), one_more_wrong, one_more_wrong + unseen),
        "ece": _ece(observed[first_bin:, None], resampled[first_bin:], unseen),
        **{
            name: _Resampled(float(observed[i]), resampled[i], resampled[i])
            for i, name in enumerate(losses, start=1)
        },
    }


def _ece(gaps: Floats, resampled: Floats, unseen: Floats) -> _Resampled:
    """ECE is the sum of |gap| over bins, which has a kink at 0 where a plain bootstrap fails.

    In a bin whose gap has a clear sign, noise moves the ECE either way. In any other it may have
    raised it by its whole size, and the lower bound takes that off.
    """
    value, noise = float(np.abs(gaps).sum()), resampled - gaps
    signed = np.sign(gaps) * noise
    clear = np.abs(gaps) > _STANDARD_ERRORS_FOR_A_SIGN * noise.std(axis=1, keepdims=True)
    lower = value + np.where(clear, signed, -np.abs(noise)).sum(axis=0)
    return _Resampled(value, lower - unseen, value + signed.sum(axis=0) + unseen)
