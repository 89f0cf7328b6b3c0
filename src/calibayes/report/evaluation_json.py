"""An evaluation as the JSON that `calibayes evaluate` prints. Its keys are public."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from calibayes.metrics.bootstrap import Interval
from calibayes.metrics.effect import Assessment, Effect, Findings
from calibayes.report.verdict import segment_verdict, verdict


def intervals_as_json(intervals: Mapping[str, Interval]) -> dict[str, dict[str, float]]:
    return {name: interval._asdict() for name, interval in intervals.items()}


def effect_as_json(effect: Effect) -> dict[str, Any]:
    content = {"classes": effect.classes, **findings_as_json(effect, verdict(effect))}
    if effect.after:
        content["fitted_on"] = effect.fitted_on > 0
    if effect.decisions:
        parts = (each for each in effect.decisions if each[1])
        content["decisions"] = {name: _fields_as_json(figures) for name, figures in parts}
    if effect.segments:
        content["segments"] = [
            {
                "column": each.column,
                "value": each.value,
                **findings_as_json(each, segment_verdict(each)),
            }
            for each in effect.segments
        ]
    return content


def findings_as_json(found: Findings, sentences: list[str]) -> dict[str, Any]:
    content = {"rows": found.rows, "verdict": " ".join(sentences), **_measures(found.final)}
    if found.after:
        content["before"] = _measures(found.before)
        content["change"] = intervals_as_json(found.change)
        content["changed_predictions"] = found.changed
    return content


def _fields_as_json(model: BaseModel) -> dict[str, Any]:
    return {name: each._asdict() if isinstance(each, Interval) else each for name, each in model}


def _measures(measures: Assessment) -> dict[str, Any]:
    content: dict[str, Any] = {"status": measures.diagnosis.status}
    if measures.risk:
        content["risk"] = _fields_as_json(measures.risk)
    return content | {
        "metrics": intervals_as_json(measures.metrics),
        "mean_confidence": measures.confidence,
        "ece_floor": measures.ece_floor,
    }
