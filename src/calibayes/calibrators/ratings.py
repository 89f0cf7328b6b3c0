"""The first step of any fit on ratings, which have no natural zero or unit."""

import numpy as np

from calibayes.calibrators.affine import fit_affine
from calibayes.data.rows import Rows
from calibayes.model.steps import Rescale, Step

_MIN_SLOPE = 0.01  # In log-odds per standard deviation. A positive slope keeps the order.


def fit_rating_line(rows: Rows) -> list[Step]:
    """Fit the line that turns ratings into log-odds, or return no step for any other scores."""
    if rows.states_probabilities or rows.task.is_forecast:
        return []
    ratings = rows.scores[:, 1] - rows.scores[:, 0]
    centre, spread = ratings.mean(), ratings.std() if np.ptp(ratings) else 1.0
    standard = np.column_stack([np.zeros(len(rows)), (ratings - centre) / spread])
    line = fit_affine(standard, rows, np.array([False, True]), 1 / (rows.weights.sum() + 1))
    unit = spread / max(line.slope, _MIN_SLOPE)
    return [Rescale(np.array([0, centre - line.bias[1] * unit]), np.full(2, unit))]
