"""Selecting a study's best calibrator.

Validation rows are few, so the lowest NLL on them is often due to chance. A trusted default
therefore has to show only that it improves on the raw scores, and any other calibrator has to be
significantly better. If the holdout is small, the evidence comes from cross-validation.
Forecasts are compared by their CRPS, and always in cross-validation.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import stdtrit

from calibayes.calibrators.methods import METHODS
from calibayes.data.arrays import Floats
from calibayes.data.sampling import Sampling
from calibayes.metrics.bootstrap import ERRORS_TO_RANK
from calibayes.study.candidate import UNCALIBRATED
from calibayes.study.records import Choice, Record

Rule: TypeAlias = Literal["recommended", "lowest"]

_ERROR_RATE = 0.05  # the chance of replacing the default choice although it is perfectly calibrated
_TRUSTED = ("anchored", "temperature")  # the default methods, in order of preference
_MIN_GAIN = 1.0  # the log-likelihood, in nats, that the default must gain over the raw scores
_MAX_CRPS_LOSS = 0.01  # the share of the CRPS by which the default may trail the raw forecasts
_ERRORS_OF_LARGE_HOLDOUT = 200  # With this many errors on the holdout, nothing is cross-validated.
_FINALISTS_PER_GRID = 3


def favourite_of(records: Sequence[Record]) -> Record:
    """Return the calibrator result that is a study's default choice.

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


def finalists_of(
    records: Sequence[Record], losses: Mapping[str, Floats], sampling: Sampling
) -> list[Record]:
    """Return the calibrators to cross-validate, given each one's NLL on each holdout row.

    There are none if the holdout is large. Otherwise they are the raw scores, the default choice,
    and the three best of each grid. A network that is slow to refit must be the best of its grid,
    and must lead the default calibrator by a standard error.
    """
    favourite = favourite_of(records)
    if favourite.errors >= _ERRORS_OF_LARGE_HOLDOUT and favourite.loss == "nll":
        return []
    names, places = {favourite.name}, Counter[str]()
    for record in sorted(records, key=lambda each: sampling.mean(losses[each.name])):
        places[record.grid] += 1
        gains, is_slow = losses[favourite.name] - losses[record.name], _is_slow_to_refit(record)
        leads = not favourite.candidate or sampling.mean(gains) > sampling.standard_error(gains)
        if places[record.grid] <= (int(leads) if is_slow else _FINALISTS_PER_GRID):
            names.add(record.name)
    return [record for record in records if record.name in names]


def _is_slow_to_refit(record: Record) -> bool:
    if not record.candidate or record.candidate.fit_on == "train":
        return False
    return METHODS[record.method].traits.fits_with_torch


def choose(
    records: Sequence[Record], losses: Mapping[str, Floats], rule: Rule, sampling: Sampling
) -> Choice:
    """Select a study's calibrator by the given rule, from the losses of rows that it did not see.

    Only a calibrator whose name is in `losses` can win, but every record counts as a comparison.
    """
    ranked = sorted(losses, key=lambda name: sampling.mean(losses[name]))
    if rule == "lowest":
        return Choice(winner=ranked[0], rows=sampling.rows)
    baseline = favourite = favourite_of(records).name
    helps = _helps
    if records[0].loss == "crps":
        # `is_significant` takes nats. A bias of b standard deviations costs about b^2 / 2 nats, and
        # raises the CRPS by about the same share, whatever the unit of the outcomes.
        helps, unit = _suits_forecasts, sampling.mean(losses[ranked[0]]) or 1
        losses = {name: each / unit for name, each in losses.items()}
    if UNCALIBRATED in losses and not helps(losses[UNCALIBRATED] - losses[favourite], sampling):
        baseline = UNCALIBRATED
    own, rivals = losses[baseline], len(records) - 1
    errors = next(record.errors for record in records if record.name == baseline)
    better = (name for name in ranked if is_significant(own - losses[name], rivals, sampling))
    winner = next(better, baseline) if errors >= ERRORS_TO_RANK else baseline
    return Choice(winner=winner, favourite=favourite, baseline=baseline, rows=sampling.rows)


def _helps(gains: Floats, sampling: Sampling) -> bool:
    """Return whether the default calibrator's per-row NLL gains over the raw scores justify it.

    A significance test would leave many miscalibrated models as they are. Accepting any gain would
    reward sharpening the scores of a sample that happens to have no errors.
    """
    return sampling.mean(gains) * sampling.total > _MIN_GAIN * sampling.design_effect(gains)


def _suits_forecasts(gains: Floats, sampling: Sampling) -> bool:
    """Return whether the calibrator's per-row gains, as shares of the mean CRPS, justify it.

    The calibrator costs little on forecasts that are right, so it may trail them by a standard
    error. That allowance is capped, because one huge loss is also only about one standard error.
    If the errors depend on each other in time, a correction of the past may not last, and the
    calibrator must lead by two standard errors.
    """
    error = sampling.standard_error(gains)
    needed = 2 * error if sampling.unit == "blocks" else -min(error, _MAX_CRPS_LOSS)
    return sampling.mean(gains) > needed


def is_significant(gains: Floats, rivals: int, sampling: Sampling) -> bool:
    """Return whether a calibrator's per-row NLL gains over the baseline are significant.

    The gains must pass a t-test and a likelihood-ratio test, both with Bonferroni's correction for
    the number of rivals. An overconfident rival gains a little on most rows and loses a lot on a
    few, which misleads the t-test if the sample lacks those few rows. The likelihood ratio is not
    misled: if the baseline's probabilities are true, the ratio exceeds 1 / level with a
    probability of at most that level. For weighted or dependent rows, the logarithm of the ratio is
    divided by the design effect, and the t-test counts independent units.
    """
    level, mean, units = _ERROR_RATE / max(rivals, 1), sampling.mean(gains), sampling.size
    total = mean * sampling.total
    if units < 2 or total <= -np.log(level) * sampling.design_effect(gains):
        return False
    error = np.sqrt(sampling.variance(gains - mean) * units / (units - 1))
    return bool(total > stdtrit(units - 1, 1 - level) * error)
