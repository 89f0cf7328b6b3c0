"""Harm that a tolerance in nats cannot see: with 1% events, the whole loss is about 0.05 nats."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from calibayes.data.arrays import PROBABILITY_FLOOR, Floats, Indices
from calibayes.metrics.discrimination import auc_and_precision
from calibayes.metrics.events import Events
from calibayes.monitor.step.evidence import log_wealth
from calibayes.monitor.step.state import LabelledRows, Policy, Skill

#: How far a class's log-odds may be off, beyond what is tolerated. Each is one bet.
OFFSETS = np.array([0.25, 0.5, 1, -0.25, -0.5, -1])

_NEWTON_STEPS = 8
_MOST_WATCHED, _LABELS_FOR_AN_AUC = 5, 10
_LEFT_BY_A_REPAIR = 0.3  # of a miscount, if it counts as mended


def measure_skill(probs: Floats, labels: Indices) -> Skill:
    hot = labels[:, None] == np.arange(probs.shape[1])
    counts, offsets = hot.sum(axis=0), np.zeros(probs.shape[1])
    for _ in range(_NEWTON_STEPS):
        moved = _with_offsets(probs, offsets)
        curvature = (moved * (1 - moved)).sum(axis=0) + 1
        offsets += np.clip((counts - moved.sum(axis=0)) / curvature, -1, 1)
    by_rarity = np.argsort(counts, kind="stable")[:-1]
    enough = by_rarity[counts[by_rarity] >= _LABELS_FOR_AN_AUC]
    watched = (enough if len(enough) else by_rarity)[:_MOST_WATCHED]
    aucs = [auc_and_precision(events_of(probs, labels, each))[0] for each in watched]
    return Skill(
        shares=counts / len(labels),
        offsets=offsets,
        offset_errors=np.sqrt(np.square(hot - moved).sum(axis=0) + 1) / curvature,
        watched=watched,
        aucs=np.array([auc.value if auc else 0.5 for auc in aucs]),
        auc_errors=np.array([(auc.value - auc.low) / 2 if auc else 0.5 for auc in aucs]),
    )


def _with_offsets(probs: Floats, offsets: Floats) -> Floats:
    """Each class's probability, with its log-odds against the rest moved by its offset."""
    odds = probs * np.exp(offsets)
    return np.asarray(odds / (odds + (1 - probs).clip(0)))


def events_of(probs: Floats, labels: Indices, event: int) -> Events:
    """That class against the rest."""
    sides = probs[:, event], np.delete(probs, event, axis=1).sum(axis=1)
    own, rest = (np.log(np.maximum(each, PROBABILITY_FLOOR)) for each in sides)
    return Events(own - rest, 1.0 * (labels == event))


def least_aucs(skill: Skill, policy: Policy) -> Floats:
    """Below these, more of the skill is gone than is tolerated, beyond the reference's noise."""
    tolerated = skill.aucs - policy.skill_share * (skill.aucs - 0.5)
    margins = -ndtri(policy.share / len(skill.watched)) * skill.auc_errors
    return np.asarray(np.minimum(tolerated, skill.aucs - margins))


def bet_on_lost_skill(new: LabelledRows, skill: Skill, policy: Policy) -> Floats:
    """(k, stakes) log wealth of bets that a watched class's AUC against the rest is too low."""
    pairs = zip(skill.watched, least_aucs(skill, policy), strict=True)
    return np.stack([_bet_on_ranks(events_of(new.plain, new.labels, k), x) for k, x in pairs])


def _bet_on_ranks(events: Events, limit: float) -> Floats:
    """Each row of the rarer side is ranked among its own group of the other's, so the ranks are
    independent. The rows must come in a random order.
    """
    few, many = (events.log_odds[events.happened == side] for side in (1, 0))
    if len(few) > len(many):
        few, many = -many, -few
    if not len(few) or limit <= 0.5:  # then there was no sure skill to lose
        return log_wealth(np.empty(0), 1)
    groups = many[: len(many) // len(few) * len(few)].reshape(len(few), -1)
    ranks = (1 + np.sign(few[:, None] - groups).mean(axis=1)) / 2
    return log_wealth(limit - ranks, 1 - limit)


def tolerated_offsets(skill: Skill, policy: Policy) -> tuple[Floats, Floats]:
    """Return the lowest and the highest offset of each class's log-odds that is no harm."""
    margin = -ndtri(policy.share / (len(skill.offsets) - 1)) * skill.offset_errors
    high = np.maximum(skill.offsets + margin, np.log(policy.events_factor)).clip(max=50)
    low = np.minimum(skill.offsets - margin, -np.log(policy.events_factor)).clip(min=-50)
    return low, high


def bet_on_miscounts(new: LabelledRows, skill: Skill, policy: Policy) -> Floats:
    """(C, 6) log wealth of bets that a class comes up more often than expected, or less.

    Each is a likelihood ratio between two offsets of the class's log-odds: the furthest that is
    tolerated, or that the reference could have had, and one beyond it. The probabilities are those
    before any repair, which would else end the evidence before the alarm.
    """
    low, high = tolerated_offsets(skill, policy)
    counts, won = np.bincount(new.labels, minlength=len(high)), []
    for offset in OFFSETS:
        at_limit = _with_offsets(new.plain, high if offset > 0 else low)
        won.append(offset * counts - np.log1p(np.expm1(offset) * at_limit).sum(axis=0))
    return np.stack(won, axis=1)


def are_mended(rows: LabelledRows) -> NDArray[np.bool_]:
    """For each class, whether the repairs have closed most of the gap to its count."""
    counts = np.bincount(rows.labels, minlength=rows.plain.shape[1])
    before, after = (np.abs(counts - each.sum(axis=0)) for each in (rows.plain, rows.served))
    return np.asarray(after < _LEFT_BY_A_REPAIR * before)
