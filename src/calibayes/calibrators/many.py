"""Fitting many calibrators, together where they can be."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from calibayes._errors import InputError, warn
from calibayes._settings import Positive, Settings, validate
from calibayes.calibrators.base import Calibrator, checked_for, fit_group
from calibayes.predictions import ArrayLike

C = TypeVar("C", bound=Calibrator)

MEMORY_MB = 250


class _Budget(Settings):
    memory_mb: Positive


def fit_many(
    calibrators: Iterable[C],
    scores: ArrayLike,
    labels: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    memory_mb: float = MEMORY_MB,
) -> list[C]:
    """Fit every calibrator on the same rows, in place, and return them in order.

    Decoupled networks that differ only in `alpha`, `beta`, `initial_log_variance` or `samples`
    train together if they have as many epochs, in groups that take about `memory_mb` beside the
    rows. Each ends as it would have alone, up to rounding.

    One that diverges does not stop the others. It gives a warning, its `failure_` holds the
    reason, and using it raises `DivergedError`.
    """
    calibrators = list(calibrators)
    budget = validate(_Budget, {"memory_mb": memory_mb}, "").memory_mb
    for alike in _alike(calibrators):
        data, layout = checked_for(calibrators[alike[0]], scores, labels, sample_weight)
        members = [calibrators[index] for index in alike]
        for group in groups_of(members, len(data), len(data.classes), budget):
            for failure in fit_group([members[index] for index in group], data, layout):
                warn(str(failure), RuntimeWarning)
    return calibrators


def groups_of(
    calibrators: Sequence[Calibrator], rows: int, classes: int, memory_mb: float
) -> list[list[int]]:
    """The positions of those that train in one pass. One that exceeds the budget goes alone."""
    groups = []
    for alike in _alike(calibrators):
        most = max(1, memory_mb // calibrators[alike[0]]._cost(rows, classes).megabytes)
        groups += [each.tolist() for each in np.array_split(alike, -(len(alike) // -int(most)))]
    return groups


def _alike(calibrators: Sequence[Calibrator]) -> list[list[int]]:
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for index, each in enumerate(calibrators):
        if not isinstance(each, Calibrator):
            raise InputError(f"Expected calibrators such as TemperatureScaling(), not {each}.")
        alike[type(each), tuple(np.ravel(each.classes).tolist()), each._group()].append(index)
    return list(alike.values())
