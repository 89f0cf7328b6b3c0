"""An array library whose arrays hold the expressions of one row, so that code can be traced."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import combinations
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from calibayes.model.sql import nodes
from calibayes.model.sql.nodes import Value


class UntraceableError(AttributeError):
    """The traced code used an operation that has no form in SQL."""


class Symbols(NDArrayOperatorsMixin):
    """An array of expressions. Its first axis has the length 1, and stands for all rows."""

    def __init__(self, values: Any) -> None:
        self.values: NDArray[Any] = np.asarray(values, dtype=object)
        self.ndim = self.values.ndim

    def __array_namespace__(self) -> Any:
        return _NAMESPACE

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **_: Any) -> Any:
        return getattr(_NAMESPACE, ufunc.__name__)(*inputs)

    def __getitem__(self, index: Any) -> "Symbols":
        return Symbols(self.values[index])

    def __getattr__(self, name: str) -> Any:
        raise UntraceableError(name)

    def __array__(self, *_: Any, **__: Any) -> NDArray[Any]:
        raise UntraceableError("asarray")

    def __len__(self) -> int:  # This also refuses a branch on the values.
        raise UntraceableError("len")

    def sum(self, axis: int) -> Any:
        """Return the sum along an axis."""
        return _NAMESPACE.sum(self, axis)

    def clip(self, low: Any, high: Any, **_: Any) -> Any:
        """Return the values limited to a range. `numpy.clip` calls this method."""
        return _NAMESPACE.clip(self, low, high)


def _values(x: Any) -> NDArray[Any]:
    return x.values if isinstance(x, Symbols) else np.asarray(x).astype(object)


def _each(function: Callable[..., Value]) -> Callable[..., Symbols]:
    """Return a scalar function as an array function that broadcasts its arguments."""

    def broadcast(*arrays: Any) -> Symbols:
        with np.errstate(all="ignore"):  # The bounds of a node may overflow.
            return Symbols(np.frompyfunc(function, len(arrays), 1)(*map(_values, arrays)))

    return broadcast


def _along(function: Callable[[list[Value]], list[Value]], x: Any, axis: int) -> NDArray[Any]:
    """Replace each list of values along an axis by the list that the function returns for it."""
    lines = np.moveaxis(_values(x), axis, -1)
    found = [function(each) for each in lines.reshape(-1, lines.shape[-1]).tolist()]
    return np.moveaxis(np.array(found, object).reshape(*lines.shape[:-1], -1), -1, axis)


def _reduction(function: Callable[[list[Value]], Value]) -> Callable[..., Symbols]:
    def reduced(x: Any, axis: int, keepdims: bool = False) -> Symbols:
        found = _along(lambda line: [function(line)], x, axis)
        return Symbols(found if keepdims else found.squeeze(axis))

    return reduced


def _fold(function: Callable[[Value, Value], Value]) -> Callable[..., Symbols]:
    return _reduction(lambda line: reduce(function, line))


def _sorted(line: list[Value]) -> list[Value]:
    for first, second in combinations(range(len(line)), 2):
        pair = line[first], line[second]
        line[first], line[second] = nodes.minimum(*pair), nodes.maximum(*pair)
    return line


def _running_sums(line: list[Value]) -> list[Value]:
    return [reduce(nodes.add, line[: place + 1]) for place in range(len(line))]


def _take(table: NDArray[Any], index: Any, axis: int = 0) -> Symbols:
    """Return the rows of a constant table at (n,) positions."""
    [place], columns = _values(index), table.reshape(len(table), -1).T.tolist()
    found = [nodes.take(each, place) for each in columns]
    return Symbols(np.array(found, object).reshape(1, *table.shape[1:]))


def _joining(function: Callable[..., Any]) -> Callable[..., Symbols]:
    def joined(parts: Sequence[Any], axis: int = 0) -> Symbols:
        return Symbols(function(list(map(_values, parts)), axis=axis))

    return joined


def _filled(number: int) -> Callable[..., Symbols]:
    return lambda x, dtype=float: Symbols(np.full(_values(x).shape, dtype(number), object))


class _Namespace(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise UntraceableError(name)


_SAME_NAMES = "add subtract multiply divide negative maximum minimum clip absolute sign exp log"
_NAMESPACE: Any = _Namespace(
    **{x: _each(getattr(nodes, x)) for x in f"{_SAME_NAMES} entr less equal invert where".split()},
    inf=nodes.INFINITY,
    nan=math.nan,
    int64=int,
    abs=_each(nodes.absolute),
    greater=_each(lambda a, b: nodes.less(b, a)),
    less_equal=_each(lambda a, b: nodes.invert(nodes.less(b, a))),
    greater_equal=_each(lambda a, b: nodes.invert(nodes.less(a, b))),
    bitwise_and=_each(nodes.both),
    bitwise_or=_each(nodes.either),
    isnan=_each(lambda x: False),
    astype=lambda flags, dtype: _NAMESPACE.where(flags, dtype(1), dtype(0)),
    asarray=lambda x: x if isinstance(x, Symbols) else np.asarray(x),
    zeros_like=_filled(0),
    ones_like=_filled(1),
    concat=_joining(np.concat),
    stack=_joining(np.stack),
    sum=_fold(nodes.add),
    max=_fold(nodes.maximum),
    min=_fold(nodes.minimum),
    any=_fold(nodes.either),
    all=_fold(nodes.both),
    mean=_reduction(lambda line: nodes.divide(reduce(nodes.add, line), len(line))),
    argmax=_reduction(nodes.argmax),
    sort=lambda x, axis: Symbols(_along(_sorted, x, axis)),
    cumulative_sum=lambda x, axis: Symbols(_along(_running_sums, x, axis)),
    matmul=lambda x, matrix: (x[..., None] * matrix).sum(axis=-2),
    take=_take,
    searchsorted=lambda edges, x, side="left": _each(lambda v: nodes.search(v, edges, side))(x),
    interp=lambda x, knots, heights: _each(lambda v: nodes.interp(v, knots, heights))(x),
)
