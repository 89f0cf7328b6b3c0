"""The monitor's history, for people: in the terminal, and as a page."""

import json
import math
from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING

from calibayes.errors import InputError
from calibayes.monitoring.ledger import Ledger, open_ledger
from calibayes.monitoring.records import Entry, Model
from calibayes.monitoring.settings import MonitorPaths
from calibayes.report.tables import print_sentences

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DRAWN, _TOLD = 200, 20  # the latest entries, so that the page's cost does not grow
_SHADES = {
    "shifted but benign": "#e3f1e7",
    "shifted, harm unknown": "#fdf3d7",
    "harmful": "#fadbd2",
}
_ALARMS = {"outputs_alarm": "Outputs", "loss_alarm": "Loss", "shadow_alarm": "Against a shadow"}
_HIGHEST_ALARM = 2


def print_entry(entry: Entry) -> None:
    print_sentences([f"{_time(entry)}  {entry.headline}"], "bold")
    print_sentences(entry.sentences, indent=2)


def print_status(paths: MonitorPaths, count: int, as_json: bool) -> None:
    entries: list[Entry] = []
    if paths.ledger.exists():
        with open_ledger(paths.ledger) as ledger:
            entries = ledger.latest(max(count, 1))
            roles = _roles(ledger, entries[-1]) if entries else {}
    if not entries:
        raise InputError("No check has run yet. `python -m flows.retrain` does one.")
    if as_json:
        models = {role: each and each.model_dump(exclude={"shape"}) for role, each in roles.items()}
        shown = {"time", "kind", "check", "notes"}
        history = [each.model_dump(mode="json", include=shown) for each in entries]
        print(json.dumps({**models, "history": history}, indent=2))
        return
    for entry in entries if count else ():
        print_entry(entry)
        print()
    name = f"models:/calibayes-{paths.dataset}"
    for role, model in roles.items():
        print(f"{role.capitalize():11}{f'{model}, {name}@{role}' if model else 'none'}")
    print(f"Calibrator {paths.champion}\nInbox      {paths.inbox}\nTimeline   {paths.timeline}")


def write_timeline(paths: MonitorPaths, ledger: Ledger) -> None:
    from calibayes.report.page import Section, write_sections  # `status` needs no matplotlib

    entries = ledger.latest(_DRAWN)
    roles = _roles(ledger, entries[-1])
    champion, challenger = roles["champion"], roles["challenger"] or "none"
    about = f"The champion is {champion}. The challenger is {challenger}."
    sections = [Section(x.headline, _time(x), x.sentences) for x in reversed(entries[-_TOLD:])]
    if any(each.check for each in entries):
        text = (
            "The loss is the champion's NLL on the rows whose labels came at each check. Each test "
            "raises its alarm at 1. The latest events follow, newest first."
        )
        sections.insert(0, Section("Timeline", text, [_figure(entries)]))
    write_sections(paths.timeline, f"Monitor of {paths.dataset}", about, sections)


def _roles(ledger: Ledger, entry: Entry) -> dict[str, Model | None]:
    numbers = {"champion": entry.champion, "challenger": entry.challenger}
    return {role: ledger.model(each) if each else None for role, each in numbers.items()}


def _time(entry: Entry) -> str:
    return f"{entry.time:%Y-%m-%d %H:%M} UTC"


def _figure(entries: Sequence[Entry]) -> "Figure":
    from calibayes.report import figures

    figure, (loss, alarms, events) = figures.stacked(3, "Loss, alarms and events", width=9)
    checks = [each.check for each in entries if each.check]

    def series(name: str, most: float = math.inf) -> tuple[list[int], list[float]]:
        known = [each for each in checks if name in each.evidence]
        return [each.number for each in known], [min(each.evidence[name], most) for each in known]

    loss.plot(*series("loss"), "o-", markersize=4, label="Loss")
    for name, label, style in (
        ("loss_limit", "Harm starts", "--"),
        ("baseline_loss", "Baseline", ":"),
    ):
        loss.plot(*series(name), style, color="0.3", drawstyle="steps-mid", label=label)
    loss.set(ylabel="NLL (nats)", ylim=(0, None))
    for name, label in _ALARMS.items():
        alarms.plot(*series(name, _HIGHEST_ALARM), "o-", markersize=3, label=label)
    alarms.axhline(1, color="0.3", linestyle="--", linewidth=1)
    alarms.set_yticks([0, 1, _HIGHEST_ALARM], ["0", "alarm", f"≥ {_HIGHEST_ALARM}"])
    kinds = ["rollback", "adoption", "rejected", "promoted", "retrain", "refit", "correct priors"]
    at = checks[0].number - 1
    for entry in entries:
        at = entry.check.number if entry.check else at
        happened = (entry.check.action, entry.check.challenger) if entry.check else (entry.kind,)
        for place in (kinds.index(each) for each in happened if each in kinds):
            events.plot(at + 0.5 * (not entry.check), place, "D", color="0.2", markersize=5)
    events.set_yticks(range(len(kinds)), kinds)
    events.set_ylim(-0.5, len(kinds) - 0.5)
    for status, shade in _SHADES.items():
        events.fill([], [], color=shade, label=status)
        for axis, check in product(figure.axes, checks):
            if check.status == status:
                axis.axvspan(check.number - 0.5, check.number + 0.5, color=shade, lw=0, zorder=0)
    for axis in figure.axes:
        axis.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figures.whole_x(events, "Check")
    return figure
