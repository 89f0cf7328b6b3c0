"""The input features of `AnchoredBNN`'s network, which ignore a constant added to a row's logits.

Rows are the last axis, because with few classes no other axis is long enough to vectorise along.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from calibayes.calibrators.anchor import Anchor
from calibayes.calibrators.anchored.confusion import needs_hidden_layer
from calibayes.calibrators.anchored.weights import FEW_CLASSES
from calibayes.calibrators.class_sample import ClassSample
from calibayes.data.arrays import Array, Floats, Indices, namespace, row_blocks
from calibayes.data.rows import Rows
from calibayes.storage.tree import Stored

#: Rows of more classes go one at a time. So few would fit the cache that the last axis would be
#: too short, whereas NumPy vectorises a single row along its classes.
MAX_SHORT_ROW = 2048

_NUMBERS_AT_ONCE = 2**16
_MEAN = 3  # The position of the mean log-probability in a row's summary.
_TOP_CLASS_PENALTY = 100  # Subtracting this puts the top class below every scaled logit.


class Inputs(NamedTuple):
    """The input features of `AnchoredBNN`'s network for a batch of rows.

    Each class of each row has the features 1, x, p, 1, log p, and the row's five summary values.
    In this order, each part of the network takes a contiguous view of them.
    """

    all: Array  # (10, C, n)
    of_classes: Array  # (3, C, n): 1, x and p.
    of_units: Array  # (8, C n): p, 1, log p and the summary.
    of_hidden: Array  # (2C + 1, n): every x, every p, and a 1.
    width: int  # C, or the number of sampled classes, which then takes the place of C above.
    columns: Array = None  # (width, n), the sampled classes.

    @classmethod
    def of(
        cls, log_probs: Array, x: Array, summary: Array, width: int, columns: Array = None
    ) -> Self:
        """Arrange (C, n) log-probabilities, their standardised form x, and a (5, n) summary."""
        xp = namespace(log_probs)
        x = xp.clip(x, -6.0, 6.0)  # The clip prevents extrapolation.
        if xp is np:  # Assignment broadcasts without the temporary arrays that a trace needs.
            every = np.empty((10, *x.shape), x.dtype)
            every[0:4:3], every[1], every[4], every[5:] = 1, x, log_probs, summary[:, None]
            np.exp(log_probs, out=every[2])
        else:
            ones = xp.ones_like(x)
            own = [each[None, :, :] for each in (ones, x, xp.exp(log_probs), ones, log_probs)]
            every = xp.concat([*own, summary[:, None, :] * ones])
        of_hidden = xp.reshape(every[1:4, :, :], (3 * width, -1))[: 2 * width + 1, :]
        of_units = xp.reshape(every[2:, :, :], (8, -1))
        return cls(every, every[:3, :, :], of_units, of_hidden, width, columns)


@dataclass(frozen=True, eq=False)
class Standardiser(Stored):
    """The fitted temperature scaling, means and spreads that standardise the network's inputs."""

    anchor: Anchor
    class_means: Floats  # (C,)
    spread: float
    summary_means: Floats  # (5,)
    summary_spreads: Floats  # (5,)

    def inputs(self, logits: Floats) -> Inputs:
        """Return the network's inputs for (n, C) logits."""
        classes = len(self.class_means)
        log_probs, summary = _features(logits, self.anchor, classes)
        x = (log_probs - summary[_MEAN, :] - self.class_means[:, None]) / self.spread
        return Inputs.of(log_probs, x, self.summary(summary), classes)

    def summary(self, raw: Array) -> Array:
        """Standardise and clip (5, n) row statistics."""
        centred = raw - self.summary_means[:, None]
        return namespace(raw).clip(centred / self.summary_spreads[:, None], -4.0, 4.0)


def _features(logits: Floats, anchor: Anchor, classes: int) -> tuple[Floats, Floats]:
    """Return the (C, n) temperature-scaled log-probabilities, and a (5, n) summary of each row.

    The summary is the margin, confidence and entropy, and the log-probabilities' mean and spread.
    """
    xp = namespace(logits)
    scaled = anchor(logits).mT
    odds, ones = xp.exp(scaled), xp.asarray(np.ones(classes))  # A product is the quickest sum.
    is_top = xp.floor(odds)
    second = xp.max(scaled - _TOP_CLASS_PENALTY * is_top, axis=0)
    margin = xp.where(ones @ is_top == 1, -second, 0.0)
    total, mean = ones @ odds, ones @ scaled / classes
    log_total = xp.log(total)
    entropy = log_total - ones @ (odds * scaled) / total
    spread = xp.sqrt(ones @ xp.square(scaled - mean) / classes)
    summary = margin, 1 / total, entropy, mean - log_total, spread
    return scaled - log_total, xp.concat([each[None, :] for each in summary])


class TrainingInputs(NamedTuple):
    """The training rows of `AnchoredBNN`'s network, with K of the C classes in each row."""

    #: Each row's K log-probabilities, their mean over all classes and its five summary values,
    #: followed by the K classes if those are a sample.
    matrix: NDArray[np.float32]
    labels: Indices  # (n,), positions among the K classes.
    counts: Floats  # (K,), the number of classes that each position stands for.
    standardiser: Standardiser

    @classmethod
    def of(cls, data: Rows) -> Self:
        """Fit the anchor and the standardiser to the rows, and compute the rows' features."""
        count, classes = data.scores.shape
        anchor, sample = Anchor.with_sample(data, FEW_CLASSES)
        if sample.columns is not None and needs_hidden_layer(data, anchor):
            sample = ClassSample(data, np.ones(classes), None)
        width = len(sample.counts)
        shares, columns = data.weights / data.weights.sum(), sample.columns
        matrix = np.empty((count, (width if columns is None else 2 * width) + 6), np.float32)
        summary, class_means = np.empty((5, count)), np.zeros(classes)
        for rows in row_blocks(data.scores, 1 if classes > MAX_SHORT_ROW else _NUMBERS_AT_ONCE):
            logits = np.asfortranarray(data.take(rows).with_finite_scores().logits)
            log_probs, summary[:, rows] = _features(logits, anchor, classes)
            class_means += log_probs.dot(shares[rows])
            own = log_probs.T
            matrix[rows, :width] = (
                own if columns is None else np.take_along_axis(own, columns[rows], 1)
            )

        means, within_classes = summary @ shares, summary[-1] ** 2 @ shares - class_means.var()
        spread = float(np.sqrt(max(within_classes, 0)) + 0.1)
        spreads = np.sqrt((summary - means[:, None]) ** 2 @ shares) + 0.01
        standardiser = Standardiser(
            anchor, class_means - class_means.mean(), spread, means, spreads
        )
        matrix[:, width] = summary[_MEAN]
        matrix[:, width + 1 : width + 6] = standardiser.summary(summary).T
        if columns is not None:
            matrix[:, width + 6 :] = columns  # A float32 holds whole numbers up to 16 million.
        return cls(matrix, sample.rows.labels, sample.counts, standardiser)

    @property
    def is_sampled(self) -> bool:
        """Whether each row has only a sample of the classes."""
        return len(self.counts) < len(self.standardiser.class_means)

    def unpack(self, rows: Array, class_means: Array) -> Inputs:
        """Return the network's inputs for some rows of `matrix`, on the device of the arguments."""
        xp, width = namespace(rows), len(self.counts)
        # Flattening the transpose makes a contiguous copy whose last axis is the rows.
        values = rows.T.reshape(-1).reshape(-1, len(rows))
        columns = xp.astype(values[width + 6 :], xp.int64) if self.is_sampled else None
        x = values[:width] - values[width]
        x -= class_means[:, None] if columns is None else class_means[columns]
        x /= self.standardiser.spread
        return Inputs.of(values[:width], x, values[width + 1 : width + 6], width, columns)
