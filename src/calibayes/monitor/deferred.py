"""Deferring the last row of a file that may be truncated, in case a complete copy follows."""

import json
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from calibayes.io.batch_columns import Origin
from calibayes.io.batches import ProductionBatch
from calibayes.monitor.labels import decode_labels, encode_labels
from calibayes.monitor.ledger import Ledger
from calibayes.monitor.shared_ids import id_of


class DeferredRows:
    """The possibly truncated last rows of files, which wait one monitor check for a full copy."""

    def __init__(self, ledger: Ledger, check: int, network: str) -> None:
        self._execute, self._check, self._network = ledger.execute, check, network

    def add_last_row(self, batch: ProductionBatch) -> None:
        """Hold back a file's last row, which may be truncated, until a complete copy arrives."""
        *_, previous, name = ["", *batch.ids[-2:]]
        content = None if batch.logits is None else batch.logits[-1].astype("<f8").tobytes()
        row = name, previous, self._check, self._network, content, *encode_labels(batch.labels[-1:])
        others = json.dumps(batch.origin(-1)), batch.features[-1] if batch.features else None
        self._execute("REPLACE INTO deferred_rows VALUES (?, ?, ?, ?, ?, ?, ?, ?)", [*row, *others])

    def drop_completed(self, batch: ProductionBatch) -> None:
        """Forget each held-back, possibly truncated row of which a new batch has a full copy."""
        query = "SELECT id, previous_id FROM deferred_rows WHERE (content IS NULL) = ?"
        if not (waiting := self._execute(query, [batch.logits is None]).fetchall()):
            return
        following, labels = dict(pairwise(["", *batch.ids])), encode_labels(batch.labels)
        rows = zip(batch.ids, labels, strict=True)
        given = {name for name, label in rows if batch.logits is not None or label is not None}
        for name, previous in waiting:
            completed = following.get(previous, "")
            if name in given or (completed in given and completed.startswith(id_of(name))):
                self._execute("DELETE FROM deferred_rows WHERE id = ?", [name])

    def take_overdue(self) -> Iterator[ProductionBatch]:
        """Remove and yield the possibly truncated rows for which no full copy came in time."""
        query = "SELECT id, network, content, label, origin, features FROM deferred_rows"
        rows = self._execute(f"{query} WHERE received < ?", [self._check]).fetchall()
        self._execute("DELETE FROM deferred_rows WHERE received < ?", [self._check])
        for name, network, content, label, origin, features in rows:
            origins = [Origin(*json.loads(origin))]
            batch = ProductionBatch([name], None, decode_labels([label]), origins=origins)
            if not content:
                yield batch
            elif network == self._network:
                logits = np.frombuffer(content, "<f8")[None]
                yield batch._replace(logits=logits, ending="unterminated", features=[features])
