"""Reading back the feature values and segment values that the ledger stores with each row."""

import json
from typing import Any

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.data.features import Features, as_text
from calibayes.model.model import Model
from calibayes.monitor.ledger import Ledger
from calibayes.monitor.step.columns import Cells, combined_logits
from calibayes.monitor.step.labelled import Mask
from calibayes.monitor.step.state import MonitorState


class FeatureStore:
    """Access to the stored columns of a monitor's rows.

    The ledger holds raw logits and raw values, so that a late label can be used by any calibrator
    of the same classifier whose columns its row came with.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def are_complete(self, model: Model, numbers: Indices) -> Mask:
        """Return for each stored row whether it came with all the columns that a model needs."""
        if not (needed := model.reference("").features):
            return np.ones(len(numbers), bool)
        kinds = {name: float if is_numeric else str | float for name, is_numeric in needed.items()}
        rows = self._rows(numbers)
        return np.array([all(isinstance(x.get(k), kinds[k]) for k in kinds) for x in rows], bool)

    def combined(self, model: Model, numbers: Indices, raw: Floats) -> Floats:
        """Return the logits that a model's steps take, given the raw logits of complete rows."""
        if not model.input.front:
            return raw
        return combined_logits(model, raw, self._features(model, numbers))

    def cells(self, state: MonitorState, numbers: Indices) -> Cells:
        """Return the segments of complete rows, for the guarantees and for the watched columns."""
        model, watched = state.calibrator, state.segments
        return Cells(
            model.segments(self._features(model, numbers)) if model.within else None,
            watched.cells(self.values(watched.columns, numbers), len(numbers)) if watched else None,
        )

    def values(self, names: list[str], numbers: Indices) -> Features:
        """Return the stored values of some columns, with None where a row came without one."""
        rows = self._rows(numbers)
        return {name: np.array([row.get(name) for row in rows], object) for name in names}

    def _features(self, model: Model, numbers: Indices) -> Features:
        needed = model.reference("").features or {}
        values = self.values(list(needed), numbers)
        return {x: each.astype(float) if needed[x] else as_text(each) for x, each in values.items()}

    def _rows(self, numbers: Indices) -> list[dict[str, Any]]:
        query = "SELECT ifnull(features, '{}') FROM rows WHERE number = ?"
        return [json.loads(self._ledger.value(query, each)) for each in numbers.tolist()]
