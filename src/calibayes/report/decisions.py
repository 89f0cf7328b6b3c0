"""Sentences and a table on the outcomes of prediction sets, auto-accept and cost-based actions."""

from collections.abc import Callable
from typing import TypeVar

from calibayes.metrics.decisions import UNSEEN, AcceptFigures, DecisionFigures, SetFigures
from calibayes.model.policies import WITHDRAWN
from calibayes.report.tables import TextTable, format_interval, percent

_OUTCOMES = {
    "kept": "That keeps the promise of {}.",
    "within noise": "That does not differ significantly from the promise of {}.",
    "broken": "That breaks the promise of {}.",
}
_MAX_NAMED_ACTIONS = 10
_MAX_NAMED_SEGMENTS, _MAX_LISTED_SEGMENTS = 5, 20
_STATUS_ORDER = ["broken", "within noise", "kept"]

F = TypeVar("F", SetFigures, AcceptFigures)


def decision_headlines(found: DecisionFigures | None) -> list[str]:
    """Return the warnings about unmet coverage or error guarantees, which open a verdict."""
    if found is None:
        return []
    names = dict.fromkeys(_broken(found.sets) if found.sets else ())
    names |= dict.fromkeys(_broken(found.auto_accept) if found.auto_accept else ())
    where = f" where {_some(list(names))}" if names else ""
    lines = [f"The promised coverage or error rate is not met{where}."] if found.is_broken else []
    return lines + (found.sets.describe_undercovered() if found.sets else [])


def _worst_first(found: F) -> dict[str, F]:
    """Return the figures of each segment by its condition, starting with any broken promises."""

    def rank(pair: tuple[str, F]) -> tuple[int, float]:
        _, each = pair
        if isinstance(each, SetFigures):
            rate = (each.worst_coverage if each.per_class else each.coverage).value
        else:
            rate = 1 - each.error.value if each.error else 2
        return _STATUS_ORDER.index(each.status), rate

    return {f"{found.within} = {x}": each for x, each in sorted(found.segments.items(), key=rank)}


def _broken(found: F) -> dict[str, F]:
    return {name: each for name, each in _worst_first(found).items() if each.status == "broken"}


def _some(texts: list[str]) -> str:
    more = len(texts) - _MAX_NAMED_SEGMENTS
    return "; ".join(texts[:_MAX_NAMED_SEGMENTS]) + (f"; and {more:,} more" if more > 0 else "")


def _coverage_of(sets: SetFigures) -> str:
    if sets.per_class:
        return f"{sets.worst_coverage.value:.1%} for the class {sets.worst_class!r}"
    return f"{sets.coverage.value:.1%}"


def _describe_segments(found: F, what: str, figure: Callable[[F], str]) -> str:
    """Return a sentence on the segments that break a promise, or else on the worst segment."""
    shown = _broken(found) or dict(list(_worst_first(found).items())[:1])
    texts = [f"{figure(each)} where {name}" for name, each in shown.items()]
    return f" The {what} is {_some(texts)}." if texts else ""


def _describe_unseen(found: DecisionFigures) -> list[str]:
    """Return a sentence on the rows whose segment has no thresholds, because its value is new."""
    outcome = "are never accepted, and their prediction sets contain every class"
    outcome = "get infinite intervals" if found.sets and found.sets.are_intervals else outcome
    return [
        f"Some rows have a value of {each.within!r} that is in none of the fitted segments. Such "
        f"rows {outcome}."
        for each in (found.sets, found.auto_accept)
        if each and UNSEEN in each.segments
    ][:1]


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
        if sets.within:
            promise += f" in each segment of {sets.within!r}"
            worst = _describe_segments(sets, "coverage", _coverage_of)
        size, truth = f"prediction sets have {sets.size.value:.2f} classes", "true class"
        if sets.are_intervals:
            size, truth = f"conformal intervals are {sets.size.value:.4g} wide", "outcome"
        lines.append(
            f"The {size} on average, and contain the {truth} in "
            f"{sets.coverage.value:.1%} of the rows.{worst} "
            + _OUTCOMES[sets.status].format(promise)
        )
    if (accept := found.auto_accept) and accept.error:
        promise, worst = f"at most {100 * accept.max_error:g}% errors", ""
        if accept.within:
            promise += f" in each segment of {accept.within!r}"
            worst = _describe_segments(
                accept, "error rate", lambda x: f"{x.error.value if x.error else 0:.2%}"
            )
        lines.append(
            f"{accept.accepted.value:.1%} of the rows are accepted automatically, and "
            f"{accept.error.value:.2%} of the accepted rows are wrong.{worst} "
            + _OUTCOMES[accept.status].format(promise)
        )
        lines += [accept.reason] if accept.reason else []
    elif accept:
        lines.append(accept.reason or "No row is confident enough to be accepted automatically.")
    return lines + _describe_unseen(found)


def describe_thresholds(found: DecisionFigures | None) -> list[str]:
    """Describe the prediction sets and the accepted share on the rows that set the thresholds.

    The coverage and the error rate are left out, because they are too optimistic on these rows.
    """
    parts = []
    if found and found.sets and found.sets.are_intervals:
        parts.append(f"an interval is {found.sets.size.value:.4g} wide on average")
    elif found and found.sets:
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
        worst = f"Coverage % of {_one_line(sets.worst_class)!r}, the worst class"
        rows.append(["Coverage %", percent(sets.coverage), *promise[: 1 if sets.per_class else 2]])
        if not sets.are_intervals:
            rows.append([worst, percent(sets.worst_coverage), *(promise if sets.per_class else [])])
        rows.append(["Width" if sets.are_intervals else "Set size", format_interval(sets.size)])
        for name, each in list(_worst_first(sets).items())[:_MAX_LISTED_SEGMENTS]:
            of_class = f" of {each.worst_class!r}" if sets.per_class else ""
            value = percent(each.worst_coverage if sets.per_class else each.coverage)
            rows.append(
                [_one_line(f"Coverage %{of_class} where {name}"), value, promise[0], each.status]
            )
    if accept := found.auto_accept:
        promise = [f"at most {100 * accept.max_error:g}", accept.status]
        rows.append(["Accepted %", percent(accept.accepted)])
        rows.append(["Errors in accepted rows %", percent(accept.error), *promise])
        for name, part in list(_worst_first(accept).items())[:_MAX_LISTED_SEGMENTS]:
            where = _one_line(f"where {name}")
            rows.append([f"Accepted % {where}", percent(part.accepted)])
            if part.error:
                rows.append([f"Errors % {where}", percent(part.error), promise[0], part.status])
    if costs := found.costs:
        rows.append(["Cost before calibration", format_interval(costs.before)])
        rows.append(["Cost after calibration", format_interval(costs.after)])
        rows.append(["Change in cost", format_interval(costs.change)])
    headings = ["Decisions", "Value [95% interval]", "Promise", "Status"][: max(map(len, rows))]
    return TextTable(headings, [[*row, "", ""][: len(headings)] for row in rows])


def _one_line(text: str) -> str:
    return " ".join(text.split())
