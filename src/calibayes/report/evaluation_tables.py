"""The tables of an evaluation, for the terminal and for the HTML page."""

from calibayes.metrics.bootstrap import Interval
from calibayes.metrics.effect import Effect
from calibayes.metrics.findings import Assessment, Segment
from calibayes.metrics.groups import Groups
from calibayes.metrics.risk import Risk
from calibayes.report import forecasts
from calibayes.report.faults import format_count, format_ratio, name_fault
from calibayes.report.tables import (
    HEADINGS,
    TextTable,
    format_interval,
    format_measure,
    percent,
    with_interval,
)

BRIER_NOTE = (
    "The Brier score sums over the classes, so with two classes it is twice scikit-learn's."
)

NOTHING_LEARNED = "The calibrator found no segment that needs a significant adjustment of its own."

_MAX_NAME_LENGTH = 300
_RISK_HEADINGS = {
    "rate": "Rate %",
    "ratio": "Observed / expected",
    "slope": "Slope",
    "auc": "AUC",
    "average_precision": "Average precision",
}


def risk_table(effect: Effect) -> TextTable | None:
    """Return the metrics of the positive class, or None unless there are exactly two classes."""
    if not (risks := [each.risk for each in effect.sides if each.risk]):
        return None
    rows = [[text, *(_risk_cell(x, name) for x in risks)] for name, text in _RISK_HEADINGS.items()]
    return TextTable([f"The class {risks[0].event!r}", *_side_headings(effect)[:2]], rows)


def measures_table(effect: Effect) -> TextTable:
    """Return the accuracy, ECE and losses of all rows, with any change due to calibration."""
    if effect.final.answers:
        return _answers_table(effect)
    headings = ["", *_side_headings(effect)]
    return TextTable(
        headings, [_metric_cells(effect, x)[: len(headings)] for x in effect.final.metrics]
    )


def _metric_cells(effect: Effect, name: str) -> list[str]:
    """Return a metric's heading, its value on each side and its change. Unknown ones are blank."""
    sides = [
        with_interval(name, x.metrics[name]) if name in x.metrics else "" for x in effect.sides
    ]
    change = with_interval(name, effect.change[name], "+") if name in effect.change else ""
    return [HEADINGS[name], *sides, change]


def _answers_table(effect: Effect) -> TextTable:
    """Return the share of right answers, the AUC, and the metrics of any probabilities."""
    rows = [
        ["Right answers %", *(percent(each.metrics["accuracy"]) for each in effect.sides), ""],
        ["AUC", *(_risk_cell(each.answers, "auc") for each in effect.sides if each.answers), ""],
    ]
    rows += [_metric_cells(effect, name) for name in effect.final.metrics if name != "accuracy"]
    headings = ["", *_side_headings(effect)[: 3 if effect.change else 2]]
    return TextTable(headings, [each[: len(headings)] for each in rows])


def answers_note(effect: Effect) -> str:
    """Return sentences that explain the metrics of answers."""
    note = (
        "The AUC is the chance that a right answer has a higher confidence than a wrong one, and "
        "guessing gives 0.5."
    )
    if not effect.final.states_probabilities:
        return note
    return (
        f"{note} The ECE is the mean gap between confidence and accuracy, over {effect.bins} bins. "
        "The log loss (NLL) is in nats, and the Brier score is twice the mean squared error."
    )


def segments_table(segments: list[Segment]) -> TextTable:
    """Return a table with one row for each segment, or for each label of multi-label rows."""
    cells = list(map(_segment_cells, segments))
    return TextTable(list(cells[0]), [list(each.values()) for each in cells])


def thresholds_table(effect: Effect) -> TextTable | None:
    """Return the precision and recall at round thresholds, or None unless there are two classes."""
    if not (flagged := effect.diagrams[-1].flagged if effect.diagrams else []):
        return None
    rows = [
        [
            f"{100 * x.threshold:.6g}%",
            f"{x.rows:,.0f}",
            f"{100 * x.share:.2f}",
            *map(percent, (x.precision, x.recall)),
        ]
        for x in flagged
    ]
    first = "Calibrated threshold" if effect.after else "Threshold"
    return TextTable([first, "Rows flagged", "Flagged %", "Precision %", "Recall %"], rows)


def learned_table(learned: list[tuple[str, str]]) -> TextTable:
    """Return the segments that a model with features adjusts, and its adjustment of each."""
    rows = [list(map(_one_line, each)) for each in learned]
    return TextTable(["The calibrator learned", "Adjustment [95% interval]"], rows)


def classes_table(groups: Groups, rows: int) -> TextTable:
    """Return the mean confidence and the accuracy of each predicted class in `groups`."""
    accuracies = map(Interval, groups.accuracy, groups.low, groups.high)
    columns = groups.names, groups.share, groups.confidence, accuracies
    cells = [
        [name, f"{share * rows:,.0f}", f"{100 * confidence:.2f}", percent(right)]
        for name, share, confidence, right in zip(*columns, strict=True)
    ]
    return TextTable(["Predicted", "Rows", "Confidence %", "Accuracy % [95% interval]"], cells)


def _one_line(name: str) -> str:
    text = " ".join(name.split())
    return text if len(text) <= _MAX_NAME_LENGTH else f"{text[: _MAX_NAME_LENGTH - 1]}…"


def _side_headings(effect: Effect) -> list[str]:
    paired = ["Before [95% interval]", "After", "Change"]
    return paired if effect.after else ["Value [95% interval]"]


def _segment_cells(segment: Segment) -> dict[str, str]:
    final, found = segment.final, segment.final.diagnosis
    kind = "Label" if segment.column is None else "Segment"
    cells = {kind: _one_line(segment.name)}
    if segment.after and segment.column is not None:
        cells["Before"] = segment.before.diagnosis.status
    cells |= {"Status": segment.status, "Rows": f"{segment.rows:,}"}
    if final.forecast:
        shown = {"coverage_90": "90% interval covers %", "crps": "CRPS"}
        figures = {x: y for x, y in final.metrics.items() if x in shown}
        cells |= {shown[name]: format_measure(name, each.value) for name, each in figures.items()}
        return cells | {"Main fault": forecasts.name_fault(found.faults[0]) if found.faults else ""}
    if final.answers:
        return cells | _answer_cells(final, final.answers)
    if risk := final.risk:
        cells["Positives"] = f"{risk.observed:,.0f}"
        cells |= {_RISK_HEADINGS[name]: _risk_cell(risk, name) for name in ("ratio", "slope")}
        return cells | {"AUC": f"{risk.auc.value:.3f}" if risk.auc else "none"}
    if found.labels:
        cells |= {"Positives": f"{found.observed:,.0f}", "Expected": format_count(found.expected)}
    else:
        cells["Errors"] = f"{found.rows - found.observed:,.0f}"
        cells["Expected"] = format_count(found.rows - found.expected)
    metric = "nll" if found.labels else "ece"
    cells[HEADINGS[metric]] = format_measure(metric, final.metrics[metric].value)
    return cells | {"Main fault": name_fault(found.faults[0], final) if found.faults else ""}


def _answer_cells(measures: Assessment, answers: Risk) -> dict[str, str]:
    right = {"Right %": f"{100 * answers.rate.value:.1f}"}
    auc = {"AUC": f"{answers.auc.value:.3f}" if answers.auc else "none"}
    if measures.confidence is None:
        return right | auc
    faults = measures.diagnosis.faults
    fault = {"Main fault": name_fault(faults[0], measures) if faults else ""}
    return right | {"Confidence %": f"{100 * measures.confidence:.1f}"} | auc | fault


def _risk_cell(risk: Risk, name: str) -> str:
    form = format_ratio if name in ("ratio", "slope") else "{:.3f}".format
    return percent(risk.rate) if name == "rate" else format_interval(getattr(risk, name), form)
