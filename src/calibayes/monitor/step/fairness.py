"""Test whether the labelled rows of some batches are a fair sample of those batches.

Labels that favour a class look like drift on their own: the class is more common among them than
the model expects. The scores of the unlabelled rows tell the two apart. If the labels favour a
class, the labelled rows also have higher probabilities of that class than their batches, and if the
labels are a fair sample, they do not.

For one class with probabilities p and indicator y, let R be the sum of y - p over the labelled
rows, and D the sum of p - mean(p), with the mean taken over the whole batch. If the model is
calibrated and the chance of a label depends on the class alone, the expected D is

    R * r / (1 - r),  where  r = var(p) / (mean(p) * (1 - mean(p)))

is the share of the variance of y that p explains. In a fair sample the expected D is 0, whatever
the drift.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import entr, ndtri

from calibayes.data.arrays import Floats, Indices

STRONG_EVIDENCE = np.log(50)  # The log likelihood ratio at which a sample counts as fair.

_SCORES_LEVEL, _COUNTS_LEVEL = 0.002, 0.01
_SCORES_SLACK = 0.05  # A difference of scores that is too small to matter, in deviations.
_COUNTS_SLACK = 0.15  # Likewise for a class's count, in log-odds.
_MAX_EXPLAINED = 0.9
_COINCIDENCE = np.log(20)  # The log odds against a new way of labelling that keeps the old share.


def features_of(probs: Floats) -> Floats:
    """Return the (n, C + 1) values that are compared: the probabilities, and their entropy."""
    return np.column_stack([probs, entr(probs).sum(axis=1)])


class Sample(NamedTuple):
    """Sums over labelled rows, which add up over batches. Each has one entry for each feature."""

    difference: Floats  # D
    variance: Floats  # of D, in a fair sample
    deviations: Floats  # the number of labelled rows times the feature's deviation in the batch
    if_biased: Floats  # the expected D if the labels favour classes and nothing has drifted
    residual: Floats  # R
    information: Floats  # the variance of R, if nothing has drifted
    rows: Floats  # the number of labelled rows
    batch_rows: Floats  # the number of rows in their batches

    @classmethod
    def of(cls, probs: Floats, labels: Indices, batch_size: int, batch_sums: Floats) -> Self:
        """Summarise one batch's labelled rows.

        `batch_sums` holds the sums of the features and of their squares over the whole batch. If
        those are NaN, the rows say nothing about their scores.
        """
        rows, classes = probs.shape
        residual = np.append(np.bincount(labels, minlength=classes) - probs.sum(axis=0), 0)
        information = np.append((probs * (1 - probs)).sum(axis=0), 0)
        if np.isnan(batch_sums).any() or batch_size <= rows:
            unknown = np.zeros(classes + 1)
            return cls(unknown, unknown, unknown, unknown, residual, information, unknown, unknown)
        mean, square = batch_sums / batch_size
        spread = (square - mean**2).clip(0)
        explained = (spread / (mean * (1 - mean)).clip(1e-12)).clip(max=_MAX_EXPLAINED)
        return cls(
            difference=features_of(probs).sum(axis=0) - rows * mean,
            variance=spread * rows * (batch_size - rows) / (batch_size - 1),
            deviations=rows * np.sqrt(spread),
            if_biased=residual * explained / (1 - explained),
            residual=residual,
            information=information,
            rows=np.full(classes + 1, rows, float),
            batch_rows=np.full(classes + 1, batch_size, float),
        )

    @property
    def has_other_scores(self) -> bool:
        """Whether the labelled rows' scores differ significantly from those of their batches."""
        excess = np.abs(self.difference) - _SCORES_SLACK * self.deviations
        return _is_significant(excess, self.variance, _SCORES_LEVEL)

    @property
    def has_other_counts(self) -> bool:
        """Whether a class's count differs significantly from what the model expects."""
        excess = np.abs(self.residual) - _COUNTS_SLACK * self.information
        return _is_significant(excess, self.information, _COUNTS_LEVEL)

    @property
    def fair_evidence(self) -> float:
        """The log likelihood ratio of a fair sample with drift, to biased labels without drift."""
        classes = len(self.variance) - 1
        each = self.if_biased * (self.if_biased / 2 - self.difference) / (self.variance + 1e-9)
        return float(each.sum() * (classes - 1) / classes)  # The last class follows from the rest.


def is_fair(new: Sample, earlier: Sample) -> bool:
    """Return whether new labelled rows may be used, given the partial batches that were used.

    Rows that agree with the model change nothing, so they need no proof. Rows that contradict the
    model need strong evidence of being a fair sample. The earlier rows count too, so that a bias
    cannot pass in portions that are each too small to show it.
    """
    both = Sample(*np.add(new, earlier))
    if new.has_other_scores or both.has_other_scores:
        return False
    if not (new.has_other_counts or both.has_other_counts):
        return True
    credit = earlier.fair_evidence + _COINCIDENCE * _is_sampled_as_before(new, earlier)
    return bool(new.fair_evidence + np.clip(credit, 0, STRONG_EVIDENCE) >= STRONG_EVIDENCE)


def is_refuted(earlier: Sample, new: Sample) -> bool:
    """Return whether new rows show a bias that the earlier rows, used without proof, may share."""
    both = Sample(*np.add(new, earlier))
    is_biased = both.has_other_counts and both.fair_evidence < -STRONG_EVIDENCE
    return is_biased and earlier.fair_evidence < STRONG_EVIDENCE and bool(earlier.rows[0])


def end_of_bias(samples: Sequence[Sample]) -> int | None:
    """Return the position from which the batches no longer show the bias of those before them."""
    sums = np.cumsum(samples, axis=0)
    found, largest = None, 0.0
    for position in range(1, len(samples)):
        parts = older, newer = Sample(*sums[position - 1]), Sample(*sums[-1] - sums[position - 1])
        if not (older.has_other_scores and newer.rows[0]) or newer.has_other_scores:
            continue
        change = np.abs(older.difference / older.rows - newer.difference / newer.rows)
        variance = np.add(*(each.variance.clip(0) / each.rows**2 for each in parts))
        size = (change**2 / (variance + 1e-12)).max()
        if size > largest and _is_significant(change, variance, _SCORES_LEVEL / len(samples)):
            found, largest = position, size
    return found


def _is_sampled_as_before(new: Sample, earlier: Sample) -> bool:
    """Return whether the classes' counts have changed, but the share of labelled rows has not.

    A new way of choosing rows to label would rarely keep that share.
    """
    if not (new.rows[0] and earlier.rows[0]):
        return False
    shares = [each.rows[0] / each.batch_rows[0] for each in (new, earlier)]
    variance = (1 - shares[1]) * (1 / new.rows[0] + 1 / earlier.rows[0])
    weights = [1 / (each.information + 1) for each in (new, earlier)]
    change = np.abs(new.residual * weights[0] - earlier.residual * weights[1])
    is_same_share = np.log(shares[0] / shares[1]) ** 2 < 6 * variance
    return is_same_share and _is_significant(change, weights[0] + weights[1], _COUNTS_LEVEL)


def _is_significant(excess: Floats, variance: Floats, level: float) -> bool:
    """Return whether any excess is beyond a two-sided normal bound, corrected by Bonferroni."""
    tests = max(1, len(excess) - 2)  # Two classes and their entropy are nearly one test.
    return bool((excess > -ndtri(level / 2 / tests) * np.sqrt(variance) + 1e-6).any())
