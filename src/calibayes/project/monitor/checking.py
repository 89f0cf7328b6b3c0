"""One check of a project's inbox, committed as a whole."""

from filelock import Timeout

from calibayes.execution.terminal import say
from calibayes.monitor.check import run_check
from calibayes.monitor.inbox import Inbox
from calibayes.monitor.notifications import require_usable_urls
from calibayes.monitor.records import Entry
from calibayes.monitor.settings import NOTIFY_FILE
from calibayes.project.monitor.champions import (
    Announce,
    note_champions_model,
    require_outputs,
    session,
)
from calibayes.project.params import Params
from calibayes.project.workspace import only_run_here
from calibayes.report.status import print_entry


def check(params: Params, announce: Announce | None = None) -> Entry | None:
    """Check the inbox once. Returns None if another check is at work."""
    require_usable_urls(params.monitor, str(NOTIFY_FILE))
    try:
        with session(params, announce, wait=False) as monitor:
            first = None
            if not monitor.ledger.latest(1):
                with only_run_here(), monitor.ledger.atomically():
                    first = monitor.adopt_outputs(require_outputs(monitor.paths.dataset))
            note_champions_model(params, monitor)
            inbox = Inbox(monitor.paths, lambda setting: setting.as_key("monitor.read"))
            with monitor.ledger.atomically():
                entry = run_check(monitor, inbox)
            print_entry(entry)
            if first:
                say(f"{' '.join(first.notes)} Drop batches into {monitor.paths.inbox}")
            inbox.clear(entry.number)
    except Timeout:
        print("Another check is at work, so this one does nothing.")
        return None
    return entry
