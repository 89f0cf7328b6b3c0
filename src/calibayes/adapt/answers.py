"""The response to a shifted batch of answers, each of which has a confidence.

A batch's *rise* x is the offset of the log-odds that moves the clean rows' mean probability to the
batch's. The rise may be an empty boast, or may understate how much easier the questions are. The
shifted sets show which: the offset b that calibrates a set is modelled as

    b = slope * x + noise,   with noise ~ N(0, spread^2)

The slope is 0 with a prior probability of one half. The spread is the part of a shift that the
confidences do not reveal, so it widens the interval of the estimated accuracy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, softmax
from scipy.stats import ks_2samp, norm

from calibayes.adapt.repairs import BIASES, no_repairs
from calibayes.adapt.response import Finding, Repairing
from calibayes.adapt.training import MIN_ROWS
from calibayes.data.arrays import Floats
from calibayes.data.copies import are_coarse, rows_per_copy
from calibayes.data.repeats import row_keys
from calibayes.data.rows import Rows
from calibayes.metrics.bootstrap import Interval
from calibayes.model.model import Model

_SLOPES = np.linspace(-6, 6, 241)
_SPREADS = 0.05 * 2.0 ** np.arange(6)
_QUANTILES = 1000
_FLOOR = 1e-6
_MIN_DEVIATIONS = 3  # A smaller rise, in standard errors, is taken for chance.
_MIN_OFFSET = 0.1  # A smaller correction is not worth withdrawing the thresholds.
_REACH = 1.5  # A correction extrapolates to this multiple of the largest rise in the fit.
_MAX_FILTER_WIDTH = 0.85  # A confidence filter that keeps a larger share of rows is not detected.
_HALF_WIDTH = 2.2  # In standard deviations. The posterior has heavier tails than a normal one.


class CleanAnswers(NamedTuple):
    """A summary of the calibrated log-odds of unshifted answers."""

    quantiles: Floats
    rows: float
    is_coarse: bool

    @classmethod
    def of(cls, model: Model, rows: Rows) -> Self:
        """Summarise equally weighted rows that have passed `Input.prepared`."""
        levels, log_odds = (np.arange(_QUANTILES) + 0.5) / _QUANTILES, _log_odds_of(model, rows)
        quantiles = np.quantile(log_odds, levels, method="nearest")
        return cls(quantiles, rows.sampling.total, are_coarse(row_keys(rows.logits)))


class ShiftedAnswers(NamedTuple):
    """The rise of one labelled set of answers, and the offset that calibrates the set."""

    rise: float
    offset: float
    variance: float  # The sampling variance of the offset.

    @classmethod
    def of(cls, clean: CleanAnswers, model: Model, rows: Rows) -> Self:
        """Measure equally weighted rows that have passed `Input.prepared`."""
        log_odds, count = _log_odds_of(model, rows), rows.sampling.total
        offset = _offset(log_odds, (count * rows.labels.mean() + 0.5) / (count + 1))
        variance = _variance(log_odds + offset, count) + _variance(clean.quantiles, clean.rows)
        return cls(_offset(clean.quantiles, expit(log_odds).mean()), offset, variance)


@dataclass(frozen=True, eq=False)
class AnswerResponse(Repairing):
    """A fitted rule for how much to move the log-odds of a batch of answers, given their rise."""

    quantiles: Floats  # The first three fields are those of `CleanAnswers`.
    rows: float
    is_coarse: bool
    slope: float  # The posterior mean.
    slope_error: float  # The posterior standard deviation.
    spread: float  # The posterior root mean square.
    rises: Floats  # The lowest and the highest rise in the fit, with the clean rows' 0 between.

    @classmethod
    def of(cls, clean: CleanAnswers, sets: Sequence[ShiftedAnswers]) -> Self:
        """Compute the posterior of the slope and the spread on a grid."""
        rises, offsets, variances = np.array(sets).T
        prior = 1 / (1 + _SLOPES**2)
        prior = prior / prior.sum() + np.isclose(_SLOPES, 0)
        deviations = np.sqrt(_SPREADS[:, None] ** 2 + variances)
        fits = norm.logpdf(offsets, _SLOPES[:, None, None] * rises, deviations).sum(axis=2)
        posterior = softmax(fits + np.log(prior)[:, None])
        slope = float((of_slope := posterior.sum(axis=1)) @ _SLOPES)
        error = float(np.sqrt(of_slope @ (_SLOPES - slope) ** 2))
        spread = float(np.sqrt(posterior.sum(axis=0) @ _SPREADS**2))
        reach = np.array([rises.min(initial=0), rises.max(initial=0)])
        return cls(*clean, slope, error, spread, reach)

    def correct(
        self, logits: Floats, probs: Floats, *, hedged: bool = True
    ) -> tuple[Floats, Finding]:
        """Return the adjustment for a batch, and a report on the batch.

        The slope is already shrunk towards 0, so `hedged` makes no difference.
        """
        table, log_odds = no_repairs(2), _log_odds(probs)
        unknown = Interval(mean := float(expit(log_odds).mean()), 0, 1)
        if len(probs) < MIN_ROWS:
            reason = f"The batch is left unchanged, because it has fewer than {MIN_ROWS} rows."
            return table, Finding(False, reason, unknown)
        rows = len(probs) / rows_per_copy(logits, self.is_coarse)
        if self._is_filtered(log_odds, rows):
            reason = (
                "The batch seems to be selected by confidence, so it is left unchanged and its "
                "accuracy is unknown."
            )
            return table, Finding(False, reason, unknown, is_familiar=False)
        clean, rise = expit(self.quantiles), _offset(self.quantiles, mean)
        noise = np.sqrt(clean.var() * (1 / rows + 1 / self.rows))
        has_moved = abs(mean - clean.mean()) > _MIN_DEVIATIONS * noise
        known = float(np.clip(rise, *(_REACH * self.rises)))
        is_applied = bool(has_moved and abs(self.slope * known) >= _MIN_OFFSET)
        table[0, BIASES][1] = offset = is_applied * self.slope * known
        # Beyond the rises in the fit, the slope is as uncertain as before the fit.
        variance = (self.slope_error * rise) ** 2 + (rise - known) ** 2 + self.spread**2
        variance += _variance(log_odds, rows) + _variance(self.quantiles, self.rows)
        ends = self.slope * known + _HALF_WIDTH * np.sqrt(variance) * np.array([-1, 1])
        offsets = np.array([offset, min(offset, ends[0]), max(offset, ends[1])])
        accuracy = Interval(*expit(log_odds + offsets[:, None]).mean(axis=1).tolist())
        return table, Finding(is_applied, _reason(has_moved, offset), accuracy)

    def _is_filtered(self, log_odds: Floats, rows: float) -> bool:
        """Return whether a batch looks like the clean answers, cut to a range of confidence."""
        clean, log_odds = self.quantiles.round(6), log_odds.round(6)
        inside = clean[(log_odds.min() <= clean) & (clean <= log_odds.max())]
        if not 0 < len(inside) < _MAX_FILTER_WIDTH * len(clean):
            return False
        distance = ks_2samp(inside, log_odds, method="asymp").statistic
        noise = np.sqrt(1 / rows + len(clean) / len(inside) / self.rows)
        return bool(distance < 0.03 + 1.5 * noise)


def _reason(has_moved: bool, offset: float) -> str:
    if not has_moved:
        return "The batch is about as confident as the clean rows, and is unchanged."
    if not offset:
        return "The batch has shifted, but the fit gave no reason to change its probabilities."
    change = "raised" if offset > 0 else "lowered"
    return f"The batch has shifted, and its probabilities of being right are {change}."


def _log_odds(probs: Floats) -> Floats:
    return np.asarray(logit(probs[:, 1].clip(_FLOOR, 1 - _FLOOR)))


def _log_odds_of(model: Model, rows: Rows) -> Floats:
    return _log_odds(model.predict(rows.logits))


def _offset(log_odds: Floats, mean: float) -> float:
    """Return the offset of the log-odds that gives their probabilities the given mean."""
    return float(brentq(lambda offset: expit(log_odds + offset).mean() - mean, -50, 50))


def _variance(log_odds: Floats, rows: float) -> float:
    """Return the variance of an offset that is fitted on so many answers with such log-odds."""
    return float(1 / (rows * np.mean(expit(log_odds) * expit(-log_odds)) + 0.25))
