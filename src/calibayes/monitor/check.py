"""One check: read the inbox, take the pure step, and record both."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from calibayes.calibrators.base import Calibrator, traits_of
from calibayes.calibrators.inputs import reference_of
from calibayes.data.arrays import Floats
from calibayes.ensembles.pooling import pooled
from calibayes.io.agreement import ReferenceColumns
from calibayes.monitor.fair_rows import fair_batches
from calibayes.monitor.inbox import BatchReader, Inbox, files_in
from calibayes.monitor.maturity import find_maturity
from calibayes.monitor.provisional import find_provisional
from calibayes.monitor.records import Entry, Model, Request
from calibayes.monitor.rows import RowStore, StoredRows
from calibayes.monitor.session import Session
from calibayes.monitor.step import promises
from calibayes.monitor.step.monitor import advance
from calibayes.monitor.step.state import Check, Memory
from calibayes.vision.summaries import load_ensemble

FEWEST_IMAGES, _FEWEST_SCORES = 200, 500  # to retrain with


def run_check(monitor: Session, inbox: Inbox, notes: Sequence[str] = ()) -> Entry:
    """Run and record one check, in the caller's transaction. `notes` may name files."""
    entry, memory, ledger = monitor.head.next("check"), monitor.memory(), monitor.ledger
    champion, classes = ledger.model(entry.champion), len(memory.calibrator.classes_)
    store = RowStore(ledger.database, memory.checks + 1, champion.network)
    for note in notes:
        entry.add_local_note(note)
    files = inbox.read(ledger, store, _batch_reader(monitor, champion, memory), entry)
    store.finish()
    has_nothing_usable = files > 0 and not store.has_news()
    are_provisional = _settle_labels(monitor, store, entry, memory, champion)

    def score(model: Model, *groups: StoredRows) -> list[Floats]:
        """Each group's logits. A row that is in several is scored once.

        NaN for score files' rows, if it is not the network that gave them.
        """
        rows = StoredRows(*np.concatenate(groups, axis=1))
        numbers, first = np.unique(rows.numbers, return_index=True)
        logits, is_image = np.full((len(numbers), classes), np.nan), rows.is_image[first] > 0
        if len(images := numbers[is_image]):
            network = load_ensemble(monitor.paths.network(model.network), monitor.device)
            members = network.logits(store.images(images, model.shape), len(images))
            logits[is_image] = pooled(members.astype(np.float64), "logits")
        if model.network == champion.network and not is_image.all():
            logits[~is_image] = store.logits(numbers[~is_image])
        return [logits[np.searchsorted(numbers, each.numbers)] for each in groups]

    labelled, corrected, rival = store.newly_labelled(), store.corrected(), None
    entry.notes += [f"{count:,} {what}." for what, count in store.oddities.items() if count]
    if entry.challenger and memory.trial and memory.trial.normal:
        [rival] = score(ledger.model(entry.challenger), labelled)
    new, logits, changed = score(champion, store.new(), labelled, corrected)
    corrections = changed, corrected.labels, corrected.arrived
    memory, check = advance(
        memory, new, logits, labelled.labels, labelled.arrived, rival, corrected=corrections
    )
    problem = None
    if entry.rejections:
        problem = f"{entry.rejections} could not be used, and the folder rejected/ has the reasons"
    elif has_nothing_usable:
        problem = "files came, but they held no new row and no label that can be used"
    elif are_provisional and not len(labelled.labels):
        problem = "the latest labels show almost no events, so they are not used until corrected"
    entry.check = _with_input_problem(check, problem) if problem else check
    _update_models(monitor, entry, entry.check, memory, champion)
    if entry.check.action == "retrain":
        entry.notes.append(_ask_for_a_network(entry, memory, store, champion, monitor))
    elif memory.harmed_at is None:
        entry.requested_images = 0
    monitor.record(entry, memory)
    return entry


def read_again(monitor: Session, champion: Model, memory: Memory) -> int:
    """Put the rows of the batches in done/ back in a ledger that lost them, and count its rows.

    Rows from before the champion's network was adopted are left out.
    """
    ledger, reader = monitor.ledger, _batch_reader(monitor, champion, memory)
    models = ledger.models().values()
    since = min(each.model.number for each in models if each.model.network == champion.network)
    since = 0 if all(each.model.network == champion.network for each in models) else since
    head, folders = monitor.head.number, monitor.paths.root.glob("done/*")
    for number in sorted(int(each.name) for each in folders if each.name.isdecimal()):
        known = ledger.entry(number).check if number <= head else None
        check = known.number if known else min(memory.checks, memory.checks - head + number)
        store = RowStore(ledger.database, max(1, check), champion.network)
        folder = monitor.paths.root / "done" / str(number)
        files = sorted(files_in(folder), key=lambda each: each.lstat().st_mtime_ns)
        for path in files if number >= since else ():
            with suppress(ValueError, OSError), ledger.atomically():
                reader.read(path, path.relative_to(folder), store)
        store.finish()
    # The state has no row that is later than its last label, so those labels were still maturing.
    last_used = max([0, *memory.labelled.arrived.tolist()])
    if monitor.settings.label_maturity:
        ledger.database.execute("UPDATE rows SET labelled = NULL WHERE arrived > ?", [last_used])
    return int(ledger.database.execute("SELECT count(*) FROM rows").fetchone()[0])


def _batch_reader(monitor: Session, champion: Model, memory: Memory) -> BatchReader:
    like = reference_of(memory.calibrator, "the champion")
    # One column of logits is stored with zeros beside it.
    has_two_logits = like.kind == "logits" and memory.normal.logits[:, 0].any()
    expected = monitor.stored_columns(champion.network)
    expected = expected or ReferenceColumns(
        has_each_class=bool(len(like.classes) > 2 or has_two_logits)
    )
    return BatchReader(monitor.settings.read, like, champion.shape, expected)


def _settle_labels(
    monitor: Session, store: RowStore, entry: Entry, memory: Memory, champion: Model
) -> bool:
    """Choose the labels that go to the step. Return whether some wait only on suspicion."""
    ledger, provisional = monitor.ledger, None
    maturity = find_maturity(ledger, monitor.settings.label_maturity, memory.checks + 1, entry.time)
    if not maturity.cause:
        provisional = find_provisional(ledger.database, store, memory, champion.network)
        maturity = provisional or maturity
    entry.corrections = store.labels.count_corrections()
    entry.maturing = store.labels.hold_back_after(maturity.last_mature)
    if entry.corrections:
        entry.notes.append(f"{entry.corrections:,} label(s) were corrected.")
    if entry.maturing:
        entry.notes.append(f"{entry.maturing:,} label(s) are maturing: they wait {maturity.cause}.")
    if deferred := store.deferred.count():
        entry.notes.append(
            f"{deferred:,} row(s) at the end of a file may have been cut short. The next check "
            "uses them, unless a complete copy of the file comes first."
        )
    return bool(provisional and entry.maturing)


def _with_input_problem(check: Check, problem: str) -> Check:
    """Return the check with the status "unusable input", unless it has found harm."""
    if check.status == "harmful":
        return check
    summary = f"Needs attention: {problem}."
    reasons = [summary, f"Apart from that: {check.summary}", *check.reasons[1:]]
    return replace(check, status="unusable input", summary=summary, reasons=reasons)


def _update_models(
    monitor: Session, entry: Entry, check: Check, memory: Memory, champion: Model
) -> None:
    """Keep the models in step with what the check did."""
    ledger = monitor.ledger

    def store(calibrator: Calibrator, like: Model, about: str, base: int | None = None) -> int:
        new = {"number": ledger.free_model_number(entry), "about": about, "base": base}
        return monitor.store_model(like.model_copy(update=new), calibrator)

    if entry.challenger and check.challenger == "promoted":
        monitor.promote(entry, entry.challenger, memory)
    if not memory.trial:
        entry.challenger = None
    elif check.action == "refit":
        refit = memory.trial.calibrator
        about = f"{traits_of(refit).method}, refitted at check {check.number}"
        entry.challenger = store(refit, champion, about)
    if entry.is_held:
        release = monitor.paths.command("release")
        entry.notes.append(f"Model {entry.champion} is held, and nothing changes until {release}.")
        return
    was, plain = entry.champion, ledger.model(entry.promoted[-1])
    is_renewed = promises.is_renewed(memory.calibrator)
    if not memory.is_repaired and not is_renewed:
        entry.champion = plain.number
    elif memory.has_new_repairs or was == plain.number:
        change = "with thresholds from" if "threshold_rows" in check.evidence else "repaired at"
        about = f"model {plain.number}, {change} check {check.number}"
        entry.champion = store(memory.champion, plain, about, plain.base or plain.number)
    if entry.champion != was:
        entry.notes.append(f"The champion is now {ledger.model(entry.champion)}.")


def _ask_for_a_network(
    entry: Entry, memory: Memory, store: RowStore, champion: Model, monitor: Session
) -> str:
    if not monitor.paths.in_project:
        return (
            "That is yours to do. Then fit a calibrator to the new model's scores, and give it to "
            "`calibayes watch` with --model, --reference and --adopt."
        )
    if not champion.shape and not monitor.settings.retrain:
        return (
            "There are only scores here, so that is yours to do. Then name the new model's score "
            "files in params.yaml, and run `dvc repro` and `calibayes adopt`. Or name the stage "
            "that trains it in `monitor.retrain`."
        )
    if entry.request:
        return f"The retraining that check {entry.request.until} asked for has not ended yet."
    request = Request(since=memory.harmed_at or 0, until=memory.checks)
    if champion.shape:
        what, fewest, found = "images", FEWEST_IMAGES, store.labelled_images(request.since)
    else:
        what, fewest, found = "rows", _FEWEST_SCORES, store.labelled_scores(request.since)
    rows = int(np.isin(found.arrived, fair_batches(monitor.ledger, memory, request)).sum())
    if rows < (needed := max(fewest, 2 * entry.requested_images)):
        return f"That waits for {needed:,} labelled {what} since the change. There are {rows:,}."
    entry.request, entry.requested_images = request, rows
    return f"The model will be retrained, with {rows:,} labelled {what} since the change."
