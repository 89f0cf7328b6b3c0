"""A monitor without a project. `calibayes watch` keeps it in a folder, with its settings."""

from pathlib import Path

from calibayes.calibrators.base import Calibrator, traits_of
from calibayes.data.containers import short_list
from calibayes.data.rows import Rows
from calibayes.errors import InputError, explaining
from calibayes.io.agreement import ReferenceColumns
from calibayes.monitor.damage import has_started, reading_state
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.records import Entry, Model
from calibayes.monitor.session import Session
from calibayes.monitor.settings import NO_URL, Monitoring, MonitorPaths, is_url
from calibayes.monitor.step.monitor import prepare_champion
from calibayes.settings import Settings

WATCH_FACT = "watch"
_TABLES = ".csv .tsv .txt .json .jsonl .ndjson .parquet .pq .xlsx .xlsm .npz .npy .pt .pth".split()  # noqa: SIM905


class Watched(Settings):
    """What the ledger remembers of `watch`'s flags, so that later calls need only the folder."""

    settings: Monitoring
    model: str  # a hash of the file
    reference: str  # a hash of its rows
    files: list[str]  # the names of all such files that were given, which are no batches

    def as_json(self) -> str:
        return self.model_dump_json(exclude={"settings": {"notify"}})


def folder_paths(folder: Path, settings: Monitoring) -> MonitorPaths:
    if is_url(folder):
        raise InputError(f"The folder {NO_URL}.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the monitor to keep its files in.")
    root, inbox = folder.resolve(), settings.inbox or folder / "inbox"
    is_ours = any(inbox.resolve().is_relative_to(root / x) for x in ("state", "done", "rejected"))
    if is_ours or root.is_relative_to(inbox.resolve()):
        raise InputError(f"--inbox: files are moved out of it, so it cannot be {inbox}.")
    if settings.prometheus and settings.prometheus.is_relative_to(inbox.resolve()):
        raise InputError("--prometheus: it cannot lie in the inbox.")
    return MonitorPaths(root.name, folder, inbox, settings.prometheus, in_project=False)


def read_watched(folder: Path) -> Watched | None:
    """Return what the ledger remembers, or None if no monitor has started in the folder."""
    if not (path := folder_paths(folder, Monitoring()).ledger).exists() and not has_started(folder):
        return None
    with open_ledger(path) as ledger:
        has_entries, text = bool(ledger.latest(1)), ledger.fact(WATCH_FACT)
    if has_entries and not text:
        raise InputError(
            f"{folder} belongs to a project. Run the command in that project, without the folder."
        )
    with reading_state(folder), explaining(f"the settings in {path} are cut short", ValueError):
        return Watched.model_validate_json(text) if text else None


def remember(monitor: Session, watched: Watched) -> None:
    monitor.ledger.set_fact(WATCH_FACT, watched.as_json())


def require_room(paths: MonitorPaths) -> None:
    """Before the first check. The monitor will replace and prune what has these names."""
    folders = [paths.root / name for name in ("done", "rejected", "state/states", "state/models")]
    for each in () if paths.ledger.exists() else (paths.champion, paths.timeline, *folders):
        if each.exists():
            raise InputError(f"The monitor needs the name {each}. Move that, or take a new folder.")


def adopt_files(
    monitor: Session,
    watched: Watched,
    calibrator: Calibrator,
    name: str,
    reference: Rows,
    columns: ReferenceColumns,
) -> Entry:
    entry, (calibrator, normal) = monitor.begin_adoption(), prepare_champion(calibrator, reference)
    model = Model(
        number=monitor.ledger.free_model_number(entry),
        about=f"{traits_of(calibrator).method}, from {name}",
        network=watched.model[:8] + watched.reference[:8],
    )
    monitor.store_model(model, calibrator)
    monitor.store_columns(model.network, columns)
    return monitor.adopt(entry, model, calibrator, normal)


def note_on_strays(paths: MonitorPaths, watched: Watched) -> str | None:
    """Tables in the folder itself are left alone, since nothing says that they are batches."""
    files = (each for each in sorted(paths.root.iterdir()) if each.is_file())
    tables = [x.name for x in files if any(suffix.lower() in _TABLES for suffix in x.suffixes[-2:])]
    if not (strays := [name for name in tables if name not in watched.files and name[0] != "."]):
        return None
    return (
        f"Not read: {short_list(strays)} in {paths.root}. If they are batches, move them into "
        f"{paths.inbox}"
    )
