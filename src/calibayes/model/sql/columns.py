"""Choosing the columns of the user's table that a query reads, and those that it returns."""

from collections.abc import Collection, Sequence

import numpy as np

from calibayes.data.containers import Table, refuse_repeats, short_list
from calibayes.data.tasks import Fitted
from calibayes.errors import InputError, quote, warn
from calibayes.model.input import Input
from calibayes.model.sql import Dialect
from calibayes.model.sql.outputs import ScoreColumns
from calibayes.model.sql.query import EXCLUDES_COLUMNS

_MAX_POSTGRES_NAME = 63


def score_columns(fitted: Input, given: Sequence[str], scale: str | None) -> ScoreColumns:
    """Return the `given` score columns, or else those of the file or the data frame of the fit."""
    plan = fitted.plan or {}
    if scale not in (None, kind := fitted.declared, "percentages" * (kind == "probabilities")):
        raise InputError(f"The model was fitted on {kind}, so it cannot take {scale}.")
    names = _fitted_names(fitted)
    if kind == "confidence":
        if len(given) > 1:
            raise InputError(f"The model takes one column of confidences, not {short_list(given)}.")
        return ScoreColumns([None, *(given or names[-1:])])
    if given and set(given) != set(filter(None, names)):
        names = _in_class_order(fitted, list(given))
    elif plan.get("predicted"):
        raise InputError(
            "The model was fitted on predicted classes and their confidence, which a query cannot "
            f"read. Name a column with the probability of {quote(fitted.classes[1].item())}, with "
            "--columns or columns=."
        )
    return ScoreColumns(names, scale == "percentages" if scale else "in_percent" in plan)


def _fitted_names(fitted: Input) -> list[str | None]:
    plan, classes = fitted.plan or {}, fitted.classes.tolist()
    is_lone = fitted.width < len(classes)
    if (own := plan.get("scores")) and plan.get("layout") != "positions":
        order = plan.get("score_order", range(len(classes)))
        if plan.get("layout") == "arrays" and fitted.width > 1:  # `apply` numbers them like this.
            own = [f"{own[0]}_{place}" for place in range(len(classes))]
        own = [None] * (len(classes) - len(own)) + own
        return [own[place] for place in order]
    if is_lone:
        return [None, *(fitted.feature_names or ["confidence" if fitted.span else "score"])]
    if fitted.feature_names:
        return _in_class_order(fitted, fitted.feature_names)
    return [f"score_{each}" for each in classes]


def _in_class_order(fitted: Input, names: list[str]) -> list[str | None]:
    """Match columns to classes as `predict_proba` does, by passing it one recognisable row."""
    refuse_repeats(names)
    shares = np.arange(1, len(names) + 1) / max(sum(range(len(names) + 1)), 3)
    like = Fitted("probabilities", fitted.classes, fitted.columns, fitted.width)
    [row] = fitted.task.new_scores(Table(names, shares[None]), like)
    return [dict(zip(shares.tolist(), names, strict=True)).get(each) for each in row.tolist()]


def returned_columns(
    fitted: Input, read: Sequence[str], keep: Sequence[str], added: Collection[str], engine: Dialect
) -> tuple[dict[str, str], bool]:
    """Return the new names of the columns that the query lists, and whether it returns all others.

    As in `apply`, a column with the name of an `added` output gets the prefix input_. Only the
    columns that the query has `read` or must `keep`, and those of the fitted file, are known.
    """

    def key(name: str) -> object:
        if engine == "postgres":
            return name.encode()[:_MAX_POSTGRES_NAME]
        return name if engine == "snowflake" else name.lower()

    if len(taken := set(map(key, added))) < len(added):
        same = [x for x in added if sum(key(x) == key(other) for other in added) > 1]
        raise InputError(f"{engine} cannot tell the columns {short_list(same)} apart.")
    plan = fitted.plan or {}
    known = list(dict.fromkeys(keep or [*plan.get("ids", []), *plan.get("others", []), *read]))
    labels = [] if keep else [x for x in plan.get("labels", []) if key(x) in taken]
    renamed, used = {}, taken | set(map(key, known))
    for column in [x for x in known if key(x) in taken]:
        name = column
        while key(name) in used:
            name = f"input_{name}"
        renamed[column] = name
        used.add(key(name))
    if not keep and not labels and (not renamed or engine in EXCLUDES_COLUMNS):
        return renamed, True
    if not keep:
        warn(
            f"The column {quote([*renamed, *labels][0])} has the name of an output, so the query "
            f"must list the table's columns. It returns {short_list(known)}. To choose other "
            "columns, use --keep or keep=."
        )
    return {x: renamed.get(x, x) for x in known}, False
