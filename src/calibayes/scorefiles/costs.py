"""A table of costs: a row for each action, with its name, and a column for each class."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from calibayes.containers import refuse_repeats
from calibayes.errors import BadRow, InputError
from calibayes.predictions import Floats
from calibayes.scorefiles import cells, names
from calibayes.scorefiles.columns import describe_columns
from calibayes.scorefiles.faults import in_file
from calibayes.scorefiles.tables import Limit, open_table

_LIMIT = Limit(2_000_000)
_THOUSANDS_OR_NOT = re.compile(r"\s*-?[1-9]\d{0,2},\d{3}\s*")


def read_costs(
    path: Path, classes: Sequence[Any], encoding: str | None
) -> dict[str, dict[str, float]]:
    """By action and then by class. A class may be spelled as a label may. Remarks are left out."""
    exact, known = set(map(str, classes)), {cells.label_key(x): str(x) for x in classes}

    def class_of(column: str) -> str:
        return column if column in exact else known.get(cells.label_key(column), column)

    with in_file(path):
        table = open_table(path, _LIMIT, encoding, has_header=True)
        _LIMIT.check(table.rows * len(table.names))
        filled = [each for each in describe_columns(table) if each.content != "nothing"]
        others = [each for each in filled if class_of(each.name) not in exact]
        named = [each for each in others if each.key in ("action", "decision")]
        named = named or [each for each in others if each.content == "text" or each.is_id]
        columns = [x.name for x in filled if x not in others or (x.is_numeric and x not in named)]
        columns = [name for name in columns if not names.is_index(name)]
        if not named or not columns:
            raise InputError("It needs a header such as action,cat,dog, and a row for each action.")
        rows, first = table.read(table.names), min(named, key=lambda each: each.is_id).name
        with table.locating([first]):
            actions = list(map(str, cells.labels(rows[first].combine_chunks()).tolist()))
        costs = []
        for name in columns:
            with table.locating([name]):
                costs.append(_numbers(rows[name].combine_chunks()).tolist())
        of_columns = list(map(class_of, columns))
        refuse_repeats(actions)
        refuse_repeats(of_columns)
        if names.key(actions[-1]) in ("total", "sum"):
            raise InputError(f"Its last row is {actions[-1]!r}, which is no action. Remove it.")
    by_action = zip(actions, zip(*costs, strict=True), strict=True)
    return {action: dict(zip(of_columns, row, strict=True)) for action, row in by_action}


def _numbers(column: pa.Array) -> Floats:
    for row, cell in enumerate(cells.in_python(column)):
        if isinstance(cell, str) and _THOUSANDS_OR_NOT.fullmatch(cell):
            raise BadRow("A comma before three digits could mean thousands or decimals", row, cell)
    try:
        return cells.numbers(column, 1)[:, 0]
    except BadRow as bad:
        raise BadRow("A cost must be a plain number", bad.row, bad.found) from None
