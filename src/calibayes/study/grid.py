"""From the `fit` block of params.yaml to candidates. A setting that is a list makes a grid."""

import math
from collections.abc import Collection, Mapping
from functools import cache
from itertools import product
from typing import Any, NamedTuple, get_origin

from pydantic import create_model

from calibayes.calibrators.methods import METHODS
from calibayes.errors import InputError, quote, shorten, suggest
from calibayes.settings import SampleCount, Seed, Settings, schema_of, validate
from calibayes.study.candidate import (
    MOST_DATASETS,
    SELECTED,
    UNCALIBRATED,
    Candidate,
    FitOn,
    format_setting,
)

MOST_CANDIDATES = 10_000  # in all grids together; the thesis has about 700

# The data and the top-level keys decide these.
_NOT_IN_PARAMS = ("scores", "classes", "random_state", "device")


class Grid(NamedTuple):
    """A block of `fit`. Its size is known before any of its candidates is made."""

    name: str
    method: str
    axes: dict[str, list[object]]
    datasets: list[str] | None

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))


def read_grid(grid: str, block: object, where: str) -> Grid:
    """`where` is the block's key."""
    if grid.lower() in (UNCALIBRATED, SELECTED):
        raise InputError(f"{where}: that name is taken by a row that every run has. Remove it.")
    if not isinstance(block, Mapping | None):
        raise InputError(
            f"{where}: must be a block of `key: value` lines or {{}}, not {quote(block)}."
        )
    given = dict(block or {})
    method, datasets = given.get("method", grid), _datasets(given.pop("datasets", None), where)
    if not isinstance(method, str) or method not in METHODS:
        if "method" in given:
            raise InputError(f"{where}.method: unknown method. {suggest(method, METHODS)}")
        raise InputError(
            f"{where}: unknown method. {suggest(method, METHODS)} "
            "A block with a name of your own needs the key `method`."
        )

    axes = {key: _axis(_schema(method), key, value, where) for key, value in given.items()}
    # One point first, so that an unknown key is not copied into thousands.
    validate(_schema(method), {key: values[0] for key, values in axes.items()}, where)
    return Grid(grid, method, axes, datasets)


def check_size(grids: Collection[Grid]) -> None:
    if (total := sum(grid.size for grid in grids)) > MOST_CANDIDATES:
        largest = max(grids, key=lambda grid: grid.size)
        raise InputError(
            f"fit: the grids have {total:,} candidates in all, and the limit is "
            f"{MOST_CANDIDATES:,}. The largest is fit.{largest.name}, with {largest.size:,}."
        )


def expand(grid: str, block: object, where: str) -> list[Candidate]:
    """Every combination of the block's lists, validated."""
    _, method, axes, datasets = read_grid(grid, block, where)
    schema = _schema(method)
    points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    checked = [validate(schema, point, where).model_dump(mode="json") for point in points]
    varying = [key for key in axes if any(point[key] != checked[0][key] for point in checked)]

    candidates = {}
    for point in checked:
        name = " ".join([grid, *(f"{key}={format_setting(point[key])}" for key in varying)])
        has_k = METHODS[method].traits.selects_samples
        selects_k = has_k and point["samples"] is None
        own = ("method", "fit_on", "seed", *(["samples"] if selects_k else []))
        candidates[name] = Candidate(  # by name, so that a repeated value counts once
            name=name,
            grid=grid,
            method=method,
            fit_on=point["fit_on"],
            settings={key: point[key] for key in point if key not in own},
            selects_k=selects_k,
            fixes_k=has_k and not selects_k,
            seed=point.get("seed"),
            datasets=datasets,
        )
    return list(candidates.values())


@cache
def _schema(method: str) -> type[Settings]:
    own = schema_of(METHODS[method]).model_fields
    fields: dict[str, Any] = {
        name: (field.annotation, field) for name, field in own.items() if name not in _NOT_IN_PARAMS
    }
    if METHODS[method].traits.selects_samples:  # here its default is not a number, but K*
        fields["samples"] = (SampleCount | None, None)
    if "random_state" in own:
        fields["seed"] = (Seed | None, None)
    return create_model(
        method, __base__=Settings, method=(str, method), fit_on=(FitOn, "validation"), **fields
    )


def _datasets(given: object, where: str) -> list[str] | None:
    if given is None:
        return None
    if not (names := given if isinstance(given, list) else [given]):
        raise InputError(f"{where}.datasets: the list is empty. Name one, or remove the key.")
    if len(names) > MOST_DATASETS:
        raise InputError(f"{where}.datasets: has {len(names):,}. The limit is {MOST_DATASETS:,}.")
    return [shorten(str(name)) for name in names]


def _axis(schema: type[Settings], key: str, value: object, where: str) -> list[object]:
    if not isinstance(value, list) or key not in schema.model_fields:
        return [value]
    if get_origin(schema.model_fields[key].annotation) is tuple:
        # `hidden: [32, 32]` is one network, and `hidden: [[32], [64]]` is two.
        return value if any(isinstance(item, list) for item in value) else [value]
    if not value:
        raise InputError(f"{where}.{key}: the list is empty. Give a value, or remove the key.")
    return value
