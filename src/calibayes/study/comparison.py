"""Every method with its default settings, ranked on rows that it was not fitted on."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from calibayes._errors import DivergedError, InputError
from calibayes._progress import Progress
from calibayes.calibrators.methods import for_rows
from calibayes.metrics.assessment import Effect
from calibayes.metrics.bootstrap import ERRORS_TO_RANK, Interval, Options, resample
from calibayes.metrics.rows import Scored
from calibayes.predictions import Predictions
from calibayes.study.grid import UNCALIBRATED
from calibayes.study.procedures import FOLDS, fold_numbers

_DECOUPLED_STEPS = 2000  # its default of 1,000 epochs takes minutes for each fold


@dataclass(frozen=True)
class Entry:
    method: str
    settings: dict[str, Any]  # those that are not the defaults
    fit_seconds: float  # of one fit
    metrics: dict[str, Interval]
    behind: dict[str, Interval]  # its metrics minus the winner's, paired by row
    within_noise: bool  # of the winner's NLL


@dataclass(frozen=True)
class Comparison:
    entries: list[Entry]  # by NLL, the winner first
    failures: dict[str, str]
    folds: int  # 1 if there is a test file
    errors: int  # the winner's
    effect: Effect  # of the winner


class _Trial(NamedTuple):
    method: str
    settings: dict[str, Any]
    fit_seconds: float
    rows: Scored


def compare(
    methods: Sequence[str], data: Predictions, test: Predictions | None, seed: int
) -> Comparison:
    """Without `test`, each row is predicted by a fit to the other stratified folds."""
    if test is None and len(data) < FOLDS:
        raise InputError(f"There are {len(data)} rows, and {FOLDS} folds need at least as many.")
    if {"anchored", "decoupled"}.intersection(methods):
        import torch  # noqa: F401  (so that the import is in no method's time)

    before = Scored.of(data if test is None else test)
    trials, failures = [_Trial(UNCALIBRATED, {}, 0, before)], {}
    progress = Progress("Method", len(methods))
    for done, method in enumerate(methods, start=1):
        try:
            trials.append(_trial(method, data, test, seed))
        except DivergedError as error:
            failures[method] = str(error)
        progress.update(done)

    trials.sort(key=lambda trial: trial.rows.losses["nll"].mean())
    winner, measured = trials[0].rows, resample([each.rows for each in trials], Options())
    errors = int((1 - winner.forecasts.correct).sum())
    entries = []
    for trial, measures in zip(trials, measured, strict=True):
        behind = measures.minus(measured[0])
        if trial is trials[0]:
            behind = dict.fromkeys(behind, Interval(0, 0, 0))
        is_close = errors < ERRORS_TO_RANK or behind["nll"].low <= 0
        entries.append(Entry(*trial[:3], measures.intervals(), behind, is_close))
    effect = Effect.of(before, None if winner is before else winner)
    return Comparison(entries, failures, FOLDS if test is None else 1, errors, effect)


def _trial(method: str, data: Predictions, test: Predictions | None, seed: int) -> _Trial:
    settings, seconds = {}, []
    if method == "decoupled":
        settings["epochs"] = min(1000, math.ceil(_DECOUPLED_STEPS / (len(data) / 100)))

    def calibrated(rows: Predictions, others: Predictions) -> Predictions:
        start = time.perf_counter()
        fitted = for_rows(method, rows, seed, settings)._fit_checked(rows, len(rows.classes))
        seconds.append(time.perf_counter() - start)
        return fitted._calibrated(others)

    if test is not None:
        result = calibrated(data, test)
    else:
        folds, probs = fold_numbers(data.labels, seed), np.empty_like(data.scores)
        for held_out in (folds == fold for fold in range(FOLDS)):
            probs[held_out] = calibrated(data.take(~held_out), data.take(held_out)).scores
        result = data.with_probabilities(probs)
    return _Trial(method, settings, float(np.median(seconds)), Scored.of(result))
