"""A response and a calibrator together: fitting one, carrying it in a file, and using it."""

from collections.abc import Sequence
from copy import copy
from dataclasses import fields

import numpy as np

from calibayes.calibrators.adapting import repairs_of, with_repairs
from calibayes.calibrators.aware.response import Response
from calibayes.calibrators.aware.signs import Clean
from calibayes.calibrators.aware.training import FEWEST_ROWS, Lesson, ScoredRows, lessons_of
from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.fitting import C
from calibayes.calibrators.predicting import predict_logits
from calibayes.calibrators.repairs import KEEPS_TOP
from calibayes.data.arrays import Floats, Indices, floor_masks
from calibayes.data.rows import Rows
from calibayes.errors import InputError

PREFIX = "shift_"  # of a response's arrays, in a calibrator's state
_MOST_ROWS, _MOST_NUMBERS = 10_000, 2_000_000  # that are looked at, of any one batch


def learn(
    calibrator: Calibrator, clean: Rows, shifted: Sequence[Rows]
) -> tuple[Clean, list[list[Lesson]]]:
    """What the clean rows are like, and each shifted set's lessons."""
    if repairs_of(calibrator) is not None:
        raise InputError("That calibrator is already adapted or repaired. Give the one before it.")
    if not shifted:
        raise InputError("It takes at least one set of shifted rows, with their labels.")
    for place, each in enumerate([clean, *shifted]):
        if len(each) < FEWEST_ROWS:
            which = f"Shifted set {place}" if place else "The clean set"
            raise InputError(f"{which} has {len(each)} rows, and needs {FEWEST_ROWS}.")

    def rows(data: Rows) -> ScoredRows:
        data = data.take(_sample(data.scores))
        return ScoredRows(
            floor_masks(data.logits), predict_logits(calibrator, data.logits), data.labels
        )

    source = Clean.of(*rows(clean))
    return source, [list(lessons_of(source, rows(each), len(shifted))) for each in shifted]


def fit_response(calibrator: Calibrator, clean: Rows, shifted: Sequence[Rows]) -> Response:
    source, lessons = learn(calibrator, clean, shifted)
    return Response.of(source, [lesson for each in lessons for lesson in each])


def adapt(calibrator: C, response: Response, logits: Floats) -> C:
    """A copy of the plain calibrator, for this batch."""
    if not len(logits):
        raise InputError("There are no rows.")
    logits = logits[_sample(logits)]
    table, found = response.correct(floor_masks(logits), predict_logits(calibrator, logits))
    adapted = with_repairs(calibrator, table if found.applied else None)
    if found.applied:
        adapted._state = {**adapted._state, KEEPS_TOP: np.array(True)}
    adapted.adaptation_ = found
    return adapted


def attach(calibrator: C, response: Response) -> C:
    """A copy that predicts as before, and whose file holds the response."""
    own = {name: each for name, each in vars(response).items() if name != "clean"}
    new, arrays = copy(calibrator), vars(response.clean) | own
    new._state = {**calibrator._state, **{PREFIX + name: each for name, each in arrays.items()}}
    return new


def detach(calibrator: C) -> tuple[C, Response | None]:
    state, plain = calibrator._state, copy(calibrator)
    plain._state = {name: each for name, each in state.items() if not name.startswith(PREFIX)}
    if len(plain._state) == len(state):
        return calibrator, None
    clean = Clean(*(state[PREFIX + each.name] for each in fields(Clean)))
    return plain, Response(clean, *(state[PREFIX + each.name] for each in fields(Response)[1:]))


def _sample(scores: Floats) -> Indices:
    most = max(1000, min(_MOST_ROWS, _MOST_NUMBERS // scores.shape[1]))
    return np.sort(np.random.RandomState(0).permutation(len(scores))[:most])
