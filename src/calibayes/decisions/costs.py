"""Reading cost tables, and `calibayes.decide`, which picks the action of lowest expected cost."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats
from calibayes.data.class_names import checked_classes, event_among, lone_column_name
from calibayes.data.column_matching import column_numbers, match_columns, own_order
from calibayes.data.containers import (
    ArrayLike,
    Table,
    column_names,
    refuse_repeats,
    short_list,
    to_numpy,
)
from calibayes.data.cost_axes import names_an_axis, rows_are_classes
from calibayes.data.flattening import flattened_scores
from calibayes.data.rows import Rows
from calibayes.data.scores import checked_scores
from calibayes.data.varying_options import with_masked_options
from calibayes.errors import InputError, explaining, quote, suggest
from calibayes.model.policies import Costs

_LAYOUT = "The table needs a row for each action, and a column for each class."
_MULTI_LABEL_LAYOUT = (
    "For multi-label rows, one table applies to every label. It needs a row for each action, and "
    "the two columns no and yes, with the action's cost if a label is absent and if it is present."
)
_MAX_COSTS = 2_000_000


def cost_policy(given: ArrayLike, rows: Rows) -> Costs:
    """Return the decision policy that minimises the expected cost under a user's cost table."""
    outcomes = rows.task.outcomes(rows.classes)
    if not rows.task.is_exclusive:
        try:
            outcomes = _unnamed_classes(None, 2, given)
        except InputError:
            raise InputError(_MULTI_LABEL_LAYOUT) from None
    costs = _cost_table(given, outcomes)
    return Costs(list(map(str, costs.actions)), costs.costs)


def _cost_table(given: ArrayLike, classes: Sequence[Any]) -> Costs:
    """Read costs from an array, a data frame or a dict by action, as `decide` describes."""
    pairs = _rows_by_action(given, classes)
    if len(pairs) < 2:
        raise InputError(f"A choice takes at least two actions, and the table has {len(pairs)}.")
    if len(pairs) * len(classes) > _MAX_COSTS:
        raise InputError(f"The table has over {_MAX_COSTS:,} entries, which is the limit.")
    actions = [action for action, _ in pairs]
    refuse_repeats(map(str, actions))
    names = list(map(str, classes))
    if (order := match_columns(own := _named_classes(pairs), names)) is not None:
        names = [own[place] for place in order]
    return Costs(actions, np.array([_row(action, row, names) for action, row in pairs]))


def decide(probs: ArrayLike, costs: ArrayLike, *, classes: ArrayLike = None) -> NDArray[Any]:
    """Return the action with the lowest expected cost for each row.

    Parameters
    ----------
    probs : array of shape (n, C), or (n,) for the second of two classes
        Calibrated probabilities.
    costs : array of shape (actions, C), data frame or dict
        What each action costs if the row is of each class. A gain is a negative cost. A data frame
        has the actions as its index or in a column of text, unless its axes are named the other
        way round, such as "true" and "predicted". A dict has the actions as keys, each with a dict
        or series by class, a list, or one number for every class.
    classes : sequence, optional
        The classes of the columns of `probs`. By default they are the columns' own names. A single
        column belongs to the class that it is named after, or else to "yes". If the costs name
        classes, the columns need names too.

    Returns
    -------
    actions : array of shape (n,)
        The names of the actions, or for a plain array their rows' numbers. A tie goes to the first.

    Examples
    --------
    >>> import calibayes as cb
    >>> costs = {"pay": [0, 100], "refuse": [20, 0], "ask a person": 5}
    >>> cb.decide([0.01, 0.3, 0.9], costs).tolist()
    ['pay', 'ask a person', 'refuse']
    """
    names = None if classes is None else checked_classes(classes).tolist()
    probs, layout = flattened_scores(probs)
    matrix = checked_scores(with_masked_options(probs, "probabilities"), "probabilities", names)
    if names is None and len(columns := column_names(probs) or []) > 1:
        names = [columns[place] for place in own_order(columns)]
    with explaining("costs", InputError):
        has_no_order = classes is None and isinstance(probs, Table) and not probs.is_ordered
        if has_no_order and not _named_classes(_rows_by_action(costs, names or [])):
            raise InputError(
                "Each row of probabilities lists the classes in its own order, so name the class "
                "of each cost, or give the costs' order with classes=."
            )
        table = _cost_table(costs, names or _unnamed_classes(probs, matrix.shape[1], costs))
    is_mixed = len(set(map(type, table.actions))) > 1
    actions = np.array(table.actions, object if is_mixed else None)
    return layout.restored(actions[table.cheapest(matrix)[0]])


def _rows_by_action(given: ArrayLike, classes: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Split a user's cost table into (action, costs) pairs, with a dict if classes are named."""
    if hasattr(given, "columns"):
        return _rows_of_frame(given, classes)
    if isinstance(given, Mapping):
        return [(action, _series_as_dict(row)) for action, row in given.items()]
    if isinstance(given, list | tuple) and any(hasattr(row, "keys") for row in given):
        return list(enumerate(map(_series_as_dict, given)))
    with explaining("The costs must be a table of numbers", TypeError, ValueError):
        matrix = to_numpy(given).astype(np.float64)
    if matrix.ndim != 2:
        raise InputError(f"The table must have the shape (actions, classes), not {matrix.shape}.")
    return list(enumerate(matrix))


def _rows_of_frame(frame: Any, classes: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Split a pandas, polars or Arrow cost table into (action, costs) pairs.

    The titles of the table's axes decide whether its rows or its columns are the actions.
    """
    titles = list(getattr(frame, "column_names", frame.columns))
    refuse_repeats(map(str, titles))
    columns = {title: to_numpy(frame[title]).tolist() for title in titles}
    index = getattr(frame, "index", range(len(frame)))
    row_title, row_names = getattr(index, "name", None), list(index)
    if row_names == list(range(len(frame))) or "action" in titles:
        known = set(map(str, classes))
        others = [title for title in titles if str(title) not in known]
        texts = [x for x in others if all(isinstance(cell, str) for cell in columns[x])]
        has_booleans = "false" in {str(title).lower() for title in titles}
        titled = [x for x in others if names_an_axis(x) and not has_booleans]
        if found := texts[:1] or (titled if len(titled) == 1 else []):
            row_title = "action" if "action" in others else found[0]
            row_names = columns.pop(row_title)
    actions, names, rows = row_names, list(columns), list(zip(*columns.values(), strict=True))
    if rows_are_classes(actions, names, row_title, getattr(frame.columns, "name", None)):
        actions, names, rows = names, actions, list(map(tuple, columns.values()))
    if names in ([*range(len(names))], [f"column_{place}" for place in range(len(names))]):
        return list(zip(actions, rows, strict=True))  # The columns have only default names.
    refuse_repeats(map(str, names))
    return [(x, dict(zip(names, row, strict=True))) for x, row in zip(actions, rows, strict=True)]


def _series_as_dict(row: Any) -> Any:
    """Convert a pandas series to a dict, unless it has only the default index 0, 1, 2, ..."""
    if not hasattr(row, "to_dict") or list(row.index) == list(range(len(row))):
        return row
    refuse_repeats(map(str, row.index))
    return row.to_dict()


def _named_classes(pairs: list[tuple[Any, Any]]) -> list[str]:
    return next((list(map(str, row)) for _, row in pairs if isinstance(row, Mapping)), [])


def _unnamed_classes(probs: ArrayLike, count: int, costs: ArrayLike) -> list[str]:
    """Match the unnamed columns of `probs` to the cost table's classes, and return their names."""
    numbers, named = list(map(str, range(count))), _named_classes(_rows_by_action(costs, []))
    if not named or set(named) & set(numbers):
        return numbers
    event = event_among(named, lone_column_name(probs)) if len(named) == count == 2 else None
    if event is not None:
        return [named[1 - event], named[event]]
    numbered = column_numbers(named)
    if numbered is None or sorted(numbered) not in ([*range(count)], [*range(1, count + 1)]):
        raise InputError("The table names classes, so say which column is which, with classes=.")
    return [named[place] for place in own_order(named)]


def _row(action: object, given: Any, classes: list[str]) -> Floats:
    about = f"The action {quote(action)}"
    if isinstance(given, Mapping):
        refuse_repeats(map(str, given))
        by_name = {str(name): cost for name, cost in given.items()}
        if unknown := sorted(by_name.keys() - set(classes)):
            hint = _LAYOUT if str(action) in classes else suggest(unknown[0], classes)
            raise InputError(f"There is no class {quote(unknown[0])}. {hint}")
        if missing := [name for name in classes if name not in by_name]:
            raise InputError(f"{about} has no cost for {short_list(missing)}.")
        given = [by_name[name] for name in classes]
    with explaining(f"{about} must have numbers as its costs", TypeError, ValueError):
        row = np.asarray(given, np.float64)
    if row.shape not in ((), (len(classes),)):
        raise InputError(
            f"{about} has {row.size} cost(s), and there are {len(classes)} classes. {_LAYOUT}"
        )
    if not np.isfinite(row).all():
        raise InputError(f"{about} has a cost that is missing or infinite.")
    return np.broadcast_to(row, len(classes))
