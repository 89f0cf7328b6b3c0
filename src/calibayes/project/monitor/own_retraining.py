"""Retraining through the stage that `monitor.retrain` names, in a copy of the project."""

import os
import shutil
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from calibayes.calibrators.inputs import reference_of
from calibayes.errors import InputError, explaining
from calibayes.monitoring import own_model
from calibayes.monitoring.ledger import Ledger
from calibayes.monitoring.pruning import files_under
from calibayes.monitoring.records import Entry, Request
from calibayes.monitoring.session import Session
from calibayes.project.own_stages import open_pipeline, retrained_stages
from calibayes.project.params import Params
from calibayes.project.workspace import STATE, home
from calibayes.scorefiles.batches import read_batch
from calibayes.scorefiles.requests import Reading
from calibayes.scorefiles.source import ScoreSource
from calibayes.shift.state import Memory
from calibayes.storage.splits import DataSummary, read_split

LABELLED = STATE / "labelled.csv"

# Without the lock and the cache, DVC runs a stage even if nothing that it lists has changed.
_NOT_COPIED = (".git", ".dvc", "dvc.lock", "outputs", "monitor", "mlruns", "mlflow.db", STATE)


def fill_project(params: Params, ledger: Ledger, request: Request, folder: Path) -> None:
    """Lay the user's project over the new one in `folder`, with one data set and one calibrator."""
    name, paths = params.monitor_paths.dataset, params.monitor_paths
    with explaining("The project cannot be copied for the retraining", OSError):
        _copy(home(), folder, {paths.inbox, *(home() / each for each in _NOT_COPIED)})
    settings = (yaml := YAML()).load(folder / "params.yaml")  # the user's keys stay as written
    settings["datasets"] = {name: settings["datasets"][name]}
    settings["fit"] = {params.monitor.method: {}}
    settings.pop("monitor", None)
    yaml.dump(settings, folder / "params.yaml")
    own_model.write_labelled(ledger, paths, request, folder / LABELLED)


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
    reading = Reading.model_validate(DataSummary.load(outputs / "data").reading)
    file = _source(params).scores.under(folder)["test"][0]
    with explaining("The new model cannot be judged on its test file", InputError):
        like = reference_of(memory.calibrator, "the champion")
        ids = read_batch(file, reading.options, like, reading.columns).ids
    rows = own_model.rows_to_judge(
        monitor.ledger, request, dict(zip(ids, test.logits, strict=True))
    )

    about = f"on a model retrained at check {request.until}"
    model, calibrator, normal = monitor.take_outputs(outputs, entry, about)
    memory, entry.judged, entry.notes = own_model.judge(memory, calibrator, normal, *rows)
    if entry.judged == "promoted":
        files = monitor.paths.network(model.network)
        own_model.keep_files(model_files(params, folder), folder, files)
        monitor.promote(entry, model.number, memory)
        entry.notes.append(
            f"From now on, scores must come from the model in {monitor.paths.own_model}"
        )
    return memory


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
