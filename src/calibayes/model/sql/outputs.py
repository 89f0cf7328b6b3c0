"""The columns that `apply` writes, as expressions of a table's score and feature columns."""

import json
import math
import sys
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from numpy.typing import NDArray

from calibayes.data.confidence import Confidence
from calibayes.data.features import Cut, Ranges, is_numeric
from calibayes.data.score_kinds import MAX_PROBABILITY, sum_tolerance
from calibayes.data.tasks import CLASSES, MULTI_LABEL
from calibayes.model.exporting import cuts_of, spellings
from calibayes.model.model import Model
from calibayes.model.policies import Costs
from calibayes.model.sql import nodes
from calibayes.model.sql.arrays import Symbols
from calibayes.model.sql.nodes import Node, Value, both, less, node, where

_MAX_LOGIT = 1e100
_MAX_LISTED = 32  # More categories are found by a join, which engines run as a hash table.


class ScoreColumns(NamedTuple):
    """The table's score columns, in the order of the classes. None marks a class without one."""

    names: Sequence[str | None]
    are_percentages: bool = False


def output_columns(model: Model, columns: ScoreColumns) -> dict[str, Value]:
    """Return the expressions of the columns that `apply` adds. All are NULL for an invalid row."""
    scores, is_valid = _scores(model, columns)
    logits, classes = model.task.logits(scores, model.input.kind), model.classes
    if front := model.input.front:
        logits = front(logits, [Symbols([_cell(cut)]) for cut in front.cuts])
    for name in dict.fromkeys(cut.name for cut in cuts_of(model) if is_numeric(cut)):
        is_valid = both(is_valid, node("is_readable", table=name))
    probs: Any
    probs, uncertainty = model.predict_for_table(logits)
    found = {name: _row(p) for name, p in model.task.probability_columns(probs, classes).items()}
    if model.task == CLASSES:
        found["predicted"] = nodes.take(classes.tolist(), nodes.argmax(_row(probs)))
        found["confidence"] = _row(model.task.confidence(probs))
    elif model.task == MULTI_LABEL:
        found["predicted_labels"] = _json_list(_row(model.task.predicted(probs, classes)), classes)
    segments = Symbols([_cell(model.within)]) if model.within else None
    for name, values in (uncertainty | model.decide(probs, logits, segments)).items():
        found |= _as_columns(model, name, _row(values))
    return {name: node("output", is_valid, value) for name, value in found.items()}


def _row(array: Any) -> Any:
    return array.values.tolist()[0]


def _as_columns(model: Model, name: str, value: Any) -> dict[str, Value]:
    """Return the columns that `Policy.columns` makes of one of a policy's outputs."""
    if name == "in_set":
        size = reduce(nodes.add, [where(flag, 1, 0) for flag in value])
        return {"prediction_set": _json_list(value, model.classes), "set_size": size}
    if name != "action" or not (costs := model.policy(Costs)):
        return {name: value}
    names = costs.actions if len(set(map(type, costs.actions))) == 1 else map(str, costs.actions)
    actions = list(names)
    if model.task.is_exclusive:
        return {name: nodes.take(actions, value)}
    pairs = zip(model.classes, value, strict=True)
    return {f"action_{label}": nodes.take(actions, each) for label, each in pairs}


def _json_list(flags: list[Value], classes: NDArray[Any]) -> Value:
    names = [json.dumps(each, ensure_ascii=False) for each in classes.tolist()]
    parts = [where(flag, f", {name}", "") for flag, name in zip(flags, names, strict=True)]
    return node("json_list", reduce(lambda a, b: node("concat", a, b), parts))


def _scores(model: Model, columns: ScoreColumns) -> tuple[Any, Value]:
    """Return the (1, C) scores, with harmless numbers in an invalid row, and the row's validity."""
    raw = [node("number", table=name) for name in columns.names if name is not None]
    is_exclusive, has_both = model.task.is_exclusive, model.task.is_exclusive and len(raw) == 2
    if isinstance(model.task, Confidence):
        checks = [node("between", x, *model.task.bounds) for x in raw]
        scores = [node("where", checks[0], _finite_logit(raw[0]), 0.0, within=model.task.bounds)]
    elif model.input.kind == "probabilities":
        unit = 100.0 if columns.are_percentages else 1.0
        checks = [node("between", x, 0.0, unit * MAX_PROBABILITY) for x in raw]
        scores = [
            nodes.divide(node("where", check, _zeroed(x), 0.0, within=(0, unit * 1.01)), unit)
            if columns.are_percentages
            else node("where", check, x, 0.0, within=(0, MAX_PROBABILITY))
            for x, check in zip(raw, checks, strict=True)
        ]
        if has_both:
            excess = nodes.absolute(nodes.subtract(nodes.add(*scores), 1.0))
            checks.append(nodes.invert(less(sum_tolerance(2), excess)))
    else:
        highest = sys.float_info.max if is_exclusive else math.inf
        checks = [node("between", x, -math.inf, highest) for x in raw]
        scores = list(map(_finite_logit, raw))
        if has_both:
            checks.append(less(-nodes.INFINITY, nodes.maximum(*scores)))
    matrix: Any = Symbols([scores])
    if is_exclusive and not has_both:
        matrix = model.task.widened(matrix, model.input.kind)
        matrix = matrix if columns.names[0] is None else matrix[:, ::-1]
    return matrix, reduce(both, checks)


def _zeroed(x: Node) -> Value:
    return where(less(nodes.absolute(x), nodes.TINY), 0.0, x)


def _finite_logit(x: Node) -> Node:
    """Return a logit with which no arithmetic overflows or underflows, also for NULL and NaN."""
    huge = where(less(x, 0.0), -_MAX_LOGIT, _MAX_LOGIT)
    huge = where(node("equal", x, -math.inf), -nodes.INFINITY, huge)
    is_usual = node("between", x, -_MAX_LOGIT, _MAX_LOGIT)
    return node("where", is_usual, _zeroed(x), huge, within=(-nodes.INFINITY, _MAX_LOGIT))


def _cell(cut: Cut) -> Value:
    """Return the expression for `cut.cells`."""
    other = cut.size - 1
    if isinstance(cut, Ranges):
        x = node("number", table=cut.name)
        is_known = node("between", x, -math.inf, math.inf)
        found = nodes.search(x, cut.edges.tolist(), "right")
        return node("where", is_known, found, other, within=(0, other))
    if not (cells := tuple(spellings(cut).items())):
        return other
    key = node("number" if is_numeric(cut) else "trimmed", table=cut.name)
    if len(cells) <= _MAX_LISTED:
        return node("listed", key, table=(cells, other), within=(0, other))
    return node("joined", table=(key, cells, other), within=(0, other))
