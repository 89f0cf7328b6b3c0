"""How a batch of logits differs from clean rows, beyond what a new mix of classes explains."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from calibayes.calibrators.priors import most_likely_priors, reweight
from calibayes.predictions import Floats, Indices

_WAVES = 128
_DEEPEST = 40.0  # logits further below the top are all alike
_SLACK = 0.02  # of the distance. An imperfect calibrator leaves it above 0, however many rows.
_QUIET, _CLEAR = 2.5, 7.5  # times the squared distance that noise alone gives
_LEAST_SHARE = 0.01  # of its prior, at which a class counts as gone


class Signs(NamedTuple):
    """Of one batch."""

    distance: float  # from the nearest mix of clean rows, in their deviations
    noise: float  # the distance that could hide in so few rows
    sureness: float  # from 0 to 1, that the distance is no noise
    excess: Floats  # (C,), the log of each class's mean probability over its prior
    skew: float  # the total variation between the two
    confidence: float  # the rise of its mean, in deviations
    spread: float  # likewise, of the logits' log spread
    accuracy: float  # if only the mix has changed


@dataclass(frozen=True)
class Clean:
    """Each class's mean of some features, of which most are random waves of the logits.

    The distance between such means is the maximum mean discrepancy for a Gaussian kernel: Rahimi
    and Recht, "Random Features for Large-Scale Kernel Machines".
    """

    waves: Floats  # (C + 1, _WAVES), the last row their phases
    priors: Floats  # (C,), the mean prediction
    counts: Floats  # (C,)
    means: Floats  # (C, 2 + _WAVES)
    variances: Floats  # of the same shape

    @classmethod
    def of(cls, logits: Floats, probs: Floats, labels: Indices) -> Self:
        (rows, classes), random = logits.shape, np.random.RandomState(0)
        length = max(np.sqrt(np.square(_centred(logits)).sum(axis=1).mean()), 1e-6)
        frequencies = random.standard_normal((classes, _WAVES)) / length
        waves = np.vstack([frequencies, random.uniform(0, 2 * np.pi, _WAVES)])
        values = _features(waves, logits, probs)
        by_label = sparse.csr_array((np.ones(rows), (labels, np.arange(rows))), (classes, rows))
        counts, overall = by_label.sum(axis=1)[:, None], values.var(axis=0) + 1e-12
        means = np.where(counts > 0, by_label @ values / counts.clip(1), values.mean(axis=0))
        variances = (by_label @ (values - means[labels]) ** 2 + overall) / counts.clip(1)
        return cls(waves, probs.mean(axis=0), counts[:, 0], means, variances)

    def signs_of(self, logits: Floats, probs: Floats) -> Signs:
        rows, priors = len(probs), self.priors
        remixed = reweight(probs, most_likely_priors(probs, priors, strength=1) / priors)
        residuals = _features(self.waves, logits, probs) - remixed @ self.means
        units = self.counts @ self.variances / self.counts.sum()
        of_means = (remixed.mean(axis=0) ** 2 / self.counts.clip(0.5)) @ self.variances
        errors = ((residuals.var(axis=0) / rows + of_means) / units)[2:].mean()
        moves = residuals.mean(axis=0) / np.sqrt(units)
        square, noise = np.square(moves[2:]).mean(), errors + _SLACK**2

        # James and Stein's shrinkage, since with many classes most of the deviation is noise.
        deviation = probs.mean(axis=0) - priors
        by_chance = (probs.var(axis=0) / priors).sum() / rows
        deviation *= max(0, 1 - by_chance / max((deviation**2 / priors).sum(), 1e-300))
        return Signs(
            distance=float(np.sqrt(max(square - errors, 0))),
            noise=float(np.sqrt(noise)),
            sureness=float(
                np.interp(np.log(square / noise + 1e-300), np.log([_QUIET, _CLEAR]), [0, 1])
            ),
            excess=np.log1p(deviation / priors / (1 + _LEAST_SHARE)),
            skew=float(np.abs(deviation).sum() / 2),
            confidence=float(moves[0]),
            spread=float(moves[1]),
            accuracy=float(remixed[np.arange(rows), probs.argmax(axis=1)].mean()),
        )


def _centred(logits: Floats) -> Floats:
    near = (logits - logits.max(axis=1, keepdims=True)).clip(-_DEEPEST)
    return np.asarray(near - near.mean(axis=1, keepdims=True))


def _features(waves: Floats, logits: Floats, probs: Floats) -> Floats:
    centred = _centred(logits)
    spread = np.log(centred.std(axis=1) + 0.01)
    return np.column_stack([probs.max(axis=1), spread, np.cos(centred @ waves[:-1] + waves[-1])])
