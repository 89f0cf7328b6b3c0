"""Choosing K* on validation rows, and scoring on test rows. Both are kept on the shelf."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from calibayes import metrics
from calibayes._settings import Count, Settings
from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.decoupled import SAMPLE_GRID, Criterion, DecoupledBNN
from calibayes.calibrators.decoupled.costs import prediction_seconds
from calibayes.calibrators.methods import load
from calibayes.metrics.assessment import BINS, Effect, Groups
from calibayes.metrics.bins import top_class
from calibayes.metrics.bootstrap import Interval, mean_intervals
from calibayes.metrics.rows import Scored
from calibayes.metrics.scores import checked, nll_by_row
from calibayes.predictions import Floats, Indices, Predictions
from calibayes.study.procedures import Splits
from calibayes.study.records import Measures, Record
from calibayes.study.runner import Runner, Task
from calibayes.study.shelf import Shelf, keep_at, kept_at

#: A record and its calibrator, which is None for the uncalibrated model.
Subject: TypeAlias = tuple[Record, Calibrator | None]

_EXACT_UP_TO_K = 1000  # above that, ties are too rare to pay for a second pass in float64


class Selection(Settings):
    """The `select_k` block of params.yaml."""

    criterion: Criterion = "ece"


class Evaluation(Settings):
    """The `evaluate` block of params.yaml."""

    large_k: Count = 20_000


def validate_records(
    records: Sequence[Record],
    folder: Path,
    splits: Splits,
    settings: Selection,
    runner: Runner,
    shelf: Shelf,
) -> None:
    """Add K* and the holdout's measures to the records of the calibrators in `folder`."""
    holdout = splits.holdout

    def draws_and_rows(record: Record) -> tuple[int, int]:
        is_on_train = record.candidate and record.candidate.fit_on == "train"
        return SAMPLE_GRID[-1], len(holdout) * (6 if is_on_train else 2)

    job = _Job("Validating", _validated, (splits, settings), draws_and_rows)
    about = [splits.validation.digest(), splits.seed, settings.model_dump()]
    entries = job.entries(records, folder, len(holdout.classes), runner, shelf, about)
    losses = [np.array(entry.pop("losses")) for entry in entries]
    for record, entry, behind in zip(
        records, entries, behind_the_best(losses, splits.seed), strict=True
    ):
        record.add(**entry, behind=behind)


def evaluate_records(
    records: Sequence[Record],
    folder: Path,
    test: Predictions,
    settings: Evaluation,
    runner: Runner,
    shelf: Shelf,
) -> None:
    """Add the test measures: as each calibrator is saved, and at the large K."""
    job = _Job("Scoring", _evaluated, (test, settings), lambda _: (settings.large_k, len(test)))
    about = [test.digest(), settings.model_dump()]
    entries = job.entries(records, folder, len(test.classes), runner, shelf, about)
    for record, entry in zip(records, entries, strict=True):
        record.add(**entry)


def behind_the_best(losses: Sequence[Floats], seed: int) -> list[Interval]:
    """Each (n,) loss's mean minus the lowest mean, with an interval that is paired by row."""
    best = min(losses, key=np.mean)
    return mean_intervals(np.column_stack(losses) - best[:, None], seed)


def effect_of(calibrator: Calibrator | None, test: Predictions) -> Effect:
    if calibrator is None:
        return Effect.of(Scored.of(test))
    after = test.with_probabilities(_probabilities(calibrator, test))
    return Effect.of(Scored.of(test), Scored.of(after))


class _Job(NamedTuple):
    """The same work on each calibrator."""

    what: str
    function: Callable[[Any, Subject], dict[str, Any]]
    shared: Any
    draws_and_rows: Callable[[Record], tuple[int, int]]  # if it is a decoupled network

    def entries(
        self,
        records: Sequence[Record],
        folder: Path,
        classes: int,
        runner: Runner,
        shelf: Shelf,
        about: object,
    ) -> list[dict[str, Any]]:
        places = [shelf.place(self.what, about, _identity(each, folder)) for each in records]
        tasks = []
        for place, record in dict(zip(places, records, strict=True)).items():
            if kept_at(place) is None:
                draws, rows = self.draws_and_rows(record)
                hidden = record.candidate.settings.get("hidden") if record.candidate else None
                seconds = (
                    0.05 if hidden is None else prediction_seconds(hidden, classes, rows, draws)
                )
                subject = partial(_subject, record, folder, runner.device)
                tasks.append(Task(place, subject, seconds, uses_torch=hidden is not None))
        what = f"{self.what} {len(tasks):,} new model(s)"
        for place, entry in runner.run(what, self.function, self.shared, tasks):
            keep_at(place, entry)
        return [kept_at(place) or {} for place in places]


def _identity(record: Record, folder: Path) -> object:
    if not (candidate := record.candidate):
        return None
    with (folder / candidate.file_name).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return digest, candidate.fit_on, candidate.selects_k


def stored_calibrator(record: Record, folder: Path, device: str) -> Calibrator | None:
    calibrator = load(folder / record.candidate.file_name) if record.candidate else None
    if isinstance(calibrator, DecoupledBNN):
        calibrator.device = device
    return calibrator


def _subject(record: Record, folder: Path, device: str) -> Subject:
    return record, stored_calibrator(record, folder, device)


def _validated(shared: tuple[Splits, Selection], subject: Subject) -> dict[str, Any]:
    (splits, settings), (record, calibrator) = shared, subject
    entry: dict[str, Any] = {}
    if record.candidate and isinstance(calibrator, DecoupledBNN):
        if record.candidate.selects_k:
            rows = splits.for_choosing_k(record.candidate.fit_on)
            calibrator.select_samples(
                rows.scores, rows.label_names, criterion=settings.criterion, bins=BINS
            )
            entry["selection"] = {k: curve.tolist() for k, curve in calibrator.selection_.items()}
        entry["k"] = calibrator.samples
    holdout = splits.holdout
    probs = _probabilities(calibrator, holdout)
    losses = nll_by_row(checked(probs, holdout.labels)).tolist()
    return entry | {"holdout": measures(probs, holdout.labels), "losses": losses}


def _evaluated(shared: tuple[Predictions, Evaluation], subject: Subject) -> dict[str, Any]:
    (test, settings), (_, calibrator) = shared, subject
    entry, probs = {}, None
    if isinstance(calibrator, DecoupledBNN):
        counts = sorted({calibrator.samples, settings.large_k})
        staged = dict(
            zip(counts, calibrator.staged_predict_proba(test.scores, counts), strict=True)
        )
        entry["test_large_k"] = measures(staged[settings.large_k], test.labels)
        probs = staged[calibrator.samples] if calibrator.samples > _EXACT_UP_TO_K else None
    probs = _probabilities(calibrator, test) if probs is None else probs
    return entry | {
        "test": measures(probs, test.labels) | {"ece_floor": metrics.ece_floor(probs, BINS)},
        "reliability": Groups.by_confidence(top_class(checked(probs, test.labels))).model_dump(),
    }


def predicted(calibrator: Calibrator, scores: Floats) -> Floats:
    """`predict_proba`, in float32 where K is large."""
    if isinstance(calibrator, DecoupledBNN) and calibrator.samples > _EXACT_UP_TO_K:
        return next(calibrator.staged_predict_proba(scores, [calibrator.samples]))
    return calibrator.predict_proba(scores)


def _probabilities(calibrator: Calibrator | None, data: Predictions) -> Floats:
    return data.probabilities if calibrator is None else predicted(calibrator, data.scores)


def measures(probs: Floats, labels: Indices) -> Measures:
    return {
        "accuracy": metrics.accuracy(probs, labels),
        "ece": metrics.ece(probs, labels, BINS),
        "mce": metrics.mce(probs, labels, BINS),
        "nll": metrics.nll(probs, labels),
        "brier": metrics.brier(probs, labels),
    }
