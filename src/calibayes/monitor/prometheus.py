"""The monitor's current state as a text file for the textfile collector of Prometheus."""

from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, write_to_textfile

from calibayes.errors import printable
from calibayes.execution.progress import log
from calibayes.monitor.session import Monitor
from calibayes.monitor.step.findings import Status


def write_metrics(monitor: Monitor, undelivered: int) -> None:
    """Write the metrics file. `undelivered` counts the URLs whose notification has failed."""
    registry, head, path = CollectorRegistry(), monitor.head, monitor.paths.metrics

    def add(name: str, meaning: str, values: float | dict[str, float], label: str = "") -> None:
        gauge = Gauge(name, meaning, ["monitor", *label.split()], "calibayes", registry=registry)
        for key, value in values.items() if isinstance(values, dict) else [("", values)]:
            gauge.labels(printable(monitor.paths.dataset), *[key] * bool(label)).set(value)

    current = monitor.ledger.status()
    statuses = {each: float(each == current) for each in get_args(Status)}
    add("status", "1 for the monitor's current status, and 0 for the others.", statuses, "status")
    add("champion", "The number of the model that is served.", head.champion)
    add("held", "1 while a rollback prevents changes to the served model.", head.is_held)
    add("alert_only", "1 while the monitor only reports problems.", monitor.settings.alert_only)
    add("undelivered_urls", "The number of URLs whose notification failed.", undelivered)
    if (last := monitor.ledger.last_of("check")) and last.check:
        add("last_check_timestamp_seconds", "The time of the last check.", last.time.timestamp())
        add("checks", "The number of checks so far.", last.check.number)
        add("set_aside_files", "Files that the last check rejected.", last.rejected_files)
        add("rejected_rows", "Single rows that the last check rejected.", last.rejected_rows)
        add("corrected_labels", "Labels that the last check corrected.", last.corrections)
        add("maturing_labels", "Labels that are too recent to be used.", last.maturing)
        add("evidence", "The statistics that the last check measured.", last.check.evidence, "name")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_to_textfile(str(path), registry)
    except OSError as error:  # The check is recorded, and its other outputs must still be written.
        log.warning(f"Warning: the metrics file {path} cannot be written: {error.strerror}.")
