"""Tests of each class's AUC and frequency, which detect drift that barely changes the loss.

If 1% of the rows are events, the whole loss is only about 0.05 nats, so a tolerance in nats would
never be exceeded. For a multi-label model, each label takes the place of a class. Every bet uses
one value per row, and the bets are averaged, so the labels of a row may be dependent.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from calibayes.data.arrays import Floats, Indices, floored_log
from calibayes.data.sampling import Sampling
from calibayes.metrics.discrimination import auc_and_precision
from calibayes.metrics.events import Events
from calibayes.monitor.step.evidence import log_wealth
from calibayes.monitor.step.labelled import (
    LabelledRows,
    Labels,
    count_events,
    count_known,
    event_flags,
    where_known,
)
from calibayes.monitor.step.settings import StepSettings
from calibayes.storage.tree import Stored

#: Each bet on an event count supposes that the log-odds are this far beyond the tolerance.
OFFSETS = np.array([0.25, 0.5, 1, -0.25, -0.5, -1])

_NEWTON_STEPS = 8
_MAX_WATCHED, _MIN_EVENTS_FOR_AN_AUC = 5, 10


@dataclass(frozen=True)
class BaselineSkill(Stored):
    """Each class's frequency and bias in the reference data, and the AUCs of the rarest classes."""

    shares: Floats  # (C,), the share of the rows that are events of each class or label.
    offsets: Floats  # (C,), the amount by which each class's log-odds were too low.
    offset_errors: Floats  # (C,), the standard errors of the offsets.
    watched: Indices  # (k,), the columns of the rarest classes, whose AUCs are tested.
    aucs: Floats  # (k,), the AUC of each watched class against all other rows.
    auc_errors: Floats  # (k,), the standard errors of the AUCs.
    is_exclusive: bool = True  # Whether the last class follows from the other classes.

    @classmethod
    def of(cls, probs: Floats, labels: Labels, sampling: Sampling) -> Self:
        """Measure a model's class frequencies, log-odds biases and AUCs on labelled rows."""
        columns, is_exclusive, known = probs.shape[1], labels.ndim == 1, where_known(probs, labels)
        is_event = labels[:, None] == np.arange(columns) if is_exclusive else labels == 1
        weights = sampling.weights
        row_weight = Sampling(weights, sampling.are_counts).unit_weight
        events, offsets = weights @ is_event, np.zeros(columns)
        for _ in range(_NEWTON_STEPS):
            moved = _with_offsets(known, offsets)
            curvature = weights @ (moved * (1 - moved)) + row_weight
            offsets += np.clip((events - weights @ moved) / curvature, -1, 1)
        variances = np.array([sampling.variance(each) for each in (is_event - moved).T])
        counts = events if sampling.are_counts else is_event.sum(axis=0)
        by_rarity = np.argsort(events, kind="stable")[: columns - is_exclusive]
        enough = by_rarity[counts[by_rarity] >= _MIN_EVENTS_FOR_AN_AUC]
        watched = (enough if len(enough) else by_rarity)[:_MAX_WATCHED]
        aucs = [auc_and_precision(events_of(probs, labels, each, sampling))[0] for each in watched]
        return cls(
            shares=events / count_known(labels, weights),
            offsets=offsets,
            offset_errors=np.sqrt(variances * sampling.widening + row_weight**2) / curvature,
            watched=watched,
            aucs=np.array([auc.value if auc else 0.5 for auc in aucs]),
            auc_errors=np.array([(auc.value - auc.low) / 2 if auc else 0.5 for auc in aucs]),
            is_exclusive=is_exclusive,
        )

    @property
    def commonest(self) -> int:
        """The column of the most frequent class in the reference data."""
        return int(self.shares.argmax())

    def min_aucs(self, settings: StepSettings) -> Floats:
        """Return the AUC of each monitored class below which a drop counts as harmful."""
        tolerated = self.aucs - settings.tolerated_skill_loss * (self.aucs - 0.5)
        margins = -ndtri(settings.level / len(self.watched)) * self.auc_errors
        return np.asarray(np.minimum(tolerated, self.aucs - margins))

    def tolerated_offsets(self, settings: StepSettings) -> tuple[Floats, Floats]:
        """Return the lowest and the highest offset of each class's log-odds that is harmless."""
        tests, limit = len(self.offsets) - self.is_exclusive, np.log(settings.tolerated_odds_ratio)
        margin = -ndtri(settings.level / tests) * self.offset_errors
        low, high = self.offsets - margin, self.offsets + margin
        return np.minimum(low, -limit).clip(min=-50), np.maximum(high, limit).clip(max=50)

    def bet_on_aucs(self, new: LabelledRows, settings: StepSettings) -> Floats:
        """Return the log gains of betting tests that a rare class's AUC is below its limit."""
        pairs = zip(self.watched, self.min_aucs(settings), strict=True)
        sampling = Sampling(new.weights, are_counts=False)
        won = [_bet_on_ranks(events_of(new.plain, new.labels, k, sampling), x) for k, x in pairs]
        return np.asarray(np.stack(won) / new.dependence.mean())

    def bet_on_counts(self, new: LabelledRows, settings: StepSettings) -> Floats:
        """Return the (C, 6) log likelihood ratios that a class is over- or underpredicted.

        Each bet is a likelihood ratio between the furthest tolerated offset of the class's log-odds
        and an offset beyond it. The bets use the unrepaired probabilities, because a repair would
        otherwise stop the evidence from growing before the alarm is raised.
        """
        (low, high), probs = self.tolerated_offsets(settings), where_known(new.plain, new.labels)
        counts, won = count_events(new.labels, len(high), new.counts), []
        for offset in OFFSETS:
            at_limit = _with_offsets(probs, high if offset > 0 else low)
            won.append(offset * counts - new.counts @ np.log1p(np.expm1(offset) * at_limit))
        return np.stack(won, axis=1)


def events_of(probs: Floats, labels: Labels, column: int, sampling: Sampling) -> Events:
    """Return the log-odds and the outcomes of one class or label, where the outcome is known."""
    own, flags = probs[:, column], event_flags(labels, column)
    rest = np.delete(probs, column, axis=1).sum(axis=1) if labels.ndim == 1 else 1 - own
    is_known, log_odds = ~np.isnan(flags), floored_log(own) - floored_log(rest)
    return Events(log_odds[is_known], flags[is_known], sampling.take(is_known))


def _with_offsets(probs: Floats, offsets: Floats) -> Floats:
    """Return each column's probability after adding the column's offset to its log-odds."""
    odds = probs * np.exp(offsets)
    return np.asarray(odds / (odds + (1 - probs).clip(0)))


def _bet_on_ranks(events: Events, limit: float) -> Floats:
    """Return the log gain of a betting test that the AUC of shuffled rows is below `limit`.

    Each row with the rarer outcome is ranked within its own group of rows with the other outcome,
    so that the ranks are independent. A pair of rows has the product of their weights.
    """
    few, many = (np.flatnonzero(events.happened == side) for side in (1, 0))
    scores, weights = events.log_odds, events.sampling.weights
    if len(few) > len(many):
        few, many, scores = many, few, -scores
    if not len(few) or limit <= 0.5:  # With such a limit, the model had no proven skill to lose.
        return log_wealth(np.empty(0), 1)
    groups = many[: len(many) // len(few) * len(few)].reshape(len(few), -1)
    signs = np.sign(scores[few, None] - scores[groups])
    ranks = (1 + np.average(signs, axis=1, weights=weights[groups])) / 2
    pairs = Sampling(weights[few] * weights[groups].mean(axis=1), are_counts=False)
    return log_wealth(limit - ranks, 1 - limit, pairs.weights / pairs.unit_weight)
