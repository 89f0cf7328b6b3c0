"""The anchor: a robust form of temperature scaling, towards which other methods are regularised."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibayes.calibrators.affine import fit_affine, sample_rows
from calibayes.calibrators.class_sample import MANY_CLASSES, ClassSample
from calibayes.calibrators.temperature import best_temperature
from calibayes.data.arrays import Array, Floats, by_blocks, namespace, softmax
from calibayes.data.rows import Rows
from calibayes.model.steps import Rescale, Step

_LOWEST_LOGIT = -30.0  # Without this floor below a row's top, a masked class would dominate means.
_MIN_SPREAD = 0.5
# The candidate logit gaps beyond which to compress, as multiples of the median margin.
_KNEES = 8.0 ** np.arange(-2, 2)
_NUMBERS_FOR_KNEE = 20_000
_MIN_GAIN, _MIN_NATS = 0.1, 4  # A knee must lower the NLL by this share, and by this many nats.
#: A column is far, or very far, if its median lies this many standard deviations from the middle
#: column's. The methods' own biases cannot make up for a very far column.
_FAR, _VERY_FAR = 3.0, 10.0
_COLUMNS_FOR_SPREAD = 2000
_MIN_SLOPE = 0.25  # Without this bound, scores with no skill would be moved without limit.
_MIN_OFFSET_NATS = 2.0  # Offsets must lower the summed NLL by this, plus one nat for each.
_MIN_OFFSET_GAIN = 0.02  # Offsets must also lower the NLL by this share, unless very far.


@dataclass(frozen=True, eq=False)
class Anchor(Step):
    """A robust temperature scaling of logits, towards which richer calibrators are regularised.

    The calibrated probabilities are softmax(slope * scaled logits). The slope is usually 1. If the
    classes are so biased that the best temperature flattens the logits, the logits still carry
    information, which a later step needs at a usable scale. The temperature then stops at that
    scale, and the slope does the rest.

    The knee is usually infinite. A few true classes that lie extremely far below the top class, as
    with naive Bayes or exact zeros, would otherwise set the temperature alone. With a finite knee,
    each distance d below the top class first becomes knee * log(1 + d / knee).

    There are usually no offsets. If a column lies far from the others, they are subtracted first.
    """

    temperature: float
    slope: float = 1.0
    knee: float = math.inf
    offsets: Floats | None = None

    @classmethod
    def of(cls, data: Rows) -> Self:
        """Fit the robust temperature scaling (the anchor) to labelled rows."""
        return cls.with_sample(data)[0]

    @classmethod
    def with_sample(cls, data: Rows, limit: int = MANY_CLASSES) -> tuple[Self, ClassSample]:
        """Fit the anchor, and also return the sample of each row's classes that the fit used."""
        offsets = find_offsets(data)
        sample = ClassSample.of(data, offsets, limit)
        knee = _best_knee(sample._replace(rows=sample_rows(sample.rows, _NUMBERS_FOR_KNEE)))[0]
        best = best_temperature(_compress_distances(sample.rows, knee), sample.counts)
        logits = sample_rows(data).with_finite_scores().logits
        logits = by_blocks(cls(best, 1.0, knee, offsets), logits, 2**18)
        logits -= logits.mean(axis=1, keepdims=True)
        spread = np.sqrt(logits.var(axis=0).mean())
        varies = spread > 1e-6 * np.abs(logits).max()
        slope = min(1.0, float(spread) / _MIN_SPREAD) if varies else 1.0
        return cls(best * slope, slope, knee, offsets), sample

    def is_valid(self, classes: int) -> bool:
        """Check that the temperature is positive, and that any per-class offsets are finite."""
        has_valid_offsets = self.offsets is None or Rescale(self.offsets).is_valid(classes)
        return self.temperature > 0 and has_valid_offsets

    def __call__(self, logits: Array) -> Array:
        """Return (n, C) temperature-scaled logits, shifted and clipped to lie from -30 to 0."""
        logits = logits if self.offsets is None else logits - self.offsets
        scaled = _below_top(logits, self.knee) / self.temperature
        return namespace(logits).maximum(scaled, _LOWEST_LOGIT)


def _below_top(logits: Floats, knee: float) -> Floats:
    xp = namespace(logits)
    below: Floats = logits - xp.max(logits, axis=1, keepdims=True)
    return below if knee == math.inf else -knee * xp.log(1 - below / knee)


def _compress_distances(data: Rows, knee: float) -> Rows:
    if knee == math.inf:
        return data
    return replace(data, scores=_below_top(data.logits, knee), kind="logits")


def _best_knee(sample: ClassSample) -> tuple[float, float]:
    """Return the best logit gap (knee) beyond which to compress logits, and its summed NLL.

    The knee is infinite unless compression clearly helps.
    """
    # With the rows as the last axis in memory, maxima and sums over few classes are quicker.
    below, counts = _below_top(np.asfortranarray(sample.rows.logits), math.inf), sample.counts
    data = replace(sample.rows, scores=below, kind="logits")

    def loss(knee: float) -> float:
        bent = _compress_distances(data, knee)
        with warnings.catch_warnings(action="ignore"):
            probs = softmax(bent.logits / best_temperature(bent, counts) + np.log(counts))
        return -float(data.weights @ np.log(probs[np.arange(len(data)), data.labels] + 1e-300))

    plain = loss(math.inf)
    margins = -np.where(below < 0, below, -np.inf).max(axis=1)
    if not np.isfinite(margins).any():
        return math.inf, plain
    knees = _KNEES * np.median(margins[np.isfinite(margins)])
    lowest, knee = min((loss(each), each) for each in knees.tolist())
    is_better = plain - lowest > max(_MIN_GAIN * plain, _MIN_NATS)
    return (knee, lowest) if is_better else (math.inf, plain)


def find_offsets(data: Rows) -> Floats | None:
    """Return (C,) offsets for logit columns far from the others, if that lowers the NLL.

    A temperature can only flatten scores with a column at 100 instead of 0, and a penalised bias
    cannot reach that far.

    The offsets come from the best softmax(slope * (logits - offsets)), with a free offset either
    for each far column or for every column. Many classes have too few labels each for that fit, so
    their offsets are the columns' medians.
    """
    few = sample_rows(data).with_finite_scores()
    logits = few.logits.clip(-1e30, 1e30)
    logits -= np.median(logits, axis=1, keepdims=True)
    medians = np.median(logits, axis=0)
    medians -= np.quantile(medians, 0.5, method="lower")
    some = slice(None, None, len(medians) // _COLUMNS_FOR_SPREAD + 1)
    spread = _spread(logits[:, some] - medians[some])
    is_far = np.abs(medians) > _FAR * spread
    if spread == 0 or not is_far.any():
        return None

    plain = _best_knee(ClassSample.of(few))[1]
    noise, are_many = len(data) / len(few), len(medians) > MANY_CLASSES
    is_very_far = np.abs(medians) > _VERY_FAR * spread
    share = 0 if is_very_far.any() else _MIN_OFFSET_GAIN
    choices = [is_far] if len(medians) == 2 else [is_far, np.ones_like(is_far)]
    if are_many and is_very_far.any():  # The commonest words of a vocabulary are rightly far.
        choices.insert(0, is_very_far)
    # A sampled row counts `noise` times.
    lowest, best = plain - max(_MIN_OFFSET_NATS * noise, share * plain), None
    for is_free in choices:
        offsets: Floats = medians * is_free
        if not are_many:
            centred = (logits - offsets) / spread
            centred -= np.median(centred, axis=1, keepdims=True)
            slope, bias, _ = fit_affine(centred.clip(-30, 30), few, is_free)
            offsets -= spread * bias / max(slope, _MIN_SLOPE)
        penalty = _MIN_OFFSET_GAIN * plain if are_many else noise * is_free.sum()
        cost = _best_knee(ClassSample.of(few, offsets))[1] + penalty
        if cost < lowest:
            lowest, best = cost, offsets
    return best


def _spread(logits: Floats) -> float:
    """Return the standard deviation of the logits within a row, ignoring rare extreme values."""
    sizes = np.abs(logits - np.median(logits, axis=1, keepdims=True))
    if sizes.max() <= 1e-9 * np.abs(logits).max():
        return 0
    limit = np.quantile(sizes[sizes > 0], 0.99)
    return float(np.sqrt(np.mean(np.minimum(sizes, limit) ** 2)))
