"""Reading the valid rows of a production batch, and keeping the invalid ones with their errors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from calibayes.data.rows import Reference
from calibayes.errors import InputError
from calibayes.io import bad_rows, cells, names
from calibayes.io.batches import LIMIT, BatchFile, Ending, ProductionBatch
from calibayes.io.faults import NoRows, ReadFault, in_file
from calibayes.io.ignored_rows import without_ignored_rows
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.survey import Survey
from calibayes.io.tables import Table, open_table
from calibayes.io.tables.odd_lines import lacks_final_newline, open_without_odd_lines

MIN_WHOLE_SCORE = 8  # A score that is truncated after this many characters is nearly exact.


class RejectedRow(NamedTuple):
    """An invalid row of a batch, with the reason why it cannot be used."""

    cells: dict[str, object]  # by column; a line that cannot be parsed has only "unparsed_line"
    reason: str


class _Rows:
    """A file's rows in memory, from which the invalid ones are moved to `rejected`."""

    def __init__(self, path: Path, options: ReadOptions, like: Reference) -> None:
        table, odd = open_without_odd_lines(path, LIMIT, options.encoding)
        self._source = without_ignored_rows(table, options, like)
        LIMIT.check(self._source.rows * len(self._source.names))
        self.data = _all_rows(self._source)
        self._positions = np.arange(len(self.data))
        self.rejected = [RejectedRow({"unparsed_line": line}, reason) for line, reason in odd]

    def table(self) -> Table:
        """Return the rows not yet rejected, as a table whose errors give original line numbers."""
        data, positions, size = self.data, self._positions, len(self._source.head)

        def place(row: int) -> str:
            return self._source.place(int(positions[row]))

        parts = [data[start : start + size] for start in range(0, len(data), size)]
        return replace(self._source, batches=parts.__iter__, rows=len(data), place=place, notes=[])

    def reject(self, faults: Mapping[int, str]) -> None:
        """Move the given rows to `rejected`. Raise if most of the file is then rejected."""
        if not (rows := sorted(faults)):
            return
        taken = self.data.take(rows)
        for row, *values in zip(rows, *map(cells.in_python, taken.columns), strict=True):
            named = dict(zip(taken.schema.names, values, strict=True))
            self.rejected.append(RejectedRow(named, faults[row]))
        kept = np.setdiff1d(np.arange(len(self.data)), rows)
        self.data, self._positions = self.data.take(kept), self._positions[kept]
        self.require_majority()

    def require_majority(self) -> None:
        """Raise the first rejected row's error if more rows are rejected than remain."""
        if (bad := len(self.rejected)) > len(self.data):
            total = bad + len(self.data)
            share = f" The file is rejected: {bad:,} of its {total:,} rows are invalid."
            raise ReadFault(self.rejected[0].reason + (share if total > 1 else ""))


class UsableRows:
    """A file's valid rows as a `batch`, and its `rejected` rows. Most rows must be valid."""

    def __init__(
        self,
        path: Path,
        options: ReadOptions,
        like: Reference,
        expected: Plan | None,
        by: Sequence[str] = (),
    ) -> None:
        self._by = by
        self._path, self._options, self._like, self._expected = path, options, like, expected
        self.rejected: list[RejectedRow] = []
        try:  # Most files have no invalid row, so they are first read without a copy in memory.
            file = BatchFile(path, options, like, expected, by=by)
            self.batch = file.read()
        except InputError:
            if _is_empty_export(path, options):
                flags = np.zeros(0 if like.task.is_forecast else (0, len(like.classes)))
                labels = np.zeros(0, np.int64) if like.task.is_exclusive else flags
                self.batch = ProductionBatch([], None, labels)
                return
            file = self._without_bad_rows()
            self.batch = file.read()
        if lacks_final_newline(path, options.encoding):
            self.batch = self._with_ending(file)

    def reject(self, reasons: Mapping[int, str]) -> None:
        """Add rows of the `batch` to the rejected ones. Raise if most rows are then rejected."""
        if reasons:
            self._rows.reject(reasons)

    @cached_property
    def _rows(self) -> _Rows:
        rows = _Rows(self._path, self._options, self._like)
        self.rejected = rows.rejected
        return rows

    def _open(self) -> BatchFile:
        table = self._rows.table()
        return BatchFile(self._path, self._options, self._like, self._expected, table, self._by)

    def _without_bad_rows(self) -> BatchFile:
        with in_file(self._path):
            self._rows.require_majority()
            self._reject_bad_lists()
        file = self._open()
        for search in bad_rows.SEARCHES:
            with in_file(self._path):
                faults = search(file, _all_rows(file.table))
                self._rows.reject(faults)
            file = self._open() if faults else file
        return file

    def _reject_bad_lists(self) -> None:
        """Reject the rows that do not list the classes as the other rows of the file do."""
        for _ in range(bad_rows.MAX_KINDS_OF_FAULT):
            try:
                list(Survey.of(self._rows.table(), self._options, self._like).table.batches())
                return
            except ReadFault as fault:
                if fault.row is None:
                    raise
                self._rows.reject({fault.row: str(fault)})

    def _with_ending(self, file: BatchFile) -> ProductionBatch:
        """Return a batch whose `ending` says whether the file's last cell looks truncated."""
        name, batch = file.table.names[-1], self.batch
        column = pa.chunked_array([each[name] for each in file.table.batches()]).combine_chunks()
        *others, last = cells.text(column).fill_null("").to_pylist()
        lengths = np.array([len(each) for each in others])
        ending: Ending = "whole"
        is_outcome = file.task.is_forecast and name == file.label_column
        features = [each.name for each in file.survey.features.values() if file.scores]
        if name in (file.id_column, *file.columns.names, *features) and others:
            ending = "doubtful" if len(last) < max(np.median(lengths), lengths[-1]) else ending
            if name in (file.columns.weight, *features) and any(
                x != last and x.startswith(last) for x in others
            ):
                ending = "doubtful"
        elif name == file.label_column and last and not is_outcome:
            spellings = {*others, *map(str, self._like.classes.tolist())}
            spellings |= set(map(str, range(len(self._like.classes))))
            longer = (x for x in spellings if x.startswith(last))
            is_prefix = any(cells.label_key(x) != cells.label_key(last) for x in longer)
            ending = "doubtful" if is_prefix else ending
        elif is_outcome or (file.scores and name in file.scores.plan.scores):
            if others and last.endswith(".") and not any(each.endswith(".") for each in others):
                reason = f"The file ends within a number, {last!r}, so it was cut short."
                self.reject({len(others): reason})
                logits = None if batch.logits is None else batch.logits[:-1]
                ids, labels, origins = batch.ids[:-1], batch.labels[:-1], batch.origins[:-1]
                batch = batch._replace(features=batch.features[:-1])
                return batch._replace(ids=ids, logits=logits, labels=labels, origins=origins)
            is_short = bool(others) and np.mean(lengths <= len(last)) < 0.05
            ending = "doubtful" if is_short and len(last) < MIN_WHOLE_SCORE else "unterminated"
        return batch._replace(ending=ending)


def _is_empty_export(path: Path, options: ReadOptions) -> bool:
    """Return whether the file is a complete export that has no rows, as on a day without data."""
    try:
        open_table(path, LIMIT, options.encoding)
    except NoRows as error:
        # A single row without a header must not be taken for a header.
        has_ids = any(names.is_id(each) or each in options.id_columns for each in error.header)
        return (has_ids or not error.header) and not lacks_final_newline(path, options.encoding)
    except InputError:
        return False
    return False


def _all_rows(table: Table) -> pa.RecordBatch:
    return table.read(table.names).combine_chunks().to_batches()[0]
