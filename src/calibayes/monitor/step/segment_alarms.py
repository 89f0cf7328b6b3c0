"""Reporting the segments that have raised an alarm."""

import numpy as np

from calibayes.errors import shorten
from calibayes.model.policies import Sets
from calibayes.monitor.step.baseline import Context
from calibayes.monitor.step.findings import Report
from calibayes.monitor.step.segment_counts import TOP_CLASS, Residuals
from calibayes.monitor.step.segments import Segments

_MAX_NAMED = 5


def describe_segments(context: Context, segments: Segments | None, found: Report) -> str:
    """Report each segment that has an alarm. Return a clause on the harm, or "" if there is none.

    The test compares a segment with the other rows, so it cannot tell the two halves of a column
    apart. The segment whose events are furthest from the unrepaired probabilities is named first.
    """
    if segments is None:
        return ""
    levels, rows = segments.levels(context.settings), context.labelled
    found.add(None, segment_alarm=levels.max())
    if levels.max() < 1:
        return ""
    places, alarms = segments.places, []
    recent = Residuals.as_served(*rows.events, rows.weights, segments.outcomes)
    for at in np.flatnonzero(levels.max(axis=1) >= 1):
        (column, cell), outcome = places[at], levels[at].argmax()
        cut = segments.cuts[column]
        counts = recent.counts(rows.segments[:, column] if len(rows) else rows.places, cut.size)
        observed, expected, variance, _ = (each[cell, outcome] for each in counts)
        watched = segments.outcomes[outcome]
        event = "a right prediction" if watched == TOP_CLASS else context.name_of(watched)
        name = shorten(cut.describe(cell))
        text = (
            f"In the segment {name}, {observed:,.0f} recent labelled rows had {event}, where the "
            f"calibrator expected {expected:,.0f}."
            if expected
            else f"The segment {name} has had no recent labelled rows, so its alarm remains."
        )
        alarms.append((abs(observed - expected) / max(variance, 1e-9), column, name, text))
    alarms.sort(reverse=True)
    largest = {column: size for size, column, *_ in reversed(alarms)}
    # The other segments of a column look wrong only by contrast with a much larger error.
    alarms = [each for each in alarms if each[0] >= largest[each[1]] / 2]
    for *_, name, text in alarms[:_MAX_NAMED]:
        found.add_private(text, name)
    columns = list(dict.fromkeys(segments.cuts[column].name for _, column, *_ in alarms))
    remedy = f"a calibrator on recent rows with `calibayes fit --features {','.join(columns)}`"
    if context.has_forecasts:
        sets = context.calibrator.policy(Sets)
        flags = f"--coverage {sets.coverage if sets else 0.95:g} --within {columns[0]}"
        remedy = f"intervals on recent rows with `calibayes fit {flags}`"
    found.add(
        f"{len(alarms)} segment(s) have become miscalibrated, relative to the other rows. A "
        "calibrator of the scores alone cannot fix that. Check the data of those segments. If the "
        f"change is real, fit {remedy}, and adopt {'them' if context.has_forecasts else 'it'}.",
        segments_in_alarm=len(alarms),
    )
    listed, what = (
        " and ".join(map(repr, columns)),
        "intervals" if context.has_forecasts else "probabilities",
    )
    return f"the {what} have become wrong in a segment of {listed}"
