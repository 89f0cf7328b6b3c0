"""Selecting a study's best calibrator.

The holdout is small, so the lowest NLL on it is often due to chance. A trusted default therefore
wins unless another calibrator is significantly better.
"""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import stdtrit

from calibayes.calibrators.methods import METHODS
from calibayes.data.arrays import Floats
from calibayes.data.sampling import Sampling
from calibayes.metrics.bootstrap import ERRORS_TO_RANK
from calibayes.study.records import Choice, Record

Rule: TypeAlias = Literal["recommended", "lowest"]

_ERROR_RATE = 0.05  # the chance of replacing the default choice although it is perfectly calibrated
_TRUSTED = ("anchored", "temperature")  # the default methods, in order of preference


def favourite_of(records: Sequence[Record]) -> Record:
    """Return the calibrator result that a study selects unless another is significantly better.

    This is the anchored network, or else temperature scaling, with the settings closest to the
    defaults. Without either method it is the first record: the uncalibrated model, if any.
    """
    for method in _TRUSTED:
        fitted = [(each, each.candidate) for each in records if each.method == method]
        defaults = METHODS[method]().get_params()
        changes = [
            (sum(value != defaults[key] for key, value in candidate.settings.items()), place)
            for place, (_, candidate) in enumerate(fitted)
            if candidate and candidate.fit_on == "validation" and not candidate.uses_features
        ]
        if changes:
            return fitted[min(changes)[1]][0]
    return records[0]


def choose(
    records: Sequence[Record], losses: Sequence[Floats], rule: Rule, sampling: Sampling
) -> Choice:
    """Select a study's calibrator by the given rule, from each one's NLL on each holdout row."""
    by_name = {record.name: each for record, each in zip(records, losses, strict=True)}
    ranked = sorted(by_name, key=lambda name: sampling.mean(by_name[name]))
    if rule == "lowest":
        return Choice(winner=ranked[0])
    favourite = favourite_of(records)
    own, rivals = by_name[favourite.name], len(records) - 1
    better = (name for name in ranked if is_significant(own - by_name[name], rivals, sampling))
    winner = next(better, favourite.name) if favourite.errors >= ERRORS_TO_RANK else favourite.name
    return Choice(winner=winner, favourite=favourite.name)


def is_significant(gains: Floats, rivals: int, sampling: Sampling) -> bool:
    """Return whether a calibrator's per-row NLL gains over the default choice are significant.

    The gains must pass a t-test and a likelihood-ratio test, both with Bonferroni's correction for
    the number of rivals. An overconfident rival gains a little on most rows and loses a lot on a
    few, which misleads the t-test if the holdout lacks those few rows. The likelihood ratio is not
    misled: if the favourite's probabilities are true, the ratio exceeds 1 / level with a
    probability of at most that level. For weighted or dependent rows, the logarithm of the ratio is
    divided by the design effect, and the t-test counts independent units.
    """
    level, mean, units = _ERROR_RATE / max(rivals, 1), sampling.mean(gains), sampling.size
    total = mean * sampling.total
    if units < 2 or total <= -np.log(level) * sampling.design_effect(gains):
        return False
    error = np.sqrt(sampling.variance(gains - mean) * units / (units - 1))
    return bool(total > stdtrit(units - 1, 1 - level) * error)
