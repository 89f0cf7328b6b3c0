"""Retraining through the stage that `monitor.retrain` names, in a copy of the project."""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from ruamel.yaml import YAML

from calibayes.calibrators.inputs import reference_of
from calibayes.calibrators.methods import load
from calibayes.data.arrays import Indices
from calibayes.errors import InputError, explaining, full_disk_as_transient
from calibayes.io.batches import NO_LABEL, BatchFile, read_batch
from calibayes.io.ids import match_ids, other_spellings
from calibayes.io.requests import Reading
from calibayes.io.source import ScoreSource
from calibayes.io.tables import Limit, open_table
from calibayes.monitor import own_model
from calibayes.monitor.ledger import Ledger
from calibayes.monitor.pruning import files_under
from calibayes.monitor.records import Entry, Request
from calibayes.monitor.session import Session
from calibayes.monitor.step.fits import measure_baseline
from calibayes.monitor.step.state import Memory
from calibayes.project.own_stages import open_pipeline, retrained_stages
from calibayes.project.params import Params
from calibayes.project.workspace import STATE, home
from calibayes.storage.atomic import replacing
from calibayes.storage.splits import read_split

LABELLED = STATE / "labelled.csv"
_JUDGED = STATE / "judged"  # copies of the test files, with the labels that were withheld

# Without the lock and the cache, DVC runs a stage even if nothing that it lists has changed.
_NOT_COPIED = (".git", ".dvc", "dvc.lock", "outputs", "monitor", "mlruns", "mlflow.db", STATE)


def fill_project(
    params: Params, ledger: Ledger, request: Request, fair: Collection[int], folder: Path
) -> None:
    """Lay the user's project over the new one in `folder`, with one data set and one calibrator."""
    name, paths = params.monitor_paths.dataset, params.monitor_paths
    with (
        explaining("The project cannot be copied for the retraining", OSError),
        full_disk_as_transient(),
    ):
        _copy(home(), folder, {paths.inbox, *(home() / each for each in _NOT_COPIED)})
    settings = (yaml := YAML()).load(folder / "params.yaml")  # the user's keys stay as written
    settings["datasets"] = {name: settings["datasets"][name]}
    settings["fit"] = {params.monitor.method: {}}
    settings.pop("monitor", None)
    yaml.dump(settings, folder / "params.yaml")
    own_model.write_labelled(ledger, paths, request, fair, folder / LABELLED)


def remove_test_labels(folder: Path) -> None:
    """Remove what `add_test_labels` wrote, before an interrupted retraining runs a stage again."""
    shutil.rmtree(folder / _JUDGED, ignore_errors=True)


def add_test_labels(params: Params, ledger: Ledger, request: Request, folder: Path) -> None:
    """Give the pipeline labelled copies of the test files, once the user's stages have ended.

    The copies hold only the rows that judge the model, in the order of `own_model.withheld_rows`.
    """
    source, paths = _source(params), params.monitor_paths
    ids, rows = own_model.withheld_rows(ledger, request, folder / LABELLED)
    champion = load(paths.calibrator(ledger.latest(1)[0].champion))
    like = reference_of(champion, "the champion")
    reading = Reading.of(source, champion.classes_.tolist(), folder)
    column, labels = source.read.label_column, pa.array(champion.classes_[rows.labels].tolist())
    settings = (yaml := YAML()).load(folder / "params.yaml")
    own, copies = settings["datasets"][paths.dataset], []
    for member, file in enumerate(source.scores.under(folder)["test"]):
        with explaining("The new model cannot be judged on its test file", InputError):
            batch = BatchFile(file, reading.options, like, reading.columns)
            places = _places(ids, batch.read().ids)
        table = open_table(file, Limit(), source.read.encoding)
        scores = table.read([x for x in table.names if x != batch.label_column]).take(places)
        if not source.labels:
            scores = scores.append_column(batch.label_column or column or "label", labels)
        copies.append(_write(scores, folder, f"test-{member}"))
    own["scores"]["test"] = copies
    if source.labels:
        own["labels"]["test"] = _write(pa.table({column or "label": labels}), folder, "labels")
        own.pop("by", None)  # The segments may have been in the file of labels.
    for name, file in source.shifted.items():  # A set that was made from the test rows has none.
        with suppress(InputError):
            if (read_batch(folder / file, source.read, like).labels == NO_LABEL).any():
                own["shifted"].pop(name, None)
    with replacing(folder / "params.yaml") as temporary:
        yaml.dump(settings, temporary)


def stages_to_run(params: Params, folder: Path) -> list[Any]:
    with open_pipeline(folder) as repo:
        return retrained_stages(repo, str(params.monitor.retrain), _source(params))


def model_files(params: Params, folder: Path) -> list[Path]:
    """What those stages write, other than the score files."""
    scores, stages = _source(params).paths(folder), stages_to_run(params, folder)
    outs = [Path(each.fs_path) for stage in stages for each in stage.outs]
    files = [file for each in outs if each.is_relative_to(folder) for file in files_under(each)]
    return [each for each in files if each.is_file() and not any(map(each.is_relative_to, scores))]


def judge(params: Params, monitor: Session, entry: Entry, request: Request, folder: Path) -> Memory:
    """Promote the model that was trained in `folder`, or reject it."""
    outputs, memory = folder / "outputs" / monitor.paths.dataset, monitor.memory()
    test = read_split(outputs / "logits" / "test.npz")
    if test.classes.tolist() != memory.calibrator.classes_.tolist():
        raise InputError("The new model has other classes than the champion, or another order.")
    _, rows = own_model.withheld_rows(monitor.ledger, request, folder / LABELLED)
    if len(rows.labels) != len(test.labels):
        raise InputError("Some of the rows that judge the new model were removed meanwhile.")
    logits = own_model.champions_logits(monitor.ledger, request, rows)

    about = f"on a model retrained at check {request.until}"
    model, calibrator, normal = monitor.take_outputs(outputs, entry, about)
    # The stage had the validation rows' labels, so only the test rows' loss is surely honest.
    normal = replace(measure_baseline(calibrator, test), response=normal.response)
    memory, entry.judged, entry.notes = own_model.judge(
        memory, calibrator, normal, rows, logits, test.logits
    )
    if entry.judged == "promoted":
        files = monitor.paths.network(model.network)
        own_model.keep_files(model_files(params, folder), folder, files)
        monitor.promote(entry, model.number, memory)
        entry.notes.append(
            f"From now on, scores must come from the model in {monitor.paths.own_model}"
        )
    return memory


def _places(wanted: list[str], given: list[str]) -> Indices:
    """Return the position of each wanted id among the ids of a test file."""
    known = set(given)
    lacking = [x for x in wanted if x not in known and known.isdisjoint(other_spellings(x))]
    if lacking:
        raise InputError(
            f"It lacks {len(lacking):,} of the {len(wanted):,} ids whose split is 'test' in "
            f"$CALIBAYES_LABELLED, such as {lacking[0]!r}. Score those rows, which have no label."
        )
    return match_ids(wanted, given, "id", "The file")


def _write(table: pa.Table, folder: Path, name: str) -> str:
    """Write a table under `_JUDGED`, and return its path within the project."""
    with replacing(folder / (path := _JUDGED / f"{name}.parquet")) as temporary:
        pq.write_table(table, temporary)
    return path.as_posix()


def _source(params: Params) -> ScoreSource:
    if not isinstance(source := params.datasets[params.monitor_paths.dataset], ScoreSource):
        raise InputError("monitor.retrain: it is for score files. Images are retrained without it.")
    return source


def _copy(source: Path, target: Path, skipped: set[Path]) -> None:
    """Virtual environments, and folders that lie outside the project, are linked to."""
    target.mkdir(exist_ok=True)
    for each in set(source.iterdir()) - skipped:
        copy, real = target / each.name, each.resolve()
        is_inside = real.is_relative_to(home()) and not any(map(real.is_relative_to, skipped))
        if (each / "pyvenv.cfg").exists() or (each.is_dir() and not is_inside):
            copy.symlink_to(real)
        elif each.is_dir() and each.is_symlink():
            copy.symlink_to(os.path.relpath(real, source))
        elif each.is_dir():
            _copy(each, copy, skipped)
        elif each.is_file():
            shutil.copy(each, copy)
