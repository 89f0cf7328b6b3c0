"""`calibayes recover`, in a project or a folder of `watch`."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from calibayes.calibrators.base import Calibrator
from calibayes.cli import operating
from calibayes.cli.flags import Labelled
from calibayes.cli.watching import _read_reference
from calibayes.data.rows import Rows
from calibayes.errors import InputError
from calibayes.execution.terminal import say
from calibayes.monitor import recovery
from calibayes.monitor.damage import DamagedState
from calibayes.monitor.folder import WATCH_FACT, Watched, folder_paths, remember
from calibayes.monitor.ledger import open_database
from calibayes.monitor.records import Model
from calibayes.monitor.session import Session, network_key
from calibayes.monitor.settings import Monitoring
from calibayes.storage.splits import read_split
from calibayes.vision.images import Images
from calibayes.vision.summaries import NetworkSummary

_UNKNOWN = Model(number=1, about="recovered", network="recovered")


def recover(given: Path | None, reference: Path | None) -> None:
    if folder := operating._folder(given):
        settings, paths = Monitoring(), folder_paths(folder, Monitoring())
    else:
        from calibayes.project.params import load_params

        params = load_params()
        settings, paths = params.monitor, params.monitor_paths
    if not operating._has_monitor(paths.root):
        raise InputError(f"No monitor is in {paths.root}, so there is nothing to recover.")
    with FileLock(paths.private / "lock"):
        if recovery.is_whole(paths):
            with suppress(DamagedState):
                operating._find(given)
                print("Nothing is damaged, so nothing was changed.")
                return
        new, has_lost_rows = recovery.salvage_ledger(paths)
        with open_database(new) as ledger, ledger.atomically():
            monitor, notes = Session(settings, "cpu", paths, ledger), list[str]()
            if folder:
                monitor = _with_stored_settings(monitor, notes)
            entry = recovery.recover(
                monitor,
                has_lost_rows,
                _UNKNOWN if folder else _pipelines_model(monitor),
                lambda calibrator: _reference(monitor, reference, calibrator),
            )
        kept = recovery.install_ledger(paths, new)
    with operating._changing(given):  # This brings the served file and the pages up to date.
        say(" ".join(["Recovered.", *entry.notes, *notes, f"The old ledger is in {kept}"]))


def _with_stored_settings(monitor: Session, notes: list[str]) -> Session:
    try:
        watched = Watched.model_validate_json(monitor.ledger.fact(WATCH_FACT) or "")
    except ValueError:
        root = monitor.paths.root.resolve()
        if root.parent.name == "monitor" and (root.parent.parent / "params.yaml").exists():
            raise InputError(f"{root} belongs to a project. Run this there, without it.") from None
        remember(
            monitor, watched := Watched(settings=Monitoring(), model="", reference="", files=[])
        )
        notes.append(
            "The settings were lost. Give their flags to the next `calibayes watch`, without "
            "--model and --reference."
        )
    paths = folder_paths(monitor.paths.root, watched.settings)
    return replace(monitor, settings=watched.settings, paths=paths)


def _outputs(monitor: Session) -> Path:
    return monitor.paths.root.parent.parent / "outputs" / monitor.paths.dataset


def _pipelines_model(monitor: Session) -> Model:
    """Return a record for a champion of unknown origin, on the pipeline's present network."""
    outputs = _outputs(monitor)
    with suppress(InputError, OSError):
        network = network_key(outputs)
        has_images = bool(NetworkSummary.load(outputs / "network").members)
        shape = Images(outputs / "data" / "test.npz").shape if has_images else ()
        return _UNKNOWN.model_copy(update={"network": network, "shape": shape})
    return _UNKNOWN


def _reference(monitor: Session, path: Path | None, calibrator: Calibrator) -> Rows:
    if path:
        return _read_reference(path, calibrator, monitor.settings.read, Labelled())[0]
    if monitor.paths.in_project:
        outputs = _outputs(monitor)
        with suppress(InputError, OSError):
            if network_key(outputs) == monitor.ledger.model(monitor.head.champion).network:
                return read_split(outputs / "logits" / "validation.npz")
    raise InputError(
        "No stored state is whole, so the monitor no longer knows how the model did when all was "
        "well. Run this again with --reference, a file of its scores and labels from such a time."
    )
