"""Intervals for the metrics, and for their differences between two methods.

Rows are resampled by the Bayesian bootstrap (Rubin): each gets a random exponential weight. Every
metric is a function of a few weighted means, so one matrix product resamples them all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from calibayes._errors import InputError
from calibayes._settings import Count, Seed, Settings, Share, validate
from calibayes.metrics.bins import top_class
from calibayes.metrics.scores import brier_by_row, checked, nll_by_row
from calibayes.predictions import ArrayLike, Floats, Predictions

_NUMBERS_AT_ONCE = 2**21
_STANDARD_ERRORS_FOR_A_SIGN = 3.0


class Interval(NamedTuple):
    """A measured value, and the range that holds the true one at the chosen level."""

    value: float
    low: float
    high: float


class _Options(Settings):
    bins: Count
    level: Share
    resamples: Count
    random_state: Seed | None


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
    """
    options = _options(bins, level, resamples, random_state)
    [metrics] = _resample([checked(probs, labels, classes, sample_weight)], options)
    most = {"accuracy": 1, "ece": 1, "nll": np.inf, "brier": 2}
    return {name: each.interval(options.level, 0, most[name]) for name, each in metrics.items()}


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
    """
    options = _options(bins, level, resamples, random_state)
    sides = [checked(each, labels, classes, sample_weight) for each in (probs, baseline)]
    first, second = (len(side.classes) for side in sides)
    if first != second:
        raise InputError(f"probs has {first} classes, but baseline has {second}.")
    ours, theirs = _resample(sides, options)
    return {name: ours[name].minus(theirs[name]).interval(options.level) for name in ours}


def mean_intervals(values: Floats, seed: int) -> list[Interval]:
    """A 95% interval for the mean of each column of (n, k) values."""
    options = _options(1, 0.95, 2000, seed)
    resampled = _resampled_means(values.T, np.ones(len(values)), options)[0]
    pairs = zip(values.mean(axis=0).tolist(), resampled, strict=True)
    return [_Resampled(mean, each, each).interval(options.level) for mean, each in pairs]


def _options(*values: object) -> _Options:
    return validate(_Options, dict(zip(_Options.model_fields, values, strict=True)), "")


def _resample(sides: Sequence[Predictions], options: _Options) -> list[dict[str, _Resampled]]:
    weights = sides[0].weights
    columns = sparse.hstack([_columns(side, options.bins) for side in sides]).T.tocsr()
    means, unseen = _resampled_means(columns, weights, options)
    observed = np.split(columns @ weights / weights.sum(), len(sides))
    resampled = np.split(means, len(sides))
    return [_metrics(*each, unseen) for each in zip(observed, resampled, strict=True)]


def _resampled_means(
    columns: ArrayLike, weights: Floats, options: _Options
) -> tuple[Floats, Floats]:
    """(k, resamples) means of (k, n) values, and the share that one more row would have in each."""
    generator = np.random.default_rng(options.random_state)
    at_once = max(1, _NUMBERS_AT_ONCE // len(weights))
    means = []
    for start in range(0, options.resamples, at_once):
        shape = len(weights), min(at_once, options.resamples - start)
        drawn = generator.standard_gamma(weights[:, None], shape)
        means.append(columns @ drawn / drawn.sum(axis=0))

    # A bootstrap cannot draw what the rows lack, such as an error among 50 right rows. So each
    # bound allows for one more row that counts against it. For accuracy that is Clopper-Pearson.
    return np.hstack(means), generator.beta(1, weights.sum(), options.resamples)


def _columns(data: Predictions, bins: int) -> sparse.sparray:
    """(n, 3 + bins): correct, NLL, Brier, and correct - confidence in the column of its bin."""
    rows = top_class(data)
    place = np.arange(len(data)), rows.bin_numbers(bins)
    errors = sparse.coo_array((rows.correct - rows.confidence, place), shape=(len(data), bins))
    scores = np.column_stack([rows.correct, nll_by_row(data), brier_by_row(data)])
    return sparse.hstack([sparse.coo_array(scores), errors])


def _metrics(observed: Floats, resampled: Floats, unseen: Floats) -> dict[str, _Resampled]:
    (accuracy, nll, brier), (accuracies, nlls, briers) = observed[:3].tolist(), resampled[:3]
    one_more_wrong = accuracies * (1 - unseen)
    return {
        "accuracy": _Resampled(accuracy, one_more_wrong, one_more_wrong + unseen),
        "ece": _ece(observed[3:, None], resampled[3:], unseen),
        "nll": _Resampled(nll, nlls, nlls),
        "brier": _Resampled(brier, briers, briers),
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
