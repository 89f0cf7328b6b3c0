"""Bayesian binning into quantiles."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import expit, gammaln

from calibayes.calibrators.one_vs_rest import Lookup, OneVsRest, Outcomes
from calibayes.data.arrays import Floats, Indices
from calibayes.model.steps import Step

_PRIOR_ROWS = 2.0  # The paper calls this the equivalent sample size.
_MIN_MIDPOINT = 1e-6  # A prior of exactly 0 or 1 would rule out a bin with one unexpected label.
_NEGLIGIBLE = 1e-9  # A histogram with a lower posterior probability is left out of the average.


class BBQ(OneVsRest, method="bbq"):
    """Bayesian binning into quantiles: an average of histograms for each class against the rest.

    For n rows, the histograms have from n^(1/3) / 10 to 10 n^(1/3) bins of equal mass. Each bin has
    a Beta prior around its midpoint, and each histogram counts as much as its marginal likelihood.
    See Naeini, Cooper and Hauskrecht, "Obtaining Well Calibrated Probabilities Using Bayesian
    Binning".

    Parameters
    ----------
    scores : {"logits", "probabilities", "confidence"}
        The kind of scores that the calibrator takes. Log-probabilities count as logits.
    classes : sequence, optional
        The names of the classes, in the order of the columns of the scores.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 0.0]] * 50 + [[0.0, 4.0]] * 50  # 98% sure
    >>> labels = [0] * 40 + [1] * 10 + [1] * 40 + [0] * 10  # and 80% right
    >>> calibrator = cb.BBQ().fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    @classmethod
    def _fit_curves(cls, settings: Any, outcomes: Sequence[Outcomes]) -> Step:
        return Lookup.of(list(map(_average_histograms, outcomes)))


def _average_histograms(outcomes: Outcomes) -> Floats:
    """Return one class's calibration table: a posterior-weighted average of histograms."""
    log_odds, cumulative = outcomes.log_odds, np.zeros((2, len(outcomes.log_odds) + 1))
    hits_before, before = cumulative
    np.cumsum(outcomes[1:], axis=1, out=cumulative[:, 1:])
    owners, starts, stops = _equal_mass_bins(before.tobytes())
    hits, totals = (each[stops] - each[starts] for each in (hits_before, before))
    edges = np.concatenate([[-np.inf], (log_odds[:-1] + log_odds[1:]) / 2, [np.inf]])
    # Each parameter of the Beta prior comes from its own tail, because 1 - p would round to 0.
    prior_rows = _PRIOR_ROWS / np.bincount(owners)[owners]
    for_, against = (
        np.maximum((tail[starts] + tail[stops]) / 2, _MIN_MIDPOINT) * prior_rows
        for tail in expit([edges, -edges])
    )
    of_bins = _log_rising(for_, hits) + _log_rising(against, totals - hits)
    evidence = np.bincount(owners, of_bins - _log_rising(for_ + against, totals))
    posterior = np.exp(evidence - evidence.max())
    posterior *= posterior > _NEGLIGIBLE * posterior.sum()

    # The average is a step function, to which each bin adds its share between its two edges.
    shares = (posterior / posterior.sum())[owners] * (for_ + hits) / (for_ + against + totals)
    rises, falls = (np.bincount(each, shares, len(edges)) for each in (starts, stops))
    ends = np.flatnonzero(falls)
    return np.column_stack([edges[ends], np.cumsum(rises - falls)[ends - 1].clip(0, 1)])


@lru_cache(maxsize=1)  # Classes without tied scores have the same bins if the weights are equal.
def _equal_mass_bins(cumulative_weights: bytes) -> tuple[Indices, Indices, Indices]:
    """Return the bins of all histograms: each bin's histogram, first score and end.

    The argument holds the total weight below each distinct score, followed by that of all rows.
    """
    before = np.frombuffer(cumulative_weights)
    root = np.cbrt(total := before[-1])
    max_bins = max(1, min(int(10 * root), int(total), 1000))
    counts = np.arange(int(np.clip(root / 10, 1, max_bins)), max_bins + 1)
    owners = np.arange(len(counts)).repeat(counts + 1)
    places = np.arange(len(owners)) - ((counts + 1).cumsum() - counts - 1)[owners]
    # Each cut goes to the nearest gap, since the next gap up could lie beyond many equal scores.
    cuts = np.searchsorted((before[:-1] + before[1:]) / 2, places * (total / counts)[owners])
    cuts[places == counts[owners]] = len(before) - 1
    is_bin = cuts[1:] > cuts[:-1]
    return owners[1:][is_bin], cuts[:-1][is_bin], cuts[1:][is_bin]


def _log_rising(start: Floats, count: Floats) -> Floats:
    """Return log(Gamma(start + count) / Gamma(start)), which is 0 where the count is 0."""
    logs, used = np.zeros(len(start)), np.flatnonzero(count > 0)
    logs[used] = gammaln(start[used] + count[used]) - gammaln(start[used])
    return logs
