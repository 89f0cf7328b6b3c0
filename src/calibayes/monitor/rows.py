"""Every row that has come, once each, with its label whenever that comes.

A row's content is float64 logits, with the network that gave them, or else an image's pixels.
Pruning empties it and leaves the id, so that the row still counts once.
"""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.errors import InputError
from calibayes.io.batches import NO_LABEL, ProductionBatch
from calibayes.io.ids import other_spellings
from calibayes.monitor.deferred import DeferredRows
from calibayes.monitor.labels import EARLY, LabelStore
from calibayes.monitor.same_rows import are_other_rows
from calibayes.storage.hashing import content_hash
from calibayes.vision.images import Pixels, Shape, in_batches

_FIRST_ROWS = 20  # If most of these have a known id and other scores, the ids have started again.
_ONE_ROW_AN_ID = "An id must belong to one row for good, and not start again in each file."


class NoScores(InputError):
    """A file with no scores and no known id. It is retried after the other files."""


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
        self.labels = LabelStore(database, check, self.oddities)
        self.deferred = DeferredRows(database, check, network)
        self._reused = set[str]()  # These outlast the rollback of a file that is rejected.

    def add_batch(self, batch: ProductionBatch, fingerprint: str = "") -> dict[int, str]:
        """Store the batch's rows, and return the reason for each one that is rejected instead.

        `fingerprint` identifies the file, so that an old one cannot undo later corrections.
        """
        are_known = (self._is_known(x) or self._respelled(x, "rows", ()) for x in batch.ids)
        if batch.may_lack_scores and not any(are_known):
            raise NoScores(
                "It has only new ids, and more than their labels, but no scores under the "
                "reference's names. If its labels come early, keep only the ids and the labels."
            )
        self.deferred.drop_completed(batch)
        rejected = self._with_other_scores(batch)
        rejected |= _with_two_labels(batch, rejected)
        rows = [row for row in range(len(batch.ids)) if row not in rejected]
        is_last_kept = len(batch.ids) - 1 not in rejected
        if batch.ending == "doubtful" and is_last_kept:
            self.deferred.add_last_row(batch)
            rows.pop()
        if batch.logits is not None:
            self._add_scores(batch, batch.logits, rows)
        rows = [row for row in rows if batch.labels[row] != NO_LABEL]
        return rejected | self._add_labels(batch, rows, fingerprint)

    def finish(self) -> None:
        """End the check's reading: add the last rows that waited in vain for a complete copy."""
        for batch in self.deferred.take_overdue():
            self.add_batch(batch)
        for name in self._reused:
            self._execute("INSERT OR IGNORE INTO reused_ids VALUES (?)", [name])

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
            self.labels.take_early(name, key)
        if label is not None:
            self.labels.receive(key, label)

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

    def corrected(self) -> StoredRows:
        """Return the rows whose label an earlier check passed on, and this check has changed."""
        first_change = (
            "SELECT id, old, min(number) FROM corrections WHERE received = ?1 GROUP BY id"
        )
        changed = f"SELECT rows.number FROM ({first_change}) CROSS JOIN rows USING (id)"
        where = f"number IN ({changed} WHERE label != old) AND +labelled < ?1"
        where += " AND ifnull(network, ?2) = ?2 AND length(content)"
        return self._found(where, self._check, self._network)

    def has_news(self) -> bool:
        """Return whether the check has got a row, a label or a correction that it can use."""
        query = (
            "SELECT 1 FROM rows WHERE arrived = ?1 UNION ALL SELECT 1 FROM rows WHERE labelled = ?1"
            " AND ifnull(network, ?2) = ?2 AND length(content)"
            " UNION ALL SELECT 1 FROM corrections WHERE received = ?1"
            " UNION ALL SELECT 1 FROM deferred_rows WHERE received = ?1"
        )
        found = self._execute(query, [self._check, self._network]).fetchone()
        return bool(found or self.oddities[EARLY])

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

    def _with_other_scores(self, batch: ProductionBatch) -> dict[int, str]:
        """Return the rows whose id belongs to another row, in the ledger or earlier in the batch.

        The complete copy of a row that was cut short replaces the stored scores instead.
        """
        if (logits := batch.logits) is None:
            return {}
        query = (
            "SELECT content, id IN (SELECT id FROM unterminated_rows) FROM rows"
            " WHERE id = ? AND network = ? AND length(content)"
        )
        known, first = dict[int, Floats](), dict[str, int]()
        for row, name in enumerate(batch.ids):
            if not (stored := self._execute(query, [name, self._network]).fetchone()):
                if first.setdefault(name, row) != row:
                    known[row] = logits[first[name]]
            elif stored[1] and (row == 0 or row - 1 in known):
                content = logits[row].astype("<f8").tobytes()
                self._execute("UPDATE rows SET content = ? WHERE id = ?", [content, name])
                if batch.ending == "whole" or row < len(logits) - 1:
                    self._execute("DELETE FROM unterminated_rows WHERE id = ?", [name])
            else:
                known[row] = np.frombuffer(stored[0], "<f8")
        if not known:
            return {}
        rows = np.array(list(known))
        others = rows[are_other_rows(np.stack(list(known.values())), logits[rows])].tolist()
        reused = known if 2 * len(others) > len(known) else others
        self._reused |= {batch.ids[row] for row in reused}
        reasons = {
            row: f"The id {batch.ids[row]!r} came before, with other scores. {_ONE_ROW_AN_ID}"
            for row in others
        }
        if batch.ids[0] in ("0", "1") and sum(x < _FIRST_ROWS for x in others) > _FIRST_ROWS / 2:
            raise InputError(reasons[others[0]])
        return reasons

    def _add_scores(self, batch: ProductionBatch, logits: Floats, rows: Sequence[int]) -> None:
        has_early_labels, ids = (
            self._execute("SELECT 1 FROM early_labels").fetchone(),
            set(batch.ids),
        )
        for row in rows:
            name = batch.ids[row]
            if not self._insert(name, self._network, logits[row].astype("<f8").tobytes()):
                continue
            if batch.ending == "unterminated" and row == len(logits) - 1:
                self._execute("INSERT OR IGNORE INTO unterminated_rows VALUES (?)", [name])
            if has_early_labels:
                self.labels.take_early(name, name)
                if early := self._respelled(name, "early_labels", ids):
                    self.labels.take_early(early, name)

    def _add_labels(
        self, batch: ProductionBatch, rows: Sequence[int], fingerprint: str
    ) -> dict[int, str]:
        """Store the labels of those rows, and return the reason for each that is rejected."""
        ids, is_alone = set(batch.ids), batch.logits is None
        rejected, changes, has_news, has_repeats = dict[int, str](), [], False, False
        for row in rows:
            name, label = batch.ids[row], int(batch.labels[row])
            if not self._is_known(name):
                name = self._respelled(name, "rows", ids) or name
            try:
                known = self.labels.find(name)
            except InputError as error:
                rejected[row] = str(error)
                continue
            if known.label == label:
                has_repeats = True
            elif is_alone and known.label is not None and self._is_reused(known.key):
                rejected[row] = (
                    f"The id {name!r} has another label, and has come with the scores of two "
                    "different rows. To correct the label, give it together with its row's scores."
                )
            else:
                has_news |= not self.labels.was_replaced(known, label)
                changes.append((name, label))
        # A file that only repeats what the ledger has seen is an old one, whatever its format.
        is_new = is_alone and bool(fingerprint) and self.labels.is_new_file(fingerprint)
        for name, label in changes:
            self.labels.receive(name, label, may_revert=is_new and (has_news or not has_repeats))
        return rejected

    def _is_reused(self, name: str) -> bool:
        query = "SELECT 1 FROM reused_ids WHERE id = ?"
        return name in self._reused or bool(self._execute(query, [name]).fetchone())


def _with_two_labels(batch: ProductionBatch, skipped: Collection[int]) -> dict[int, str]:
    """Return the rows of each id that has different labels in one batch."""
    labels = defaultdict[str, set[int]](set)
    for row in np.flatnonzero(batch.labels != NO_LABEL).tolist():
        if row not in skipped:
            labels[batch.ids[row]].add(batch.labels[row])
    return {
        row: f"The id {name!r} has different labels in this file. Drop the right one alone."
        for row, name in enumerate(batch.ids)
        if len(labels.get(name, ())) > 1 and row not in skipped
    }


def image_id(pixels: Pixels) -> str:
    return f"image {content_hash(pixels, digits=24)}"
