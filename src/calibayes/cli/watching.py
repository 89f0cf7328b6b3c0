"""The command `calibayes watch`, which runs a monitor in a plain folder."""

import json
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import Timeout

from calibayes.cli.flags import Labelled
from calibayes.cli.inputs import _as_flag, keys_as_flags, label_files, open_scores, split_list
from calibayes.cli.monitor_flags import Watching
from calibayes.data.rows import Rows
from calibayes.errors import InputError, TransientError, full_disk_as_transient
from calibayes.execution.progress import log
from calibayes.io.columns import describe_columns, matching_column
from calibayes.io.faults import ReadFault, format_message, in_file
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.sampling_columns import SETTINGS, is_none
from calibayes.io.tables import Limit, open_table
from calibayes.loading import load_model
from calibayes.model.model import Model
from calibayes.monitor.driver import changing, run_check
from calibayes.monitor.folder import Watched, read_watched, require_unused_folder
from calibayes.monitor.host import Host
from calibayes.monitor.notifications import require_usable_urls
from calibayes.monitor.schedule import next_check_time
from calibayes.monitor.session import Monitor, open_monitor
from calibayes.monitor.settings import Monitoring, MonitorPaths, is_url, parse_interval
from calibayes.monitor.status import exit_if_failed, format_entry, parse_statuses, status_as_json
from calibayes.monitor.step.monitor import prepare_champion
from calibayes.settings import validate
from calibayes.storage.hashing import content_hash
from calibayes.study.feature_models import method_name

_LOCK_TIMEOUT = 120  # A check waits so many seconds for another process to unlock the monitor.
_MAX_SLEEP = 60  # Sleeping in short steps lets a machine that was suspended notice a due check.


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
    """Start or reconfigure the monitor in a folder, and run one check or checks on a schedule."""
    failing = parse_statuses(fail_if)
    seconds = None if interval is None else parse_interval(interval)
    before = read_watched(folder)
    settings = _settings(before.settings if before else Monitoring(), flags, reading)
    host = Host(settings, MonitorPaths(folder, settings), seconds, _as_flag)
    require_usable_urls(settings, "--notify")
    _set_up(host, before, model, reference, adopt, reading, flags.by)
    if seconds is None:
        _check(host, as_json, failing)
        return
    log.info(f"Checking {host.paths.inbox} every {interval}, until this command is stopped.")
    while True:
        _sleep_until(next_check_time(host.paths, seconds))
        try:
            if stored := read_watched(folder):  # Another call may have changed the settings.
                settings = stored.settings.model_copy(update={"notify": settings.notify})
                host = replace(host, settings=settings, paths=MonitorPaths(folder, settings))
            with full_disk_as_transient():
                _check(host, as_json, failing)
        except TransientError as error:
            log.warning(f"Warning: {error}")
            time.sleep(min(seconds, _MAX_SLEEP))  # The check that failed is still due.


def read_reference(
    path: Path, calibrator: Model, options: ReadOptions, reading: Labelled, by: Sequence[str]
) -> tuple[Rows, Plan]:
    """Return the rows and columns of the reference file, which need not have a column of ids."""
    [labels] = label_files(reading, 1)
    try:
        with in_file(path):
            table = open_table(path, Limit(reading.max_values), options.encoding)
            columns = describe_columns(table)
    except ReadFault as fault:
        raise InputError(format_message(fault, _as_flag)) from None
    ids = tuple(name for name in options.id_columns if matching_column(name, columns))
    own = options.model_dump(exclude={"id_columns", "multi_label", "held_out"})
    flags, like = replace(reading, id_column=ids, **own), calibrator.reference("the model")
    with open_scores(path, flags, like, labels, by, task=calibrator.task) as file:
        return file.read(), file.plan


def _settings(before: Monitoring, flags: Watching, reading: Labelled) -> Monitoring:
    """Return the settings of earlier calls, updated with the flags that this call was given."""
    read: dict[str, Any] = {key: getattr(reading, key, None) for key in ReadOptions.model_fields}
    read |= {key: split_list(read[key]) for key in ("columns", "classes")}
    read["id_columns"] = reading.id_column
    del read["held_out"]  # The confirmation applies only to the reference file of this call.
    given, read = ({k: v for k, v in x.items() if v not in (None, ())} for x in (vars(flags), read))
    given |= {k: v.resolve() for k, v in given.items() if isinstance(v, Path) and not is_url(v)}
    given = before.model_dump(exclude_unset=True) | given
    given.pop("by", None)  # The segments belong to the reference, like its other columns.
    if flags.horizon == "auto":
        del given["horizon"]
    try:
        given["read"] = validate(ReadOptions, dict(before.read) | read, "")
        return validate(Monitoring, given, "")
    except InputError as error:
        raise keys_as_flags(error) from None


def _set_up(
    host: Host,
    before: Watched | None,
    model: Path | None,
    reference: Path | None,
    adopt: bool,
    reading: Labelled,
    by: Sequence[str],
) -> None:
    """Store the flags if they have changed, and adopt the model if it is the first or a new one."""
    paths, files = host.paths, [each for each in (model, reference, *reading.labels) if each]
    for each in files:
        if each.parent.resolve().is_relative_to(paths.inbox.resolve()):
            raise InputError(f"{each} lies in the inbox, and would be read as a batch. Move it.")
    if not before:
        require_unused_folder(paths)
    if (adopt or not before) and not (model and reference):
        need = "--adopt needs" if before else f"{paths.root} has no monitor. To start one, give"
        raise InputError(
            f"{need} --model, a calibrator that `calibayes fit` made, and --reference, a file of "
            "scores and labels from a period in which the model worked well."
        )
    if reading.labels and not reference:
        raise InputError("--labels belongs to --reference. Put the labels of batches in the inbox.")
    hashes = {"model": before.model, "reference": before.reference} if before else {}
    old_by = before.by if before else ()
    by = tuple(dict.fromkeys(x for x in by if not is_none(x))) if by else old_by
    if before and set(by) != set(old_by) and not adopt:
        raise InputError(
            "--by: the monitor measures its segments on the reference. To change them, give "
            "--model, --reference and --adopt too."
        )
    if model or reference:
        calibrator = load_model(model or paths.champion)
    if model:
        hashes["model"] = content_hash(model)
    if reference:
        rows, columns = read_reference(reference, calibrator, host.settings.read, reading, by)
        features = (x.astype(str) for x in rows.features.values())
        hashes["reference"] = content_hash([rows.logits, rows.labels, *features])
    changed = [f"--{key}" for key in hashes if not before or hashes[key] != getattr(before, key)]
    if before and adopt and (set(by) != set(old_by) or _has_other_sampling(host, columns)):
        changed.append("--reference")
    if before and changed and not adopt:
        raise InputError(
            f"The monitor in {paths.root} was started with another {' and '.join(changed)}, so "
            "nothing was done. To continue as before, give only the folder. To switch to the new "
            "files, give --model, --reference and --adopt."
        )
    names = sorted({each.name for each in files}.union(before.files if before else ()))
    watched = Watched(settings=host.settings, files=tuple(names), by=by, **hashes)
    if not changed or not model:
        if not before or watched.as_json() != before.as_json():
            with open_monitor(host.settings, paths) as monitor:
                monitor.ledger.set_fact("watch", watched.as_json())
        return
    champion = prepare_champion(calibrator, rows)
    network = watched.model[:8] + watched.reference[:8]
    with changing(host) as monitor:
        monitor.ledger.set_fact("watch", watched.as_json())
        monitor.store_columns(network, columns)
        about = f"{method_name(calibrator)}, from {model.name}"
        notes = " ".join(monitor.adopt(*champion, about=about, network=network).notes)
    log.info(f"{notes} Serve {paths.champion}, and put new batches in {paths.inbox}")


def _has_other_sampling(host: Host, columns: Plan) -> bool:
    """Return whether the monitor's reference was read with other weights, groups or times."""
    with open_monitor(host.settings, host.paths) as monitor:
        stored = monitor.reference_columns(monitor.champion.network) or Plan()
    return any(getattr(stored, each) != getattr(columns, each) for each in SETTINGS)


def _check(host: Host, as_json: bool, failing: set[str]) -> None:
    """Run and print one check, and exit if its status is one of the `failing` statuses."""

    def describe(monitor: Monitor) -> str:
        if not as_json:
            return format_entry(monitor.head)
        found = status_as_json(monitor, 1, with_versions=False)  # The versions grow without limit.
        return json.dumps(found, indent=None if host.interval else 2)

    try:
        check = run_check(host, _LOCK_TIMEOUT, describe).check
    except Timeout:
        raise TransientError(
            f"Another process is using the monitor in {host.paths.root}."
        ) from None
    sys.stdout.flush()
    exit_if_failed(check.status if check else "", failing)


def _sleep_until(due: float) -> None:
    while (left := due - time.time()) > 0:
        time.sleep(min(left, _MAX_SLEEP))
