"""Platt scaling."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from calibayes.calibrators.base import Traits
from calibayes.calibrators.one_vs_rest import OneVsRest, Outcomes
from calibayes.calibrators.zeros import fit_zeros, lift_zeros, with_lifted_zeros
from calibayes.data.arrays import Floats, namespace
from calibayes.data.rows import Rows
from calibayes.storage.model_file import Arrays


class PlattScaling(OneVsRest):
    """sigmoid(a * log-odds + b) for each class against the rest, normalised over the classes.

    As in Platt, "Probabilistic Outputs for Support Vector Machines", the targets of p positive and
    q negative rows are (p + 1) / (p + 2) and 1 / (q + 2), so separable data has a finite fit.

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
    >>> calibrator = cb.PlattScaling().fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    _traits = Traits("platt", is_traceable=True)

    @classmethod
    def _fit_together(cls, settings: Sequence[Any], data: Rows) -> list[Arrays]:
        zeros = fit_zeros(data, with_bias=True, always=True)
        states = super()._fit_together(settings, with_lifted_zeros(data, zeros))
        return [{**zeros, **state} for state in states]

    def _predict(self, logits: Floats) -> Floats:
        return super()._predict(lift_zeros(logits, self._state))

    @staticmethod
    def _fit_curve(settings: Any, outcomes: Outcomes) -> Floats:
        """One row, (a, b)."""
        log_odds, hits, totals = outcomes
        misses, shares = totals - hits, totals / totals.sum()
        smoothed = hits * (hits.sum() + 1) / (hits.sum() + 2) + misses / (misses.sum() + 2)
        targets = smoothed / totals

        # Any scale of scores becomes 1. Quartiles, since a masked class has log-odds of -1e38.
        low, centre, high = np.quantile(log_odds, [0.25, 0.5, 0.75], method="nearest")
        spread = high - low or np.ptp(log_odds) or np.inf
        scaled = np.clip((log_odds - centre) / spread, -1e6, 1e6)
        inputs = np.column_stack([scaled, np.ones_like(scaled)])

        def loss(line: Floats) -> tuple[float, Floats]:
            outputs = inputs @ line
            value = shares @ (np.logaddexp(0, outputs) - targets * outputs)
            return value, shares * (expit(outputs) - targets) @ inputs

        start = [0, logit(shares @ targets)]
        slope, intercept = minimize(loss, start, jac=True, method="BFGS", tol=1e-9).x
        return np.array([[slope / spread, intercept - slope * centre / spread]])

    @staticmethod
    def _apply_curve(table: Floats, log_odds: Floats) -> Floats:
        xp, [[slope, intercept]] = namespace(log_odds), table.tolist()
        probs: Floats = 1 / (1 + xp.exp(-xp.maximum(slope * log_odds + intercept, -700.0)))
        return probs
