"""The result of evaluating scores before and after calibration, which converts to JSON."""

# ruff: noqa: RUF012  (pydantic copies a field's default for each instance)

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from calibayes.data.arrays import PROBABILITY_FLOOR
from calibayes.data.confidence import Confidence, Scale
from calibayes.data.rows import Rows
from calibayes.data.tasks import MULTI_LABEL
from calibayes.metrics.automation import Automation
from calibayes.metrics.bootstrap import Interval, Options, mean_losses, resample
from calibayes.metrics.calibration import floor_of
from calibayes.metrics.decisions import DecisionFigures, Flagged, NetBenefit
from calibayes.metrics.diagnosis import ERROR_RATE, Diagnosis
from calibayes.metrics.events import Events
from calibayes.metrics.findings import Assessment, Findings, Segment
from calibayes.metrics.forecasts import forecast_findings
from calibayes.metrics.groups import BINS, Groups, Thresholds
from calibayes.metrics.multilabel import diagnose_labels, label_tests
from calibayes.metrics.quantile_hits import covered
from calibayes.metrics.ratios import Ratios
from calibayes.metrics.risk import Risk, RiskCurve
from calibayes.metrics.rows import AnyPredictions, Scored
from calibayes.metrics.search.selection import Searched
from calibayes.metrics.segment_findings import evaluate_segments
from calibayes.metrics.segments import SegmentColumns, rows_by_segment
from calibayes.metrics.timeline import Period

# Segments and labels get a cheaper bootstrap, because there may be thousands of them.
_CHEAP_BOOTSTRAP = {"resamples": 500, "max_groups": 1000}
_MAX_LABEL_CURVES = 12


class Diagrams(BaseModel, defer_build=True):
    """The data that the report plots for one set of predictions."""

    bins: Groups
    thresholds: Thresholds
    worst_classes: Groups
    risk: RiskCurve | None  # for two classes only
    benefit: NetBenefit | None = None  # for two classes only
    flagged: list[Flagged] = []  # for two classes only

    @classmethod
    def of(cls, rows: Scored, bins: int) -> Self:
        """Compute the data of every diagram that applies to the rows."""
        events = Events.of(rows)
        return cls(
            bins=Groups.by_confidence(rows.calibration, bins),
            thresholds=Thresholds.of(rows.forecasts),
            worst_classes=Groups.worst_classes(rows),
            risk=RiskCurve.of(events) if rows.is_binary else None,
            benefit=NetBenefit.of(events) if rows.is_binary else None,
            flagged=Flagged.all_of(events) if rows.is_binary else [],
        )


class Effect(Findings):
    """The complete evaluation of all rows, with the diagram data and each segment and label."""

    classes: int
    bins: int
    sampling: list[str] = []  # sentences on how weighted or dependent rows are counted
    #: The next two fields have one entry per assessment that states probabilities.
    periods: list[list[Period]] = []  # for rows in time order
    diagrams: list[Diagrams] = []  # not for multi-label rows
    scale: Scale | None = None  # for answers, the scale of the user's confidences
    automation: list[Automation] = []  # for answers, as `measure_automation` gives it
    unsearched: list[str] = []  # the features of ratings, which have no calibration to search
    segments: list[Segment] = []  # the worst first
    ratios: Ratios | None = None  # those of all rows, if there are segments to compare them with
    searched: Searched | None = None  # for rows with features
    labels: list[Segment] = []  # the findings for each label of multi-label rows, the worst first
    unlabelled: list[str] = []  # the labels that are not known in any row
    fitted_on: float = 0  # the share of the rows that the calibrator was fitted on
    is_left_raw: bool = False  # whether a study found no calibrator that beats the raw scores
    decisions: DecisionFigures | None = None
    features: list[str] = []  # the feature columns that the calibrator uses
    #: For a model with features, each segment that it adjusts, and the adjustment in words.
    learned: list[tuple[str, str]] | None = None

    @property
    def has_faults(self) -> bool:
        """Whether all rows or any segment are miscalibrated in the end, or a promise is broken."""
        is_broken = self.decisions is not None and self.decisions.is_broken
        return is_broken or any(each.final.diagnosis.faults for each in [self, *self.segments])

    @classmethod
    def of(
        cls,
        before: Rows,
        after: AnyPredictions | None = None,
        bins: int = BINS,
        by: SegmentColumns | None = None,
        event: int = 1,
    ) -> Self:
        """Evaluate rows `before` calibration and, optionally, the same rows `after` it.

        Each value of each column of `by` is a segment. By default, these columns are the segments
        of the rows. Any features of the rows are searched for further segments. With two classes,
        `event` is the column of the positive class.
        """
        parts = list(rows_by_segment(by or before.segments))
        parts = [part for part in parts if not np.isnan(before.labels[part[2]]).all()]
        sides: list[Any] = [before] if after is None else [before, after]
        cheap = Options.of(bins=bins, **_CHEAP_BOOTSTRAP)
        if before.task.is_forecast:
            evaluate: Callable[[Sequence[Any], float], Findings] = forecast_findings
            whole, details = forecast_findings(sides, ERROR_RATE, is_whole=True), dict[str, Any]()
            series = [covered(each) for each in sides[-1:] if each.states_probabilities]
        elif before.task == MULTI_LABEL:
            labels = _each_label(sides, cheap)
            unlabelled = before.classes[np.isnan(before.labels).all(axis=0)].astype(str).tolist()
            whole = _label_findings(sides, ERROR_RATE, labels)
            details = {"labels": labels, "unlabelled": unlabelled}
            evaluate = partial(_label_findings, whole=whole)
            series = [Scored.of(x).calibration for x in sides if x.sampling.times is not None]
        else:
            scored = [Scored.of(each, event) for each in sides]
            whole = _class_findings(sides, ERROR_RATE, Options(bins=bins), event, scored)
            scored = [x for x, y in zip(scored, sides, strict=True) if y.states_probabilities]
            details = {"diagrams": [Diagrams.of(each, bins) for each in scored]}
            details["scale"] = before.task.scale if isinstance(before.task, Confidence) else None
            details["unsearched"] = [] if scored else list(before.features)
            evaluate = partial(_class_findings, options=cheap, event=event)
            series = [each.calibration for each in scored]
        periods = list(map(Period.all_of, series))
        details |= {"sampling": before.sampling.describe(), "periods": list(filter(None, periods))}
        details |= evaluate_segments(sides, parts, evaluate, event)
        return cls(**dict(whole), **details, classes=len(before.classes), bins=bins)


def _class_findings(
    sides: Sequence[AnyPredictions],
    error_rate: float,
    options: Options,
    event: int = 1,
    scored: Sequence[Scored] = (),
) -> Findings:
    """Compute the metrics and the calibration tests for rows that have one true class each."""
    scored = scored or [Scored.of(each, event) for each in sides]
    measured = resample(scored, options)
    before, *after = (
        _assessment(data, rows, metrics.intervals(), error_rate, options.bins, event)
        for data, rows, metrics in zip(sides, scored, measured, strict=True)
    )
    found = Findings(rows=sides[0].sampling.rows, before=before)
    if after:
        found.after = after[0]
        found.change = measured[1].minus(measured[0]) if before.states_probabilities else {}
        found.changed = sides[0].sampling.mean(scored[0].predicted != scored[1].predicted)
    return found


def _assessment(
    data: AnyPredictions,
    rows: Scored,
    metrics: dict[str, Interval],
    error_rate: float,
    bins: int,
    event: int,
) -> Assessment:
    """Test one set of predictions. Ratings get only the figures that depend on their order."""
    diagnosis = Diagnosis.of(data, rows, error_rate, events := Events.of(rows))
    if not data.states_probabilities:
        ranking = Risk.of(events, 1).without_calibration()
        accuracy = {"accuracy": metrics["accuracy"]}
        return Assessment(metrics=accuracy, diagnosis=diagnosis, answers=ranking)
    return Assessment(
        metrics=metrics,
        diagnosis=diagnosis,
        confidence=data.sampling.mean(rows.forecasts.confidence),
        ece_floor=floor_of(rows.calibration, bins),
        ruled_out=int(np.sum(rows.losses["nll"] >= -np.log(PROBABILITY_FLOOR))),
        risk=Risk.of(events, data.classes.item(event)) if rows.is_binary else None,
        answers=Risk.of(events, 1) if rows.are_answers else None,
    )


def _each_label(sides: Sequence[Rows], options: Options) -> list[Segment]:
    """Evaluate each label of multi-label rows as a two-class problem. The worst comes first."""
    columns, rate = label_tests(sides[0], ERROR_RATE)
    labels = []
    for name, at in columns.items():
        found = _class_findings([each.of_label(at) for each in sides], rate, options)
        labels.append(Segment(**dict(found), value=name))
    labels.sort(key=lambda each: each.final.diagnosis.rank())
    for label in labels[:_MAX_LABEL_CURVES]:
        label.curves = [RiskCurve.of(_events(each, columns[label.value])) for each in sides]
    return labels


def _label_findings(
    sides: Sequence[Any], rate: float, labels: Sequence[Segment] = (), whole: Findings | None = None
) -> Findings:
    """Compute the NLL and the calibration tests of multi-label rows, at the false alarm `rate`.

    For all rows, `labels` are the findings for each label. For a segment, `whole` are the findings
    for all rows, and the labels are only tested, which is much faster than measuring them.
    """
    columns, label_rate = label_tests(sides[0], rate)
    nll, assessments = mean_losses(*sides), []
    for side, (data, loss) in enumerate(zip(sides, nll.values(), strict=False)):
        each_label = {each.value: each.sides[side].diagnosis for each in labels} or {
            name: Diagnosis.of_event(_events(data, at), label_rate) for name, at in columns.items()
        }
        dispersion = whole.sides[side].diagnosis.dispersion if whole else None
        diagnosis = diagnose_labels(data, each_label, rate, dispersion)
        assessments.append(Assessment(metrics={"nll": loss}, diagnosis=diagnosis))
    found = Findings(rows=sides[0].sampling.rows, before=assessments[0])
    if len(sides) > 1:
        found.after, found.change = assessments[1], {"nll": nll["change"]}
        is_changed = (sides[0].probabilities > 0.5) != (sides[1].probabilities > 0.5)
        found.changed = sides[0].sampling.mean(is_changed.any(axis=1))
    return found


def _events(data: Rows, column: int) -> Events:
    sampling = data.sampling.take(~np.isnan(data.labels[:, column]))
    return Events(*data.task.event(data.scores, data.kind, data.labels, column), sampling)
