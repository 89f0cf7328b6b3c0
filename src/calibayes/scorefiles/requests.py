"""Scores that come in memory under names, as in a request to a served model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from calibayes.errors import InputError, explaining
from calibayes.predictions import Floats, Reference, short_list, to_logits
from calibayes.scorefiles.agreement import ReferenceColumns, agreeing_options
from calibayes.scorefiles.classes import Classes, positions
from calibayes.scorefiles.columns import describe_columns
from calibayes.scorefiles.faults import ReadFault, format_message, in_file
from calibayes.scorefiles.options import ReadOptions
from calibayes.scorefiles.reader import ScoreFile
from calibayes.scorefiles.source import ScoreSource
from calibayes.scorefiles.tables import Limit, Table, open_table

_REQUEST = Path("The request")


class Reading(BaseModel):
    """How the validation file was read, so that later rows are read alike."""

    options: ReadOptions = ReadOptions()
    columns: ReferenceColumns | None = None

    @classmethod
    def of(cls, source: ScoreSource, classes: list[Any], *folders: Path) -> Self:
        table = open_table(
            source.scores.under(*folders)["validation"][0], Limit(), source.read.encoding
        )
        options = source.read.model_copy(update={"label_column": None} if source.labels else {})
        return cls(options=options, columns=ReferenceColumns.of(table, options, classes, source.by))

    def logits(self, named: Mapping[str, Any], like: Reference) -> Floats:
        """(n, C) logits from columns, whose order means nothing, as in JSON."""
        with explaining("The request is no table", pa.ArrowException, TypeError, ValueError):
            batch = pa.record_batch({name: _as_column(each) for name, each in named.items()})
        options = self.options.model_copy(update={"label_column": None, "id_columns": ()})
        expected = self.columns or ReferenceColumns()
        try:
            with in_file(_REQUEST):
                table = Table(lambda: iter([batch] if len(batch) else []), len(batch))
                options = agreeing_options(table, describe_columns(table), options, like, expected)
            file = ScoreFile(_REQUEST, options, like=like, table=table)
            kind, batches = file.stream()
            scores, raw = zip(*((each.scores, each.raw) for each in batches), strict=True)
        except ReadFault as fault:
            raise InputError(format_message(fault.args, lambda x: x.as_key("read"))) from None
        if len(names := list(raw[0])) > 1 and not _has_an_order(names, options, like):
            raise InputError(
                f"The request: nothing says which of {short_list(names)} is which of the classes "
                f"{short_list(like.classes.tolist())}. Name them so, or send lists in that order."
            )
        return to_logits(np.concatenate(scores), kind)


def _as_column(values: Any) -> pa.Array:
    """A single value is a column of one row."""
    return pa.array(np.atleast_1d(values).tolist() if np.ndim(values) != 1 else values)


def _has_an_order(names: list[str], options: ReadOptions, like: Reference) -> bool:
    """Whether the reference or the names themselves give it."""
    own = Classes.of_columns(names, like.classes.tolist())
    are_classes = (positions(like.classes.tolist(), own.names) >= 0).all()
    return bool(set(names) == set(options.columns) or own.are_numbered or are_classes)
