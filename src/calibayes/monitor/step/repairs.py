"""Repairs: small adjustments of the served probabilities, mixed by their past performance.

Each candidate repair is scored on a window of rows with the parameters that it had when the window
arrived, so before it saw the window's labels. One candidate changes nothing, and the other
candidates have to beat it. `calibayes.adapt.repairs` defines the tables of repairs.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.special import rel_entr

from calibayes.adapt.priors import can_tell_a_new_mix, estimate_adaptation
from calibayes.adapt.repairs import (
    BIASES,
    INPUT_SCALE,
    SCALE,
    SHARE,
    each_repair,
    mix_repairs,
    no_repairs,
    repaired,
)
from calibayes.data.arrays import PROBABILITY_FLOOR, Floats, Indices, floored_log, reweight
from calibayes.model.model import Model
from calibayes.monitor.step import mixing
from calibayes.monitor.step.baseline import Context
from calibayes.monitor.step.budget import RepairBudget
from calibayes.monitor.step.findings import Action, Report
from calibayes.monitor.step.labelled import LabelledRows, Labels, Mask, label_probs, row_losses
from calibayes.monitor.step.outputs import OutputDetector
from calibayes.storage.tree import Stored

#: The rows of the table of candidate repairs. Their order is part of the stored format.
_NO_CHANGE, _PRIORS, _RESCALED, _ORIGINAL, _RECALIBRATIONS, _SOFTENED = 0, 1, 2, 3, [4, 5, 6], 7
_CANDIDATES = 8

_HALF_LIVES = (1, 4, 16)  # The half-life of a row's weight in each recalibration, in windows.
_MIN_ROW_WEIGHT = 0.03  # A row with a lower weight is not used to fit or to score the repairs.
_MAX_RECORDS, _MAX_HISTORY = 50_000, 100
_MIN_SHARE = 0.001  # A repair with a lower weight is left out of the served mixture.
_MIN_CHANGE = 0.02  # A new mixture is served if it is expected to gain this share of the tolerance.
_ROWS_TO_COMPARE, _ROWS_FOR_SOFTENING = 500, 1000
_PRIORS_DISCOUNT = 0.7
_IMITATION_WEIGHT = 10.0  # This row weight lets the imitation of a calibrator overcome the ridge.


@dataclass(frozen=True)
class RepairTables(Stored):
    """The parameters of the probability adjustments after one monitor check, for later rows."""

    check: int
    candidates: Floats
    served: Floats | None
    uses_priors: bool = False  # Whether new class frequencies are corrected without labels.


@dataclass(frozen=True)
class Repairs(Stored):
    """The candidate adjustments of the served probabilities, and how well each has predicted."""

    history: list[RepairTables]  # The tables of the latest checks, to score labels that come late.
    records: Floats  # (n, candidates), the likelihood that each candidate gave each labelled row.
    recorded_at: Indices  # (n,), the check at which each of those rows arrived.
    counts: Floats  # (n,), the effective count of each of those rows.
    priors_gain: float = 0  # The estimated recent gain of correcting the priors without labels.
    budget: RepairBudget = field(default_factory=RepairBudget)

    @classmethod
    def new(cls, model: Model, served: Floats | None = None) -> Self:
        """Return probability adjustments that start as the identity, while `served` is in use."""
        tables = RepairTables(0, no_repairs(len(model.classes), _CANDIDATES), served)
        return cls([tables], np.empty((0, _CANDIDATES)), np.empty(0, np.int64), np.empty(0))

    @property
    def latest(self) -> RepairTables:
        """The parameters of the probability adjustments that apply to the next rows."""
        return self.history[-1]

    @property
    def served_share(self) -> float:
        """The total mixture weight of the served adjustments that change the probabilities."""
        table = self.latest.served
        return 0 if table is None else float(table[_is_change(table), SHARE].sum())

    def at_arrival(self, check: int) -> RepairTables:
        """Return the adjustments in force when a check's rows arrived, or the oldest ones kept."""
        return next((x for x in reversed(self.history) if x.check < check), self.history[0])

    def serve(
        self,
        model: Model,
        logits: Floats,
        labels: Labels,
        arrived: Indices,
        plain: Floats | None = None,
    ) -> LabelledRows:
        """Return labelled rows with the probabilities that were served when each row arrived."""
        plain = model.predict(logits) if plain is None else plain
        served = plain.copy()
        for check in np.unique(arrived):
            rows, table = arrived == check, self.at_arrival(check).served
            served[rows] = repaired(model, table).finish(plain[rows], logits[rows])
        return LabelledRows(logits, labels, arrived, served, plain)

    def serve_again(self, model: Model, rows: LabelledRows) -> LabelledRows:
        """Return labelled rows with the probabilities that another model would have served."""
        new = self.serve(model, rows.logits, rows.labels, rows.arrived)
        return replace(rows, served=new.served, plain=new.plain)

    def with_records(
        self, model: Model, new: LabelledRows, held_back: Collection[int] = ()
    ) -> Self:
        """Record the likelihood that each candidate adjustment gave newly labelled rows.

        The rows of the checks in `held_back` waited for their last labels. The latest candidates
        have not seen those labels either, so the latest candidates are scored on those rows.
        Otherwise a repair would take twice as long as the labels take to arrive.
        """
        if model.task.is_forecast:
            return self
        records, arrived, counts = [self.records], [self.recorded_at], [self.counts]
        for check in np.unique(new.arrived):
            table = (self.latest if check in held_back else self.at_arrival(check)).candidates
            rows = new.take(new.arrived == check)
            answers = each_repair(model, table, rows.logits, rows.plain)
            records.append(np.column_stack([_likelihoods(each, rows.labels) for each in answers]))
            arrived.append(rows.arrived)
            counts.append(rows.counts)
        every, when = np.concatenate(records).clip(PROBABILITY_FLOOR), np.concatenate(arrived)
        latest = np.argsort(when, kind="stable")[-_MAX_RECORDS:]
        kept = latest[mixing.DISCOUNT ** mixing.ages(when[latest]) >= _MIN_ROW_WEIGHT]
        return replace(
            self, records=every[kept], recorded_at=when[kept], counts=np.concatenate(counts)[kept]
        )

    def without_records(self, checks: Indices) -> Self:
        """Forget the adjustments' likelihoods on the rows of the given monitor checks."""
        kept = ~np.isin(self.recorded_at, checks)
        return replace(
            self,
            records=self.records[kept],
            recorded_at=self.recorded_at[kept],
            counts=self.counts[kept],
        )

    def updated(
        self,
        context: Context,
        outputs: OutputDetector,
        has_labels: bool,
        is_serial: bool,
        found: Report,
    ) -> tuple[Self, Action]:
        """Refit the candidate probability adjustments, and mix them by their past log scores.

        If the stream's errors are serially dependent (`is_serial`), the budget limits the mixture.
        """
        model, last, gain = context.calibrator, self.latest, self.priors_gain
        table, uses_priors = last.candidates.copy(), last.uses_priors
        if has_outputs := "outputs_p_value" in found.evidence:
            table[_PRIORS, BIASES], uses_priors, gain = self._new_priors(context, outputs, found)
            table[_RESCALED, INPUT_SCALE] = _input_scale(context, outputs)
        if has_outputs and (response := context.baseline.response):
            latest = outputs.recent[-_ROWS_FOR_SOFTENING:]
            [table[_SOFTENED]], _ = response.correct(latest, model.predict(latest), hedged=False)
        if has_labels:
            _fit_recalibrations(context, table)
        if not has_outputs and not has_labels:
            return self, "nothing"

        default, labels = _PRIORS if uses_priors else _NO_CHANGE, len(context.baseline.losses)
        table[:, SHARE] = mixing.mixture_weights(
            self.records, self.recorded_at, default, labels, self.counts
        )
        logits = np.concatenate([context.labelled.logits, outputs.recent])[-_ROWS_TO_COMPARE:]
        share = 1.0
        if is_serial and self.budget.weight and len(logits) and table[default, SHARE] < 1:
            only_default = table[[default]]
            only_default[:, SHARE] = 1
            both = _distributions(model, logits, only_default, _simplified(table))
            share = self.budget.affordable_share(context.checks, *both)
            table[:, SHARE] *= share
            table[default, SHARE] += 1 - share
        # A repair that the budget has shrunk must be served, or it could never earn a larger share.
        min_change = _MIN_CHANGE * context.tolerance * share**2
        proposed = _simplified(table)
        is_new = _is_worth_serving(model, logits, proposed, last.served, min_change)
        now = RepairTables(context.checks, table, proposed if is_new else last.served, uses_priors)
        new = replace(self, history=[*self.history[-_MAX_HISTORY:], now], priors_gain=gain)
        if not is_new:
            return new, "nothing"
        found.add("The repairs were withdrawn." if proposed is None else _describe(context, table))
        is_priors = any(x.uses_priors and x.candidates[_PRIORS, SHARE] > 0.5 for x in (last, now))
        return new, "correct priors" if is_priors else "repair"

    def after_promotion(self, context: Context, successor: Model) -> Self:
        """Return the initial probability adjustments for a newly promoted refitted calibrator.

        The change in the data may be temporary, so one candidate imitates the original calibrator.
        That candidate is fitted to labels sampled from the original calibrator's probabilities.
        """
        model, logits, new = context.calibrator, context.baseline.logits, self.new(successor)
        table = self.latest.candidates[[_ORIGINAL]]
        [original] = each_repair(model, table, logits, model.predict(logits))
        labels, probs = mixing.sample_labels(model.task, original), successor.predict(logits)
        point = new.latest.candidates[_ORIGINAL, SCALE:]
        weights = np.full(len(logits), _IMITATION_WEIGHT)
        point[:] = mixing.fit_recalibration(model.task, probs, labels, weights, point)
        return replace(new, budget=self.budget)

    def _new_priors(
        self, context: Context, outputs: OutputDetector, found: Report
    ) -> tuple[Floats, bool, float]:
        """Estimate new class frequencies from the recent scores, unless the model is multi-label.

        Return their biases, whether those may be served without labels, and the new `priors_gain`.
        """
        source, mode = context.calibrator.class_mix, context.settings.priors
        old, gain = self.latest.candidates[_PRIORS, BIASES], _PRIORS_DISCOUNT * self.priors_gain
        biases = np.zeros_like(old)
        if source is None or mode == "never" or not (outputs.is_shifted or old.any()):
            return biases, False, gain
        probs = context.calibrator.predict(outputs.recent)
        outcome = estimate_adaptation(source, probs, outputs.recent, outputs.effect)
        if has_moved := outputs.is_shifted and outcome.applied:
            biases = floored_log(outcome.priors / source.priors)

        # Score the previous estimate as if the new one were right. Unstable frequencies score low.
        truth, guess = (reweight(probs, np.exp(each)) for each in (biases, old))
        gain += float((rel_entr(truth, probs) - rel_entr(truth, guess)).sum(axis=1).mean())
        if not has_moved:
            is_told = outcome.refused and outputs.is_shifted and not context.has_answers
            found.add(outcome.reason if is_told else None)
            return biases, False, gain
        doubt = None
        if mode == "auto" and not can_tell_a_new_mix(source):
            doubt = "other drift would look the same"
        elif mode == "auto" and gain < -context.tolerance / 5:
            doubt = "the frequencies keep changing"
        moved = np.abs(outcome.priors - source.priors).sum() / 2
        caveat = f" That is not corrected without labels, since {doubt}." if doubt else ""
        what = "share of right answers has" if context.has_answers else "class frequencies have"
        text = f"The scores alone suggest that the {what} moved by {moved:.1%}."
        found.add(text + caveat, mix_moved=moved)
        return biases, not doubt, gain


def _likelihoods(probs: Floats, labels: Labels) -> Floats:
    """Return each row's probability of its class, or the geometric mean over the row's labels."""
    return label_probs(probs, labels) if labels.ndim == 1 else np.exp(-row_losses(probs, labels))


def _input_scale(context: Context, outputs: OutputDetector) -> float:
    """Return the factor that gives shifted logits the spread of the reference data's logits.

    The spread is measured between a row's classes, or for each label between the rows.
    """
    if not outputs.is_shifted:
        return 1
    axis = 1 if context.calibrator.task.is_exclusive else 0
    then, now = (
        (each - each.mean(axis, keepdims=True)).clip(-1e30, 1e30).std(axis).mean()
        for each in (context.baseline.logits, outputs.recent)
    )
    return float(np.clip(then / now, 0.01, 100)) if now > 0 else 1


def _fit_recalibrations(context: Context, table: Floats) -> None:
    """Refit the scale-and-bias recalibrations in `table`, in place, on recent labelled rows."""
    task, rows = context.calibrator.task, context.labelled
    ages = mixing.ages(rows.arrived)
    for candidate, half_life in zip(_RECALIBRATIONS, _HALF_LIVES, strict=True):
        weights, point = 0.5 ** (ages / half_life), table[candidate, SCALE:]
        kept = weights >= _MIN_ROW_WEIGHT
        probs, labels = rows.plain[kept], rows.labels[kept]
        point[:] = mixing.fit_recalibration(
            task, probs, labels, (weights * rows.counts)[kept], point
        )


def _is_change(table: Floats) -> Mask:
    """Return which rows of a table of probability adjustments are not the identity."""
    scales = table[:, [INPUT_SCALE, SCALE]]
    return np.asarray((scales != 1).any(axis=1) | table[:, BIASES].any(axis=1))


def _simplified(candidates: Floats) -> Floats | None:
    """Drop probability adjustments of negligible weight. Return None if the rest do nothing."""
    table = candidates[candidates[:, SHARE] >= _MIN_SHARE]
    table[:, SHARE] /= table[:, SHARE].sum()
    return table if _is_change(table).any() else None


def _is_worth_serving(
    model: Model, logits: Floats, new: Floats | None, old: Floats | None, min_change: float
) -> bool:
    """Return whether new adjustments change the probabilities enough to be worth deploying."""
    if new is None:
        return old is not None
    if not len(logits):
        return False
    return bool(rel_entr(*_distributions(model, logits, new, old)).sum(axis=-1).mean() > min_change)


def _distributions(model: Model, logits: Floats, *tables: Floats | None) -> list[Floats]:
    """Return the rows' predicted distributions under each table of adjustments."""
    plain = model.predict(logits)
    return [model.task.distributions(mix_repairs(model, each, logits, plain)) for each in tables]


def _describe(context: Context, candidates: Floats) -> str:
    """Return a sentence with the mixture weight of each adjustment of the probabilities."""
    shares = candidates[:, SHARE] * _is_change(candidates)
    mix = "share of right answers" if context.has_answers else "class frequencies"
    parts = {
        "a fit to recent labels": shares[_RECALIBRATIONS].sum(),
        f"the new {mix}": shares[_PRIORS],
        f"scores rescaled by {candidates[_RESCALED, INPUT_SCALE]:.2f}": shares[_RESCALED],
        "the first calibrator": shares[_ORIGINAL],
        "softening for the shift": shares[_SOFTENED],
        "no change": 1 - shares.sum(),
    }
    listed = ", ".join(f"{share:.0%} for {name}" for name, share in parts.items() if share >= 0.005)
    return f"The served probabilities are now a weighted average, with these weights: {listed}."
