"""The `monitor` block of params.yaml, and where a monitor keeps things."""

from collections.abc import Collection
from pathlib import Path

from calibayes.errors import InputError, suggest
from calibayes.scorefiles.options import ReadOptions
from calibayes.shift.state import Policy


class Monitoring(Policy):
    dataset: str | None = None
    inbox: Path | None = None
    read: ReadOptions = ReadOptions()

    @property
    def policy(self) -> Policy:
        return Policy(**self.model_dump(include=set(Policy.model_fields)))

    def paths(self, project: Path, datasets: Collection[str]) -> "MonitorPaths":
        name = self.dataset or next(iter(datasets))
        if name not in datasets or (len(datasets) > 1 and not self.dataset):
            raise InputError(f"monitor.dataset: name the one to watch. {suggest(name, datasets)}")
        root = project / "monitor" / name
        inbox = (project / self.inbox.expanduser()).resolve() if self.inbox else root / "inbox"
        if root.resolve().is_relative_to(inbox) or inbox.is_relative_to(project / "outputs"):
            raise InputError(f"monitor.inbox: files are moved out of it, so it cannot be {inbox}.")
        return MonitorPaths(name, root, inbox)


class MonitorPaths:
    def __init__(self, dataset: str, root: Path, inbox: Path) -> None:
        self.dataset, self.root, self.inbox = dataset, root, inbox
        self.champion, self.timeline = root / "champion.safetensors", root / "timeline.html"
        self.private = root / "state"
        self.ledger = self.private / "ledger.db"

    def state(self, entry: int) -> Path:
        return self.private / "states" / f"{entry}.safetensors"

    def calibrator(self, model: int) -> Path:
        return self.private / "models" / f"{model}.safetensors"

    def first_state(self, model: int) -> Path:
        """From when it became the champion, for a rollback."""
        return self.private / "models" / f"{model}-state.safetensors"

    def network(self, key: str) -> Path:
        return self.private / "networks" / key
