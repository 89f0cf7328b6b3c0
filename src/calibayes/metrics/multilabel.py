"""Calibration tests for multi-label rows: one for each label, and one for the sum of all labels."""

from collections.abc import Mapping

import numpy as np

from calibayes.data.rows import Rows
from calibayes.metrics.diagnosis import NEGLIGIBLE, Diagnosis, Fault
from calibayes.metrics.events import Counts

_TOTAL_SHARE = 0.2  # The test of the sum gets this share of the error rate; labels get the rest.
_MIN_GAP = 10  # Smaller gaps in the sum are ignored, because one unusual row can have many labels.


def label_tests(data: Rows, error_rate: float) -> tuple[dict[str, int], float]:
    """Return the column of each label with known values, and the false alarm rate of its test."""
    columns = np.flatnonzero(~np.isnan(data.labels).all(axis=0)).tolist()
    rate = (1 - _TOTAL_SHARE) * error_rate / len(columns)
    return {str(data.classes[at]): at for at in columns}, rate


def diagnose_labels(
    data: Rows, labels: Mapping[str, Diagnosis], error_rate: float, dispersion: float | None
) -> Diagnosis:
    """Combine each label's calibration tests with a test of the total number of positive labels.

    The total can reveal a bias even if each label is too rare to judge. The labels of one row may
    be correlated, so the variance of the total is estimated from the differences between rows. A
    small segment cannot estimate that variance, so a segment is given the `dispersion` that was
    found for all rows.
    """
    known = ~np.isnan(data.labels)
    probs = known * data.probabilities.clip(max=1)
    observed, expected = (data.labels == 1).sum(axis=1), probs.sum(axis=1)
    residuals, sampling, weights = observed - expected, data.sampling, data.weights
    independent = max(weights @ np.vecdot(probs, 1 - probs), 1e-300)
    variance = max(independent, weights @ (residuals - sampling.mean(residuals)) ** 2)
    if dispersion is not None:
        variance = max(dispersion * independent, weights @ residuals**2)
    [effect] = sampling.effects_in_cells(residuals, np.zeros(len(data), np.int64))
    sums = np.array([known.sum(axis=1), observed, expected]) @ weights
    total = Counts(*np.append(sums, [variance, effect])[:, None])
    is_large = total.gaps > np.maximum(NEGLIGIBLE * total.rarer, _MIN_GAP)
    p_value = np.where(is_large, total.p_values(), 1).item()
    is_biased = p_value < _TOTAL_SHARE * error_rate

    labels = dict(sorted(labels.items(), key=lambda item: item[1].rank()))
    worst = next(iter(labels.values()))
    bias = Fault(kind="total", observed=sums[1], expected=sums[2])
    faults = [Fault(kind="label", name=name) for name, each in labels.items() if each.faults]
    return Diagnosis(
        status="miscalibrated" if is_biased else worst.status,
        faults=[bias, *faults] if is_biased else faults,
        rows=sampling.total,
        evidence=sampling.name,
        observed=bias.observed,
        expected=bias.expected,
        size=max(total.gaps.item() / (total.rarer.item() + 1), worst.size if faults else 0),
        p_value=min(p_value, worst.p_value),
        labels={name: each.status for name, each in labels.items()},
        dispersion=max(1, variance / max(independent, 1)),
    )
