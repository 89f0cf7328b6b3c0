"""Histogram binning."""

from typing import Any

import numpy as np
from scipy.special import expit

from calibayes.calibrators.base import Traits
from calibayes.calibrators.one_vs_rest import OneVsRest, Outcomes, step_function
from calibayes.data.arrays import Floats, ScoreKind
from calibayes.data.containers import ArrayLike
from calibayes.metrics.bins import equal_width_edges
from calibayes.settings import Bins


class HistogramBinning(OneVsRest):
    """Each class's probability becomes the frequency in its bin, normalised over the classes.

    Bins have equal width and are closed on the right. An empty one gives its midpoint. The method
    is from Zadrozny and Elkan, "Obtaining Calibrated Probability Estimates from Decision Trees and
    Naive Bayesian Classifiers".

    Parameters
    ----------
    bins : int
    scores : "logits" or "probabilities"
        What the input is. Log-probabilities are logits.
    classes : sequence, optional
        The names of the columns, in order.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 0.0]] * 50 + [[0.0, 4.0]] * 50  # 98% sure
    >>> labels = [0] * 40 + [1] * 10 + [1] * 40 + [0] * 10  # and 80% right
    >>> calibrator = cb.HistogramBinning().fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    _traits = Traits("histogram")

    def __init__(
        self, bins: Bins = 15, *, scores: ScoreKind = "logits", classes: ArrayLike = None
    ) -> None:
        self.bins = bins
        self.scores = scores
        self.classes = classes

    @staticmethod
    def _fit_curve(settings: Any, outcomes: Outcomes) -> Floats:
        """A row per bin: its highest probability, and its frequency."""
        edges = equal_width_edges(settings.bins)
        index = np.searchsorted(edges, expit(outcomes.log_odds))
        hits, totals = (np.bincount(index, each, settings.bins) for each in outcomes[1:])
        midpoints = (np.arange(settings.bins) + 0.5) / settings.bins
        frequencies = np.divide(hits, totals, out=midpoints, where=totals > 0)
        return np.column_stack([[*edges, 1], frequencies])

    @staticmethod
    def _apply_curve(table: Floats, log_odds: Floats) -> Floats:
        return step_function(table, expit(log_odds))
