"""Bayesian binning into quantiles."""

from typing import Any

import numpy as np
from scipy.special import betaln, expit, softmax

from calibayes.calibrators.base import Traits
from calibayes.calibrators.one_vs_rest import OneVsRest, Outcomes, step_function
from calibayes.data.arrays import Floats

_PRIOR_ROWS = 2.0  # the paper's equivalent sample size
_LEAST_MIDPOINT = 1e-6  # a prior that is sure would rule out any bin with one surprise
_NEGLIGIBLE = 1e-9  # a binning's posterior probability


class BBQ(OneVsRest):
    """A Bayesian average of histograms for each class against the rest, normalised over classes.

    For n rows, the histograms have from n^(1/3) / 10 to 10 n^(1/3) bins of equal mass. Each bin has
    a Beta prior around its midpoint, and each histogram counts as much as its marginal likelihood.
    See Naeini, Cooper and Hauskrecht, "Obtaining Well Calibrated Probabilities Using Bayesian
    Binning".

    Parameters
    ----------
    scores : "logits" or "probabilities"
        What the input is. Log-probabilities are logits.
    classes : sequence, optional
        The names of the columns, in order.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 0.0]] * 50 + [[0.0, 4.0]] * 50  # 98% sure
    >>> labels = [0] * 40 + [1] * 10 + [1] * 40 + [0] * 10  # and 80% right
    >>> calibrator = cb.BBQ().fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    _traits = Traits("bbq")

    @staticmethod
    def _fit_curve(settings: Any, outcomes: Outcomes) -> Floats:
        """A row per step of the average: its highest log-odds, and its probability."""
        before = np.pad(np.cumsum(outcomes[1:], axis=1), ((0, 0), (1, 0)))
        root = np.cbrt(before[1, -1])
        most = max(1, min(int(10 * root), int(before[1, -1]), 1000))
        counts = range(int(np.clip(root / 10, 1, most)), most + 1)
        histograms = [_histogram(outcomes.log_odds, before, count) for count in counts]
        tables, evidence = zip(*histograms, strict=True)

        posterior = softmax(evidence)
        kept = np.flatnonzero(posterior > _NEGLIGIBLE)
        edges = np.unique(np.concatenate([tables[i][:, 0] for i in kept]))
        values = [step_function(tables[i], edges) for i in kept]
        return np.column_stack([edges, np.average(values, axis=0, weights=posterior[kept])])

    @staticmethod
    def _apply_curve(table: Floats, log_odds: Floats) -> Floats:
        return step_function(table, log_odds)


def _histogram(log_odds: Floats, before: Floats, bins: int) -> tuple[Floats, float]:
    """The table of up to `bins` bins, which never part equal scores, and its log evidence.

    `before` is (2, distinct scores + 1): the hits and the rows below each score, and in all.
    """
    # Each cut goes to the nearest gap. The next one up could swallow a whole run of equal scores.
    middles = (before[1, :-1] + before[1, 1:]) / 2
    stops = np.unique(np.searchsorted(middles, np.linspace(0, before[1, -1], bins + 1)))
    hits, totals = np.diff(before[:, stops])
    inner = (log_odds[stops[1:-1] - 1] + log_odds[stops[1:-1]]) / 2
    edges = np.concatenate([[-np.inf], inner, [np.inf]])
    # The two halves of the prior, each from its own tail: 1 - p would round to 0.
    tails = expit([edges, -edges])
    midpoints = np.maximum((tails[:, :-1] + tails[:, 1:]) / 2, _LEAST_MIDPOINT)
    for_, against = midpoints * _PRIOR_ROWS / len(hits)
    evidence = betaln(for_ + hits, against + np.maximum(totals - hits, 0)) - betaln(for_, against)
    means = (for_ + hits) / (for_ + against + totals)
    return np.column_stack([edges[1:], means]), float(evidence.sum())
