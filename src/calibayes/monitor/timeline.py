"""The monitor's state and history as an HTML page, for an operator who knows no statistics."""

from calibayes.monitor.charts import draw_charts
from calibayes.monitor.session import Monitor
from calibayes.monitor.status import describe_state
from calibayes.report.page import Section, render_sections

_MAX_DRAWN, _MAX_LISTED = 200, 20  # Only the latest entries are shown, so the cost does not grow.


def render_timeline(monitor: Monitor) -> str:
    """Return the monitor's HTML page, with its current state, its charts and recent history."""
    entries = monitor.ledger.latest(_MAX_DRAWN)
    sections = [
        Section(x.headline, f"{x.when}. {x.outcome}" if x.check else x.when, x.details)
        for x in reversed(entries[-_MAX_LISTED:])
    ]
    if any(each.check for each in entries):
        figure, guides = draw_charts(entries)
        text = "The background colour shows the status of each check. White means no alarm."
        last = "The latest checks and changes follow, newest first."
        sections.insert(0, Section("Timeline", text, [figure, *guides, last]))
    state = [f"{heading}: {text}" for heading, text in describe_state(monitor).items()]
    title, about = f"Monitor of {monitor.paths.dataset}", f"Updated at {entries[-1].when}."
    return render_sections(title, about, sections, state)
