"""An assessment as the JSON that `calibayes evaluate` prints. Its keys are public."""

from collections.abc import Mapping
from typing import Any

from calibayes.metrics.assessment import Assessment, Effect
from calibayes.metrics.bootstrap import Interval
from calibayes.report.verdict import verdict


def intervals_as_json(intervals: Mapping[str, Interval]) -> dict[str, dict[str, float]]:
    return {name: interval._asdict() for name, interval in intervals.items()}


def effect_as_json(effect: Effect) -> dict[str, Any]:
    content = {
        "rows": effect.rows,
        "classes": effect.classes,
        "verdict": " ".join(verdict(effect)),
        **_measures(effect.final),
    }
    if effect.after:
        content["before"] = _measures(effect.before)
        content["change"] = intervals_as_json(effect.change)
        content["changed_predictions"] = effect.changed
    return content


def _measures(measures: Assessment) -> dict[str, Any]:
    return {
        "metrics": intervals_as_json(measures.metrics),
        "mean_confidence": measures.confidence,
        "ece_floor": measures.ece_floor,
    }
