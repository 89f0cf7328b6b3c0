"""What the monitor's commands print: a check, where the monitor stands, and a failed gate."""

import re
import sys
from collections.abc import Collection, Sequence
from typing import Any, get_args

from calibayes.errors import InputError, quote, suggest
from calibayes.execution.progress import log
from calibayes.execution.terminal import say
from calibayes.monitoring.ledger import Ledger
from calibayes.monitoring.records import Entry, Model
from calibayes.monitoring.rollback import list_targets, rollback_targets
from calibayes.monitoring.settings import MonitorPaths
from calibayes.report.tables import print_sentences
from calibayes.shift.state import Status

_FAILED_GATE = 1


def print_entry(entry: Entry) -> None:
    """The sentence for an operator comes first, and is never wrapped."""
    if entry.summary:
        say(entry.summary)
        print_sentences([f"{entry.when}  {entry.outcome}"], "bold", indent=2)
    else:
        print_sentences([f"{entry.when}  {entry.outcome}"], "bold")
    print_sentences(entry.details, indent=2)


def print_status(paths: MonitorPaths, ledger: Ledger, count: int) -> None:
    for entry in ledger.latest(count):
        print_entry(entry)
        print()
    [head] = ledger.latest(1)
    print(f"Status     {ledger.status()}")
    for role, model in roles_of(ledger, head).items():
        alias = f", models:/{paths.registered_as}@{role}" if paths.registered_as else ""
        say(f"{role.capitalize():11}{f'{model}{alias}' if model else 'none'}")
    if head.is_held:
        say(f"Held       until {paths.command('release')}")
    say(f"Calibrator {paths.champion}\nInbox      {paths.inbox}\nTimeline   {paths.timeline}")
    if len(targets := list_targets(ledger)) > 1:
        say("\n".join(["", f"{paths.command('rollback VERSION')} takes these:", *targets]))


def status_as_json(ledger: Ledger, count: int, has_versions: bool = True) -> dict[str, Any]:
    """A check's own output leaves out the versions, whose list grows with the history."""
    entries, versions = ledger.latest(count), ledger.mlflow_versions()

    def describe(model: Model) -> dict[str, Any]:
        return model.model_dump(exclude={"shape"}) | {"mlflow_version": versions.get(model.number)}

    last = ledger.last_of("check", "adoption")
    return {
        "status": ledger.status(),
        "summary": last.headline if last and last.check else "The champion has had no check yet.",
        "held": entries[-1].is_held,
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
