"""Arranging expressions into one SELECT, as a chain of common table expressions (layers).

A node that is used twice gets a named column, so the text grows linearly with the model. The user's
columns must pass through the layers although their names are unknown, and engines differ in how:

- DuckDB, BigQuery and Snowflake select `*`, and finally exclude the layers' own columns.
- PostgreSQL and Spark carry the user's row as one record.
- SQLite can do neither. Its layers form a correlated subquery, which `json_each` joins to the row.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from graphlib import TopologicalSorter

from sqlglot import exp

from calibayes.errors import InputError, quote
from calibayes.model.sql import Dialect
from calibayes.model.sql.nodes import Node
from calibayes.model.sql.rendering import PREFIX, TABLE, Renderer, Sql, call

EXCLUDES_COLUMNS = ("duckdb", "bigquery", "snowflake")

_MAX_NESTING, _MAX_HEIGHT = 5, 50  # SQLite's parser has a stack of 100 entries.
_MAX_COLUMNS = {"postgres": 1664, "sqlite": 2000}
_MAX_ARGUMENTS = 100  # SQLite's functions take at most 127.
_SEARCHES = ("search", "interp", "take")  # These repeat their argument, and nest deeply.
_CHAINS = ("add", "sub", "concat", "and", "or")  # These need no parentheses on their left.
#: These clauses stop a planner from merging layers, which would copy a column to each of its uses.
_FENCES = {"sqlite": "\n  LIMIT -1 OFFSET 0", "postgres": "\n  OFFSET 0"}
#: These planners copy columns into a user's aggregate or filter, but not through an UNNEST on which
#: every output depends. In DuckDB, an OFFSET would run on a single thread.
_UNNESTS = ("duckdb", "spark")
_ROW, _KEY, _CELL, _VALID = (PREFIX + each for each in ("row", "key", "cell", "valid"))
_NAME = r'"(?:[^"]|"")+"|`[^`]+`'


def _inputs(x: Node) -> list[Node]:
    return [each for each in x.args if isinstance(each, Node)]


def _layers(outputs: Iterable[Node]) -> tuple[dict[Node, int], dict[Node, int]]:
    """Return the layer that defines each named node, and the last layer that reads it."""
    graph, pending = {}, list(outputs := list(outputs))
    while pending:
        if (x := pending.pop()) not in graph:
            graph[x] = _inputs(x)
            pending += graph[x]
    order = list(TopologicalSorter(graph).static_order())
    uses = Counter(each for x in order for each in graph[x] * (1 + (x.op in _SEARCHES)))
    layer, last = dict[Node, int](), dict[Node, int]()
    reads, nesting, height = dict[Node, set[Node]](), dict[Node, int](), dict[Node, int]()
    for x in order:
        inline = [each for each in graph[x] if each not in layer]
        reads[x] = {each for each in graph[x] if each in layer}.union(
            *map(reads.__getitem__, inline)
        )
        is_chained = x.op in _CHAINS and x.args[0] in inline and x.args[0].op in _CHAINS
        depths = (nesting[each] + (not is_chained or each is not x.args[0]) for each in inline)
        nesting[x] = max(depths, default=_MAX_NESTING - 2 if x.op in _SEARCHES else 1)
        height[x] = 1 + max(map(height.__getitem__, inline), default=0)
        is_large = nesting[x] >= _MAX_NESTING or height[x] >= _MAX_HEIGHT
        if x.op != "output" and (uses[x] > 1 or not x.args or is_large):
            layer[x] = 1 + max(map(layer.__getitem__, reads[x]), default=-1)
            last |= {each: max(last.get(each, 0), layer[x]) for each in reads[x]}
    return layer, last | {each: sys.maxsize for x in outputs for each in reads[x]}


def write_query(
    outputs: Mapping[str, Node],
    dialect: Dialect,
    table: str,
    kept: Mapping[str, str],
    has_all: bool,
) -> str:
    """Return the SELECT of the table's columns and the outputs.

    `kept` maps columns of the table to their names in the result. If `has_all` is true, all other
    columns of the table come before them.
    """
    layer, last = _layers(outputs.values())
    names = {x: f"{PREFIX}{place}" for place, x in enumerate(sorted(layer, key=layer.__getitem__))}
    sql, count = Renderer(dialect, names), max(layer.values()) + 1
    columns: list[list[str]] = [[] for _ in range(count)]
    for x, name in names.items():
        columns[layer[x]].append(f"{sql.text(sql.definition(x))} AS {name}")
    own, is_valid = list(names.values()), next(iter(outputs.values())).args[0]
    if dialect in _UNNESTS:
        flag = exp.Explode(this=exp.Array(expressions=[sql.value(is_valid)]))
        names[is_valid] = _VALID
        own.append(_VALID)
        columns.append([f"{sql.text(flag)} AS {_VALID}"])
    source = f"{sql.text(_table(sql, table))} AS {TABLE}"
    for name, _, key in sql.joins:
        source += f"\n  LEFT JOIN {name} ON {name}.{_KEY} = {sql.text(key)}"
    tables = [_categories(sql, name, rows) for name, rows, _ in sql.joins]

    layers = []
    for number, defined in enumerate(columns):
        live = [own[at] for at, x in enumerate(names) if layer[x] < number < last[x]]
        if len(live) + len(defined) >= (limit := _MAX_COLUMNS.get(dialect, float("inf"))):
            raise InputError(
                f"The query needs more than the {limit:,} columns that {dialect} allows. Export "
                "the model to ONNX, or fit several models with fewer labels each."
            )
        carried = _carried(dialect, live, is_first=not number)
        origin = f"\n  FROM {PREFIX}layer_{number - 1}" if number else f"\n  FROM {source}"
        origin = "" if dialect == "sqlite" and not number else origin
        select = ",\n    ".join(filter(None, [carried, *defined]))
        body = f"  SELECT {select}{origin}{_FENCES.get(dialect, '')}"
        layers.append(f"{PREFIX}layer_{number} AS (\n{body}\n)")

    values, origin = (
        list(map(sql.definition, outputs.values())),
        f"{PREFIX}layer_{len(columns) - 1}",
    )
    if dialect == "sqlite":
        packed, values = _packed(sql, values)
        inner = "WITH " + ",\n".join(layers) + f"\nSELECT {packed}\nFROM {origin}"
        origin, layers = f"{source}\nCROSS JOIN JSON_EACH((\n{inner}\n)) AS {_ROW}", []
    selected = _users_columns(sql, kept, own if has_all else None)
    selected += [exp.alias_(x, sql.identifier(n)) for n, x in zip(outputs, values, strict=True)]
    start = "WITH " + ",\n".join(tables + layers) + "\n" if tables or layers else ""
    return f"{start}SELECT\n  " + ",\n  ".join(map(sql.text, selected)) + f"\nFROM {origin}\n"


def _table(sql: Renderer, name: str) -> Sql:
    """Return a table whose name may have a schema and a catalog. Quotes protect a dot."""
    parts = re.findall(rf"(?:^|\.)({_NAME}(?=\.|$)|[^.]*)", name)
    if sql.dialect == "bigquery" and re.fullmatch("`[^`]+`", name):
        parts = name[1:-1].split(".")
    if len(parts) > 3 or not all(parts) or name.startswith("."):
        raise InputError(f"A table is named like scores or schema.scores, not {quote(name)}.")
    found = [
        exp.to_identifier(x[1:-1].replace('""', '"'), quoted=True)
        if re.fullmatch(_NAME, x)
        else sql.identifier(x)
        for x in parts
    ]
    return exp.Table(**dict(zip(("this", "db", "catalog"), found[::-1], strict=False)))


def _categories(sql: Renderer, name: str, rows: list[Sql]) -> str:
    """Return the definition of a constant table with the cell of each category."""
    if sql.dialect == "sqlite":
        return f"{name}({_KEY}, {_CELL}) AS (VALUES {', '.join(map(sql.text, rows))})"
    values = exp.values(rows, alias=f"{name}_rows", columns=[_KEY, _CELL])
    return f"{name} AS ({sql.text(exp.select(_KEY, _CELL).from_(values, copy=False))})"


def _carried(dialect: Dialect, live: Sequence[str], is_first: bool) -> str:
    """Return what a layer passes on: the user's row, and the columns that later layers read."""
    if dialect in EXCLUDES_COLUMNS:
        return f"{TABLE}.*" if is_first else "*"
    if dialect == "sqlite":
        return ", ".join(live)
    record = TABLE if dialect == "postgres" else f"STRUCT({TABLE}.*)"
    return f"{record} AS {_ROW}" if is_first else ", ".join([_ROW, *live])


def _packed(sql: Renderer, values: list[Sql]) -> tuple[str, list[Sql]]:
    """Return SQLite's outputs as one JSON element, and the expressions that unpack them."""
    texts, size = list(map(sql.text, values)), _MAX_ARGUMENTS
    groups = (",\n  ".join(texts[start : start + size]) for start in range(0, len(texts), size))
    packed = ", ".join(f"JSON_ARRAY(\n  {each})" for each in groups)
    paths = (exp.Literal.string(f"$[{x // size}][{x % size}]") for x in range(len(texts)))
    unpacked = [call("JSON_EXTRACT", exp.column("value", _ROW), each) for each in paths]
    return f"JSON_ARRAY(JSON_ARRAY({packed}))", unpacked


def _users_columns(sql: Renderer, kept: Mapping[str, str], own: list[str] | None) -> list[Sql]:
    """Return the `kept` columns. If the query's `own` columns are given, all others come first."""

    def of_row(part: Sql) -> Sql:
        if sql.dialect in EXCLUDES_COLUMNS:
            return part
        if sql.dialect == "postgres":
            return exp.Dot(this=exp.Paren(this=exp.column(_ROW)), expression=part)
        return exp.Column(this=part, table=exp.var(TABLE if sql.dialect == "sqlite" else _ROW))

    found = [exp.alias_(of_row(sql.identifier(x)), sql.identifier(kept[x])) for x in kept]
    if own is None:
        return found
    left_out = [*map(exp.column, own), *(exp.Column(this=sql.identifier(x)) for x in kept)]
    return [of_row(exp.Star(except_=left_out if sql.dialect in EXCLUDES_COLUMNS else None)), *found]
