"""Harm that a tolerance in nats cannot see: with 1% events, the whole loss is about 0.05 nats."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, ndtri

from calibayes.metrics.discrimination import auc_and_precision
from calibayes.metrics.events import Events
from calibayes.predictions import PROBABILITY_FLOOR, Floats, Indices
from calibayes.shift.evidence import log_wealth
from calibayes.shift.state import LabelledRows, Policy, Skill

#: How far a class's log-odds may be off, beyond what is tolerated. Each is one bet.
OFFSETS = np.array([0.25, 0.5, 1, -0.25, -0.5, -1])

_LEFT_BY_A_REPAIR = 0.3  # of a miscount, if it counts as mended


def measure_skill(probs: Floats, labels: Indices) -> Skill:
    hot = labels[:, None] == np.arange(probs.shape[1])
    observed, commonest = hot.sum(axis=0).astype(float), int(np.bincount(labels).argmax())
    curvature = (probs * (1 - probs)).sum(axis=0) + 1
    auc = auc_and_precision(events_of(probs, labels, commonest))[0]
    return Skill(
        base_loss=float(entr(observed / len(labels)).sum()),
        offsets=(hot - probs).sum(axis=0) / curvature,
        offset_errors=np.sqrt(np.square(hot - probs).sum(axis=0) + 1) / curvature,
        commonest=commonest,
        auc=auc.value if auc else 0.5,
        auc_error=(auc.value - auc.low) / 2 if auc else 0.5,
    )


def events_of(probs: Floats, labels: Indices, event: int) -> Events:
    """That class against the rest."""
    sides = probs[:, event], np.delete(probs, event, axis=1).sum(axis=1)
    own, rest = (np.log(np.maximum(each, PROBABILITY_FLOOR)) for each in sides)
    return Events(own - rest, 1.0 * (labels == event))


def least_auc(skill: Skill, policy: Policy) -> float:
    """Below it, more of the skill is gone than is tolerated, beyond the reference's noise."""
    tolerated = skill.auc - policy.skill_share * (skill.auc - 0.5)
    return float(min(tolerated, skill.auc + ndtri(policy.share) * skill.auc_error))


def bet_on_lost_skill(new: LabelledRows, skill: Skill, policy: Policy) -> Floats:
    """The log wealth of bets that the AUC of the commonest class against the rest is too low.

    Each row of the rarer side is ranked among its own group of the other's, so the ranks are
    independent. The rows must come in a random order.
    """
    events, limit = events_of(new.plain, new.labels, skill.commonest), least_auc(skill, policy)
    few, many = (events.log_odds[events.happened == side] for side in (1, 0))
    if len(few) > len(many):
        few, many = -many, -few
    if not len(few) or limit <= 0.5:  # then there was no sure skill to lose
        return log_wealth(np.empty(0), 1)
    groups = many[: len(many) // len(few) * len(few)].reshape(len(few), -1)
    ranks = (1 + np.sign(few[:, None] - groups).mean(axis=1)) / 2
    return log_wealth(limit - ranks, 1 - limit)


def bet_on_miscounts(new: LabelledRows, skill: Skill, policy: Policy) -> Floats:
    """(C, 6) log wealth of bets that a class comes up more often than expected, or less.

    Each is a likelihood ratio between two offsets of the class's log-odds: the furthest that is
    tolerated, or that the reference could have had, and one beyond it. The probabilities are those
    before any repair, which would else end the evidence before the alarm.
    """
    margin = -ndtri(policy.share / (len(skill.offsets) - 1)) * skill.offset_errors
    high = np.maximum(skill.offsets + margin, np.log(policy.events_factor)).clip(max=50)
    low = np.minimum(skill.offsets - margin, -np.log(policy.events_factor)).clip(min=-50)
    counts, won = np.bincount(new.labels, minlength=len(high)), []
    for offset in OFFSETS:
        odds = new.plain * np.exp(high if offset > 0 else low)
        at_limit = odds / (odds + (1 - new.plain).clip(0))
        won.append(offset * counts - np.log1p(np.expm1(offset) * at_limit).sum(axis=0))
    return np.stack(won, axis=1)


def are_mended(rows: LabelledRows) -> NDArray[np.bool_]:
    """For each class, whether the repairs have closed most of the gap to its count."""
    counts = np.bincount(rows.labels, minlength=rows.plain.shape[1])
    before, after = (np.abs(counts - each.sum(axis=0)) for each in (rows.plain, rows.served))
    return np.asarray(after < _LEFT_BY_A_REPAIR * before)
