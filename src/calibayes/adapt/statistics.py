"""Statistics of how a batch differs from unshifted rows, beyond what label shift explains."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from calibayes.adapt.priors import most_likely_priors
from calibayes.data.arrays import Floats, floor_masks, reweight, softmax
from calibayes.data.rows import Rows
from calibayes.model.class_mix import sums_by_label
from calibayes.storage.tree import Stored

_WAVES = 128  # The number of random Fourier features.
_MAX_DEPTH = 40.0  # Logits that lie further below a row's largest logit are treated alike.
_SLACK = 0.02  # An imperfect calibrator leaves this distance, however many rows there are.
#: The squared distances, as multiples of the noise, between which certainty rises from 0 to 1.
_QUIET, _CLEAR = 2.5, 7.5
_MAX_FILTER_WIDTH = 0.85  # A confidence filter that keeps a larger share of rows is not detected.
_DOMINANT = 0.8  # A batch is not filtered by class if its predicted classes have this total prior.
_NEAR_TIE, _MAX_NEAR_TIES = 0.25, 10  # A near tie's margin in standard deviations, and a count.
_MIN_SHARE = 0.01  # A class counts as absent once its share falls to this fraction of its prior.


class ShiftStatistics(NamedTuple):
    """Statistics of how one batch of scores differs from the clean (unshifted) rows."""

    distance: float  # The distance from the nearest mix of clean rows, in standard deviations.
    noise: float  # The distance that sampling noise alone could produce in a batch of this size.
    certainty: float  # From 0 to 1: how certain it is that the distance is not noise.
    excess: Floats  # (C,), the logarithm of each class's mean probability divided by its prior.
    skew: float  # The total variation distance between the mean probabilities and the priors.
    confidence: float  # The rise of the mean confidence, in standard deviations.
    spread: float  # The rise of the mean log spread of the logits, in standard deviations.
    accuracy: float  # The expected accuracy if only the mix of classes has changed.
    is_filtered: bool  # Whether the batch resembles the clean rows in some range of confidence.
    is_chosen_by_class: bool  # Whether the rows seem to be selected by their predicted class.


@dataclass(frozen=True, eq=False)
class CleanRows(Stored):
    """A summary of unshifted rows: each class's mean of random Fourier features of the logits.

    The distance between such means approximates the maximum mean discrepancy for a Gaussian kernel.
    See Rahimi and Recht, "Random Features for Large-Scale Kernel Machines".
    """

    waves: Floats  # (C + 1, _WAVES): the frequencies, with the phases in the last row.
    priors: Floats  # (C,), the mean prediction.
    counts: Floats  # (C,), the number of rows with each label.
    means: Floats  # (C, 2 + _WAVES)
    variances: Floats  # (C, 2 + _WAVES)
    quantiles: Floats  # (2, 201), of the raw and of the calibrated confidence.
    collisions: Floats  # The probability that two rows have equal scores, as a forest's votes may.

    @classmethod
    def of(cls, rows: Rows, probs: Floats) -> Self:
        """Summarise clean labelled rows and the model's probabilities for them."""
        logits, random = floor_masks(rows.logits), np.random.RandomState(0)
        length = max(np.sqrt(np.square(_centred(logits)).sum(axis=1).mean()), 1e-6)
        frequencies = random.standard_normal((len(rows.classes), _WAVES)) / length
        waves = np.vstack([frequencies, random.uniform(0, 2 * np.pi, _WAVES)])
        values = _features(waves, logits, probs)
        counts, sums = sums_by_label(rows, values)
        means = np.where(counts[:, None] > 0, sums / counts[:, None].clip(1), values.mean(axis=0))
        squares = sums_by_label(rows, (values - means[rows.labels]) ** 2)[1]
        variances = (squares + (values.var(axis=0) + 1e-12)) / counts[:, None].clip(1)
        quantiles = np.quantile(_confidences(logits, probs), np.linspace(0, 1, 201), axis=1).T
        collisions = np.array(_collisions(logits))
        return cls(waves, probs.mean(axis=0), counts, means, variances, quantiles, collisions)

    def compare(self, logits: Floats, probs: Floats) -> ShiftStatistics:
        """Measure how a batch differs from the clean rows, from finite logits and probabilities."""
        rows, priors = len(probs), self.priors
        repeats = max(0, _collisions(logits) - 2 * float(self.collisions))
        distinct = rows / (1 + (rows - 1) * repeats)  # A repeated row adds no information.
        remixed = reweight(probs, most_likely_priors(probs, priors, strength=1) / priors)
        residuals = _features(self.waves, logits, probs) - remixed @ self.means
        units = self.counts @ self.variances / self.counts.sum()
        of_means = (remixed.mean(axis=0) ** 2 / self.counts.clip(0.5)) @ self.variances
        errors = ((residuals.var(axis=0) / distinct + of_means) / units)[2:].mean()
        moves = residuals.mean(axis=0) / np.sqrt(units)
        square, noise = np.square(moves[2:]).mean(), errors + _SLACK**2
        certainty = np.interp(np.log(square / noise + 1e-300), np.log([_QUIET, _CLEAR]), [0, 1])

        # With many classes most of the deviation is noise, so it gets James-Stein shrinkage.
        deviation = probs.mean(axis=0) - priors
        by_chance = (probs.var(axis=0) / priors).sum() / distinct
        deviation *= max(0, 1 - by_chance / max((deviation**2 / priors).sum(), 1e-300))
        both = logits, np.log(probs + 1e-300)
        return ShiftStatistics(
            distance=float(np.sqrt(max(square - errors, 0))),
            noise=float(np.sqrt(noise)),
            certainty=float(certainty),
            excess=np.log1p(deviation / priors / (1 + _MIN_SHARE)),
            skew=float(np.abs(deviation).sum() / 2),
            confidence=float(moves[0]),
            spread=float(moves[1]),
            accuracy=float(remixed[np.arange(rows), probs.argmax(axis=1)].mean()),
            is_filtered=any(map(_fills_a_range, _confidences(logits, probs), self.quantiles)),
            is_chosen_by_class=any(_is_chosen_by_class(each, priors) for each in both),
        )


def _confidences(logits: Floats, probs: Floats) -> Floats:
    return np.stack([softmax(logits).max(axis=1), probs.max(axis=1)])


def _fills_a_range(values: Floats, quantiles: Floats) -> bool:
    """Return whether a batch's confidences look like clean rows cut to a range of confidence.

    The test is whether their ranks among the clean rows are uniform over part of the full range. A
    filter on confidence produces such ranks. Under a real shift the ranks thin out gradually.
    """
    ranks = np.sort(np.interp(values, quantiles, np.linspace(0, 1, len(quantiles))))
    unevenness = np.abs(ranks - np.linspace(ranks[0], ranks[-1], len(ranks))).max()
    width = ranks[-1] - ranks[0]
    is_even = unevenness < width * (0.05 + 1.5 / np.sqrt(len(ranks)))
    return bool(width < _MAX_FILTER_WIDTH and is_even)


def _is_chosen_by_class(scores: Floats, priors: Floats) -> bool:
    """Return whether a batch seems to hold only the rows that predict certain classes.

    In an unfiltered batch, if many rows nearly predict a class, some rows do predict it. With many
    classes, near ties with an unpredicted class are about as common as classes predicted once.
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
    near = (logits - logits.max(axis=1, keepdims=True)).clip(-_MAX_DEPTH)
    return np.asarray(near - near.mean(axis=1, keepdims=True))


def _features(waves: Floats, logits: Floats, probs: Floats) -> Floats:
    centred = _centred(logits)
    spread = np.log(centred.std(axis=1) + 0.01)
    return np.column_stack([probs.max(axis=1), spread, np.cos(centred @ waves[:-1] + waves[-1])])
