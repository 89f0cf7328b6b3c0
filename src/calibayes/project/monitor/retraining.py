"""Retraining the monitored classifier through the DVC stages, in a temporary project.

The user's outputs and params are not changed. Checks continue during a retraining, and an
interrupted retraining resumes from its last stage or epoch.
"""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from calibayes.errors import InputError
from calibayes.monitor.driver import changing
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.records import Entry, Request
from calibayes.monitor.session import Monitor, open_monitor
from calibayes.monitor.status import format_entry
from calibayes.monitor.step.state import MonitorState
from calibayes.project.flow import reproduce
from calibayes.project.monitor import outputs, own_retraining, training_rows
from calibayes.project.monitor.checking import Announce, ProjectHost
from calibayes.project.own_stages import address
from calibayes.project.params import Params, load_params
from calibayes.project.scaffold import create_project
from calibayes.project.tracking.store import tracking_uri
from calibayes.project.workspace import RETRAINING_VARIABLE, STATE, home
from calibayes.storage.atomic import write_bytes, write_text
from calibayes.vision.data.source import ImageSource
from calibayes.vision.own_code import sources_of

_UP_TO_SELECTION = ("download", "train", "logits", "fit", "select_k")
_STAGES = (*_UP_TO_SELECTION, "evaluate", "corrupt", "shift", "report")


def is_asked_for(params: Params) -> bool:
    """Return whether the monitor has requested a retraining, and `alert_only` is off."""
    with open_ledger(params.monitor_paths.ledger) as ledger:
        return not params.monitor.alert_only and any(entry.request for entry in ledger.latest(1))


def retrain(params: Params, log: Callable[[str], None], announce: Announce | None = None) -> None:
    """Retrain the classifier if the monitor requested that, unless another process is doing so."""
    paths = params.monitor_paths
    lock = FileLock(paths.private / "retraining.lock", timeout=0)
    with suppress(Timeout), lock, open_ledger(paths.ledger) as ledger:
        monitor = Monitor(params.monitor, paths, ledger)
        if (request := monitor.head.request) is None or params.monitor.alert_only:
            return
        folder = paths.private / "retraining" / str(request.until)
        try:
            if not (prepared := folder / STATE / "prepared").exists():
                with open_monitor(params.monitor, paths) as locked:
                    fair = training_rows.fair_batches(locked, locked.state(), request)
                shutil.rmtree(folder.parent, ignore_errors=True)
                create_project(folder, "default")
                fill = own_retraining.fill_project if params.monitor.retrain else _fill_project
                fill(params, monitor, request, fair, folder)
                write_text(prepared, "")
            _run_stages(params, monitor, request, folder, log)
            if not load_params().monitor.alert_only:  # The user may have switched it on meanwhile.
                _record_outcome(params, request, folder, announce)
                shutil.rmtree(folder.parent)
        except InputError as error:  # Unlike a TransientError, this error would only be repeated.
            _record_outcome(params, request, error, announce)
            # Prefect stores the exception, and the original message may quote a row of the data.
            raise InputError("The retraining failed. `calibayes status` shows why.") from None


def _fill_project(
    params: Params, monitor: Monitor, request: Request, fair: list[int], folder: Path
) -> None:
    """Give the temporary project in `folder` the user's training settings and the images."""
    name, source = monitor.paths.dataset, params.datasets[monitor.paths.dataset]
    data = home() / "outputs" / name / "data"
    if not isinstance(source, ImageSource) or not (data / "train.npz").exists():
        raise InputError(f"Retraining needs the images in {data}. Run `dvc repro` first.")
    recipe = source.recipe(params.train)
    scripts = {f"stages/{x}.py": home() / f"stages/{x}.py" for x in _UP_TO_SELECTION}
    for path, file in (sources_of(recipe.architecture, home()) | scripts).items():
        write_bytes(folder / path, file.read_bytes())  # The user may have edited these files.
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
    write_text(folder / "params.yaml", json.dumps(settings, indent=2))  # JSON is valid YAML.
    training_rows.write_images(monitor, request, fair, data, folder / "images", params.seed)


def _run_stages(
    params: Params, monitor: Monitor, request: Request, folder: Path, log: Callable[[str], None]
) -> None:
    """Run the user's training stages, if any, and then the pipeline, in the temporary project."""
    environment = {
        "MLFLOW_TRACKING_URI": tracking_uri(),
        "DVC_ROOT": str(folder),
        "CALIBAYES_LABELLED": str(folder / own_retraining.LABELLED),
        RETRAINING_VARIABLE: f"{monitor.paths.dataset} retrained at check {request.until}",
    }
    if params.monitor.retrain:
        # An interrupted run may have left the test labels, which the user's stages must not see.
        shutil.rmtree(folder / own_retraining.LABELLED_TESTS, ignore_errors=True)
        for stage in map(address, own_retraining.stages_to_run(params, folder)):
            reproduce(stage, log, folder, environment)
        own_retraining.add_test_labels(params, monitor, request, folder)
    for stage in ("check", *(f"{x}@{monitor.paths.dataset}" for x in _STAGES), "track"):
        reproduce(stage, log, folder, environment)


def _record_outcome(
    params: Params, request: Request, outcome: Path | InputError, announce: Announce | None
) -> None:
    """Record and print the end of a retraining: its finished project, or its error."""
    with changing(ProjectHost(params, announce)) as monitor:
        entry, state = monitor.head.next("retraining"), monitor.state()
        is_wanted = entry.request == request
        if not is_wanted:
            entry.add_note("The champion was replaced meanwhile, so the new model is discarded.")
        elif isinstance(outcome, InputError):
            entry.notes.append(f"The retraining failed. {outcome}")
            entry.public_notes.append("The retraining failed. `calibayes status` shows why.")
        elif params.monitor.retrain:
            state = own_retraining.judge(params, monitor, entry, request, outcome)
        else:
            state = _start_trial(monitor, entry, request, outcome)
        entry.request = None if is_wanted else entry.request
        monitor.record(entry, state)
    print(format_entry(entry))


def _start_trial(monitor: Monitor, entry: Entry, request: Request, folder: Path) -> MonitorState:
    """Start testing the network retrained in `folder` against the served one. Return the state."""
    about = f"on a network retrained at check {request.until}"
    results = folder / "outputs" / monitor.paths.dataset
    calibrator, baseline, fields = outputs.take(monitor, results, about)
    if entry.challenger:
        entry.add_note(f"The trial of model {entry.challenger} ends without a verdict.")
    entry.challenger = (model := monitor.store_model(entry, calibrator, **fields)).number
    entry.add_note(f"The challenger is {model}. It will be judged on later labelled images.")
    return monitor.state().with_trial(calibrator, request.until, entry.requested_rows, baseline)
