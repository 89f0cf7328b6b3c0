"""Labels as they are written, beside the scores or in a file of their own."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes._errors import InputError
from calibayes.files import cells, names
from calibayes.files.columns import resolve
from calibayes.files.places import naming, placing
from calibayes.files.tables import Limit, Table, open_table
from calibayes.predictions import Indices, brief


@dataclass(frozen=True)
class Labels:
    table: Table
    columns: Sequence[str]  # one, or several that are one-hot together
    path: Path | None = None  # if it is not the scores' file

    @classmethod
    def in_file(cls, path: Path, column: str | None, limit: Limit) -> Self:
        with naming(path):
            table = open_table(path, limit)
            columns = table.head.schema.names
            usual = [n for n in columns if names.key(n) in names.LABELS | names.MAYBE_LABELS]
            found = usual or [name for name in columns if not names.is_id(name)]
            found = [resolve(column, columns, "--label-column")] if column else found
            if len(found) != 1:
                raise InputError(f"Say with --label-column which of {brief(found)} has the labels.")
        return cls(table, found, path)

    def of_batch(self, batch: pa.RecordBatch, start: int) -> NDArray[Any]:
        with self.placing(start):
            if len(self.columns) == 1:
                return cells.labels(batch[self.columns[0]])
            hot = cells.hot_columns(np.hstack([cells.flags(batch[name]) for name in self.columns]))
        return np.array(names.without_affixes(self.columns), dtype=object).take(hot)

    def read(self) -> NDArray[Any]:
        return np.concatenate([self.of_batch(rows, start) for start, rows in self.table.numbered()])

    def placing(self, start: int = 0) -> AbstractContextManager[None]:
        return placing(self.table, start, self.columns[:1], self.path)

    def rows_for(self, scores: Table, ids: Sequence[str]) -> Indices | None:
        """Each scored row's place among the labels, if both files have a column of ids."""
        own = {names.key(name): name for name in self.table.head.schema.names}
        shared = [name for name in scores.head.schema.names if names.key(name) in own]
        shared = [name for name in shared if name in ids or names.is_id(name)]
        # An index that pandas wrote may count either file's rows afresh.
        shared = [name for name in shared if not names.is_index(name)]
        if not shared or not (scores.named and self.table.named):
            return None
        wanted = list(map(str, Labels(scores, shared[:1]).read()))
        given = list(map(str, Labels(self.table, [own[names.key(shared[0])]], self.path).read()))
        if wanted == given:
            return None
        place = {each: row for row, each in enumerate(given)}
        if len(place) < len(given):
            raise InputError(f"{self.path} has other rows, and its {shared[0]!r} has repeats.")
        if missing := [each for each in wanted if each not in place]:
            raise InputError(f"{self.path} has no label for the {shared[0]} {missing[0]!r}.")
        return np.array([place[each] for each in wanted])
