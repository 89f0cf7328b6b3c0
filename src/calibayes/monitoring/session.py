"""A monitor that is held for one change: its models, its state and its ledger."""

import uuid
from dataclasses import dataclass, replace
from pathlib import Path

from calibayes.calibrators.base import Calibrator, traits_of
from calibayes.errors import InputError
from calibayes.monitoring.ledger import Ledger
from calibayes.monitoring.records import Entry, Model
from calibayes.monitoring.settings import Monitoring, MonitorPaths
from calibayes.shift.monitor import prepare_champion
from calibayes.shift.state import Baseline, Memory, load_memory, save_memory
from calibayes.storage.atomic import write_bytes
from calibayes.storage.hashing import content_hash
from calibayes.storage.splits import DataSummary, read_split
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
        """The state after the last entry, with the policy that params.yaml has now."""
        memory = load_memory(self.paths.state(self.head.number))
        return replace(memory, policy=self.settings.policy)

    def store_model(self, model: Model, calibrator: Calibrator) -> int:
        calibrator.save(self.paths.calibrator(model.number))
        self.ledger.add(model)
        return model.number

    def promote(self, entry: Entry, model: int, memory: Memory) -> None:
        save_memory(self.paths.first_state(model), memory)
        entry.promoted = [*entry.promoted[-_MOST_ROLLBACKS:], model]
        entry.champion, entry.challenger = model, None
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
        calibrator, normal = prepare_champion(selected_calibrator(outputs), reference)
        network = NetworkSummary.load(outputs / "network")
        keys = [each.key for each in network.members] or DataSummary.load(outputs / "data").hash
        model = Model(
            number=entry.number,
            about=f"{traits_of(calibrator).method}, {about}",
            network=content_hash([keys, network.draws]),
            shape=Images(outputs / "data" / "test.npz").shape if network.members else (),
        )
        for file in (outputs / "network").iterdir() if network.members else ():
            write_bytes(self.paths.network(model.network) / file.name, file.read_bytes())
        self.store_model(model, calibrator)
        return model, calibrator, normal

    def adopt(self, outputs: Path) -> Entry:
        """Make a pipeline's selected model the champion, and its validation rows the reference."""
        is_first = not self.ledger.latest(1)
        last = Entry(monitor=uuid.uuid4().hex, kind="adoption") if is_first else self.head
        entry = last.next("adoption")
        model, calibrator, normal = self.take_outputs(outputs, entry, "from the pipeline")
        if is_first:
            memory = Memory.new(self.settings.policy, calibrator, normal)
        else:
            memory = self.memory()
            are_alike = calibrator.classes_.tolist() == memory.calibrator.classes_.tolist()
            if not are_alike or model.shape != self.ledger.model(entry.champion).shape:
                raise InputError(
                    "The pipeline's model has other classes or images than those that were "
                    f"watched. To start again, move {self.paths.root} away."
                )
            memory = memory.with_champion(calibrator, normal)
        entry.request, entry.requested_images = None, 0
        self.promote(entry, model.number, memory)
        self.record(entry, memory)
        return entry

    def roll_back(self) -> Entry:
        """Undo the last promotion, with any correction of the priors since."""
        if not self.ledger.latest(1) or self.head.promoted == [self.head.champion]:
            raise InputError("The champion is the first that there was. Nothing was changed.")
        entry = self.head.next("rollback")
        entry.promoted = entry.promoted[:-1] or entry.promoted
        was, now = (self.ledger.model(each) for each in (entry.champion, entry.promoted[-1]))
        entry.champion, entry.challenger, entry.request = now.number, None, None
        entry.notes.append(f"The champion is {now} again, in place of {was}.")
        first = load_memory(self.paths.first_state(now.number))
        self.record(entry, self.memory().with_champion(first.calibrator, first.normal))
        return entry
