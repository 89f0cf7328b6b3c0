"""All that a report says about the event, where there are two classes."""

from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy.special import expit

from calibayes.data.arrays import Floats, Indices
from calibayes.metrics.bootstrap import Interval, share_bounds, share_interval
from calibayes.metrics.discrimination import auc_and_precision
from calibayes.metrics.events import Events

RARE = 0.1  # a rate this near to 0 or 1 is drawn on axes of log-odds

_CELLS, _POINTS = 1024, 101
_FEW_SCORES = 12
_FURTHEST = 14  # in log-odds
_EVEN_EDGES = np.linspace(0, 1, 41)
_LOG_ODDS_EDGES = expit(np.linspace(-_FURTHEST, _FURTHEST, 85))


class Risk(BaseModel):
    """Its fields are public, as the key `risk`. A figure that the rows cannot give is None."""

    event: bool | int | float | str
    observed: int
    expected: float
    rate: Interval
    ratio: Interval | None
    slope: Interval | None
    auc: Interval | None
    average_precision: Interval | None

    @classmethod
    def of(cls, events: Events, name: object) -> Self:
        auc, precision = auc_and_precision(events)
        return cls(
            event=name if isinstance(name, int | float) else str(name),
            observed=int(events.happened.sum()),
            expected=float(events.probs.sum()),
            rate=share_interval(float(events.happened.mean()), len(events.happened)),
            ratio=events.ratio(),
            slope=events.slope.interval,
            auc=auc,
            average_precision=precision,
        )


class RiskCurve(BaseModel):
    """The event's rate against its predicted probability, and a histogram of the probabilities."""

    predicted: list[float]
    observed: list[float]
    low: list[float]  # with `high`, each point's 95% interval
    high: list[float]
    has_few_scores: bool  # then each point is one score, and nothing is known between them
    is_rare: bool
    edges: list[float]
    events: list[float]  # the rows between two edges in which it happened
    others: list[float]

    @classmethod
    def of(cls, events: Events) -> Self:
        """Both axes are smoothed by one kernel, so calibrated scores have no bias from the line."""
        log_odds = events.log_odds.clip(-_FURTHEST, _FURTHEST)
        span = max(float(np.ptp(log_odds)), 1e-9)
        cell = ((log_odds - log_odds.min()) / span * (_CELLS - 1)).round().astype(int)
        columns = np.ones(len(cell)), events.probs, events.happened
        sums = np.stack([np.bincount(cell, each, _CELLS) for each in columns])
        if has_few_scores := int(np.count_nonzero(sums[0])) <= _FEW_SCORES:
            kernel = np.eye(_CELLS)[sums[0] > 0]
        else:
            kernel = _kernel(*sums)
            kernel = kernel[_increasing_points(kernel @ sums[1] / (kernel @ sums[0]))]
        weight, predicted, observed = sums @ kernel.T
        rate, trials = (observed / weight).clip(0, 1), weight**2 / (kernel**2 @ sums[0])
        low, high = share_bounds(rate * trials, trials)

        is_rare = not RARE <= events.happened.mean() <= 1 - RARE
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
    """(points, cells) weights over cells of log-odds. They widen where events are few.

    A weight is (1 - (distance / width)^2)^2. With m rows of the rarer class, the width is at least
    the scores' spread times m^-1/5, the usual rate, and holds the share m^-2/5 of the evidence.
    """
    cells, used = np.arange(_CELLS), np.flatnonzero(rows)
    # Rows that are all but certain count a little, so that there is always some evidence.
    evidence = sum(np.minimum(each, rows - each) for each in (expected, observed)) / 2 + rows / 1e4
    rarer = max(min(observed.sum(), (rows - observed).sum()), 10)
    low, high = np.quantile(cells, [0.16, 0.84], weights=rows, method="inverted_cdf")
    least_width = max((high - low) * rarer**-0.2, 1)

    distances = np.abs(cells - np.linspace(used[0], used[-1], _POINTS)[:, None])
    share = min(0.5, rarer**-0.4)  # of the evidence, within reach
    weights = np.broadcast_to(evidence, distances.shape)
    reach = np.quantile(distances, share, axis=1, weights=weights, method="inverted_cdf")
    scaled = distances / np.hypot(reach, least_width)[:, None]
    return np.asarray(np.maximum(1 - scaled**2, 0) ** 2)


def _increasing_points(values: Floats) -> Indices:
    """From the lowest value on, those that exceed all before them. A curve must not turn back."""
    rest = values[(start := int(values.argmin())) :]
    return np.flatnonzero(rest >= np.maximum.accumulate(rest)) + start
