"""Scores whose right calibration is known."""

import numpy as np
from scipy.special import softmax


def overconfident(rows=300, classes=3, temperature=3.0, seed=0):
    """Logits, and labels drawn from softmax(logits / temperature)."""
    rng = np.random.default_rng(seed)
    honest = rng.normal(scale=2.0, size=(rows, classes))
    labels = (softmax(honest, axis=1).cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
    return honest * temperature, labels
