"""Sentences and a table on the outcomes of prediction sets, auto-accept and cost-based actions."""

from calibayes.metrics.decisions import DecisionFigures
from calibayes.model.policies import WITHDRAWN
from calibayes.report.tables import TextTable, format_interval, percent

_OUTCOMES = {
    "kept": "That keeps the promise of {}.",
    "within noise": "That does not differ significantly from the promise of {}.",
    "broken": "That breaks the promise of {}.",
}
_MAX_NAMED_ACTIONS = 10


def decision_headlines(found: DecisionFigures | None) -> list[str]:
    """Return the warnings about unmet coverage or error guarantees, which open a verdict."""
    lines = ["The promised coverage or error rate is not met."] if found and found.is_broken else []
    return lines + (found.sets.describe_undercovered() if found and found.sets else [])


def describe_decisions(found: DecisionFigures | None) -> list[str]:
    """Return a paragraph on the outcome of each of a model's decision policies."""
    if found is None:
        return []
    lines = [WITHDRAWN] if found.is_withdrawn else _describe_promises(found)
    if costs := found.costs:
        note = " (no significant change)" if costs.change.low <= 0 <= costs.change.high else ""
        common = sorted(costs.actions.items(), key=lambda each: -each[1])[:_MAX_NAMED_ACTIONS]
        lines.append(
            f"The mean cost per row is {costs.after.value:.4g} with calibration, and "
            f"{costs.before.value:.4g} without it{note}. The chosen actions are: "
            f"{', '.join(f'{name!r} {share:.1%}' for name, share in common)}."
        )
    if found.is_broken:
        lines.append(
            "A promise holds only for rows that are like the fitted rows. Fit the model again on "
            "rows that are like these."
        )
    return lines


def _describe_promises(found: DecisionFigures) -> list[str]:
    lines = []
    if sets := found.sets:
        promise, worst = f"{100 * sets.promised:g}% coverage", ""
        if sets.per_class:
            promise += " for each class"
            worst = f" The class {sets.worst_class!r} has {sets.worst_coverage.value:.1%} coverage."
        lines.append(
            f"The prediction sets have {sets.size.value:.2f} classes on average, and contain the "
            f"true class in {sets.coverage.value:.1%} of the rows.{worst} "
            + _OUTCOMES[sets.status].format(promise)
        )
    if (accept := found.auto_accept) and accept.error:
        lines.append(
            f"{accept.accepted.value:.1%} of the rows are accepted automatically, and "
            f"{accept.error.value:.2%} of the accepted rows are wrong. "
            + _OUTCOMES[accept.status].format(f"at most {100 * accept.max_error:g}% errors")
        )
    elif accept:
        lines.append(accept.reason or "No row is confident enough to be accepted automatically.")
    return lines


def describe_thresholds(found: DecisionFigures | None) -> list[str]:
    """Describe the prediction sets and the accepted share on the rows that set the thresholds.

    The coverage and the error rate are left out, because they are too optimistic on these rows.
    """
    parts = []
    if found and found.sets:
        parts.append(f"a prediction set has {found.sets.size.value:.2f} classes on average")
    if found and found.auto_accept:
        parts.append(f"{found.auto_accept.accepted.value:.1%} of the rows are accepted")
    return [
        f"On the rows that set the thresholds, {', and '.join(parts)}. The promised rates hold for "
        "new rows from the same distribution, but not after the data shifts."
    ]


def decisions_table(found: DecisionFigures) -> TextTable:
    """Return a table of the coverage, accepted rows and costs, beside any guaranteed values."""
    rows = []
    if sets := found.sets:
        promise = [f"at least {100 * sets.promised:g}", sets.status]
        worst = f"Coverage % of {' '.join(sets.worst_class.split())!r}, the worst class"
        rows.append(["Coverage %", percent(sets.coverage), *promise[: 1 if sets.per_class else 2]])
        rows.append([worst, percent(sets.worst_coverage), *(promise if sets.per_class else [])])
        rows.append(["Set size", format_interval(sets.size)])
    if accept := found.auto_accept:
        promise = [f"at most {100 * accept.max_error:g}", accept.status]
        rows.append(["Accepted %", percent(accept.accepted)])
        rows.append(["Errors in accepted rows %", percent(accept.error), *promise])
    if costs := found.costs:
        rows.append(["Cost before calibration", format_interval(costs.before)])
        rows.append(["Cost after calibration", format_interval(costs.after)])
        rows.append(["Change in cost", format_interval(costs.change)])
    headings = ["Decisions", "Value [95% interval]", "Promise", "Status"][: max(map(len, rows))]
    return TextTable(headings, [[*row, "", ""][: len(headings)] for row in rows])
