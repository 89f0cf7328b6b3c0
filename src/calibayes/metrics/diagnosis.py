"""Whether probabilities can be trusted: a few tests that share one error rate.

A fault must be beyond noise, and large enough to matter: on very many rows, everything is beyond
noise. "Calibrated" needs evidence too, of skill and that no large fault can be hiding.
"""

from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from calibayes.data.arrays import Floats
from calibayes.data.rows import TopClass
from calibayes.metrics import discrimination
from calibayes.metrics.bins import EDGE_TOLERANCE
from calibayes.metrics.bootstrap import Interval, Z
from calibayes.metrics.discrimination import Skill
from calibayes.metrics.events import Counts, Events
from calibayes.metrics.rows import AnyPredictions, Scored

Status: TypeAlias = Literal["miscalibrated", "uninformative", "hard to judge", "calibrated"]
FaultKind: TypeAlias = Literal["total", "slope", "class", "band", "tail"]

#: The chances of a false "miscalibrated": for all the rows, and for all their segments together.
ERROR_RATE, SEGMENTS_ERROR_RATE = 0.03, 0.02
NEGLIGIBLE = 0.05  # the share by which the events, or the slope, may be off

_BANDS = np.array([0, 0.001, 0.01, 0.03, *np.arange(1, 10) / 10, 0.97, 0.99, 0.999, 1])
_NEGLIGIBLE_IN_A_PART = 0.15  # for a band or the tails, as a share of their own events
_LEAST_PART = 0.02  # and as a share of all events
_LEAST_GAP = 2.5  # events; one or two surprises may be wrong labels
_GROSS, _LEAST_GROSS_GAP = 2, 10  # times its own events: such a part matters, however small
_WIDEST_RATIO, _WIDEST_SLOPE = 1.5, 3.0  # "calibrated" rules out these factors, either way
_TOO_FAR_TO_TRUST = 0.1  # the share by which a figure is off, if its own interval excludes 1
_SURE_SKILL = 3.7  # standard errors, which chance gives once in 10,000
_LITTLE_SKILL, _NO_SKILL = 0.1, 0.02  # of AUC, from 0.5
_LABELS_FOR_SKILL = 10  # of other classes than the commonest


class Fault(BaseModel):
    """Events that were not as many as expected, among some rows. "slope" has no counts."""

    kind: FaultKind
    is_gross: bool = False
    rows: float = 0
    observed: float = 0
    expected: float = 0
    name: str = ""  # of a class
    band: tuple[float, float] = (0, 1)  # of the probabilities


class Diagnosis(BaseModel):
    """Its event is one of two classes or, with more, that the top class is right."""

    status: Status
    faults: list[Fault]
    has_one_label: bool
    has_small_faults: bool  # beyond noise, but negligible
    rows: int
    observed: float
    expected: float
    ratio: Interval | None  # observed over expected, for the rarer of events and non-events
    slope: Interval | None
    skill: Skill
    size: float  # the events in the wrong band or class, as a share of the rarer outcome
    p_value: float  # the lowest of its tests'

    @classmethod
    def of(cls, data: AnyPredictions, scored: Scored, event: int, error_rate: float) -> Self:
        events, skill = _events_and_skill(data, scored, event)
        bands, (slope, slope_p_value) = events.counts(_BANDS[1:-1] + EDGE_TOLERANCE), events.slope
        total = Counts(*(each.sum(keepdims=True) for each in bands))
        rows, observed, expected, _ = (float(each[0]) for each in total)
        outcomes = (min(observed, rows - observed) + min(expected, rows - expected)) / 2

        slope_is_off = slope is not None and abs(slope.value - 1) > NEGLIGIBLE
        parts = []
        if scored.counts is not None and len(data.classes) > 2:
            parts = _test_classes_and_tails(scored.counts, data.classes, errors=rows - observed)
        tests = [
            _test_counts("total", total, NEGLIGIBLE),
            _Test(Fault(kind="slope"), slope_p_value if slope_is_off else 1, slope_p_value),
            *parts,
            _test_bands(bands, _LEAST_PART * outcomes),
        ]
        level = error_rate / len(tests)
        faults = [each.fault for each in tests if each.p_value < level]
        ratio = (events if expected <= rows / 2 else events.opposite()).ratio()
        if len(faults) > 1 and ratio and ratio.low <= 1 <= ratio.high:
            # Scores that are far too sure claim a precise total, which is then not their fault.
            faults = [each for each in faults if each.kind != "total"]
        status = _status(faults, skill, ratio, slope)
        other_labels = rows - np.bincount(data.labels).max()
        if other_labels >= _LABELS_FOR_SKILL and _is_uninformative(skill, bands):
            status = "uninformative"
        misplaced = max(float(bands.gaps.sum()), *(each.misplaced for each in tests))
        return cls(
            status=status,
            has_one_label=not other_labels,
            faults=faults,
            has_small_faults=not faults and any(each.any_p_value < level for each in tests),
            rows=int(rows),
            observed=observed,
            expected=expected,
            ratio=ratio,
            slope=slope,
            skill=skill,
            size=misplaced / (outcomes + 1),
            p_value=min(each.p_value for each in tests),
        )

    @property
    def shows_skill(self) -> bool:
        return _shows_skill(self.skill)

    @property
    def is_reversed(self) -> bool:
        """Whether higher scores go with fewer events."""
        return bool(self.faults) and _shows_skill(Skill(1 - self.skill.value, self.skill.error))


class _Test(NamedTuple):
    fault: Fault  # the most certain one among those that are large enough
    p_value: float  # its own, corrected for the number that were looked at
    any_p_value: float  # the same, with the negligible ones too
    misplaced: float = 0  # rows that would have to move to another class


def _events_and_skill(data: AnyPredictions, scored: Scored, event: int) -> tuple[Events, Skill]:
    if isinstance(data, TopClass):
        return Events.of_top_class(scored.forecasts), discrimination.skill_of_top_class(data)
    if len(data.classes) > 2:
        return Events.of_top_class(scored.forecasts), discrimination.skill_of_classes(data)
    events = Events.of_class(data.take(slice(None)), event)
    return events, discrimination.skill_of_event(events)


def _test_classes_and_tails(counts: Floats, names: NDArray[Any], errors: float) -> list[_Test]:
    classes, tails = counts[:, :-1], counts[:, -1:]
    return [
        _test_counts("class", Counts(*classes), NEGLIGIBLE, names=names),
        _test_counts("tail", Counts(*tails), _NEGLIGIBLE_IN_A_PART, _LEAST_PART * errors),
    ]


def _test_bands(bands: Counts, least_gap: float) -> _Test:
    """Every run of neighbouring bands, but that of them all."""
    used = np.flatnonzero(bands.rows)
    first, last = (used[each] for each in np.triu_indices(len(used)))
    is_part = (first > used[0]) | (last < used[-1]) | (len(used) == 1)
    first, last = first[is_part], last[is_part]
    numbers = np.arange(len(bands.rows))
    within = (first[:, None] <= numbers) & (numbers <= last[:, None])
    runs, limits = Counts(*(within @ each for each in bands)), _BANDS[np.c_[first, last + 1]]
    return _test_counts("band", runs, _NEGLIGIBLE_IN_A_PART, least_gap, limits=limits)


def _test_counts(
    kind: FaultKind,
    counts: Counts,
    negligible: float,
    least_gap: float = 0,
    names: NDArray[Any] | None = None,
    limits: Floats | None = None,
) -> _Test:
    p_values = np.minimum(1, counts.p_values() * len(counts.rows))  # Bonferroni's correction
    is_large = counts.gaps > np.maximum(negligible * counts.rarer, max(least_gap, _LEAST_GAP))
    large = np.where(is_large | _is_gross(counts), p_values, 1)
    worst = np.lexsort((-counts.gaps / np.sqrt(counts.variance + 1), large))[0]
    fault = Fault(
        kind=kind,
        is_gross=_is_gross(counts)[worst],
        rows=counts.rows[worst],
        observed=counts.observed[worst],
        expected=counts.expected[worst],
        name="" if names is None else str(names[worst]),
        band=(0, 1) if limits is None else tuple(limits[worst]),
    )
    misplaced = 0 if names is None else float(counts.gaps.sum()) / 2
    return _Test(fault, float(large[worst]), float(p_values.min()), misplaced)


def _is_uninformative(skill: Skill, bands: Counts) -> bool:
    """A rule that flags few rows moves the AUC little, but its band stands out."""
    distance = abs(skill.value - 0.5)
    at_most = _LITTLE_SKILL if distance <= 3 * skill.error else _NO_SKILL
    rate = bands.observed.sum() / bands.rows.sum()
    by_chance = Counts(
        bands.rows, bands.observed, rate * bands.rows, rate * (1 - rate) * bands.rows
    )
    stands_out = _is_gross(by_chance) & (by_chance.p_values() < 1e-5)
    return bool(distance + Z * skill.error < at_most and not stands_out.any())


def _is_gross(counts: Counts) -> NDArray[np.bool_]:
    return np.asarray(counts.gaps > np.maximum(_GROSS * counts.rarer, _LEAST_GROSS_GAP))


def _status(
    faults: list[Fault], skill: Skill, ratio: Interval | None, slope: Interval | None
) -> Status:
    if faults:
        return "miscalibrated"
    is_near = _is_near_one(ratio, _WIDEST_RATIO) and _is_near_one(slope, _WIDEST_SLOPE)
    return "calibrated" if is_near and _shows_skill(skill) else "hard to judge"


def _shows_skill(skill: Skill) -> bool:
    return skill.value - 0.5 > _SURE_SKILL * skill.error + 1e-9


def _is_near_one(figure: Interval | None, factor: float) -> bool:
    if figure is None or figure.low < 1 / factor or figure.high > factor:
        return False
    return figure.low <= 1 <= figure.high or abs(figure.value - 1) <= _TOO_FAR_TO_TRUST
