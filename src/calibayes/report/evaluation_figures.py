"""The figures of an evaluation's HTML page. Each shows the scores before and after calibration."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibayes.metrics.automation import ERROR_RATES
from calibayes.metrics.effect import Effect
from calibayes.report import diagrams, figures

T = TypeVar("T")


def calibration(effect: Effect) -> Iterator[tuple[str, Figure]]:
    """Yield a caption and a calibration curve over a histogram, for each set of predictions."""
    risks = [each.risk for each in effect.diagrams if each.risk]
    sides = [each for each in effect.sides if each.states_probabilities]
    for (name, data, colour), side in zip(_named(effect.diagrams), sides, strict=True):
        figure = Figure(figsize=(4.4, 5.0), layout="constrained")
        curve, histogram = figure.subplots(2, sharex=True, height_ratios=(3.6, 1))
        if data.risk:
            limits = diagrams.limits_of(risks)
            diagrams.draw_risk_curve(curve, data.risk, limits, colour)
            diagrams.draw_scores(histogram, data.risk, limits, colour)
        else:
            diagrams.draw_reliability(curve, data.bins, colour)
            diagrams.draw_histogram(histogram, data.bins, effect.bins, colour)
            histogram.set(ylim=(0, 1), yticks=(0, 0.5, 1))
            name = f"{name}: ECE {side.metrics['ece'].value:.2%}".removeprefix(": ")
        curve.set_xlabel("")
        yield name, figure


def pit_histograms(effect: Effect) -> Iterator[tuple[str, Figure]]:
    """Yield a caption and a histogram of the outcomes' levels, for each set of forecasts."""
    sides = [x.forecast for x in effect.sides if x.forecast and x.states_probabilities]
    drawn = [(name, *_single_axis()) for name, _, _ in _named(sides)]
    for (_, side, colour), (*_, axis) in zip(_named(sides), drawn, strict=True):
        diagrams.draw_pit(axis, side.levels, side.shares, colour)
    top = min(max(axis.get_ylim()[1] for *_, axis in drawn), 3 * drawn[-1][2].get_ylim()[1])
    for name, figure, axis in drawn:  # The sides share a scale, unless one would be flattened.
        axis.set_ylim(0, max(top, axis.get_ylim()[1]))
        yield name, figure


def error_curve(effect: Effect) -> Figure:
    """Return a figure of the error rate of the most confident answers against their share."""
    figure = Figure(figsize=(8.4, 3.8), layout="constrained")
    axis = figure.add_subplot()
    for name, each, colour in _named(effect.automation):
        diagrams.draw_errors(axis, each.curve, colour, name)
    diagrams.draw_error_rates(axis, ERROR_RATES)
    return figure


def label_curves(effect: Effect) -> Figure:
    """Return a grid of the calibration curves of the worst labels of multi-label rows."""
    shown = [each for each in effect.labels if each.curves]
    title = "The worst labels" if len(shown) < len(effect.labels) else "Each label"
    title += ", before (orange) and after (blue) calibration" if effect.after else ""
    width = max(3.4, 6.8 / len(shown))
    figure, axes = figures.panels(len(shown), title, across=3, size=(width, 3.3))
    for axis, label in zip(axes, shown, strict=True):
        limits, scale = diagrams.limits_of(label.curves), {"is_rare": label.curves[0].is_rare}
        for _, curve, colour in _named(label.curves):
            diagrams.draw_risk_curve(axis, curve.model_copy(update=scale), limits, colour)
        axis.set_title(diagrams.short_name(label.value), parse_math=False, usetex=False)
    return figure


def over_time(effect: Effect) -> Figure:
    """Return a figure of the predicted and the observed rate in consecutive periods."""
    figure = Figure(figsize=(8.4, 3.4), layout="constrained")
    is_rate = bool(effect.final.risk or effect.labels)
    names = ("Predicted rate", "Observed rate") if is_rate else ("Confidence", "Accuracy")
    names = ("Stated coverage", "Observed coverage") if effect.final.forecast else names
    diagrams.draw_periods(figure.add_subplot(), _named(effect.periods), *names)
    return figure


def by_segment(effect: Effect) -> Figure:
    """Return a figure of observed over expected events in all rows and in the worst segments."""
    shown = [(each.name, each.ratios) for each in effect.segments if each.ratios]
    shown = [("All rows", effect.ratios), *shown] if effect.ratios else shown
    kind = "label" if effect.labels else "class"
    names = [
        diagrams.wrapped(name) + (f"\n({kind} {diagrams.short_name(x.name)!r})" if x.name else "")
        for name, x in shown
    ]
    lines = max(2.4 if effect.after else 1.6, *(name.count("\n") + 1.3 for name in names))
    figure = Figure(figsize=(8.4, 1.0 + 0.15 * lines * len(names)), layout="constrained")
    sides = list(zip(*(each.values for _, each in shown), strict=True))
    diagrams.draw_ratios(axis := figure.add_subplot(), names, _named(sides))
    what = "positives" if effect.final.risk else "positive labels" if effect.labels else "errors"
    what = "wrong answers" if effect.final.answers else what
    what = "outcomes outside the interval" if effect.final.forecast else what
    other = f", or the {kind} in brackets" if any(each.name for _, each in shown) else ""
    axis.set_xlabel(f"Observed / expected ({what}{other})")
    return figure


def benefit(effect: Effect) -> Figure:
    """Return a figure of the net benefit at each decision threshold, for two classes."""
    figure, axis = _single_axis()
    diagrams.draw_benefit(axis, _named([x.benefit for x in effect.diagrams if x.benefit]))
    return figure


def thresholds(effect: Effect) -> Figure:
    """Return a figure of the accuracy and the share of rows above each confidence threshold."""
    figure, axis = _single_axis()
    for name, data, colour in _named(effect.diagrams):
        diagrams.draw_thresholds(axis, data.thresholds, colour, name)
    return figure


def worst_classes(effect: Effect) -> Figure:
    """Return a figure of the confidence and accuracy of the most miscalibrated classes."""
    figure, axis = _single_axis()
    diagrams.draw_classes(axis, effect.diagrams[-1].worst_classes)
    return figure


def _named(sides: Sequence[T]) -> list[tuple[str, T, str]]:
    """Attach a legend name and a colour to the plot data before and after calibration."""
    if len(sides) == 1:
        return [("", sides[0], diagrams.AFTER)]
    return [("Before", sides[0], diagrams.BEFORE), ("After", sides[1], diagrams.AFTER)]


def _single_axis() -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.2, 3.8), layout="constrained")
    return figure, figure.add_subplot()
