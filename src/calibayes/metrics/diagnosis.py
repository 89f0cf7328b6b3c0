"""The statistical tests for miscalibration, which together have a fixed false alarm rate.

A fault must be statistically significant and also large enough to matter, because on very many
rows any deviation is significant. The status "calibrated" needs evidence too: the scores must beat
chance, and the confidence intervals must exclude any large fault.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from calibayes.data.arrays import Floats
from calibayes.data.sampling import Z
from calibayes.metrics import discrimination
from calibayes.metrics.bins import EDGE_TOLERANCE
from calibayes.metrics.bootstrap import Interval
from calibayes.metrics.discrimination import Skill
from calibayes.metrics.events import Counts, Events
from calibayes.metrics.rows import AnyPredictions, Scored, count_effects
from calibayes.metrics.search.outcomes import MAX_CLASSES, events_of_columns

#: Ratings claim no probability, so the status "ranking only" says just that they are informative.
#: A point prediction has "no spread" to test.
Status: TypeAlias = Literal[
    "miscalibrated", "uninformative", "hard to judge", "calibrated", "ranking only", "no spread"
]
ForecastFault: TypeAlias = Literal["bias", "width", "skew", "tails", "spread", "trend", "level"]
FaultKind: TypeAlias = Literal["total", "slope", "class", "band", "tail", "label"] | ForecastFault

#: The probability of a false "miscalibrated" for all rows together, and for any of their segments.
ERROR_RATE, SEGMENTS_ERROR_RATE = 0.03, 0.02
NEGLIGIBLE = 0.05  # An event count or a slope with a smaller relative error is not a fault.

_BANDS = np.array([0, 0.001, 0.01, 0.03, *np.arange(1, 10) / 10, 0.97, 0.99, 0.999, 1])
_EDGES = _BANDS[1:-1] + EDGE_TOLERANCE
# A gap in a band or in the tails must exceed these shares of its own events and of all events.
_MIN_SHARE_OF_PART, _MIN_SHARE_OF_ALL = 0.15, 0.02
_MIN_GAP = 2.5  # Smaller gaps are ignored, because one or two surprises may be wrong labels.
# A gap is gross if it exceeds this multiple of the expected events, and this number of events.
_MIN_GROSS_FACTOR, _MIN_GROSS_GAP = 2, 10
# For "calibrated", the intervals of the ratio and of the slope must lie within these factors of 1.
_MAX_RATIO, _MAX_SLOPE = 1.5, 3.0
_MAX_SIGNIFICANT_ERROR = 0.1  # the largest error of a ratio or slope whose interval excludes 1
_MIN_SKILL_Z = 3.7  # Chance exceeds this many standard errors once in 10,000 times.
# Scores are uninformative if the AUC's interval lies this close to 0.5. The first limit applies if
# the AUC does not differ significantly from 0.5, and the second limit if it does.
_MAX_CHANCE_SKILL, _MAX_NEGLIGIBLE_SKILL = 0.1, 0.02
_MIN_MINORITY_LABELS = 10  # "Uninformative" needs this many labels outside the majority class.


class Fault(BaseModel, defer_build=True):
    """A miscalibration that a statistical test found, such as a biased class or a wrong slope.

    All kinds except "slope" compare counts of events.
    """

    kind: FaultKind
    is_gross: bool = False  # A gross fault counts even if it affects few rows.
    rows: float = 0
    observed: float = 0
    expected: float = 0
    name: str = ""  # the affected class or label
    band: tuple[float, float] = (0, 1)  # the affected range of probabilities, or of levels
    size: float = 0  # for forecasts, the signed size of the fault on the probit scale
    #: For forecasts, the shares of outcomes below both levels, in all rows or in two halves.
    shares: list[float] = []


class _Test(NamedTuple):
    """The result of one miscalibration test, with p-values corrected for multiple comparisons."""

    fault: Fault  # the most significant deviation that is large enough to matter
    p_value: float  # the p-value of `fault`
    any_p_value: float  # the lowest p-value, including those of negligible deviations
    misplaced: float = 0  # the number of rows that would have to move to another class


class Diagnosis(BaseModel, defer_build=True):
    """Whether a set of predictions is calibrated, with any faults and the statistics behind them.

    With two classes, the tested event is the positive class. With more classes, the event is that
    the top class is correct, and for answers that the answer is right. For multi-label rows, the
    counts are summed over all labels.
    """

    status: Status
    faults: list[Fault]
    rows: float  # the total weight of the rows, to which `observed` and `expected` refer
    evidence: str = ""  # the independent units that the tests rest on, such as "200 groups"
    effect: float = 1  # the design effect of `observed`
    observed: float = 0
    expected: float = 0
    size: float  # the events in the wrong band or class, as a share of the rarer outcome
    p_value: float  # the lowest p-value of the tests
    has_one_label: bool = False  # whether all rows have the same true class
    has_small_faults: bool = False  # whether a deviation is significant, but too small to matter
    ratio: Interval | None = None  # observed over expected, for the rarer of the two outcomes
    slope: Interval | None = None
    skill: Skill = Skill(0.5, 0)
    labels: dict[str, Status] = {}  # for multi-label rows, each label's status, the worst first
    dispersion: float = 1  # how much correlated labels inflate the variance of `observed`

    @classmethod
    def of(
        cls, data: AnyPredictions, scored: Scored, error_rate: float, events: Events | None = None
    ) -> Self:
        """Test single-label predictions for miscalibration. `scored` must come from `data`.

        A caller that has the `events` of `scored` passes them, so that their slope is fitted once.
        """
        events = events or Events.of(scored)
        if not data.states_probabilities:
            return cls._of_ratings(events)
        if len(data.classes) == 2:
            return cls.of_event(events, error_rate)
        sampling, is_minority = (
            data.sampling,
            data.labels != np.bincount(data.labels, data.sampling.weights).argmax(),
        )
        counts = np.vstack([scored.counts, _class_effects(data, scored)])
        classes, tails = Counts(*counts[:, :-1]), Counts(*counts[:, -1:])
        errors = sampling.total - events.observed
        tests = [
            _test_counts("class", classes, NEGLIGIBLE, name=data.classes.astype(str)),
            _test_counts("tail", tails, _MIN_SHARE_OF_PART, _MIN_SHARE_OF_ALL * errors),
        ]
        skill = discrimination.skill_of_classes(data)
        return cls._from_tests(events, skill, is_minority, error_rate, tests)

    @classmethod
    def of_event(cls, events: Events, error_rate: float) -> Self:
        """Test the predicted probabilities of a single yes/no event for miscalibration."""
        is_minority = events.happened == (2 * events.observed < events.sampling.total)
        return cls._from_tests(
            events, discrimination.skill_of_event(events), is_minority, error_rate
        )

    @classmethod
    def _of_ratings(cls, events: Events) -> Self:
        """Test only whether ratings tell right answers from wrong ones."""
        sampling, skill = events.sampling, discrimination.skill_of_event(events)
        is_minority = events.happened == (2 * events.observed < sampling.total)
        minority = sampling.mean(is_minority) * sampling.effective_rows(is_minority)
        effect = sampling.design_effect(events.happened - sampling.mean(events.happened))
        # The most and the least confident ratings get bands of their own.
        bands = events.counts(np.quantile(events.probs, _BANDS[1:-1]))
        status: Status = "hard to judge"
        if round(minority) >= _MIN_MINORITY_LABELS and _is_uninformative(skill, bands, effect):
            status = "uninformative"
        elif _beats_chance(max(skill.value, 1 - skill.value), skill.error):
            status = "ranking only"
        return cls(
            status=status,
            has_one_label=not minority,
            faults=[],
            rows=sampling.total,
            evidence=sampling.name,
            effect=effect,
            observed=events.observed,
            expected=events.observed,
            skill=skill,
            size=0,
            p_value=1,
        )

    @classmethod
    def _from_tests(
        cls,
        events: Events,
        skill: Skill,
        is_minority: NDArray[np.bool_],
        rate: float,
        more: Sequence[_Test] = (),
    ) -> Self:
        """Test an event's total count, calibration slope and probability bands for miscalibration.

        These tests and those in `more` share the false alarm `rate`. `is_minority` marks the rows
        outside the most frequent class.
        """
        bands, (slope, slope_p_value) = events.counts(_EDGES), events.slope
        [effect] = events.effects(_EDGES, np.ones((1, len(bands.rows))))
        total = Counts(*(each.sum(keepdims=True) for each in bands[:4]))._replace(effect=effect)
        rows, observed, expected = (float(each[0]) for each in total[:3])
        sampling = events.sampling
        minority = sampling.mean(is_minority) * sampling.effective_rows(is_minority)
        outcomes = (min(observed, rows - observed) + min(expected, rows - expected)) / 2
        slope_is_off = slope is not None and abs(slope.value - 1) > NEGLIGIBLE
        tests = [
            _test_counts("total", total, NEGLIGIBLE),
            _Test(Fault(kind="slope"), slope_p_value if slope_is_off else 1, slope_p_value),
            *more,
            _test_bands(events, bands, _MIN_SHARE_OF_ALL * outcomes),
        ]
        level = rate / len(tests)
        faults = [each.fault for each in tests if each.p_value < level]
        ratio = (events if expected <= rows / 2 else events.opposite()).ratio()
        if len(faults) > 1 and ratio and ratio.low <= 1 <= ratio.high:
            # Very overconfident scores understate the variance of the total, so the test of the
            # total fails although the total is not the problem.
            faults = [each for each in faults if each.kind != "total"]

        status: Status = "miscalibrated" if faults else "hard to judge"
        is_near_one = _is_near_one(ratio, _MAX_RATIO) and _is_near_one(slope, _MAX_SLOPE)
        if round(minority) >= _MIN_MINORITY_LABELS and _is_uninformative(skill, bands, effect):
            status = "uninformative"
        elif not faults and is_near_one and _beats_chance(*skill):
            status = "calibrated"
        misplaced = max(float(bands.gaps.sum()), *(each.misplaced for each in tests))
        return cls(
            status=status,
            has_one_label=not minority,
            faults=faults,
            has_small_faults=not faults and any(each.any_p_value < level for each in tests),
            rows=rows,
            evidence=sampling.name,
            effect=effect,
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
        """Whether the scores separate the classes significantly better than chance."""
        return _beats_chance(*self.skill)

    @property
    def is_reversed(self) -> bool:
        """Whether the scores are miscalibrated or are ratings, with an AUC clearly below 0.5."""
        is_suspect = bool(self.faults) or self.status == "ranking only"
        return is_suspect and _beats_chance(1 - self.skill.value, self.skill.error)

    def rank(self) -> tuple[int, float]:
        """Return a sort key that puts the most miscalibrated set of predictions first.

        Diagnoses with a fault are ordered by its size. Without a fault the size is mostly noise,
        so the others are ordered by their status and their p-value.
        """
        severity = get_args(Status).index(self.status)
        return (0, -self.size) if self.faults else (severity, self.p_value)


def _class_effects(data: AnyPredictions, scored: Scored) -> Floats:
    """Return the design effects of `scored.counts`, with Student's test for a segment's classes."""
    effects = count_effects(data)
    if data.sampling.correlation is not None:
        p_values = Counts(*scored.counts[:, :-1]).p_values()  # as if the rows were independent
        columns = np.argsort(p_values)[: min(MAX_CLASSES, np.sum(p_values < ERROR_RATE))]
        for column, events in zip(columns, events_of_columns(data, columns), strict=True):
            [effects[column]] = events.effects(np.empty(0), np.ones((1, 1)))
    return effects


def _test_bands(events: Events, bands: Counts, min_gap: float) -> _Test:
    """Compare observed and expected events in every range of adjacent probability bands.

    The range of all bands is left out, because the test of the total covers it.
    """
    used = np.flatnonzero(bands.rows)
    first, last = (used[each] for each in np.triu_indices(len(used)))
    is_part = (first > used[0]) | (last < used[-1]) | (len(used) == 1)
    first, last = first[is_part], last[is_part]
    numbers = np.arange(len(bands.rows))
    within = (first[:, None] <= numbers) & (numbers <= last[:, None])
    runs = Counts(*(within @ each for each in bands[:4]))
    runs = runs._replace(effect=events.effects(_EDGES, 1.0 * within))
    limits = _BANDS[np.c_[first, last + 1]]
    return _test_counts("band", runs, _MIN_SHARE_OF_PART, min_gap, band=limits)


def _test_counts(
    kind: FaultKind, counts: Counts, min_share: float, min_gap: float = 0, **about: NDArray[Any]
) -> _Test:
    """Test the observed against the expected events in each group, and report the worst group.

    A group's gap matters if it exceeds both `min_gap` events and `min_share` of the group's rarer
    outcome, or if it is gross. `about` has each group's value of further fields of `Fault`.
    """
    p_values = np.minimum(1, counts.p_values() * len(counts.rows))  # Bonferroni's correction
    is_large = counts.gaps > np.maximum(
        min_share * counts.rarer, np.maximum(min_gap, _MIN_GAP * counts.effect)
    )
    large = np.where(is_large | _is_gross(counts), p_values, 1)
    worst = np.lexsort((-counts.gaps / np.sqrt(counts.variance + 1), large))[0]
    columns = dict(zip(("rows", "observed", "expected"), counts[:3], strict=True))
    columns |= {"is_gross": _is_gross(counts), **about}
    fault = Fault(kind=kind, **{name: values[worst] for name, values in columns.items()})
    misplaced = float(counts.gaps.sum()) / 2 if kind == "class" else 0
    return _Test(fault, float(large[worst]), float(p_values.min()), misplaced)


def _is_uninformative(skill: Skill, bands: Counts, effect: float) -> bool:
    """Return whether the AUC is near 0.5, and no score range has an unusual event rate.

    The bands are checked because a useful rule that flags only a few rows hardly changes the AUC.
    """
    distance = abs(skill.value - 0.5)
    limit = _MAX_CHANCE_SKILL if distance <= 3 * skill.error else _MAX_NEGLIGIBLE_SKILL
    rows, rate = bands.rows, bands.observed.sum() / bands.rows.sum()
    by_chance = Counts(rows, bands.observed, rate * rows, rate * (1 - rate) * rows, effect)
    is_unusual = _is_gross(by_chance) & (by_chance.p_values() < 1e-5)
    return bool(distance + Z * skill.error < limit and not is_unusual.any())


def _is_gross(counts: Counts) -> NDArray[np.bool_]:
    limits = np.maximum(_MIN_GROSS_FACTOR * counts.rarer, _MIN_GROSS_GAP * counts.effect)
    return np.asarray(counts.gaps > limits)


def _beats_chance(auc: float, standard_error: float) -> bool:
    return auc - 0.5 > _MIN_SKILL_Z * standard_error + 1e-9


def _is_near_one(figure: Interval | None, factor: float) -> bool:
    if figure is None or figure.low < 1 / factor or figure.high > factor:
        return False
    return figure.low <= 1 <= figure.high or abs(figure.value - 1) <= _MAX_SIGNIFICANT_ERROR
