"""Calibration by features: look-up tables that adjust a calibrator's log-odds in each segment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calibayes.data.arrays import Array, Floats, floored_log, namespace, two_columns
from calibayes.data.features import Categories, Cut, Ranges
from calibayes.data.rows import Rows
from calibayes.data.tasks import Task
from calibayes.model.input import Front
from calibayes.model.model import Model
from calibayes.storage.tree import STORED_TYPES, Stored

STORED_TYPES.update(Ranges=Ranges, Categories=Categories)

MAX_LOG_ODDS = 10.0  # A slope multiplies log-odds that are clipped to this size.


@dataclass(frozen=True, eq=False)
class Term(Stored):
    """A table with one row for each combination of the cells of some cuts, in row-major order.

    A table has one column for each column of log-odds, or a single column that all of them share.
    """

    cuts: Sequence[int]  # Positions in `FeatureTables.cuts`. A term without cuts has one row.
    values: Floats  # (cells, K) or (cells, 1), the posterior means
    errors: Floats  # the posterior standard deviations of the values
    is_slope: bool = False  # Whether the values multiply the log-odds, and are not just added.
    shares: Floats | None = None  # (cells,), the share of the fitted rows in each cell


@dataclass(frozen=True, eq=False)
class FeatureTables(Front):
    """A calibrator of the scores alone, and a sum of terms that adjusts its log-odds."""

    calibrator: Model
    feature_cuts: Sequence[Cut]
    terms: Sequence[Term]
    typical_log_odds: Floats | None = None  # (K,), the log-odds at which effects are reported

    @property
    def cuts(self) -> Sequence[Cut]:
        """The ways in which the terms cut the feature columns."""
        return self.feature_cuts

    def __call__(self, logits: Array, cells: Sequence[Array]) -> Array:
        """Return calibrated logits, given the raw logits and each row's cell in each cut."""
        xp, task = namespace(logits), self.calibrator.task
        total = start = log_odds(
            task, self.calibrator.predict(logits), len(self.calibrator.classes)
        )
        clipped = xp.clip(start, -MAX_LOG_ODDS, MAX_LOG_ODDS)
        for term in self.terms:
            values = xp.asarray(term.values)
            if term.cuts:
                index = cells[term.cuts[0]]
                for cut in term.cuts[1:]:
                    index = index * self.cuts[cut].size + cells[cut]
                values = xp.take(values, index, axis=0)
            total = total + (values * clipped if term.is_slope else values)
        if task.is_exclusive and len(self.calibrator.classes) == 2:
            total = two_columns(total, "logits")
        is_masked = self.calibrator.input.may_mask(logits)
        return xp.where(logits == -xp.inf, -xp.inf, total) if is_masked else total

    def share_fitted_on(self, rows: Rows) -> float:
        """Estimate the share of the raw rows that the calibrator of the scores was fitted on."""
        return self.calibrator.share_fitted_on(rows)

    def is_valid(self, classes: int) -> bool:
        """Check the calibrator, and that each term has a finite row for each of its cells."""
        columns = 1 if self.calibrator.task.is_exclusive and classes == 2 else classes
        return len(self.calibrator.check().classes) == classes and all(
            set(term.cuts) <= set(range(len(self.cuts)))
            and len(term.values) == math.prod(self.cuts[each].size for each in term.cuts)
            and term.values.shape[1:] in ((1,), (columns,))
            and np.isfinite(term.values).all()
            for term in self.terms
        )


def log_odds(task: Task, probs: Array, classes: int) -> Array:
    """Return the (n, K) values that the terms adjust, given calibrated probabilities.

    These are the log-odds of the second of two classes or of each label, or else the logarithms of
    all classes' probabilities.
    """
    if not task.is_exclusive:
        return task.logits(probs, "probabilities")
    logs = floored_log(probs)
    return logs[:, 1:] - logs[:, :1] if classes == 2 else logs
