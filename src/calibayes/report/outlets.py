"""Bringing all that a monitor shows up to its ledger. Any of it can be repeated after a kill."""

from calibayes.monitor.notifications import notify
from calibayes.monitor.own_model import link_files
from calibayes.monitor.prometheus import write_metrics
from calibayes.monitor.session import Session
from calibayes.report.status import ALERT_ONLY_FACT
from calibayes.report.timeline import write_timeline
from calibayes.storage.atomic import write_bytes


def update_outlets(monitor: Session) -> None:
    """The most urgent first: the calibrator to serve, then the alerts, then the page."""
    head, paths = monitor.head, monitor.paths
    link_files(monitor)
    served = paths.calibrator(head.champion).read_bytes()
    if not paths.champion.is_file() or paths.champion.read_bytes() != served:
        write_bytes(paths.champion, served)
    monitor.ledger.set_fact(ALERT_ONLY_FACT, "yes" if monitor.settings.alert_only else "")
    for file in set(paths.state(0).parent.iterdir()) - {paths.state(head.number)}:
        file.unlink()
    write_metrics(monitor, undelivered=notify(monitor))
    write_timeline(paths, monitor.ledger)
