"""Expanding the `fit` block of params.yaml into one calibrator per combination of settings."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple, get_origin

from pydantic import create_model

from calibayes.calibrators.base import CALIBRATORS
from calibayes.calibrators.methods import METHODS, new_calibrator
from calibayes.data.forecasts import FORECAST
from calibayes.data.rows import Rows
from calibayes.data.tasks import Task
from calibayes.errors import InputError, explaining, quote, shorten, suggest
from calibayes.settings import SampleCount, Seed, Settings, schema_of, validate
from calibayes.study.candidate import (
    MAX_DATASETS,
    SELECTED,
    UNCALIBRATED,
    Candidate,
    FitOn,
    format_setting,
)
from calibayes.study.feature_models import name_with_features

MAX_CANDIDATES = 10_000  # the limit for all grids together

# These calibrator arguments come from the data or from the top-level keys of params.yaml.
_NOT_IN_PARAMS = ("scores", "classes", "random_state", "device")


class Grid(NamedTuple):
    """One entry of the `fit` block of params.yaml, with the values to try for each setting."""

    name: str
    method: str
    axes: dict[str, list[object]]
    datasets: list[str] | None

    @property
    def size(self) -> int:
        """The number of combinations of settings in the grid, computed without creating them."""
        return math.prod(map(len, self.axes.values()))


def read_grid(grid: str, block: object, where: str) -> Grid:
    """Validate one entry of the `fit` block of params.yaml, which errors refer to as `where`."""
    if grid.lower() in (UNCALIBRATED, SELECTED):
        raise InputError(f"{where}: that name is taken by a built-in row of results. Rename it.")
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
    # Validating one combination of settings first reports an unknown key before a large grid is
    # expanded.
    validate(_schema(method), {key: values[0] for key, values in axes.items()}, where)
    return Grid(grid, method, axes, datasets)


def check_size(grids: Collection[Grid]) -> None:
    """Raise InputError if the hyperparameter grids together define too many calibrators."""
    if (total := sum(grid.size for grid in grids)) > MAX_CANDIDATES:
        largest = max(grids, key=lambda grid: grid.size)
        raise InputError(
            f"fit: the grids have {total:,} candidates in all, and the limit is "
            f"{MAX_CANDIDATES:,}. The largest is fit.{largest.name}, with {largest.size:,}."
        )


def expand(grid: str, block: object, where: str) -> list[Candidate]:
    """Return a calibrator configuration for each combination of settings in one `fit` entry."""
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
        candidates[name] = Candidate(  # Keyed by name, so a repeated value counts once.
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


def candidates_for(
    candidates: Sequence[Candidate], dataset: str, has_train: bool, like: Rows | None = None
) -> list[Candidate]:
    """Return the calibrator configurations that apply to a data set and can be fitted on it.

    `like` holds any rows of the data set. For multi-label rows and forecasts, methods that need
    one class per row are skipped, and a setting that has no meaning for them raises InputError.
    """
    candidates = [each for each in candidates if dataset in (each.datasets or [dataset])]
    if not candidates:
        raise InputError("No entry of `fit` lists this data set under `datasets`.")
    if like and not like.task.is_exclusive:
        candidates = [_for_task(x, like) for x in candidates if supports(x.method, like.task)]
        if not candidates:
            what = "forecasts" if like.task.is_forecast else "multi-label rows"
            raise InputError(f"No method in `fit` supports {what}. Add `anchored: {{}}`.")
    kept = [each for each in candidates if has_train or each.fit_on == "validation"]
    if lost := sorted({each.grid for each in candidates} - {each.grid for each in kept}):
        raise InputError(
            f"fit.{lost[0]}.fit_on: the value is 'train', but the data set has no train split. "
            "Add a train split, or choose 'validation'."
        )
    return kept


def feature_candidate(base: Candidate | None, like: Rows) -> Candidate:
    """Return the configuration that corrects `base`, or else the default method, by features."""
    base = base or _for_task(expand("anchored", {}, "fit.anchored")[0], like)
    names = {"name": name_with_features(base.name), "grid": f"{base.grid}+features"}
    return base.model_copy(update=names | {"uses_features": True})


def supports(method: str, task: Task) -> bool:
    """Return whether a calibration method supports a type of problem, such as multi-label.

    A method that trains with torch is too slow to fit once for each label of multi-label rows.
    """
    if task.is_forecast:
        return (method, FORECAST) in CALIBRATORS
    return task.is_exclusive or not METHODS[method].traits.fits_with_torch


def _for_task(candidate: Candidate, like: Rows) -> Candidate:
    """Return a calibrator configuration without the settings that the rows' problem type lacks."""
    with explaining(f"fit.{candidate.grid}", InputError):
        known = new_calibrator(candidate.method, like, 0, candidate.settings).get_params()
    settings = {key: value for key, value in candidate.settings.items() if key in known}
    return candidate.model_copy(update={"settings": settings})


@cache
def _schema(method: str) -> type[Settings]:
    own = schema_of(METHODS[method]).model_fields
    fields: dict[str, Any] = {
        name: (field.annotation, field) for name, field in own.items() if name not in _NOT_IN_PARAMS
    }
    if METHODS[method].traits.selects_samples:  # In a study, the default is to choose `samples`.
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
    if len(names) > MAX_DATASETS:
        raise InputError(f"{where}.datasets: has {len(names):,}. The limit is {MAX_DATASETS:,}.")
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
