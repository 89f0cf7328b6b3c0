"""Each row's losses under one model, from which two models are compared without their scores."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.metrics.bootstrap import Interval, normal_interval
from calibayes.metrics.discrimination import auc_influence
from calibayes.metrics.events import Events
from calibayes.metrics.forecasts import COVERAGES, terms_of
from calibayes.metrics.rows import Scored
from calibayes.storage.atomic import write_npz

LOSSES_FILE = "losses.npz"

_FIGURES: tuple[str, ...] = "nll", "raw_nll", "brier", "accuracy", "auc"
_FIGURES += "crps", "raw_crps", "interval_score", "width", "mae", *COVERAGES


@dataclass(frozen=True, eq=False)
class RowLosses:
    """The terms that each of n rows adds to a model's metrics. They hold no id, label or time."""

    #: Each metric's (n,) terms, summed over a row's known labels. The terms of the AUC are
    #: pseudo-values, whose mean is the AUC and whose variance is DeLong's.
    terms: dict[str, Floats]
    counts: Floats  # (n,), each row's number of known labels
    sampling: Sampling

    @classmethod
    def of(cls, raw: Rows, calibrated: Rows | None = None) -> Self:
        """Compute the terms of the calibrated rows, and the loss of any raw predictions."""
        final, sampling = calibrated or raw, raw.sampling
        if raw.task.is_forecast:
            before = {"raw_crps": terms_of(raw)["crps"]}
            return cls(terms_of(final) | before, np.ones(len(raw)), sampling)
        scored = Scored.of(final)
        counts = np.count_nonzero(~np.isnan(raw.labels).reshape(len(raw), -1), axis=1)
        rows = np.arange(len(raw)).repeat(counts)
        by_label = scored.losses | {"accuracy": scored.forecasts.correct}
        terms = {k: np.bincount(rows, v, len(raw)).astype(float) for k, v in by_label.items()}
        if raw.states_probabilities:
            terms["raw_nll"] = raw.task.losses(raw.probabilities, raw.labels)[0]
        if (found := _auc(final)) is not None:
            terms["auc"] = found[0] * counts + found[1] * (sampling.weights @ counts)
        return cls(terms, 1.0 * counts, sampling)

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.counts)

    def save(self, path: Path) -> None:
        """Write an .npz file, in which the independent units are numbered by their first rows."""
        sampling, first = self.sampling, np.unique(self.sampling.units, return_index=True)[1]
        units = {"units": np.argsort(np.argsort(first))[sampling.units], "unit": sampling.unit}
        write_npz(
            path,
            **{name: each.astype(np.float32) for name, each in self.terms.items()},
            **({} if sampling.groups is None else units),
            counts=self.counts.astype(np.int32),
            weights=sampling.weights,
            are_counts=sampling.are_counts,
            inflation=sampling.inflation,
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote."""
        with np.load(path, allow_pickle=False) as file:
            sampling = Sampling(file["weights"], bool(file["are_counts"]))
            if "units" in file:
                sampling = sampling.grouped(file["units"], file["unit"].item())
            terms = {name: file[name].astype(np.float64) for name in _FIGURES if name in file}
            return cls(
                terms, 1.0 * file["counts"], replace(sampling, inflation=float(file["inflation"]))
            )

    def take(self, rows: Indices) -> Self:
        """Return the terms of the given rows, in the given order."""
        terms = {name: each[rows] for name, each in self.terms.items()}
        return type(self)(terms, self.counts[rows], self.sampling.take(rows))

    def mean(self, name: str) -> float:
        """Return the value of a metric."""
        return self.sampling.mean(self.terms[name]) / self.sampling.mean(self.counts)

    @property
    def loss(self) -> str:
        """The name of the metric that decides which of two models is better."""
        return "crps" if "crps" in self.terms else "nll"

    @property
    def errors(self) -> float:
        """The number of wrong predictions, or of units with one. Every forecast counts as one."""
        wrong = self.sampling.sums(self.counts - self.terms.get("accuracy", 0))
        return float(wrong.sum() if self.sampling.is_independent else np.count_nonzero(wrong))

    def minus(self, other: "RowLosses") -> dict[str, Interval]:
        """Return each metric minus that of `other` on the same rows, with a paired 95% interval.

        Duplicates and blocks of time are inferred from the scores, so two models may disagree on
        the units. Each interval is the wider of those that their two samplings give.
        """
        differences = {}
        for name in (each for each in _FIGURES if each in self.terms and each in other.terms):
            gaps = self.terms[name] - other.terms[name]
            both = (normal_interval(gaps, each.sampling, self.counts) for each in (self, other))
            differences[name] = max(both, key=lambda each: each.high - each.low)
        return differences


def _auc(rows: Rows) -> tuple[float, Floats] | None:
    """Return the AUC of two classes or the labels' mean AUC, and each row's influence on it."""
    if rows.task.is_exclusive and len(rows.classes) > 2:
        return None
    values, influence = [], np.zeros(len(rows))
    for column in [1] if rows.task.is_exclusive else range(len(rows.classes)):
        known = ~np.isnan(rows.labels if rows.task.is_exclusive else rows.labels[:, column])
        event = rows.task.event(rows.scores, rows.kind, rows.labels, column)
        if len(np.unique(event[1])) == 2:
            value, own = auc_influence(Events(*event, rows.sampling.take(known)))
            values.append(value)
            influence[known] += own
    return (float(np.mean(values)), influence / len(values)) if values else None
