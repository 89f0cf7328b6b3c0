"""Histogram binning."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import logit

from calibayes.calibrators.one_vs_rest import Lookup, OneVsRest, Outcomes
from calibayes.data.arrays import Declared
from calibayes.data.containers import ArrayLike
from calibayes.metrics.bins import equal_width_edges
from calibayes.model.steps import Step
from calibayes.settings import Bins


class HistogramBinning(OneVsRest, method="histogram"):
    """Histogram binning: each class's probability becomes the frequency in its bin, normalised.

    Bins have equal width and are closed on the right. An empty bin gives its midpoint. The method
    is from Zadrozny and Elkan, "Obtaining Calibrated Probability Estimates from Decision Trees and
    Naive Bayesian Classifiers".

    Parameters
    ----------
    bins : int
        The number of bins for each class.
    scores : {"logits", "probabilities", "confidence"}
        The kind of scores that the calibrator takes. Log-probabilities count as logits.
    classes : sequence, optional
        The names of the classes, in the order of the columns of the scores.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 0.0]] * 50 + [[0.0, 4.0]] * 50  # 98% sure
    >>> labels = [0] * 40 + [1] * 10 + [1] * 40 + [0] * 10  # and 80% right
    >>> calibrator = cb.HistogramBinning().fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    def __init__(
        self, bins: Bins = 15, *, scores: Declared = "logits", classes: ArrayLike = None
    ) -> None:
        self.bins = bins
        super().__init__(scores=scores, classes=classes)

    @classmethod
    def _fit_curves(cls, settings: Any, outcomes: Sequence[Outcomes]) -> Step:
        edges, tables = logit([*equal_width_edges(settings.bins), 1]), []
        for log_odds, *weights in outcomes:
            index = np.searchsorted(edges, log_odds)
            hits, totals = (np.bincount(index, each, settings.bins) for each in weights)
            midpoints = (np.arange(settings.bins) + 0.5) / settings.bins
            frequencies = np.divide(hits, totals, out=midpoints, where=totals > 0)
            tables.append(np.column_stack([edges, frequencies]))
        return Lookup.of(tables)
