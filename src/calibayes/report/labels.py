"""The report on several labels a row, with a verdict for each."""

from collections import Counter
from typing import TYPE_CHECKING, Any

from calibayes.metrics.labels import LabelsEffect, Total
from calibayes.report.evaluation_json import findings_as_json, intervals_as_json
from calibayes.report.evaluation_tables import segments_table
from calibayes.report.faults import describe_state
from calibayes.report.findings import Report
from calibayes.report.tables import TextTable, print_sentences, with_interval
from calibayes.report.verdict import FITTED_ON, describe_outcome, segment_verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LABELS_TO_NAME, _LABELS_TO_PRINT, _CURVES_IN_A_ROW = 3, 20, 3


class LabelsReport(Report):
    """What `calibayes.evaluate` found of several labels, each by itself and all together."""

    def __init__(self, effect: LabelsEffect, model: str | None, title: str = "Calibration") -> None:
        super().__init__(effect.status, _verdict(effect))
        count = len(effect.labels) + len(effect.unlabelled)
        how = f"before and after {model}" if model else "as they are"
        self._effect, self._title = effect, title
        self._about = f"{effect.rows:,} rows of {count:,} labels, {how}."

    def to_dict(self) -> dict[str, Any]:
        """What `calibayes evaluate --json` prints."""
        effect = self._effect
        labels = [
            {"name": x.value, **findings_as_json(x, segment_verdict(x))} for x in effect.labels
        ]
        return {
            "rows": effect.rows,
            "status": self.status,
            "verdict": self.verdict,
            "nll": intervals_as_json(effect.nll),
            **({"fitted_on": effect.fitted_on} if "after" in effect.nll else {}),
            "observed": effect.total.observed,
            "expected": effect.total.expected,
            "labels": labels,
            "unlabelled": effect.unlabelled,
        }

    def _print(self) -> None:
        print_sentences(self._sentences[:1], "bold")
        print_sentences([*self._sentences[1:], "", self._about])
        _table(self._effect, _LABELS_TO_PRINT).print()
        if (more := len(self._effect.labels) - _LABELS_TO_PRINT) > 0:
            print(f"The worst come first. The JSON and the HTML report have the other {more:,}.")

    def _page(self, is_whole: bool) -> str:
        from calibayes.report.page import Section, render_sections  # imports matplotlib

        after = ", after calibration" if "after" in self._effect.nll else ""
        sections = [
            Section(
                f"The labels{after}",
                "The worst come first. Their statuses share one error rate. The 95% intervals do "
                "not, so by chance about one in twenty misses 1.",
                [_table(self._effect, len(self._effect.labels))],
            ),
            Section(
                "Observed against predicted",
                "Calibrated scores follow the dashed line. The band is a 95% interval.",
                [_figure(self._effect)],
            ),
        ]
        return render_sections(self._title, self._about, sections, self._sentences, is_whole)


def describe_total(total: Total) -> str:
    return f"there are {total.observed:,.0f} events, where {total.expected:,.0f} were expected"


def _verdict(effect: LabelsEffect) -> list[str]:
    counts, nll = Counter(each.status for each in effect.labels), effect.nll
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    faulty = [each for each in effect.labels if each.final.diagnosis.faults]
    lines = [f"{'With it, the labels' if 'after' in nll else 'The labels'} are: {tally}."]
    if effect.total.is_off:
        total = f"The labels together are miscalibrated: {describe_total(effect.total)}."
        lines.insert(1 if faulty else 0, total)
    for each in faulty[:_LABELS_TO_NAME]:
        lines.append(f"For {each.value!r} the model is {describe_state(each.final)}.")
    if effect.unlabelled:
        lines.append(
            f"{len(effect.unlabelled):,} more are not known in any row, and are not judged."
        )
    if "after" not in nll:
        lines.append(f"The NLL of a label is {with_interval('nll', nll['before'])}.")
        if faulty or effect.total.is_off:
            lines.append("Fit a calibrator (calibayes fit).")
        return lines
    lines.append(
        f"The NLL of a label goes from {nll['before'].value:.4f} to {nll['after'].value:.4f}: "
        f"{with_interval('nll', nll['change'], '+')}."
    )
    return [*([FITTED_ON] if effect.fitted_on else []), describe_outcome(nll["change"]), *lines]


def _table(effect: LabelsEffect, count: int) -> TextTable:
    headings, rows, _ = segments_table(effect.labels[:count])
    named = [[row[0].removeprefix("label = "), *row[1:]] for row in rows]
    return TextTable(["Label", *headings[1:]], named)


def _figure(effect: LabelsEffect) -> "Figure":
    from matplotlib.figure import Figure

    from calibayes.report import diagrams, risk_diagram

    rows = -(-len(effect.curves) // _CURVES_IN_A_ROW)
    figure = Figure(figsize=(10, 3.2 * rows + 0.4), layout="constrained")
    colours = [diagrams.BEFORE, diagrams.AFTER][-len(effect.curves[0]) :]
    for place, (label, curves) in enumerate(zip(effect.labels, effect.curves, strict=False), 1):
        axis = figure.add_subplot(rows, _CURVES_IN_A_ROW, place)
        limits = risk_diagram.limits_of(curves)
        for curve, colour in zip(curves, colours, strict=True):
            risk_diagram.draw_curve(
                axis, curve.model_copy(update={"is_rare": curves[0].is_rare}), limits, colour
            )
        axis.set_title(diagrams.short_name(label.value), parse_math=False, usetex=False)
    which = "The worst labels" if len(effect.labels) > len(effect.curves) else "Each label"
    figure.suptitle(f"{which}{', before (orange) and after (blue)' if len(colours) > 1 else ''}")
    return figure
