"""Scores whose right calibration is known."""

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, ndtr, softmax


def overconfident(rows=300, classes=3, temperature=3.0, seed=0):
    """Logits, and labels drawn from softmax(logits / temperature)."""
    rng = np.random.default_rng(seed)
    honest = rng.normal(scale=2.0, size=(rows, classes))
    return honest * temperature, draw_labels(softmax(honest, axis=1), rng)


def by_region(seed, rows=1500, factor=8):
    """A frame of risks whose odds are too low in one region. The body weight means nothing."""
    import pandas as pd  # Most tests need no data frame.

    random = np.random.default_rng(seed)
    log_odds, region = random.normal(-1, 1, rows), random.choice(["007", "010", "120"], rows)
    labels = log_odds + np.log(factor) * (region == "007") > random.logistic(size=rows)
    columns = {"prob": expit(log_odds), "label": labels.astype(int), "region": region}
    return pd.DataFrame(columns | {"weight": random.uniform(50, 90, rows).round(1)})


def draw_labels(probs, rng):
    return (probs.cumsum(axis=1) < rng.random((len(probs), 1))).sum(axis=1)


def of_classes(rows, random, mix=(1, 1, 1, 1)):
    """Logits that are calibrated for an even mix. Each class's look the same in any `mix`."""
    labels = random.choice(len(mix), rows, p=np.divide(mix, np.sum(mix)))
    return 2 * (2 * np.eye(len(mix))[labels] + random.normal(size=(rows, len(mix)))), labels


def faded(fog, kind=0, rows=1000, classes=6, mix=None):
    """Logits whose signal fades by that share, while the `kind` decides which classes gain."""
    random = np.random.default_rng([kind, round(100 * fog)])
    labels = random.choice(classes, rows, p=mix)
    pull = np.random.default_rng(kind).permutation(np.linspace(0, 1, classes) ** 3)
    signal = (1 - fog) * 2.5 * np.eye(classes)[labels] + 2.5 * fog * pull
    return 2 * (signal + random.normal(size=signal.shape)), labels


def several_labels(rows, count, level=-3.0, spread=0.3):
    """Overconfident log-odds, each with its own bias, the labels, and their true chances."""
    rng = np.random.default_rng(0)
    honest = rng.normal(level + rng.normal(size=count) / 2, 1.5, (rows, count))
    truth = honest + spread * rng.normal(size=count)
    return 2 * honest + 1, (truth > rng.logistic(size=truth.shape)).astype(int), expit(truth)


def visits(people, each, seed, shift=0.0):
    """Risks, labels and people, whose rows have similar risks and share the luck of the outcome.

    The risks are calibrated if `shift` is 0.
    """
    random, ids = np.random.default_rng(seed), np.arange(people).repeat(each)
    log_odds = 2.4 * random.normal(size=people)[ids] + 0.7 * random.normal(size=len(ids)) - 1
    return expit(log_odds), 1 * (random.random(people)[ids] < expit(log_odds + shift)), ids


def series(rows, seed, correlation=0.9):
    """Calibrated risks and their labels, both with a first-order serial correlation."""
    shocks = np.random.default_rng(seed).normal(size=(2, rows + 200))
    scores, luck = lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], shocks)[:, 200:]
    risks = expit(2.5 * scores - 1)
    return risks, 1 * (ndtr(luck) < risks)
