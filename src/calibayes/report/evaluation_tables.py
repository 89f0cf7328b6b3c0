"""The tables of an evaluation."""

from calibayes.metrics.bootstrap import Interval
from calibayes.metrics.effect import Effect, Segment
from calibayes.metrics.groups import Groups
from calibayes.metrics.risk import Risk
from calibayes.report.faults import format_count, format_ratio, name_fault
from calibayes.report.tables import HEADINGS, TextTable, format_measure, with_interval

BRIER_NOTE = "Brier sums over the classes, so with two it is twice scikit-learn's."

_RISK_HEADINGS = {
    "rate": "Rate %",
    "ratio": "Observed / expected",
    "slope": "Slope",
    "auc": "AUC",
    "average_precision": "Average precision",
}


def risk_table(effect: Effect) -> TextTable | None:
    if not effect.before.risk:
        return None
    columns = {"Value [95% interval]": effect.before.risk}
    if effect.after and effect.after.risk:
        columns = {"Before [95% interval]": effect.before.risk, "After": effect.after.risk}
    rows = [
        [heading, *(_risk_cell(each, name) for each in columns.values())]
        for name, heading in _RISK_HEADINGS.items()
    ]
    return TextTable([f"The class {effect.before.risk.event!r}", *columns], rows)


def segments_table(segments: list[Segment]) -> TextTable:
    cells = list(map(_segment_cells, segments))
    return TextTable(list(cells[0]), [list(each.values()) for each in cells])


def measures_table(effect: Effect) -> TextTable:
    columns = {"Value [95% interval]": (effect.before.metrics, "")}
    if effect.after:
        columns = {
            "Before [95% interval]": (effect.before.metrics, ""),
            "After": (effect.after.metrics, ""),
            "Change": (effect.change, "+"),
        }
    rows = [
        [HEADINGS[name], *(with_interval(name, of[name], sign) for of, sign in columns.values())]
        for name in effect.before.metrics
    ]
    return TextTable(["", *columns], rows)


def classes_table(groups: Groups, rows: int) -> TextTable:
    accuracies = map(Interval, groups.accuracy, groups.low, groups.high)
    cells = [
        [name, f"{share * rows:,.0f}", f"{100 * confidence:.2f}", with_interval("accuracy", right)]
        for name, share, confidence, right in zip(
            groups.names, groups.share, groups.confidence, accuracies, strict=True
        )
    ]
    return TextTable(["Predicted", "Rows", "Confidence %", "Accuracy % [95% interval]"], cells)


def _segment_cells(segment: Segment) -> dict[str, str]:
    name, final = f"{segment.column} = {segment.value}", segment.final
    cells = {
        "Segment": " ".join(name.split()),
        "Status": segment.status,
        "Rows": f"{segment.rows:,}",
    }
    if risk := final.risk:
        return cells | {
            "Events": f"{risk.observed:,}",
            _RISK_HEADINGS["ratio"]: _risk_cell(risk, "ratio"),
            "Slope": _risk_cell(risk, "slope"),
            "AUC": f"{risk.auc.value:.3f}" if risk.auc else "none",
        }
    found = final.diagnosis
    return cells | {
        "Errors": f"{found.rows - found.observed:,.0f}",
        "Expected": format_count(found.rows - found.expected),
        HEADINGS["ece"]: format_measure("ece", final.metrics["ece"].value),
        "Fault": name_fault(found.faults[0], final) if found.faults else "",
    }


def _risk_cell(risk: Risk, name: str) -> str:
    figure: Interval | None = getattr(risk, name)
    if figure is None or name in ("ratio", "slope"):
        return _ratio_cell(figure)
    form = "{:.2f} [{:.2f}, {:.2f}]" if name == "rate" else "{:.3f} [{:.3f}, {:.3f}]"
    return form.format(*(100 * each if name == "rate" else each for each in figure))


def _ratio_cell(figure: Interval | None) -> str:
    return "{} [{}, {}]".format(*map(format_ratio, figure)) if figure else "none"
