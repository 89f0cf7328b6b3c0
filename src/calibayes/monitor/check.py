"""One monitor check as a transaction: read new files, run the tests, and record the result."""

from dataclasses import replace
from functools import partial

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.io.plan import Plan
from calibayes.monitor.host import Host
from calibayes.monitor.inbox import BatchReader, Inbox
from calibayes.monitor.maturity import find_maturity
from calibayes.monitor.provisional import find_provisional
from calibayes.monitor.records import Entry, ModelRecord
from calibayes.monitor.rollback import held_note
from calibayes.monitor.rows import RowStore
from calibayes.monitor.session import Monitor
from calibayes.monitor.step import promises
from calibayes.monitor.step.findings import Check
from calibayes.monitor.step.monitor import advance
from calibayes.monitor.step.state import MonitorState


def record_check(host: Host, monitor: Monitor, inbox: Inbox, notes: list[str]) -> Entry:
    """Run one monitor check and record it in the SQLite ledger, in the caller's transaction.

    `notes` are added to the check's entry, and are not sent to other services.
    """
    entry, state, champion = monitor.head.next("check"), monitor.state(), monitor.champion
    store = RowStore(monitor.ledger, state.checks + 1, champion.network, state.calibrator.task)
    entry.notes += notes
    files = inbox.read(store, batch_reader(host, monitor, champion, state), entry)
    store.finish()
    has_nothing_new = files > 0 and not store.has_new_input()
    are_provisional = _release_labels(monitor, store, entry, state)
    entry.notes += store.origins.new_notes()
    for note in store.notes():
        entry.add_note(note)

    def score(model: ModelRecord, *groups: Indices) -> list[Floats]:
        """Return a model's logits for groups of stored rows, and score each row only once.

        Rows that came from score files get NaN if another classifier produced their scores.
        """
        numbers = np.unique(np.concatenate(groups))
        logits = np.full((len(numbers), len(state.calibrator.classes)), np.nan)
        if (is_image := store.are_images(numbers)).any():
            logits[is_image] = host.score_images(model, store, numbers[is_image])
        if model.network == champion.network and not is_image.all():
            logits[~is_image] = store.contents(numbers[~is_image])
        return [logits[np.searchsorted(numbers, each)] for each in groups]

    is_complete = partial(store.features.are_complete, state.calibrator)
    given, corrected, arrivals, rival = store.newly_labelled(), store.corrected(), store.new(), None
    labelled, corrected = (each.take(is_complete(each.numbers)) for each in (given, corrected))
    if lost := len(given.numbers) - len(labelled.numbers):
        entry.add_note(
            f"{lost:,} label(s) are for rows that came without the champion's feature columns, and "
            "were not used."
        )
    origins, arrivals = store.origins.of(labelled.numbers), arrivals[is_complete(arrivals)]
    unwatched = _rows_without_segments(store, state, arrivals)
    if entry.challenger and state.trial and state.trial.baseline:
        [rival] = score(monitor.ledger.model(entry.challenger), labelled.numbers)
        # A retrained network is not judged on the groups that it has learnt from.
        rival[np.isin(origins.groups, store.origins.groups_labelled_by(state.trial.after))] = np.nan
    groups = arrivals, labelled.numbers, corrected.numbers
    combined = partial(store.features.combined, state.calibrator)
    new, logits, changed = map(combined, groups, score(champion, *groups))
    state, check = advance(
        state,
        new,
        logits,
        labelled.labels,
        labelled.arrived,
        rival,
        corrected=(changed, corrected.labels, corrected.arrived),
        new_origins=store.origins.of(arrivals, are_labelled=False),
        labelled_origins=origins,
        cells=store.features.cells(state, labelled.numbers),
    )
    problem = None
    if entry.rejections:
        problem = f"{entry.rejections} could not be used, and the folder rejected/ has the reasons"
    elif has_nothing_new:
        problem = "files arrived, but they contained no new row and no usable label"
    elif are_provisional and not len(labelled.labels):
        problem = "the latest labels show almost no events, so they are not used until corrected"
    elif unwatched and not monitor.paths.in_project:  # A project's `by` may be only for its report.
        problem = unwatched
    if unwatched and problem != unwatched:
        entry.add_note(f"{unwatched}.")
    entry.check = _with_input_problem(check, problem) if problem else check
    _update_models(monitor, entry, check, state)
    if check.action == "retrain":
        entry.add_note(host.request_retraining(monitor, entry, state))
    elif state.harm.since is None:
        entry.requested_rows = 0
    monitor.record(entry, state)
    return entry


def batch_reader(
    host: Host, monitor: Monitor, model: ModelRecord, state: MonitorState
) -> BatchReader:
    """Return a reader that accepts only batch files with the columns of the reference data."""
    like = state.calibrator.reference("the champion")
    # If the reference had only one column of logits, the state stores zeros in the first column.
    has_two_logits = like.kind == "logits" and bool(state.baseline.logits[:, 0].any())
    if state.calibrator.input.front:
        has_two_logits = like.kind == "logits" and state.calibrator.input.width > 1
    has_each_class = bool(len(like.classes) > 2 or has_two_logits)
    inferred = Plan(task=state.calibrator.task.name, has_each_class=has_each_class)
    expected = monitor.reference_columns(model.network) or inferred
    by = state.segments.columns if state.segments else []
    return BatchReader(monitor.settings.read, like, expected, partial(host.read_image, model), by)


def _rows_without_segments(store: RowStore, state: MonitorState, numbers: Indices) -> str:
    """Return a clause on the new rows that lack a watched column, or "" if there are none."""
    columns = store.features.values(state.segments.columns, numbers) if state.segments else {}
    for name, values in columns.items():
        if count := values.tolist().count(None):
            return f"{count:,} new row(s) lack the column {name!r}, so their segments are unknown"
    return ""


def _release_labels(monitor: Monitor, store: RowStore, entry: Entry, state: MonitorState) -> bool:
    """Let the tests use labels old enough to be final. Return whether others seem provisional."""
    ledger, provisional = monitor.ledger, None
    maturity = find_maturity(ledger, monitor.settings.label_maturity, state.checks + 1, entry.time)
    if not maturity.cause:
        provisional = find_provisional(ledger, store, state, monitor.champion.network)
    last_mature, cause = provisional or maturity
    entry.corrections = store.labels.count_corrections()
    entry.maturing = store.labels.release_mature(last_mature)
    if entry.corrections:
        entry.add_note(f"{entry.corrections:,} label(s) were corrected.")
    if entry.maturing:
        entry.add_note(f"{entry.maturing:,} label(s) are maturing: they wait {cause}.")
    return bool(provisional and entry.maturing)


def _with_input_problem(check: Check, problem: str) -> Check:
    """Give a monitor check's result the status "unusable input", unless it is "harmful"."""
    if check.status == "harmful":
        return check
    summary = f"Needs attention: {problem}."
    reasons = [summary, f"Apart from that: {check.summary}", *check.reasons[1:]]
    return replace(check, status="unusable input", summary=summary, reasons=reasons)


def _update_models(monitor: Monitor, entry: Entry, check: Check, state: MonitorState) -> None:
    """Store the calibrators that a monitor check refitted or repaired, and log their numbers."""
    if entry.challenger and check.challenger == "promoted":
        monitor.promote(entry, entry.challenger, state)
    before, unrepaired = entry.champion, monitor.ledger.model(entry.promoted[-1])
    store = partial(monitor.store_model, entry, network=unrepaired.network, shape=unrepaired.shape)
    if not state.trial:
        entry.challenger = None
    elif check.action == "refit":
        about = f"{state.trial.calibrator.method}, refitted at check {check.number}"
        entry.challenger = store(state.trial.calibrator, about=about).number
    if entry.is_held:
        entry.add_note(held_note(monitor.paths, entry.champion))
    elif not state.is_repaired and not promises.is_renewed(state.calibrator):
        entry.champion = unrepaired.number
    elif state.has_new_repairs or before == unrepaired.number:
        change = "with thresholds from" if "threshold_rows" in check.evidence else "repaired at"
        about = f"model {unrepaired.number}, {change} check {check.number}"
        base = unrepaired.base or unrepaired.number
        entry.champion = store(state.champion, about=about, base=base).number
    if entry.champion != before:
        entry.add_note(f"The champion is now {monitor.ledger.model(entry.champion)}.")
