"""Harm that a tolerance in nats cannot see: with 1% events, the whole loss is about 0.05 nats."""

import numpy as np
from scipy.special import entr, ndtri

from calibayes.metrics.discrimination import auc_and_precision
from calibayes.metrics.events import Events
from calibayes.predictions import PROBABILITY_FLOOR, Floats, Indices
from calibayes.shift.evidence import log_wealth
from calibayes.shift.state import LabelledRows, Policy, Skill

#: Logarithms of the factors by which a class's events may be off, beyond what is tolerated.
FACTORS = np.array([0.15, 0.35, 0.7, 1.4, -0.15, -0.35, -0.7, -1.4])


def measure_skill(probs: Floats, labels: Indices) -> Skill:
    hot = labels[:, None] == np.arange(probs.shape[1])
    observed, commonest = hot.sum(axis=0).astype(float), int(np.bincount(labels).argmax())
    auc = auc_and_precision(events_of(probs, labels, commonest))[0]
    return Skill(
        base_loss=float(entr(observed / len(labels)).sum()),
        observed=observed,
        expected=probs.sum(axis=0),
        variance=np.square(hot - probs).sum(axis=0),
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
    """(C, 8) log wealth of bets that a class has more rows than were expected, or fewer.

    While a count's mean is at most m, exp(t count - (e^t - 1) m) has a mean of at most 1 for any
    t > 0, and likewise for at least m and t < 0. A ratio that the reference could have is no harm.
    """
    margin = -ndtri(policy.share / (len(skill.observed) - 1)) * np.sqrt(skill.variance + 1)
    low, high = (skill.observed + np.stack([-margin, margin])) / skill.expected
    low, high = np.clip(low, 0, 1 / policy.events_factor), np.maximum(high, policy.events_factor)
    limits = np.where(FACTORS > 0, high[:, None], low[:, None]) * new.served.sum(axis=0)[:, None]
    counts = np.bincount(new.labels, minlength=len(limits))
    return np.asarray(counts[:, None] * FACTORS - np.expm1(FACTORS) * limits)
