"""Storing labels in the ledger, including labels that precede their rows, and corrections."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.errors import InputError
from calibayes.io.batches import NO_LABEL
from calibayes.monitor.ledger import Ledger
from calibayes.monitor.step.forecasts import are_outcomes

#: A row's label as the ledger stores it: a class number, a forecast's outcome, or for a
#: multi-label model one byte per label, which is 0, 1 or `_UNKNOWN`.
Label: TypeAlias = int | float | bytes

EARLY = "label(s) came before the row with their id, and are kept until that row arrives"

_UNKNOWN = 2
_OUTDATED = (
    "label(s) would undo a later correction, and were not used. To go back to an earlier label, "
    "put a new file in the inbox with only the ids and labels that change"
)


def encode_labels(labels: NDArray[Any]) -> list[Label | None]:
    """Convert a batch's labels to their stored form. A row without any known label gets None."""
    if are_outcomes(labels):
        return [None if math.isnan(outcome) else outcome for outcome in labels.tolist()]
    if labels.ndim == 1:
        return [None if label == NO_LABEL else int(label) for label in labels.tolist()]
    flags = np.nan_to_num(labels, nan=_UNKNOWN).astype(np.uint8)
    return [None if (row == _UNKNOWN).all() else row.tobytes() for row in flags]


def decode_labels(stored: Sequence[Any]) -> NDArray[Any]:
    """Convert stored labels to (n,) class numbers or outcomes, or to (n, L) flags with NaN."""
    if stored and isinstance(stored[0], float):
        return np.array(stored, float)
    if not stored or not isinstance(stored[0], bytes):
        return np.array([NO_LABEL if each is None else each for each in stored], np.int64)
    flags = np.frombuffer(b"".join(stored), np.uint8).reshape(len(stored), -1)
    return np.where(flags == _UNKNOWN, np.nan, flags)


def outcomes(label: Label | None) -> set[float]:
    """Return a stored label as a set: its value, or 2 j + (0 or 1) for each known label j."""
    if isinstance(label, bytes):
        return {2 * column + flag for column, flag in enumerate(label) if flag != _UNKNOWN}
    return set() if label is None else {label}


class KnownLabel(NamedTuple):
    """What the monitor's database holds about the label of one row."""

    key: str  # The row's id in the ledger.
    label: Label | None
    arrived: int | None  # The check that read the row's scores, or None if they have not come.

    def updated_with(self, new: Label) -> Label:
        """Return a row's label after an update. Blank multi-label values keep their old value."""
        if isinstance(new, bytes) and isinstance(self.label, bytes):
            return bytes(a if b == _UNKNOWN else b for a, b in zip(self.label, new, strict=True))
        return new

    def is_contradicted_by(self, new: Label | None) -> bool:
        """Return whether a new label would change a known value, and not only fill in a blank."""
        return new is not None and not outcomes(self.label) <= outcomes(self.updated_with(new))


class LabelStore:
    """Access to the stored labels during one monitor check. `counts` tallies unusual labels."""

    def __init__(self, ledger: Ledger, check: int, counts: Counter[str]) -> None:
        self._ledger, self._execute = ledger, ledger.execute
        self._check, self._counts = check, counts

    def find(self, name: str) -> KnownLabel:
        """Look up a row by its id or an image by its name. Raise if the name is ambiguous."""
        query = "SELECT id, label, arrived FROM rows WHERE id = ?"
        if row := self._execute(query, [name]).fetchone():
            return KnownLabel(*row)
        if named := self._execute("SELECT id FROM names WHERE name = ?", [name]).fetchone():
            if named[0] is None:
                raise InputError(
                    f"Several images are called {name!r}. Use a name or a path that is unique."
                )
            return self.find(named[0])
        return KnownLabel(name, self._early(name), None)

    def undoes_correction(self, known: KnownLabel, label: Label) -> bool:
        """Return whether a label would restore a value that a correction has replaced."""
        if known.label is None:
            return False
        former = self._execute("SELECT old FROM corrections WHERE id = ?", [known.key])
        return any(outcomes(old) & outcomes(label) - outcomes(known.label) for (old,) in former)

    def receive(self, name: str, label: Label, may_undo: bool = False, column: str = "") -> None:
        """Store a row's label. A label that undoes a correction is ignored, unless `may_undo`.

        `column` is the name of the column that holds `name` in the label's file.
        """
        known = self.find(name)
        if (label := known.updated_with(label)) == known.label:
            return
        if not may_undo and self.undoes_correction(known, label):
            self._counts[_OUTDATED] += 1
            return
        if known.label is not None:
            values = known.key, known.label, label, known.arrived, self._check
            self._execute("INSERT INTO corrections VALUES (NULL, ?, ?, ?, ?, ?)", values)
        if known.arrived is None:
            self._execute("REPLACE INTO early_labels VALUES (?, ?, ?)", [name, label, column])
            self._counts[EARLY] += 1
            return
        # A corrected label that is still maturing keeps its NULL in `labelled`.
        update = "UPDATE rows SET label = ?, labelled = iif(label ISNULL, ?, labelled) WHERE id = ?"
        self._execute(update, [label, self._check, known.key])
        if known.arrived < self._check:
            delay = known.arrived, self._check
            self._execute("INSERT OR IGNORE INTO label_delays VALUES (?, ?)", delay)

    def take_early(self, name: str) -> Label | None:
        """Remove and return any label that arrived under `name` before its row did."""
        if (label := self._early(name)) is not None:
            self._execute("DELETE FROM early_labels WHERE id = ?", [name])
        return label

    def drop_early(self, column: str) -> int:
        """Remove the early labels whose file had this id column, and return their number."""
        ids = "SELECT id FROM early_labels WHERE keyed_by = ?"
        self._execute(f"DELETE FROM origins WHERE id IN ({ids})", [column])
        return self._execute("DELETE FROM early_labels WHERE keyed_by = ?", [column]).rowcount

    def count_corrections(self) -> int:
        """Return the number of rows whose label the running monitor check has corrected."""
        query = "SELECT count(DISTINCT id) FROM corrections WHERE received = ?"
        return int(self._ledger.value(query, self._check))

    def release_mature(self, last_mature: int) -> int:
        """Mark labels as usable if their rows came by check `last_mature`, and count the rest."""
        values = self._check, last_mature
        self._execute("UPDATE rows SET labelled = NULL WHERE labelled = ? AND +arrived > ?", values)
        maturing, where = "rows INDEXED BY maturing", "label IS NOT NULL AND labelled IS NULL"
        self._execute(f"UPDATE {maturing} SET labelled = ? WHERE {where} AND arrived <= ?", values)
        return int(self._ledger.value(f"SELECT count(*) FROM {maturing} WHERE {where}"))

    def _early(self, name: str) -> Label | None:
        label: Label | None = self._ledger.value(
            "SELECT label FROM early_labels WHERE id = ?", name
        )
        return label
