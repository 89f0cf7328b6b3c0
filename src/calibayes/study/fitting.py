"""Fitting a grid."""

from collections.abc import Iterator, Sequence

import numpy as np

from calibayes._progress import log
from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.many import fit_many
from calibayes.calibrators.methods import for_rows
from calibayes.study.grid import Candidate
from calibayes.study.procedures import Splits
from calibayes.study.records import Curves, Record

_CURVE_POINTS = 100


def fit_candidates(
    candidates: Sequence[Candidate], splits: Splits, device: str = "cpu"
) -> Iterator[tuple[Record, Calibrator]]:
    """Fit all candidates, together where they can be. One that diverges is recorded as failed."""
    for fit_on in dict.fromkeys(each.fit_on for each in candidates):
        data = splits.for_fitting(fit_on)
        group = [each for each in candidates if each.fit_on == fit_on]
        log.info(f"Fitting {len(group)} calibrator(s) on {len(data):,} {fit_on} rows")
        unfitted = [
            for_rows(each.method, data, splits.seed, each.settings, device) for each in group
        ]
        fitted = fit_many(unfitted, data.scores, data.label_names)
        for candidate, calibrator in zip(group, fitted, strict=True):
            if report := getattr(calibrator, "report_", None):
                log.info(f"{candidate.name}: {report}")
            record = Record(
                candidate=candidate,
                failure=calibrator.failure_,
                fit_rows=len(data),
                history=_history(calibrator),
            )
            yield record, calibrator


def _history(calibrator: Calibrator) -> Curves:
    """The training curves, thinned. The calibrator's own file keeps every epoch."""
    history = getattr(calibrator, "history_", None)
    if history is None:
        return {}
    kept = np.unique(np.linspace(0, len(history["nll"]) - 1, _CURVE_POINTS).astype(int))
    return {"epoch": (kept + 1).tolist(), **{k: v[kept].tolist() for k, v in history.items()}}
