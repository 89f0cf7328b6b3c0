"""How a batch of logits differs from clean rows, beyond what a new mix of classes explains."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from calibayes.calibrators.priors import most_likely_priors, reweight
from calibayes.data.arrays import Floats, Indices, softmax

_WAVES = 128
_DEEPEST = 40.0  # logits further below the top are all alike
_SLACK = 0.02  # of the distance. An imperfect calibrator leaves it above 0, however many rows.
_QUIET, _CLEAR = 2.5, 7.5  # times the squared distance that noise alone gives
_WIDEST = 0.85  # share of the clean rows that a filter lets through, to be noticed
_DOMINANT = 0.8  # Classes with this total prior may be all predictions without a filter.
_NEAR_TIE, _MAX_NEAR_TIES = 0.25, 10  # in deviations of the margins, and in rows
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
    is_filtered: bool  # it is like the clean rows within some range of confidence
    is_chosen_by_class: bool  # its rows seem to be those of some predicted classes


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
    quantiles: Floats  # (2, 201), of `_confidences`
    collisions: Floats  # the chance that two rows have the same scores, as a forest's votes may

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
        quantiles = np.quantile(_confidences(logits, probs), np.linspace(0, 1, 201), axis=1).T
        return cls(
            waves,
            probs.mean(axis=0),
            counts[:, 0],
            means,
            variances,
            quantiles,
            np.array(_collisions(logits)),
        )

    def signs_of(self, logits: Floats, probs: Floats) -> Signs:
        rows, priors = len(probs), self.priors
        repeats = max(0, _collisions(logits) - 2 * float(self.collisions))
        distinct = rows / (1 + (rows - 1) * repeats)  # a row that is sent again says nothing new
        remixed = reweight(probs, most_likely_priors(probs, priors, strength=1) / priors)
        residuals = _features(self.waves, logits, probs) - remixed @ self.means
        units = self.counts @ self.variances / self.counts.sum()
        of_means = (remixed.mean(axis=0) ** 2 / self.counts.clip(0.5)) @ self.variances
        errors = ((residuals.var(axis=0) / distinct + of_means) / units)[2:].mean()
        moves = residuals.mean(axis=0) / np.sqrt(units)
        square, noise = np.square(moves[2:]).mean(), errors + _SLACK**2

        # James and Stein's shrinkage, since with many classes most of the deviation is noise.
        deviation = probs.mean(axis=0) - priors
        by_chance = (probs.var(axis=0) / priors).sum() / distinct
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
            is_filtered=any(map(_fills_a_range, _confidences(logits, probs), self.quantiles)),
            is_chosen_by_class=any(
                _is_chosen_by_class(each, priors) for each in (logits, np.log(probs + 1e-300))
            ),
        )


def _confidences(logits: Floats, probs: Floats) -> Floats:
    return np.stack([softmax(logits).max(axis=1), probs.max(axis=1)])


def _fills_a_range(values: Floats, quantiles: Floats) -> bool:
    """Whether their ranks among clean rows are even over a part. A shift's thin out instead."""
    ranks = np.sort(np.interp(values, quantiles, np.linspace(0, 1, len(quantiles))))
    unevenness = np.abs(ranks - np.linspace(ranks[0], ranks[-1], len(ranks))).max()
    width = ranks[-1] - ranks[0]
    return bool(width < _WIDEST and unevenness < width * (0.05 + 1.5 / np.sqrt(len(ranks))))


def _is_chosen_by_class(scores: Floats, priors: Floats) -> bool:
    """Return whether all rows predict one class, or stop at the boundary to the other classes.

    If many rows of an unfiltered batch nearly predict a class, some rows do predict it. With many
    classes, near ties with a new class are about as common as classes that are predicted once.
    """
    counts = np.bincount(scores.argmax(axis=1), minlength=len(priors))
    if counts.all() or priors[counts > 0].sum() > _DOMINANT:
        return False
    scores = _centred(scores)
    margins = scores.max(axis=1) - scores[:, counts == 0].max(axis=1)
    near_ties = np.sum(margins < _NEAR_TIE * margins.std())
    usual = min(_MAX_NEAR_TIES, len(scores) / 25) + 3 * np.sum(counts == 1)
    return bool(counts.max() == len(scores) or near_ties > usual)


def _collisions(logits: Floats) -> float:
    counts = np.unique(logits, axis=0, return_counts=True)[1]
    return float(counts @ (counts - 1) / (len(logits) * (len(logits) - 1)))


def _centred(logits: Floats) -> Floats:
    near = (logits - logits.max(axis=1, keepdims=True)).clip(-_DEEPEST)
    return np.asarray(near - near.mean(axis=1, keepdims=True))


def _features(waves: Floats, logits: Floats, probs: Floats) -> Floats:
    centred = _centred(logits)
    spread = np.log(centred.std(axis=1) + 0.01)
    return np.column_stack([probs.max(axis=1), spread, np.cos(centred @ waves[:-1] + waves[-1])])
