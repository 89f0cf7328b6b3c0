"""Choosing K* on validation rows, and scoring on test rows. Both are cached."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from calibayes import metrics
from calibayes.calibrators.base import Calibrator, calibrator_of
from calibayes.calibrators.decoupled.calibrator import SAMPLE_GRID, Criterion
from calibayes.calibrators.methods import identity_model, selects_samples
from calibayes.data.arrays import Floats, Indices
from calibayes.data.class_names import usual_event
from calibayes.data.rows import Rows
from calibayes.execution.runner import Runner, Task
from calibayes.loading import load_model
from calibayes.metrics.bins import calibration_forecasts
from calibayes.metrics.bootstrap import mean_intervals
from calibayes.metrics.effect import Effect
from calibayes.metrics.groups import BINS, Groups
from calibayes.metrics.scores import checked_probs, nll_by_row
from calibayes.metrics.segments import SegmentColumns
from calibayes.model.model import Model
from calibayes.settings import SampleCount, Settings
from calibayes.storage.cache import Cache
from calibayes.storage.hashing import content_hash
from calibayes.storage.splits import read_split
from calibayes.study.candidate import Candidate
from calibayes.study.deciding import selected_file
from calibayes.study.procedures import Splits
from calibayes.study.records import Choice, Measures, Record, Results
from calibayes.study.selection import Rule, choose

#: A record and its calibrator, which is None for the uncalibrated model.
LoadedRecord: TypeAlias = tuple[Record, Calibrator | None]

_EXACT_UP_TO_K = 1000  # above that, ties are too rare to pay for a second pass in float64


class Selection(Settings):
    """The `select_k` block of params.yaml."""

    criterion: Criterion = "ece"
    winner: Rule = "recommended"


class Evaluation(Settings):
    """The `evaluate` block of params.yaml."""

    large_k: SampleCount = 20_000


def validate_records(
    records: Sequence[Record],
    folder: Path,
    splits: Splits,
    settings: Selection,
    runner: Runner,
    cache: Cache,
) -> Choice:
    """Add K* and the holdout's measures to the records of those in `folder`, and choose one."""
    rows, classes = splits.holdout.scores.shape

    def seconds(each: Candidate) -> float:
        times = 6 if each.fit_on == "train" else 2  # the rows that choose K*, and the holdout
        return SAMPLE_GRID[-1] * each.traits.draw_seconds(each.settings, times * rows, classes)

    about = content_hash([splits.validation.content(), splits.seed, settings.criterion])
    job = _Job("Validating", _validate, (splits, settings), about, seconds)
    results = job.run(records, folder, runner, cache)
    losses = [np.array(each.pop("losses")) for each in results]
    for record, result in zip(records, results, strict=True):
        record.add(**result)
    choice = choose(records, losses, settings.winner)
    winner = losses[[record.name for record in records].index(choice.winner)]
    gaps = mean_intervals(np.column_stack(losses) - winner[:, None], splits.seed)
    for record, behind in zip(records, gaps, strict=True):
        record.behind = behind
    return choice


def evaluate_records(
    records: Sequence[Record],
    folder: Path,
    test: Rows,
    settings: Evaluation,
    runner: Runner,
    cache: Cache,
) -> None:
    """Add the test measures: as each calibrator is saved, and at the large K."""

    def seconds(each: Candidate) -> float:
        return settings.large_k * each.traits.draw_seconds(each.settings, *test.scores.shape)

    about = content_hash([test.content(), settings.model_dump()])
    job = _Job("Scoring", _evaluate, (test, settings), about, seconds)
    for record, result in zip(records, job.run(records, folder, runner, cache), strict=True):
        record.add(**result)


def effect_of(model: Model | None, test: Rows, by: SegmentColumns) -> Effect:
    after = test.with_probabilities(_probabilities(calibrator_of(model), test)) if model else None
    return Effect.of(test, after, by=by, event=usual_event(test.classes, test.labels))


class _Job(NamedTuple):
    """The same work on each calibrator."""

    what: str
    function: Callable[[Any, LoadedRecord], dict[str, Any]]
    shared: Any
    about: str  # a hash of what is shared
    seconds: Callable[[Candidate], float]

    def run(
        self, records: Sequence[Record], folder: Path, runner: Runner, cache: Cache
    ) -> list[dict[str, Any]]:
        entries = [cache.entry(self.what, self.about, _identity(each, folder)) for each in records]
        tasks = []
        for entry, record in dict(zip(entries, records, strict=True)).items():
            if cache.needs_work(entry):
                seconds = max(0.05, self.seconds(record.candidate) if record.candidate else 0)
                argument = partial(_load_record, record, folder, runner.device)
                tasks.append(
                    Task(entry, argument, seconds, record.selects_samples, needs_float64=True)
                )
        what = f"{self.what} {len(tasks):,} new model(s)"
        for entry, result in runner.run(what, self.function, self.shared, tasks):
            entry.write(result)
        return [entry.read() for entry in entries]


def _identity(record: Record, folder: Path) -> object:
    each = record.candidate
    return each and (folder / each.file_name, each.fit_on, each.selects_k)


def stored_calibrator(record: Record, folder: Path, device: str) -> Calibrator | None:
    calibrator = (
        calibrator_of(load_model(folder / record.candidate.file_name)) if record.candidate else None
    )
    if selects_samples(calibrator):
        calibrator.device = device
    return calibrator


def load_selected(results: Results, folder: Path) -> Model | None:
    """With any decisions. None if the raw scores won, and there are none."""
    file = selected_file(results, folder)
    return load_model(file) if file.exists() else None


def selected_calibrator(outputs: Path) -> Model:
    """A data set's best calibrator or, if none beat the raw scores, one that leaves them alone."""
    folder = outputs / "calibrators"
    best = load_selected(Results.load(folder), folder)
    return best or identity_model(read_split(outputs / "logits" / "validation.npz"))


def _load_record(record: Record, folder: Path, device: str) -> LoadedRecord:
    return record, stored_calibrator(record, folder, device)


def _validate(shared: tuple[Splits, Selection], subject: LoadedRecord) -> dict[str, Any]:
    (splits, settings), (record, calibrator) = shared, subject
    entry: dict[str, Any] = {}
    if record.candidate and selects_samples(calibrator):
        if record.candidate.selects_k:
            rows = splits.for_choosing_k(record.candidate.fit_on)
            calibrator.select_samples(
                rows.scores, rows.label_names, criterion=settings.criterion, bins=BINS
            )
            entry["selection"] = {k: curve.tolist() for k, curve in calibrator.selection_.items()}
        entry["k"] = calibrator.samples
    holdout = splits.holdout
    probs = _probabilities(calibrator, holdout)
    losses = nll_by_row(checked_probs(probs, holdout.labels)).tolist()
    return entry | {"holdout": measures(probs, holdout.labels), "losses": losses}


def _evaluate(shared: tuple[Rows, Evaluation], subject: LoadedRecord) -> dict[str, Any]:
    (test, settings), (_, calibrator) = shared, subject
    entry, probs = {}, None
    if selects_samples(calibrator):
        counts = sorted({calibrator.samples, settings.large_k})
        stages = calibrator.staged_predict_proba(test.scores, counts)
        staged = dict(zip(counts, stages, strict=True))
        entry["test_large_k"] = measures(staged[settings.large_k], test.labels)
        probs = staged[calibrator.samples] if calibrator.samples > _EXACT_UP_TO_K else None
    probs = _probabilities(calibrator, test) if probs is None else probs
    event = usual_event(test.classes, test.labels)
    forecasts = calibration_forecasts(test.with_probabilities(probs), event)
    return entry | {
        "test": measures(probs, test.labels) | {"ece_floor": metrics.ece_floor(probs, BINS)},
        "reliability": Groups.by_confidence(forecasts).model_dump(),
    }


def predict_quickly(calibrator: Calibrator, scores: Floats) -> Floats:
    """`predict_proba`, in float32 where K is large."""
    if selects_samples(calibrator) and calibrator.samples > _EXACT_UP_TO_K:
        return next(calibrator.staged_predict_proba(scores, [calibrator.samples]))
    return calibrator.predict_proba(scores)


def _probabilities(calibrator: Calibrator | None, data: Rows) -> Floats:
    return data.probabilities if calibrator is None else predict_quickly(calibrator, data.scores)


def measures(probs: Floats, labels: Indices) -> Measures:
    return {
        "accuracy": metrics.accuracy(probs, labels),
        "ece": metrics.ece(probs, labels, BINS),
        "mce": metrics.mce(probs, labels, BINS),
        "nll": metrics.nll(probs, labels),
        "brier": metrics.brier(probs, labels),
    }
