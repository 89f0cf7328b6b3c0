"""The log-likelihood of the fitted rows, and its derivatives by the cells of a table."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from calibayes.data.arrays import Floats, Indices
from calibayes.data.rows import Rows
from calibayes.model.features import MAX_LOG_ODDS

MAX_STEP = 1.5  # One update moves a cell by at most this much, as Newton's method can overshoot.
_PRECISIONS = 1.0, 4.0  # These are the normal priors of the overall bias and slope.
_MIN_CHI_SQUARE = 9.0  # An overall miscalibration with less evidence is left to the calibrator.


class Derivatives(NamedTuple):
    """The gradient and the curvature of the log-likelihood by each cell and column of a table.

    The overall bias and slope follow every change of the table. The curvature matrix of one column
    is therefore `diag(curvature) - overlap @ overlap.T`, for tables whose mean is 0.
    """

    gradient: Floats  # (cells, K)
    curvature: Floats  # (cells, K)
    overlap: Floats  # (cells, K), with the overall slope
    score_mean: Floats | float = 0.0  # (K,), of the scores, weighted by the rows' curvatures
    score_spread: Floats | float = 1.0  # (K,), the root of the overall slope's curvature


def cell_sums(cells: Indices, values: Floats, size: int) -> Floats:
    """Return the (size, K) sums of the rows of (n, K) values in each cell."""
    if values.shape[1] == 1:
        return np.bincount(cells, values[:, 0], size)[:, None].astype(float, copy=False)
    starts = np.arange(len(cells) + 1)
    members = sparse.csc_array((np.ones(len(cells)), cells, starts), (size, len(cells)))
    return np.asarray(members @ values)


def column_dots(first: Floats, second: Floats) -> Floats:
    """Return the dot product of each column of one matrix with that of another."""
    return np.asarray(np.vecdot(first.T, second.T))


def centred(table: Floats, curvature: Floats) -> Floats:
    """Subtract from each column of a table its mean, weighted by the cells' curvatures."""
    return np.asarray(table - column_dots(table, curvature) / (curvature.sum(axis=0) + 1e-300))


class Likelihood:
    """The current (n, K) log-odds of the rows, with their residuals and curvatures.

    The overall `bias` and `slope` start at 0 and only make up for the tables, so that a fit without
    tables returns the calibrator unchanged. The exception is a calibrator that is clearly wrong.
    """

    def __init__(self, rows: Rows, start: Floats, weights: Floats) -> None:
        self.is_softmax = rows.task.is_exclusive and start.shape[1] > 1
        self._labels = rows.labels if self.is_softmax else rows.labels.reshape(len(rows), -1) == 1
        self._weights = weights[:, None]
        if not rows.task.is_exclusive:
            self._weights = self._weights * ~np.isnan(rows.labels)
        self._log_odds, self._scores = start, start.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
        self._update()
        self.typical = np.zeros(1)
        if not self.is_softmax:
            totals = self.curvatures.sum(axis=0) + 1e-300
            self.typical = column_dots(self._scores, self.curvatures) / totals
            self._scores -= self.typical
        self.bias, self.slope = np.zeros(start.shape[1]), np.zeros(len(self.typical))
        self._ignored = [self._overall(is_slope)[0] for is_slope in (False, True)]
        #: For biases and for slopes, the (K, 1) factors by which the gradients vary more than the
        #: curvatures expect. A few surprising rows of a rare class would otherwise be an effect.
        self.dispersion = [self._dispersion(is_slope) for is_slope in (False, True)]

    def trust_overall_errors(self, design_effect: float) -> None:
        """Let the overall bias and slope correct the calibrator where the evidence is strong."""
        doubts = []
        for gradient, curvature in map(self._overall, (False, True)):
            needed = _MIN_CHI_SQUARE + 2 * np.log(len(gradient))
            doubts.append(needed / (gradient**2 / (curvature + 1) / design_effect).clip(needed))
        # An error in the bias or the slope also distorts the gradient of the other.
        doubt = np.minimum(*doubts) ** 2
        self._ignored[0] *= doubt
        self._ignored[1] *= doubt.min() if self.is_softmax else doubt

    def by_row(self, is_slope: bool) -> tuple[Floats, Floats]:
        """Return each row's gradient and curvature, by its own biases or by its own slopes."""
        if not is_slope:
            return self.residuals, self.curvatures
        if not self.is_softmax:
            return self.residuals * self._scores, self.curvatures * self._scores**2
        squares = np.einsum("nk,nk,nk->n", self._probs, self._scores, self._scores)
        spread = (squares - np.vecdot(self._probs, self._scores) ** 2).clip(0)
        return np.vecdot(self.residuals, self._scores)[:, None], self._weights * spread[:, None]

    def derivatives(self, cells: Indices, size: int, is_slope: bool) -> Derivatives:
        """Return the derivatives by a table of biases or of slopes, given each row's cell."""
        gradient, curvature = (cell_sums(cells, each, size) for each in self.by_row(is_slope))
        shares = curvature / (curvature.sum(axis=0) + 1e-300)
        gradient -= shares * gradient.sum(axis=0)
        if is_slope or self.is_softmax:
            return Derivatives(gradient, curvature, np.zeros_like(gradient))
        moments = self.curvatures * self._scores
        total = (overlap := cell_sums(cells, moments, size)).sum(axis=0)
        mean = total / (curvature.sum(axis=0) + 1e-300)
        squares = column_dots(moments, self._scores) - total * mean
        spread = np.sqrt(squares.clip(0) + _PRECISIONS[1])
        overlap = (overlap - shares * total) / spread
        along = column_dots(self.residuals, self._scores) - mean * self.residuals.sum(axis=0)
        return Derivatives(gradient - overlap * along / spread, curvature, overlap, mean, spread)

    def add(self, cells: Indices, change: Floats, is_slope: bool, last: Derivatives) -> None:
        """Add a change of a table to the rows, given the table's current derivatives."""
        moved = centred(change, last.curvature)
        if is_slope:
            self.slope += (moved - change)[0]
            self._log_odds += moved.take(cells, axis=0) * self._scores
        else:
            if not self.is_softmax:
                tilt = -column_dots(last.overlap, change) / last.score_spread
                self.slope += tilt
                self._log_odds += tilt * self._scores
                moved = moved - tilt * last.score_mean
            self.bias += (moved - change)[0]
            self._log_odds += moved.take(cells, axis=0)
        self._update()

    def refit_overall(self) -> None:
        """Take one Newton step for the overall bias, and one for the overall slope."""
        for is_slope, values in enumerate((self.bias, self.slope)):
            (gradient, curvature), precision = self._overall(bool(is_slope)), _PRECISIONS[is_slope]
            step = (gradient - self._ignored[is_slope] - precision * values) / (
                curvature + precision
            )
            limit = MAX_STEP / (5 if is_slope else 1)
            step = step.clip(-limit, limit) * (0.7 if self.is_softmax else 1)
            values += step
            self._log_odds += step * self._scores if is_slope else step
            self._update()

    def _dispersion(self, is_slope: bool) -> Floats:
        gradient, curvature = self.by_row(is_slope)
        squares = column_dots(gradient / self._weights.clip(1e-300), gradient)
        return np.asarray((squares + 0.1) / (curvature.sum(axis=0) + 0.1)).clip(1)[:, None]

    def _overall(self, is_slope: bool) -> tuple[Floats, Floats]:
        gradient, curvature = self.by_row(is_slope)
        return gradient.sum(axis=0), curvature.sum(axis=0)

    def _update(self) -> None:
        """Recompute the residuals and curvatures, with few temporary arrays."""
        if self.is_softmax:
            self._probs = probs = self._log_odds - self._log_odds.max(axis=1, keepdims=True)
            np.exp(probs, out=probs)
            probs /= probs.sum(axis=1, keepdims=True)
            self.residuals = -self._weights * probs
            self.curvatures = probs - 1
            self.curvatures *= self.residuals
            # The classes' residuals sum to 0, so each one repeats a part of the others' evidence.
            self.curvatures *= probs.shape[1] / (probs.shape[1] - 1)
            self.residuals[np.arange(len(probs)), self._labels] += self._weights[:, 0]
        else:
            probs = np.exp(np.minimum(self._log_odds, 30.0))
            others = 1 / (1 + probs)
            probs *= others
            self.residuals = self._weights * (self._labels - probs)
            others *= probs
            self.curvatures = others * self._weights
