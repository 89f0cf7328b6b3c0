"""Learning which outcomes are possible: their bounds, and whether they are whole numbers."""

import numpy as np

from calibayes.data.arrays import Floats
from calibayes.model.forecasts import Support

_SIGNS = np.array([-1, 1])
_MIN_BEYOND = 4  # A bound needs this many mirrored outcomes beyond it.
_NEAR = 0.002  # A quantile moves onto a point mass if it is within this share of a typical error.


def point_masses(outcomes: Floats) -> Floats:
    """Return the lowest and the highest outcome if each is a point mass, or else an infinity.

    Every outcome recurs if it was forecast at several horizons, so a point mass must be far more
    frequent than the values next to it, or must hold a tenth of the rows.
    """
    values, counts = np.unique(outcomes, return_counts=True)
    usual = np.median([counts[:10], counts[-10:]], axis=1)
    is_mass = counts[[0, -1]] >= np.minimum(4 * usual, max(4, len(outcomes) / 10))
    return np.where(is_mass, values[[0, -1]], _SIGNS * np.inf)


def fit_support(medians: Floats, outcomes: Floats, error: float) -> Support:
    """Return the support of the outcomes, given their corrected medians and their typical error.

    A bound is a point mass, or else 0, 1 or 100. It is kept only if it visibly cuts the errors
    short, so that several outcomes would cross it if their errors had the opposite sign.
    Temperatures in summer, for example, get no bound at 0.
    """
    ceiling = min(each for each in (0, 1, 100, np.inf) if outcomes.max() <= each)
    is_mass = np.isfinite(masses := point_masses(outcomes))
    bounds = np.where(is_mass, masses, [0 if outcomes.min() >= 0 else -np.inf, ceiling])
    mirrored = 2 * medians[:, None] - outcomes[:, None]
    is_kept = np.count_nonzero(_SIGNS * (mirrored - bounds) > 0, axis=0) >= _MIN_BEYOND
    # Outcomes that nearly all lie on a point mass have no errors to mirror.
    is_kept |= np.mean(outcomes[:, None] == masses, axis=0) > 0.5
    bounds = np.where(is_kept & (np.ptp(outcomes) > 0), bounds, _SIGNS * np.inf)
    # Where outcomes pile up on a bound, medians may lie well beyond it, as in a censored model.
    excess = (_SIGNS * (np.array([medians.min(), medians.max()]) - bounds)).clip(0)
    margins = 3 * excess + is_mass * (np.ptp(medians) / 10 + error)
    edges = bounds - _SIGNS * is_mass * _NEAR * error
    return Support(bounds, edges, bounds + _SIGNS * margins, bool((outcomes % 1 == 0).all()))
