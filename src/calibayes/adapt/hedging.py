"""Limit the harm of a shift correction if the batch only has unusual class frequencies.

A shift makes a model over-predict a few classes. A batch that truly consists of those classes has
much the same scores, and no test on the scores tells the two cases apart reliably. Each skewed mix
that could explain the batch is therefore a scenario: a distribution of the labels of its rows. The
answer is the mixture of the correction, the plain calibrator and the scenarios that has the lowest
NLL if the correction is right, subject to

    NLL of the mixture <= limit * NLL of the plain calibrator, in every scenario.

A correction or a scenario is one row of a table of repairs: softmax(scale * log p + biases).
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.optimize import minimize

from calibayes.adapt.repairs import BIASES, SCALE, SHARE, no_repairs
from calibayes.data.arrays import PROBABILITY_FLOOR, Floats, Indices, softmax

_LIMITS = 1.01, 1.05  # The largest allowed ratios of NLL, at the severities 0 and 1.
# Pairs and triples of classes are formed among this many of the most predicted classes.
_CLASSES_IN_PAIRS, _CLASSES_IN_TRIPLES = 7, 4
# A scenario with all classes keeps this share of the correction's log scale.
_SCENARIO_SOFTNESS = 0.6
_ABSENT = -1e4  # The bias of a class that a scenario rules out.
_MATCHING_STEPS = 25
_MIN_SHARE = 1e-4


def biases_for_mix(logits: Floats, mix: Floats) -> Floats:
    """Find the biases that give softmax(logits + biases) the mean `mix`, by Sinkhorn scaling."""
    probs, weights = softmax(logits) + 1e-30, np.ones(len(mix))
    for _ in range(_MATCHING_STEPS):
        weights = (mix + 1e-30) / (np.reciprocal(probs @ weights) @ probs)
        weights /= weights.max()
    return np.log(weights)


def skewed_scenarios(log_probs: Floats, priors: Floats, scale: float, severity: float) -> Floats:
    """Return a table of scenarios: skewed class frequencies that could explain a batch's scores.

    Parameters
    ----------
    log_probs
        The plain calibrator's log-probabilities, of shape (rows, C).
    priors
        The (C,) mix of the clean rows.
    scale
        The scale of the correction, at most 1.
    severity
        From 0 to 1. At 0 a new mix could explain nearly all of the change, so the scenarios take
        the calibrator's probabilities as they are. At 1 the shift is real: the scenarios with many
        classes are softer, and one class can hold little more than half of the rows.
    """
    classes = len(priors)
    subsets = list(_subsets(np.argsort(-np.exp(log_probs).mean(axis=0))))
    table = no_repairs(classes, len(subsets))
    for row, subset in zip(table, subsets, strict=True):
        present = log_probs[:, subset]
        mix = _capped(softmax(present).mean(axis=0), priors[subset], severity)
        row[SCALE] = scale ** (_SCENARIO_SOFTNESS * severity * (len(subset) / classes) ** 2)
        row[BIASES] = _ABSENT
        row[BIASES][subset] = biases_for_mix(row[SCALE] * present, mix)
    return table


def hedge(log_probs: Floats, correction: Floats, scenarios: Floats, severity: float) -> Floats:
    """Blend a shift correction with other predictions, to bound the NLL if it is mistaken.

    The other predictions are those of the unchanged model and of the skewed `scenarios`.
    """
    (rows, classes), limit = log_probs.shape, np.interp(severity, (0, 1), _LIMITS)
    table = np.vstack([correction, no_repairs(classes), scenarios])
    answers = answers_of(table, log_probs).reshape(len(table), -1)
    truth = answers[0] / rows
    # With these weights, a weighted sum of log-probabilities is minus a scenario's loss ratio.
    weights = answers[2:] / (-answers[2:] @ log_probs.ravel() + 1e-9)[:, None]
    is_harmed = -weights @ np.log(answers[0] + PROBABILITY_FLOOR) > limit
    if not is_harmed.any():
        return correction
    is_used = np.append([True, True], is_harmed)
    table, answers = table[is_used], answers[is_used] + 1e-12

    def loss(shares: Floats) -> tuple[float, Floats]:
        mixed = shares @ answers
        return -truth @ np.log(mixed), -answers @ (truth / mixed)

    def slack(shares: Floats) -> Floats:
        return np.asarray(limit + weights @ np.log(shares @ answers))

    plain = np.eye(len(table))[1]
    constraints = [
        {"type": "eq", "fun": lambda x: x.sum() - 1},
        {"type": "ineq", "fun": slack, "jac": lambda x: weights / (x @ answers) @ answers.T},
    ]
    start, bounds = (plain + 1 / len(table)) / 2, [(1e-9, 1)] * len(table)
    found = minimize(loss, start, jac=True, bounds=bounds, constraints=constraints, tol=1e-3).x
    shares = np.where(found > _MIN_SHARE, found, 0) + _MIN_SHARE * plain
    shares /= shares.sum()
    # The loss is convex, so this step towards the plain calibrator meets any constraint that the
    # optimiser left unmet.
    allowed = limit - 1
    step = allowed / (allowed - min(0, slack(shares).min()))
    table[:, SHARE] = step * shares + (1 - step) * plain
    return np.asarray(table[table[:, SHARE] > 0])


def highest_accuracy(log_probs: Floats, scenarios: Floats) -> float:
    """Return a batch's highest expected accuracy over the candidate class distributions."""
    tops = answers_of(scenarios, log_probs)[:, np.arange(len(log_probs)), log_probs.argmax(axis=1)]
    return float(tops.mean(axis=1).max())


def answers_of(table: Floats, log_probs: Floats) -> Floats:
    """Return the (K, rows, C) probabilities under each of K scale-and-bias adjustments."""
    return np.stack([softmax(row[SCALE] * log_probs + row[BIASES]) for row in table])


def _subsets(ranked: Indices) -> Iterator[Indices]:
    """Yield subsets of the most predicted classes: pairs, triples, all classes, half, and so on."""
    for size, among in ((2, _CLASSES_IN_PAIRS), (3, _CLASSES_IN_TRIPLES)):
        if size < len(ranked):
            yield from map(np.array, combinations(ranked[:among], size))
    size = len(ranked)
    while size == len(ranked) or size > 3:
        yield ranked[:size]
        size //= 2


def _capped(mix: Floats, priors: Floats, severity: float) -> Floats:
    """Move class frequencies towards the priors until the largest frequency is plausible."""
    usual, top = priors / priors.sum(), mix.argmax()
    cap = 1 - severity * (1 - max(0.5, 0.2 + 0.8 * usual[top]))
    if mix[top] <= cap:
        return mix
    return np.asarray(usual + (mix - usual) * (cap - usual[top]) / (mix[top] - usual[top]))
