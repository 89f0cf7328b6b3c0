"""A few numbers for each recent row, in time order, from which rows get their effective counts.

A monitor keeps one `History` of the scored rows and one of the labelled rows. Each row has a term
for every kind of statistic, because rows that are alike in their scores may still have independent
errors. The terms of a labelled row are two residuals, a squared error and two summaries of its
probabilities. A scored row has only the last two. A forecast has its miss as the squared error.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from calibayes.data import serial
from calibayes.data.arrays import Floats, Indices
from calibayes.data.copies import find_copies, tie_rate
from calibayes.data.repeats import numbered, row_keys
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.data.tasks import Task
from calibayes.monitor.step.dependence import variance_factors
from calibayes.monitor.step.forecasts import are_outcomes, as_events, outline
from calibayes.monitor.step.labelled import LabelledRows, Labels, Mask
from calibayes.monitor.step.origins import NO_GROUP, Origins, units_of
from calibayes.storage.tree import Stored

_RESIDUALS, _ERRORS, _TAILS, _SCORES = slice(2), slice(3), slice(1, 3), slice(-2, None)
_TERMS = 5
_MAX_ROWS = 7000
_MEMORY_ROWS = 2500  # Serial dependence falls by a factor of e at most within so many rows.
_CLEARLY_SERIAL = 0.5  # Serial dependence that adds this share to a variance is expected to last.
_RUNS_PER_BLOCK, _MIN_BLOCKS = 8, 10
_MIN_SORTED_STEPS = 10  # Fewer changes of a score may all go one way by chance.


@dataclass(frozen=True)
class UsualDependence(Stored):
    """The dependence in the reference data, which is assumed until the stream shows its own."""

    factors: Floats  # (5,), the factor by which dependence raises the variance of each term's sum.
    is_serial: Mask  # (5,), whether each term is serially dependent.
    rows: int  # The number of rows that the stream needs before its own factors are enough.
    has_groups: bool  # Whether the groups were named. Unnamed groups may be impossible to detect.
    tie_rate: float  # The chance that two independent rows have equal scores.

    @classmethod
    def of(cls, reference: Rows, logits: Floats, probs: Floats) -> tuple[Self, float]:
        """Measure the reference data. Also return how many rows equal one independent score."""
        sampling, keys = reference.sampling, row_keys(logits)
        terms = _labelled_terms(reference.task, probs, reference.labels)
        order = np.arange(len(logits))
        if sampling.times is not None:
            order = np.random.default_rng(0).permutation(order)  # Ties may be sorted by class.
            order = order[np.argsort(sampling.times[order], kind="stable")]
        elif _is_sorted(terms, _classes(terms, reference.labels)):
            order = np.random.default_rng(0).permutation(order)
        groups = sampling.inner if sampling.unit == "blocks" else sampling.groups
        units = replace(sampling, groups=groups, inflation=1.0)
        ordered, centred = units.take(order), _centred(terms[order], units.take(order))
        factors, parts = variance_factors(centred, ordered, 0 * order, np.zeros(_TERMS, bool))
        is_serial = parts > _CLEARLY_SERIAL
        effect = _effects(centred, ordered, factors)[_SCORES].max() / sampling.weights.mean()
        has_groups = sampling.unit == "groups"
        if not has_groups:  # A stream's duplicates are detected directly.
            factors = np.where(is_serial, factors, 1)
        # Every row of a table of counts may stand for several rows with equal scores.
        is_table = sampling.is_independent and not sampling.is_plain
        chance = 1.0 if is_table else tie_rate(keys, units.units)
        return cls(factors, is_serial, min(len(keys), _MAX_ROWS), has_groups, chance), float(effect)

    def completing(self, sampling: Sampling) -> Sampling:
        """Add serial dependence to the reference data's sampling, if that has not found it."""
        if sampling.unit == "blocks" or not self.is_serial[_RESIDUALS].any():
            return sampling
        length = min(_RUNS_PER_BLOCK * self.factors[_RESIDUALS].max(), len(sampling) / _MIN_BLOCKS)
        is_in_order = sampling.groups is None and sampling.times is None
        blocks = (np.arange(len(sampling)) // length).astype(np.int64)
        return sampling.grouped(blocks, "blocks") if is_in_order else sampling


@dataclass(frozen=True)
class History(Stored):
    """The latest n scored or labelled rows, and the design effects of their k terms."""

    terms: Floats  # (n, k)
    weights: Floats  # (n,)
    groups: Indices  # (n,), the keys of the named groups.
    keys: Indices  # (n,), hashes of the scores.
    batches: Indices  # (n,), a number that rises with each batch.
    rows: int  # The number of rows so far, including those that are no longer kept.
    factors: Floats  # (k,), the factor by which dependence raises the variance of each term's sum.
    effects: Floats  # (k,), the weight that equals one independent row, for each term's sum.
    serial_parts: Floats  # (k,), the part of each factor that serial dependence adds.

    @classmethod
    def empty(cls, *, is_labelled: bool) -> Self:
        """Return the history of a stream that has no rows yet."""
        ones, none = np.ones(_TERMS if is_labelled else 2), np.empty(0, np.int64)
        terms = np.empty((0, len(ones)))
        return cls(terms, np.empty(0), none, none, none, 0, ones, ones, 0 * ones)

    @property
    def rows_per_score(self) -> float:
        """The number of rows whose scores are worth as much as those of one independent row."""
        return float(self.effects[_SCORES].max() / self.weights.mean()) if self.rows else 1.0

    @property
    def has_serial_errors(self) -> bool:
        """Whether the residuals of the labelled rows are serially dependent."""
        return bool(self.serial_parts[_RESIDUALS].any())

    def with_scores(
        self, usual: UsualDependence, task: Task, logits: Floats, probs: Floats, origins: Origins
    ) -> Self:
        """Add a batch of scored rows, given their probabilities before any repair."""
        if not len(logits):
            return self
        terms, batches = _score_terms(task, probs), np.zeros(len(logits), np.int64)
        order = _time_order(terms, None, batches, origins.times)
        return self._extended(usual, terms, logits, origins, batches, order)

    def with_labels(
        self, usual: UsualDependence, task: Task, rows: LabelledRows, origins: Origins
    ) -> tuple[Self, LabelledRows]:
        """Add newly labelled rows, and return those rows with their weights and effective counts.

        The rows must be in the order in which their scores arrived, unless they have times.
        """
        terms, weights = _labelled_terms(task, rows.plain, rows.labels), origins.weights
        order = _time_order(terms, _classes(terms, rows.labels), rows.arrived, origins.times)
        new = self._extended(usual, terms, rows.logits, origins, numbered(rows.arrived), order)
        # A coverage does not depend on the side of the median, which is often far more dependent.
        errors = _TAILS if task.is_forecast else _ERRORS
        return new, replace(
            rows,
            weights=weights,
            counts=weights / new.effects[_RESIDUALS].max(),
            loss_counts=weights / new.effects[errors].max(),
            score_counts=weights / new.effects[_SCORES].max(),
            dependence=np.full(len(rows), new.factors[errors].max()),
            groups=origins.groups,
            places=self.rows + np.argsort(order),
        )

    def _extended(
        self,
        usual: UsualDependence,
        terms: Floats,
        logits: Floats,
        origins: Origins,
        batches: Indices,
        order: Indices,
    ) -> Self:
        """Append rows in the given order, and measure the design effects of all the rows."""
        batches = batches + self.batches.max(initial=0) + 1
        old = self.terms, self.weights, self.groups, self.keys, self.batches
        new = terms, origins.weights, origins.groups, row_keys(logits).view(np.int64), batches
        columns: list[Any] = [np.concatenate([x, y[order]]) for x, y in zip(old, new, strict=True)]
        terms, weights, groups, keys, batches = columns
        if has_groups := (groups != NO_GROUP).any():
            units: Indices | None = units_of(groups)
            units = units if len(np.unique(groups)) < len(groups) else None
        else:
            units = find_copies(keys, batches, usual.tie_rate)
        sampling, own = Sampling(weights, False, units), slice(-terms.shape[1], None)
        centred = _centred(terms, sampling)
        is_expected = (self.serial_parts > _CLEARLY_SERIAL) | usual.is_serial[own]
        factors, parts = variance_factors(centred, sampling, batches, is_expected)
        # The estimates are noisy, and a single low one could raise an alarm, so they fall slowly.
        earlier = self.serial_parts * np.exp(-len(order) / _MEMORY_ROWS)
        raised = np.maximum(parts, earlier * (earlier > _CLEARLY_SERIAL))
        factors, parts = factors + raised - parts, raised
        if (rows := self.rows + len(order)) < usual.rows or (usual.has_groups and not has_groups):
            factors = np.maximum(factors, usual.factors[own])
            parts = np.maximum(parts, usual.is_serial[own])
        terms, weights, groups, keys, batches = (each[-_MAX_ROWS:] for each in columns)
        effects = _effects(centred, sampling, factors)
        return type(self)(terms, weights, groups, keys, batches, rows, factors, effects, parts)


def _score_terms(task: Task, probs: Floats) -> Floats:
    if task.is_forecast:
        return outline(probs)
    return np.column_stack([probs @ np.linspace(0, 1, probs.shape[1]), probs.max(axis=1)])


def _labelled_terms(task: Task, probs: Floats, labels: Labels) -> Floats:
    residuals = task.summary(probs, labels).residuals
    errors = as_events(probs, labels)[1] if task.is_forecast else residuals[0] ** 2
    return np.column_stack([residuals[0], residuals[-1], errors, _score_terms(task, probs)])


def _classes(terms: Floats, labels: Labels) -> NDArray[Any]:
    """Return a key for each row's class. An outcome's class is its side of the median."""
    return row_keys(terms[:, 0] if are_outcomes(labels) else labels)


def _centred(terms: Floats, sampling: Sampling) -> Floats:
    """Return (n, k) terms as k centred series. Scores become ranks, which their test compares."""
    series = terms.T.copy()
    series[_SCORES] = rankdata(series[_SCORES], axis=1)
    means = series @ sampling.weights / sampling.total
    return np.asarray((series - means[:, None]) * (np.ptp(series, axis=1, keepdims=True) > 1e-12))


def _effects(centred: Floats, sampling: Sampling, factors: Floats) -> Floats:
    """Return the design effects, which combine the weights with the factors for dependence."""
    alone = Sampling(sampling.weights, sampling.are_counts)
    if (alone.weights == 1).all():
        return factors
    effects = np.array(list(map(alone.design_effect, centred)))
    effects[_SCORES] = effects[_SCORES].clip(alone.unit_weight)  # Any range of scores may be heavy.
    return np.asarray(effects * factors)


def _is_sorted(terms: Floats, classes: NDArray[Any]) -> bool:
    """Return whether reference rows are sorted by a term, or by class within a few equal parts."""
    is_by_class = serial.is_sorted_by_class(classes, terms[:, -2])
    return is_by_class or any(map(serial.is_sorted_by, terms.T))


def _time_order(
    terms: Floats, classes: NDArray[Any] | None, batches: Indices, times: Floats
) -> Indices:
    """Return the rows by batch and time. Rows that are sorted by class or score are shuffled."""
    order, random = np.lexsort((times, batches)), np.random.default_rng(0)
    for rows in np.split(order, np.flatnonzero(np.diff(batches[order])) + 1):
        steps = np.sign(np.diff(terms[rows, _SCORES], axis=0))
        moves = np.count_nonzero(steps, axis=0)
        is_sorted = ((abs(steps.sum(axis=0)) == moves) & (moves >= _MIN_SORTED_STEPS)).any()
        if classes is not None:
            is_sorted |= (
                1 < len(np.unique(classes[rows])) > np.count_nonzero(np.diff(classes[rows]))
            )
        if is_sorted:
            random.shuffle(rows)  # This is a view of `order`.
            rows[:] = rows[np.argsort(times[rows], kind="stable")]
    return order
