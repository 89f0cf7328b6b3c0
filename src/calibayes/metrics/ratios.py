"""The ratio of observed to expected events in a segment, as the report plots it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import BaseModel

from calibayes.data.rows import Rows
from calibayes.data.tasks import MULTI_LABEL
from calibayes.metrics.bootstrap import Interval
from calibayes.metrics.diagnosis import Fault
from calibayes.metrics.events import Events
from calibayes.metrics.quantile_hits import forecast_events
from calibayes.metrics.rows import AnyPredictions, Scored
from calibayes.metrics.search.outcomes import events_of_columns


class Ratios(BaseModel, defer_build=True):
    """Observed over expected events in some rows, before calibration and after any."""

    #: The class or label that is counted. Without one, the events are the positives of two classes,
    #: the wrong predictions among more classes, all positive labels of multi-label rows, or the
    #: outcomes that a forecast's interval misses.
    name: str | None = None
    values: list[Interval | None]

    @classmethod
    def of(cls, sides: Sequence[AnyPredictions], event: int, faults: Sequence[Fault]) -> Self:
        """Count the class or label that the main fault names, or else the usual events."""
        if not faults or faults[0].kind not in ("class", "label"):
            return cls(values=[_usual_events(each, event).ratio() for each in sides])
        column = np.flatnonzero(sides[0].classes.astype(str) == faults[0].name)[:1]
        values = [next(events_of_columns(each, column)).ratio() for each in sides]
        return cls(name=faults[0].name, values=values)


def _usual_events(data: AnyPredictions, event: int) -> Events:
    if isinstance(data, Rows) and data.task.is_forecast:
        return forecast_events(data)[0]
    events = Events.of(scored := Scored.of(data, event))
    if not (isinstance(data, Rows) and data.task == MULTI_LABEL):
        return events if scored.is_binary else events.opposite()
    if data.sampling.groups is None and data.sampling.total <= len(data):
        # The labels of one row may be correlated.
        return replace(events, sampling=events.sampling.grouped(scored.row_numbers))
    return events
