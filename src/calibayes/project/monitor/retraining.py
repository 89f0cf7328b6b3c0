"""Retraining through the DVC stages, in a project of its own.

The user's outputs and params stay as they are. Checks go on meanwhile, and an interrupted
retraining continues from its last stage, or epoch.
"""

import json
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from calibayes.errors import InputError
from calibayes.monitor.fair_rows import fair_batches
from calibayes.monitor.images import write_retraining_images
from calibayes.monitor.ledger import Ledger, open_ledger
from calibayes.monitor.records import Entry, Request
from calibayes.monitor.session import Session, open_session
from calibayes.monitor.step.gate import start_trial
from calibayes.monitor.step.state import Memory
from calibayes.project.flow import reproduce
from calibayes.project.monitor import own_retraining
from calibayes.project.monitor.champions import Announce, session
from calibayes.project.own_stages import address, open_pipeline
from calibayes.project.params import Params, load_params
from calibayes.project.scaffold import create_project
from calibayes.project.tracking.store import tracking_uri
from calibayes.project.workspace import RETRAINING_VARIABLE, STATE, home
from calibayes.report.status import print_entry
from calibayes.storage.atomic import write_bytes, write_text
from calibayes.vision.data.source import ImageSource
from calibayes.vision.own_code import sources_of

_UP_TO_THE_WINNER = ("download", "train", "logits", "fit", "select_k")
_STAGES = (*_UP_TO_THE_WINNER, "evaluate", "corrupt", "shift", "report")


def is_asked_for(params: Params) -> bool:
    """Return whether a retraining is due. With `alert_only`, a pending one waits."""
    with open_ledger(params.monitor_paths.ledger) as ledger:
        return not params.monitor.alert_only and any(entry.request for entry in ledger.latest(1))


def retrain(params: Params, log: Callable[[str], None], announce: Announce | None = None) -> None:
    """Make a challenger if one is asked for, unless another process is at it."""
    paths = params.monitor_paths
    with suppress(Timeout), FileLock(paths.private / "retraining.lock", timeout=0):
        with open_ledger(paths.ledger) as ledger:
            if (request := ledger.latest(1)[0].request) is None or params.monitor.alert_only:
                return
            folder = paths.private / "retraining" / str(request.until)
            try:
                # Earlier versions wrote "ready", and gave the user's stage the test labels.
                if not (ready := folder / STATE / "prepared").exists():
                    with open_session(params.monitor, params.device, paths) as monitor:
                        fair = fair_batches(monitor.ledger, monitor.memory(), request)
                    shutil.rmtree(folder.parent, ignore_errors=True)
                    create_project(folder, "default")
                    fill = own_retraining.fill_project if params.monitor.retrain else _fill_project
                    fill(params, ledger, request, fair, folder)
                    write_text(ready, "")
                _run_stages(params, ledger, request, folder, log)
                if load_params().monitor.alert_only:  # It was switched on meanwhile.
                    return
                entry = _record_outcome(params, request, folder, announce)
            except InputError as error:  # it would fail again. A fault that may pass is raised.
                print_entry(_record_outcome(params, request, error, announce))
                # Prefect stores what is raised, and the cause may quote a row.
                raise InputError("The retraining failed. `calibayes status` shows why.") from None
        print_entry(entry)
        shutil.rmtree(folder.parent)


def _fill_project(
    params: Params, ledger: Ledger, request: Request, fair: Collection[int], folder: Path
) -> None:
    name, source = params.monitor_paths.dataset, params.datasets[params.monitor_paths.dataset]
    data = home() / "outputs" / name / "data"
    if not isinstance(source, ImageSource) or not (data / "train.npz").exists():
        raise InputError(f"Retraining needs the images in {data}. Run `dvc repro` first.")
    recipe = source.recipe(params.train)
    files = sources_of(recipe.architecture, home())
    for stage in _UP_TO_THE_WINNER:  # the user may have edited them
        files[f"stages/{stage}.py"] = home() / f"stages/{stage}.py"
    for path, file in files.items():
        write_bytes(folder / path, file.read_bytes())
    weights = str(recipe.weights_file(home()) or recipe.weights)
    settings: dict[str, object] = {
        "seed": params.seed,
        "device": params.device,
        "datasets": {name: {"images": "images"}},
        "train": recipe.model_dump() | {"weights": weights},
        "fit": {params.monitor.method: {}},
        "select_k": {"criterion": "nll"},
        "decisions": params.given.get("decisions"),
        "evaluate": {},
    }
    write_text(folder / "params.yaml", json.dumps(settings, indent=2))  # JSON is YAML
    write_retraining_images(ledger, request, fair, data, folder / "images", params.seed)


def _run_stages(
    params: Params, ledger: Ledger, request: Request, folder: Path, log: Callable[[str], None]
) -> None:
    dataset = params.monitor_paths.dataset
    with open_pipeline(folder) as repo:  # a user's older dvc.yaml has fewer stages
        present = set(map(address, repo.index.stages))
    ours = [x for x in ("check", *(f"{x}@{dataset}" for x in _STAGES), "track") if x in present]
    environment = {
        "MLFLOW_TRACKING_URI": tracking_uri(),
        "DVC_ROOT": str(folder),
        "CALIBAYES_LABELLED": str(folder / own_retraining.LABELLED),
        RETRAINING_VARIABLE: f"{dataset} retrained at check {request.until}",
    }
    if params.monitor.retrain:
        own_retraining.remove_test_labels(folder)
        for stage in map(address, own_retraining.stages_to_run(params, folder)):
            reproduce(stage, log, folder, environment)
        own_retraining.add_test_labels(params, ledger, request, folder)
    for stage in ours:
        reproduce(stage, log, folder, environment)


def _record_outcome(
    params: Params, request: Request, outcome: Path | InputError, announce: Announce | None
) -> Entry:
    """`outcome` is the folder of the finished project, or why there is none."""
    with session(params, announce) as monitor, monitor.ledger.atomically():
        entry, memory = monitor.head.next("retraining"), monitor.memory()
        is_wanted = entry.request == request
        if not is_wanted:
            entry.notes.append("The champion was changed meanwhile, so the new model is dropped.")
        elif isinstance(outcome, InputError):
            public = "It failed. `calibayes status` shows the cause."
            entry.add_local_note(f"It failed. {outcome}", public)
        elif params.monitor.retrain:
            memory = own_retraining.judge(params, monitor, entry, request, outcome)
        else:
            memory = _challenge(monitor, entry, request, outcome)
        entry.request = None if is_wanted else entry.request
        monitor.record(entry, memory)
    return entry


def _challenge(monitor: Session, entry: Entry, request: Request, folder: Path) -> Memory:
    outputs = folder / "outputs" / monitor.paths.dataset
    about = f"on a network retrained at check {request.until}"
    model, calibrator, normal = monitor.take_outputs(outputs, entry, about)
    if entry.challenger:
        entry.notes.append(f"The trial of model {entry.challenger} ends with no verdict.")
    entry.challenger = model.number
    entry.notes.append(f"The challenger is {model}. Later labelled images will judge it.")
    return start_trial(monitor.memory(), calibrator, request.until, entry.requested_images, normal)
