"""Validation of settings, with the same types and messages for constructors and params.yaml."""

import inspect
import re
import secrets
from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from numbers import Integral
from typing import Annotated, Any, TypeVar, get_args

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
)
from pydantic_core import ErrorDetails

from calibayes.errors import InputError, first_faults, quote, shorten, suggest

_MAX_LAYERS, _MAX_WEIGHTS = 100, 100_000_000  # Published networks have up to 5 million weights.


def _no_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _whole(value: object) -> object:
    """Accept text such as "1e3" for an integer setting, which pydantic allows only for floats."""
    if isinstance(value, str) and re.fullmatch(r"[\d.]+[eE]\+?\d+", value):
        return float(value)
    return _no_bool(value)


def _as_widths(value: object) -> object:
    if value is None:
        return ()
    if isinstance(value, Integral):
        return (value,)
    if not isinstance(value, list | tuple | np.ndarray):
        raise ValueError("must be a list of layer widths, such as [32] or []")
    return tuple(value)


def _not_too_large(widths: tuple[int, ...]) -> tuple[int, ...]:
    if len(widths) > _MAX_LAYERS:
        raise ValueError(f"must have at most {_MAX_LAYERS} layers")
    if sum(inputs * outputs for inputs, outputs in pairwise(widths)) > _MAX_WEIGHTS:
        raise ValueError(f"must have at most {_MAX_WEIGHTS:,} weights between its layers")
    return widths


Whole = Annotated[int, BeforeValidator(_whole)]
Number = Annotated[float, BeforeValidator(_no_bool), Field(allow_inf_nan=False)]
Count = Annotated[Whole, Field(ge=1, le=10**15)]
# The following counts have upper limits, because they determine the run time or memory use.
SampleCount = Annotated[Whole, Field(ge=1, le=200_000)]  # Monte Carlo samples of the weights.
Epochs = Annotated[Whole, Field(ge=1, le=100_000)]
Members = Annotated[Whole, Field(ge=1, le=1000)]
Processes = Annotated[Whole, Field(ge=1, le=1024)]
Bins = Annotated[Whole, Field(ge=1, le=100_000)]
_Width = Annotated[Whole, Field(ge=1, le=100_000)]
Seed = Annotated[Whole, Field(ge=0, le=2**32 - 1)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(gt=0, lt=1)]
Widths = Annotated[tuple[_Width, ...], BeforeValidator(_as_widths), AfterValidator(_not_too_large)]


class Settings(BaseModel, defer_build=True):
    """An immutable block of settings that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)


S = TypeVar("S", bound=BaseModel)


@cache
def schema_of(estimator: type) -> type[Settings]:
    """Return a pydantic model of an estimator's settings, built from its constructor."""
    parameters = list(inspect.signature(estimator).parameters.values())
    fields: dict[str, Any] = {p.name: (p.annotation, p.default) for p in parameters}
    return create_model(estimator.__name__, __base__=Settings, **fields)


def settings_of(estimator: Any) -> Any:
    """Validate and return the current constructor arguments of an estimator."""
    kind: type = type(estimator)
    given = {name: getattr(estimator, name) for name in names_of(kind)}
    return validate(schema_of(kind), given, kind.__name__)


@cache
def names_of(estimator: type) -> list[str]:
    """Return the names of an estimator's settings, which is faster than calling `get_params`."""
    return list(schema_of(estimator).model_fields)


def seed_of(settings: Any) -> int:
    """Return the `random_state` setting as an integer, or a random seed if it is None."""
    return secrets.randbits(32) if settings.random_state is None else int(settings.random_state)


def validate(schema: type[S], given: object, where: str) -> S:
    """Validate settings against a schema, or raise InputError with one line per invalid key."""
    try:
        return schema.model_validate({} if given is None else given)
    except ValidationError as error:
        lines = (_explain(fault, schema, where) for fault in error.errors())
        raise InputError("\n".join(first_faults(lines))) from None


def _explain(fault: ErrorDetails, schema: type[BaseModel], where: str) -> str:
    path = [part for part in fault["loc"] if isinstance(part, str)]  # List indices are left out.
    if fault["type"] == "invalid_key":
        path = list(map(str, fault["loc"]))
    key = ".".join(map(shorten, filter(None, [where, *path])))
    for name in path[:-1]:
        schema = _nested_block(schema, name)
    if fault["type"] in ("extra_forbidden", "invalid_key"):
        return f"{key}: unknown key. {suggest(path[-1], schema.model_fields)}"
    if fault["type"] == "missing":
        return f"{key}: this key is required."

    value, context = fault["input"], fault.get("ctx", {})
    message = f"{key}: {_requirement(fault)}, not {quote(value)}."
    if fault["type"] == "literal_error":
        choices = re.findall("'(.*?)'", context["expected"])
        return f"{message} {suggest(value, choices)}"
    if (nearest := _nearest_number(fault["type"], value, context)) is not None:
        return f"{message} The nearest valid value is {nearest:.10g}."
    field = schema.model_fields.get(path[-1]) if path else None
    if field is not None and isinstance(field.default, int | float | str):
        return f"{message} The default is {field.default!r}."
    return message


def _nested_block(schema: type[BaseModel], name: str) -> type[BaseModel]:
    annotation = schema.model_fields[name].annotation
    options = (annotation, *get_args(annotation))
    return next(o for o in options if isinstance(o, type) and issubclass(o, BaseModel))


def _requirement(fault: ErrorDetails) -> str:
    kind = fault["type"]
    if kind.startswith("int_"):
        return "must be a whole number"
    if kind.startswith("float_"):
        return "must be a number"
    if kind in ("model_type", "dict_type"):
        return "must be a block of `key: value` lines"
    if kind == "path_type":
        return "must be a file's path"
    return fault["msg"].removeprefix("Value error, ").replace("Input should", "must")


def _nearest_number(kind: str, value: Any, context: Mapping[str, Any]) -> float | None:
    if kind == "int_from_float":
        return max(1, round(float(value)))
    bound: float | None = context.get("ge", context.get("le"))
    return bound
