"""Student's test of a segment's event count, for rows that lie in few groups or blocks of time.

The usual design effect comes from the squared sums of the units' residuals. Those sums include the
segment's own miscalibration, so with G units no gap can exceed sqrt(G) standard errors, however
large it is. Student's test measures how much the units differ from each other instead.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtr

from calibayes.data.arrays import Floats, Indices
from calibayes.data.sampling import Sampling

_MIN_UNITS = 3  # Student's test is not used for a segment that is worth fewer equal units.
_TINY = 1e-100


def with_correlation(sampling: Sampling, probs: Floats, happened: Floats) -> Sampling:
    """Return the sampling of all rows, with the residuals' correlation within a unit.

    `probs` and `happened` have the shape (k, n), and the highest of the k correlations is used.
    """
    if sampling.groups is None:
        return sampling
    pairs = zip(probs, happened, strict=True)
    return replace(sampling, correlation=max(_correlation(sampling, *each) for each in pairs))


def _correlation(sampling: Sampling, probs: Floats, happened: Floats) -> float:
    """Estimate the intraclass correlation of the residuals around their common mean."""
    residuals, variances = happened - probs, probs * (1 - probs) + _TINY
    gaps, shares = sampling.sums(residuals), sampling.sums(variances)
    shares /= shares.sum() + _TINY
    if (size := 1 / (shares @ shares + _TINY)) < 2 or not shares.any():
        return 1.0
    of_rows = replace(sampling, groups=None).variance(residuals)
    of_units = np.sum((gaps - shares * gaps.sum()) ** 2) * size / (size - 1)
    # Units vary less if they all happen to have few events. Their spread is therefore scaled up to
    # the predicted rate, and units that all have the same outcome count as perfectly correlated.
    predicted, observed = (x * (1 - x) for x in map(sampling.mean, (probs, happened)))
    scale = max(1, predicted / max(observed, _TINY))
    excess = max(of_units, of_rows) * scale**2 - of_rows
    return float(np.clip(excess / np.sum(sampling.sums(np.sqrt(variances)) ** 2), 0, 1))


def design_effects(
    sampling: Sampling, residuals: Floats, probs: Floats, cells: Indices, mixes: Floats | None
) -> Floats:
    """Return the design effect of the event count in each cell, or in each of (k, cells) `mixes`.

    If the sampling has a `correlation`, an effect is at most the one with which the Poisson test of
    `Counts` gives about the p-value of Student's test of the units' sums.
    """
    effects = sampling.effects_in_cells(residuals, cells, mixes)
    if sampling.groups is None or sampling.correlation is None:
        return effects
    from scipy import sparse  # SciPy takes a while to import.

    shape = sampling.units.max() + 1, len(effects) if mixes is None else mixes.shape[1]
    spread = probs * (1 - probs)
    gaps, variances, deviations = (
        sparse.csr_array((sampling.weights * each, (sampling.units, cells)), shape)
        for each in (residuals, spread, np.sqrt(spread))
    )

    def dot(first: Any, second: Any) -> Floats:
        if mixes is None:
            return np.asarray((first * second).sum(axis=0))
        return np.asarray(np.vecdot(mixes @ (first.T @ second).toarray(), mixes))

    gap, variance = (x.sum(0) if mixes is None else mixes @ x.sum(0) for x in (gaps, variances))
    variance, squares = variance + _TINY, dot(variances, variances) + _TINY
    shift, size = gap / variance, variance**2 / squares
    freedom = np.maximum(size - 1, 1)
    own = (dot(gaps, gaps) - 2 * shift * dot(gaps, variances) + shift**2 * squares) * size / freedom
    # A few units can agree by chance, so the variance is at least what the correlation in all rows
    # implies. See Moulton, "Random Group Effects and the Precision of Regression Estimates".
    ungrouped = replace(sampling, groups=None, inflation=1.0)
    least = variance * ungrouped.effects_in_cells(residuals, cells, mixes)
    least += sampling.correlation * dot(deviations, deviations)
    centred = sampling.inflation * np.maximum(own, least)
    z = ndtri(stdtr(freedom, -abs(gap) / np.sqrt(centred)).clip(1e-300))
    student = np.maximum(centred / variance, deviance(variance, abs(gap)) / (z**2 + _TINY))
    return np.where(size >= _MIN_UNITS, np.minimum(effects, student), effects)


def deviance(mean: Floats, gap: Floats) -> Floats:
    """Return the deviance of a Poisson count that exceeds its mean by a gap."""
    return np.asarray(2 * ((mean + gap) * np.log1p(gap / mean) - gap))
