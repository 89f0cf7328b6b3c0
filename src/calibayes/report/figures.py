"""Building blocks for figures. They avoid pyplot, so they open no window and keep no state."""

import base64
import io
import math
import warnings
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

Numbers = Sequence[float]
Line = tuple[Numbers, Numbers]

_LINE_STYLES = ("-", "--", ":", "-.")  # The style changes each time the ten colours run out.
_PAIRS = ("#1f6fb2", "#9cc3e4", "#c2571a", "#f0b48c", "#2e7d4f", "#a3d3b4", "#6b4fa0", "#c6b8e0")
_AXIS_LABELS = {
    "accuracy": "Accuracy",
    "ece": "ECE",
    "nll": "NLL (nats)",
    "brier": "Brier score",
    "error": "Error",
    "top5_error": "Top-5 error",
}


def panels(
    count: int, title: str, across: int = 4, size: tuple[float, float] = (4.4, 4.4)
) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` axes in a grid of at most `across` columns."""
    rows = math.ceil(count / across)
    columns = math.ceil(count / rows)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    figure.suptitle(title)
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def stacked(count: int, title: str, width: float) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` axes that are stacked vertically and share their x axis."""
    figure = Figure(figsize=(width, 2.4 * count), layout="constrained")
    figure.suptitle(title)
    return figure, list(figure.subplots(count, sharex=True, squeeze=False).flat)


def draw_lines(
    axis: Axes,
    measure: str,
    lines: Mapping[str, Line],
    levels: Mapping[str, float] | None = None,
    marked: Mapping[str, float] | None = None,
    among: Sequence[str] = (),
) -> None:
    """Plot a metric against a setting, with one named line for each entry of `lines`.

    `levels` are horizontal reference lines, and `marked` maps a line's name to an x value to mark
    with a dot. A line's colour depends on the position of its name in `among`, so that the line has
    the same colour in every figure of a page.
    """
    for name, (x, y) in lines.items():
        index = [*among, *lines].index(name)
        colour, style = f"C{index}", _LINE_STYLES[index // 10 % len(_LINE_STYLES)]
        axis.plot(x, y, style + ("" if marked else "o"), color=colour, label=name, markersize=4)
        if marked:
            axis.plot(marked[name], y[list(x).index(marked[name])], "o", color=colour)
    _draw_levels(axis, measure, levels or {})


def draw_bars(
    axis: Axes,
    measure: str,
    ticks: Sequence[str],
    bars: Mapping[str, tuple[Numbers, Numbers | None]],
    levels: Mapping[str, float],
) -> None:
    """Draw a grouped bar chart of a metric, with horizontal reference lines at `levels`.

    Each entry of `bars` has a height per tick and optional error bars. Consecutive pairs of entries
    get a dark and a light shade of one colour.
    """
    places, width = np.arange(len(ticks)), 0.8 / len(bars)
    for index, ((name, (heights, spread)), colour) in enumerate(zip(bars.items(), cycle(_PAIRS))):
        offset = (index + 0.5) * width - 0.4
        axis.bar(places + offset, heights, width, yerr=spread, color=colour, label=name)
    axis.set_xticks(places, ticks)
    _draw_levels(axis, measure, levels)
    if measure == "nll" and (cap := 3 * max(levels.values())) < axis.get_ylim()[1]:
        # Without the cap, one outlier would flatten all other bars.
        axis.set(ylim=(0, cap), ylabel="NLL (nats), truncated")


def _draw_levels(axis: Axes, measure: str, levels: Mapping[str, float]) -> None:
    for (name, level), style in zip(levels.items(), cycle(("--", ":", "-."))):
        axis.axhline(level, color="0.3", linestyle=style, linewidth=1, label=name)
    axis.set_ylabel(_AXIS_LABELS[measure])
    if measure not in ("nll", "brier"):
        axis.yaxis.set_major_formatter(PercentFormatter(1))


def log_x(axis: Axes, label: str, values: Numbers) -> None:
    """Make the x axis logarithmic, with a linear part for 0 if 0 is among the `values`."""
    if min(values) > 0:
        axis.set_xscale("log")
    else:
        axis.set_xscale("symlog", linthresh=min(value for value in values if value > 0))
    if len(set(values)) <= 8:
        axis.set_xticks(sorted(set(values)))
        axis.set_xticks([], minor=True)
    axis.xaxis.set_major_formatter("{x:,g}")
    axis.set_xlabel(label)


def whole_x(axis: Axes, label: str) -> None:
    """Label the x axis, and put its ticks on whole numbers only."""
    axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    axis.set_xlabel(label)


def legend_below(figure: Figure) -> None:
    """Add the first panel's legend below all panels, and enlarge the figure to fit it."""
    handles, names = figure.axes[0].get_legend_handles_labels()
    width, height = figure.get_size_inches()
    columns = max(1, int(width / (0.7 + 0.075 * max(map(len, names)))))
    figure.set_size_inches(width, height + 0.22 * np.ceil(len(names) / columns))
    figure.legend(handles, names, loc="outside lower center", ncols=columns, frameon=False)


def as_png(figure: Figure) -> bytes:
    """Return a figure as the content of a PNG file."""
    return _render(figure, format="png", dpi=110)


def as_data_url(figure: Figure) -> str:
    """Return a figure as an SVG data URL. Text stays text, so the browser can draw any script."""
    reproducible = rc_context({"svg.fonttype": "none", "svg.hashsalt": "calibayes"})
    with reproducible, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        svg = _render(figure, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def _render(figure: Figure, **options: Any) -> bytes:
    """Return a figure's image in the reports' style: a light grid, and no top or right border."""
    for axis in figure.axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(alpha=0.25)
        axis.set_axisbelow(True)
    figure.savefig(content := io.BytesIO(), **options)
    return content.getvalue()
