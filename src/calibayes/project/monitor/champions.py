"""Changing the champion by command: to the pipeline's model, or back to the one before."""

import uuid
from pathlib import Path

from calibayes._errors import InputError
from calibayes.project.monitor.records import Entry
from calibayes.project.monitor.session import Session, session
from calibayes.project.monitor.settings import Places
from calibayes.project.params import Params
from calibayes.project.workspace import home, only_run_here
from calibayes.shift import State
from calibayes.shift.state import Memory


def require_outputs(places: Places) -> Path:
    outputs = home() / "outputs" / places.dataset
    if not (outputs / "calibrators" / "results.json").exists():
        raise InputError(f"{outputs} has no calibrator to watch yet. Run `dvc repro` first.")
    return outputs


def adopt(params: Params) -> Entry:
    require_outputs(params.places)
    with session(params) as held:
        return adopt_in(held)


def adopt_in(held: Session) -> Entry:
    """Make the pipeline's selected model the champion, and its validation rows the reference."""
    outputs, ledger = require_outputs(held.places), held.ledger
    is_first = not ledger.latest(1)
    entry = (Entry(monitor=uuid.uuid4().hex, kind="adoption") if is_first else held.head).next(
        "adoption"
    )
    with only_run_here(), ledger.atomically():
        model, calibrator, normal = held.take_outputs(outputs, entry, "from the pipeline")
        if is_first:
            memory = Memory.new(held.params.monitor.policy, calibrator, normal)
        else:
            memory = held.memory()
            are_alike = calibrator.classes_.tolist() == memory.calibrator.classes_.tolist()
            if not are_alike or model.shape != ledger.model(entry.champion).shape:
                raise InputError(
                    "The pipeline's model has other classes or images than those that were "
                    f"watched. To start again, move {held.places.root} away."
                )
            memory = memory.under(calibrator, normal)
        entry.request, entry.requested_images = None, 0
        held.crown(entry, model.number, memory)
        held.record(entry, memory)
    return entry


def roll_back(params: Params) -> Entry:
    """Undo the last promotion, with any correction of the priors since."""
    if not params.places.ledger.exists():
        raise InputError("No check has run yet, so there is nothing to roll back.")
    with session(params) as held, held.ledger.atomically():
        if not held.ledger.latest(1) or held.head.promoted == [held.head.champion]:
            raise InputError("The champion is the first that there was. Nothing was changed.")
        entry = held.head.next("rollback")
        entry.promoted = entry.promoted[:-1] or entry.promoted
        was, now = (held.ledger.model(each) for each in (entry.champion, entry.promoted[-1]))
        entry.champion, entry.challenger, entry.request = now.number, None, None
        entry.notes.append(f"The champion is {now} again, in place of {was}.")
        first = State.load(held.places.first_state(now.number))._memory
        held.record(entry, held.memory().under(first.calibrator, first.normal))
    return entry
