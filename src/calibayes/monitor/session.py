"""`Monitor`: access to one monitor's history database, stored calibrators and stored states."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel

from calibayes.data.forecasts import Forecasting
from calibayes.errors import InputError
from calibayes.io.plan import Plan
from calibayes.loading import load_model
from calibayes.model.model import Model
from calibayes.monitor.damage import reading_state
from calibayes.monitor.ledger import Ledger, open_ledger
from calibayes.monitor.records import Entry, ModelRecord
from calibayes.monitor.settings import Monitoring, MonitorPaths
from calibayes.monitor.step.baseline import Baseline
from calibayes.monitor.step.state import MonitorState, load_state, save_state
from calibayes.storage.atomic import write_bytes, write_text

_MAX_ROLLBACKS = 50
_OWN_NAMES = "inbox done rejected state model champion.safetensors timeline.html metrics.prom"


class Checkpoint(BaseModel, defer_build=True):
    """A backup of the latest history entry and models, which `calibayes recover` reads."""

    head: Entry
    models: list[ModelRecord]  # Only the models that the last entry refers to.
    facts: dict[str, str]  # The values are JSON text.


@dataclass(frozen=True)
class Monitor:
    """A monitor with its database open. Use `open_monitor` to get one that may be changed."""

    settings: Monitoring
    paths: MonitorPaths
    ledger: Ledger

    @property
    def head(self) -> Entry:
        """The latest entry of the monitor's history."""
        return self.ledger.latest(1)[0]

    @property
    def champion(self) -> ModelRecord:
        """The stored description of the model that the monitor currently serves."""
        return self.ledger.model(self.head.champion)

    def state(self) -> MonitorState:
        """Return the monitor's latest statistical state, with the current settings applied."""
        stored = self.read_state(self.paths.state(self.head.number))
        return stored.with_settings(self.settings.of_step)

    def read_state(self, path: Path) -> MonitorState:
        """Load a stored statistical state, and report a failure as damage to the monitor."""
        with reading_state(self.paths.root):
            return load_state(path)

    def read_calibrator(self, model: int) -> Model:
        """Load the monitor's calibrator with this number. Report a failure as a damaged file."""
        with reading_state(self.paths.root):
            return load_model(self.paths.calibrator(model))

    def verify_models(self, entry: Entry) -> None:
        """Raise InputError unless a history entry's served and trial calibrators can be read."""
        for number in filter(None, [entry.champion, entry.challenger]):
            self.read_calibrator(self.ledger.model(number).number)

    def verify(self) -> None:
        """Raise InputError if files that a monitor check needs are damaged. No lock is needed."""
        self.verify_models(head := self.head)
        try:
            self.read_state(self.paths.state(head.number))
        except InputError:
            if self.head.number == head.number:  # Otherwise a check has just replaced the state.
                raise

    def reference_columns(self, network: str) -> Plan | None:
        """Return the column layout of a classifier's reference data, or None if not stored."""
        stored = self.ledger.fact(f"columns {network}")
        return None if stored is None else Plan(**stored)

    def store_columns(self, network: str, columns: Plan) -> None:
        """Store the columns of a classifier's reference file, which later batches must match."""
        self.ledger.set_fact(f"columns {network}", columns.model_dump(mode="json"))

    def store_model(self, entry: Entry, calibrator: Model, **fields: Any) -> ModelRecord:
        """Save a new calibrator under a free model number, and return its description."""
        model = ModelRecord(number=self.ledger.free_model_number(entry), **fields)
        calibrator.save(self.paths.calibrator(model.number))
        self.ledger.add(model)
        return model

    def promote(self, entry: Entry, model: int, state: MonitorState) -> None:
        """Make a stored model the served one, and save the monitor's state for a rollback."""
        save_state(self.paths.first_state(model), state)
        entry.promoted = [*entry.promoted[-_MAX_ROLLBACKS:], model]
        entry.champion, entry.challenger, entry.is_held = model, None, False
        entry.add_note(f"The champion is now {self.ledger.model(model)}.")

    def record(self, entry: Entry, state: MonitorState) -> None:
        """Save the monitor's state, and then add the matching entry to the monitor's history.

        This order is safe against a kill: a state file that no entry refers to is never read.
        """
        self.verify_models(entry)
        save_state(self.paths.state(entry.number), state)
        self.ledger.add(entry)

    def adopt(self, calibrator: Model, baseline: Baseline, **fields: Any) -> Entry:
        """Serve a calibrator without testing it against the old one. `fields` describe it."""
        if self.ledger.latest(1):
            entry, state = self.head.next("adoption"), self.state()
            # A new language model may state its confidences on another scale.
            new, old = ((type(x.task), x.classes.tolist()) for x in (calibrator, state.calibrator))
            if new != old or fields.get("shape", ()) != self.champion.shape:
                cause = (
                    "differs from the monitored model in its task, its classes or its image size"
                )
                own, other = calibrator.task, state.calibrator.task
                if isinstance(own, Forecasting) and isinstance(other, Forecasting):
                    cause = f"takes {own.description}, but the old one takes {other.description}"
                raise InputError(
                    f"The new model {cause}. To start a new monitor, move {self.paths.root} away."
                )
            state = state.with_champion(calibrator, baseline)
        else:
            entry = Entry(monitor=uuid.uuid4().hex, number=1, kind="adoption")
            state = MonitorState.new(self.settings.of_step, calibrator, baseline)
        entry.request, entry.requested_rows = None, 0
        self.promote(entry, self.store_model(entry, calibrator, **fields).number, state)
        if state.low_limit_warning:
            entry.add_note(state.low_limit_warning)
        self.record(entry, state)
        return entry


@contextmanager
def open_monitor(
    settings: Monitoring, paths: MonitorPaths, timeout: float = -1
) -> Iterator[Monitor]:
    """Lock and open a monitor, and write its recovery backup if the `with` block succeeds.

    Raise filelock's Timeout if another process keeps the lock for `timeout` seconds.
    """
    with FileLock(paths.private / "lock", timeout), open_ledger(paths.ledger) as ledger:
        ignore_in_git(paths)
        monitor = Monitor(settings, paths, ledger)
        for head in ledger.latest(1):
            monitor.verify_models(head)
        yield monitor
        for head in ledger.latest(1):
            numbers = {head.champion, head.challenger or head.champion, *head.promoted}
            facts = dict(ledger.execute("SELECT name, value FROM facts"))
            models = list(map(ledger.model, sorted(numbers)))
            checkpoint = Checkpoint(head=head, models=models, facts=facts)
            write_text(paths.checkpoint, checkpoint.model_dump_json())


def ignore_in_git(paths: MonitorPaths) -> None:
    """Keep the monitor's files out of git and DVC, without hiding files that the user tracks."""
    path = (paths.root.parent if paths.in_project else paths.root) / ".gitignore"
    lines = path.read_bytes().splitlines() if path.exists() else []
    is_shared = not paths.in_project and (path.exists() or (paths.root / ".git").exists())
    wanted = [f"/{name}".encode() for name in _OWN_NAMES.split()] if is_shared else [b"*"]
    if b"*" not in lines and (missing := [line for line in wanted if line not in lines]):
        write_bytes(path, b"\n".join([*lines, *missing, b""]))
