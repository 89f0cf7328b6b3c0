"""Which calibrator wins. A holdout is small, so the lowest NLL on it is often luck."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import stdtrit

from calibayes.calibrators.methods import METHODS
from calibayes.data.arrays import Floats
from calibayes.metrics.bootstrap import ERRORS_TO_RANK
from calibayes.study.records import Choice, Record

Rule: TypeAlias = Literal["recommended", "lowest"]

_ERROR_RATE = 0.05  # for all rivals together
_TRUSTED = ("anchored", "temperature")  # in this order


def favourite_of(records: Sequence[Record]) -> Record:
    """What wins unless it is beaten: a trusted method at its plainest, or else the first record."""
    for method in _TRUSTED:
        fitted = [(each, each.candidate) for each in records if each.method == method]
        defaults = METHODS[method]().get_params()
        changes = [
            (sum(value != defaults[key] for key, value in candidate.settings.items()), place)
            for place, (_, candidate) in enumerate(fitted)
            if candidate and candidate.fit_on == "validation"
        ]
        if changes:
            return fitted[min(changes)[1]][0]
    return records[0]


def choose(records: Sequence[Record], losses: Sequence[Floats], rule: Rule) -> Choice:
    """`losses` has each record's NLL on each row of the holdout."""
    by_name = {record.name: each for record, each in zip(records, losses, strict=True)}
    ranked = sorted(by_name, key=lambda name: by_name[name].mean())
    if rule == "lowest":
        return Choice(winner=ranked[0])
    favourite = favourite_of(records)
    own, rivals = by_name[favourite.name], len(records) - 1
    errors = round(len(own) * (1 - favourite.holdout["accuracy"]))
    better = (name for name in ranked if is_beyond_noise(own - by_name[name], rivals))
    winner = next(better, favourite.name) if errors >= ERRORS_TO_RANK else favourite.name
    return Choice(winner=winner, favourite=favourite.name, errors=errors)


def is_beyond_noise(gains: Floats, rivals: int) -> bool:
    """Whether a rival's gain in NLL, row by row, passes two tests at Bonferroni's level.

    A bold rival gains a little on most rows and loses much on a few. If the holdout lacks those,
    the t-test is fooled. The likelihood ratio is not: where the favourite's probabilities are true,
    it exceeds 1 / level with a chance of at most that level.
    """
    level, rows = _ERROR_RATE / max(rivals, 1), len(gains)
    if gains.sum() <= -np.log(level):
        return False
    return bool(gains.mean() > stdtrit(rows - 1, 1 - level) * gains.std(ddof=1) / np.sqrt(rows))
