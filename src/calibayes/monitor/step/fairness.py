"""A test of whether the labelled rows of some batches are a representative sample of those batches.

On their own, labels that favour a class look like drift, because the class is more frequent among
them than the model expects. The scores of the unlabelled rows distinguish the two cases. If the
labels favour a class, the labelled rows have higher probabilities of that class than their batches.
If the labels are a representative sample, they do not.

For one class with probabilities p and indicator y, let R be the sum of y - p over the labelled
rows, and D the sum of p - mean(p), with the mean taken over the whole batch. If the model is
calibrated and the chance of a label depends on the class alone, the expected D is

    R * r / (1 - r),  where  r = var(p) / (mean(p) * (1 - mean(p)))

is the share of the variance of y that p explains. In a representative sample the expected D is 0,
whatever the drift. For a multi-label model, a label's sums cover the rows where it is known.

Forecasts give almost every row the same chance of a miss, so D cannot show that misses are
labelled more often. Their misses are trusted if the share of labelled rows is the usual one.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import entr, ndtri

from calibayes.data.arrays import Floats
from calibayes.data.tasks import Task
from calibayes.monitor.step.forecasts import are_outcomes, as_events, miss_chances, outline
from calibayes.monitor.step.labelled import Labels, count_events, count_known, where_known

_STRONG_EVIDENCE = np.log(50)  # This log likelihood ratio proves a sample representative.
_SCORES_LEVEL, _COUNTS_LEVEL = 0.002, 0.01  # These are the significance levels of the two tests.
_SCORES_SLACK = 0.05  # A difference of scores below this many standard deviations is ignored.
_COUNTS_SLACK = 0.15  # An error of a class's count below this many log-odds is ignored.
_MAX_EXPLAINED = 0.9
_COINCIDENCE = np.log(20)  # The log-odds against a new labelling rule with the old labelled share.
_SUSPECT_SHARE = 2 / 3  # A label is suspect if its count deviates this much, relative to the worst.


def features_of(probs: Floats, are_quantiles: bool = False) -> Floats:
    """Return the (n, C + 1) features of the label-bias test: the probabilities and entropy.

    Forecasts have their median and spread in place of the entropy, with heavy tails compressed.
    """
    if are_quantiles:
        return np.column_stack([miss_chances(probs), np.arcsinh(outline(probs))])
    return np.column_stack([probs, entr(probs).sum(axis=1)])


class Sample(NamedTuple):
    """The sums that test whether labelled rows represent their batch, with a value per feature."""

    difference: Floats  # D, the labelled rows' summed difference from their batch's mean.
    variance: Floats  # The variance of D in a representative sample.
    deviations: Floats  # The number of labelled rows times the feature's standard deviation.
    if_biased: Floats  # The expected D if the labels favour some classes and nothing has drifted.
    residual: Floats  # R, the observed minus the expected count of the class.
    information: Floats  # The variance of R if nothing has drifted.
    rows: Floats  # The effective number of labelled rows.
    batch_rows: Floats  # The rows of their batches, in the same proportion.

    @classmethod
    def of(
        cls,
        probs: Floats,
        labels: Labels,
        batch_size: int,
        batch_sums: Floats,
        counts: Floats | None = None,
        score_effect: float = 1,
    ) -> Self:
        """Compute the statistics that compare a batch's labelled rows with the whole batch.

        `batch_sums` holds the sums of the features and of their squares over the whole batch. If
        those sums are NaN, the sample gives no evidence about the scores. All sums over labelled
        rows use the rows' effective `counts`, and the variance of D is `score_effect` times that of
        so many independent rows.
        """
        counts = np.ones(len(labels)) if counts is None else counts
        features = features_of(probs, are_outcomes(labels))
        probs, labels = as_events(probs, labels)
        known, columns = where_known(probs, labels), probs.shape[1]
        others, padding = features[:, columns:], (0, features.shape[1] - columns)
        given, rows = (
            np.pad(count_known(labels, x) * np.ones(columns), padding, constant_values=x.sum())
            for x in (np.ones(len(labels)), counts)
        )
        residual = np.pad(count_events(labels, columns, counts) - counts @ known, padding)
        information = np.pad(counts @ (known * (1 - known)), padding)
        if np.isnan(batch_sums).any() or batch_size < len(labels) or batch_size <= given.min():
            unknown = np.zeros(len(rows))
            return cls(unknown, unknown, unknown, unknown, residual, information, unknown, unknown)
        residual[given == batch_size] = 0  # A label that is known in every row cannot be biased.
        mean, square = batch_sums / batch_size
        spread = (square - mean**2).clip(0)
        explained = (spread / (mean * (1 - mean)).clip(1e-12)).clip(max=_MAX_EXPLAINED)
        return cls(
            difference=np.append(counts @ known, counts @ others) - rows * mean,
            variance=score_effect * spread * rows * (batch_size - given) / max(batch_size - 1, 1),
            deviations=rows * np.sqrt(spread),
            if_biased=residual * explained / (1 - explained),
            residual=residual,
            information=information,
            rows=rows,
            batch_rows=np.full(len(rows), batch_size * counts.mean()),
        )

    @property
    def standard_residuals(self) -> Floats:
        """Each class's observed minus expected count of labels, in standard deviations."""
        return np.asarray(self.residual / np.sqrt(self.information + 1))[:-1]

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

    def evidence(self, task: Task) -> float:
        """Return the log likelihood ratio of real drift against a biased choice of labels.

        The labels of a multi-label row are dependent, and each may be selected in its own way. So
        their ratios are not multiplied, and the lowest ratio among the suspect labels counts.
        """
        each = self.if_biased * (self.if_biased / 2 - self.difference) / (self.variance + 1e-9)
        sizes = np.abs(self.standard_residuals)
        if task.is_exclusive:  # The last class follows from the other classes.
            return float(each.sum() * (len(sizes) - 1) / len(sizes))
        return float(each[:-1][sizes >= _SUSPECT_SHARE * sizes.max()].min())


def is_representative(new: Sample, earlier: Sample, task: Task) -> bool:
    """Return whether new labels pass as a random sample, given a summary of `earlier` labels.

    Rows that agree with the model change nothing, so they need no proof. Rows that contradict the
    model need strong evidence of being representative. The earlier rows are tested too, so that a
    bias cannot pass in portions that are each too small to show it.
    """
    both = Sample(*np.add(new, earlier))
    if new.has_other_scores or both.has_other_scores:
        return False
    if not (new.has_other_counts or both.has_other_counts):
        return True
    if task.is_forecast:
        return _has_same_share(new, earlier)
    credit = earlier.evidence(task) + _COINCIDENCE * _is_sampled_as_before(new, earlier)
    return bool(new.evidence(task) + np.clip(credit, 0, _STRONG_EVIDENCE) >= _STRONG_EVIDENCE)


def casts_doubt(new: Sample, earlier: Sample, task: Task) -> bool:
    """Return whether new labels show a selection bias that labels already in use may share."""
    both = Sample(*np.add(new, earlier))
    is_biased = both.has_other_counts and both.evidence(task) < -_STRONG_EVIDENCE
    return is_biased and earlier.evidence(task) < _STRONG_EVIDENCE and bool(earlier.rows[-1])


def end_of_bias(samples: Sequence[Sample]) -> int | None:
    """Return the index of the first batch whose labels no longer show a selection bias, if any."""
    sums = np.cumsum(samples, axis=0)
    found, largest = None, 0.0
    for position in range(1, len(samples)):
        parts = older, newer = Sample(*sums[position - 1]), Sample(*sums[-1] - sums[position - 1])
        if not (older.has_other_scores and newer.rows[-1]) or newer.has_other_scores:
            continue
        change = np.abs(np.subtract(*(each.difference / each.rows.clip(1) for each in parts)))
        variance = np.add(*(each.variance.clip(0) / each.rows.clip(1) ** 2 for each in parts))
        size = (change**2 / (variance + 1e-12)).max()
        if size > largest and _is_significant(change, variance, _SCORES_LEVEL / len(samples)):
            found, largest = position, size
    return found


def _is_sampled_as_before(new: Sample, earlier: Sample) -> bool:
    """Return whether the classes' counts have changed, but the share of labelled rows has not.

    A new rule for choosing the rows to label would rarely keep that share, so drift is likelier.
    """
    weights = [1 / (each.information + 1) for each in (new, earlier)]
    change = np.abs(new.residual * weights[0] - earlier.residual * weights[1])
    has_changed = _is_significant(change, weights[0] + weights[1], _COUNTS_LEVEL)
    return has_changed and _has_same_share(new, earlier)


def _has_same_share(new: Sample, earlier: Sample) -> bool:
    """Return whether two samples have about the same share of their batches' rows."""
    if not (new.rows[-1] and earlier.rows[-1]):
        return False
    shares = [each.rows[-1] / each.batch_rows[-1] for each in (new, earlier)]
    variance = (1 - shares[1]) * (1 / new.rows[-1] + 1 / earlier.rows[-1])
    return bool(np.log(shares[0] / shares[1]) ** 2 < 6 * variance)


def _is_significant(excess: Floats, variance: Floats, level: float) -> bool:
    """Return whether any value exceeds its Bonferroni-corrected two-sided normal bound."""
    tests = max(1, len(excess) - 2)  # The three features of two classes amount to about one test.
    return bool((excess > -ndtri(level / 2 / tests) * np.sqrt(variance) + 1e-6).any())
