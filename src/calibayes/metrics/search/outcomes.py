"""The yes/no events that are counted within segments, for each type of prediction problem."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import logit

from calibayes.data.arrays import Indices
from calibayes.data.rows import Rows
from calibayes.data.tasks import MULTI_LABEL
from calibayes.metrics.events import Events
from calibayes.metrics.quantile_hits import forecast_events
from calibayes.metrics.rows import AnyPredictions, Scored

MAX_CLASSES = 100  # At most this many classes or labels are tested one by one.

_BLOCK_SIZE = 2**19


def outcomes_of(data: AnyPredictions, event: int) -> Iterator[tuple[Events, float, bool]]:
    """Yield each event to search, its share of the error rate, and whether it is the main event.

    The main event is the one that a verdict tests. Multi-label rows have none.
    """
    if isinstance(data, Rows) and data.task.is_forecast:
        yield from ((each, 0.5, True) for each in forecast_events(data))
        return
    if data.task == MULTI_LABEL:
        assert isinstance(data, Rows)
        totals, share = data.weights @ (data.probabilities * ~np.isnan(data.labels)), 1.0
    else:
        scored = Scored.of(data, event)
        has_classes = len(data.classes) > 2
        totals, share = scored.counts[2, :-1] * has_classes, 0.5 if has_classes else 1.0
        yield Events.of(scored), share, True
    columns = np.argsort(-totals, kind="stable")[: min(MAX_CLASSES, np.count_nonzero(totals))]
    for each in events_of_columns(data, columns):
        yield each, share / len(columns), False


def events_of_columns(data: AnyPredictions, columns: Indices) -> Iterator[Events]:
    """Yield the events that a row has each given class or label. Unknown labels weigh nothing."""
    if not len(columns):
        return
    probs, size = np.empty((len(columns), len(data))), _BLOCK_SIZE // len(data.classes) + 1
    for rows in (slice(start, start + size) for start in range(0, len(data), size)):
        probs[:, rows] = data.take(rows).probabilities[:, columns].T
    for column, own in zip(columns, probs, strict=True):
        labels, sampling = data.labels == column, data.sampling
        if data.task == MULTI_LABEL:
            labels = data.labels[:, column]
            sampling = replace(sampling, weights=sampling.weights * ~np.isnan(labels))
        yield Events(logit(own.clip(0, 1)), 1.0 * (labels == 1), sampling)
