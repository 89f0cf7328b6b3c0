"""Measuring how much the dependence between a stream's rows raises the variance of their sums.

`with_sampling` measures a sample that is assumed to be stationary. A monitored stream may change,
and a change looks like strong serial dependence, so it would discount its own evidence. The
estimates here therefore ignore differences between batches unless the rows within batches are
correlated too, and they ignore a few large steps in any case.
"""

import numpy as np

from calibayes.data import serial
from calibayes.data.arrays import Floats, Indices
from calibayes.data.repeats import numbered
from calibayes.data.sampling import Sampling
from calibayes.monitor.step.labelled import Mask

_SEGMENT_ROWS = 250  # Smaller batches are joined into segments of about this many rows.
_FEW_UNITS, _FEW_ROWS = 10, 1000  # So few units and rows cannot show how alike a unit's rows are.
_MEDIAN_SQUARE = 0.455  # The median of a squared standard normal variable.
_MAX_SQUARE, _MEAN_BELOW_MAX = 6.25, 0.911  # Larger squares are trimmed, which leaves this mean.
_MAX_GROWTH = 4  # The Allan variance of a random walk grows by this factor if the length doubles.
_MANY_BLOCKS = 30  # So many blocks reveal any correlation between them.
_REACH = 4  # A block should be this many times as long as the design effect.
#: A variance from n effective rows is uncertain, so it is multiplied by 1 + _WIDENING / n.
_WIDENING, _MAX_WIDENING = 20, 3


def variance_factors(
    terms: Floats, sampling: Sampling, batches: Indices, is_expected: Mask
) -> tuple[Floats, Floats]:
    """Return the factor by which dependence raises the variance of each of k weighted sums.

    `terms` has the shape (k, n), is centred and is in time order. Also return the part of each
    factor that serial dependence adds. `is_expected` marks the series that had such a part before.
    """
    sizes = np.bincount(batches := numbered(batches))
    is_start = np.diff((sizes.cumsum() - sizes) // _SEGMENT_ROWS, prepend=-1) > 0
    segments = (is_start | (sizes >= _SEGMENT_ROWS)).cumsum()[batches]
    # The rows of a unit within a segment become one value, at the place of the first of them.
    cells = numbered(segments, sampling.units)
    first = np.sort(np.unique(cells, return_index=True)[1])
    segments, weighted = numbered(segments[first]), terms * sampling.weights
    sums = (np.bincount(cells, x).astype(float)[cells[first]] for x in weighted)
    series = zip(sums, is_expected, strict=True)
    added = np.array([_serial_covariance(each, segments, known) for each, known in series])
    alone = np.vecdot(weighted, weighted).clip(1e-300)
    variances = alone if sampling.groups is None else np.array(list(map(sampling.variance, terms)))
    factors = np.maximum(1, (variances + added) / alone)
    if sampling.units.max() < _FEW_UNITS and len(sampling) < _FEW_ROWS:
        factors = factors.clip(sampling.unit_weight / Sampling(sampling.weights, False).unit_weight)
    return factors, added / alone


def _serial_covariance(series: Floats, segments: Indices, is_expected: bool) -> float:
    """Return how much serial dependence adds to the variance of the sum of a centred series."""
    local = series - (np.bincount(segments, series) / np.bincount(segments))[segments]
    near = serial.find_blocks(local[None], serial.Z_FOR_ORDER)
    if near is None and not is_expected:
        return 0
    variances = [float(series @ series)]
    if near:  # This estimate includes rare runs of events, which the trimming below would drop.
        lengths = 2 ** np.arange(near.length.bit_length())
        sums = (np.add.reduceat(local, np.arange(0, len(local), each)) for each in lengths)
        variances += [float(each @ each) for each in sums]
    if (far := serial.find_blocks(series[None], serial.Z_FOR_TIMES)) and far.length > 1:
        half, whole = (_allan_variance(series, far.length // each) for each in (2, 1))
        # Blocks are too short if the dependence reaches far, and their variance then still grows.
        reach = min(1, _REACH * whole * len(series) / variances[0] / far.length)
        reach *= len(series) < _MANY_BLOCKS * far.length
        growth = np.clip(whole / (half + 1e-300), 1, _MAX_GROWTH)
        variances += [len(series) * whole * growth**reach]
    if (variance := max(variances)) == variances[0]:
        return 0
    widening = min(1 + _WIDENING * variance / variances[0] / len(series), _MAX_WIDENING)
    return float(variance * widening - variances[0])


def _allan_variance(series: Floats, length: int) -> float:
    """Estimate the long-run variance per value from the differences between neighbouring blocks.

    See Allan, "Statistics of Atomic Frequency Standards". A step in the series affects only the
    differences near it, and those are trimmed.
    """
    totals = np.append(0, series.cumsum())
    sums = totals[length:] - totals[:-length]
    squares = np.square(sums[length:] - sums[:-length]) / (2 * length)
    kept = squares[squares <= _MAX_SQUARE * np.median(squares) / _MEDIAN_SQUARE]
    return float(kept.mean() / _MEAN_BELOW_MAX)
