"""Writing expressions in a SQL dialect. Users' names and values become sqlglot nodes only here."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import groupby, pairwise
from typing import Any, TypeAlias

from sqlglot import Dialect as Syntax
from sqlglot import exp

from calibayes.data.features import MISSING_WORDS
from calibayes.errors import InputError, quote
from calibayes.model.sql import Dialect
from calibayes.model.sql.nodes import Node, Value

Sql: TypeAlias = Any  # An expression of sqlglot.

PREFIX = "_cb_"  # Every name that the query makes up for itself starts with this.
TABLE = f"{PREFIX}table"

_BRANCHES = 6  # The number of branches of each CASE in a search tree.
_MAX_JOINS = 60  # SQLite joins at most 64 tables.
_ASCII_SPACES = " \t\n\v\f\r"
_WIDE_SPACES = "".join(x for x in map(chr, range(0xA0, 0x3001)) if unicodedata.category(x) == "Zs")

#: Each operator's class and its precedence.
_OPERATORS: dict[str, tuple[Any, int]] = {
    "or": (exp.Or, 1),
    "and": (exp.And, 2),
    "less": (exp.LT, 4),
    "equal": (exp.EQ, 4),
    "concat": (exp.DPipe, 5),
    "add": (exp.Add, 5),
    "sub": (exp.Sub, 5),
    "mul": (exp.Mul, 6),
    "truediv": (exp.Div, 6),
}
_PRECEDENCE = dict(_OPERATORS.values()) | {exp.Not: 3, exp.Between: 4, exp.GTE: 4}
_FUNCTIONS = {"abs": exp.Abs, "sign": exp.Sign, "exp": exp.Exp, "log": exp.Ln}


def call(name: str, *args: Sql) -> Sql:
    """Return a call of a function whose name is the same in every dialect that uses it."""
    return exp.Anonymous(this=name, expressions=list(args))


def _binary(op: str, a: Sql, b: Sql) -> Sql:
    kind, level = _OPERATORS[op]
    found = kind(this=_operand(a, level), expression=_operand(b, level + 1))
    found.set("typed", op == "truediv" or None)  # Both operands are already doubles.
    return found


def _operand(x: Sql, level: int) -> Sql:
    return exp.Paren(this=x) if _PRECEDENCE.get(type(x), 9) < level else x


def _case(branches: Sequence[tuple[Sql, Sql]], default: Sql = None, of: Sql = None) -> Sql:
    ifs = [exp.If(this=test, true=value) for test, value in branches]
    if of is None and isinstance(default, exp.Case) and default.this is None:
        ifs, default = ifs + default.args["ifs"], default.args.get("default")
    return exp.Case(this=of, ifs=ifs, default=default)


def _cast(x: Sql, kind: str) -> Sql:
    return exp.Cast(this=x, to=exp.DataType.build(kind))


class Renderer:
    """A writer of expressions in one dialect, which collects the tables that must be joined."""

    def __init__(self, dialect: Dialect, names: Mapping[Node, str]) -> None:
        """Set the dialect, and the `names` of the nodes that have columns of their own."""
        self.dialect, self.names, self._syntax = dialect, names, Syntax.get_or_raise(dialect)
        #: The name, the rows and the key of each table of categories.
        self.joins: list[tuple[str, Sql, Sql]] = []

    def text(self, expression: Sql) -> str:
        """Return an expression as SQL."""
        return str(self._syntax.generate(expression, copy=False))

    def identifier(self, name: str) -> Sql:
        """Return a user's name in quotes. A plain name in lower case follows the engine's case."""
        if not name or "\0" in name:
            raise InputError(f"SQL cannot name a table or a column {quote(name)}.")
        is_folded = self.dialect == "snowflake" and re.fullmatch(r"[a-z_][a-z0-9_$]*", name)
        return exp.to_identifier(name.upper() if is_folded else name, quoted=True)

    def column(self, name: str) -> Sql:
        """Return a column of the user's table. Unqualified, SQLite could take it for a string."""
        return exp.Column(this=self.identifier(name), table=exp.to_identifier(TABLE))

    def value(self, x: Value) -> Sql:
        """Return a constant, a named column, or else the expression that defines a node."""
        if not isinstance(x, Node):
            return self._literal(x)
        return exp.column(self.names[x]) if x in self.names else self.definition(x)

    def definition(self, x: Node) -> Sql:
        """Return the expression that computes a node from its arguments."""
        if x.op in _OPERATORS:
            return _binary(x.op, *map(self.value, x.args))
        if x.op in _FUNCTIONS:
            return _FUNCTIONS[x.op](this=self.value(x.args[0]))
        if x.op in ("max", "min"):
            name = {"max": "GREATEST", "min": "LEAST"}[x.op]
            return call(x.op if self.dialect == "sqlite" else name, *map(self.value, x.args))
        return getattr(self, f"_{x.op}")(*x.args, *([] if x.table is None else [x.table]))

    def _literal(self, x: Value) -> Sql:
        if isinstance(x, str):
            return self._string(x)
        if not isinstance(x, float):
            return exp.convert(x)
        if math.isinf(x):
            if self.dialect == "sqlite":
                return exp.Literal(this="9e999" if x > 0 else "-9e999", is_string=False)
            return _cast(exp.Literal.string("inf" if x > 0 else "-inf"), "DOUBLE")
        # SQLite can misread the shortest digits of a number by one bit. Without an exponent, most
        # other engines take a number for a decimal.
        digits = (f"{x:.18g}" if self.dialect == "sqlite" else repr(x)).removesuffix(".0")
        return exp.Literal(this=digits if "e" in digits else f"{digits}e0", is_string=False)

    def _string(self, text: str) -> Sql:
        """Return a string. Control characters get codes, as an editor may change line endings."""
        if "\0" in text:
            raise InputError(f"SQL cannot hold the text {quote(text)}.")
        parts = [
            exp.Chr(expressions=[exp.convert(ord(x))]) if "" < x < " " else exp.Literal.string(x)
            for x in filter(None, re.split(r"([\x01-\x1f])", text))
        ]
        if len(parts) > 1:
            return exp.Paren(this=reduce(lambda a, b: _binary("concat", a, b), parts))
        return parts[0] if parts else exp.Literal.string("")

    def _result(self, x: Value) -> Sql:
        """Return a result of a CASE. Two engines would compute with bare constants as decimals."""
        is_decimal = isinstance(x, float) and self.dialect in ("postgres", "snowflake")
        return _cast(self.value(x), "DOUBLE") if is_decimal else self.value(x)

    def _neg(self, x: Value) -> Sql:
        operand = self.value(x)
        is_plain = isinstance(operand, exp.Column | exp.Func)
        return exp.Neg(this=operand if is_plain else exp.Paren(this=operand))

    def _not(self, x: Value) -> Sql:
        if isinstance(test := self.value(x), exp.LT):
            return exp.GTE(this=test.this, expression=test.expression)
        return exp.Not(this=_operand(test, 9))

    def _between(self, x: Value, low: float, high: float) -> Sql:
        """Return a test that NaN fails, whether an engine sorts NaN last or compares it as IEEE."""
        return exp.Between(this=self.value(x), low=self.value(low), high=self.value(high))

    def _where(self, condition: Value, a: Value, b: Value) -> Sql:
        return _case([(self.value(condition), self.value(a))], self._result(b))

    def _output(self, is_valid: Value, x: Value) -> Sql:
        return _case([(self.value(is_valid), self._result(x))])

    def _json_list(self, items: Value) -> Sql:
        inner = call("SUBSTR", self.value(items), exp.convert(3))
        return _binary("concat", _binary("concat", self._string("["), inner), self._string("]"))

    def _tree(
        self, x: Value, edges: Sequence[Any], leaf: Callable[[int], Sql], side: str = "right"
    ) -> Sql:
        """Return nested CASEs that find the piece of x in logarithmic time, and give its `leaf`."""
        test = exp.LT if side == "right" else exp.LTE

        def among(start: int, stop: int) -> Sql:
            if stop - start == 1:
                return leaf(start)
            step = math.ceil((stop - start) / _BRANCHES)
            *parts, last = pairwise([*range(start, stop, step), stop])
            tests = (
                test(this=self.value(x), expression=self.value(edges[b - 1])) for _, b in parts
            )
            return _case([(t, among(*p)) for t, p in zip(tests, parts, strict=True)], among(*last))

        return among(0, len(edges) + 1)

    def _search(self, x: Value, table: tuple[Sequence[float], str]) -> Sql:
        return self._tree(x, table[0], exp.convert, table[1])

    def _interp(self, x: Value, table: tuple[Sequence[float], Sequence[float]]) -> Sql:
        knots, heights = table

        def line(piece: int) -> Sql:
            left, right = max(piece - 1, 0), min(piece, len(knots) - 1)
            if heights[left] == heights[right]:
                return self._result(heights[left])
            slope = (heights[right] - heights[left]) / (knots[right] - knots[left])
            past = _binary("sub", self.value(x), self.value(knots[left]))
            return _binary(
                "add", self.value(heights[left]), _binary("mul", self.value(slope), past)
            )

        return self._tree(x, knots, line)

    def _take(self, index: Value, table: tuple[Sequence[Value], type]) -> Sql:
        """Return an element of a constant array, or search the table's runs of equal values."""
        values, kind = table
        starts = [next(run) for _, run in groupby(range(len(values)), values.__getitem__)]
        if self.dialect == "sqlite" or kind is not float or len(starts) <= _BRANCHES:
            return self._tree(index, starts[1:], lambda run: self._result(values[starts[run]]))
        array: Sql = exp.Array(expressions=list(map(self.value, values)))
        place, first = self.value(index), self._syntax.INDEX_OFFSET
        if self.dialect == "postgres":
            array = exp.Paren(this=_cast(array, "ARRAY<DOUBLE>"))
        place = _binary("add", place, exp.convert(first)) if first else place
        found = exp.Bracket(this=array, expressions=[place], offset=first)
        return _cast(found, "DOUBLE") if self.dialect == "snowflake" else found

    def _number(self, name: str) -> Sql:
        """Return a column as a double. Text that is no number gives NULL, or the engine's error."""
        number = _cast(self.column(name), "DOUBLE")
        if self.dialect == "sqlite":  # Its CAST gives 0 for any text, which then equals no number.
            as_number = exp.Cast(this=self.column(name), to=exp.var("NUMERIC"))
            return _case([(_binary("equal", as_number, self.column(name)), number)])
        if self.dialect in ("postgres", "snowflake"):
            return _case([(self._is_missing(name), exp.null())], number)
        return exp.TryCast(**number.args)

    def _is_missing(self, name: str) -> Sql:
        text = call("TRIM", _cast(self.column(name), "TEXT"))
        words = list(map(self._string, sorted(MISSING_WORDS)))
        return exp.In(this=call("COALESCE", text, self._string("")), expressions=words)

    def _is_readable(self, name: str) -> Sql:
        """Return whether a numeric feature is a number or is missing."""
        if self.dialect in ("postgres", "snowflake"):
            return exp.true()
        is_null = exp.Is(this=self._number(name), expression=exp.null())
        return _case([(is_null, self._is_missing(name))], exp.true())

    def _trimmed(self, name: str) -> Sql:
        """Return a column as text without surrounding white space, with "" for NULL."""

        def text() -> Sql:
            return _cast(self.column(name), "TEXT")

        def without(spaces: str) -> Sql:
            return exp.Trim(this=text(), expression=self._string(spaces))

        found = without(_ASCII_SPACES + _WIDE_SPACES)
        if self.dialect == "postgres":  # A database without an encoding would trim single bytes.
            is_narrow = _binary("equal", call("OCTET_LENGTH", text()), call("LENGTH", text()))
            found = _case([(is_narrow, without(_ASCII_SPACES))], found)
        if self.dialect == "duckdb":  # Its TRIM of given characters is slow, and rarely needed.
            ends = (call("ASCII", x) for x in (text(), call("RIGHT", text(), exp.convert(1))))
            tests = (exp.Between(this=x, low=exp.convert(33), high=exp.convert(126)) for x in ends)
            found = _case([(_binary("and", *tests), text())], found)
        found = call("COALESCE", found, self._string(""))
        if self.dialect in ("postgres", "duckdb"):  # The column's own collation may ignore case.
            return exp.Collate(this=found, expression=exp.to_identifier("C", quoted=True))
        return found

    def _listed(self, key: Value, table: tuple[Sequence[tuple[Any, int]], int]) -> Sql:
        return _case(self._pairs(table[0]), exp.convert(table[1]), of=self.value(key))

    def _joined(self, table: tuple[Node, Sequence[tuple[Any, int]], int]) -> Sql:
        column, cells, other = table
        key, pairs = self.definition(column), self._pairs(cells)
        if len(self.joins) == _MAX_JOINS:
            return _case(pairs, exp.convert(other), of=key)
        joined = f"{PREFIX}categories_{len(self.joins)}"
        self.joins.append((joined, [exp.Tuple(expressions=list(each)) for each in pairs], key))
        return call("COALESCE", exp.column(f"{PREFIX}cell", joined), exp.convert(other))

    def _pairs(self, cells: Sequence[tuple[Any, int]]) -> list[tuple[Sql, Sql]]:
        return [(self.value(key), exp.convert(cell)) for key, cell in cells]
