"""The warning for a fit in which `preserve_predictions` costs much likelihood."""

import numpy as np

from calibayes.data.arrays import PROBABILITY_FLOOR, Floats
from calibayes.data.rows import Rows
from calibayes.errors import warn

_MAX_COST = 0.05  # As a share of the NLL.
_MIN_NATS = 4  # In a few rows, a smaller total cost can be a large share of the NLL by chance.


def warn_if_costly(rows: Rows, free: Floats, kept: Floats) -> None:
    """Warn if the probabilities that keep the top class are much worse than the `free` ones."""
    total = rows.weights.sum()
    without, with_it = (
        -rows.weights @ np.log(probs[np.arange(len(rows)), rows.labels] + PROBABILITY_FLOOR) / total
        for probs in (free, kept)
    )
    if with_it - without <= max(_MAX_COST * without, _MIN_NATS / total):
        return
    predicted = rows.weights @ kept / total
    observed = np.bincount(rows.labels, rows.weights, len(rows.classes)) / total
    worst = np.argmax((predicted - observed) ** 2 / (predicted + observed))
    warn(
        f"preserve_predictions=True costs much here. On the fitted rows the NLL is {with_it:.3g} "
        f"with it and {without:.3g} without, and the class {rows.classes.tolist()[worst]!r} gets a "
        f"mean probability of {predicted[worst]:.1%} where {observed[worst]:.1%} are observed. "
        "Turn it off, and take the decisions that must not change from the raw scores."
    )
