"""A table of costs: a row for each action, which it starts with, and a column for each class."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from calibayes.errors import InputError, quote
from calibayes.scorefiles import cells
from calibayes.scorefiles.faults import in_file
from calibayes.scorefiles.tables import Limit, open_table

_LIMIT = Limit(2_000_000)
_LAYOUT = "It needs a header such as action,cat,dog, and then a row for each action."


def read_costs(
    path: Path, classes: Sequence[Any], encoding: str | None
) -> dict[str, dict[str, float]]:
    """By action and then by class. A class may be spelled as a label may."""
    with in_file(path):
        table = open_table(path, _LIMIT, encoding, has_header=True)
        _LIMIT.check(table.rows * len(table.names))
        known = {cells.label_key(name): str(name) for name in classes}

        def class_of(column: str) -> str:
            if column in map(str, classes):
                return column
            return known.get(cells.label_key(column), column)

        first, *columns = table.names
        lacks_actions = len(columns) < len(classes) and class_of(first) in known.values()
        if not columns or lacks_actions or cells.is_number(first):
            raise InputError(_LAYOUT)
        rows = table.read(table.names)
        with table.locating([first]):
            actions = list(map(str, cells.labels(rows[first].combine_chunks()).tolist()))
        with table.locating(columns):
            costs = cells.matrix([rows[name].combine_chunks() for name in columns], len(columns))
        for given in (actions, named := list(map(class_of, columns))):
            if len(set(given)) < len(given):
                raise InputError(f"It names {quote(max(given, key=given.count))} twice.")
    return {
        x: dict(zip(named, row, strict=True))
        for x, row in zip(actions, costs.tolist(), strict=True)
    }
