"""A sequential test that a named segment has become miscalibrated, relative to the other rows.

The probabilities are first recalibrated on all recent rows together, because drift that affects
every segment alike belongs to the other tests and to the repairs. What remains in a segment is an
offset of its log-odds. That offset is unknown even without drift, so the test keeps a posterior
distribution of it on a grid, which starts from the reference data. The statistic is the
Shiryaev-Roberts statistic for a jump of the offset away from 0, averaged over that posterior. See
Pollak and Siegmund, "Sequential Detection of a Change in a Normal Mean when the Initial Value is
Unknown". The statistics of all segments are averaged, so they share one false-alarm probability.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, logsumexp

from calibayes.data.arrays import Floats, Indices
from calibayes.data.features import Categories, Features, as_text, numbered_values
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.monitor.step.forecasts import as_events
from calibayes.monitor.step.labelled import MIN_ROWS, LabelledRows
from calibayes.monitor.step.origins import NO_GROUP, units_of
from calibayes.monitor.step.segment_counts import NO_SEGMENT, TOP_CLASS, Counts, Residuals
from calibayes.monitor.step.settings import StepSettings
from calibayes.storage.tree import Stored

MAX_VALUES = 30  # A column's other values, and any new ones, form one more segment.

_MAX_OUTCOMES = 10
_OFFSETS = np.linspace(-4, 4, 81)
_JUMPS = np.array([1, 2, -1, -2])  # These are multiples of the tolerated log odds ratio.
#: A small jump is easily confused with an offset that the reference data was too small to show.
_JUMP_PRIOR = np.log([0.02, 0.48, 0.02, 0.48])
#: The possible standard deviations of the offsets within a column, and their log prior weights.
_SPREADS = 0.025 * 2.0 ** np.arange(7)
_SPREAD_PRIOR = -np.arange(7.0)
_RECOVERY = 0.01  # The probability per check that an offset returns to 0, which is no alarm.
_POOLED_ROWS = 1000  # A smaller batch is recalibrated together with the rows before it.
_SLOPE_PENALTY = 10.0  # A few rows cannot move the slope of that recalibration far.
_MAX_SURPLUS = 3.0  # The log statistic is capped this far above an alarm, so alarms can end soon.


@dataclass(frozen=True, eq=False)
class Segments(Stored):
    """The S watched segments of all columns, and the evidence on K outcomes in each segment."""

    cuts: Sequence[Categories]
    outcomes: Indices  # (K,), the columns of the watched classes or labels, or `TOP_CLASS`.
    posterior: Floats  # (S, K, offsets), the log posterior of each offset if nothing has changed.
    evidence: Floats | None = None  # (S, K, offsets, jumps), the log Shiryaev-Roberts statistics.

    @classmethod
    def of(cls, reference: Rows, probs: Floats, fitted: Collection[str] = ()) -> Self:
        """Measure the reference data's segments, given the served probabilities of its rows.

        The calibrator was fitted to the columns in `fitted` on these same rows, so the agreement of
        such a column's segments says nothing about how small their offsets are.
        """
        cuts = [_commonest(name, x, reference.weights) for name, x in reference.segments.items()]
        probs, labels = as_events(probs, reference.labels)
        outcomes, parts = _outcomes(reference), []
        rows = Residuals.of(probs, labels, reference.weights, outcomes)
        priors = log_softmax(-0.5 * (_OFFSETS / _SPREADS[:, None]) ** 2, axis=1)
        for cut in cuts:
            cells = cut.cells({cut.name: as_text(reference.segments[cut.name])})
            effects = rows.design_effects(cells, cut.size, reference.sampling)
            counts = rows.counts(cells, cut.size).divided_by(effects)
            joint = counts.log_likelihoods(_OFFSETS)[:, :, None] + priors
            of_spread = logsumexp(joint, axis=-1, keepdims=True)
            shared = of_spread.sum(axis=0) + _SPREAD_PRIOR[:, None]
            mixed = logsumexp(joint - of_spread + shared, axis=2)
            parts.append(log_softmax(joint[:, :, -1] if cut.name in fitted else mixed, axis=-1))
        return cls(cuts, outcomes, np.concatenate(parts))

    @property
    def columns(self) -> list[str]:
        """The names of the watched columns."""
        return [cut.name for cut in self.cuts]

    @property
    def places(self) -> list[tuple[int, int]]:
        """The position of each segment's column among `cuts`, and the segment's cell in it."""
        return [(at, cell) for at, cut in enumerate(self.cuts) for cell in range(cut.size)]

    def cells(self, values: Features, rows: int) -> Indices:
        """Return each row's cell in each column. A value of None gives `NO_SEGMENT`."""
        found = np.full((rows, len(self.cuts)), NO_SEGMENT)
        for at, cut in enumerate(self.cuts):
            is_known = np.array([each is not None for each in values[cut.name].tolist()], bool)
            found[is_known, at] = cut.cells({cut.name: as_text(values[cut.name][is_known])})
        return found

    def levels(self, settings: StepSettings) -> Floats:
        """Return the (S, K) alarm levels. A level of 1 or more is an alarm."""
        if self.evidence is None:
            return np.zeros(self.posterior.shape[:2])
        total = logsumexp(self.posterior[..., None] + self.evidence, axis=(2, 3))
        return np.asarray(total / self._log_threshold(settings)).clip(0)

    def updated(self, settings: StepSettings, earlier: LabelledRows, new: LabelledRows) -> Self:
        """Add the evidence of newly labelled rows, which are not among the `earlier` ones."""
        counts, posterior = self._counts(earlier, new), self.posterior[..., None]
        moved = _OFFSETS[:, None] + np.log(settings.tolerated_odds_ratio) * _JUMPS
        same, changed = counts.log_likelihoods(_OFFSETS[:, None]), counts.log_likelihoods(moved)
        changed[:, :, np.abs(moved) <= np.abs(_OFFSETS[:, None])] = -np.inf  # These improve.
        before = _JUMP_PRIOR if self.evidence is None else np.logaddexp(self.evidence, _JUMP_PRIOR)
        with_jump = posterior + before + changed
        with_jump -= logsumexp(posterior + same, axis=2, keepdims=True)
        learnt = log_softmax(posterior + same, axis=2) + np.log1p(-_RECOVERY)
        zero = learnt[:, :, len(_OFFSETS) // 2]
        zero[:] = np.logaddexp(zero, np.log(_RECOVERY))

        # An alarm freezes the posterior at the offsets before the jump, so that it lasts until the
        # segment returns to those offsets, and its statistic is capped, so that it ends soon then.
        limit, by_jump = self._log_threshold(settings), logsumexp(with_jump, axis=2, keepdims=True)
        is_alarm = logsumexp(by_jump, axis=3, keepdims=True) >= limit
        was_alarm = self.levels(settings)[..., None, None] >= 1
        former = logsumexp(with_jump, axis=3, keepdims=True).clip(-1e300)
        frozen = np.where(was_alarm, posterior, log_softmax(former, axis=2))
        is_frozen = is_alarm | was_alarm
        surplus = (by_jump.max(axis=3, keepdims=True) - limit - _MAX_SURPLUS).clip(0)
        return replace(
            self,
            posterior=np.where(is_frozen, frozen, learnt)[..., 0],
            evidence=np.where(is_frozen, by_jump - surplus, with_jump - learnt),
        )

    def rescaled(self, old: StepSettings, new: StepSettings) -> Self:
        """Adjust the statistics to new settings, so that a higher threshold ends no alarm."""
        if self.evidence is None:
            return self
        rise = max(0, self._log_threshold(new) - self._log_threshold(old))
        is_alarm = self.levels(old)[..., None, None] >= 1
        return replace(self, evidence=self.evidence + rise * is_alarm)

    def has_same_segments(self, other: Self) -> bool:
        """Return whether two tests watch the same outcomes in the same segments."""
        own, others = ([(x.name, *x.values.tolist()) for x in each.cuts] for each in (self, other))
        return own == others and np.array_equal(self.outcomes, other.outcomes)

    def _log_threshold(self, settings: StepSettings) -> float:
        """Return the log statistic at which one outcome of one segment raises an alarm."""
        tests = self.posterior[..., 0].size
        return float(np.log(tests * settings.horizon / settings.false_alarms))

    def _counts(self, earlier: LabelledRows, new: LabelledRows) -> Counts:
        """Return the effective counts of the new rows in every segment.

        A fit on the pooled rows lags behind a change in all segments, so it is repeated on the
        latest rows alone. The pooled fit remains for a segment that makes up most of those rows,
        because only the earlier rows can show whether such a segment differs from the others.
        """
        rows = earlier.followed_by(new)
        is_new, age = np.arange(len(rows)) >= len(earlier), rows.counts[::-1].cumsum()[::-1]
        of_pool, of_latest = (
            rows.weights * (is_new | (age <= x)) for x in (_POOLED_ROWS, MIN_ROWS)
        )
        found = latest = Residuals.of(*rows.events, of_pool, self.outcomes)
        if (of_latest != of_pool).any():
            latest = found.refitted(of_latest, _SLOPE_PENALTY)
        # The design effects are measured on the earlier rows too, as a batch may be tiny.
        alone = Sampling(rows.weights, are_counts=False)
        has_groups = (rows.groups != NO_GROUP).any()
        grouped = Sampling(rows.weights, False, units_of(rows.groups)) if has_groups else None
        parts = []
        for cut, cells in zip(self.cuts, rows.segments.T, strict=True):
            effects = found.design_effects(cells, cut.size, alone) * new.dependence.max()
            if grouped:
                effects = np.maximum(effects, found.design_effects(cells, cut.size, grouped))
            pooled, own = (each.counts(cells, cut.size, is_new) for each in (found, latest))
            counts = Counts(*np.where(own.rest >= pooled.rest / 2, own, pooled))
            parts.append(counts.divided_by(effects))
        return Counts(*map(np.concatenate, zip(*parts, strict=True)))


def _commonest(name: str, column: NDArray[Any], weights: Floats) -> Categories:
    """Return a cut that gives a cell to each of a column's commonest values."""
    values, places = numbered_values(as_text(column))
    kept = np.argsort(-np.bincount(places, weights), kind="stable")[:MAX_VALUES]
    return Categories(name, values[np.sort(kept)].astype(str))


def _outcomes(reference: Rows) -> Indices:
    """Return the rarer of two classes, or the commonest classes or labels of a wider model."""
    if reference.task.is_forecast:
        return np.array([1])  # This is the event of a miss.
    labels, columns = reference.labels, len(reference.classes)
    is_event = labels[:, None] == np.arange(columns) if labels.ndim == 1 else labels == 1
    commonest = np.argsort(-reference.weights @ is_event, kind="stable")[:_MAX_OUTCOMES]
    if not reference.task.is_exclusive:
        return commonest
    return commonest[1:] if columns == 2 else np.append(commonest, TOP_CLASS)
