"""What the monitor's commands print: a check, where the monitor stands, and a failed gate."""

import re
import sys
from collections.abc import Collection, Sequence
from typing import Any, get_args

from calibayes.errors import InputError, quote, suggest
from calibayes.execution.progress import log
from calibayes.execution.terminal import say
from calibayes.monitor.ledger import Ledger
from calibayes.monitor.records import Entry, Model
from calibayes.monitor.rollback import list_targets, rollback_targets
from calibayes.monitor.settings import MonitorPaths
from calibayes.monitor.step.state import Status
from calibayes.report.tables import print_sentences

ALERT_ONLY_FACT = "alert only"  # in the ledger: whether the monitor last ran with that setting
_FAILED_GATE = 1
_SEARCHED_ENTRIES = 20  # for the latest figures on labels
_ROLES = {"champion": "which is the one in use", "challenger": "on trial to replace the champion"}


def print_entry(entry: Entry, with_evidence: bool = True) -> None:
    """Print an entry. Its sentence for an operator comes first, and is never wrapped."""
    if entry.summary:
        say(entry.summary)
        print_sentences([f"{entry.when}  {entry.outcome}"], "bold", indent=2)
    else:
        print_sentences([f"{entry.when}  {entry.outcome}"], "bold")
    print_sentences(entry.details if with_evidence else entry.notes, indent=2)


def print_status(paths: MonitorPaths, ledger: Ledger, count: int) -> None:
    """Print the present state and the champion, then the files, and the `count` latest entries."""
    [head], last = ledger.latest(1), ledger.last_of("check", "adoption")
    lines = [("Status", f"{ledger.status()}. {present_summary(ledger)}")]
    for role, model in roles_of(ledger, head).items():
        is_registered = paths.registered_as and model and model.number in ledger.mlflow_versions()
        alias = f", models:/{paths.registered_as}@{role}" if is_registered else ""
        lines += [(role.capitalize(), f"{model}, {_ROLES[role]}{alias}")] if model else []
    if head.is_held:
        lines.append(
            ("Held", f"by a rollback, so nothing changes until {paths.command('release')}")
        )
    if ledger.fact(ALERT_ONLY_FACT):
        lines.append(("Alert only", "the monitor reports, and changes nothing"))
    if last and last.check:
        lines.append(("Last check", f"number {last.check.number}, at {last.when}"))
    if labels := describe_labels(ledger.latest(_SEARCHED_ENTRIES)):
        lines.append(("Labels", labels))
    files = {"Calibrator": paths.champion, "Inbox": paths.inbox, "Timeline": paths.timeline}
    say("\n".join(f"{name:11}{text}" for name, text in [*lines, *files.items()]))
    if len(targets := list_targets(ledger)) > 1:
        say("\n".join(["", f"{paths.command('rollback VERSION')} takes these:", *targets]))
    if count:
        print("\nHistory, newest first")
    for entry in reversed(ledger.latest(count)):
        print()
        print_entry(entry, with_evidence=entry == last)  # More would push the state off the screen.


def present_summary(ledger: Ledger) -> str:
    """Return the last check's sentence for an operator, unless a model was adopted since."""
    last = ledger.last_of("check", "adoption")
    return last.headline if last and last.check else "The champion has had no check yet."


def describe_labels(entries: Sequence[Entry]) -> str:
    """Return how many of the recent rows have a label, and how many labels are not used yet."""
    known = [x for x in entries if x.check and "labelled_share" in x.check.evidence]
    if not known or not (check := known[-1].check):
        return ""
    label = "a label that is old enough" if (maturing := known[-1].maturing) else "a label"
    text = f"{check.evidence['labelled_share']:.0%} of the recent rows have {label}"
    if waiting := check.evidence.get("waiting_labels"):
        text += f"; {waiting:,.0f} labels are held back, since they may not be a fair sample"
    if maturing:
        text += f"; {maturing:,} more labels are too recent to count"
    return text


def status_as_json(ledger: Ledger, count: int, has_versions: bool = True) -> dict[str, Any]:
    """A check's own output leaves out the versions, whose list grows with the history."""
    entries, versions = ledger.latest(count), ledger.mlflow_versions()

    def describe(model: Model) -> dict[str, Any]:
        return model.model_dump(exclude={"shape"}) | {"mlflow_version": versions.get(model.number)}

    return {
        "status": ledger.status(),
        "summary": present_summary(ledger),
        "held": entries[-1].is_held,
        "alert_only": bool(ledger.fact(ALERT_ONLY_FACT)),
        **{role: each and describe(each) for role, each in roles_of(ledger, entries[-1]).items()},
        **({"versions": list(map(describe, rollback_targets(ledger)))} if has_versions else {}),
        "history": list(map(_as_json, entries)),
    }


def roles_of(ledger: Ledger, entry: Entry) -> dict[str, Model | None]:
    numbers = {"champion": entry.champion, "challenger": entry.challenger}
    return {role: ledger.model(each) if each else None for role, each in numbers.items()}


def parse_statuses(given: Sequence[str]) -> set[str]:
    """A status may be written with hyphens, as in shifted-harm-unknown."""
    statuses = {_slug(each): each for each in get_args(Status)}
    for each in given:
        if _slug(each) not in statuses:
            raise InputError(f"--fail-if: {quote(each)} is no status. {suggest(each, statuses)}")
    return {statuses[_slug(each)] for each in given}


def exit_if_failed(found: str, failing: Collection[str]) -> None:
    if found in failing:
        log.error(f"Failed: the status is {found}.")
        sys.exit(_FAILED_GATE)


def _as_json(entry: Entry) -> dict[str, Any]:
    """A check that was stored without a summary is shown as it was stored."""
    hidden = None if entry.summary else {"check": {"summary"}}
    return entry.model_dump(mode="json", include={"time", "kind", "check", "notes"}, exclude=hidden)


def _slug(text: str) -> str:
    return re.sub("[^a-z]+", "-", text.lower())
