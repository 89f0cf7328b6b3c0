"""The monitor's present state as a text file, for node_exporter's textfile collector."""

from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, write_to_textfile

from calibayes.errors import printable
from calibayes.execution.progress import log
from calibayes.monitor.session import Session
from calibayes.monitor.step.state import Status


def write_metrics(monitor: Session, undelivered: int) -> None:
    registry, head, path = CollectorRegistry(), monitor.head, monitor.paths.metrics
    name, status = printable(monitor.paths.dataset), monitor.ledger.status()

    def gauge(metric: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"calibayes_{metric}", meaning, ["monitor", *labels], registry=registry)

    statuses = gauge("status", "1 for the present status, and 0 for the others.", "status")
    for each in get_args(Status):
        statuses.labels(name, each).set(each == status)
    gauge("champion", "The number of the model that is served.").labels(name).set(head.champion)
    gauge("held", "1 while a rollback holds the champion.").labels(name).set(head.is_held)
    alert_only = gauge("alert_only", "1 while the monitor only reports.")
    alert_only.labels(name).set(monitor.settings.alert_only)
    gauge("undelivered_urls", "URLs that lack a notification.").labels(name).set(undelivered)
    if (last := monitor.ledger.last_of("check")) and last.check:
        time = gauge("last_check_timestamp_seconds", "When the last check ran.")
        time.labels(name).set(last.time.timestamp())
        gauge("checks", "The number of the last check.").labels(name).set(last.check.number)
        for metric, meaning, count in (
            ("set_aside_files", "Files that the last check rejected.", last.set_aside),
            ("rejected_rows", "Rows that it rejected from other files.", last.rejected_rows),
            ("corrected_labels", "Labels that the last check corrected.", last.corrections),
            ("maturing_labels", "Labels that are too recent to be used.", last.maturing),
        ):
            gauge(metric, meaning).labels(name).set(count)
        evidence = gauge("evidence", "The last check's evidence.", "name")
        for key, value in last.check.evidence.items():
            evidence.labels(name, key).set(value)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_to_textfile(str(path), registry)
    except OSError as error:  # the check is recorded, and its other outlets must still be written
        log.warning(f"Warning: {path} cannot be written: {error.strerror}.")
