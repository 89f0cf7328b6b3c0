"""The last rows of files that may have been cut short. Each waits one check for a complete copy."""

import sqlite3
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from calibayes.io.batches import NO_LABEL, ProductionBatch


class DeferredRows:
    def __init__(self, database: sqlite3.Connection, check: int, network: str) -> None:
        self._execute, self._check, self._network = database.execute, check, network

    def add_last_row(self, batch: ProductionBatch) -> None:
        *_, previous, name = ["", *batch.ids[-2:]]
        content = None if batch.logits is None else batch.logits[-1].astype("<f8").tobytes()
        self._execute(
            "INSERT OR REPLACE INTO deferred_rows VALUES (?, ?, ?, ?, ?, ?)",
            [name, previous, self._check, self._network, content, int(batch.labels[-1])],
        )

    def drop_completed(self, batch: ProductionBatch) -> None:
        """Forget each waiting row that the batch has too, with its id whole or completed."""
        query = "SELECT id, previous_id FROM deferred_rows WHERE (content IS NULL) = ?"
        if not (waiting := self._execute(query, [batch.logits is None]).fetchall()):
            return
        following, is_given = dict(pairwise(["", *batch.ids])), batch.labels != NO_LABEL
        given = {x for row, x in enumerate(batch.ids) if batch.logits is not None or is_given[row]}
        for name, previous in waiting:
            completed = following.get(previous, "")
            if name in given or (completed in given and completed.startswith(name)):
                self._execute("DELETE FROM deferred_rows WHERE id = ?", [name])

    def take_overdue(self) -> Iterator[ProductionBatch]:
        """Remove and yield the rows of earlier checks, which no complete copy has replaced."""
        query = "SELECT id, network, content, label FROM deferred_rows WHERE received < ?"
        rows = self._execute(query, [self._check]).fetchall()
        self._execute("DELETE FROM deferred_rows WHERE received < ?", [self._check])
        for name, network, content, label in rows:
            if not content:
                yield ProductionBatch([name], None, np.array([label]))
            elif network == self._network:
                logits = np.frombuffer(content, "<f8")[None]
                yield ProductionBatch([name], logits, np.array([label]), ending="unterminated")

    def count(self) -> int:
        return int(self._execute("SELECT count(*) FROM deferred_rows").fetchone()[0])
