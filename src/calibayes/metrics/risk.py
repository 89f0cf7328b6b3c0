"""Metrics and the smoothed calibration curve of the positive class in a two-class problem."""

from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy.special import expit

from calibayes.data.arrays import Floats, Indices
from calibayes.metrics.bootstrap import Interval, rate_interval, share_bounds
from calibayes.metrics.discrimination import auc_and_precision
from calibayes.metrics.events import Events

RARE = 0.1  # An event rate this close to 0 or 1 is plotted on log-odds axes.

_CELLS, _POINTS = 1024, 101
_MAX_POINT_SCORES = 12  # Up to this many distinct scores are plotted as points, without smoothing.
_MAX_LOG_ODDS = 14
_EVEN_EDGES = np.linspace(0, 1, 41)
_LOG_ODDS_EDGES = expit(np.linspace(-_MAX_LOG_ODDS, _MAX_LOG_ODDS, 85))


class Risk(BaseModel, defer_build=True):
    """Calibration and discrimination metrics of the positive class, which is called the event.

    The fields are the public JSON object `risk`. A metric that the rows do not determine is None.
    """

    event: bool | int | float | str
    observed: int | float  # the number of events, which is whole unless the weights are not
    expected: float | None
    rate: Interval
    ratio: Interval | None
    slope: Interval | None
    auc: Interval | None
    average_precision: Interval | None

    @classmethod
    def of(cls, events: Events, name: object) -> Self:
        """Compute the calibration and ranking metrics of the positive class, called `name`."""
        auc, precision = auc_and_precision(events)
        return cls(
            event=name if isinstance(name, int | float) else str(name),
            observed=int(events.observed) if events.observed.is_integer() else events.observed,
            expected=float(events.sampling.weights @ events.probs),
            rate=rate_interval(events.happened, events.sampling),
            ratio=events.ratio(),
            slope=events.slope[0],
            auc=auc,
            average_precision=precision,
        )

    def without_calibration(self) -> Self:
        """Return only the metrics that apply to ratings, which claim no probability."""
        return self.model_copy(update=dict.fromkeys(("expected", "ratio", "slope")))


class RiskCurve(BaseModel, defer_build=True):
    """The observed rate of an event against its predicted probability, with a histogram."""

    predicted: list[float]
    observed: list[float]
    low: list[float]  # `low` and `high` bound the 95% interval of each observed rate
    high: list[float]
    has_few_scores: bool  # if true, each point is one distinct score, and no line joins the points
    is_rare: bool
    edges: list[float]  # the edges of the histogram's bins
    events: list[float]  # the number of rows with the event in each bin of the histogram
    others: list[float]  # the number of rows without the event in each bin

    @classmethod
    def of(cls, events: Events) -> Self:
        """Estimate the calibration curve by kernel smoothing over the log-odds.

        The predicted and the observed rates are smoothed with the same kernel, so the curve of
        calibrated scores has no bias away from the diagonal.
        """
        log_odds = events.log_odds.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
        span = max(float(np.ptp(log_odds)), 1e-9)
        cell = ((log_odds - log_odds.min()) / span * (_CELLS - 1)).round().astype(int)
        columns, sampling = (1, events.probs, events.happened), events.sampling
        sums = np.stack([np.bincount(cell, sampling.weights * each, _CELLS) for each in columns])
        if has_few_scores := int(np.count_nonzero(sums[0])) <= _MAX_POINT_SCORES:
            kernel = np.eye(_CELLS)[sums[0] > 0]
        else:
            kernel = _kernel(*sums / sampling.design_effect(events.happened - events.probs))
            kernel = kernel[_increasing_points(kernel @ sums[1] / (kernel @ sums[0]))]
        weight, predicted, observed = sums @ kernel.T
        rate, trials = (observed / weight).clip(0, 1), weight**2 / (kernel**2 @ sums[0])
        if not sampling.is_independent:
            residuals = events.happened - (rate @ kernel / kernel.sum(axis=0).clip(1e-12))[cell]
            trials /= sampling.effects_in_cells(residuals + 1e-9, cell, kernel) * sampling.widening
        low, high = share_bounds(rate * trials, trials)

        is_rare = not RARE <= sampling.mean(events.happened) <= 1 - RARE
        edges = _LOG_ODDS_EDGES if is_rare else _EVEN_EDGES
        bars = events.counts(edges[1:-1])
        return cls(
            predicted=(predicted / weight).tolist(),
            observed=rate.tolist(),
            low=low.tolist(),
            high=high.tolist(),
            has_few_scores=has_few_scores,
            is_rare=is_rare,
            edges=edges.tolist(),
            events=bars.observed.tolist(),
            others=(bars.rows - bars.observed).tolist(),
        )


def _kernel(rows: Floats, expected: Floats, observed: Floats) -> Floats:
    """Return (points, cells) smoothing weights over log-odds cells, wider where events are few.

    A weight is (1 - (distance / width)^2)^2. With m rows of the rarer class, the width is at least
    m^(-1/5) times the spread of the scores, which is the usual rate for kernel smoothing. The
    kernel also covers at least the share m^(-2/5) of the rarer outcomes.
    """
    cells, used = np.arange(_CELLS), np.flatnonzero(rows)
    # Every row adds a small weight, so that the total is positive even if all rows are certain.
    evidence = sum(np.minimum(each, rows - each) for each in (expected, observed)) / 2 + rows / 1e4
    rarer = max(min(observed.sum(), (rows - observed).sum()), 10)
    low, high = np.quantile(cells, [0.16, 0.84], weights=rows, method="inverted_cdf")
    min_width = max((high - low) * rarer**-0.2, 1)

    distances = np.abs(cells - np.linspace(used[0], used[-1], _POINTS)[:, None])
    share = min(0.5, rarer**-0.4)  # the share of the total weight that each kernel must cover
    weights = np.broadcast_to(evidence, distances.shape)
    reach = np.quantile(distances, share, axis=1, weights=weights, method="inverted_cdf")
    scaled = distances / np.hypot(reach, min_width)[:, None]
    return np.asarray(np.maximum(1 - scaled**2, 0) ** 2)


def _increasing_points(values: Floats) -> Indices:
    """Return the indices of the running maxima after the minimum, so a curve never turns back."""
    rest = values[(start := int(values.argmin())) :]
    return np.flatnonzero(rest >= np.maximum.accumulate(rest)) + start
