"""Labels in the ledger: those that come before their rows, and corrections of earlier ones."""

import sqlite3
from collections import Counter
from typing import NamedTuple

from calibayes.errors import InputError

EARLY = "label(s) came before any row with their id, and were kept for it"

_OUTDATED = (
    "label(s) would undo a later correction, and were not used. To go back to an earlier label, "
    "drop a new file with only the ids and labels that change"
)


class KnownLabel(NamedTuple):
    key: str  # the row's id in the ledger
    label: int | None
    arrived: int | None  # None while the row itself has not come


class LabelStore:
    """The labels that one check receives."""

    def __init__(self, database: sqlite3.Connection, check: int, oddities: Counter[str]) -> None:
        self._execute, self._check, self._oddities = database.execute, check, oddities

    def find(self, name: str) -> KnownLabel:
        """Return what is known of the row or image of that name. Raise if several have it."""
        query = "SELECT id, label, arrived FROM rows WHERE id = ?"
        if row := self._execute(query, [name]).fetchone():
            return KnownLabel(*row)
        if named := self._execute("SELECT id FROM names WHERE name = ?", [name]).fetchone():
            if named[0] is None:
                raise InputError(
                    f"Several images are called {name!r}. Use a name or a path that only one has."
                )
            return self.find(named[0])
        early = self._execute("SELECT label FROM early_labels WHERE id = ?", [name]).fetchone()
        return KnownLabel(name, early[0] if early else None, None)

    def was_replaced(self, known: KnownLabel, label: int) -> bool:
        """Return whether the row had that label once, and has been corrected since."""
        if known.label in (None, label):
            return False
        query = "SELECT 1 FROM corrections WHERE id = ? AND old = ?"
        return bool(self._execute(query, [known.key, label]).fetchone())

    def receive(self, name: str, label: int, may_revert: bool = False) -> None:
        """Store a label. One that a correction has replaced comes back only if it `may_revert`."""
        if (known := self.find(name)).label == label:
            return
        if not may_revert and self.was_replaced(known, label):
            self._oddities[_OUTDATED] += 1
            return
        if known.label is not None:
            self._execute(
                "INSERT INTO corrections (id, old, new, arrived, received) VALUES (?, ?, ?, ?, ?)",
                [known.key, known.label, label, known.arrived, self._check],
            )
        if known.arrived is None:
            self._execute("INSERT OR REPLACE INTO early_labels VALUES (?, ?)", [name, label])
            self._oddities[EARLY] += 1
            return
        # A label that is still maturing keeps its NULL in `labelled`.
        update = "UPDATE rows SET label = ?, labelled = iif(label ISNULL, ?, labelled) WHERE id = ?"
        self._execute(update, [label, self._check, known.key])
        if known.arrived < self._check:
            delay = known.arrived, self._check
            self._execute("INSERT OR IGNORE INTO label_delays VALUES (?, ?)", delay)

    def take_early(self, name: str, key: str) -> None:
        """Give the row `key` the label that came before it under that name, if there is one."""
        if early := self._execute("SELECT label FROM early_labels WHERE id = ?", [name]).fetchone():
            self._execute("DELETE FROM early_labels WHERE id = ?", [name])
            self.receive(key, early[0])

    def is_new_file(self, fingerprint: str) -> bool:
        """Record a file of labels, and return whether it has never been read before."""
        insert = "INSERT OR IGNORE INTO label_files VALUES (?)"
        return bool(self._execute(insert, [fingerprint]).rowcount)

    def count_corrections(self) -> int:
        query = "SELECT count(DISTINCT id) FROM corrections WHERE received = ?"
        return int(self._execute(query, [self._check]).fetchone()[0])

    def hold_back_after(self, last_mature: int) -> int:
        """Pass on only the labels of rows up to that check, and return how many others wait."""
        values = self._check, last_mature
        self._execute("UPDATE rows SET labelled = NULL WHERE labelled = ? AND +arrived > ?", values)
        maturing = "rows INDEXED BY maturing"
        where = "label IS NOT NULL AND labelled IS NULL"
        self._execute(f"UPDATE {maturing} SET labelled = ? WHERE {where} AND arrived <= ?", values)
        return int(self._execute(f"SELECT count(*) FROM {maturing} WHERE {where}").fetchone()[0])
