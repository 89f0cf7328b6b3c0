"""Every row that has come, once each, with its label whenever that comes.

A row's content is float64 logits, with the network that gave them, or else an image's pixels.
Pruning empties it and leaves the id, so that the row still counts once.
"""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from calibayes.errors import InputError
from calibayes.predictions import Floats, Indices, softmax
from calibayes.scorefiles.batches import NO_LABEL, ProductionBatch
from calibayes.scorefiles.ids import other_spellings
from calibayes.storage.hashing import content_hash
from calibayes.vision.images import Pixels, Shape, in_batches

_SAME_SCORES = 0.02  # in probability: room for another format's rounding


class NoScores(InputError):
    """A file that is one of labels only if its rows come in another."""


class StoredRows(NamedTuple):
    numbers: Indices
    arrived: Indices
    labels: Indices
    is_image: Indices  # 0 or 1


class RowStore:
    """The ledger's rows during one check. Logits that are added belong to that `network`."""

    def __init__(self, database: sqlite3.Connection, check: int, network: str) -> None:
        self._execute, self._check, self._network = database.execute, check, network
        self.oddities = Counter[str]()  # how many rows each of these phrases is true of

    def add_batch(self, batch: ProductionBatch) -> None:
        are_known = (self._is_known(x) or self._respelled(x, "rows", ()) for x in batch.ids)
        if batch.may_lack_scores and not any(are_known):
            raise NoScores(
                "It has only new ids, and more than their labels, but no scores under the "
                "reference's names. If its labels come early, keep only the ids and the labels."
            )
        has_early_labels = self._execute("SELECT 1 FROM early_labels").fetchone()
        ids = set(batch.ids)
        for row, name in enumerate(batch.ids):
            if batch.logits is not None:
                self._add_scores(name, batch.logits[row])
                if has_early_labels and (early := self._respelled(name, "early_labels", ids)):
                    self._take_early_label(early, name)
            if batch.labels[row] != NO_LABEL:
                known = None if self._is_known(name) else self._respelled(name, "rows", ids)
                self._add_label(known or name, int(batch.labels[row]))

    def add_image(self, pixels: Pixels, names: Sequence[str], label: int | None) -> None:
        """It is known by its pixels. Files of labels may call it by any of its `names`."""
        key = image_id(pixels)
        self._insert(key, None, pixels.tobytes())
        taken = self._execute("SELECT id FROM names WHERE name = ?", names[:1]).fetchone()
        if label is None and taken and taken[0] != key:
            self.oddities["image(s) have an earlier one's name, which labels cannot use"] += 1
        for name in names:
            self._execute(  # a name that two images have belongs to neither
                "INSERT INTO names VALUES (?1, ?2) ON CONFLICT DO UPDATE SET id = NULL"
                " WHERE id != ?2",
                [name, key],
            )
            self._take_early_label(name, key)
        if label is not None:
            self._add_label(key, label)

    def new(self) -> StoredRows:
        return self._found("arrived = ?1", self._check)

    def newly_labelled(self) -> StoredRows:
        """Without pruned rows, and scores that an earlier network gave."""
        where = "labelled = ?1 AND ifnull(network, ?2) = ?2 AND length(content)"
        found = self._found(where, self._check, self._network)
        query = "SELECT count(*), total(NOT length(content)) FROM rows WHERE labelled = ?"
        [(count, pruned)] = self._execute(query, [self._check])
        unused = count - int(pruned) - len(found.labels)
        self.oddities["label(s) are for rows that were pruned, and unused"] = int(pruned)
        self.oddities["label(s) are for an earlier model's scores, and unused"] = unused
        return found

    def labelled_images(self, since: int) -> StoredRows:
        """Those that arrived from that check on."""
        where = "network IS NULL AND label IS NOT NULL AND arrived >= ?1 AND +labelled <= ?2"
        return self._found(f"{where} AND length(content)", since, self._check)

    def labelled_scores(self, since: int) -> StoredRows:
        """This network's, that arrived from that check on."""
        where = "network = ?3 AND label IS NOT NULL AND arrived >= ?1 AND +labelled <= ?2"
        return self._found(f"{where} AND length(content)", since, self._check, self._network)

    def all_labels(self) -> Iterator[tuple[int, str, int]]:
        """The number, id and label of each row of scores that has one, pruned or not."""
        where = "network IS NOT NULL AND label IS NOT NULL AND labelled <= ?"
        return self._execute(f"SELECT number, id, label FROM rows WHERE {where}", [self._check])

    def logits(self, numbers: Indices) -> Floats:
        return np.stack([np.frombuffer(self._content(each), "<f8") for each in numbers])

    def images(self, numbers: Indices, shape: Shape) -> Iterator[Pixels]:
        for some in in_batches(numbers, shape):
            flat = np.stack([np.frombuffer(self._content(each), np.uint8) for each in some])
            yield flat.reshape(-1, *shape)

    def _is_known(self, name: str) -> bool:
        query = "SELECT 1 FROM rows WHERE id = ?1 UNION ALL SELECT 1 FROM names WHERE name = ?1"
        return bool(self._execute(query, [name]).fetchone())

    def _respelled(self, name: str, table: str, taken: Collection[str]) -> str | None:
        """Return the table's only id that differs from `name` in leading zeros, unless `taken`."""
        if not (spellings := other_spellings(name)):
            return None
        query = f"SELECT id FROM {table} WHERE id IN ({', '.join('?' * len(spellings))})"
        found = [each for (each,) in self._execute(query, spellings)]
        return found[0] if len(found) == 1 and found[0] not in taken else None

    def _content(self, number: np.int64) -> bytes:
        [(content,)] = self._execute("SELECT content FROM rows WHERE number = ?", [int(number)])
        return bytes(content)

    def _found(self, where: str, *values: object) -> StoredRows:
        columns = f"number, arrived, ifnull(label, {NO_LABEL}), network IS NULL"
        # By id, so that the order of files and of their rows makes no difference.
        rows = self._execute(f"SELECT {columns} FROM rows WHERE {where} ORDER BY +id", values)
        return StoredRows(*np.array(rows.fetchall(), np.int64).reshape(-1, 4).T)

    def _insert(self, key: str, network: str | None, content: bytes) -> bool:
        is_new = self._execute(
            "INSERT OR IGNORE INTO rows (id, arrived, network, content) VALUES (?, ?, ?, ?)",
            [key, self._check, network, content],
        ).rowcount
        self.oddities["row(s) had come before, and count once"] += not is_new
        return bool(is_new)

    def _add_scores(self, key: str, logits: Floats) -> None:
        if self._insert(key, self._network, logits.astype("<f8").tobytes()):
            self._take_early_label(key, key)
            return
        query = "SELECT network, content FROM rows WHERE id = ?"
        [(network, content)] = self._execute(query, [key])
        if network == self._network and content:
            known, given = softmax(np.stack([np.frombuffer(content, "<f8"), logits]))
            if np.abs(known - given).max() > _SAME_SCORES:
                raise InputError(
                    f"The id {key!r} came before, with other scores. An id must belong to one row "
                    "for good, and not start again in each file."
                )

    def _add_label(self, name: str, label: int) -> None:
        row = self._execute("SELECT id, label FROM rows WHERE id = ?", [name]).fetchone()
        if not row and (
            named := self._execute("SELECT id FROM names WHERE name = ?", [name]).fetchone()
        ):
            if named[0] is None:
                raise InputError(
                    f"Several images are called {name!r}. Use a name or a path that only one has."
                )
            row = self._execute("SELECT id, label FROM rows WHERE id = ?", named).fetchone()
        if not row:
            self._execute("INSERT OR IGNORE INTO early_labels VALUES (?, ?)", [name, label])
            self.oddities["label(s) came before any row with their id, and were kept for it"] += 1
            [row] = self._execute("SELECT id, label FROM early_labels WHERE id = ?", [name])
        elif row[1] is None:
            values = label, self._check, row[0]
            self._execute("UPDATE rows SET label = ?, labelled = ? WHERE id = ?", values)
        if row[1] not in (None, label):
            raise InputError(f"{name!r} has another label already. A label cannot be changed.")

    def _take_early_label(self, name: str, key: str) -> None:
        if early := self._execute("SELECT label FROM early_labels WHERE id = ?", [name]).fetchone():
            self._execute("DELETE FROM early_labels WHERE id = ?", [name])
            self._add_label(key, early[0])


def image_id(pixels: Pixels) -> str:
    return f"image {content_hash(pixels, digits=24)}"
