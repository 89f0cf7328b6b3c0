"""Scalar expressions of one row, which are simplified as they are built.

A value is a Python constant or a `Node`. Equal nodes are the same object, so the query computes
each once. Every node knows bounds on its value, which remove the tests that can never be true.
No node is infinite, NaN or NULL unless it reads a column or is an output, because SQL engines
disagree about all three.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

Value: TypeAlias = Any  # A `Node`, or a float, int, bool, str or None.

INFINITY = 1e150  # This finite number stands for an infinite logit.
TINY = 1e-100  # Smaller numbers count as 0, because PostgreSQL raises an error on underflow.

_MAX_EXPONENT = 150.0  # PostgreSQL also raises an error if EXP overflows or underflows.
_SAME_KNOT = 1e-13


@dataclass(frozen=True, eq=False)
class Node:
    """An operation on values, with any constant `table` that the operation looks up."""

    op: str
    args: tuple[Value, ...]
    table: Any
    low: float
    high: float


_NODES: WeakValueDictionary[object, Node] = WeakValueDictionary()


def node(op: str, *args: Value, table: Any = None, within: Sequence[float] = ()) -> Node:
    """Return the one node for an operation, whose value lies `within` the given numbers' range."""
    is_known = within and not any(map(math.isnan, within))
    low, high = (min(within), max(within)) if is_known else (-math.inf, math.inf)
    key = op, args, tuple(map(type, args)), table
    return _NODES.setdefault(key, Node(op, args, table, low, high))


def bounds(x: Value) -> tuple[float, float]:
    """Return the lowest and the highest number that a value can be."""
    if isinstance(x, Node):
        return x.low, x.high
    return (x, x) if isinstance(x, int | float) else (-math.inf, math.inf)


def _is(x: Value, op: str) -> bool:
    return isinstance(x, Node) and x.op == op


def _arithmetic(op: str, a: Value, b: Value) -> Value:
    function = getattr(operator, op)
    if not isinstance(a, Node) and not isinstance(b, Node):
        return function(a, b)
    if op in ("mul", "truediv") and _is(a, "interp") and not isinstance(b, Node):
        return interp(a.args[0], a.table[0], [function(each, b) for each in a.table[1]])
    if op == "truediv" and bounds(b)[0] <= 0 <= bounds(b)[1]:
        return node(op, a, b)
    corners = [function(*pair) for pair in product(bounds(a), bounds(b))]
    if op == "sub" and _is(b, "max") and a in b.args:  # This is how a softmax avoids overflow.
        corners = [min(each, 0) for each in corners]
    return node(op, a, b, within=corners)


def add(a: Value, b: Value) -> Value:
    """Return a + b. Piecewise linear functions of the same value merge into one."""
    if a == 0 or b == 0:
        return b if a == 0 else a
    if _is(b, "interp"):
        rest, line = a.args if _is(a, "add") else (0, a)
        if _is(line, "interp") and line.args == b.args:
            knots = np.union1d(line.table[0], b.table[0])
            knots = knots[np.diff(knots, prepend=-np.inf) > _SAME_KNOT * (1 + np.abs(knots))]
            heights = np.interp(knots, *line.table) + np.interp(knots, *b.table)
            return add(rest, interp(b.args[0], knots, heights))
    return _arithmetic("add", a, b)


def subtract(a: Value, b: Value) -> Value:
    """Return a - b."""
    return a if b == 0 else 0.0 if a is b else _arithmetic("sub", a, b)


def multiply(a: Value, b: Value) -> Value:
    """Return a * b."""
    if a == 1 or b == 1:
        return b if a == 1 else a
    return 0.0 if a == 0 or b == 0 else _arithmetic("mul", a, b)


def divide(a: Value, b: Value) -> Value:
    """Return a / b, which is never an integer division."""
    a, b = (each if isinstance(each, Node) else float(each) for each in (a, b))
    return a if b == 1 or a == 0 else _arithmetic("truediv", a, b)


def negative(x: Value) -> Value:
    """Return -x."""
    if not isinstance(x, Node):
        return -x
    return x.args[0] if x.op == "neg" else node("neg", x, within=(-x.low, -x.high))


def maximum(a: Value, b: Value) -> Value:
    """Return the larger of two values."""
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    if a is b or a_low >= b_high or b_low >= a_high:
        return a if a_low >= b_high else b
    return node("max", a, b, within=(max(a_low, b_low), max(a_high, b_high)))


def minimum(a: Value, b: Value) -> Value:
    """Return the smaller of two values. A ramp such as min(max(x - 3, 0), 1) becomes `interp`."""
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    if a is b or a_high <= b_low or b_high <= a_low:
        return a if a_high <= b_low else b
    if _is(a, "max") and a.args[1] == 0 and not isinstance(b, Node):
        x, start = a.args[0], 0.0
        if _is(x, "sub") and not isinstance(x.args[1], Node):
            x, start = x.args
        return interp(x, (start, start + b), (0.0, b))
    return node("min", a, b, within=(min(a_low, b_low), min(a_high, b_high)))


def clip(x: Value, low: Value, high: Value) -> Value:
    """Return x, limited to the range from `low` to `high`."""
    return minimum(maximum(x, low), high)


def absolute(x: Value) -> Value:
    """Return |x|."""
    low, high = bounds(x)
    if low >= 0 or high <= 0:
        return x if low >= 0 else negative(x)
    return node("abs", x, within=(0, max(-low, high)))


def sign(x: Value) -> Value:
    """Return -1, 0 or 1."""
    return node("sign", x, within=(-1, 1)) if isinstance(x, Node) else float(np.sign(x))


def exp(x: Value) -> Value:
    """Return e^x, for an x that is limited far beyond where a probability reaches its floor."""
    if not isinstance(x := clip(x, -_MAX_EXPONENT, _MAX_EXPONENT), Node):
        return math.exp(x)
    return node("exp", x, within=(math.exp(x.low), math.exp(x.high)))


def log(x: Value) -> Value:
    """Return the natural logarithm. No engine sees an argument of 0."""
    if not isinstance(x := maximum(x, TINY), Node):
        return math.log(x)
    return node("log", x, within=(math.log(x.low), math.log(x.high)))


def entr(p: Value) -> Value:
    """Return -p log p, which is 0 for a probability of 0."""
    return negative(multiply(p, log(p)))


def less(a: Value, b: Value) -> Value:
    """Return a < b."""
    if a is b or bounds(a)[0] >= bounds(b)[1]:
        return False
    return True if bounds(a)[1] < bounds(b)[0] else node("less", a, b)


def equal(a: Value, b: Value) -> Value:
    """Return a == b."""
    if less(a, b) is True or less(b, a) is True:
        return False
    if not isinstance(a, Node):
        return equal(b, a) if isinstance(b, Node) else a == b
    if a.op == "where" and not any(isinstance(each, Node) for each in (*a.args[1:], b)):
        return where(a.args[0], a.args[1] == b, a.args[2] == b)
    return node("equal", a, b)


def invert(x: Value) -> Value:
    """Return the logical negation."""
    return not x if not isinstance(x, Node) else x.args[0] if x.op == "not" else node("not", x)


def both(a: Value, b: Value) -> Value:
    """Return the logical and."""
    if not isinstance(a, Node):
        return a and b
    return node("and", a, b) if isinstance(b, Node) else b and a


def either(a: Value, b: Value) -> Value:
    """Return the logical or."""
    if not isinstance(a, Node):
        return a or b
    return node("or", a, b) if isinstance(b, Node) else b or a


def where(condition: Value, a: Value, b: Value) -> Value:
    """Return `a` if the condition holds, and otherwise `b`."""
    if not isinstance(condition, Node) or a == b:
        return a if condition else b
    if isinstance(a, float) and math.isnan(a):  # The query tests for invalid scores by itself.
        return b
    if condition.op == "not":
        return where(condition.args[0], b, a)
    if isinstance(a, bool) and isinstance(b, bool):
        return condition if a else invert(condition)
    return node("where", condition, a, b, within=(*bounds(a), *bounds(b)))


def argmax(values: Sequence[Value]) -> Value:
    """Return the position of the largest value, or of the first of several."""
    if len(values) == 2:
        return where(less(*values), 1, 0)
    top, found = reduce(maximum, values), len(values) - 1
    for place in reversed(range(found)):
        found = where(less(values[place], top), found, place)
    return found


def take(values: Sequence[Value], index: Value) -> Value:
    """Return the constant at a position in a table."""
    values = tuple(0.0 if isinstance(x, float) and abs(x) < TINY else x for x in values)
    if not isinstance(index, Node) or len(set(values)) == 1:
        return values[0 if isinstance(index, Node) else index]
    if index.op == "where":
        return where(index.args[0], take(values, index.args[1]), take(values, index.args[2]))
    ends = [end for each in values for end in bounds(each)]
    # The types are part of the table, because Python takes 1, 1.0 and True for the same key.
    return node("take", index, table=(values, type(values[0])), within=ends)


def search(x: Value, edges: Sequence[float], side: str) -> Value:
    """Return the number of edges below x, as `numpy.searchsorted` does."""
    if not isinstance(x, Node) or not len(edges):
        return int(np.searchsorted(edges, bounds(x)[0], "left" if side == "left" else "right"))
    return node("search", x, table=(tuple(map(float, edges)), side), within=(0, len(edges)))


def interp(x: Value, knots: Any, heights: Any) -> Value:
    """Return the piecewise linear function that `numpy.interp` computes."""
    knots, heights = tuple(map(float, knots)), tuple(map(float, heights))
    if not isinstance(x, Node) or len(set(heights)) == 1:
        return float(np.interp(bounds(x)[0], knots, heights))
    return node("interp", x, table=(knots, heights), within=heights)
