"""The baseline of a search: a recalibration that all rows share, and one for each known segment."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calibayes.data.arrays import Floats
from calibayes.data.repeats import numbered
from calibayes.data.sampling import Sampling
from calibayes.metrics.events import Events, logistic_fit
from calibayes.metrics.search.candidates import Mask

_MAX_LOG_ODDS = 30
_STEP = 0.04  # Log-odds are rounded to this step, so that the fit has few distinct rows.
_MAX_KNOTS, _MAX_DISTINCT_SCORES = 10, 25
# The weights are scaled to this sum, so that the fit's fixed ridge penalty is always negligible.
_TOTAL_WEIGHT = 1000


class Fit(NamedTuple):
    """The fitted probability of each row, and the weighted sum of their log losses."""

    probs: Floats
    loss: float


class Recalibration:
    """The search's baseline: logistic regressions of an event on a spline of its log-odds."""

    def __init__(self, events: Events) -> None:
        self._events, weights = events, events.sampling.weights
        log_odds = events.log_odds
        finite = log_odds[abs(log_odds) < _MAX_LOG_ODDS]
        log_odds = log_odds.clip(finite.min(initial=0) - 1, finite.max(initial=0) + 1)
        steps, self._cells = np.unique((log_odds / _STEP).round(), return_inverse=True)
        self._levels = _STEP * steps
        # The knots lie where the labels are informative, whether or not the scores are calibrated.
        spread = (events.happened - events.probs) ** 2 + events.probs * (1 - events.probs)
        running = np.bincount(self._cells, weights * spread).cumsum()
        count = int(np.clip(np.sqrt(running[-1] / weights.mean()) / 3, 2, _MAX_KNOTS))
        places = running.searchsorted(running[-1] * np.arange(count) / count)
        is_coarse = len(steps) <= _MAX_DISTINCT_SCORES
        knots = self._levels if is_coarse else self._levels[np.unique(places)]
        self._knots = knots[knots < self._levels[-1]]

    def fit(self, segments: Sequence[Mask]) -> Fit:
        """Fit the spline, with a further intercept and slope within each of the segments."""
        events, groups = self._events, self._cells
        if segments:
            patterns = sum(each.astype(np.int64) << bit for bit, each in enumerate(segments))
            groups = numbered(groups + len(self._levels) * patterns)
        example = np.zeros(groups.max() + 1, np.int64)
        example[groups] = np.arange(len(groups))
        weights, observed = (
            np.bincount(groups, events.sampling.weights * x) for x in (1, events.happened)
        )
        scale, log_odds = _TOTAL_WEIGHT / weights.sum(), self._levels[self._cells[example]]
        inputs = [np.ones(len(example)), *np.maximum(log_odds - self._knots[:, None], 0)]
        inputs += [each[example] * x for each in segments for x in (1, log_odds)]
        rates, sampling = observed / np.maximum(weights, 1e-300), Sampling(scale * weights)
        fitted = logistic_fit(np.array(inputs), rates, sampling, np.zeros(len(example)))
        return Fit(fitted.probs[groups], fitted.loss / scale)
