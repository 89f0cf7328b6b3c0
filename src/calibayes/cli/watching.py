"""`calibayes watch`."""

import json
import math
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import Timeout

from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.inputs import reference_of
from calibayes.cli.flags import Labelled
from calibayes.cli.inputs import _as_flag, _split_list, keys_as_flags, label_files, open_scores
from calibayes.cli.monitor_flags import Watching
from calibayes.data.rows import Rows
from calibayes.errors import InputError, TransientError, full_disk_as_transient
from calibayes.execution.progress import log
from calibayes.io.columns import describe_columns, matching_column
from calibayes.io.faults import ReadFault, format_message, in_file
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.tables import Limit, open_table
from calibayes.loading import load_for_scores
from calibayes.monitor import folder as folders
from calibayes.monitor.check import run_check
from calibayes.monitor.folder import Watched
from calibayes.monitor.horizon import follow_schedule
from calibayes.monitor.inbox import Inbox
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.notifications import require_usable_urls
from calibayes.monitor.session import Session, open_session
from calibayes.monitor.settings import Monitoring, MonitorPaths, is_url, parse_interval
from calibayes.report.outlets import update_outlets
from calibayes.report.status import exit_if_failed, parse_statuses, print_entry, status_as_json
from calibayes.settings import validate
from calibayes.storage.hashing import content_hash
from calibayes.wrappers.multilabel.estimator import MultiLabel

_PATIENCE = 120  # seconds to wait for another process that holds the monitor
_LONGEST_SLEEP = 60  # so that a machine that was suspended catches up
_HORIZON_FACT = "horizon"  # "auto", or the number that the user gave


@dataclass(frozen=True)
class _Start:
    """What --model and --reference hold."""

    calibrator: Calibrator
    name: str
    reference: Rows
    columns: Plan


def watch(
    folder: Path,
    *,
    model: Path | None,
    reference: Path | None,
    adopt: bool,
    interval: str | None,
    fail_if: Sequence[str],
    as_json: bool,
    flags: Watching,
    reading: Labelled,
) -> None:
    failing = parse_statuses(fail_if)
    seconds = None if interval is None else parse_interval(interval)
    before = folders.read_watched(folder)
    settings = _settings(before.settings if before else Monitoring(), flags, reading)
    paths = folders.folder_paths(folder, settings)
    require_usable_urls(settings, "--notify")
    watched, start = _read_files(paths, before, settings, model, reference, adopt, reading)
    if not before or watched.as_json() != before.as_json() or flags.horizon:
        _set_up(paths, watched, start, flags.horizon)
    if seconds is None:
        exit_if_failed(_check(paths, watched, as_json, interval=None), failing)
        return
    log.info(f"Checking {paths.inbox} every {interval}, until this is stopped.")
    while True:
        _wait_until_due(paths, seconds)
        try:
            # Another call may have changed the settings, or adopted a model.
            watched = folders.read_watched(folder) or watched
            settings = watched.settings.model_copy(update={"notify": settings.notify})
            paths = folders.folder_paths(folder, settings)
            watched = watched.model_copy(update={"settings": settings})
            with full_disk_as_transient():
                exit_if_failed(_check(paths, watched, as_json, seconds), failing)
        except TransientError as error:
            log.warning(f"Warning: {error}")
            time.sleep(min(seconds, _LONGEST_SLEEP))  # The check that failed is still due.


def _settings(before: Monitoring, flags: Watching, reading: Labelled) -> Monitoring:
    """The flags that were given, over those of earlier calls."""
    read: dict[str, Any] = {key: getattr(reading, key, None) for key in ReadOptions.model_fields}
    read |= {key: _split_list(read[key]) for key in ("columns", "classes")}
    given = {k: v for k, v in vars(flags).items() if v not in (None, ())}
    given |= {"horizon": Monitoring().horizon} if flags.horizon == "auto" else {}
    given |= {k: v.resolve() for k, v in given.items() if isinstance(v, Path) and not is_url(v)}
    read = {
        k: v for k, v in (read | {"id_columns": reading.id_column}).items() if v not in (None, ())
    }
    try:
        options = validate(ReadOptions, dict(before.read) | read, "")
        return validate(Monitoring, dict(before) | given | {"read": options}, "")
    except InputError as error:
        raise keys_as_flags(error) from None


def _read_files(
    paths: MonitorPaths,
    before: Watched | None,
    settings: Monitoring,
    model: Path | None,
    reference: Path | None,
    adopt: bool,
    reading: Labelled,
) -> tuple[Watched, _Start | None]:
    """What to remember, and the model to adopt, if it is the first or a new one."""
    files = [each for each in (model, reference, *reading.labels) if each]
    for each in files:
        if each.parent.resolve().is_relative_to(paths.inbox.resolve()):
            raise InputError(f"{each} lies in the inbox, and would be taken for a batch. Move it.")
    if not before:
        _refuse_an_inbox(paths.root)
        folders.require_room(paths)
    if (adopt or not before) and not (model and reference):
        need = (
            "--adopt needs" if before else f"No monitor is in {paths.root} yet. To start one, give"
        )
        raise InputError(
            f"{need} --model, a calibrator that `calibayes fit` made, and --reference, a file of "
            "scores and labels from a time when all was well."
        )
    if reading.labels and not reference:
        raise InputError("--labels is for --reference. Drop a batch's labels into the inbox.")
    hashes, start = before.model_dump(include={"model", "reference"}) if before else {}, None
    calibrator = load_for_scores(model or paths.champion) if model or reference else None
    if isinstance(calibrator, MultiLabel):
        raise InputError(f"{model} is for several labels a row, and the monitor takes one.")
    if model:
        hashes["model"] = content_hash(model)
    if calibrator and reference:
        rows, columns = _read_reference(reference, calibrator, settings.read, reading)
        hashes["reference"] = content_hash([rows.logits, rows.labels])
        start = _Start(calibrator, model.name if model else "", rows, columns)
    changed = [f"--{key}" for key in hashes if before and hashes[key] != getattr(before, key)]
    if changed and not adopt:
        raise InputError(
            f"{paths.root} was started with another {' and '.join(changed)}, so nothing was done. "
            "To go on as before, give only the folder. To switch, give --model, --reference and "
            "--adopt."
        )
    names = {each.name for each in files} | (set(before.files if before else ()))
    watched = Watched(settings=settings, files=sorted(names), **hashes)
    return watched, start if changed or not before else None


def _refuse_an_inbox(folder: Path) -> None:
    if folder.resolve().name == "inbox" and (folder.resolve().parent / "state/ledger.db").exists():
        raise InputError(f"{folder} is a monitor's inbox. Name the folder above it.")


def _read_reference(
    path: Path, calibrator: Calibrator, options: ReadOptions, reading: Labelled
) -> tuple[Rows, Plan]:
    """It may lack the batches' column of ids."""
    [labels] = label_files(reading, 1)
    try:
        with in_file(path):
            table = open_table(path, Limit(reading.max_values), options.encoding)
            columns = describe_columns(table)
    except ReadFault as fault:
        raise InputError(format_message(fault.args, _as_flag)) from None
    ids = tuple(name for name in options.id_columns if matching_column(name, columns))
    own = options.model_dump(exclude={"id_columns", "multi_label"})
    own["id_column"] = ids
    like = reference_of(calibrator, "the model")
    with open_scores(path, replace(reading, **own), like, labels) as file:
        rows = file.read()
    return rows, file.plan


def _set_up(
    paths: MonitorPaths, watched: Watched, start: _Start | None, horizon: int | str | None
) -> None:
    """Store what the flags have changed."""
    with open_session(watched.settings, "cpu", paths) as monitor:
        with monitor.ledger.atomically():
            folders.remember(monitor, watched)
            if horizon:
                monitor.ledger.set_fact(_HORIZON_FACT, str(horizon))
            if not start:
                return
            entry = folders.adopt_files(monitor, watched, **vars(start))
        paths.inbox.mkdir(parents=True, exist_ok=True)
        update_outlets(monitor)
    log.info(f"{' '.join(entry.notes)} Serve {paths.champion}, and drop batches into {paths.inbox}")


def _check(paths: MonitorPaths, watched: Watched, as_json: bool, interval: float | None) -> str:
    """Run one check, print it, and return its status. `interval` is in seconds."""
    try:
        with open_session(watched.settings, "cpu", paths, _PATIENCE) as monitor:
            monitor = _with_horizon(monitor, interval)
            inbox, strays = Inbox(paths, _as_flag), folders.note_on_strays(paths, watched)
            with monitor.ledger.atomically():
                entry = run_check(monitor, inbox, [strays] if strays else [])
            inbox.clear(entry.number)
            update_outlets(monitor)
            if as_json:
                found = status_as_json(monitor.ledger, 1, has_versions=False)
                print(json.dumps(found, indent=None if interval else 2))
            else:
                print_entry(entry)
            sys.stdout.flush()
            return monitor.ledger.status()
    except Timeout:
        raise TransientError(f"Another process is at work in {paths.root}.") from None


def _with_horizon(monitor: Session, interval: float | None) -> Session:
    """Let the horizon follow the schedule unless the user chose it, and store it for all commands.

    Older folders did not record that choice. There, only a horizon other than 52 shows one.
    """
    stored = folders.read_watched(monitor.paths.root)
    assert stored
    choice = monitor.ledger.fact(_HORIZON_FACT)
    if choice != "auto" and (choice or stored.settings.horizon != Monitoring().horizon):
        return monitor
    with monitor.ledger.atomically():
        monitor = follow_schedule(monitor, interval)
        settings = stored.settings.model_copy(update={"horizon": monitor.settings.horizon})
        folders.remember(monitor, stored.model_copy(update={"settings": settings}))
        monitor.ledger.set_fact(_HORIZON_FACT, "auto")
    return monitor


def _wait_until_due(paths: MonitorPaths, seconds: float) -> None:
    """Checks keep to the times that the monitor's start set, whenever this process started.

    One that was missed is made up for at once.
    """
    with open_ledger(paths.ledger) as ledger:
        origin, last = ledger.entry(1).time.timestamp(), ledger.last_of("check", "adoption")
    if not last or not last.check:
        return
    latest = min(last.time.timestamp(), time.time())  # the clock may have been set back
    due = origin + seconds * (math.floor((latest - origin) / seconds) + 1)
    while (left := due - time.time()) > 0:
        time.sleep(min(left, _LONGEST_SLEEP))
