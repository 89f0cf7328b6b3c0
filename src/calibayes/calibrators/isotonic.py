"""Isotonic regression."""

from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from calibayes.calibrators.base import Traits
from calibayes.calibrators.one_vs_rest import OneVsRest, Outcomes
from calibayes.data.arrays import Floats


class IsotonicCalibration(OneVsRest):
    """The best rising curve for each class against the rest, normalised over the classes.

    Between its flat pieces a curve is linear in the log-odds. The method is from Zadrozny and
    Elkan, "Transforming Classifier Scores into Accurate Multiclass Probability Estimates".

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
    >>> calibrator = cb.IsotonicCalibration().fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    _traits = Traits("isotonic")

    @staticmethod
    def _fit_curve(settings: Any, outcomes: Outcomes) -> Floats:
        """A row for each end of a flat piece: its log-odds, and its frequency."""
        fitted = isotonic_regression(outcomes.hits / outcomes.totals, weights=outcomes.totals)
        ends = np.union1d(fitted.blocks[:-1], fitted.blocks[1:] - 1)
        return np.column_stack([outcomes.log_odds[ends], fitted.x[ends]])

    @staticmethod
    def _apply_curve(table: Floats, log_odds: Floats) -> Floats:
        return np.asarray(np.interp(log_odds, table[:, 0], table[:, 1]))
