"""Fitting many calibrators, together where they can be."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from calibayes.calibrators.base import Calibrator, Cost
from calibayes.calibrators.fitting import C, fit_group
from calibayes.calibrators.inputs import rows_to_fit
from calibayes.data.containers import ArrayLike
from calibayes.errors import InputError, warn
from calibayes.execution.runner import MEMORY_MB
from calibayes.settings import Positive, Settings, settings_of, validate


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

    Examples
    --------
    >>> import calibayes as cb
    >>> grid = [cb.DecoupledBNN(beta=beta, epochs=5) for beta in (0.1, 1, 10)]
    >>> fitted = cb.fit_many(grid, [-2.0, 1.0, -1.0, 3.0], [0, 0, 1, 1])
    >>> [each.failure_ for each in fitted]
    [None, None, None]
    """
    calibrators = list(calibrators)
    budget = validate(_Budget, {"memory_mb": memory_mb}, "").memory_mb
    for alike in _alike(calibrators):
        data, layout = rows_to_fit(calibrators[alike[0]], scores, labels, sample_weight)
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
        most = max(1, memory_mb // fit_cost(calibrators[alike[0]], rows, classes).megabytes)
        groups += [each.tolist() for each in np.array_split(alike, math.ceil(len(alike) / most))]
    return groups


def fit_cost(calibrator: Calibrator, rows: int, classes: int) -> Cost:
    return calibrator._traits.fit_cost(settings_of(calibrator), rows, classes)


def _alike(calibrators: Sequence[Calibrator]) -> list[list[int]]:
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for index, each in enumerate(calibrators):
        if not isinstance(each, Calibrator):
            raise InputError(f"Expected calibrators such as TemperatureScaling(), not {each}.")
        alike[type(each), tuple(np.ravel(each.classes).tolist()), each._group()].append(index)
    return list(alike.values())
