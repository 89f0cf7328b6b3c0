"""Storing each row of production in the ledger exactly once, with its label when that arrives.

The content of a stored row is either float64 logits, together with the hash of the network that
produced them, or the pixels of an image. Logits are stored raw, beside the row's features.
Pruning empties the content but keeps the id, so that a repeated row is still recognised.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.tasks import CLASSES, Task
from calibayes.errors import InputError
from calibayes.io.batch_columns import BatchColumns
from calibayes.io.batches import ProductionBatch
from calibayes.io.faults import GROUP_COLUMN
from calibayes.io.ids import other_spellings
from calibayes.io.names import key as column_key
from calibayes.monitor.deferred import DeferredRows
from calibayes.monitor.grading import UNGRADED, with_grades
from calibayes.monitor.labels import EARLY, Label, LabelStore, decode_labels, encode_labels
from calibayes.monitor.ledger import Ledger
from calibayes.monitor.rounding import are_different_rows
from calibayes.monitor.shared_ids import SharedIds, id_of
from calibayes.monitor.stored_features import FeatureStore
from calibayes.monitor.stored_origins import OriginStore
from calibayes.storage.hashing import content_hash

_FIRST_ROWS = 20  # If most of a file's first rows reuse known ids, its numbering has restarted.
# This SQL condition selects the rows that are not pruned and that the current network can score.
_IS_USABLE = "ifnull(network, ?2) = ?2 AND length(content)"
# Rows are passed on in time order, or else in the order of their files. The files of images are
# often sorted by class, so images are sorted by their hash.
_IN_ORDER = (
    "ORDER BY +arrived, (SELECT time FROM origins WHERE id = rows.id), "
    "iif(network ISNULL, id, number)"
)
_OF_A_GROUP = (
    "label(s) came early under the id of a group, and were not used. Send them again under the "
    "ids of their rows"
)
_UNWEIGHTED = (
    "label(s) came early, and neither they nor their rows have a weight. Send them again with one"
)


class NoScores(InputError):
    """A file has no scores and no known id. It is retried after the other files in the inbox."""


class StoredRows(NamedTuple):
    """Some rows from the monitor's database, without their scores or pixels."""

    numbers: Indices
    arrived: Indices  # The number of the check that read each row.
    labels: NDArray[Any]

    def take(self, rows: NDArray[Any]) -> "StoredRows":
        """Return the rows that a boolean array or an index array selects."""
        return StoredRows(*(column[rows] for column in self))


class RowStore:
    """Access to the stored rows during one monitor check. New logits belong to `network`."""

    def __init__(self, ledger: Ledger, check: int, network: str, task: Task = CLASSES) -> None:
        self._ledger, self._execute, self._value = ledger, ledger.execute, ledger.value
        self._check, self._network, self._task = check, network, task
        self.counts = Counter[str]()  # The keys are phrases about unusual rows, for the notes.
        self.labels = LabelStore(ledger, check, self.counts)
        self.origins, self.features = OriginStore(ledger), FeatureStore(ledger)
        self._shared_ids = SharedIds(ledger, network, task)
        self._deferred = DeferredRows(ledger, check, network)
        self._reused = set[str]()  # These ids must survive the rollback of a rejected file.

    def add_batch(self, batch: ProductionBatch, file_hash: str = "") -> dict[int, str]:
        """Store the rows of a batch, and return the reason for each row that is rejected.

        `file_hash` identifies the batch's file, so that an old file cannot undo later corrections.
        """
        self._refuse_labels_of_groups(batch)
        keys, rejected = self._shared_ids.keys(batch)
        batch = batch._replace(ids=keys)
        are_known = (self._is_known(x) or self._respelled(x, "rows", ()) for x in batch.ids)
        if batch.may_lack_scores and not any(are_known):
            raise NoScores(
                "The file has new ids and several other columns, but no scores under the column "
                "names of the reference file. If it holds early labels, keep only ids and labels."
            )
        batch, ungraded = with_grades(self._ledger, batch, partial(self._key_of, batch))
        if 2 * len(ungraded) > len(batch.ids):  # Their rows may be in a later file of the inbox.
            raise NoScores(UNGRADED)
        rejected |= ungraded
        self._deferred.drop_completed(batch)
        rejected |= self._with_other_scores(batch)
        encoded = enumerate(encode_labels(batch.labels))
        labels = {row: label for row, label in encoded if label is not None and row not in rejected}
        rejected = _with_conflicting_labels(batch.ids, labels) | rejected
        rejected = self._without_weights(batch, labels) | rejected
        rows = [row for row in range(len(batch.ids)) if row not in rejected]
        if batch.ending == "doubtful" and len(batch.ids) - 1 not in rejected:
            self._deferred.add_last_row(batch)
            rows.pop()
        if batch.logits is not None:
            self._add_scores(batch, batch.logits, rows)
        kept = {row: labels[row] for row in rows if row in labels}
        return rejected | self._add_labels(batch, kept, file_hash)

    def add_image(self, pixels: NDArray[np.uint8], names: Sequence[str], label: int | None) -> None:
        """Store an image under a hash of its pixels. Label files may use any of its `names`."""
        self._insert(key := image_id(pixels), None, pixels.tobytes())
        taken = self._execute("SELECT id FROM names WHERE name = ?", names[:1]).fetchone()
        if label is None and taken and taken[0] != key:
            self.counts["image(s) reuse an earlier image's name, so labels cannot use it"] += 1
        for name in names:  # A name that two different images share refers to neither of them.
            upsert = "INSERT INTO names VALUES (?1, ?2) ON CONFLICT DO UPDATE SET id = NULL"
            self._execute(f"{upsert} WHERE id != ?2", [name, key])
            self._attach_early(name, key, BatchColumns())
        if label is not None:
            self.labels.receive(key, label)

    def finish(self) -> None:
        """Finish reading the inbox, and store possibly truncated rows that got no full copy."""
        for batch in self._deferred.take_overdue():
            self.add_batch(batch)
        for name in self._reused:
            self._ledger.mark("reused id", name)

    def has_new_input(self) -> bool:
        """Return whether this monitor check has read a new row, label or label correction."""
        query = (
            f"SELECT 1 FROM rows WHERE labelled = ?1 AND {_IS_USABLE}"
            " UNION ALL SELECT 1 FROM rows WHERE arrived = ?1"
            " UNION ALL SELECT 1 FROM corrections WHERE received = ?1"
            " UNION ALL SELECT 1 FROM deferred_rows WHERE received = ?1"
        )
        return bool(self._value(query, self._check, self._network) or self.counts[EARLY])

    def notes(self) -> list[str]:
        """Return sentences that count the rows and labels which this monitor check cannot use."""
        labelled = "SELECT count(*) FROM rows WHERE labelled = ?1 AND"
        counts = self.counts | Counter({
            "label(s) are for rows that were pruned, and were not used":
                self._value(f"{labelled} NOT length(content)", self._check),
            "label(s) are for an earlier model's scores, and were not used":
                self._value(f"{labelled} length(content) AND network != ?2", *self._scope),
            "row(s) at the end of a file may be truncated, and wait one check for a complete copy":
                self._value("SELECT count(*) FROM deferred_rows"),
        })  # fmt: skip
        return [f"{count:,} {phrase}." for phrase, count in counts.items()]

    def new(self) -> Indices:
        """Return the numbers of the rows whose scores or images this monitor check has read."""
        query = f"SELECT number FROM rows WHERE arrived = ? {_IN_ORDER}"
        return np.array(self._execute(query, [self._check]).fetchall(), np.int64).ravel()

    def newly_labelled(self) -> StoredRows:
        """Return the rows whose labels this monitor check newly passes to its tests."""
        return self._select(f"labelled = ?1 AND {_IS_USABLE}", *self._scope)

    def corrected(self) -> StoredRows:
        """Return the rows whose label was already in use and this monitor check has corrected."""
        first = "SELECT id, old, min(number) FROM corrections WHERE received = ?1 GROUP BY id"
        changed = f"SELECT rows.number FROM ({first}) CROSS JOIN rows USING (id) WHERE label != old"
        where = f"number IN ({changed}) AND +labelled < ?1 AND {_IS_USABLE}"
        return self._select(where, *self._scope)

    def labelled_since(self, check: int, images: bool = False) -> StoredRows:
        """Return the labelled images or score rows that arrived since the given monitor check."""
        where = "network IS ?2 AND arrived >= ?3 AND +labelled <= ?1 AND length(content)"
        return self._select(where, self._check, None if images else self._network, check)

    def all_labels(self) -> Iterable[tuple[int, str, Label]]:
        """Return the number, key and label of every labelled row of scores, even a pruned one."""
        query = "SELECT number, id, label FROM rows WHERE network IS NOT NULL AND labelled <= ?"
        return self._execute(query, [self._check])

    def are_images(self, numbers: Indices) -> NDArray[np.bool_]:
        """Return for each of these rows whether it is an image rather than a row of scores."""
        query = "SELECT network IS NULL FROM rows WHERE number = ?"
        return np.array([self._value(query, each) for each in numbers.tolist()], bool)

    def contents(self, numbers: Indices, dtype: str = "<f8") -> NDArray[Any]:
        """Return the logits of these rows, or with the dtype "u1" their flattened pixels."""
        query = "SELECT content FROM rows WHERE number = ?"
        return np.stack([np.frombuffer(self._value(query, x), dtype) for x in numbers.tolist()])

    @property
    def _scope(self) -> tuple[int, str]:
        return self._check, self._network

    def _select(self, where: str, *values: object) -> StoredRows:
        query = f"SELECT number, arrived, label FROM rows WHERE {where} {_IN_ORDER}"
        rows = self._execute(query, values).fetchall()
        numbers, arrived = np.array([row[:2] for row in rows], np.int64).reshape(-1, 2).T
        return StoredRows(numbers, arrived, decode_labels([row[2] for row in rows]))

    def _is_known(self, name: str) -> bool:
        query = "SELECT 1 FROM rows WHERE id = ?1 UNION ALL SELECT 1 FROM names WHERE name = ?1"
        return bool(self._value(query, name))

    def _respelled(self, name: str, table: str, taken: Collection[str]) -> str | None:
        """Return the one stored id that equals `name` but for leading zeros, unless `taken`."""
        if not (spellings := other_spellings(name)):
            return None
        query = f"SELECT id FROM {table} WHERE id IN ({', '.join('?' * len(spellings))})"
        found = [each for (each,) in self._execute(query, spellings)]
        return found[0] if len(found) == 1 and found[0] not in taken else None

    def _insert(
        self, key: str, network: str | None, content: bytes, features: str | None = None
    ) -> bool:
        insert = "INSERT OR IGNORE INTO rows (id, arrived, network, content, features)"
        values = key, self._check, network, content, features
        is_new = bool(self._execute(f"{insert} VALUES (?, ?, ?, ?, ?)", values).rowcount)
        self.counts["row(s) had come before, and are counted only once"] += not is_new
        return is_new

    def _with_other_scores(self, batch: ProductionBatch) -> dict[int, str]:
        """Return a rejection reason for each row whose id was already seen with other scores.

        The complete copy of a truncated row is not such a row: it replaces the stored scores.
        """
        if (logits := batch.logits) is None:
            return {}
        unterminated = "marks WHERE kind = 'unterminated row' AND key = ?1"
        query = f"SELECT content, EXISTS (SELECT 1 FROM {unterminated}) FROM rows WHERE id = ?1"
        query, known, first = f"{query} AND {_IS_USABLE}", dict[int, Floats](), dict[str, int]()
        for row, name in enumerate(batch.ids):
            if not (stored := self._execute(query, [name, self._network]).fetchone()):
                if first.setdefault(name, row) != row:
                    known[row] = logits[first[name]]
            elif stored[1] and (row == 0 or row - 1 in known):
                content = logits[row].astype("<f8").tobytes()
                self._execute("UPDATE rows SET content = ? WHERE id = ?", [content, name])
                if batch.ending == "whole" or row < len(logits) - 1:
                    self._execute(f"DELETE FROM {unterminated}", [name])
            else:
                known[row] = np.frombuffer(stored[0], "<f8")
        if not known:
            return {}
        rows, before = np.array(list(known)), np.stack(list(known.values()))
        others = rows[are_different_rows(self._task, before, logits[rows])].tolist()
        self._reused |= {batch.ids[x] for x in (known if 2 * len(others) > len(known) else others)}
        rule = (
            "An id must identify the same row forever, and ids must not start again in each file. "
            f"If the column names groups of rows, such as patients, say so with {GROUP_COLUMN}."
        )
        reasons = {
            x: f"The id {batch.ids[x]!r} came before, with other scores. {rule}" for x in others
        }
        if batch.ids[0] in ("0", "1") and sum(x < _FIRST_ROWS for x in others) > _FIRST_ROWS / 2:
            raise InputError(reasons[others[0]])
        return reasons

    def _refuse_labels_of_groups(self, batch: ProductionBatch) -> None:
        """Keep labels that are keyed by a group's id from being joined to the ids of rows."""
        own, group = column_key(batch.columns.id), column_key(batch.columns.group or "")
        if batch.logits is None and self._ledger.is_marked("beside the id", own):
            raise InputError(
                f"The labels are keyed by {batch.columns.id!r}, but the rows have ids of their own "
                "in another column, and a group can have several rows. Add the ids of the rows."
            )
        if batch.logits is not None and group == own:
            self._execute("DELETE FROM marks WHERE kind = 'beside the id' AND key = ?", [own])
        elif batch.logits is not None and group and self._ledger.mark("beside the id", group):
            self.counts[_OF_A_GROUP] += self.labels.drop_early(group)

    def _without_weights(self, batch: ProductionBatch, labelled: Iterable[int]) -> dict[int, str]:
        """Return a reason to reject each row or label that needs a weight and has none."""
        if not (column := batch.columns.weight or batch.columns.needed_weight):
            return {}
        if any(each.weight is not None for each in batch.origins):
            blank = (row for row, each in enumerate(batch.origins) if each.weight is None)
            return dict.fromkeys(blank, f"The row has no weight in the column {column!r}.")
        reason = f"A label needs a weight, in a column {column!r} beside it or beside the scores."
        keys = {x: self._key_of(batch, x) for x in labelled if not batch.origin(x).has_weight}
        return {
            row: reason for row, key in keys.items() if key and not self.origins.has_weight(key)
        }

    def _key_of(self, batch: ProductionBatch, row: int) -> str | None:
        """Return the key of a batch's row, or None for a label whose row has not arrived."""
        if batch.logits is not None or self._is_known(name := batch.ids[row]):
            image = self._value("SELECT id FROM names WHERE name = ?", batch.ids[row])
            return str(image or batch.ids[row])
        return self._respelled(name, "rows", ())

    def _add_scores(self, batch: ProductionBatch, logits: Floats, rows: Sequence[int]) -> None:
        has_early_labels = self._value("SELECT 1 FROM early_labels")
        sizes = Counter(map(id_of, batch.ids))
        self.origins.add({batch.ids[row]: batch.origin(row) for row in rows[::-1]}, batch.columns)
        for row in rows:
            key, features = batch.ids[row], batch.features[row] if batch.features else None
            if not self._insert(key, self._network, logits[row].astype("<f8").tobytes(), features):
                continue
            if batch.ending == "unterminated" and row == len(logits) - 1:
                self._ledger.mark("unterminated row", key)
            if not has_early_labels:
                continue
            name = id_of(key)
            for early in filter(None, [name, self._respelled(name, "early_labels", sizes)]):
                if key != name and sizes[name] > 1:
                    self.counts[_OF_A_GROUP] += self.labels.take_early(early) is not None
                else:
                    self._attach_early(early, key, batch.columns)

    def _attach_early(self, name: str, key: str, columns: BatchColumns) -> None:
        """Give the new row `key` any label that arrived before the row did, under `name`."""
        if (label := self.labels.take_early(name)) is not None:
            self.origins.rename(name, key)
            if columns.needed_weight and not self.origins.has_weight(key):
                self.counts[_UNWEIGHTED] += 1
            else:
                self.labels.receive(key, label)

    def _add_labels(
        self, batch: ProductionBatch, labels: Mapping[int, Label], file_hash: str
    ) -> dict[int, str]:
        """Store labels, given by row number, and return the reason for each rejected label."""
        ids, lacks_scores = set(batch.ids), batch.logits is None
        rejected, changes, has_new, has_repeats = dict[int, str](), [], False, False
        origins = {}
        for row, label in labels.items():
            if not self._is_known(name := batch.ids[row]):
                name = self._respelled(name, "rows", ids) or name
            try:
                known = self.labels.find(name)
            except InputError as error:
                rejected[row] = str(error)
                continue
            if known.updated_with(label) == known.label:
                has_repeats = True
            elif lacks_scores and known.label is not None and self._is_reused(known.key):
                rejected[row] = (
                    f"The id {name!r} has another label, and has come with the scores of two "
                    "different rows. To correct the label, give it together with its row's scores."
                )
            else:
                has_new |= not self.labels.undoes_correction(known, label)
                changes.append((name, label))
            if lacks_scores and row not in rejected:  # A label's time need not be its row's time.
                origins[known.key] = batch.origin(row)._replace(time=None)
        self.origins.add(origins, batch.columns._replace(time=None, needed_weight=None))
        # A file that only repeats labels which the ledger has seen is old, even in a new format.
        is_new = lacks_scores and bool(file_hash) and self._ledger.mark("label file", file_hash)
        may_undo, column = is_new and (has_new or not has_repeats), column_key(batch.columns.id)
        for name, label in changes:
            self.labels.receive(name, label, may_undo, column)
        return rejected

    def _is_reused(self, name: str) -> bool:
        return name in self._reused or self._ledger.is_marked("reused id", name)


def image_id(pixels: NDArray[np.uint8]) -> str:
    """Return the id under which the ledger stores an image, which is a hash of its pixels."""
    return f"image {content_hash(pixels, digits=24)}"


def _with_conflicting_labels(ids: Sequence[str], labels: Mapping[int, Label]) -> dict[int, str]:
    """Return a reason to reject each row whose id has different labels within one batch."""
    by_id = defaultdict[str, set[Label]](set)
    for row, label in labels.items():
        by_id[ids[row]].add(label)
    reason = "The id {!r} has different labels in this file. Send only the correct label again."
    clashes = ((row, key) for row, key in enumerate(ids) if len(by_id.get(key, ())) > 1)
    return {row: reason.format(id_of(key)) for row, key in clashes}
