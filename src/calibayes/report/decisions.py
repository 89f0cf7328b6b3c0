"""Decisions, in sentences and as a table."""

from calibayes.metrics.bootstrap import Interval
from calibayes.metrics.decisions import (
    WITHDRAWN,
    AcceptFigures,
    CostFigures,
    DecisionFigures,
    SetFigures,
)
from calibayes.report.tables import TextTable

_OUTCOMES = {
    "kept": "The promise of {} is kept.",
    "within noise": "That is within noise of the promised {}.",
    "broken": "That breaks the promise of {}.",
}
_ACTIONS_TO_NAME = 10


def decision_headlines(found: DecisionFigures | None) -> list[str]:
    """Return the sentences that must come before the rest of a verdict."""
    if found is None:
        return []
    undercovered = found.sets.describe_undercovered() if found.sets else []
    return [*(["A promise is broken."] if found.is_broken else []), *undercovered]


def describe_decisions(found: DecisionFigures | None) -> list[str]:
    if found is None:
        return []
    lines = []
    if found.is_withdrawn:
        lines.append(WITHDRAWN)
    else:
        lines += [_of_sets(found.sets)] if found.sets else []
        lines += [_of_accepted(found.auto_accept)] if found.auto_accept else []
    lines += [_of_costs(found.costs)] if found.costs else []
    if found.is_broken:
        lines.append("A promise holds only for rows like the fitted ones. Fit again on such rows.")
    return lines


def describe_thresholds(found: DecisionFigures | None) -> list[str]:
    """On the rows that set them, where they would flatter the promises."""
    parts = []
    if found and found.sets:
        parts.append(f"a set has {found.sets.size.value:.2f} classes on average")
    if found and found.auto_accept:
        parts.append(f"{found.auto_accept.accepted.value:.1%} are accepted")
    return [
        f"Those rows set the thresholds. There {', and '.join(parts)}. The promises hold for rows "
        "that are drawn like them, and shift voids them."
    ]


def decisions_table(found: DecisionFigures) -> TextTable:
    rows = []
    if sets := found.sets:
        least = f"at least {100 * sets.promised:g}"
        worst = f"Coverage % of {' '.join(sets.worst_class.split())!r}, the worst class"
        rows.append(
            ["Coverage %", _percent(sets.coverage), least, "" if sets.per_class else sets.status]
        )
        own = [least, sets.status] if sets.per_class else ["", ""]
        rows += [
            [worst, _percent(sets.worst_coverage), *own],
            ["Set size", _plain(sets.size), "", ""],
        ]
    if gate := found.auto_accept:
        error, most = _percent(gate.error) if gate.error else "none", 100 * gate.max_error
        rows.append(["Accepted %", _percent(gate.accepted), "", ""])
        rows.append(["Errors among those %", error, f"at most {most:g}", gate.status])
    if costs := found.costs:
        named = {
            "Cost on raw scores": costs.before,
            "Cost": costs.after,
            "Its change": costs.change,
        }
        rows += [[name, _plain(each), "", ""] for name, each in named.items()]
    width = 4 if found.sets or found.auto_accept else 2
    headings = ["Decisions", "Value [95% interval]", "Promise", "Status"]
    return TextTable(headings[:width], [row[:width] for row in rows])


def _of_sets(found: SetFigures) -> str:
    text = (
        f"The sets hold the true class in {found.coverage.value:.1%} of rows, with "
        f"{found.size.value:.2f} classes on average"
    )
    promise = f"{100 * found.promised:g}%"
    if found.per_class:
        text += f", and in {found.worst_coverage.value:.1%} for the class {found.worst_class!r}"
        promise += " for each class"
    return f"{text}. {_OUTCOMES[found.status].format(promise)}"


def _of_accepted(found: AcceptFigures) -> str:
    if found.error is None:
        return found.reason or "No row is accepted."
    outcome = _OUTCOMES[found.status].format(f"{100 * found.max_error:g}% at most")
    return (
        f"{found.accepted.value:.1%} of rows are accepted, and {found.error.value:.2%} of those "
        f"are wrong. {outcome}"
    )


def _of_costs(found: CostFigures) -> str:
    noise = ", which is within noise" if found.change.low <= 0 <= found.change.high else ""
    common = sorted(found.actions.items(), key=lambda each: -each[1])[:_ACTIONS_TO_NAME]
    return (
        f"A row costs {found.after.value:.4g} on average, against {found.before.value:.4g} on the "
        f"raw scores{noise}. The actions: {', '.join(f'{k!r} {v:.1%}' for k, v in common)}."
    )


def _percent(figure: Interval) -> str:
    return "{:.2f} [{:.2f}, {:.2f}]".format(*(100 * each for each in figure))


def _plain(figure: Interval) -> str:
    return "{:.4g} [{:.4g}, {:.4g}]".format(*figure)
