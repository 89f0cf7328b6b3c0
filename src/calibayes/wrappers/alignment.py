"""Bringing the scores of cross-validation folds to one scale, so that one calibrator fits all.

An estimator's scores depend on its training rows. A strongly regularised model's margins grow with
their number, and its intercept follows their mix of classes. Two estimators are compared by their
scores of the same rows, which needs no labels and so also works for one fitted on all rows.
"""

from typing import NamedTuple

import numpy as np

from calibayes.data.arrays import Floats, ScoreKind, softmax, to_logits

#: Scores are aligned only if that moves them by at least this many standard deviations (RMS).
_MIN_CHANGE = 0.2
_MIN_PROBABILITY = 1e-3  # Without this floor, exact zeros would decide the scale.


class Alignment(NamedTuple):
    """The map from logits z to factor * z + offsets, which puts two estimators on one scale."""

    factor: float
    offsets: Floats  # (C,)

    def apply(self, scores: Floats, kind: ScoreKind) -> Floats:
        """Rescale (n, C) logits or probabilities. A class with probability 0 keeps it."""
        if kind == "logits":
            return self.factor * scores + self.offsets
        return softmax(np.where(scores > 0, self.apply(to_logits(scores, kind), "logits"), -np.inf))


def find_alignment(
    scores: Floats, target: Floats, kind: ScoreKind, weights: Floats
) -> Alignment | None:
    """Return the map that gives (n, C) `scores` the means and the spread of `target`.

    Both are scores of the same rows. The result is None if they are nearly alike already.
    """
    if kind == "probabilities":
        scores, target = (np.log(np.maximum(each, _MIN_PROBABILITY)) for each in (scores, target))
    known = np.isfinite(scores + target).all(axis=0)
    if known.sum() < 2 or not weights.any():
        return None
    (means, spread), (target_means, target_spread) = (
        _moments(each[:, known], weights) for each in (scores, target)
    )
    if not min(spread, target_spread) > 1e-12 * np.abs(target_means).max():
        return None
    change = np.sqrt((spread - target_spread) ** 2 + np.mean((means - target_means) ** 2))
    if change < _MIN_CHANGE * target_spread:
        return None
    offsets = np.zeros(scores.shape[1])
    offsets[known] = target_means - target_spread / spread * means
    return Alignment(target_spread / spread, offsets)


def _moments(logits: Floats, weights: Floats) -> tuple[Floats, float]:
    """Return each class's mean and the pooled standard deviation, after centring every row."""
    centred = logits - logits.mean(axis=1, keepdims=True)
    means = np.average(centred, axis=0, weights=weights)
    return means, float(np.sqrt(np.average((centred - means) ** 2, axis=0, weights=weights).mean()))
