"""A monitor's state and history as text and as JSON, and the statuses that --fail-if accepts."""

import re
import shutil
import sys
import textwrap
from collections.abc import Collection, Sequence
from typing import Any, get_args

from calibayes.errors import InputError, printable, quote, suggest
from calibayes.execution.progress import log
from calibayes.monitor.records import Entry, ModelRecord
from calibayes.monitor.rollback import list_targets, rollback_targets
from calibayes.monitor.session import Monitor
from calibayes.monitor.step.findings import Status
from calibayes.redaction import redact

_FAILED_GATE = 1
_SEARCHED_ENTRIES = 20  # The latest figures on labels are searched for in so many entries.
_ROLES = {"champion": "which is in use", "challenger": "which is on trial to replace the champion"}


def format_entry(entry: Entry, with_evidence: bool = True) -> str:
    """Format a monitor's history entry as text. A check's summary comes first, unwrapped."""
    width = min(shutil.get_terminal_size((100, 0)).columns, 100) - 2
    lines = [entry.check.summary] if entry.check else []
    lines.append(f"{'  ' * len(lines)}{entry.when}  {entry.outcome}")
    for sentence in entry.details if with_evidence else entry.notes:
        wrapped = textwrap.fill(printable(sentence), width, break_long_words=False)
        lines.append(textwrap.indent(wrapped, "  "))
    return printable(redact("\n".join(lines)))


def describe_state(monitor: Monitor) -> dict[str, str]:
    """Return a description of each part of the monitor's current state, under its heading."""
    ledger, paths, head = monitor.ledger, monitor.paths, monitor.head
    parts = {"Status": f"{ledger.status()}. {_summary(monitor)}"}
    for role, meaning in _ROLES.items():
        if number := getattr(head, role):
            is_registered = paths.registered_as and number in ledger.mlflow_versions()
            alias = f", models:/{paths.registered_as}@{role}" if is_registered else ""
            parts[role.capitalize()] = f"{ledger.model(number)}, {meaning}{alias}"
    if head.is_held:
        parts["Held"] = f"no check replaces the champion until {paths.command('release')}"
    if monitor.settings.alert_only:
        parts["Alert only"] = "the monitor reports problems, but never changes the champion"
    if (last := ledger.current_check()) and last.check:
        parts["Last check"] = f"number {last.check.number}, at {last.when}"
    for entry in ledger.latest(_SEARCHED_ENTRIES):
        if entry.check and "labelled_share" in entry.check.evidence:
            parts["Labels"] = _describe_labels(entry.check.evidence, entry.maturing)
    return parts


def format_status(monitor: Monitor, count: int) -> str:
    """Return the monitor's current state, its files and its last `count` entries as text."""
    ledger, paths = monitor.ledger, monitor.paths
    files = {"Calibrator": paths.champion, "Inbox": paths.inbox, "Timeline": paths.timeline}
    lines = [f"{name:11}{text}" for name, text in (describe_state(monitor) | files).items()]
    if len(targets := list_targets(ledger)) > 1:
        lines += ["", f"{paths.command('rollback VERSION')} accepts these versions:", *targets]
    lines += ["", "History, newest first"] if count else []
    last = ledger.current_check()  # The evidence of more checks would fill the screen.
    history = [format_entry(x, with_evidence=x == last) for x in reversed(ledger.latest(count))]
    return "\n\n".join(["\n".join(lines), *history])


def status_as_json(monitor: Monitor, count: int, with_versions: bool = True) -> dict[str, Any]:
    """Return the monitor's current state and its last `count` entries as JSON data."""
    ledger, head, versions = monitor.ledger, monitor.head, monitor.ledger.mlflow_versions()

    def describe(model: ModelRecord) -> dict[str, Any]:
        return model.model_dump(exclude={"shape"}) | {"mlflow_version": versions.get(model.number)}

    shown = {"time", "kind", "check", "notes"}
    return {
        "status": ledger.status(),
        "summary": _summary(monitor),
        "held": head.is_held,
        "alert_only": monitor.settings.alert_only,
        "champion": describe(monitor.champion),
        "challenger": describe(ledger.model(head.challenger)) if head.challenger else None,
        **({"versions": list(map(describe, rollback_targets(ledger)))} if with_versions else {}),
        "history": [each.model_dump(mode="json", include=shown) for each in ledger.latest(count)],
    }


def parse_statuses(given: Sequence[str]) -> set[str]:
    """Return the statuses that --fail-if names. Hyphens may replace spaces and commas."""
    statuses = {slug(each): each for each in get_args(Status)}
    for each in given:
        if slug(each) not in statuses:
            raise InputError(f"--fail-if: {quote(each)} is not a status. {suggest(each, statuses)}")
    return {statuses[slug(each)] for each in given}


def exit_if_failed(status: str, failing: Collection[str]) -> None:
    """Exit with the code 1 if the monitor's status is one of those that --fail-if names."""
    if status in failing:
        log.error(f"Failed: the monitor's status is {status}.")
        sys.exit(_FAILED_GATE)


def slug(text: str) -> str:
    """Return a text in lower case, with a hyphen for each run of spaces and punctuation."""
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")


def _summary(monitor: Monitor) -> str:
    last = monitor.ledger.current_check()
    return last.headline if last else "The champion has not been checked yet."


def _describe_labels(evidence: dict[str, float], maturing: int) -> str:
    """Return how many of the recent rows have a label, and how many labels are not used yet."""
    label = "a label that is old enough" if maturing else "a label"
    text = f"{evidence['labelled_share']:.0%} of the recent rows have {label}"
    if waiting := evidence.get("waiting_labels"):
        text += f"; {waiting:,.0f} labels are held back, since they may not be a random sample"
    return text + (f"; {maturing:,} more labels are too recent to be used" if maturing else "")
