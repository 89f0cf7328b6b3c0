"""One check: read the inbox, take the pure step, and commit both together."""

import numpy as np
from filelock import Timeout

from calibayes.ensembles.pooling import pooled
from calibayes.predictions import Floats
from calibayes.project.monitor.champions import adopt_in
from calibayes.project.monitor.inbox import Inbox
from calibayes.project.monitor.records import Entry, Model, Request
from calibayes.project.monitor.rows import Found, RowBook
from calibayes.project.monitor.session import Announce, Session, session
from calibayes.project.monitor.timeline import print_entry
from calibayes.project.networks import load_ensemble
from calibayes.project.params import Params
from calibayes.shift import Check, State
from calibayes.shift.monitor import advance
from calibayes.shift.state import Memory

FEWEST_IMAGES = 200  # to retrain with


def check(params: Params, announce: Announce | None = None) -> Entry | None:
    """None if another check holds the monitor."""
    try:
        with session(params, announce, wait=False) as held:
            if not held.ledger.latest(1):
                print_entry(adopt_in(held))
                print(f"Drop batches into {held.places.inbox}")
            inbox = Inbox(held.places)
            with held.ledger.atomically():
                entry = _checked(held, inbox)
            print_entry(entry)
            inbox.clear(entry.number)
    except Timeout:
        print("Another check is at work, so this one does nothing.")
        return None
    return entry


def _checked(held: Session, inbox: Inbox) -> Entry:
    entry, memory, ledger = held.head.next("check"), held.memory(), held.ledger
    champion, classes = ledger.model(entry.champion), len(memory.calibrator.classes_)
    book = RowBook(ledger.database, memory.checks + 1, champion.network)
    like = memory.calibrator._reference("the champion")
    entry.notes = inbox.read(ledger, book, held.params.monitor.read, like, champion.shape)

    def scored(model: Model, *groups: Found) -> list[Floats]:
        """Each group's logits. A row that is in several is scored once.

        NaN for score files' rows, if it is not the network that gave them.
        """
        rows = Found(*map(np.concatenate, zip(*groups, strict=True)))
        numbers, first = np.unique(rows.numbers, return_index=True)
        logits, is_image = np.full((len(numbers), classes), np.nan), rows.is_image[first] > 0
        if len(images := numbers[is_image]):
            network = load_ensemble(held.places.network(model.network), held.params.device)
            members = network.logits(book.images(images, model.shape), len(images))
            logits[is_image] = pooled(members.astype(np.float64), "logits")
        if model.network == champion.network and not is_image.all():
            logits[~is_image] = book.logits(numbers[~is_image])
        return [logits[np.searchsorted(numbers, each.numbers)] for each in groups]

    labelled, rival = book.newly_labelled(), None
    entry.notes += [f"{count:,} {what}." for what, count in book.oddities.items() if count]
    if entry.challenger and memory.trial and memory.trial.normal:
        [rival] = scored(ledger.model(entry.challenger), labelled)
    new, logits = scored(champion, book.new(), labelled)
    memory, entry.check = advance(memory, new, logits, labelled.labels, labelled.arrived, rival)
    _follow(held, entry, entry.check, memory, champion)
    if entry.check.action == "retrain":
        entry.notes.append(_ask_for_a_network(entry, memory, book, champion))
    elif memory.harmed_at is None:
        entry.requested_images = 0
    held.record(entry, memory)
    return entry


def _follow(held: Session, entry: Entry, check: Check, memory: Memory, champion: Model) -> None:
    """Keep the models in step with what the check did."""

    def like_the_champion(about: str) -> Model:
        return champion.model_copy(update={"number": entry.number, "about": about})

    if entry.challenger and check.challenger == "promoted":
        held.crown(entry, entry.challenger, memory)
    if not memory.trial:
        entry.challenger = None
    elif check.action == "refit":
        refit = memory.trial.calibrator
        model = like_the_champion(f"{refit._method}, refitted at check {check.number}")
        entry.challenger = held.keep(model, refit)
    if check.action == "correct priors":
        entry.champion = entry.promoted[-1]
        if memory.weights_before(memory.checks + 1) is not None:
            about = f"model {entry.champion} with the priors of check {check.number}"
            entry.champion = held.keep(like_the_champion(about), State(memory).champion)
        entry.notes.append(f"The champion is now {held.ledger.model(entry.champion)}.")


def _ask_for_a_network(entry: Entry, memory: Memory, book: RowBook, champion: Model) -> str:
    if not champion.shape:
        return (
            "There are only scores here, so that is yours to do. Then name the new model's score "
            "files in params.yaml, and run `dvc repro` and `calibayes adopt`."
        )
    if entry.request:
        return f"The retraining that check {entry.request.until} asked for has not ended yet."
    since = memory.harmed_at or 0
    images = len(book.labelled_images(since).numbers)
    if images < (needed := max(FEWEST_IMAGES, 2 * entry.requested_images)):
        return f"That waits for {needed:,} labelled images since the change. There are {images:,}."
    entry.request, entry.requested_images = Request(since=since, until=memory.checks), images
    return f"The network will be retrained, with {images:,} labelled images since the change."
