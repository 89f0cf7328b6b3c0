"""Holding the monitor for one change: its lock, the commit, and what follows a commit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from calibayes.calibrators.base import Calibrator
from calibayes.files.atomic import write_bytes, write_text
from calibayes.files.splits import read_split
from calibayes.project.fingerprints import hash_values
from calibayes.project.monitor.ledger import Ledger, open_ledger
from calibayes.project.monitor.records import Entry, Model
from calibayes.project.monitor.settings import Places
from calibayes.project.monitor.timeline import write_timeline
from calibayes.project.params import Params
from calibayes.project.summaries import DataSummary, NetworkSummary
from calibayes.project.winner import selected_calibrator
from calibayes.shift import State
from calibayes.shift.monitor import prepared
from calibayes.shift.state import Memory, Normal
from calibayes.vision.images import Images

Announce = Callable[[Entry, str], None]  # takes the data set's name too

_MOST_ROLLBACKS = 50


@dataclass(frozen=True)
class Session:
    params: Params
    places: Places
    ledger: Ledger

    @property
    def head(self) -> Entry:
        return self.ledger.latest(1)[0]

    def memory(self) -> Memory:
        """Under today's settings."""
        memory = State.load(self.places.state(self.head.number))._memory
        return replace(memory, policy=self.params.monitor.policy)

    def keep(self, model: Model, calibrator: Calibrator) -> int:
        calibrator.save(self.places.calibrator(model.number))
        self.ledger.add(model)
        return model.number

    def crown(self, entry: Entry, model: int, memory: Memory) -> None:
        State(memory).save(self.places.first_state(model))
        entry.promoted = [*entry.promoted[-_MOST_ROLLBACKS:], model]
        entry.champion, entry.challenger = model, None
        entry.notes.append(f"The champion is now {self.ledger.model(model)}.")

    def record(self, entry: Entry, memory: Memory) -> None:
        """Files come first: one that no entry names is never read, and the next try replaces it."""
        State(memory).save(self.places.state(entry.number))
        self.ledger.add(entry)

    def take_outputs(
        self, outputs: Path, entry: Entry, about: str
    ) -> tuple[Model, Calibrator, Normal]:
        """Keep a pipeline's network and selected calibrator, which it may later replace."""
        reference = read_split(outputs / "logits" / "validation.npz")
        calibrator, normal = prepared(selected_calibrator(outputs), reference)
        network = NetworkSummary.load(outputs / "network")
        keys = [each.key for each in network.members] or DataSummary.load(outputs / "data").hash
        model = Model(
            number=entry.number,
            about=f"{calibrator._method}, {about}",
            network=hash_values([keys, network.draws]),
            shape=Images(outputs / "data" / "test.npz").shape if network.members else (),
        )
        for file in (outputs / "network").iterdir() if network.members else ():
            write_bytes(self.places.network(model.network) / file.name, file.read_bytes())
        self.keep(model, calibrator)
        return model, calibrator, normal

    def catch_up(self, announce: Announce | None) -> None:
        from calibayes.project.tracking.monitor import log_entries  # MLflow takes seconds

        places, head = self.places, self.head
        write_bytes(places.champion, places.calibrator(head.champion).read_bytes())
        for file in places.state(0).parent.iterdir():
            if file != places.state(head.number):
                file.unlink()
        write_timeline(places, self.ledger)
        log_entries(places, self.ledger)
        if announce:
            for entry, _ in self.ledger.untold("prefect"):
                announce(entry, places.dataset)


@contextmanager
def session(
    params: Params, announce: Announce | None = None, wait: bool = True
) -> Iterator[Session]:
    """Raises filelock's Timeout if another holds the monitor, unless this is to `wait`."""
    places = params.places
    write_text(places.root.parent / ".gitignore", "*\n")  # DVC then leaves it alone too
    places.private.mkdir(parents=True, exist_ok=True)
    with FileLock(places.private / "lock", -1 if wait else 0), open_ledger(places.ledger) as ledger:
        yield (held := Session(params, places, ledger))
        held.catch_up(announce)
