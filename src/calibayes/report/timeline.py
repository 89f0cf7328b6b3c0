"""The monitor's history as a page, for an operator who knows no statistics."""

from calibayes.monitor.ledger import Ledger
from calibayes.monitor.settings import MonitorPaths
from calibayes.report.status import ALERT_ONLY_FACT, describe_labels, present_summary, roles_of
from calibayes.storage.atomic import write_text

_MAX_DRAWN, _MAX_LISTED = 200, 20  # the latest entries, so that the page's cost does not grow


def write_timeline(paths: MonitorPaths, ledger: Ledger) -> None:
    """Write the present state, the charts, and the latest entries."""
    # `status` imports this module, and needs no matplotlib.
    from calibayes.report.page import Section, render_sections
    from calibayes.report.timeline_figure import draw_timeline

    entries = ledger.latest(_MAX_DRAWN)
    roles = roles_of(ledger, head := entries[-1])
    state = [present_summary(ledger), f"The champion, which is in use, is {roles['champion']}."]
    if roles["challenger"]:
        state.append(f"The challenger, which is on trial to replace it, is {roles['challenger']}.")
    if head.is_held:
        state.append(f"A rollback holds the champion until {paths.command('release')}.")
    if ledger.fact(ALERT_ONLY_FACT):
        state.append("The monitor is set to alert only, so it changes nothing.")
    if labels := describe_labels(entries):
        state.append(f"{labels}.")
    sections = [
        Section(
            each.headline,
            f"{each.when}. {each.outcome}" if each.summary else each.when,
            each.details,
        )
        for each in reversed(entries[-_MAX_LISTED:])
    ]
    if any(each.check for each in entries):
        figure, guide = draw_timeline(entries)
        text = "The background shows the status of each check. White means no alarm."
        last = "The latest checks and changes follow, newest first."
        sections.insert(0, Section("Timeline", text, [figure, *guide, last]))
    about = f"Status at {head.when}: {ledger.status()}."
    write_text(
        paths.timeline, render_sections(f"Monitor of {paths.dataset}", about, sections, state)
    )
