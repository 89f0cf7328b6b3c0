"""Ranking calibration methods, with their default settings, on rows they were not fitted on."""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from calibayes.calibrators.methods import METHODS
from calibayes.data.arrays import Floats
from calibayes.data.class_names import usual_event
from calibayes.data.confidence import Confidence
from calibayes.data.rows import Rows
from calibayes.decisions.automation import measure_automation
from calibayes.errors import DivergedError, InputError, warn
from calibayes.execution.progress import Progress
from calibayes.extras import NotInstalledError, has_torch
from calibayes.metrics.bootstrap import ERRORS_TO_RANK, Interval, Options, mean_losses, resample
from calibayes.metrics.discrimination import auc_and_precision
from calibayes.metrics.effect import Effect
from calibayes.metrics.events import Events
from calibayes.metrics.rows import Scored
from calibayes.study.candidate import UNCALIBRATED
from calibayes.study.feature_models import name_with_features
from calibayes.study.grid import supports
from calibayes.study.out_of_fold import held_by, out_of_fold
from calibayes.study.procedures import FOLDS, checked_folds
from calibayes.study.records import count_errors

_SCORES_TO_HOLD_OUT = 20_000  # `try_on_held_out` stops cross-validating after this many scores.


@dataclass(frozen=True)
class MethodResult:
    """One calibration method's results in a ranking. The field names are public as JSON keys."""

    method: str
    settings: dict[str, Any]  # the settings that differ from the method's defaults
    fit_seconds: float  # the median duration of one fit
    metrics: dict[str, Interval]
    behind: dict[str, Interval]  # this method's metrics minus the best method's, paired by row
    within_noise: bool  # whether the NLL is not significantly worse than the best method's
    auc: Interval | None = None  # for answers, how well the method tells right from wrong ones


@dataclass(frozen=True)
class Comparison:
    """A ranking of calibration methods and of the uncalibrated scores."""

    entries: list[MethodResult]  # sorted by NLL, with the best method first
    failures: dict[str, str]  # the error message of each method that could not be fitted
    skipped: list[str]  # the methods that were left out, as they are slow with so many classes
    folds: int  # the number of cross-validation folds, or 1 with separate test rows
    errors: int  # the best method's number of wrong predictions
    effect: Effect  # the evaluation of the best method


class Trial(NamedTuple):
    """The NLL or CRPS before and after a calibrator, on rows that it was not fitted on."""

    rows: int
    before: float
    after: float
    change: Interval
    changed: float  # the share of the predictions that the calibrator changes
    #: The number of wrong predictions, or of rows outside the most common class if that is smaller.
    errors: int
    #: If features were used, the NLL of the calibrator without them, and how they change that NLL.
    alone: float | None = None
    by_features: Interval | None = None
    are_answers: bool = False
    #: Whether the scores are ratings. `before` is then the NLL of one probability for all answers.
    are_ratings: bool = False
    are_forecasts: bool = False


def compare(methods: Sequence[str], data: Rows, test: Rows | None, seed: int) -> Comparison:
    """Fit each method on `data`, and rank the methods by their NLL on `test`.

    Without `test`, the methods are cross-validated on `data`. Without `methods`, every method that
    supports the rows' task and is practical for their number of classes is compared. If the rows
    have features, each of the given `methods`, or else the default method, is also ranked with its
    correction by those features.
    """
    if data.task.is_forecast:
        raise InputError(
            "Forecasts have only one calibration method, so there is nothing to rank. Fit it, and "
            "evaluate other rows with the fitted model."
        )
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = _ranked(methods, data, test, seed)
    # Every method and fold repeats the same warnings with other numbers, so each is given once.
    for each in {re.sub(r"\d+|'.*?'", "", str(x.message)): x for x in caught}.values():
        warn(str(each.message), each.category)
    return result


def _ranked(methods: Sequence[str], data: Rows, test: Rows | None, seed: int) -> Comparison:
    data, folds = checked_folds(data, seed) if test is None else (data, [])
    corrected = set(methods or ["anchored"]) if data.features else set()
    usual = [each for each in METHODS if supports(each, data.task)]
    skipped = [] if methods else [each for each in usual if _is_too_slow(each, data)]
    methods = [each for each in dict.fromkeys(methods or usual) if each not in skipped]
    if has_torch() and any(METHODS[method].traits.fits_with_torch for method in methods):
        import torch  # noqa: F401  (Importing torch now keeps its import out of the timings.)

    before, after = data.take(held_by(folds)) if test is None else test, None
    scored = {UNCALIBRATED: Scored.of(before)} if before.states_probabilities else {}
    seconds, failures = {UNCALIBRATED: 0.0}, {}
    settings = {method: METHODS[method].traits.trial_settings(len(data)) for method in methods}

    def nll(method: str) -> float:
        return scored[method].forecasts.sampling.mean(scored[method].losses["nll"])

    progress = Progress("Method", len(methods))
    for done, method in enumerate(methods, start=1):
        try:
            given = method, settings[method], data, seed, folds, test
            found = out_of_fold(*given, uses_features=method in corrected)
            for name, fit in zip((method, name_with_features(method)), found, strict=False):
                scored[name], seconds[name] = Scored.of(fit.rows), fit.seconds
                settings[name] = settings[method]
                # Only the best probabilities are kept, since they are as large as the scores.
                after = fit.rows if min(scored, key=nll) == name else after
        except (DivergedError, NotInstalledError) as error:
            failures[method] = str(error)
        progress.update(done)

    if not scored:
        raise InputError(f"No method could be fitted. {' '.join(failures.values())}")
    ranked = sorted(scored, key=nll)
    measured = resample([scored[method] for method in ranked], Options())
    errors, entries = count_errors(scored[ranked[0]]), list[MethodResult]()
    for method, each in zip(ranked, measured, strict=True):
        behind = each.minus(measured[0])
        behind = behind if entries else dict.fromkeys(behind, Interval(0, 0, 0))
        is_close = errors < ERRORS_TO_RANK or behind["nll"].low <= 0
        about = method, settings.get(method, {}), seconds[method]
        auc = auc_and_precision(Events.of(own))[0] if (own := scored[method]).are_answers else None
        entries.append(MethodResult(*about, each.intervals(), behind, is_close, auc))
    effect = Effect.of(before, after, event=usual_event(data.classes, data.labels))
    # Each fold has its own calibrator, which would separate answers whose confidences are equal.
    has_own_order = test is not None or ranked[0] in map(name_with_features, corrected)
    effect.automation = measure_automation(before, after if has_own_order else None)
    return Comparison(entries, failures, skipped, len(folds) or 1, errors, effect)


def _is_too_slow(method: str, data: Rows) -> bool:
    traits = METHODS[method].traits
    limit = traits.max_compared_classes if data.task.is_exclusive else traits.max_compared_labels
    return len(data.classes) > limit


def try_on_held_out(method: str, settings: Mapping[str, Any], data: Rows, seed: int) -> Trial:
    """Cross-validate one method, using only as many folds as a reliable estimate needs.

    A method that is slow to fit gets a single fold.
    """
    is_slow = bool(METHODS[method].traits.trial_settings(len(data)))
    count = 1 if is_slow else math.ceil(FOLDS * _SCORES_TO_HOLD_OUT / data.scores.size)
    data, folds = checked_folds(data, seed)
    folds = folds[-count:]
    with warnings.catch_warnings(action="ignore"):  # The fit on all rows gave the same warnings.
        found = out_of_fold(method, settings, data, seed, folds, uses_features=bool(data.features))
    return trial_of(data.take(held_by(folds)), [each.rows.scores for each in found], data)


def trial_of(held_out: Rows, probs: Sequence[Floats], every: Rows) -> Trial:
    """Return the NLL of held-out rows before and after calibration.

    `probs` holds the probabilities that are calibrated from the scores alone, followed by any that
    are corrected by features. `every` holds the held-out rows and the rows that were fitted on.
    """
    if held_out.task.is_forecast:
        crps = mean_losses(held_out, held_out.with_probabilities(probs[0]))
        figures = crps["before"].value, crps["after"].value, crps["change"]
        count, units = held_out.sampling.rows, round(held_out.sampling.size)
        return Trial(count, *figures, 0, units, are_forecasts=True)
    if are_ratings := not held_out.states_probabilities:
        right = every.sampling.mean(every.labels)
        held_out = held_out.with_probabilities(np.tile([1 - right, right], (len(held_out), 1)))
    scored = [Scored.of(x) for x in (held_out, *map(held_out.with_probabilities, probs))]
    before, after, measured = scored[0], scored[-1], resample(scored, Options(resamples=500))
    has_features = len(probs) > 1
    is_known, counts = (
        ~np.isnan(every.labels),
        every.weights if every.sampling.are_counts else np.ones(len(every)),
    )
    sizes = np.bincount(every.labels[is_known].astype(np.int64), counts[np.nonzero(is_known)[0]])
    errors = max(count_errors(before), count_errors(after))
    return Trial(
        rows=held_out.sampling.rows,
        before=measured[0].metrics["nll"].value,
        after=measured[-1].metrics["nll"].value,
        change=measured[-1].minus(measured[0])["nll"],
        changed=before.forecasts.sampling.mean(before.predicted != after.predicted),
        errors=int(min(errors, sizes.sum() - sizes.max())),
        alone=measured[1].metrics["nll"].value if has_features else None,
        by_features=measured[2].minus(measured[1])["nll"] if has_features else None,
        are_answers=isinstance(held_out.task, Confidence),
        are_ratings=are_ratings,
    )
