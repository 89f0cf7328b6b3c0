"""What a monitor derives from the feature columns and segment columns of its rows."""

from typing import NamedTuple

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.data.features import Features
from calibayes.model.model import Model


class Cells(NamedTuple):
    """The segments that n labelled rows belong to."""

    within: Indices | None = None  # (n,), the cells of `Model.within`.
    segments: Indices | None = None  # (n, k), the cells of the k watched columns.


def combined_logits(model: Model, raw: Floats, features: Features) -> Floats:
    """Return the logits that a monitor's state works on, which are those after the model's front.

    The state recognises a row by its logits, so the rounding errors of the front, which depend on
    the other rows of a batch, are rounded away.
    """
    if model.input.front is None or not len(raw):
        return raw
    return model.input.combined(raw, features).astype(np.float32).astype(np.float64)
