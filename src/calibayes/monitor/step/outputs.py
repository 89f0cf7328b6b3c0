"""Whether two sets of a model's outputs come from one distribution. It needs no labels.

After Rabanser, Günnemann and Lipton, "Failing Loudly: An Empirical Study of Methods for Detecting
Dataset Shift".
"""

import numpy as np
from scipy.special import kolmogorov
from scipy.stats import ks_2samp

from calibayes.adapt.priors import mix_test
from calibayes.data.arrays import Floats, softmax
from calibayes.model.class_mix import summary_features


def p_value(first: Floats, second: Floats) -> float:
    """For (n, C) and (m, C) logits: a test of the mean prediction, and one of each feature's
    distribution. Bonferroni gives each kind half of the level.
    """
    means = [softmax(each).mean(axis=0) for each in (first, second)]
    of_mix = mix_test(means[0], len(first), means[1], len(second))[1]
    # Rounded, so that a tie stays one whatever precision a file was written with.
    columns = [summary_features(each).round(4) for each in (first, second)]
    distances = ks_2samp(*columns, method="asymp").statistic
    # The limiting distribution, which at these sizes errs towards no alarm.
    size = np.sqrt(len(first) * len(second) / (len(first) + len(second)))
    of_features = len(distances) * kolmogorov(size * distances.max())
    return min(1.0, 2 * of_mix, 2 * float(of_features))
