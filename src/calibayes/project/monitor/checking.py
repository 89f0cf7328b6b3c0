"""One check of a project's inbox, committed as a whole."""

from filelock import Timeout

from calibayes.monitoring.check import run_check
from calibayes.monitoring.inbox import Inbox
from calibayes.monitoring.records import Entry
from calibayes.project.monitor.champions import Announce, require_outputs, session
from calibayes.project.params import Params
from calibayes.project.workspace import only_run_here
from calibayes.report.timeline import print_entry


def check(params: Params, announce: Announce | None = None) -> Entry | None:
    """Check the inbox once. Returns None if another check is at work."""
    try:
        with session(params, announce, wait=False) as monitor:
            if not monitor.ledger.latest(1):
                with only_run_here(), monitor.ledger.atomically():
                    first = monitor.adopt(require_outputs(monitor.paths.dataset))
                print_entry(first)
                print(f"Drop batches into {monitor.paths.inbox}")
            inbox = Inbox(monitor.paths)
            with monitor.ledger.atomically():
                entry = run_check(monitor, inbox)
            print_entry(entry)
            inbox.clear(entry.number)
    except Timeout:
        print("Another check is at work, so this one does nothing.")
        return None
    return entry
