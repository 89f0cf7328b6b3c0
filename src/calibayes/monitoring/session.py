"""A monitor that is held for one change: its models, its state and its ledger."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from calibayes.calibrators.aware.attaching import attach, detach
from calibayes.calibrators.base import Calibrator, traits_of
from calibayes.calibrators.methods import load
from calibayes.errors import InputError
from calibayes.monitoring.ledger import Ledger, open_ledger
from calibayes.monitoring.records import Entry, Model
from calibayes.monitoring.settings import Monitoring, MonitorPaths
from calibayes.scorefiles.agreement import ReferenceColumns
from calibayes.shift.monitor import prepare_champion, with_policy
from calibayes.shift.state import Baseline, Memory, load_memory, save_memory
from calibayes.storage.atomic import write_bytes
from calibayes.storage.hashing import content_hash
from calibayes.storage.splits import AWARE_FILE, DataSummary, read_split
from calibayes.study.scoring import selected_calibrator
from calibayes.vision.images import Images
from calibayes.vision.summaries import NetworkSummary

_MOST_ROLLBACKS = 50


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
        memory = load_memory(self.paths.state(self.head.number))
        return with_policy(memory, self.settings.policy)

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
        entry.promoted = [*entry.promoted[-_MOST_ROLLBACKS:], model]
        entry.champion, entry.challenger, entry.is_held = model, None, False
        entry.notes.append(f"The champion is now {self.ledger.model(model)}.")

    def record(self, entry: Entry, memory: Memory) -> None:
        """Files come first: one that no entry names is never read, and the next try replaces it."""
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
    """Raises filelock's Timeout if another process holds the monitor for that many seconds."""
    with FileLock(paths.private / "lock", patience), open_ledger(paths.ledger) as ledger:
        yield Session(settings, device, paths, ledger)


def network_key(outputs: Path) -> str:
    """What gives a pipeline's scores: its networks, or else its score files."""
    network = NetworkSummary.load(outputs / "network")
    keys = [each.key for each in network.members] or DataSummary.load(outputs / "data").hash
    return content_hash([keys, network.draws])
