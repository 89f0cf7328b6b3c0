"""Rebuilding a damaged monitor from the files that can still be read.

A new ledger is built next to the damaged one and then replaces it, so an interrupted recovery only
needs to be repeated.
"""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TypeVar

from calibayes.data.rows import Rows
from calibayes.errors import InputError
from calibayes.io.plan import Plan
from calibayes.loading import load_model
from calibayes.model.model import Model
from calibayes.monitor import salvage
from calibayes.monitor.check import batch_reader
from calibayes.monitor.damage import belongs_to_project
from calibayes.monitor.folder import Watched, read_watched
from calibayes.monitor.host import Host
from calibayes.monitor.inbox import files_in
from calibayes.monitor.ledger import open_database, open_ledger
from calibayes.monitor.records import Entry
from calibayes.monitor.rows import RowStore
from calibayes.monitor.session import Monitor
from calibayes.monitor.settings import Monitoring, MonitorPaths
from calibayes.monitor.step import monitor as step
from calibayes.monitor.step.baseline import Baseline
from calibayes.monitor.step.state import MonitorState, load_state, save_state

_T = TypeVar("_T")

#: Such a function reads reference rows for a calibrator, if no stored state has the baseline. It
#: also returns the columns of the reference file, if the user has named one.
ReadReference = Callable[[Monitor, Model], tuple[Rows, Plan | None]]


def is_intact(paths: MonitorPaths) -> bool:
    """Return whether all of a monitor's history, stored models and states can still be read."""
    with suppress(InputError, FileNotFoundError), open_ledger(paths.ledger) as ledger:
        monitor = Monitor(Monitoring(), paths, ledger)
        if ledger.latest(-1):  # This reads all entries, and raises if one is damaged.
            monitor.verify()
        return (
            ledger.value("PRAGMA integrity_check") == "ok"
            and not ledger.value("SELECT 1 FROM facts WHERE NOT json_valid(value)")
            and not ledger.value("SELECT max(number) - count(*) FROM entries")
            and not _unusable_models(monitor)
            and (paths.in_project or not ledger.latest(1) or bool(read_watched(paths.root)))
        )
    return False


def recover(host: Host, read_reference: ReadReference) -> list[str]:
    """Rebuild a locked monitor that is damaged, and return sentences that describe the result."""
    paths, scratch = host.paths, host.paths.private / "recovering"
    shutil.rmtree(scratch, ignore_errors=True)
    salvage.copy_ledger(paths.ledger, scratch / "old.db")
    with open_database(scratch / "new.db") as ledger, ledger.atomically():
        has_lost_rows = salvage.salvage_ledger(paths, ledger, scratch / "old.db")
        lost = salvage.fill_lost_entries(paths, ledger, champion=1)
        monitor = Monitor(host.settings, paths, ledger)
        entry = monitor.head.next("recovery")
        if lost:
            entry.add_note(f"{lost:,} entries of the history were lost.")
        monitor = monitor if paths.in_project else _with_stored_settings(monitor, entry)
        state = _recover_models(host, monitor, entry, read_reference)
        if has_lost_rows:
            _read_batches_again(host, monitor, entry, state)
        monitor.record(entry, state)
    kept = paths.private / "damaged" / f"{datetime.now(UTC):%Y-%m-%d-%H%M%S-%f}"
    salvage.copy_ledger(paths.ledger, kept / paths.ledger.name)
    for suffix in ("-shm", "-wal"):
        Path(f"{paths.ledger}{suffix}").unlink(missing_ok=True)
    (scratch / "new.db").replace(paths.ledger)
    shutil.rmtree(scratch)
    return [*entry.notes, f"The damaged ledger is kept in {kept}"]


def _if_readable(read: Callable[[Path], _T], path: Path) -> _T | None:
    with suppress(InputError, FileNotFoundError):
        return read(path)
    return None


def _with_stored_settings(monitor: Monitor, entry: Entry) -> Monitor:
    """Return the monitor with the stored flags of `watch`, or the defaults if those are lost."""
    with suppress(TypeError, ValueError):
        return replace(monitor, settings=Watched(**monitor.ledger.fact("watch")).settings)
    if belongs_to_project(root := monitor.paths.root):
        raise InputError(f"{root} belongs to a project. Run `calibayes recover` in that project.")
    monitor.ledger.set_fact("watch", {})
    entry.add_note(
        "The monitor's settings were lost. Give their flags to the next `calibayes watch`, without "
        "--model and --reference."
    )
    return monitor


def _recover_models(
    host: Host, monitor: Monitor, entry: Entry, reference: ReadReference
) -> MonitorState:
    """Restore the files of the served and the trial model, and return a matching state."""
    paths, ledger = monitor.paths, monitor.ledger
    state = _if_readable(load_state, paths.state(monitor.head.number))
    champion = _recover_champion(host, monitor, entry, state)
    entry.add_note(f"The champion is still {(model := ledger.model(entry.champion))}.")
    base, known = model.base or model.number, salvage.stored_numbers(ledger, "models")
    first = _if_readable(load_state, paths.first_state(base))
    if not state and first:
        state = _restart(monitor, entry, champion, first.baseline)
    elif not state:
        unrepaired = champion.with_correction(None)
        rows, columns = reference(monitor, unrepaired)
        _, baseline = step.prepare_champion(unrepaired, rows)
        if columns:
            monitor.store_columns(model.network, columns)
        state = _restart(monitor, entry, champion, baseline)
    entry.is_held = state.is_held
    if not first:
        save_state(paths.first_state(base), state)
    if not _if_readable(load_model, paths.calibrator(base)):
        state.calibrator.save(paths.calibrator(base))
    if base not in known:
        ledger.add(model.model_copy(update={"number": base, "base": None}))
    if state.trial and entry.challenger and entry.challenger in known:
        state.trial.calibrator.save(paths.calibrator(entry.challenger))
    else:
        state, entry.challenger = replace(state, trial=None), None
    entry.promoted = [number for number in entry.promoted if number in known | {base}]
    if lost := _unusable_models(monitor):  # They are marked as pruned, so no rollback takes them.
        ledger.database.executemany("UPDATE models SET pruned = 1 WHERE number = ?", zip(lost))
        entry.add_note(f"{len(lost):,} earlier model(s) can no longer be rolled back to.")
    return state


def _recover_champion(
    host: Host, monitor: Monitor, entry: Entry, state: MonitorState | None
) -> Model:
    """Return a damaged monitor's served calibrator, and make sure an intact copy is stored."""
    paths, ledger, file = monitor.paths, monitor.ledger, monitor.paths.calibrator(entry.champion)
    is_known = entry.champion in salvage.stored_numbers(ledger, "models")
    stored = _if_readable(load_model, file) if is_known else None
    # If the last entry was lost, the served file may be newer than the champion of its placeholder.
    is_newer = stored and monitor.head.notes == [salvage.LOST] and paths.champion.exists()
    if stored and not (is_newer and paths.champion.read_bytes() != file.read_bytes()):
        return stored
    served = _if_readable(load_model, paths.champion) or (state and state.champion) or stored
    if not served:
        raise InputError(f"No copy of the calibrator is intact. Restore {paths.champion} first.")
    if is_known and not stored:
        served.save(file)
        return served
    like = ledger.model(entry.champion) if stored else host.latest_classifier()[0]
    last_file = max(salvage.file_numbers(file.parent.glob("*.safetensors")), default=0)
    numbered = entry.model_copy(update={"number": max(entry.number, last_file + 1)})
    store = partial(monitor.store_model, numbered, network=like.network, shape=like.shape)
    entry.champion = base = store(served.with_correction(None), about="recovered").number
    entry.promoted = [*entry.promoted, base]
    if served.correction is not None:
        entry.champion = store(served, about=f"model {base}, repaired", base=base).number
    return served


def _restart(monitor: Monitor, entry: Entry, champion: Model, baseline: Baseline) -> MonitorState:
    """Return a monitor state whose tests start afresh, but whose check numbers continue."""
    head, last = monitor.head, monitor.ledger.last_of("check")
    query = "SELECT max(ifnull(max(arrived), 0), ifnull(max(labelled), 0)) FROM rows"
    lost = head.number - (last.number if last else 1) if head.notes == [salvage.LOST] else 0
    recorded = last.check.number if last and last.check else 0
    checks = max(monitor.ledger.value(query), recorded + lost)
    state = MonitorState.new(monitor.settings.of_step, champion.with_correction(None), baseline)
    state = replace(state, checks=checks).rolled_back(champion, baseline)
    entry.add_note("The evidence for the alarms was lost, and is gathered again from new rows.")
    if state.is_repaired and not entry.is_held:  # The next check would otherwise drop the repairs.
        entry.is_held = True
        entry.add_note(f"The champion is held until {monitor.paths.command('release')}.")
    return state if entry.is_held else state.released()


def _unusable_models(monitor: Monitor) -> set[int]:
    """Return the numbers of the unpruned models whose calibrator or baseline cannot be read."""
    paths, models, lost = monitor.paths, monitor.ledger.models(), set[int]()
    for number, (model, _, was_served, is_pruned) in models.items():
        base = model.base or number
        if not is_pruned and not (
            base in models.keys() - lost
            and _if_readable(load_model, paths.calibrator(number)) is not None
            and (not was_served or _if_readable(load_state, paths.first_state(base)) is not None)
        ):
            lost.add(number)
    return lost


def _read_batches_again(host: Host, monitor: Monitor, entry: Entry, state: MonitorState) -> None:
    """Restore a damaged monitor's rows by reading the processed batch files in done/ again."""
    ledger, head = monitor.ledger, monitor.head.number
    champion = ledger.model(entry.champion)
    reader, models = batch_reader(host, monitor, champion, state), ledger.models()
    own = [number for number, each in models.items() if each.model.network == champion.network]
    since = 0 if len(own) == len(models) else min(own)
    for number in sorted(salvage.file_numbers(monitor.paths.root.glob("done/*"))):
        known = ledger.entry(number).check if number <= head else None
        check = known.number if known else min(state.checks, state.checks - head + number)
        store = RowStore(ledger, max(1, check), champion.network, state.calibrator.task)
        folder = monitor.paths.root / "done" / str(number)
        files = sorted(files_in(folder), key=lambda each: each.lstat().st_mtime_ns)
        for path in files if number >= since else ():
            with suppress(ValueError, OSError), ledger.atomically():
                reader.read(path, path.relative_to(folder), store)
        store.finish()
    if monitor.settings.label_maturity:  # Labels that are newer than the state were still maturing.
        last_used = max([0, *state.labelled.arrived.tolist()])
        ledger.execute("UPDATE rows SET labelled = NULL WHERE arrived > ?", [last_used])
    count = ledger.value("SELECT count(*) FROM rows")
    entry.add_note(f"The ledger has {count:,} rows, after the batches in done/ were read again.")
