"""Reading a cost table, which has a named row for each action and a column for each class."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from calibayes.data.arrays import Floats
from calibayes.data.containers import refuse_repeats
from calibayes.data.cost_axes import names_an_axis, rows_are_classes
from calibayes.errors import BadRow, InputError
from calibayes.io import cells, names
from calibayes.io.columns import describe_columns
from calibayes.io.faults import in_file
from calibayes.io.tables import Limit, open_table

_LIMIT = Limit(2_000_000)


def read_costs(
    path: Path, classes: Sequence[Any], encoding: str | None
) -> dict[str, dict[str, float]]:
    """Read a cost table from a file, and return the costs keyed by action and then by class.

    Class names are matched as loosely as labels are, and columns of remarks are ignored. The table
    has a row for each action, unless its headings say that the rows are the true classes.
    """
    exact, known = set(map(str, classes)), {cells.label_key(x): str(x) for x in classes}
    if exact == {"0", "1"}:  # These may be the classes of a wrong and a right answer.
        known |= {"wrong": "0", "incorrect": "0", "right": "1", "correct": "1"}

    def class_of(column: str) -> str:
        return column if column in exact else known.get(cells.label_key(column), column)

    with in_file(path):
        table = open_table(path, _LIMIT, encoding, has_header=True)
        _LIMIT.check(table.rows * len(table.names))
        filled = [each for each in describe_columns(table) if each.content != "nothing"]
        # The heading "true" may name the rows' axis, although it also spells the class 1.
        classes_at = {class_of(each.name): each for each in filled}
        others = [x for x in filled if class_of(x.name) not in exact]
        if filled and filled[0].key == "true" and filled[0] not in classes_at.values():
            others.insert(0, filled[0])
        named = [each for each in others if each.key in ("action", "decision")]
        named = named or [each for each in others[:1] if names_an_axis(each.name)]
        named = named or [each for each in others if each.content == "text" or each.is_id]
        columns = [x.name for x in filled if x not in others or (x.is_numeric and x not in named)]
        columns = [name for name in columns if not names.is_index(name)]
        if not named or not columns:
            raise InputError("The table needs a header such as action,cat,dog, and rows of costs.")
        rows, first = table.read(table.names), min(named, key=lambda each: each.is_id).name
        with table.locating([first]):
            row_names = list(map(str, cells.labels(rows[first].combine_chunks()).tolist()))
        if names.key(row_names[-1]) in ("total", "sum"):
            raise InputError(f"The last row, {row_names[-1]!r}, is not an action. Remove it.")
        with table.locating(columns):
            costs = _numbers([rows[name].combine_chunks() for name in columns], table.trusts_points)
        actions, headings = row_names, columns
        if rows_are_classes(row_names, columns, first):
            actions, headings, costs = columns, row_names, costs.T
        of_columns = list(map(class_of, headings))
        refuse_repeats(actions)
        refuse_repeats(of_columns)
    by_action = zip(actions, costs.tolist(), strict=True)
    return {action: dict(zip(of_columns, row, strict=True)) for action, row in by_action}


def _numbers(columns: Sequence[pa.Array], trusts_points: bool) -> Floats:
    """Return the (rows, columns) matrix of costs, or raise BadRow for an unreadable cell."""
    texts = list(map(cells.text, columns))
    cells.refuse_thousands(texts, trusts_points=trusts_points, min_whole_digits=0)
    try:
        return cells.matrix(columns, 1)
    except BadRow as bad:
        rule = "A cost must be a plain number, without a currency or a thousands separator"
        raise BadRow(rule, bad.row, bad.found, bad.column) from None
