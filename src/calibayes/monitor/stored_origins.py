"""Storing each row's weight, group and time in the ledger, where a late label finds them."""

from collections.abc import Iterable, Mapping

import numpy as np

from calibayes.data.arrays import Indices
from calibayes.io.batch_columns import BatchColumns, Origin
from calibayes.monitor.ledger import Ledger
from calibayes.monitor.step.origins import NO_GROUP, Origins, group_keys

_COUNTING = "counting"  # The marks of this kind are sentences that say how rows are counted.
_UPSERT = """
INSERT INTO origins VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    weight = ifnull(weight, excluded.weight),
    label_weight = ifnull(excluded.label_weight, label_weight),
    group_key = ifnull(group_key, excluded.group_key),
    time = ifnull(time, excluded.time)
"""


class OriginStore:
    """Access to the stored weights, groups and times of a monitor's rows."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def add(self, origins: Mapping[str, Origin], columns: BatchColumns) -> None:
        """Store the origins of rows by their keys. Only the weight of a label can change later."""
        given = {key: each for key, each in origins.items() if each != Origin()}
        names = list({each.group for each in given.values() if each.group is not None})
        # A file format may drop the leading zeros of a number.
        plain = [x.lstrip("0") or "0" if x.isdigit() else x for x in names]
        keys = dict[str | None, int](zip(names, group_keys(np.array(plain)).tolist(), strict=True))
        rows = (
            (key, x.weight, x.label_weight, keys.get(x.group), x.time) for key, x in given.items()
        )
        self._ledger.database.executemany(_UPSERT, rows)
        self._describe(columns, keys.values())

    def rename(self, old: str, new: str) -> None:
        """Give the row `new` the weight and group that came with its early label under `old`."""
        query = "SELECT weight, label_weight, group_key, time FROM origins WHERE id = ?"
        if old != new and (found := self._ledger.execute(query, [old]).fetchone()):
            self._ledger.execute(_UPSERT, [new, *found])
            self._ledger.execute("DELETE FROM origins WHERE id = ?", [old])

    def has_weight(self, key: str) -> bool:
        """Return whether a row or its label has come with a weight."""
        query = "SELECT ifnull(label_weight, weight) FROM origins WHERE id = ?"
        return self._ledger.value(query, key) is not None

    def of(self, numbers: Indices, are_labelled: bool = True) -> Origins:
        """Return the origins of stored rows. For labelled rows, a label's own weight comes first.

        Groups are left out until they are known to have several rows, because a column such as
        `ticket_id` may be only another id of the rows.
        """
        if not len(numbers) or not self._ledger.value("SELECT 1 FROM origins"):
            return Origins.checked(len(numbers))
        weight = "coalesce(label_weight, weight, 1)" if are_labelled else "ifnull(weight, 1)"
        group = "group_key" if self._ledger.is_marked("groups", "") else "NULL"
        columns = f"{weight}, ifnull({group}, {NO_GROUP}), time"
        query = f"SELECT {columns} FROM rows LEFT JOIN origins USING (id) WHERE number = ?"
        rows = (self._ledger.execute(query, [each]).fetchone() for each in numbers.tolist())
        weights, groups, times = zip(*rows, strict=True)
        return Origins(np.array(weights, float), np.array(groups, np.int64), np.array(times, float))

    def groups_labelled_by(self, check: int) -> Indices:
        """Return the keys of the groups that had a row with a usable label at a monitor check."""
        query = "SELECT DISTINCT group_key FROM origins JOIN rows USING (id)"
        found = self._ledger.execute(f"{query} WHERE group_key NOTNULL AND labelled <= ?", [check])
        return np.array(found.fetchall(), np.int64).ravel()

    def new_notes(self) -> list[str]:
        """Return the sentences on how rows are counted that no earlier check has shown."""
        found = self._ledger.execute("SELECT key FROM marks WHERE kind = ?", [_COUNTING]).fetchall()
        return [sentence for (sentence,) in found if self._ledger.mark("told", sentence)]

    def _describe(self, columns: BatchColumns, groups: Iterable[int]) -> None:
        """Record how a batch's rows are counted, and whether any group has several rows."""
        sentences = []
        if columns.weight:
            sentences.append(f"Rows are weighted by the column {columns.weight!r}.")
        elif columns.needed_weight:
            sentences.append(
                f"Scores without the column {columns.needed_weight!r} are weighted equally, and "
                "their labels must bring the weights."
            )
        if columns.time:
            sentences.append(f"Rows are put in time order by the column {columns.time!r}.")
        grouped = f"Rows with the same {columns.group!r} form a group, and count as one unit."
        second = "SELECT 1 FROM origins WHERE group_key = ? LIMIT 1 OFFSET 1"
        is_new = columns.group and not self._ledger.is_marked(_COUNTING, grouped)
        if is_new and (
            columns.is_group_known or any(self._ledger.value(second, x) for x in groups)
        ):
            self._ledger.mark("groups", "")
            sentences.append(grouped)
        for sentence in sentences:
            self._ledger.mark(_COUNTING, sentence)
