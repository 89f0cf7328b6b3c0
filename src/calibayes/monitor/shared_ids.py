"""Telling rows apart if their only id is that of a group, such as a `patient_id`.

The ledger stores each row under a key. A key is usually the row's id. If several rows share an id,
each key is the id followed by a hash of the row's scores and time, so that a file which is sent
twice is still counted once. Labels are not hashed, so they never decide which rows are kept.
"""

from collections import Counter, defaultdict
from functools import cache
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from calibayes.data.arrays import Floats
from calibayes.data.tasks import Task
from calibayes.io.batches import ProductionBatch
from calibayes.monitor.labels import KnownLabel, Label, encode_labels
from calibayes.monitor.ledger import Ledger
from calibayes.monitor.rounding import are_copies, are_rounded

_SEPARATOR = "\x1f"  # The next character is the space, so the keys of one id form a range.
_MIN_SHARE = 0.05  # A column names groups for good once this share of a file's rows shares an id.
_MIN_DISTINCT = 0.9  # If a smaller share of the scores is distinct, equal scores occur by chance.
_FIRST_IDS = 5
_REMEDY = "Give each row an id of its own in a column called id, or its time in a time column."


class Keys(NamedTuple):
    """The ledger's key for each row of a batch, and the reasons to reject some of the rows."""

    keys: list[str]
    rejected: dict[int, str]


def id_of(key: str) -> str:
    """Return the user's id within the key of a stored row."""
    return key.partition(_SEPARATOR)[0]


class SharedIds:
    """The keys of the rows of batches whose id column may name groups and not rows."""

    def __init__(self, ledger: Ledger, network: str, task: Task) -> None:
        self._ledger, self._network, self._task = ledger, network, task

    def keys(self, batch: ProductionBatch) -> Keys:
        """Return the keys of a batch's rows. An id that no other row has is its own key."""
        if not batch.columns.is_id_shared:
            return Keys(batch.ids, {})
        labels = encode_labels(batch.labels)
        if batch.logits is None:
            keys, rejected = self._of_labels(batch, labels)
        else:
            keys, rejected = self._of_scores(batch, batch.logits, labels), {}
        for row, key in enumerate(keys if self._names_groups(batch) else ()):
            query = "SELECT id, label, arrived, time FROM rows LEFT JOIN origins USING (id)"
            found = self._ledger.execute(f"{query} WHERE id = ?", [key]).fetchone()
            is_timed = found and found[3] is not None and found[3] == batch.origin(row).time
            if found and not is_timed and KnownLabel(*found[:3]).is_contradicted_by(labels[row]):
                rejected[row] = (
                    f"The {batch.columns.id} {batch.ids[row]!r} came before with another label, "
                    f"and this may be a correction or a new row of that group. {_REMEDY}"
                )
        return Keys(keys, rejected)

    def _names_groups(self, batch: ProductionBatch) -> bool:
        """Return whether the id column is known to name groups, and does not only repeat rarely."""
        columns = batch.columns
        is_named = columns.is_group_known and columns.group == columns.id
        return is_named or self._ledger.is_marked("shared id", columns.id)

    def _of_scores(
        self, batch: ProductionBatch, logits: Floats, labels: list[Label | None]
    ) -> list[str]:
        ids, times = batch.ids, [batch.origin(row).time for row in range(len(logits))]
        narrow = (logits + 0.0).astype("<f4")  # File formats differ in their precision.
        contents = [
            x.tobytes() + repr(time).encode() for x, time in zip(narrow, times, strict=True)
        ]
        is_stored = self._are_stored_under_their_id(batch, logits)
        scores, versions = defaultdict[str, set[Any]](set), defaultdict[str, set[Any]](set)
        for name, content, label in zip(ids, contents, labels, strict=True):
            scores[name].add(content)
            versions[name].add((content, label))
        returning = {ids[row] for row, is_same in is_stored.items() if not is_same}
        if sum(len(versions[x]) > 1 or x in returning for x in ids) >= _MIN_SHARE * len(ids):
            self._ledger.mark("shared id", batch.columns.id)
        shared = set(ids)
        if not self._names_groups(batch):
            shared = {x for x in shared if len(scores[x]) > 1 or x in returning or self._others(x)}
        if not shared:
            return ids

        is_coarse = times[0] is None and (
            len(set(contents)) < _MIN_DISTINCT * len(ids) or are_rounded(self._task, logits, 1e-4)
        )
        keys, taken = list[str](), set[str]()
        for row, (name, suffix) in enumerate(
            zip(ids, _hashes(ids, contents, is_coarse), strict=True)
        ):
            is_own = name not in shared or (is_stored.get(row) and name not in taken)
            taken |= {name} if is_own else set()
            key = name if is_own else f"{name}{_SEPARATOR}{suffix}"
            keys.append(self._truncated(keys[-1], name) or key if keys else key)
        return keys

    def _are_stored_under_their_id(self, batch: ProductionBatch, logits: Floats) -> dict[int, bool]:
        """Return for each row whose id is a stored key whether the stored row is the same row."""
        query = "SELECT content, network, time FROM rows LEFT JOIN origins USING (id) WHERE id = ?"
        found, known, names_groups = dict[int, bool](), {}, self._names_groups(batch)
        for row, name in enumerate(batch.ids):
            if stored := self._ledger.execute(query, [name]).fetchone():
                content, network, time = stored
                is_same_time = len({time, batch.origin(row).time} - {None}) < 2
                found[row] = is_same_time and not names_groups  # Its scores may be unknown.
                if content and network == self._network and is_same_time:
                    known[row] = np.frombuffer(content, "<f8")
        if known:
            are_same = are_copies(self._task, np.stack(list(known.values())), logits[list(known)])
            found |= dict(zip(known, are_same.tolist(), strict=True))
        return found

    def _truncated(self, previous: str, name: str) -> str | None:
        """Return the key of a possibly truncated row with this id that followed `previous`."""
        following = "SELECT id FROM rows WHERE number = (SELECT number + 1 FROM rows WHERE id = ?)"
        key: str | None = self._ledger.value(following, previous)
        is_found = key and id_of(key) == name and self._ledger.is_marked("unterminated row", key)
        return key if is_found else None

    def _others(self, name: str) -> bool:
        """Return whether rows are stored under keys that were derived from this id."""
        query = "SELECT 1 FROM rows WHERE id > ? AND id < ?"
        return bool(self._ledger.value(query, name + _SEPARATOR, f"{name} "))

    def _of_labels(self, batch: ProductionBatch, labels: list[Label | None]) -> Keys:
        """Find the one row that each label is for, by its id, or by its id and its time."""

        @cache
        def rows_of(name: str) -> list[Any]:
            query = "SELECT id, time FROM rows LEFT JOIN origins USING (id)"
            where = "id = ?1 OR (id > ?1 || ?2 AND id < ?1 || ' ')"
            return self._ledger.execute(f"{query} WHERE {where}", [name, _SEPARATOR]).fetchall()

        keys, rejected = [], {}
        for row, (name, label) in enumerate(zip(batch.ids, labels, strict=True)):
            found, time = rows_of(name), batch.origin(row).time
            found = [each for each in found if time is not None and each[1] == time] or found
            keys.append(found[0][0] if found else name)
            if len(found) > 1 and label is not None:
                rejected[row] = (
                    f"The {batch.columns.id} {name!r} has {len(found):,} rows, so it is unknown "
                    f"which row this label is for. Send the label with its row's scores. {_REMEDY}"
                )
        return Keys(keys, rejected)


def _hashes(ids: list[str], contents: list[bytes], is_coarse: bool) -> list[str]:
    """Return a text for each row that differs from those of the other rows with its id.

    Different rows of a group often have equal coarse scores. The hash of such a row therefore
    covers all rows before it, so that it recurs only in a copy of the file or in a longer version.
    """
    first, seen, found = list(dict.fromkeys(ids))[:_FIRST_IDS], Counter[tuple[str, bytes]](), []
    digest = repr(first).encode()
    for name, content in zip(ids, contents, strict=True):
        seen[name, content] += 1
        context = digest + name.encode() if is_coarse else b"%d" % seen[name, content]
        digest = blake2b(context + content, digest_size=8).digest()
        found.append(digest.hex())
    return found
