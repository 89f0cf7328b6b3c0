"""Rescaling of logits to the ordinary size that the network's prior and learning rate assume."""

import numpy as np

from calibayes.calibrators.anchor import find_offsets
from calibayes.data.rows import Rows
from calibayes.model.steps import Rescale, Step

# A range is the distance from a row's smallest logit to its largest.
_USUAL_RANGE, _MIN_RANGE, _MAX_RANGE = 8.0, 0.1, 200.0
_MAX_UNIT = 1e12


def find_scaling(rows: Rows) -> list[Step]:
    """Return a step that rescales the logits, or no step if their size and level are ordinary."""
    logits, classes = rows.logits, len(rows.classes)
    if (offsets := find_offsets(rows)) is not None:  # This network also sees a row's overall level.
        offsets = offsets + np.median(logits - offsets)
    typical = float(np.median(np.ptp(logits if offsets is None else logits - offsets, axis=1)))
    unit = typical / _USUAL_RANGE
    if _MIN_RANGE <= typical <= _MAX_RANGE or not 1 / _MAX_UNIT < unit < _MAX_UNIT:
        return [] if offsets is None else [Rescale(offsets)]
    offsets = np.full(classes, np.median(logits)) if offsets is None else offsets
    return [Rescale(offsets, np.full(classes, unit))]
