"""Comparing a study's calibrators on the holdout and by cross-validation, and selecting one."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from calibayes.calibrators.decoupled.calibrator import SAMPLE_GRID
from calibayes.calibrators.many import fit_cost
from calibayes.calibrators.methods import new_calibrator, selects_samples
from calibayes.data.arrays import Floats
from calibayes.data.rows import Rows
from calibayes.errors import DivergedError, InputError
from calibayes.execution.progress import log
from calibayes.execution.runner import Runner
from calibayes.metrics.bootstrap import mean_intervals
from calibayes.storage.cache import Cache
from calibayes.study.candidate import Candidate
from calibayes.study.fitting import for_training
from calibayes.study.out_of_fold import held_by, out_of_fold
from calibayes.study.procedures import Splits
from calibayes.study.records import Choice, Record, measure_rows
from calibayes.study.scoring import (
    LoadedRecord,
    Selection,
    as_given,
    calibrated,
    measure_each,
    sample_seconds,
)
from calibayes.study.selection import choose, favourite_of, finalists_of


def validate_records(
    records: Sequence[Record],
    folder: Path,
    splits: Splits,
    settings: Selection,
    runner: Runner,
    cache: Cache,
) -> Choice:
    """Measure a study's calibrators on held-out rows, record the results, and select the best.

    This also chooses K*, the number of weight samples, for each decoupled network.
    """
    holdout, (rows, folds) = splits.holdout, splits.folds
    inputs = [splits.validation.content(), holdout.content(), splits.seed, settings.criterion]

    def seconds(each: Candidate) -> float:
        count = len(holdout) + len(splits.for_choosing_k(each.fit_on))
        return SAMPLE_GRID[-1] * sample_seconds(each, count, len(holdout.classes))

    about = "Validating", inputs, _validate, (splits, settings), seconds
    results, losses = measure_each(*about, records, folder, runner, cache), {}
    for record, result in zip(records, results, strict=True):
        losses[record.name] = np.array(result.pop("losses"))
        record.add(**result)

    comparisons = [(holdout, losses)]
    finalists = finalists_of(records, losses, holdout.sampling)
    if settings.winner == "recommended" and len(finalists) > 1:
        where = folder, for_training(runner), cache
        if found := _cross_validated(finalists, losses, splits, inputs, *where):
            comparisons.append((rows.take(held_by(folds)), found))
    judged, losses = comparisons[-1]
    choice = choose(records, losses, settings.winner, judged.sampling)
    for held, each in comparisons:
        _record_gaps(records, each, choice.winner, held, splits.seed)
    return choice


def _cross_validated(
    finalists: Sequence[Record],
    on_holdout: Mapping[str, Floats],
    splits: Splits,
    inputs: object,
    folder: Path,
    runner: Runner,
    cache: Cache,
) -> dict[str, Floats]:
    """Add the other folds to each finalist's results, and return its loss on each held-out row.

    A calibrator that cannot be fitted on some fold is left out. If that is the default choice, the
    result is empty.
    """
    rows, folds = splits.folds
    held, size = held_by(folds), (int(folds[-1].fitted.sum()), len(rows.classes))
    samples = {record.name: record.k or 1 for record in finalists}

    def seconds(each: Candidate) -> float:
        cost = fit_cost(new_calibrator(each.method, rows, 0, each.settings), *size)
        fits = len(folds) - 1 if each.fit_on == "validation" else 0
        predicting = samples[each.name] * sample_seconds(each, *size)
        return fits * (cost.shared_seconds + cost.seconds) + predicting

    about = "Cross-validating", inputs, _on_other_folds, (splits, runner.device), seconds
    results = measure_each(*about, finalists, folder, runner, cache)
    favourite, found = favourite_of(finalists), {}
    for record, result in zip(finalists, results, strict=True):
        if "failure" in result:
            log.info(f"{record.name} cannot be cross-validated. {result['failure']}")
            if record is favourite:
                return {}
    judged, is_holdout = rows.take(held), folds[-1].held[held]
    for record, result in zip(finalists, results, strict=True):
        if "failure" not in result:
            found[record.name] = losses = np.empty(len(judged))
            losses[is_holdout], losses[~is_holdout] = on_holdout[record.name], result["losses"]
            record.cv_loss = judged.sampling.mean(losses) / _labels_per_row(judged)
            record.errors += result["errors"]
    return found


def _record_gaps(
    records: Sequence[Record], losses: Mapping[str, Floats], winner: str, rows: Rows, seed: int
) -> None:
    """Record how far the loss of each calibrator in `losses` is above the winner's on the rows."""
    compared = [record for record in records if record.name in losses]
    gaps = np.column_stack([losses[record.name] - losses[winner] for record in compared])
    intervals = mean_intervals(gaps / _labels_per_row(rows), seed, rows.sampling)
    for record, behind in zip(compared, intervals, strict=True):
        record.behind = behind


def _labels_per_row(rows: Rows) -> float:
    """Return the mean number of known labels, which turns a row's loss into a label's NLL."""
    return rows.sampling.mean((~np.isnan(rows.labels)).reshape(len(rows), -1).sum(axis=1))


def _validate(shared: tuple[Splits, Selection], subject: LoadedRecord) -> dict[str, Any]:
    (splits, settings), (record, calibrator) = shared, subject
    entry: dict[str, Any] = {}
    if record.candidate and selects_samples(calibrator):
        if record.candidate.selects_k:
            rows = splits.for_choosing_k(record.candidate.fit_on)
            calibrator.select_samples(
                as_given(rows),
                rows.label_names,
                criterion=settings.criterion,
                sample_weight=rows.weights,
            )
            entry["selection"] = {k: curve.tolist() for k, curve in calibrator.selection_.items()}
        entry["k"] = calibrator.samples
    rows = calibrated(calibrator, splits.holdout)
    found, errors = measure_rows(rows)
    return entry | {"holdout": found} | _losses(rows, errors)


def _on_other_folds(shared: tuple[Splits, str], subject: LoadedRecord) -> dict[str, Any]:
    """Measure a calibrator on all folds but the holdout, and refit it if it has seen their rows."""
    (splits, device), (record, calibrator) = shared, subject
    rows, (*folds, _) = splits.folds
    each, chosen = record.candidate, {"samples": record.k} if record.k else {}
    if each and each.fit_on == "validation":
        settings = each.settings | chosen | ({"device": device} if record.selects_samples else {})
        given = each.method, settings, rows, each.seed_or(splits.seed), folds
        try:
            with warnings.catch_warnings(action="ignore"):  # The stage `fit` gave these warnings.
                rows = out_of_fold(*given, uses_features=each.uses_features)[-1].rows
        except (DivergedError, InputError) as error:
            return {"failure": str(error)}
    else:
        rows = calibrated(calibrator and calibrator.set_params(**chosen), rows.take(held_by(folds)))
    return _losses(rows, measure_rows(rows)[1])


def _losses(rows: Rows, errors: int) -> dict[str, Any]:
    losses = rows.task.losses(rows.scores, rows.labels)[0]
    return {"errors": errors, "losses": losses.tolist()}
