"""Every method with its default settings, ranked on rows that it was not fitted on."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from calibayes.calibrators.base import traits_of
from calibayes.calibrators.fitting import fit_rows
from calibayes.calibrators.methods import METHODS, new_calibrator
from calibayes.calibrators.predicting import calibrate
from calibayes.errors import DivergedError, InputError
from calibayes.execution.progress import Progress
from calibayes.metrics.assessment import Effect
from calibayes.metrics.bootstrap import ERRORS_TO_RANK, Interval, Options, resample
from calibayes.metrics.rows import Scored
from calibayes.predictions import Predictions
from calibayes.study.grid import UNCALIBRATED
from calibayes.study.procedures import FOLDS, fold_numbers


@dataclass(frozen=True)
class MethodResult:
    method: str
    settings: dict[str, Any]  # those that are not the defaults
    fit_seconds: float  # of one fit
    metrics: dict[str, Interval]
    behind: dict[str, Interval]  # its metrics minus the winner's, paired by row
    within_noise: bool  # of the winner's NLL


@dataclass(frozen=True)
class Comparison:
    entries: list[MethodResult]  # by NLL, the winner first
    failures: dict[str, str]
    folds: int  # 1 if there is a test file
    errors: int  # the winner's
    effect: Effect  # of the winner


class _Outcome(NamedTuple):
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
    if any(traits_of(METHODS[method]).fits_with_torch for method in methods):
        import torch  # noqa: F401  (so that the import is in no method's time)

    before = Scored.of(data if test is None else test)
    trials, failures = [_Outcome(UNCALIBRATED, {}, 0, before)], {}
    progress = Progress("Method", len(methods))
    for done, method in enumerate(methods, start=1):
        try:
            trials.append(_try_method(method, data, test, seed))
        except DivergedError as error:
            failures[method] = str(error)
        progress.update(done)

    trials.sort(key=lambda trial: trial.rows.losses["nll"].mean())
    best, measured = trials[0].rows, resample([each.rows for each in trials], Options())
    errors = int((1 - best.forecasts.correct).sum())
    entries = []
    for trial, measures in zip(trials, measured, strict=True):
        behind = measures.minus(measured[0])
        if trial is trials[0]:
            behind = dict.fromkeys(behind, Interval(0, 0, 0))
        is_close = errors < ERRORS_TO_RANK or behind["nll"].low <= 0
        entries.append(MethodResult(*trial[:3], measures.intervals(), behind, is_close))
    effect = Effect.of(before, None if best is before else best)
    return Comparison(entries, failures, FOLDS if test is None else 1, errors, effect)


def _try_method(method: str, data: Predictions, test: Predictions | None, seed: int) -> _Outcome:
    settings, seconds = traits_of(METHODS[method]).trial_settings(len(data)), []

    def fit_and_predict(rows: Predictions, others: Predictions) -> Predictions:
        start = time.perf_counter()
        fitted = fit_rows(new_calibrator(method, rows, seed, settings), rows)
        seconds.append(time.perf_counter() - start)
        return calibrate(fitted, others)

    if test is not None:
        result = fit_and_predict(data, test)
    else:
        folds, probs = fold_numbers(data.labels, seed), np.empty_like(data.scores)
        for held_out in (folds == fold for fold in range(FOLDS)):
            probs[held_out] = fit_and_predict(data.take(~held_out), data.take(held_out)).scores
        result = data.with_probabilities(probs)
    return _Outcome(method, settings, float(np.median(seconds)), Scored.of(result))
