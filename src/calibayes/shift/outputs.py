"""Whether two sets of a model's outputs come from one distribution. It needs no labels.

After Rabanser, Günnemann and Lipton, "Failing Loudly: An Empirical Study of Methods for Detecting
Dataset Shift".
"""

import numpy as np
from scipy.special import kolmogorov

from calibayes.calibrators.priors import features, mix_test
from calibayes.predictions import Floats, softmax


def p_value(first: Floats, second: Floats) -> float:
    """For (n, C) and (m, C) logits: a test of the mean prediction, and one of each feature's
    distribution. Bonferroni gives each kind half of the level.
    """
    means = [softmax(each).mean(axis=0) for each in (first, second)]
    of_mix = mix_test(means[0], len(first), means[1], len(second))[1]
    # Rounded, so that a tie stays one whatever precision a file was written with.
    columns = [np.sort(features(each).round(4).T) for each in (first, second)]
    size = np.sqrt(len(first) * len(second) / (len(first) + len(second)))
    of_features = len(columns[0]) * kolmogorov(size * max(map(distance, *columns)))
    return min(1.0, 2 * of_mix, 2 * float(of_features))


def distance(first: Floats, second: Floats) -> float:
    """Kolmogorov and Smirnov's, between sorted samples."""
    both = np.concatenate([first, second])
    below = [np.searchsorted(each, both, side="right") / len(each) for each in (first, second)]
    return float(np.abs(below[0] - below[1]).max())
