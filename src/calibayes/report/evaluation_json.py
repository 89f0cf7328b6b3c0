"""The JSON object that `calibayes evaluate --json` prints. Its keys are a public interface."""

from collections.abc import Iterable, Mapping
from typing import Any

from calibayes.metrics.automation import Automation
from calibayes.metrics.bootstrap import Interval
from calibayes.metrics.effect import Effect
from calibayes.metrics.findings import Assessment, Findings
from calibayes.report.forecasts import name_fault
from calibayes.report.verdict import segment_verdict, verdict

_OF_CLASSES = "per_class", "worst_class", "worst_coverage", "undercovered"


def intervals_as_json(fields: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return the items of a dict or a pydantic model, with each `Interval` converted to a dict."""
    return {k: v._asdict() if isinstance(v, Interval) else v for k, v in dict(fields).items()}


def effect_as_json(effect: Effect) -> dict[str, Any]:
    """Return an evaluation and its verdict as plain dicts, lists, numbers and strings."""
    content: dict[str, Any] = {"classes": effect.classes, **_findings(effect, verdict(effect))}
    if effect.before.forecast:
        del content["classes"]
    if effect.automation:
        content = {**_automation(effect.automation[-1]), "scale": effect.scale, **content}
    if len(effect.automation) > 1:
        content["before"] = _automation(effect.automation[0]) | content["before"]
    if effect.after:
        content["fitted_on"] = effect.fitted_on > 0
    if effect.sampling:
        content["evidence"] = effect.final.diagnosis.evidence
    if effect.periods:
        content["periods"] = [
            x.model_dump(mode="json") | {"observed": x.observed._asdict()}
            for x in effect.periods[-1]
        ]
    if effect.decisions:
        content["decisions"] = {name: _decision(x) for name, x in effect.decisions if x}
    if effect.labels:
        content["labels"] = [{"name": each.value, **_findings(each)} for each in effect.labels]
        content["unlabelled"] = effect.unlabelled
    for each in effect.segments:
        segment: dict[str, Any] = {"name": each.name, "column": each.column, "value": each.value}
        if each.conditions:
            segment["conditions"] = [x.model_dump(exclude_none=True) for x in each.conditions]
        content.setdefault("segments", []).append(segment | _findings(each))
    if effect.searched:
        content["search"] = effect.searched.model_dump()
        content.setdefault("segments", [])
    if effect.learned is not None:
        content["learned"] = [{"segment": name, "change": x} for name, x in effect.learned]
    if effect.final.risk:
        sides = [content["before"], content] if effect.after else [content]
        for side, data in zip(sides, effect.diagrams, strict=True):
            side["thresholds"] = list(map(intervals_as_json, data.flagged))
    return content


def _automation(found: Automation) -> dict[str, Any]:
    levels, curve = (list(map(intervals_as_json, each)) for each in (found.levels, found.curve))
    return {"automation": levels, "error_curve": curve}


def _decision(figures: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    content = intervals_as_json(figures)
    if content.pop("are_intervals", False):
        content = {key: x for key, x in content.items() if key not in _OF_CLASSES}
    within, segments = content.pop("within", None), content.pop("segments", {})
    parts = {value: _decision(each) for value, each in segments.items()}
    return content | {"within": within, "segments": parts} if within else content


def _findings(found: Findings, sentences: list[str] | None = None) -> dict[str, Any]:
    text = " ".join(sentences or segment_verdict(found))
    content = {"rows": found.rows, "verdict": text, **_measures(found.final)}
    nll = {"before": found.before.metrics.get("nll")}
    if found.after:
        content["before"] = _measures(found.before)
        content["change"] = intervals_as_json(found.change)
        content |= {} if found.final.forecast else {"changed_predictions": found.changed}
        nll |= {"after": found.after.metrics.get("nll"), "change": found.change.get("nll")}
    return content | {"nll": intervals_as_json(nll)} if found.final.diagnosis.labels else content


def _measures(measures: Assessment) -> dict[str, Any]:
    found = measures.diagnosis
    figures = measures.risk or measures.answers
    risk = {"risk": intervals_as_json(figures)} if figures else {}
    content: dict[str, Any] = {"status": found.status, **risk}
    content["metrics"] = intervals_as_json(measures.metrics)
    if forecast := measures.forecast:
        pit = {"levels": forecast.levels, "shares": [each._asdict() for each in forecast.shares]}
        return content | {"faults": list(map(name_fault, found.faults)), "pit": pit}
    if not found.labels:
        return content | {"mean_confidence": measures.confidence, "ece_floor": measures.ece_floor}
    content["miscalibrated_labels"] = [each.name for each in found.faults if each.kind == "label"]
    return content | {"observed": found.observed, "expected": found.expected}
