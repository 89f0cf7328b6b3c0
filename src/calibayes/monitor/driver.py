"""Running a check or another change of a monitor, for `calibayes watch` and for projects.

A change is one transaction of the ledger. Everything else, such as moving the batches, replacing
the served calibrator and sending alerts, follows the commit. Those steps are derived from the
ledger and can be repeated, so a process that is killed leaves nothing to repair.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from calibayes.monitor.check import record_check
from calibayes.monitor.host import Host
from calibayes.monitor.inbox import Inbox
from calibayes.monitor.notifications import notify
from calibayes.monitor.prometheus import write_metrics
from calibayes.monitor.records import Entry
from calibayes.monitor.schedule import with_yearly_horizon
from calibayes.monitor.session import Monitor, open_monitor
from calibayes.monitor.status import format_entry
from calibayes.storage.atomic import write_bytes, write_text


def run_check(
    host: Host, timeout: float, describe: Callable[[Monitor], str] = lambda x: format_entry(x.head)
) -> Entry:
    """Run one monitor check, print the text from `describe`, and return the new history entry.

    Raise filelock's Timeout if another process keeps the monitor locked for `timeout` seconds.
    """
    with _locked(host, timeout) as monitor:
        notes = host.before_check(monitor)
        inbox = Inbox(host.paths, monitor.ledger, host.name_setting)
        with monitor.ledger.atomically():
            entry = record_check(host, monitor, inbox, notes)
        inbox.clear()
        text = describe(monitor)
    print(text)
    return entry


@contextmanager
def changing(host: Host) -> Iterator[Monitor]:
    """Lock a monitor, run the `with` block in one transaction, and then update all outputs."""
    with _locked(host, timeout=-1) as monitor, monitor.ledger.atomically():
        yield monitor


@contextmanager
def _locked(host: Host, timeout: float) -> Iterator[Monitor]:
    """Lock a monitor for the `with` block, and then update its outputs, the most urgent first."""
    with open_monitor(host.settings, host.paths, timeout) as opened:
        yield (monitor := with_yearly_horizon(opened, host.interval))
        _serve_champion(monitor)
        current = host.paths.state(monitor.head.number)
        for file in set(current.parent.iterdir()) - {current}:
            file.unlink()
        write_metrics(monitor, undelivered=notify(monitor))
        write_timeline(monitor)
        host.publish(monitor)


def _serve_champion(monitor: Monitor) -> None:
    """Update the served calibrator file, and point the link `model` at the user's model files."""
    paths, champion, link = monitor.paths, monitor.champion, monitor.paths.own_model
    if not champion.shape and (files := paths.network(champion.network)).exists():
        (new := paths.private / "link").unlink(missing_ok=True)
        new.symlink_to(os.path.relpath(files, link.parent))
        new.replace(link)  # Unlike removing and creating the link, this is atomic.
    elif link.is_symlink():
        link.unlink()
    content = paths.calibrator(champion.number).read_bytes()
    if not paths.champion.is_file() or paths.champion.read_bytes() != content:
        write_bytes(paths.champion, content)


def write_timeline(monitor: Monitor) -> None:
    """Write the HTML page with the monitor's current state and recent history."""
    from calibayes.monitor.timeline import (
        render_timeline,  # This imports matplotlib, which is slow.
    )

    write_text(monitor.paths.timeline, render_timeline(monitor))
