"""A monitor's repairs of a calibrator, which make it another calibrator of the same class.

With p(z) the calibrator's probabilities for the logits z, what is served is the mixture

    sum over repairs of  share * softmax(scale * log p(input_scale * z) + biases)
"""

from collections.abc import Iterator
from functools import reduce
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from calibayes.data.arrays import PROBABILITY_FLOOR, Floats, namespace, softmax
from calibayes.errors import InputError
from calibayes.storage.model_file import Arrays

if TYPE_CHECKING:
    from calibayes.calibrators.base import Calibrator

#: In a repaired calibrator's state: a (K, 3 + C) table, with these columns.
REPAIRS = "repairs"
#: In a state whose repairs must keep top classes: True for all rows, or the decision thresholds.
KEEPS_TOP = "repairs_keep_top"
SHARE, INPUT_SCALE, SCALE, BIASES = 0, 1, 2, slice(3, None)

_MOST_REPAIRS = 100


def no_repairs(classes: int, count: int = 1) -> Floats:
    """A table of repairs that change nothing. The first has all the weight."""
    table = np.zeros((count, 3 + classes))
    table[:, [INPUT_SCALE, SCALE]], table[0, SHARE] = 1, 1
    return table


def each_repair(
    calibrator: "Calibrator", table: Floats, logits: Floats, plain: Floats
) -> Iterator[Floats]:
    """Each one's (n, C) probabilities, from finite logits and the calibrator's own answer."""
    xp = namespace(logits)
    predict = calibrator._predict if xp is np else calibrator._trace
    for repair in table:
        probs = plain if repair[INPUT_SCALE] == 1 else predict(float(repair[INPUT_SCALE]) * logits)
        log_probs = xp.log(xp.maximum(probs, PROBABILITY_FLOOR))
        repaired = softmax(float(repair[SCALE]) * log_probs + repair[BIASES])
        yield calibrator._constrain(repaired, plain)


def mix_repairs(
    calibrator: "Calibrator", table: Floats | None, logits: Floats, plain: Floats
) -> Floats:
    if table is None:
        return plain
    parts = zip(
        table[:, SHARE].tolist(), each_repair(calibrator, table, logits, plain), strict=True
    )
    mixed: Floats = reduce(add, (share * probs for share, probs in parts))
    return mixed


def check_repairs(state: Arrays, classes: int) -> None:
    if (table := state.get(REPAIRS)) is None:
        return
    fits = table.shape[1:] == (3 + classes,) and 0 < len(table) <= _MOST_REPAIRS
    if not (fits and np.isfinite(table).all() and np.isclose(table[:, SHARE].sum(), 1)):
        raise InputError(f"The repairs do not fit {classes} classes.")
