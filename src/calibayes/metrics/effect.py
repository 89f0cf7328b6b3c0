"""All that a report says about some predictions, in a form that JSON can hold."""

from collections.abc import Sequence
from typing import Self, get_args

import numpy as np
from pydantic import BaseModel

from calibayes.data.arrays import PROBABILITY_FLOOR
from calibayes.data.rows import Rows
from calibayes.metrics.bootstrap import Interval, Options, resample
from calibayes.metrics.calibration import floor_of
from calibayes.metrics.decisions import DecisionFigures, NetBenefit
from calibayes.metrics.diagnosis import ERROR_RATE, SEGMENTS_ERROR_RATE, Diagnosis, Status
from calibayes.metrics.events import Events
from calibayes.metrics.groups import BINS, Groups, Thresholds
from calibayes.metrics.risk import Risk, RiskCurve
from calibayes.metrics.rows import AnyPredictions, Scored, subset
from calibayes.metrics.segments import SegmentColumns, rows_by_segment

_FOR_A_SEGMENT = {"resamples": 500, "most_groups": 1000}  # of which there may be thousands


class Assessment(BaseModel):
    """The figures and the diagnosis of one set of predictions."""

    metrics: dict[str, Interval]  # accuracy, ece and, where they can be known, nll and brier
    confidence: float  # the mean
    ece_floor: float
    ruled_out: int  # rows whose true class has no probability
    diagnosis: Diagnosis
    risk: Risk | None  # for two classes


class Diagrams(BaseModel):
    """What the pictures of one set of predictions show."""

    bins: Groups
    thresholds: Thresholds
    worst_classes: Groups
    risk: RiskCurve | None  # for two classes
    benefit: NetBenefit | None = None  # likewise

    @classmethod
    def of(cls, data: AnyPredictions, rows: Scored, bins: int, event: int) -> Self:
        events = _events(data, event)
        return cls(
            bins=Groups.by_confidence(rows.calibration, bins),
            thresholds=Thresholds.of(rows.forecasts),
            worst_classes=Groups.worst_classes(rows),
            risk=RiskCurve.of(events) if events else None,
            benefit=NetBenefit.of(events) if events else None,
        )


class Findings(BaseModel):
    """Some rows' scores as they are and, if there is a calibrator, what that makes of them."""

    rows: int
    before: Assessment
    after: Assessment | None
    change: dict[str, Interval]  # after minus before, paired by row
    changed: float  # the share of rows with another top class

    @property
    def final(self) -> Assessment:
        return self.after or self.before

    @property
    def status(self) -> Status:
        return self.final.diagnosis.status


class Segment(Findings):
    column: str
    value: str

    @classmethod
    def of(
        cls,
        sides: Sequence[AnyPredictions],
        column: str,
        value: str,
        bins: int,
        event: int,
        error_rate: float,
    ) -> Self:
        options = Options.of(bins=bins, **_FOR_A_SEGMENT)
        found = _findings(sides, list(map(Scored.of, sides)), options, event, error_rate)
        return cls(**dict(found), column=column, value=value)

    def rank(self) -> tuple[int, float]:
        """The worst is lowest. Without a fault, the size of a small segment's gaps is noise."""
        found = self.final.diagnosis
        return (
            (0, -found.size)
            if found.faults
            else (get_args(Status).index(self.status), found.p_value)
        )


class Effect(Findings):
    """The findings on all rows, with their pictures and their segments."""

    classes: int
    bins: int
    diagrams: list[Diagrams]  # before and, with a calibrator, after
    segments: list[Segment]  # the worst first
    fitted_on: float = 0  # the share of the rows that the calibrator had seen
    decisions: DecisionFigures | None = None

    @classmethod
    def of(
        cls,
        before: AnyPredictions,
        after: AnyPredictions | None = None,
        bins: int = BINS,
        by: SegmentColumns | None = None,
        event: int = 1,
    ) -> Self:
        parts, segments = list(rows_by_segment(by or {})), []
        sides: list[AnyPredictions] = [before] if after is None else [before, after]
        options = Options.of(bins=bins)
        for column, value, rows in parts:
            own, error_rate = [subset(x, rows) for x in sides], SEGMENTS_ERROR_RATE / len(parts)
            segments.append(Segment.of(own, column, value, bins, event, error_rate))
        scored = [Scored.of(each, event) for each in sides]
        return cls(
            **dict(_findings(sides, scored, options, event, ERROR_RATE)),
            classes=len(before.classes),
            bins=bins,
            diagrams=[Diagrams.of(*each, bins, event) for each in zip(sides, scored, strict=True)],
            segments=sorted(segments, key=Segment.rank),
        )


def _findings(
    sides: Sequence[AnyPredictions],
    scored: Sequence[Scored],
    options: Options,
    event: int,
    error_rate: float,
) -> Findings:
    measured, assessments = resample(scored, options), []
    for data, rows, figures in zip(sides, scored, measured, strict=True):
        events, losses = _events(data, event), rows.losses.get("nll", np.zeros(0))
        assessment = Assessment(
            metrics=figures.intervals(),
            confidence=float(rows.forecasts.confidence.mean()),
            ece_floor=floor_of(rows.calibration, options.bins),
            ruled_out=int(np.sum(losses >= -np.log(PROBABILITY_FLOOR))),
            diagnosis=Diagnosis.of(data, rows, event, error_rate),
            risk=Risk.of(events, data.classes.tolist()[event]) if events else None,
        )
        assessments.append(assessment)
    has_after = len(sides) > 1
    return Findings(
        rows=len(scored[0]),
        before=assessments[0],
        after=assessments[1] if has_after else None,
        change=measured[1].minus(measured[0]) if has_after else {},
        changed=float(np.mean(scored[0].predicted != scored[-1].predicted)),
    )


def _events(data: AnyPredictions, event: int) -> Events | None:
    if isinstance(data, Rows) and len(data.classes) == 2:
        return Events.of_class(data, event)
    return None
