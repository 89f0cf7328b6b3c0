"""Reading named score columns that are already in memory, as in a request to a served model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from calibayes.data.arrays import Floats
from calibayes.data.confidence import Confidence
from calibayes.data.containers import short_list
from calibayes.data.features import Features, checked_features
from calibayes.data.named_rows import named_scores
from calibayes.data.rows import Reference
from calibayes.errors import InputError, explaining
from calibayes.io.agreement import agreeing_options
from calibayes.io.classes import Classes
from calibayes.io.faults import in_file
from calibayes.io.names import key
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.reader import ScoreFile
from calibayes.io.source import ScoreSource
from calibayes.io.survey import Survey
from calibayes.io.tables import Table

_REQUEST = Path("The request")


class Reading(BaseModel, defer_build=True):
    """How a model's validation file was read, so that prediction requests are read the same way."""

    options: ReadOptions = ReadOptions()
    columns: Plan | None = None

    @classmethod
    def of(cls, source: ScoreSource, *folders: Path, plan: Plan | None = None) -> Self:
        """Return the options and columns with which a data set's validation file is read.

        That file is read again, unless its `plan` is given.
        """
        options = source.read.model_copy(update={"label_column": None} if source.labels else {})
        return cls(options=options, columns=plan or source.validation_plan(*folders))

    def rows(self, named: Mapping[str, Any], like: Reference) -> tuple[Floats, Features]:
        """Return the logits in a request's named columns, and the features that `like` needs."""
        loose = {key(name): name for name in named}
        found = {x: x if x in named else loose.get(key(x)) for x in like.features or ()}
        if lacking := [name for name, column in found.items() if column is None]:
            raise InputError(
                f"The request lacks the feature(s) {short_list(lacking)}, which {like.name} needs. "
                "For a value that is not known, send null."
            )
        scores = {name: each for name, each in named.items() if name not in found.values()}
        logits = self.logits(scores, like._replace(features=None))
        given = {name: _as_list(named[str(column)]) for name, column in found.items()}
        return logits, checked_features(given, len(logits))

    def example(self, like: Reference) -> dict[str, list[Any]]:
        """Return a request of one made-up row, which holds nothing of the user's rows."""
        plan, count = self.columns or Plan(**like.plan or {}), len(like.classes)
        score = (100 if self.options.scores == "percentages" else 1) / count
        score = 0.0 if like.kind == "logits" else score
        row: dict[str, Any] = dict.fromkeys(plan.scores, score)
        if isinstance(task := like.task, Confidence):
            name = "confidence" if plan.layout == "positions" or not row else plan.scores[0]
            row = {name: float(task.narrowed(np.full((1, 2), 0.5))[0, 0])}
        elif task.is_forecast:
            numbers = np.arange(float(count)).tolist()
            named = plan.scores if row and plan.layout != "positions" else like.classes.tolist()
            row = dict(zip(named, numbers if len(named) == count else [numbers], strict=True))
        elif plan.layout == "positions" or not row or (len(row) == 1 and plan.has_each_class):
            row = {plan.scores[0] if plan.layout == "arrays" else like.kind: [score] * count}
        if plan.is_pair:
            row[str(plan.predicted)] = like.classes.tolist()[0]
        for name, is_numeric in (like.features or {}).items():
            row[name] = 0.0 if is_numeric else "example"
        return {name: [value] for name, value in row.items()}

    def forecast_columns(self, like: Reference) -> list[str]:
        """Return the name of each number in a forecast that is requested, such as "variance"."""
        names = list(self.example(like._replace(features=None)))
        return names if len(names) == len(like.classes) else like.classes.tolist()

    def logits(self, named: Mapping[str, Any], like: Reference) -> Floats:
        """Return logits of shape (rows, classes) from named columns, which may be in any order."""
        with explaining("The request is not a table", pa.ArrowException, TypeError, ValueError):
            has_classes = not (like.task.is_forecast or isinstance(like.task, Confidence))
            if has_classes and _is_one_named_row(named, like):
                named = {name: [np.asarray(each).tolist()] for name, each in named.items()}
            batch = pa.record_batch({name: _as_list(each) for name, each in named.items()})
        options = self.options.model_copy(update={"label_column": None, "id_columns": ()})
        expected = self.columns or Plan(**like.plan or {})
        is_text = "label" in named and pa.types.is_string(batch["label"].type)
        if is_text and set(named) == {"label", "score"} and expected.named_scores != ["score"]:
            # A request contains no true labels, so "label" must be the predicted class.
            batch = batch.select(["label", "score"]).rename_columns(["predicted", "confidence"])
        with in_file(_REQUEST):
            table = Table(lambda: iter([batch] if len(batch) else []), len(batch))
            survey = Survey.of(table, options, like)
            options = agreeing_options(survey, like, expected)
        file = ScoreFile(_REQUEST, options, like=like, table=survey.table)
        kind, batches = file.stream()
        scores, raw = zip(*((each.scores, each.raw) for each in batches), strict=True)
        names = list(raw[0])
        may_differ = has_classes and len(names) > 1 and names != expected.scores
        if may_differ and not _has_an_order(names, options, like):
            raise InputError(
                f"The request's columns {short_list(names)} cannot be matched to the classes "
                f"{short_list(like.classes.tolist())}. Name the columns after the classes, or "
                "send each row as a list in the order of the classes."
            )
        return file.task.logits(np.concatenate(scores), kind)


def _is_one_named_row(named: Mapping[str, Any], like: Reference) -> bool:
    """Return whether a request's lists of class names and scores describe a single row."""
    labels, scores = named_scores({k: _as_list(v) for k, v in named.items()}) or ([], [])
    if not all(isinstance(x, str) for x in labels) or not all(np.isscalar(x) for x in scores):
        return False
    has_each_class = len(set(labels)) == len(labels) == len(like.classes)
    return has_each_class and (like.kind == "logits" or bool(abs(sum(scores) - 1) < 0.01))


def _as_list(values: Any) -> list[Any]:
    """Return a column's cells. A single value is a column of one row."""
    values = values.tolist() if hasattr(values, "tolist") else values
    return list(values) if isinstance(values, list | tuple) else [values]


def _has_an_order(names: list[str], options: ReadOptions, like: Reference) -> bool:
    """Return whether each score column of a request can be matched to a class by its name."""
    own = Classes.of_columns(names, like.classes.tolist())
    are_classes = own.positions_of(like.classes, like.columns) is not None
    return bool(set(names) == set(options.columns) or own.are_numbered or are_classes)
