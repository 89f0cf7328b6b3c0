"""Combining the predictions of an ensemble's M members, which have equal weights.

The members are on the first axis of every array.
"""

import numpy as np
from scipy.special import entr, log_softmax, logsumexp

from calibayes.data.arrays import Floats, ScoreKind
from calibayes.metrics.uncertainty import Uncertainty


def pooled(scores: Floats, kind: ScoreKind) -> Floats:
    """Average the members' probabilities, and return (n, C) scores of the same kind as the input.

    `scores` has the shape (M, n, C). The logits of a single member are returned unchanged, because
    their overall level is useful information for a calibrator.
    """
    if kind == "probabilities" or len(scores) == 1:
        return np.asarray(scores.mean(axis=0))
    return np.asarray(logsumexp(log_softmax(scores, axis=2), axis=0, b=1 / len(scores)))


def split_entropy(probs: Floats) -> Uncertainty:
    """Split the entropy of the mean of (M, n, C) probabilities into two parts.

    The aleatoric part is the members' mean entropy. The epistemic part is the mutual information
    between the label and the member.
    """
    total = entr(probs.mean(axis=0)).sum(axis=1)
    aleatoric = np.minimum(entr(probs).sum(axis=2).mean(axis=0), total)
    return Uncertainty(total, aleatoric, total - aleatoric)


def split_variance(means: Floats, variances: Floats) -> Uncertainty:
    """Split the variance of a mixture of Gaussians, given as (M, n) arrays, into two parts.

    The aleatoric part is the members' mean variance. The epistemic part is the variance of the
    members' means.
    """
    aleatoric, epistemic = variances.mean(axis=0), means.var(axis=0)
    return Uncertainty(aleatoric + epistemic, aleatoric, epistemic)
