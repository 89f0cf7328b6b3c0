"""Retraining the network through the DVC stages, in a project of its own.

The user's outputs and params stay as they are. Checks go on meanwhile, and an interrupted
retraining continues from its last epoch.
"""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from calibayes.errors import InputError
from calibayes.monitoring.images import write_retraining_images
from calibayes.monitoring.ledger import Ledger, open_ledger
from calibayes.monitoring.records import Entry, Request
from calibayes.project.flow import reproduce
from calibayes.project.monitor.champions import Announce, session
from calibayes.project.params import Params
from calibayes.project.scaffold import create_project
from calibayes.project.tracking import runs
from calibayes.project.tracking.store import tracking_uri
from calibayes.project.workspace import home
from calibayes.report.status import print_entry
from calibayes.shift.gate import start_trial
from calibayes.storage.atomic import write_text
from calibayes.vision.data.source import ImageSource

_STAGES = ("download", "train", "logits", "fit", "select_k")


def is_asked_for(params: Params) -> bool:
    with open_ledger(params.monitor_paths.ledger) as ledger:
        return any(entry.request for entry in ledger.latest(1))


def retrain(params: Params, log: Callable[[str], None], announce: Announce | None = None) -> None:
    """Make a challenger if one is asked for, unless another process is at it."""
    paths = params.monitor_paths
    with suppress(Timeout), FileLock(paths.private / "retraining.lock", timeout=0):
        with open_ledger(paths.ledger) as ledger:
            if (request := ledger.latest(1)[0].request) is None:
                return
            folder, failure = paths.private / "retraining" / str(request.until), None
            try:
                if not (folder / "ready").exists():
                    shutil.rmtree(folder.parent, ignore_errors=True)
                    _make_project(params, ledger, request, folder)
                _run_stages(paths.dataset, folder, log)
            except InputError as error:  # it would fail again. A fault that may pass is raised.
                failure = error
        print_entry(_record_outcome(params, request, folder, failure, announce))
        if failure:
            raise failure
        shutil.rmtree(folder.parent)


def _make_project(params: Params, ledger: Ledger, request: Request, folder: Path) -> None:
    name, source = params.monitor_paths.dataset, params.datasets[params.monitor_paths.dataset]
    data = home() / "outputs" / name / "data"
    if not isinstance(source, ImageSource) or not (data / "train.npz").exists():
        raise InputError(f"Retraining needs the images in {data}. Run `dvc repro` first.")
    create_project(folder, "default")
    for script in (home() / "stages").glob("*.py"):
        if script.stem in _STAGES:  # the user may have edited them
            shutil.copy(script, folder / "stages")
    recipe = source.recipe(params.train)
    weights = str(recipe.weights_file(home()) or recipe.weights)
    settings = {
        "seed": params.seed,
        "device": params.device,
        "datasets": {name: {"images": "images"}},
        "train": recipe.model_dump() | {"weights": weights},
        "fit": {params.monitor.method: {}},
        "select_k": {"criterion": "nll"},
        "evaluate": {},
    }
    write_text(folder / "params.yaml", json.dumps(settings, indent=2))  # JSON is YAML
    write_retraining_images(ledger, request, data, folder / "images", params.seed)
    write_text(folder / "ready", "")


def _run_stages(dataset: str, folder: Path, log: Callable[[str], None]) -> None:
    environment = {"MLFLOW_TRACKING_URI": tracking_uri(), "DVC_ROOT": str(folder)}
    for stage in ("check", *(f"{each}@{dataset}" for each in _STAGES)):
        reproduce(stage, log, folder, environment)
    tags = {"kind": "retraining", "mlflow.runName": f"{dataset} retrained"}
    with runs.optional():
        for run in runs.open_parents("SCHEDULED", folder):
            with runs.ending(run):
                runs.write(run, tags=tags)


def _record_outcome(
    params: Params,
    request: Request,
    folder: Path,
    failure: InputError | None,
    announce: Announce | None,
) -> Entry:
    with session(params, announce) as monitor, monitor.ledger.atomically():
        entry, memory = monitor.head.next("retraining"), monitor.memory()
        if entry.request != request:
            entry.notes.append("The champion was changed meanwhile, so the new network is dropped.")
        elif failure:
            entry.notes.append(f"It failed. {failure}")
        else:
            outputs = folder / "outputs" / monitor.paths.dataset
            about = f"on a network retrained at check {request.until}"
            model, calibrator, normal = monitor.take_outputs(outputs, entry, about)
            memory = start_trial(memory, calibrator, request.until, entry.requested_images, normal)
            if entry.challenger:
                entry.notes.append(f"The trial of model {entry.challenger} ends with no verdict.")
            entry.challenger = model.number
            entry.notes.append(f"The challenger is {model}. Later labelled images will judge it.")
        entry.request = None if entry.request == request else entry.request
        monitor.record(entry, memory)
    return entry
