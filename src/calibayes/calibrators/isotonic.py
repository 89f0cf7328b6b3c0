"""Isotonic regression."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from calibayes.calibrators.one_vs_rest import Lookup, OneVsRest, Outcomes
from calibayes.model.steps import Step


class IsotonicCalibration(OneVsRest, method="isotonic"):
    """Isotonic regression: the best increasing curve for each class against the rest, normalised.

    Between its flat pieces a curve is linear in the log-odds. The method is from Zadrozny and
    Elkan, "Transforming Classifier Scores into Accurate Multiclass Probability Estimates".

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
    >>> calibrator = cb.IsotonicCalibration().fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    @classmethod
    def _fit_curves(cls, settings: Any, outcomes: Sequence[Outcomes]) -> Step:
        tables = []
        for log_odds, hits, totals in outcomes:
            fitted = isotonic_regression(hits / totals, weights=totals)
            # The first and last point of each flat piece.
            ends = np.union1d(fitted.blocks[:-1], fitted.blocks[1:] - 1)
            tables.append(np.column_stack([log_odds[ends], fitted.x[ends]]))
        return Lookup.of(tables, interpolates=True)
