"""Calibration curves and related plots. Each function draws on given matplotlib axes."""

import textwrap
from collections.abc import Sequence
from datetime import date

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import FixedLocator, NullLocator, PercentFormatter
from scipy.special import expit, logit

from calibayes.metrics.automation import Point
from calibayes.metrics.bootstrap import Interval
from calibayes.metrics.decisions import NetBenefit
from calibayes.metrics.groups import Groups, Thresholds
from calibayes.metrics.risk import RiskCurve
from calibayes.metrics.timeline import Period

BEFORE, AFTER = "#c2571a", "#1f6fb2"  # These colours are also distinct for colour-blind readers.
_GUIDE = "0.45"
_MAX_STEP = 0.04  # A longer step between two points of the error curve is due to tied confidences.
_MAX_NAME_LENGTH = 24
_LINE_LENGTH = 44
_MAX_RATIO = 100  # The axis of observed over expected events spans at most this factor from 1.
_MIN_PROBABILITY = 1e-5  # Log-odds axes get no closer than this to 0 and to 1.
_LOW_TICKS = np.array([1e-5, 1e-4, 1e-3, 1e-2, 0.1])
_FINER_TICKS = np.concatenate([_LOW_TICKS, 3 * _LOW_TICKS])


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


def draw_histogram(axis: Axes, bins: Groups, count: int, colour: str = AFTER) -> None:
    """Draw the share of rows in each of `count` probability bins of equal width."""
    numbers = np.clip(np.ceil(np.array(bins.confidence) * count - 1e-5) - 1, 0, count - 1)
    # With two classes, rows on a bin edge can belong to the upper bin, so two bins can map to one
    # bar. Their shares are added, so that neither hides the other.
    numbers, index = np.unique(numbers, return_inverse=True)
    heights = np.bincount(index, bins.share)
    axis.bar((numbers + 0.5) / count, heights, width=0.9 / count, color=colour)
    axis.set(xlim=(0, 1), ylabel="Rows")
    _label_predictions(axis, bins)


def draw_thresholds(axis: Axes, curve: Thresholds, colour: str = AFTER, name: str = "") -> None:
    """Draw the accuracy and the share of the rows that reach each confidence threshold."""
    lines = ("accuracy", curve.accuracy, "-"), ("rows kept", curve.coverage, ":")
    for what, values, style in lines:
        label = f"{name}: {what}" if name else what.capitalize()
        axis.plot(curve.threshold, values, style, color=colour, label=label, clip_on=False)
    axis.set(xlim=(0, 1), ylim=(0, 1), xlabel="Confidence threshold")
    axis.legend(loc="lower left", frameon=False)
    _in_percent(axis)


def draw_errors(axis: Axes, curve: Sequence[Point], colour: str = AFTER, name: str = "") -> None:
    """Draw the error rate against the share answered. The line is dotted across tied answers."""
    x, (y, low, high) = (
        np.array([x.answered for x in curve]),
        np.transpose([x.error for x in curve]),
    )
    is_jump = np.diff(x) > _MAX_STEP
    axis.plot(x, y, ":", color=colour, linewidth=1.2)
    for run in np.split(np.arange(len(x)), np.flatnonzero(is_jump) + 1):
        axis.plot(x[run], y[run], color=colour, linewidth=1.8)
        axis.fill_between(x[run], low[run], high[run], color=colour, alpha=0.18, linewidth=0)
    ends = np.append(x[0] > _MAX_STEP, is_jump) | np.append(is_jump, len(x) == 1)
    axis.vlines(x[ends], low[ends], high[ends], color=colour, linewidth=1, alpha=0.6)
    axis.plot(x[ends], y[ends], "o", color=colour, markersize=5, clip_on=False)
    # The interval of the first few answers may leave the axis, as it would flatten the rest.
    top = min(1, 1.1 * max(y.max(), high[x >= 0.1].max(), 0.01))
    top = top if axis.get_autoscaley_on() else max(top, axis.get_ylim()[1])
    axis.set(xlim=(0, 1), ylim=(0, top), xlabel="Share answered", ylabel="Wrong answers")
    axis.xaxis.set_major_formatter(PercentFormatter(1))
    axis.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    if name:
        axis.plot([], [], color=colour, linewidth=1.8, label=name)
        axis.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)


def draw_error_rates(axis: Axes, rates: Sequence[float]) -> None:
    """Draw a labelled horizontal line at each error rate that lies within the axis."""
    for rate in (each for each in rates if each < axis.get_ylim()[1]):
        axis.axhline(rate, color=_GUIDE, linestyle="--", linewidth=0.8)
        axis.text(1.01, rate, f"{rate:.0%}", color=_GUIDE, fontsize=8, va="center")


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


def draw_ratios(
    axis: Axes, names: Sequence[str], sides: Sequence[tuple[str, Sequence[Interval | None], str]]
) -> None:
    """Draw (name, ratios, colour) with 95% intervals on a log scale, on one line for each name.

    A ratio beyond the axis, such as 0, is drawn as a triangle at its end.
    """
    ratios = np.array([[x or [np.nan] * 3 for x in own] for _, own, _ in sides], float)
    values, ends = (x[x > 0] for x in (ratios[..., 0], ratios[..., 1:]))
    # A wide interval may leave the axis, so that it does not squeeze the other ones.
    left = max(ends.min(initial=0.8), values.min(initial=1) / 2, 1 / _MAX_RATIO) / 1.1
    right = min(ends.max(initial=1.25), values.max(initial=1) * 2, _MAX_RATIO) * 1.1
    axis.axvline(1, color=_GUIDE, linestyle="--", linewidth=1)
    for at, ((name, _, colour), own) in enumerate(zip(sides, ratios, strict=True)):
        places = np.arange(len(names)) + 0.32 * (at - (len(sides) - 1) / 2)
        value, low, high = own.clip(left, right).T
        axis.hlines(places, low, high, color=colour, linewidth=1.5)
        markers = np.select([value == left, value == right], ["<", ">"], "o")
        for marker in "o<>":
            points = value[markers == marker], places[markers == marker]
            label = name if marker == "o" else None
            axis.plot(*points, marker, color=colour, markersize=5, label=label, clip_on=False)
    axis.set(xscale="log", xlim=(left, right), ylim=(len(names) - 0.5, -0.5))
    axis.set_yticks(range(len(names)), names, fontsize=9, parse_math=False, usetex=False)
    ticks = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100]
    if right / left < 100:
        ticks = [0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50]
    if right / left < 12:
        ticks = [0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10]
    if right / left < 3:
        ticks = [0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 1.75, 2]
    axis.xaxis.set_major_locator(FixedLocator(ticks))
    axis.xaxis.set_minor_locator(NullLocator())
    axis.xaxis.set_major_formatter(lambda ratio, _: f"{ratio:g}")
    if len(sides) > 1:
        axis.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


def draw_periods(
    axis: Axes, sides: Sequence[tuple[str, list[Period], str]], predicted: str, observed: str
) -> None:
    """Draw each (name, periods, colour)'s predictions, and the last one's observed rates."""
    periods = sides[-1][1]
    starts, ends = np.array([[each.start, each.end] for each in periods]).T
    is_row = isinstance(periods[0].start, int)
    middles = starts + (ends - starts) / 2
    value, low, high = np.transpose([each.observed for each in periods])
    # The band reaches the start of the first period and the end of the last.
    times = [starts[0], *middles, ends[-1]]
    low, high = np.pad([low, high], [(0, 0), (1, 1)], "edge")
    axis.fill_between(times, low, high, color=_GUIDE, alpha=0.2, linewidth=0)
    axis.plot(middles, value, "ko-", markersize=3, linewidth=1, label=observed)
    for name, own, colour in sides:
        label = f"{predicted} {name.lower()}".strip()
        axis.plot(middles, [each.predicted for each in own], color=colour, label=label)
    if isinstance(periods[0].start, date):
        dates = ConciseDateFormatter(axis.xaxis.get_major_locator())  # type: ignore[no-untyped-call]
        axis.xaxis.set_major_formatter(dates)
    else:
        axis.xaxis.set_major_formatter(
            lambda time, _: f"{time:,.12g}" if is_row else f"{time:.12g}"
        )
        axis.set_xlabel("Row" if is_row else "Time")
        axis.locator_params(axis="x", nbins=7)
    axis.margins(x=0)
    axis.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axis.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)


def draw_pit(axis: Axes, levels: Sequence[float], shares: Sequence[Interval], colour: str) -> None:
    """Draw the density of the outcomes between forecasts' quantiles, with 95% intervals."""
    edges = np.array([0, *levels, 1])
    value, low, high = np.transpose(shares) / np.diff(edges)
    axis.stairs(value, edges, fill=True, color=colour, alpha=0.45)
    axis.vlines((edges[1:] + edges[:-1]) / 2, low, high, color=colour, linewidth=1)
    axis.axhline(1, color=_GUIDE, linestyle="--", linewidth=1)
    axis.set(xlabel="Level of the outcome in its forecast", ylabel="Observed / expected outcomes")
    axis.set(xlim=(-0.01, 1.01), ylim=(0, max(2, 1.15 * value.max())))
    axis.xaxis.set_major_formatter(lambda level, _: f"{level:.0%}")


def _label_predictions(axis: Axes, bins: Groups) -> None:
    name = bins.event
    label = "Confidence" if name is None else f"Probability of the class {short_name(name)!r}"
    axis.set_xlabel(label, parse_math=False, usetex=False)
    _in_percent(axis)


def _in_percent(axis: Axes) -> None:
    axis.xaxis.set_major_formatter(PercentFormatter(1))
    axis.yaxis.set_major_formatter(PercentFormatter(1))


def short_name(name: str, length: int = _MAX_NAME_LENGTH) -> str:
    """Return a class name that fits in a figure: printable, and shortened in the middle if long."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= length else f"{name[: length // 2]}…{name[1 - length // 2 :]}"


def wrapped(name: str) -> str:
    """Return a segment's name on a few short lines, shortened in the middle if it is long."""
    return textwrap.fill(short_name(name, 2 * _LINE_LENGTH - 6), _LINE_LENGTH)


def limits_of(curves: Sequence[RiskCurve]) -> tuple[float, float]:
    """Return one axis range that fits all the curves. Linear axes always span 0 to 1."""
    if not curves[0].is_rare:
        return 0, 1
    points = np.concatenate([[*each.predicted, *each.observed] for each in curves])
    # The axes stop near a rate of one event in all rows, because lower rates cannot be measured.
    nearest = max(_MIN_PROBABILITY, 1 / (sum(curves[0].events) + sum(curves[0].others) + 10))
    log_odds = logit(points.clip(nearest, 1 - nearest))
    return float(expit(log_odds.min() - 0.7)), float(expit(log_odds.max() + 0.7))


def draw_risk_curve(axis: Axes, curve: RiskCurve, limits: tuple[float, float], colour: str) -> None:
    """Draw a calibration curve with its 95% band. Values outside `limits` are clipped to them."""
    x, y, low, high = np.clip([curve.predicted, curve.observed, curve.low, curve.high], *limits)
    axis.plot(limits, limits, color=_GUIDE, linestyle="--", linewidth=1)
    if curve.has_few_scores:
        axis.errorbar(x, y, [y - low, high - y], fmt="o", color=colour, clip_on=False)
    else:
        axis.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
        axis.plot(x, y, color=colour, linewidth=1.8, clip_on=False)
    if curve.is_rare:
        axis.set(xscale="logit", yscale="logit")
    for each in (axis.xaxis, axis.yaxis):
        _set_ticks(each, limits, curve.is_rare)
    axis.set(xlim=limits, ylim=limits, xlabel="Predicted probability", ylabel="Observed rate")


def draw_benefit(axis: Axes, curves: Sequence[tuple[str, NetBenefit, str]]) -> None:
    """Draw (name, net benefit, colour) curves, and the baselines of always and never acting."""
    first = curves[0][1]
    thresholds, top = np.array(first.threshold), 100 * max(first.rate, 1e-4)
    on_all = first.rate - (1 - first.rate) * thresholds / (1 - thresholds)
    axis.plot(thresholds, 100 * on_all, "--", color=_GUIDE, linewidth=1, label="Act on every row")
    axis.axhline(0, color=_GUIDE, linewidth=1, label="Never act")
    for name, curve, colour in curves:
        axis.plot(thresholds, 100 * np.array(curve.benefit), color=colour, label=name or "Model")
    limits = thresholds[0], thresholds[-1]
    axis.set_xscale("logit" if first.is_rare else "linear")
    _set_ticks(axis.xaxis, limits, first.is_rare)
    axis.set(xlim=limits, ylim=(-0.3 * top, 1.05 * top), xlabel="Decision threshold")
    axis.set_ylabel("Net benefit (positives per 100 rows)")
    axis.legend(loc="upper right", frameon=False)


def draw_scores(axis: Axes, curve: RiskCurve, limits: tuple[float, float], colour: str) -> None:
    """Draw mirrored histograms of the scores: positive rows upwards, negative rows downwards."""
    every = np.array(curve.edges)
    edges = np.array([limits[0], *every[(every > limits[0]) & (every < limits[1])], limits[1]])
    centres = ((every[:-1] + every[1:]) / 2).clip(*limits)
    for counts, sign, fill in ((curve.events, 1, colour), (curve.others, -1, "0.6")):
        heights = np.histogram(centres, edges, weights=counts)[0]
        axis.stairs(sign * heights / max(heights.max(), 1), edges, fill=True, color=fill)
    axis.set(ylim=(-1.05, 1.05), xlabel="Predicted probability")
    axis.set_yticks([0.5, -0.5], ["Positive", "Negative"])


def _set_ticks(axis: Axis, limits: tuple[float, float], is_log_odds: bool) -> None:
    """Label an axis in percent, with only as many ticks as have room for their labels."""
    ticks = [0, 0.2, 0.4, 0.6, 0.8, 1]
    if is_log_odds:
        span = float(np.ptp(logit(limits)))
        lower = _FINER_TICKS if span < 5 else _LOW_TICKS if span < 14 else _LOW_TICKS[1::2]
        ticks = sorted([*lower, 0.5, *(1 - lower)])
    axis.set_major_locator(FixedLocator(ticks))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda share, _: f"{100 * share:.6g}%")
