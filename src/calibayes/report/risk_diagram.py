"""The picture of a risk model: the event's rate against its probability, over a histogram."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator
from scipy.special import expit, logit

from calibayes.metrics.decisions import NetBenefit
from calibayes.metrics.risk import RiskCurve

_FURTHEST = 1e-5  # from 0 and 1, on axes of log-odds
_LOW_TICKS = np.array([1e-5, 1e-4, 1e-3, 1e-2, 0.1])
_FINER_TICKS = np.concatenate([_LOW_TICKS, 3 * _LOW_TICKS])
_EVEN_TICKS = [0, 0.2, 0.4, 0.6, 0.8, 1]


def limits_of(curves: Sequence[RiskCurve]) -> tuple[float, float]:
    """One range for both axes of all the curves. Only axes of log-odds stop short of 0 and 1."""
    if not curves[0].is_rare:
        return 0, 1
    points = np.concatenate([[*each.predicted, *each.observed] for each in curves])
    # Far below one event in all the rows, a rate cannot be told from 0.
    nearest = max(_FURTHEST, 1 / (sum(curves[0].events) + sum(curves[0].others) + 10))
    log_odds = logit(points.clip(nearest, 1 - nearest))
    return float(expit(log_odds.min() - 0.7)), float(expit(log_odds.max() + 0.7))


def draw_curve(axis: Axes, curve: RiskCurve, limits: tuple[float, float], colour: str) -> None:
    """What lies beyond the limits is drawn on them."""
    x, y, low, high = np.clip([curve.predicted, curve.observed, curve.low, curve.high], *limits)
    axis.plot(limits, limits, color="0.45", linestyle="--", linewidth=1)
    if curve.has_few_scores:
        axis.errorbar(x, y, [y - low, high - y], fmt="o", color=colour, clip_on=False)
    else:
        axis.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
        axis.plot(x, y, color=colour, linewidth=1.8, clip_on=False)
    if curve.is_rare:
        axis.set(xscale="logit", yscale="logit")
    for each in (axis.xaxis, axis.yaxis):
        each.set_major_locator(FixedLocator(_ticks(limits) if curve.is_rare else _EVEN_TICKS))
        each.set_minor_locator(NullLocator())
        each.set_major_formatter(lambda share, _: f"{100 * share:.6g}%")
    axis.set(xlim=limits, ylim=limits, xlabel="Predicted probability", ylabel="Observed rate")


def risk_figure(curve: RiskCurve, limits: tuple[float, float], colour: str) -> Figure:
    figure = Figure(figsize=(4.4, 5.2), layout="constrained")
    diagram, histogram = figure.subplots(2, sharex=True, height_ratios=(3.4, 1))
    draw_curve(diagram, curve, limits, colour)
    _draw_histogram(histogram, curve, limits, colour)
    histogram.set_xlabel(diagram.get_xlabel())
    diagram.set_xlabel("")
    return figure


def draw_benefit(axis: Axes, curves: Sequence[tuple[str, NetBenefit, str]]) -> None:
    """Each curve has a name and a colour. Beside them: acting on every row, and on none."""
    first = curves[0][1]
    thresholds, top = np.array(first.threshold), 100 * max(first.rate, 1e-4)
    on_all = first.rate - (1 - first.rate) * thresholds / (1 - thresholds)
    axis.plot(
        thresholds, 100 * on_all, color="0.45", linestyle="--", linewidth=1, label="Act on all"
    )
    axis.axhline(0, color="0.45", linewidth=1, label="Act on none")
    for name, curve, colour in curves:
        axis.plot(
            thresholds, 100 * np.array(curve.benefit), color=colour, label=name or "The scores"
        )
    limits = thresholds[0], thresholds[-1]
    axis.set_xscale("logit" if first.is_rare else "linear")
    axis.xaxis.set_major_locator(FixedLocator(_ticks(limits) if first.is_rare else _EVEN_TICKS))
    axis.xaxis.set_minor_locator(NullLocator())
    axis.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.6g}%")
    axis.set(xlim=limits, ylim=(-0.3 * top, 1.05 * top), xlabel="Least probability to act")
    axis.set_ylabel("Net benefit, in events per 100 rows")
    axis.legend(loc="upper right", frameon=False)


def _draw_histogram(axis: Axes, curve: RiskCurve, limits: tuple[float, float], colour: str) -> None:
    """Events go up and the others down, each scaled to its tallest bar, so that both show."""
    every = np.array(curve.edges)
    edges = np.array([limits[0], *every[(every > limits[0]) & (every < limits[1])], limits[1]])
    centres = ((every[:-1] + every[1:]) / 2).clip(*limits)
    for counts, sign, fill in ((curve.events, 1, colour), (curve.others, -1, "0.6")):
        heights = np.histogram(centres, edges, weights=counts)[0]
        axis.stairs(sign * heights / max(heights.max(), 1), edges, fill=True, color=fill)
    axis.set_ylim(-1.05, 1.05)
    axis.set_yticks([0.5, -0.5], ["Events", "Others"])


def _ticks(limits: tuple[float, float]) -> list[float]:
    """As many as have room for their labels."""
    span = float(np.ptp(logit(limits)))
    lower = _FINER_TICKS if span < 5 else _LOW_TICKS if span < 14 else _LOW_TICKS[1::2]
    return sorted([*lower, 0.5, *(1 - lower)])
