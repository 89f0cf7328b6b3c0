"""Counting the accepted rows and their errors at each candidate auto-accept threshold."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

from calibayes.data.arrays import Floats
from calibayes.data.sampling import Sampling, Selection
from calibayes.data.splitting import latest_rows

_RUNS_PER_BLOCK = 4  # A block of time is about this many times as long as a run of similar rows.


class Predictions(NamedTuple):
    """Each labelled row's confidence, and whether its predicted class is wrong."""

    confidences: Floats
    wrong: NDArray[np.bool_]
    sampling: Sampling
    floor: float = 0.0  # The lowest confidence that may ever be accepted.

    def take(self, rows: Selection) -> Self:
        """Return the rows that an index array or a mask selects."""
        taken = self.confidences[rows], self.wrong[rows], self.sampling.take(rows)
        return type(self)(*taken, self.floor)

    def totals(self, thresholds: Floats) -> Floats:
        """Return the weight of the wrong rows and of all rows that reach each falling threshold."""
        steps, weights = np.searchsorted(-thresholds, -self.confidences), self.sampling.weights
        sums = [np.bincount(steps, weights * each, len(thresholds) + 1) for each in (self.wrong, 1)]
        return np.cumsum(sums, axis=1, dtype=float)[:, :-1]


def at_most(errors: Floats, rows: Floats, rate: float) -> Floats:
    """Return the binomial probability of at most so many errors. Counts need not be whole."""
    return np.where(
        rows > errors, betainc(np.maximum(rows - errors, 1e-9), errors + 1, 1 - rate), 1
    )


class Tally(NamedTuple):
    """The weighted numbers of errors and of accepted rows, at each of k falling thresholds."""

    errors: Floats
    rows: Floats
    #: With E and N the errors and the accepted rows of a unit, the (3, k) sums of E^2, E N and N^2.
    products: Floats | None
    latest_rates: Floats  # the highest error rate in any of the latest periods, or 0 without times
    sampling: Sampling

    @classmethod
    def of(cls, thresholds: Floats, every: Predictions, is_held: NDArray[np.bool_]) -> Self:
        """Count the held-out rows. The latest periods are those of all the rows."""
        held, products, rates = every.take(is_held), None, np.zeros(len(thresholds))
        for rows in latest_rows(every.sampling):
            errors, accepted = every.take(rows).totals(thresholds)
            rates = np.maximum(rates, errors / np.maximum(accepted, 1e-300))
        if not (sampling := held.sampling).is_independent and len(sampling):
            steps = np.searchsorted(-thresholds, -held.confidences)
            sums, products = np.zeros((2, sampling.units.max() + 1)), np.empty((3, len(thresholds)))
            for step in range(len(thresholds)):
                new = np.flatnonzero(steps == step)
                units, weights = sampling.units[new], sampling.weights[new]
                np.add.at(sums[0], units, weights * held.wrong[new])
                np.add.at(sums[1], units, weights)
                products[:, step] = (sums @ sums.T)[np.triu_indices(2)]
        errors, accepted = held.totals(thresholds)
        return cls(errors, accepted, products, rates, sampling)

    def design_effects(self, rate: float) -> Floats:
        """Return the design effect of the errors at each threshold, if their true rate is `rate`.

        A sample can lack the rare unit whose rows are all wrong. The design effect therefore allows
        for one such unit, or in a series for one run of errors.
        """
        if self.products is None:
            return np.ones(len(self.rows))
        variance = np.array([1, -2 * rate, rate**2]) @ self.products
        squares = self.errors * (1 - rate) ** 2 + (self.rows - self.errors) * rate**2
        unit, factor = self.products[2] / np.maximum(self.rows, 1e-300), self.sampling.inflation
        if self.sampling.unit == "blocks":
            unit, factor = unit / _RUNS_PER_BLOCK, factor * self.sampling.widening
        effects = (factor * variance + unit**2) / np.maximum(squares + unit, 1e-300)
        return np.asarray(np.maximum(effects, 1))

    def p_values(self, rate: float) -> Floats:
        """Return each threshold's p-value for the hypothesis that the error rate exceeds `rate`."""
        effects = self.design_effects(rate)
        return at_most(self.errors / effects, self.rows / effects, rate)
