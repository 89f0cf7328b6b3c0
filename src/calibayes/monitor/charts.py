"""The charts on a monitor's HTML page. A chart is left out if no monitor check has its data."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from calibayes.monitor.records import Entry
from calibayes.monitor.step.findings import Check, has_labels
from calibayes.report import figures

_SHADES = {
    "shifted but benign": "#e3f1e7",
    "shifted, harm unknown": "#fdf3d7",
    "harmful": "#fadbd2",
    "unusable input": "#e2ddf0",
}
_ALARMS = {
    "outputs_alarm": "The scores have changed",
    "loss_alarm": "The prediction error has risen",
    "skill_alarm": "Outcomes are told apart less well",
    "events_alarm": "An outcome is over- or underpredicted",
    "shadow_alarm": "A new calibrator would do better",
    "segment_alarm": "A segment is miscalibrated",
    "coverage_alarm": "Sets or intervals miss too often",
    "coverage_95_alarm": "Central 95% intervals miss too often",
    "calibration_alarm": "The raw forecasts would do better",
    "error_alarm": "Accepted rows are wrong too often",
}
_MAX_ALARM = 1.5
_EVENTS = {
    "repair": "Calibrator adjusted",
    "correct priors": "Adjusted to new frequencies",
    "renew thresholds": "Thresholds renewed",
    "refit": "Replacement put on trial",
    "retrain": "Retraining needed",
    "retraining": "Retraining ended",
    "promoted": "Replacement took over",
    "rejected": "Replacement dropped",
    "bad input": "Input rejected",
    "corrections": "Labels corrected",
    "adoption": "Model adopted",
    "rollback": "Rolled back",
    "release": "Rollback released",
    "recovery": "State recovered",
}
_OBSERVED: dict[str, Any] = {"color": "#1f6fb2", "marker": "o", "markersize": 4}
_EXPECTED: dict[str, Any] = {"color": "#c2571a", "marker": "s", "markersize": 3, "linestyle": "--"}


class _Chart(NamedTuple):
    title: str
    keys: tuple[str, ...]  # The chart is drawn if the evidence of a check has one of these keys.
    draw: Callable[[Axes, Sequence[Check]], None]
    guide: str


def draw_charts(entries: Sequence[Entry]) -> tuple[Figure, list[str]]:
    """Return a figure of the monitor's checks, and a paragraph on how to read each chart."""
    checks = [each.check for each in entries if each.check]
    known = {key for check in checks for key in check.evidence}
    charts = [chart for chart in _CHARTS if known.intersection(chart.keys)]
    marks = _marks(entries, checks[0].number - 1)
    figure, axes = figures.stacked(len(charts) + bool(marks), "The monitor's checks", width=9)
    for chart, axis in zip(charts, axes, strict=False):
        chart.draw(axis, checks)
        axis.set_title(chart.title, loc="left", fontsize=11)
        if axis.get_legend_handles_labels()[0]:
            axis.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    if marks:
        _draw_marks(axes[-1], marks)
    for axis in axes:
        for status, group in groupby(checks, lambda check: check.status):
            numbers = [check.number for check in group]
            if shade := _SHADES.get(status):
                axis.axvspan(numbers[0] - 0.5, numbers[-1] + 0.5, color=shade, lw=0, zorder=0)
    statuses = {check.status for check in checks}
    if patches := [Patch(color=x, label=name) for name, x in _SHADES.items() if name in statuses]:
        figure.legend(handles=patches, loc="outside lower center", ncols=4, frameon=False)
    axes[-1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes[-1].set(xlabel="Check", xlim=(checks[0].number - 0.7, checks[-1].number + 0.7))
    return figure, [f"{chart.title}. {chart.guide}" for chart in charts]


def _plot(axis: Axes, checks: Sequence[Check], key: str, label: str, **style: Any) -> None:
    """Plot one statistic over the monitor's checks, with gaps where it was not measured."""
    if points := {x.number: x.evidence[key] for x in checks if key in x.evidence}:
        numbers = range(min(points), max(points) + 1)
        values = [points.get(each, np.nan) for each in numbers]
        cap = _MAX_ALARM if key in _ALARMS else np.inf
        axis.plot(numbers, np.minimum(values, cap), label=label, **style)


def _draw_events(axis: Axes, checks: Sequence[Check]) -> None:
    _plot(axis, checks, "observed_events", "Observed", **_OBSERVED)
    _plot(axis, checks, "expected_events", "Expected", **_EXPECTED)
    axis.set(ylabel="Events", ylim=(0, 1.1 * axis.get_ylim()[1]))


def _draw_accuracy(axis: Axes, checks: Sequence[Check]) -> None:
    _plot(axis, checks, "accuracy", "Observed", **_OBSERVED)
    _plot(axis, checks, "estimated_accuracy", "Estimated without labels", **_EXPECTED)
    axis.yaxis.set_major_formatter(PercentFormatter(1))
    low, high = axis.get_ylim()
    axis.set_ylim(max(0, low - 0.1), min(1.02, high + 0.1))  # The margins keep noise small.


def _draw_loss(axis: Axes, checks: Sequence[Check]) -> None:
    level = {"color": "0.3", "drawstyle": "steps-mid", "marker": "_"}
    _plot(axis, checks, "loss", "Observed", **_OBSERVED)
    _plot(axis, checks, "loss_limit", "Harmful if it stays above this", linestyle="--", **level)
    _plot(axis, checks, "baseline_loss", "On the reference rows", linestyle=":", **level)
    axis.set_ylim(0, 1.1 * axis.get_ylim()[1])


def _draw_coverage(axis: Axes, checks: Sequence[Check]) -> None:
    _plot(axis, checks, "coverage_95", "Central 95% intervals", **_OBSERVED)
    limit = {"color": _OBSERVED["color"], "linestyle": ":", "marker": "_"}
    _plot(axis, checks, "coverage_95_limit", "Limit of the central 95% intervals", **limit)
    if promised := [x for x in checks if "promised_coverage" in x.evidence]:
        _plot(axis, promised, "coverage", "Guaranteed intervals", **_EXPECTED)
        limit["color"] = _EXPECTED["color"]
        _plot(axis, promised, "promised_coverage", "Promise of the guaranteed intervals", **limit)
    axis.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_crps(axis: Axes, checks: Sequence[Check]) -> None:
    _plot(axis, checks, "crps", "Calibrated", **_OBSERVED)
    _plot(axis, checks, "raw_crps", "Raw", **_EXPECTED)
    axis.set_ylim(0, 1.1 * axis.get_ylim()[1])


def _draw_labels(axis: Axes, checks: Sequence[Check]) -> None:
    _plot(axis, checks, "labelled_share", "Of the recent rows", **_OBSERVED)
    waiting = [check for check in checks if check.evidence.get("waiting_labels")]
    ring = {"marker": "o", "markersize": 9, "fillstyle": "none", "linestyle": "none"}
    _plot(axis, waiting, "labelled_share", "Some labels are held back", color="#c2571a", **ring)
    axis.set_ylim(-0.06, 1.08)
    axis.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_alarms(axis: Axes, checks: Sequence[Check]) -> None:
    labelled = [check for check in checks if has_labels(check.evidence)]
    for place, (key, label) in enumerate(_ALARMS.items()):
        # Tests that need labels are drawn only for checks with labels, or they would seem to pass.
        tested = checks if key == "outputs_alarm" else labelled
        _plot(axis, tested, key, label, color=f"C{place}", marker="o", markersize=3)
    axis.axhline(1, color="0.3", linestyle="--", linewidth=1)
    axis.set_yticks([0, 1], ["No sign", "Alarm"])
    axis.set_ylim(-0.08, _MAX_ALARM + 0.08)


def _marks(entries: Sequence[Entry], check: int) -> list[tuple[float, str]]:
    """Return the x position and name of each monitor event, such as a refit, for the chart."""
    marks = []
    for entry in entries:
        if not entry.check and entry.number == 1:
            continue  # The first adoption only starts the monitor, so it is not marked.
        check = entry.check.number if entry.check else check
        names = [entry.check.action if entry.check else entry.kind, str(entry.verdict)]
        names += ["bad input"] * bool(entry.rejections) + ["corrections"] * bool(entry.corrections)
        marks += [(check + 0.5 * (not entry.check), x) for x in names if x in _EVENTS]
    return marks


def _draw_marks(axis: Axes, marks: Sequence[tuple[float, str]]) -> None:
    rows = [name for name in _EVENTS if any(name == each for _, each in marks)]
    places = [rows.index(name) for _, name in marks]
    axis.plot([check for check, _ in marks], places, "D", color="0.2", markersize=5)
    axis.set_yticks(range(len(rows)), [_EVENTS[name] for name in rows], fontsize=9)
    axis.tick_params(axis="y", left=False, labelleft=False, labelright=True)
    axis.set_ylim(len(rows) - 0.5, -0.5)
    axis.set_title("What happened", loc="left", fontsize=11)


_CHARTS = (
    _Chart(
        "Observed and expected events",
        ("observed_events",),
        _draw_events,
        "An event is the outcome that each check names below, such as a class or a right answer. "
        "The lines show how many events occurred, and how many the probabilities in use had "
        "predicted, among the rows whose labels the check used. A lasting gap means that the "
        "probabilities are wrong.",
    ),
    _Chart(
        "Share of predictions that are right",
        ("accuracy", "estimated_accuracy"),
        _draw_accuracy,
        "The observed share needs labels. The estimate assumes that the model's confidence can "
        "still be trusted, so only labels can confirm it.",
    ),
    _Chart(
        "Prediction error (lower is better)",
        ("loss",),
        _draw_loss,
        "This is the loss that the checks report. It grows when the model gives little "
        "probability to what then happens. A single high point may be chance.",
    ),
    _Chart(
        "Share of outcomes within their intervals",
        ("coverage_95",),
        _draw_coverage,
        "This is the coverage. It is harmful if a line stays clearly below the dotted line of its "
        "colour. A single low point may be chance.",
    ),
    _Chart(
        "Forecast error (lower is better)",
        ("crps",),
        _draw_crps,
        "This is the CRPS, in the unit of the outcomes. The calibration does harm if its line "
        "stays above that of the raw forecasts.",
    ),
    _Chart(
        "Share of rows labelled",
        ("labelled_share",),
        _draw_labels,
        "Labels are held back while they may not be a random sample of all rows, as when unusual "
        "outcomes are reported first. Held-back labels raise no alarm and cause no repair.",
    ),
    _Chart(
        "Warning signs",
        tuple(_ALARMS),
        _draw_alarms,
        "Each line rises as the evidence for one problem builds up, and raises an alarm at the "
        "dashed line. A change in the scores is found without labels, and may be harmless.",
    ),
)
