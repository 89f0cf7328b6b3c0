"""Every method with its default settings, ranked on rows that it was not fitted on."""

import math
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from calibayes.calibrators.methods import METHODS, fit_model
from calibayes.data.arrays import Floats, Indices
from calibayes.data.class_names import usual_event
from calibayes.data.rows import Rows
from calibayes.errors import DivergedError, InputError
from calibayes.execution.progress import Progress
from calibayes.extras import NotInstalledError, has_torch
from calibayes.metrics.bootstrap import ERRORS_TO_RANK, Interval, Options, resample
from calibayes.metrics.effect import Effect
from calibayes.metrics.rows import Scored
from calibayes.study.candidate import UNCALIBRATED
from calibayes.study.procedures import FOLDS, fold_numbers

_SCORES_TO_HOLD_OUT = 20_000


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

    @property
    def nll(self) -> float:
        return float(self.rows.losses["nll"].mean())


class Trial(NamedTuple):
    """A method's NLL on rows that it was not fitted on."""

    rows: int
    before: float
    after: float
    change: Interval
    changed: float  # the share of rows with another top class
    errors: int  # or, if they are fewer, the labels of other classes than the commonest


def compare(methods: Sequence[str], data: Rows, test: Rows | None, seed: int) -> Comparison:
    """Without `test`, each row is predicted by a fit to the other stratified folds."""
    if test is None:
        _check_folds(data)
    methods = list(dict.fromkeys(methods))
    if has_torch() and any(METHODS[method].traits.fits_with_torch for method in methods):
        import torch  # noqa: F401  (so that the import is in no method's time)

    before, after = data if test is None else test, None
    trials, failures = [_Outcome(UNCALIBRATED, {}, 0, Scored.of(before))], {}
    progress = Progress("Method", len(methods))
    for done, method in enumerate(methods, start=1):
        try:
            trial, calibrated = _try_method(method, data, test, seed)
            if trial.nll < min(each.nll for each in trials):
                after = calibrated  # only the best is kept, since each is as large as the scores
            trials.append(trial)
        except (DivergedError, NotInstalledError) as error:
            failures[method] = str(error)
        progress.update(done)

    trials.sort(key=lambda trial: trial.nll)
    best, measured = trials[0].rows, resample([each.rows for each in trials], Options())
    errors = int((1 - best.forecasts.correct).sum())
    entries = []
    for trial, measures in zip(trials, measured, strict=True):
        behind = measures.minus(measured[0])
        if trial is trials[0]:
            behind = dict.fromkeys(behind, Interval(0, 0, 0))
        is_close = errors < ERRORS_TO_RANK or behind["nll"].low <= 0
        entries.append(MethodResult(*trial[:3], measures.intervals(), behind, is_close))
    effect = Effect.of(before, after, event=usual_event(data.classes, data.labels))
    return Comparison(entries, failures, FOLDS if test is None else 1, errors, effect)


def try_on_held_out(method: str, settings: Mapping[str, Any], data: Rows, seed: int) -> Trial:
    """Cross-validate, but stop once enough rows were held out, or after one slow fit."""
    _check_folds(data)
    is_slow = bool(METHODS[method].traits.trial_settings(len(data)))
    count = 1 if is_slow else min(FOLDS, math.ceil(FOLDS * _SCORES_TO_HOLD_OUT / data.scores.size))
    folds = (
        fold_numbers(data.labels, seed)
        if data.task.is_exclusive
        else data.random_order(seed) % FOLDS
    )
    probs = np.empty_like(data.scores)
    for held_out in (folds == fold for fold in range(count)):
        with warnings.catch_warnings(action="ignore"):  # the fit on all rows has given them
            fitted = fit_model(method, data.take(~held_out), seed, settings)
        probs[held_out] = fitted.calibrate(data.take(held_out)).scores
    return trial_of(data.take(folds < count), probs[folds < count], data.labels)


def trial_of(held_out: Rows, probs: Floats, all_labels: Indices) -> Trial:
    before, after = Scored.of(held_out), Scored.of(held_out.with_probabilities(probs))
    measured = resample([before, after], Options(resamples=500))
    errors = max((1 - each.forecasts.correct).sum() for each in (before, after))
    known = all_labels[~np.isnan(all_labels)].astype(np.int64)
    return Trial(
        rows=len(held_out),
        before=measured[0].metrics["nll"].value,
        after=measured[1].metrics["nll"].value,
        change=measured[1].minus(measured[0])["nll"],
        changed=float(np.mean(before.predicted != after.predicted)),
        errors=int(min(errors, len(known) - np.bincount(known).max())),
    )


def _check_folds(data: Rows) -> None:
    if len(data) < FOLDS:
        raise InputError(f"There are {len(data)} rows, and {FOLDS} folds need at least as many.")


def _try_method(method: str, data: Rows, test: Rows | None, seed: int) -> tuple[_Outcome, Rows]:
    settings, seconds = METHODS[method].traits.trial_settings(len(data)), []

    def fit_and_predict(rows: Rows, others: Rows) -> Rows:
        start = time.perf_counter()
        fitted = fit_model(method, rows, seed, settings)
        seconds.append(time.perf_counter() - start)
        return fitted.calibrate(others)

    if test is not None:
        result = fit_and_predict(data, test)
    else:
        folds, probs = fold_numbers(data.labels, seed), np.empty_like(data.scores)
        for held_out in (folds == fold for fold in range(FOLDS)):
            probs[held_out] = fit_and_predict(data.take(~held_out), data.take(held_out)).scores
        result = data.with_probabilities(probs)
    return _Outcome(method, settings, float(np.median(seconds)), Scored.of(result)), result
