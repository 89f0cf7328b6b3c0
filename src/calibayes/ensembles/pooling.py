"""An ensemble as a mixture of its M members, with equal weights. Members are the first axis."""

import numpy as np
from scipy.special import entr, log_softmax, logsumexp

from calibayes.data.arrays import Floats, ScoreKind
from calibayes.metrics.uncertainty import Uncertainty


def pooled(scores: Floats, kind: ScoreKind) -> Floats:
    """(n, C) scores of the same kind, for the mean of the (M, n, C) members' probabilities.

    One member's logits stay as they are, since their level tells a calibrator something.
    """
    if kind == "probabilities" or len(scores) == 1:
        return np.asarray(scores.mean(axis=0))
    return np.asarray(logsumexp(log_softmax(scores, axis=2), axis=0, b=1 / len(scores)))


def split_entropy(probs: Floats) -> Uncertainty:
    """H[mean p] = mean H[p] + the mutual information of label and member, for (M, n, C)."""
    total = entr(probs.mean(axis=0)).sum(axis=1)
    aleatoric = np.minimum(entr(probs).sum(axis=2).mean(axis=0), total)
    return Uncertainty(total, aleatoric, total - aleatoric)


def split_variance(means: Floats, variances: Floats) -> Uncertainty:
    """The mixture's variance = the mean variance + the variance of the means, for (M, n)."""
    aleatoric, epistemic = variances.mean(axis=0), means.var(axis=0)
    return Uncertainty(aleatoric + epistemic, aleatoric, epistemic)
