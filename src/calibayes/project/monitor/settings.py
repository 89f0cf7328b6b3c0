"""The `monitor` block of params.yaml, and where a monitor keeps things."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from calibayes._errors import InputError, suggest
from calibayes.files.options import ReadOptions
from calibayes.project.workspace import home
from calibayes.shift.state import Policy


class Monitoring(Policy):
    dataset: str | None = None
    inbox: Path | None = None
    read: ReadOptions = ReadOptions()

    @property
    def policy(self) -> Policy:
        return Policy(**self.model_dump(include=set(Policy.model_fields)))

    def places(self, datasets: Collection[str]) -> "Places":
        name = self.dataset or next(iter(datasets))
        if name not in datasets or (len(datasets) > 1 and not self.dataset):
            raise InputError(f"monitor.dataset: name the one to watch. {suggest(name, datasets)}")
        root = home() / "monitor" / name
        inbox = (home() / self.inbox.expanduser()).resolve() if self.inbox else root / "inbox"
        if root.resolve().is_relative_to(inbox) or inbox.is_relative_to(home() / "outputs"):
            raise InputError(f"monitor.inbox: files are moved out of it, so it cannot be {inbox}.")
        return Places(name, root, inbox)


@dataclass(frozen=True)
class Places:
    dataset: str
    root: Path
    inbox: Path

    @property
    def private(self) -> Path:
        return self.root / "state"

    @property
    def ledger(self) -> Path:
        return self.private / "ledger.db"

    @property
    def champion(self) -> Path:
        return self.root / "champion.safetensors"

    @property
    def timeline(self) -> Path:
        return self.root / "timeline.html"

    def state(self, entry: int) -> Path:
        return self.private / "states" / f"{entry}.safetensors"

    def calibrator(self, model: int) -> Path:
        return self.private / "models" / f"{model}.safetensors"

    def first_state(self, model: int) -> Path:
        """From when it became the champion, for a rollback."""
        return self.private / "models" / f"{model}-state.safetensors"

    def network(self, key: str) -> Path:
        return self.private / "networks" / key
