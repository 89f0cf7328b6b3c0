"""`to_sql`: a model as a query that was verified against the model on synthetic rows."""

import math
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from calibayes.errors import DivergedError, InputError, quote, suggest
from calibayes.model.exporting import MAX_TIED_SHARE, trial_rows
from calibayes.model.model import Model
from calibayes.model.sql import Dialect
from calibayes.model.sql.arrays import UntraceableError
from calibayes.model.sql.columns import returned_columns, score_columns
from calibayes.model.sql.nodes import Node
from calibayes.model.sql.outputs import ScoreColumns, output_columns
from calibayes.model.sql.query import write_query
from calibayes.model.sql.rendering import Renderer

_TOLERANCE = 1e-7


class Query(NamedTuple):
    """An exported query, with the columns that it reads and adds."""

    text: str
    difference: float  # The largest difference between the query's and the model's probabilities.
    scores: ScoreColumns
    outputs: list[str]


def to_sql(
    model: Model,
    dialect: Dialect,
    table: str,
    columns: Sequence[str] = (),
    keep: Sequence[str] = (),
    scale: str | None = None,
) -> Query:
    """Export the model to SQL, or raise DivergedError if SQLite gives other answers."""
    dialect = "postgres" if str(dialect) == "postgresql" else dialect
    if dialect not in get_args(Dialect):
        hint = suggest(dialect, get_args(Dialect))
        raise InputError(f"There is no dialect {quote(dialect)}. {hint}")
    model.require_classes("An export to SQL")
    if model.task.is_exclusive and len(model.classes) > 2:
        raise InputError(
            "Only a two-class or multi-label model can be exported to SQL, and this model has "
            f"{len(model.classes):,} classes. Export it to ONNX."
        )
    scores = score_columns(model.input, columns, scale)
    if shared := [name for name in model.feature_columns if name in scores.names]:
        raise InputError(
            f"The column {quote(shared[0])} is a feature, so it cannot hold the scores. Name the "
            "score columns with --columns or columns=."
        )
    try:
        outputs = output_columns(model, scores)
    except UntraceableError:
        raise InputError(
            "This calibrator is a neural network, or needs another operation that SQL lacks. "
            "Export it to ONNX, or fit the default method, anchored, with this release."
        ) from None
    read = [*filter(None, scores.names), *model.feature_columns]
    returned = returned_columns(model.input, read, keep, outputs, dialect)
    text = write_query(outputs, dialect, table, *returned)
    return Query(text, _verify(model, scores, outputs), scores, list(outputs))


def _verify(model: Model, columns: ScoreColumns, outputs: Mapping[str, Node]) -> float:
    """Run the expressions in SQLite, and return the largest error of a probability."""
    scores, features = trial_rows(model)
    unit, names = 100 if columns.are_percentages else 1, [x for x in columns.names if x]
    raw = unit * scores[:, -len(names) :]
    given, scores = dict(zip(names, raw.T, strict=True)), raw / unit
    if None in columns.names:
        scores = model.task.widened(scores, model.input.kind)[:, :: -1 if columns.names[0] else 1]
    logits = model.input.combined(model.task.logits(scores, model.input.kind), features)
    probs, added = model.predict_for_table(logits)
    stated = model.task.probability_columns(probs, model.classes)
    expected = stated | model.task.predictions(probs, model.classes) | added
    expected |= model.decision_columns(probs, logits, model.segments(features))

    found = _run_in_sqlite(outputs, features | given)
    difference = float(np.max([np.abs(np.array(found[x], float) - stated[x]) for x in stated]))
    if not difference <= _TOLERANCE:
        raise DivergedError(
            f"The query's probabilities differ from the calibrator's by {difference:.2g}, and the "
            f"limit is {_TOLERANCE:g}. Nothing was written."
        )
    for name, values in expected.items():
        if name not in found or np.mean(~_agree(found[name], values)) > MAX_TIED_SHARE:
            raise DivergedError(
                f"The query's column {quote(name)} differs from the model's. Nothing was written."
            )
    return difference


def _agree(found: Sequence[Any], expected: NDArray[Any]) -> NDArray[np.bool_]:
    if expected.dtype.kind == "f":
        return np.asarray(np.isclose(np.array(found, float), expected, _TOLERANCE, _TOLERANCE))
    return np.array([x in (y, str(y)) for x, y in zip(found, expected.tolist(), strict=True)])


def _run_in_sqlite(
    outputs: Mapping[str, Node], columns: Mapping[str, NDArray[Any]]
) -> dict[str, Sequence[Any]]:
    query, sql = write_query(outputs, "sqlite", "trial", {}, False), Renderer("sqlite", {})
    names = ", ".join(sql.text(sql.identifier(each)) for each in columns)
    rows = zip(*(each.tolist() for each in columns.values()), strict=True)
    with closing(sqlite3.connect(":memory:")) as database:
        for name, function in (("exp", math.exp), ("ln", math.log)):  # Some builds lack these.
            database.create_function(name, 1, function, deterministic=True)
        try:
            database.execute(f"CREATE TABLE trial ({names})")
            database.executemany(
                f"INSERT INTO trial VALUES ({', '.join('?' * len(columns))})", rows
            )
            return dict(zip(outputs, zip(*database.execute(query), strict=True), strict=True))
        except sqlite3.Error as error:
            raise DivergedError(
                f"SQLite {sqlite3.sqlite_version} could not verify the query: {error}. Nothing was "
                "written."
            ) from None
