"""Platt scaling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibayes.calibrators.one_vs_rest import OneVsRest, Outcomes
from calibayes.calibrators.zeros import fit_zeros
from calibayes.data.arrays import Array, Floats, namespace
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.metrics.events import logistic_fit
from calibayes.model.steps import Step, transformed


@dataclass(frozen=True, eq=False)
class Sigmoids(Step):
    """Map each column of log-odds to sigmoid(slope * log-odds + intercept)."""

    lines: Floats  # (columns, 2): each column's slope and intercept.

    def __call__(self, log_odds: Array) -> Array:
        """Return each class's Platt-scaled probability. Rows do not yet sum to 1."""
        xp, (slopes, intercepts) = namespace(log_odds), self.lines.T
        return 1 / (1 + xp.exp(-xp.maximum(log_odds * slopes + intercepts, -700.0)))

    def is_valid(self, classes: int) -> bool:
        """Check that each class has a slope and an intercept; two classes share one pair."""
        return self.lines.shape == (1 if classes == 2 else classes, 2)


class PlattScaling(OneVsRest, method="platt"):
    """Platt scaling: sigmoid(a * log-odds + b) for each class against the rest, then normalised.

    As in Platt, "Probabilistic Outputs for Support Vector Machines", the targets of p positive and
    q negative rows are (p + 1) / (p + 2) and 1 / (q + 2), so separable data has a finite fit.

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
    >>> calibrator = cb.PlattScaling().fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    @classmethod
    def _fit(cls, settings: Any, rows: Rows) -> Sequence[Step]:
        steps = fit_zeros(rows, with_bias=True, always=True)
        return [*steps, *super()._fit(settings, transformed(rows, steps))]

    @classmethod
    def _fit_curves(cls, settings: Any, outcomes: Sequence[Outcomes]) -> Step:
        return Sigmoids(np.array(list(map(_fit_line, outcomes))))


def _fit_line(outcomes: Outcomes) -> tuple[float, float]:
    """Fit Platt scaling for one class, and return the sigmoid's slope and intercept."""
    log_odds, hits, totals = outcomes
    misses = totals - hits
    smoothed = hits * (hits.sum() + 1) / (hits.sum() + 2) + misses / (misses.sum() + 2)
    targets = smoothed / totals

    # The scores are standardised by their quartiles, because single log-odds can be extreme.
    low, centre, high = log_odds[np.rint(np.arange(1, 4) / 4 * (len(log_odds) - 1)).astype(int)]
    spread = high - low or np.ptp(log_odds) or np.inf
    scaled = np.clip((log_odds - centre) / spread, -1e6, 1e6)
    inputs = np.stack([np.ones_like(scaled), scaled])
    intercept, slope = logistic_fit(inputs, targets, Sampling(totals), 0 * scaled).coefficients
    return slope / spread, intercept - slope * centre / spread
