"""Measuring a study's fitted calibrators on the test split or on other rows, with caching."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from calibayes.calibrators.base import Calibrator, calibrator_of
from calibayes.calibrators.decoupled.calibrator import Criterion
from calibayes.calibrators.methods import METHODS, identity_model, selects_samples
from calibayes.data.arrays import Floats
from calibayes.data.class_names import usual_event
from calibayes.data.confidence import Confidence
from calibayes.data.rows import Rows
from calibayes.execution.runner import Runner, Task
from calibayes.loading import load_model
from calibayes.metrics.calibration import floor_of
from calibayes.metrics.groups import BINS, Groups
from calibayes.metrics.rows import Scored
from calibayes.model.model import Model
from calibayes.settings import SampleCount, Settings
from calibayes.storage.cache import Cache
from calibayes.storage.hashing import content_hash
from calibayes.storage.splits import read_split
from calibayes.study.candidate import Candidate
from calibayes.study.records import Record, Results, event_measures, measure_rows, measures
from calibayes.study.selection import Rule

#: A study's result record and its calibrator, which is None for the uncalibrated model.
LoadedRecord: TypeAlias = tuple[Record, Calibrator | None]

# Above this many weight samples, predictions use float32. Ties between classes are then too rare to
# justify the slower float64.
_MAX_EXACT_SAMPLES = 1000


class Selection(Settings):
    """The `select_k` block of params.yaml, which controls how a study selects its calibrator."""

    criterion: Criterion = "ece"
    winner: Rule = "recommended"


class Evaluation(Settings):
    """The `evaluate` block of params.yaml."""

    large_k: SampleCount = 20_000


def evaluate_records(
    records: Sequence[Record],
    folder: Path,
    test: Rows,
    settings: Evaluation,
    runner: Runner,
    cache: Cache,
) -> None:
    """Measure a study's calibrators on the test rows, and add the metrics to their results.

    A decoupled network is measured with its chosen number of weight samples and with `large_k`.
    """

    def seconds(each: Candidate) -> float:
        return settings.large_k * sample_seconds(each, *test.scores.shape)

    about = "Scoring", [test.content(), settings.model_dump()]
    results = measure_each(
        *about, _evaluate, (test, settings), seconds, records, folder, runner, cache
    )
    for record, result in zip(records, results, strict=True):
        record.add(**result)


def stored_calibrator(record: Record, folder: Path, device: str) -> Calibrator | None:
    """Load one of a study's fitted calibrators, or return None for the uncalibrated model."""
    if not record.candidate:
        return None
    calibrator = calibrator_of(load_model(folder / record.file_name))
    if selects_samples(calibrator):
        calibrator.device = device
    return calibrator


def selected_calibrator(outputs: Path) -> Model:
    """Return the model that the pipeline selected for a data set, with any decision rules.

    If no calibrator beat the raw scores, the model leaves the scores unchanged.
    """
    folder = outputs / "calibrators"
    if (file := folder / Results.load(folder).selected.file_name).exists():
        return load_model(file)
    return identity_model(read_split(outputs / "logits" / "validation.npz"))


def calibrated(calibrator: Calibrator | None, rows: Rows) -> Rows:
    """Return the rows with calibrated probabilities, or raw ones if the calibrator is None."""
    if calibrator is None:
        return rows.with_probabilities(rows.probabilities)
    is_same_kind = calibrator.scores == rows.declared
    if is_same_kind and selects_samples(calibrator) and calibrator.samples > _MAX_EXACT_SAMPLES:
        [probs] = calibrator.staged_predict_proba(as_given(rows), [calibrator.samples])
        return rows.with_probabilities(probs)
    return calibrator.model_.calibrate(rows)


def as_given(rows: Rows) -> Floats:
    """Return the rows' scores in the form that a public calibrator takes."""
    if isinstance(task := rows.task, Confidence) and task.kind != rows.kind:
        return task.narrowed(rows.probabilities)
    return task.narrowed(rows.scores)


def measure_each(
    what: str,
    inputs: object,
    function: Callable[[Any, LoadedRecord], dict[str, Any]],
    shared: object,
    seconds: Callable[[Candidate], float],
    records: Sequence[Record],
    folder: Path,
    runner: Runner,
    cache: Cache,
) -> list[dict[str, Any]]:
    """Apply `function` to each calibrator of a study, computing only the results not yet cached.

    `inputs` is everything in `shared` that affects a result. `seconds` estimates a task's duration.
    """

    def load(record: Record) -> LoadedRecord:
        return record, stored_calibrator(record, folder, runner.device)

    about, entries, tasks = content_hash(inputs), [], {}
    for record in records:
        each = record.candidate
        identity = each and (
            folder / record.file_name,
            each.fit_on,
            each.selects_k,
            each.uses_features,
        )
        entries.append(entry := cache.entry(what, about, identity))
        if cache.needs_work(entry):
            work = partial(load, record), max(0.05, seconds(each) if each else 0)
            tasks[entry] = Task(entry, *work, record.selects_samples, needs_float64=True)
    what = f"{what} {len(tasks):,} new model(s)"
    for entry, result in runner.run(what, function, shared, list(tasks.values())):
        entry.write(result)
    return [entry.read() for entry in entries]


def sample_seconds(candidate: Candidate, rows: int, classes: int) -> float:
    """Estimate the seconds that a calibrator takes to predict with one sample of its weights."""
    return METHODS[candidate.method].traits.sample_seconds(candidate.settings, rows, classes)


def _evaluate(shared: tuple[Rows, Evaluation], subject: LoadedRecord) -> dict[str, Any]:
    (test, settings), (_, calibrator) = shared, subject
    if test.task.is_forecast:
        return {"test": measure_rows(calibrated(calibrator, test))[0]}
    entry, rows = {}, None
    if selects_samples(calibrator):
        counts = sorted({calibrator.samples, settings.large_k})
        stages = calibrator.staged_predict_proba(as_given(test), counts)
        staged = dict(zip(counts, map(test.with_probabilities, stages), strict=True))
        entry["test_large_k"] = measures(Scored.of(staged[settings.large_k]))
        rows = staged[calibrator.samples] if calibrator.samples > _MAX_EXACT_SAMPLES else None
    scored = Scored.of(rows := rows or calibrated(calibrator, test))
    event = usual_event(test.classes, test.labels) if test.task.is_exclusive else 1
    of_event, found = Scored.of(rows, event), measures(scored)
    found["ece_floor"] = floor_of(scored.calibration, BINS)
    if test.task.is_exclusive and len(test.classes) == 2:
        found |= event_measures(of_event)
    reliability = Groups.by_confidence(of_event.calibration).model_dump()
    return entry | {"test": found, "reliability": reliability}
