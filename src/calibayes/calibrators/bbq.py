"""Bayesian binning into quantiles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import betaln, expit, softmax

from calibayes.calibrators.one_vs_rest import Lookup, OneVsRest, Outcomes
from calibayes.data.arrays import Floats
from calibayes.model.steps import Step

_PRIOR_ROWS = 2.0  # The paper calls this the equivalent sample size.
_MIN_MIDPOINT = 1e-6  # A prior of exactly 0 or 1 would rule out a bin with one unexpected label.
_NEGLIGIBLE = 1e-9  # A histogram with a lower posterior probability is left out of the average.


class BBQ(OneVsRest, method="bbq"):
    """Bayesian binning into quantiles: an average of histograms for each class against the rest.

    For n rows, the histograms have from n^(1/3) / 10 to 10 n^(1/3) bins of equal mass. Each bin has
    a Beta prior around its midpoint, and each histogram counts as much as its marginal likelihood.
    See Naeini, Cooper and Hauskrecht, "Obtaining Well Calibrated Probabilities Using Bayesian
    Binning".

    Parameters
    ----------
    scores : {"logits", "probabilities", "confidence"}
        The kind of scores that the calibrator takes. Log-probabilities count as logits.
    classes : sequence, optional
        The names of the classes, in the order of the columns of the scores.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 0.0]] * 50 + [[0.0, 4.0]] * 50  # 98% sure
    >>> labels = [0] * 40 + [1] * 10 + [1] * 40 + [0] * 10  # and 80% right
    >>> calibrator = cb.BBQ().fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    @classmethod
    def _fit_curves(cls, settings: Any, outcomes: Sequence[Outcomes]) -> Step:
        return Lookup.of(list(map(_average_histograms, outcomes)))


def _average_histograms(outcomes: Outcomes) -> Floats:
    """Return one class's calibration table: a posterior-weighted average of histograms."""
    before = np.pad(np.cumsum(outcomes[1:], axis=1), ((0, 0), (1, 0)))
    root = np.cbrt(before[1, -1])
    max_bins = max(1, min(int(10 * root), int(before[1, -1]), 1000))
    counts = range(int(np.clip(root / 10, 1, max_bins)), max_bins + 1)
    histograms = [_histogram(outcomes.log_odds, before, count) for count in counts]
    tables, evidence = zip(*histograms, strict=True)

    posterior = softmax(evidence)
    kept = np.flatnonzero(posterior > _NEGLIGIBLE)
    edges = np.unique(np.concatenate([tables[i][:, 0] for i in kept]))
    values = [tables[i][np.searchsorted(tables[i][:-1, 0], edges), 1] for i in kept]
    return np.column_stack([edges, np.average(values, axis=0, weights=posterior[kept])])


def _histogram(log_odds: Floats, before: Floats, bins: int) -> tuple[Floats, float]:
    """Return an equal-mass histogram of one class's rate, and its log marginal likelihood.

    It has up to `bins` bins, which never separate equal scores. `before` has the shape (2, distinct
    scores + 1). It holds the cumulative weights of the class's rows and of all rows.
    """
    # Each cut goes to the nearest gap, since the next gap up could lie beyond many equal scores.
    middles = (before[1, :-1] + before[1, 1:]) / 2
    stops = np.unique(np.searchsorted(middles, np.linspace(0, before[1, -1], bins + 1)))
    hits, totals = np.diff(before[:, stops])
    inner = (log_odds[stops[1:-1] - 1] + log_odds[stops[1:-1]]) / 2
    edges = np.concatenate([[-np.inf], inner, [np.inf]])
    # Each parameter of the Beta prior comes from its own tail, because 1 - p would round to 0.
    tails = expit([edges, -edges])
    midpoints = np.maximum((tails[:, :-1] + tails[:, 1:]) / 2, _MIN_MIDPOINT)
    for_, against = midpoints * _PRIOR_ROWS / len(hits)
    evidence = betaln(for_ + hits, against + np.maximum(totals - hits, 0)) - betaln(for_, against)
    means = (for_ + hits) / (for_ + against + totals)
    return np.column_stack([edges[1:], means]), float(evidence.sum())
