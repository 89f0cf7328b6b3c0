"""A monitor that is held for one change: its models, its state and its ledger."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from calibayes.calibrators.aware.attaching import attach, detach
from calibayes.calibrators.base import Calibrator, traits_of
from calibayes.calibrators.methods import load
from calibayes.errors import InputError
from calibayes.io.agreement import ReferenceColumns
from calibayes.monitor.damage import DamagedState, reading_state
from calibayes.monitor.ledger import Ledger, open_ledger
from calibayes.monitor.records import Entry, Model
from calibayes.monitor.settings import Monitoring, MonitorPaths
from calibayes.monitor.step.monitor import prepare_champion, with_policy
from calibayes.monitor.step.state import Baseline, Memory, load_memory, save_memory
from calibayes.storage.atomic import write_bytes, write_text
from calibayes.storage.hashing import content_hash
from calibayes.storage.splits import AWARE_FILE, DataSummary, read_split
from calibayes.study.scoring import selected_calibrator
from calibayes.vision.images import Images
from calibayes.vision.summaries import NetworkSummary

MAX_ROLLBACKS = 50

_OWN_NAMES = "inbox done rejected state model champion.safetensors timeline.html metrics.prom"


class Checkpoint(BaseModel):
    """A copy of what `calibayes recover` needs if the ledger is lost."""

    head: Entry
    models: list[Model]  # those that the head names
    facts: dict[str, str]

    @staticmethod
    def path(paths: MonitorPaths) -> Path:
        return paths.private / "checkpoint.json"


@dataclass(frozen=True)
class Session:
    settings: Monitoring
    device: str
    paths: MonitorPaths
    ledger: Ledger

    @property
    def head(self) -> Entry:
        return self.ledger.latest(1)[0]

    def memory(self) -> Memory:
        """The state after the last entry, with the policy that the settings have now."""
        return with_policy(
            self.read_state(self.paths.state(self.head.number)), self.settings.policy
        )

    def read_state(self, path: Path) -> Memory:
        with reading_state(self.paths.root):
            return load_memory(path)

    def read_calibrator(self, model: int) -> Calibrator:
        with reading_state(self.paths.root):
            return load(self.paths.calibrator(model))

    def verify_models(self, entry: Entry) -> None:
        """Raise DamagedState unless the entry's champion and challenger can be read."""
        for number in filter(None, [entry.champion, entry.challenger]):
            self.ledger.model(number)
            self.read_calibrator(number)

    def verify(self) -> None:
        """Raise DamagedState unless a check could run. The caller need not hold the monitor."""
        self.verify_models(head := self.head)
        try:
            self.read_state(self.paths.state(head.number))
        except DamagedState:
            if self.head.number == head.number:  # Otherwise a check has just replaced the state.
                raise

    def write_checkpoint(self) -> None:
        for head in self.ledger.latest(1):
            numbers = sorted({head.champion, head.challenger or head.champion, *head.promoted})
            facts = dict(self.ledger.database.execute("SELECT name, value FROM facts"))
            models = list(map(self.ledger.model, numbers))
            checkpoint = Checkpoint(head=head, models=models, facts=facts)
            write_text(Checkpoint.path(self.paths), checkpoint.model_dump_json())

    def store_model(self, model: Model, calibrator: Calibrator) -> int:
        calibrator.save(self.paths.calibrator(model.number))
        self.ledger.add(model)
        return model.number

    def stored_columns(self, network: str) -> ReferenceColumns | None:
        """Those of the reference's file, for the scores of that network."""
        text = self.ledger.fact(f"columns {network}")
        return ReferenceColumns.model_validate_json(text) if text else None

    def store_columns(self, network: str, columns: ReferenceColumns) -> None:
        self.ledger.set_fact(f"columns {network}", columns.model_dump_json())

    def learn_columns(self, outputs: Path) -> None:
        """Note those of a pipeline's validation file."""
        if columns := DataSummary.load(outputs / "data").reading.get("columns"):
            self.store_columns(network_key(outputs), ReferenceColumns(**columns))

    def promote(self, entry: Entry, model: int, memory: Memory) -> None:
        save_memory(self.paths.first_state(model), memory)
        entry.promoted = [*entry.promoted[-MAX_ROLLBACKS:], model]
        entry.champion, entry.challenger, entry.is_held = model, None, False
        entry.notes.append(f"The champion is now {self.ledger.model(model)}.")

    def record(self, entry: Entry, memory: Memory) -> None:
        """Files come first: one that no entry names is never read, and the next try replaces it."""
        self.verify_models(entry)
        save_memory(self.paths.state(entry.number), memory)
        self.ledger.add(entry)

    def take_outputs(
        self, outputs: Path, entry: Entry, about: str
    ) -> tuple[Model, Calibrator, Baseline]:
        """Keep a pipeline's network and selected calibrator, which it may later replace."""
        reference = read_split(outputs / "logits" / "validation.npz")
        calibrator, aware = selected_calibrator(outputs), outputs / "shift" / AWARE_FILE
        if aware.exists():
            plain, response = detach(load(aware))
            if response and content_hash(plain._state) == content_hash(calibrator._state):
                calibrator = attach(calibrator, response)  # unless `shift` has yet to run again
        calibrator, normal = prepare_champion(calibrator, reference)
        network = NetworkSummary.load(outputs / "network")
        model = Model(
            number=self.ledger.free_model_number(entry),
            about=f"{traits_of(calibrator).method}, {about}",
            network=network_key(outputs),
            shape=Images(outputs / "data" / "test.npz").shape if network.members else (),
        )
        for file in (outputs / "network").iterdir() if network.members else ():
            write_bytes(self.paths.network(model.network) / file.name, file.read_bytes())
        self.learn_columns(outputs)
        self.store_model(model, calibrator)
        return model, calibrator, normal

    def begin_adoption(self) -> Entry:
        first = Entry(monitor=uuid.uuid4().hex, kind="adoption")
        return (self.head if self.ledger.latest(1) else first).next("adoption")

    def adopt(self, entry: Entry, model: Model, calibrator: Calibrator, normal: Baseline) -> Entry:
        """Make a stored model the champion, without a trial."""
        if not entry.champion:
            memory = Memory.new(self.settings.policy, calibrator, normal)
        else:
            memory = self.memory()
            are_alike = calibrator.classes_.tolist() == memory.calibrator.classes_.tolist()
            if not are_alike or model.shape != self.ledger.model(entry.champion).shape:
                raise InputError(
                    "The new model has other classes or images than those that were watched. "
                    f"To start again, move {self.paths.root} away."
                )
            memory = memory.with_champion(calibrator, normal)
        entry.request, entry.requested_images = None, 0
        self.promote(entry, model.number, memory)
        self.record(entry, memory)
        return entry

    def adopt_outputs(self, outputs: Path) -> Entry:
        """Adopt a pipeline's selected model, with its validation rows as the reference."""
        entry = self.begin_adoption()
        return self.adopt(entry, *self.take_outputs(outputs, entry, "from the pipeline"))


@contextmanager
def open_session(
    settings: Monitoring, device: str, paths: MonitorPaths, patience: float = -1
) -> Iterator[Session]:
    """Hold the monitor, once its champion's stored file is known to be whole.

    Raises filelock's Timeout if another process holds the monitor for `patience` seconds.
    """
    with FileLock(paths.private / "lock", patience), open_ledger(paths.ledger) as ledger:
        _ignore_in_git(paths.root)
        monitor = Session(settings, device, paths, ledger)
        for head in ledger.latest(1):
            monitor.verify_models(head)
        yield monitor
        monitor.write_checkpoint()


def _ignore_in_git(root: Path) -> None:
    """Keep the batches out of git, without hiding the files of a folder that the user tracks."""
    path = root / ".gitignore"
    if not path.exists() and not (root / ".git").exists():
        write_text(path, "*\n")
        return
    content = path.read_bytes() if path.exists() else b""
    lines = content.splitlines()
    missing = [line for name in _OWN_NAMES.split() if (line := f"/{name}".encode()) not in lines]
    if missing and b"*" not in lines:
        write_bytes(path, b"\n".join([*lines, *missing, b""]))


def network_key(outputs: Path) -> str:
    """What gives a pipeline's scores: its networks, or else its score files."""
    network = NetworkSummary.load(outputs / "network")
    keys = [each.key for each in network.members] or DataSummary.load(outputs / "data").hash
    return content_hash([keys, network.draws])
