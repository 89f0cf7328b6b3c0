"""The folder of `calibayes watch`, which remembers the flags that the monitor was started with."""

from pathlib import Path
from typing import Any

from calibayes.data.containers import short_list
from calibayes.errors import InputError, explaining
from calibayes.monitor.damage import has_monitor, reading_state
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.session import Monitor
from calibayes.monitor.settings import Monitoring, MonitorPaths
from calibayes.settings import Settings

_TABLES = ".csv .tsv .txt .json .jsonl .ndjson .parquet .pq .xlsx .xlsm .npz .npy .pt .pth"


class Watched(Settings):
    """The stored flags of `calibayes watch`, so that later calls need only the folder's name."""

    settings: Monitoring = Monitoring()
    model: str = ""  # A hash of the file that --model named.
    reference: str = ""  # A hash of the rows that --reference named.
    files: tuple[str, ...] = ()  # The files that flags have named, which are not batches.
    by: tuple[str, ...] = ()  # The columns of the watched segments.

    def as_json(self) -> dict[str, Any]:
        """Return the flags as JSON data, without the notification URLs, which contain secrets."""
        return self.model_dump(mode="json", exclude={"settings": {"notify"}}, exclude_unset=True)


def read_watched(folder: Path) -> Watched | None:
    """Return the stored flags of the monitor in a folder, or None if no monitor has started."""
    path = MonitorPaths(folder, Monitoring()).ledger
    if not has_monitor(folder):
        return None
    with open_ledger(path) as ledger:
        has_entries, stored = bool(ledger.latest(1)), ledger.fact("watch")
    if has_entries and stored is None:
        raise InputError(
            f"{folder} belongs to a project. Run the command in that project, without the folder."
        )
    with reading_state(folder), explaining(f"the settings in {path} are invalid", ValueError):
        return None if stored is None else Watched(**stored)


def require_unused_folder(paths: MonitorPaths) -> None:
    """Refuse to start a monitor in a folder where it would replace or prune the user's files."""
    if paths.dataset == "inbox" and has_monitor(paths.root.resolve().parent):
        raise InputError(f"{paths.root} is a monitor's inbox. Name the folder above it.")
    folders = [paths.root / name for name in ("done", "rejected", "state/states", "state/models")]
    for each in () if paths.ledger.exists() else (paths.champion, paths.timeline, *folders):
        if each.exists():
            raise InputError(f"The monitor needs the name {each}. Move it, or use a new folder.")


def note_on_stray_files(monitor: Monitor) -> list[str]:
    """Return a note that lists data files which lie beside the monitor's inbox, not in it."""
    paths, known = monitor.paths, monitor.ledger.fact("watch").get("files", ())
    files = (x for x in sorted(paths.root.iterdir()) if x.is_file() and x.name[0] != ".")
    tables = (x.name for x in files if set(map(str.lower, x.suffixes[-2:])) & {*_TABLES.split()})
    if not (strays := [name for name in tables if name not in known]):
        return []
    advice = f"If these files are batches, move them into {paths.inbox}"
    return [f"Not read: {short_list(strays)} in {paths.root}. {advice}"]
