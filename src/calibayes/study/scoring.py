"""Choosing K* on validation rows, and scoring on test rows."""

from collections.abc import Sequence

import numpy as np

from calibayes import metrics
from calibayes._settings import Count, Settings
from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.decoupled import Criterion, DecoupledBNN
from calibayes.metrics.assessment import BINS, Effect, Groups
from calibayes.metrics.bins import top_class
from calibayes.metrics.bootstrap import Interval, mean_intervals
from calibayes.metrics.rows import Scored
from calibayes.metrics.scores import checked, nll_by_row
from calibayes.predictions import Floats, Indices, Predictions
from calibayes.study.procedures import Splits
from calibayes.study.records import Measures, Record


class Selection(Settings):
    """The `select_k` block of params.yaml."""

    criterion: Criterion = "ece"


class Evaluation(Settings):
    """The `evaluate` block of params.yaml."""

    large_k: Count = 20_000


def validate_record(
    record: Record, calibrator: Calibrator | None, splits: Splits, settings: Selection
) -> Floats:
    """Set the calibrator's K to K*, and add that and the holdout's measures to the record.

    Returns each holdout row's NLL.
    """
    if record.candidate and isinstance(calibrator, DecoupledBNN):
        if record.candidate.selects_k:
            rows = splits.for_choosing_k(record.candidate.fit_on)
            calibrator.select_samples(
                rows.scores, rows.label_names, criterion=settings.criterion, bins=BINS
            )
            record.selection = {key: curve.tolist() for key, curve in calibrator.selection_.items()}
        record.k = calibrator.samples
    holdout = splits.holdout
    probs = _probabilities(calibrator, holdout)
    record.holdout = _measures(probs, holdout.labels)
    return nll_by_row(checked(probs, holdout.labels))


def behind_the_best(losses: Sequence[Floats], seed: int) -> list[Interval]:
    """Each (n,) loss's mean minus the lowest mean, with an interval that is paired by row."""
    best = min(losses, key=np.mean)
    return mean_intervals(np.column_stack(losses) - best[:, None], seed)


def effect_of(calibrator: Calibrator | None, test: Predictions) -> Effect:
    after = None if calibrator is None else Scored.of(calibrator._calibrated(test))
    return Effect.of(Scored.of(test), after)


def evaluate_record(
    record: Record, calibrator: Calibrator | None, test: Predictions, settings: Evaluation
) -> None:
    """Add the test measures to the record: as the calibrator is saved, and at the large K."""
    if isinstance(calibrator, DecoupledBNN):
        [at_large_k] = calibrator.staged_predict_proba(test.scores, [settings.large_k])
        record.test_large_k = _measures(at_large_k, test.labels)
    probs = _probabilities(calibrator, test)
    record.test = _measures(probs, test.labels) | {"ece_floor": metrics.ece_floor(probs, BINS)}
    record.reliability = Groups.by_confidence(top_class(checked(probs, test.labels)))


def _probabilities(calibrator: Calibrator | None, data: Predictions) -> Floats:
    return data.probabilities if calibrator is None else calibrator.predict_proba(data.scores)


def _measures(probs: Floats, labels: Indices) -> Measures:
    return {
        "accuracy": metrics.accuracy(probs, labels),
        "ece": metrics.ece(probs, labels, BINS),
        "mce": metrics.mce(probs, labels, BINS),
        "nll": metrics.nll(probs, labels),
        "brier": metrics.brier(probs, labels),
    }
