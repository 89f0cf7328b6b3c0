"""Training on logits of an ordinary size, which the network's prior and learning rate assume."""

import numpy as np

from calibayes.data.arrays import Floats
from calibayes.storage.model_file import Arrays

# A range is the distance from a row's smallest logit to its largest.
_USUAL_RANGE, _MIN_RANGE, _MAX_RANGE = 8.0, 0.1, 200.0
_MAX_UNIT = 1e12  # so that the weights that it divides still fit in float32


def find_unit(logits: Floats) -> float:
    """Return what to divide (n, C) logits by: 1, unless their size is far from the usual."""
    typical = float(np.median(np.ptp(logits, axis=1)))
    unit = typical / _USUAL_RANGE
    is_unusual = not _MIN_RANGE <= typical <= _MAX_RANGE
    return unit if is_unusual and 1 / _MAX_UNIT < unit < _MAX_UNIT else 1.0


def absorb_unit(state: Arrays, unit: float) -> Arrays:
    """Return the network that gives for logits z what this one gives for z / unit."""
    first_layer = slice(int(state["widths"][:2].prod()))  # its matrix comes first, before its bias
    mean, log_variance = state["mean"].copy(), state["log_variance"].copy()
    mean[first_layer] /= unit
    log_variance[first_layer] -= 2 * np.log(unit)
    return {**state, "mean": mean, "log_variance": log_variance}
