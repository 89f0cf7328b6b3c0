"""Fitting many calibrators on the same rows, in one pass where their settings allow it."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from calibayes.calibrators.base import C, Calibrator, Cost, fit_group, rows_to_fit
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
    groups: ArrayLike = None,
    *,
    times: ArrayLike = None,
    held_out: bool = False,
    memory_mb: float = MEMORY_MB,
) -> list[C]:
    """Fit several calibrators in place on the same rows, in one pass where that is possible.

    Decoupled networks train together if they have the same number of epochs and differ only in
    `alpha`, `beta`, `initial_log_variance` or `samples`. Each network ends as it would have alone,
    up to rounding.

    A calibrator that diverges does not stop the others. It gives a warning, its `failure_` holds
    the reason, and using it raises `DivergedError`.

    Parameters
    ----------
    calibrators : iterable of calibrators
        The calibrators to fit.
    scores, labels, sample_weight, groups, times, held_out
        The rows, in the form that a calibrator's `fit` takes.
    memory_mb : float
        The approximate memory, beyond that of the rows, that one group of networks may use.

    Returns
    -------
    list of calibrators
        The given calibrators, in the same order.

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
        data, like = rows_to_fit(
            calibrators[alike[0]], scores, labels, sample_weight, groups, times, held_out
        )
        members = [calibrators[index] for index in alike]
        for group in groups_of(members, len(data), len(data.classes), budget):
            for failure in fit_group([members[index] for index in group], data, like):
                warn(str(failure), RuntimeWarning)
    return calibrators


def groups_of(
    calibrators: Sequence[Calibrator], rows: int, classes: int, memory_mb: float
) -> list[list[int]]:
    """Return groups of indices of calibrators that can train together within the memory budget."""
    groups = []
    for alike in _alike(calibrators):
        size = max(1, memory_mb // fit_cost(calibrators[alike[0]], rows, classes).megabytes)
        groups += [each.tolist() for each in np.array_split(alike, math.ceil(len(alike) / size))]
    return groups


def fit_cost(calibrator: Calibrator, rows: int, classes: int) -> Cost:
    """Estimate the memory and the time that fitting the calibrator takes."""
    return calibrator.traits.fit_cost(settings_of(calibrator), rows, classes)


def _alike(calibrators: Sequence[Calibrator]) -> list[list[int]]:
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for index, each in enumerate(calibrators):
        if not isinstance(each, Calibrator):
            raise InputError(f"Expected calibrators such as TemperatureScaling(), not {each}.")
        alike[type(each), tuple(np.ravel(each.classes).tolist()), each._group()].append(index)
    return list(alike.values())
