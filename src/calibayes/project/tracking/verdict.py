"""The verdict on a data set's test rows, as the metrics and tags of a pipeline's MLflow run."""

from collections.abc import Mapping
from statistics import fmean

from calibayes.errors import shorten
from calibayes.metrics.bootstrap import Interval
from calibayes.metrics.effect import Effect
from calibayes.metrics.findings import Assessment, Segment
from calibayes.metrics.forecasts import COVERAGES, IN_OUTCOME_UNITS
from calibayes.report.results_table import measures_of
from calibayes.study.records import Results

# For a calibrated model, the MCE and the holdout's ECE are mostly noise, and decide nothing.
# Beside the other figures they often favour the worse model, so only the child runs have them.
_NOISY = ("test_mce", "holdout_mce", "holdout_ece")
_OF_RAW_SCORES = ("nll", "ece", "auc", "ratio", "slope", *COVERAGES, *IN_OUTCOME_UNITS)


def run_metrics(datasets: Mapping[str, Results]) -> dict[str, float]:
    """Return the metrics that all data sets have as means, and of several also each one's own."""
    found = {name: _metrics(results) for name, results in datasets.items()}
    shared = set.intersection(*map(set, found.values()))
    # MLflow's comparison page plots the metric that was logged first.
    order = sorted(shared, key=lambda key: (key not in ("test_nll", "test_crps"), key))
    metrics = {key: fmean(each[key] for each in found.values()) for key in order}
    if len(found) > 1:
        metrics |= {f"{name}/{key}": x for name, each in found.items() for key, x in each.items()}
    return metrics


def run_tags(datasets: Mapping[str, Results]) -> dict[str, str]:
    """Return the verdicts as tags. The values of several data sets are separated by commas."""
    found = [_tags(each.effect) for each in datasets.values() if each.effect]
    keys = {key for each in found for key in each}
    return {key: shorten(", ".join(x.get(key, "none") for x in found), 5000) for key in keys}


def _metrics(results: Results) -> dict[str, float]:
    """Return the selected calibrator's test metrics, with those of the raw scores."""
    effect, measured = results.effect, measures_of(results.selected).items()
    assert effect  # the `evaluate` stage has run
    metrics = {f"test_{name}": value for name, value in _figures(effect, -1).items()}
    metrics |= {
        k: v for k, v in measured if k.startswith(("test_", "holdout_")) and k not in _NOISY
    }
    raw = _figures(effect, 0) | results.raw_test
    # MLflow lists metrics by name, so this prefix puts them below the calibrator's.
    metrics |= {f"uncalibrated_{name}": raw[name] for name in _OF_RAW_SCORES if name in raw}
    if ece := effect.final.metrics.get("ece"):
        metrics |= {"test_ece_low": ece.low, "test_ece_high": ece.high}
    for level in effect.automation[-1].levels if effect.automation else ():
        metrics[f"test_guaranteed_at_{100 * level.max_error:g}"] = level.guaranteed
    if effect.labels:
        metrics["test_miscalibrated_labels"] = _count_faulty(effect.labels)
    if effect.segments or effect.searched:
        metrics["test_miscalibrated_segments"] = _count_faulty(effect.segments)
    if worst := _worst(effect.segments):
        ratio = worst.ratios.values[-1] if worst.ratios else None
        own = {"ratio": ratio, "slope": worst.final.diagnosis.slope}
        metrics |= {f"test_worst_segment_{name}": each.value for name, each in own.items() if each}
    return metrics


def _figures(effect: Effect, side: int) -> dict[str, float]:
    """Return the figures of the verdict before (0) or after (-1) calibration, as they apply."""
    measures = effect.sides[side]
    found, figures = measures.diagnosis, _ranking(measures)
    if effect.labels:
        each_label = [_ranking(each.sides[side]) for each in effect.labels]
        for name in ("auc", "average_precision"):
            if values := [each[name] for each in each_label if name in each]:
                figures[name] = fmean(values)
        return figures | ({"ratio": found.observed / found.expected} if found.expected else {})
    if measures.risk or measures.answers or measures.forecast:
        return figures
    errors, expected = found.rows - found.observed, found.rows - found.expected
    figures = {"ratio": errors / expected} if expected > 0 else {}
    figures |= {"slope": found.slope.value} if found.slope else {}
    return figures | ({"confidence": measures.confidence} if measures.confidence else {})


def _ranking(measures: Assessment) -> dict[str, float]:
    """Return the AUC, average precision, ratio and slope of an event, where there is one."""
    fields = dict(measures.risk or measures.answers or {})
    return {k: v.value for k, v in fields.items() if isinstance(v, Interval) and k != "rate"}


def _tags(effect: Effect) -> dict[str, str]:
    tags: dict[str, str] = {
        "verdict": effect.status,
        "uncalibrated_verdict": effect.before.diagnosis.status,
    }
    for kind, parts in (("segment", effect.segments), ("label", effect.labels)):
        if worst := _worst(parts):
            tags[f"worst_{kind}"] = f"{shorten(worst.name, 200)} ({worst.status})"
    if effect.searched:
        tags.setdefault("worst_segment", "none")
    return tags


def _worst(parts: list[Segment]) -> Segment | None:
    return min(parts, key=lambda each: each.final.diagnosis.rank(), default=None)


def _count_faulty(parts: list[Segment]) -> int:
    return sum(bool(each.final.diagnosis.faults) for each in parts)
