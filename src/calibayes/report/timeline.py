"""The monitor's history as a page."""

import math
from collections.abc import Sequence
from itertools import groupby, product
from typing import TYPE_CHECKING

from calibayes.monitoring.ledger import Ledger
from calibayes.monitoring.records import Entry
from calibayes.monitoring.settings import MonitorPaths
from calibayes.report.status import roles_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DRAWN, _TOLD = 200, 20  # the latest entries, so that the page's cost does not grow
_SHADES = {
    "shifted but benign": "#e3f1e7",
    "shifted, harm unknown": "#fdf3d7",
    "harmful": "#fadbd2",
}
_ALARMS = {
    "outputs_alarm": "Outputs",
    "loss_alarm": "Loss",
    "skill_alarm": "Skill",
    "events_alarm": "Events",
    "shadow_alarm": "Against a shadow",
    "coverage_alarm": "Coverage",
    "error_alarm": "Accepted errors",
}
_HIGHEST_ALARM = 2
_EVENTS = "release rollback adoption rejected promoted retrain refit repair".split()  # noqa: SIM905


def write_timeline(paths: MonitorPaths, ledger: Ledger) -> None:
    from calibayes.report.page import Section, write_sections  # `status` needs no matplotlib

    entries = ledger.latest(_DRAWN)
    roles, last = roles_of(ledger, entries[-1]), ledger.last_of("check", "adoption")
    champion, challenger = roles["champion"], roles["challenger"] or "none"
    held = ", and it is held" if entries[-1].is_held else ""
    about = f"The champion is {champion}{held}. The challenger is {challenger}."
    sections = [
        Section(
            each.headline,
            f"{each.when}. {each.outcome}" if each.summary else each.when,
            each.details,
        )
        for each in reversed(entries[-_TOLD:])
    ]
    if any(each.check for each in entries):
        text = (
            "The loss is the NLL of what was served, on the rows whose labels came at each check. "
            "Each test raises its alarm at 1. The latest events follow, newest first."
        )
        sections.insert(0, Section("Timeline", text, [_figure(entries)]))
    if last and last.summary:
        about = f"{last.summary} {about}"
    write_sections(paths.timeline, f"Monitor of {paths.dataset}", about, sections)


def _figure(entries: Sequence[Entry]) -> "Figure":
    from calibayes.report import figures

    figure, (loss, alarms, repairs, events) = figures.stacked(
        4, "Loss, alarms, repairs and events", width=9
    )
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
        if (points := series(name, _HIGHEST_ALARM))[0]:
            alarms.plot(*points, "o-", markersize=3, label=label)
    alarms.axhline(1, color="0.3", linestyle="--", linewidth=1)
    alarms.set_yticks([0, 1, _HIGHEST_ALARM], ["0", "alarm", f"≥ {_HIGHEST_ALARM}"])
    repairs.plot(*series("repair_share"), "o-", markersize=3, label="Weight of the repairs")
    repairs.set_yticks([0, 0.5, 1], ["0", "50%", "100%"])
    repairs.set_ylim(-0.05, 1.05)
    kinds, marks, at = [*_EVENTS, "correct priors", "renew thresholds"], [], checks[0].number - 1
    for entry in entries:
        at = entry.check.number if entry.check else at
        happened = (entry.check.action, entry.check.challenger) if entry.check else (entry.kind,)
        marks += [(at + 0.5 * (not entry.check), kinds.index(x)) for x in happened if x in kinds]
    events.plot([x for x, _ in marks], [y for _, y in marks], "D", color="0.2", markersize=5)
    events.set_yticks(range(len(kinds)), kinds)
    events.set_ylim(-0.5, len(kinds) - 0.5)
    for status, shade in _SHADES.items():
        events.fill([], [], color=shade, label=status)
    runs = [list(each) for _, each in groupby(checks, lambda check: check.status)]
    for axis, run in product(figure.axes, runs):
        if colour := _SHADES.get(run[0].status):
            axis.axvspan(run[0].number - 0.5, run[-1].number + 0.5, color=colour, lw=0, zorder=0)
    for axis in figure.axes:
        axis.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figures.whole_x(events, "Check")
    return figure
