"""Cutting a feature column into cells, each cut with a prior for the shape of its effect."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats
from calibayes.data.features import Categories, Cut, Ranges, numbered_values

FINE_RANGES, COARSE_RANGES = 32, 8
MAX_DENSE_CELLS = 64  # A larger table has independent cells, and needs no matrix of its size.
_MAX_CATEGORIES = 10_000
_MIN_REPEATED_SHARE = 0.5  # Whole numbers may be codes if this share of the rows repeats a value.
_SMOOTH_LENGTH, _ROUGH_LENGTH = 0.3, 0.15  # These are shares of the rows.
_KEPT_VARIANCE = 0.99


@dataclass(frozen=True, eq=False)
class Axis:
    """A cut of a column, the cell of each fitted row, and the prior of a table over those cells.

    Under the prior, a table is `basis @ coefficients`, for independent normal coefficients. Without
    a basis, the cells themselves are independent.
    """

    cut: Cut
    cells: NDArray[np.int16]  # (n,)
    basis: Floats | None = None  # (cells, coefficients)


class Column(NamedTuple):
    """The axes of one feature. A column of text has only its exact values."""

    exact: Axis | None  # Each repeated value has a cell.
    smooth: Axis | None = None  # fine ranges, with a smooth curve as the prior
    rough: Axis | None = None  # the same ranges, with a curve that may have steps and kinks
    coarse: Axis | None = None  # a few ranges, for slopes and interactions

    @property
    def main(self) -> Axis:
        """The axis for slopes and smooth interactions: the coarse ranges, or the categories."""
        axis = self.coarse or self.exact
        assert axis is not None
        return axis


def column_axes(name: str, values: NDArray[Any], max_cells: int) -> Column | None:
    """Return the ways to cut a feature, or None if the feature is constant."""
    distinct, numbers = numbered_values(values)
    if len(distinct) < 2:
        return None
    counts, limit = np.bincount(numbers), min(max_cells, _MAX_CATEGORIES)
    if values.dtype == object:
        exact = _categories(name, distinct.astype(str), numbers, counts, limit)
        return Column(exact) if exact else None
    is_finite = np.isfinite(distinct)
    finite, sizes = distinct[is_finite], counts[is_finite]
    are_whole = bool((finite == finite.round()).all())
    fine, coarse = (
        Ranges(name, _edges(finite, sizes, count, are_whole))
        for count in (FINE_RANGES, COARSE_RANGES)
    )
    coarse = fine if len(finite) <= COARSE_RANGES else coarse
    cells, few = (x.cells({name: distinct}).astype(np.int16) for x in (fine, coarse))
    smooth, rough = _curves(fine.size, cells, distinct, counts)
    rows = cells[numbers]
    axes = Axis(fine, rows, smooth), Axis(fine, rows, rough)
    wide = Axis(coarse, few[numbers], _curves(coarse.size, few, distinct, counts)[0])
    others = np.sort(sizes)[:-1]  # One common value, such as 0, does not make a column codes.
    if are_whole and len(finite) > 2 and others @ (others > 1) > _MIN_REPEATED_SHARE * others.sum():
        return Column(_categories(name, distinct, numbers, counts * is_finite, limit), *axes, wide)
    return Column(None, *axes, wide)


def _categories(
    name: str, distinct: NDArray[Any], numbers: NDArray[Any], counts: NDArray[Any], limit: int
) -> Axis | None:
    """Give a cell to each of the most common repeated values. Rarer values share the last cell."""
    common = np.argsort(-counts, kind="stable")[:limit]
    if not len(kept := np.sort(common[counts[common] > 1])):
        return None
    places = np.full(len(distinct), len(kept), np.int16)
    places[kept] = np.arange(len(kept))
    return Axis(Categories(name, distinct[kept]), places[numbers])


def _edges(distinct: Floats, counts: NDArray[Any], ranges: int, are_whole: bool) -> Floats:
    """Return round numbers that cut sorted values into ranges with about equally many rows."""
    if len(distinct) <= ranges:
        lasts, slack = np.arange(len(distinct) - 1), 0
    else:
        masses = counts.astype(float)
        for _ in range(8):  # A common value fills one range, and leaves the others to the rest.
            masses = masses.clip(max=masses.sum() / ranges)
        middles = (masses.cumsum() - masses / 2) / masses.sum()
        lasts = np.flatnonzero(np.diff(np.floor(middles * ranges)))
        slack = len(distinct) // (8 * ranges)
    lows, highs = (distinct.take(at, mode="clip") for at in (lasts - slack, lasts + 1 + slack))
    edges = [_round_between(*pair, are_whole) for pair in zip(lows, highs, strict=True)]
    return np.unique(np.array(edges, float))


def _round_between(low: float, high: float, are_whole: bool) -> float:
    """Return a number with few digits above `low`, and below `high` or, if whole, equal to it.

    An edge stays clear of a fraction in the data, whose last digits depend on its precision.
    """
    middle, margin = float(low / 2 + high / 2), float(high / 20 - low / 20)
    if not 0 < margin < 1e300:
        return float(high)
    top = high if are_whole else high - margin
    first = -math.ceil(math.log10(margin)) - 2
    rounded = (round(middle + are_whole / 4, digits) for digits in range(first, first + 5))
    return next((each for each in rounded if low + margin < each <= top), float(high))


def _curves(
    size: int, cells: NDArray[np.int16], distinct: Floats, counts: NDArray[Any]
) -> tuple[Floats, Floats]:
    """Return the bases of a smooth and of a rough Gaussian process over the ranges of a number.

    Distance is measured in ranks. The smooth process includes straight lines in the rank and in the
    value. The cell of the missing values is independent of the others.
    """
    sizes = np.bincount(cells, counts, size)[:-1] + 1e-9
    shares, ranks = sizes / sizes.sum(), (np.arange(size - 1) + 0.5) / (size - 1)
    scaled = np.nan_to_num(distinct, posinf=0, neginf=0)
    scaled = scaled / max(abs(scaled).max(), 1e-300)
    means = np.bincount(cells, counts * scaled, size)[:-1] / sizes
    lines = np.array([ranks, means])
    lines -= (lines @ shares)[:, None]
    lines = (lines / np.sqrt(lines**2 @ shares + 1e-24)[:, None]).clip(-4, 4)
    distances = abs(ranks[:, None] - ranks)
    smooth = np.exp(-((distances / _SMOOTH_LENGTH) ** 2) / 2) + lines.T @ lines / 4
    has_missing = bool(np.isnan(distinct).any())
    return _basis(smooth, has_missing), _basis(np.exp(-distances / _ROUGH_LENGTH), has_missing)


def _basis(covariance: Floats, has_missing: bool) -> Floats:
    """Return the leading columns of a square root of the covariance, with a cell for NaN."""
    variances, vectors = (each[..., ::-1] for each in np.linalg.eigh(covariance))
    rank = int(np.searchsorted(variances.cumsum(), _KEPT_VARIANCE * variances.sum())) + 1
    basis = np.zeros((len(covariance) + 1, rank + has_missing))
    basis[:-1, :rank] = vectors[:, :rank] * np.sqrt(variances[:rank])
    basis[-1, rank:] = 1
    return basis
