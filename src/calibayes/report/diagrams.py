"""Reliability diagrams and related plots. Each function draws on given matplotlib axes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from calibayes.metrics.groups import Groups, Thresholds

BEFORE, AFTER = "#c2571a", "#1f6fb2"  # These colours are also distinct for colour-blind readers.
_GUIDE = "0.45"
_MAX_NAME_LENGTH = 24


def draw_reliability(axis: Axes, bins: Groups, colour: str = AFTER) -> None:
    """Draw each bin's observed rate with a 95% band. Bins with more rows get larger points."""
    axis.plot([0, 1], [0, 1], color=_GUIDE, linestyle="--", linewidth=1)
    x, low, high = bins.confidence, bins.low, bins.high
    if len(x) == 1:  # The band of a single bin needs some width to be visible.
        x, low, high = [x[0] - 0.02, x[0] + 0.02], low * 2, high * 2
    axis.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    axis.plot(bins.confidence, bins.accuracy, color=colour, linewidth=1.2)
    sizes = 6 + 120 * np.sqrt(bins.share)
    axis.scatter(bins.confidence, bins.accuracy, s=sizes, color=colour, clip_on=False, zorder=3)
    axis.set(xlim=(0, 1), ylim=(0, 1), ylabel="Accuracy" if bins.event is None else "Observed rate")
    _label_predictions(axis, bins)
    _in_percent(axis)


def draw_histogram(axis: Axes, bins: Groups, count: int, colour: str = AFTER) -> None:
    """Draw the share of rows in each of `count` probability bins of equal width."""
    numbers = np.clip(np.ceil(np.array(bins.confidence) * count - 1e-5) - 1, 0, count - 1)
    # With two classes, rows on a bin edge can belong to the upper bin, so two bins can map to one
    # bar. Their shares are added, so that neither hides the other.
    numbers, index = np.unique(numbers, return_inverse=True)
    axis.bar(
        (numbers + 0.5) / count, np.bincount(index, bins.share), width=0.9 / count, color=colour
    )
    axis.set(xlim=(0, 1), ylabel="Rows")
    _label_predictions(axis, bins)
    _in_percent(axis)


def draw_thresholds(axis: Axes, curve: Thresholds, colour: str = AFTER, name: str = "") -> None:
    """Draw the accuracy and the share of the rows that reach each confidence threshold."""
    for what, values, style in (
        ("accuracy", curve.accuracy, "-"),
        ("rows kept", curve.coverage, ":"),
    ):
        label = f"{name}: {what}" if name else what.capitalize()
        axis.plot(curve.threshold, values, style, color=colour, label=label, clip_on=False)
    axis.set(xlim=(0, 1), ylim=(0, 1), xlabel="Confidence threshold")
    axis.legend(loc="lower left", frameon=False)
    _in_percent(axis)


def draw_classes(axis: Axes, groups: Groups, colour: str = AFTER) -> None:
    """Draw each predicted class's mean confidence, and its accuracy with a 95% interval."""
    places = np.arange(len(groups.names))
    axis.hlines(places, groups.low, groups.high, color=colour, alpha=0.3, linewidth=6)
    axis.plot(groups.accuracy, places, "o", color=colour, label="Accuracy", clip_on=False)
    axis.plot(groups.confidence, places, "kx", label="Confidence", clip_on=False)
    axis.set_yticks(places, list(map(short_name, groups.names)), parse_math=False, usetex=False)
    axis.set_ylim(len(places) - 0.5, -0.5)
    axis.set_xlim(right=min(1, axis.get_xlim()[1]))
    axis.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axis.locator_params(axis="x", nbins=5)
    axis.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


def _label_predictions(axis: Axes, bins: Groups) -> None:
    label = "Confidence"
    if bins.event is not None:
        label = f"Probability of the class {short_name(bins.event)!r}"
    axis.set_xlabel(label, parse_math=False, usetex=False)


def _in_percent(axis: Axes) -> None:
    axis.xaxis.set_major_formatter(PercentFormatter(1))
    axis.yaxis.set_major_formatter(PercentFormatter(1))


def short_name(name: str) -> str:
    """Return a class name that fits in a figure: printable, and shortened in the middle if long."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[:12]}…{name[-11:]}"
