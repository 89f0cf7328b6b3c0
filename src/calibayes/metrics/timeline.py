"""Calibration over time: the predicted and the observed rate in consecutive periods."""

from datetime import datetime
from typing import Self

import numpy as np
from pydantic import BaseModel

from calibayes.data.dependence import sampling_of_part
from calibayes.metrics.bins import Forecasts
from calibayes.metrics.bootstrap import Interval, rate_interval

_MAX_PERIODS, _MIN_ROWS = 20, 100


class Period(BaseModel, defer_build=True):
    """The calibration of the rows of one period. The field names are public as JSON keys."""

    #: The first and the last time in the period, or row numbers if only the order is known.
    start: datetime | int | float
    end: datetime | int | float
    rows: int
    predicted: float  # the mean probability of the positive class, or else the mean confidence
    observed: Interval  # the rate of the positive class, or else the accuracy

    @classmethod
    def all_of(cls, rows: Forecasts) -> list[Self]:
        """Cut the rows into periods of about equally many rows. Rows without times have none."""
        if (times := rows.sampling.times) is None:
            return []
        count = int(np.clip(max(len(times), rows.sampling.size) // _MIN_ROWS, 2, _MAX_PERIODS))
        starts = np.unique(np.sort(times)[np.arange(count) * len(times) // count])
        numbers, periods = np.searchsorted(starts, times, side="right") - 1, []
        residuals = rows.correct - rows.confidence
        for own in (np.flatnonzero(numbers == each) for each in range(len(starts))):
            sampling = sampling_of_part(rows.sampling, own, residuals)
            periods.append(
                cls(
                    start=times[own].min().item(),
                    end=times[own].max().item(),
                    rows=sampling.rows,
                    predicted=sampling.mean(rows.confidence[own]),
                    observed=rate_interval(rows.correct[own], sampling),
                )
            )
        return periods if len(periods) > 1 else []
