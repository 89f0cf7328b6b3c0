"""Conditions under which an evaluation fails, for CI."""

import operator
import re
from dataclasses import dataclass
from typing import TypeAlias

from calibayes.errors import InputError, suggest
from calibayes.metrics.diagnosis import Diagnosis
from calibayes.metrics.effect import Effect, Findings
from calibayes.metrics.labels import LabelsEffect
from calibayes.report.labels import describe_total

_STATUSES = ("miscalibrated", "uninformative", "hard to judge")
_BROKEN = "broken promise"
_SIGNS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_INF = float("inf")
_RANGES = {
    **dict.fromkeys(("accuracy", "ece", "auc", "average_precision", "rate"), (0, 1)),
    **dict.fromkeys(("nll", "ratio"), (0, _INF)),
    "brier": (0, 2),
    "slope": (-_INF, _INF),
}
_COMPARISON = re.compile(r"([a-z_]+) ?(>=|<=|>|<) ?(-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?) ?(%?)")


@dataclass(frozen=True)
class StatusGate:
    status: str

    def failure(self, effect: Findings) -> str | None:
        if self._holds_for(effect.final.diagnosis):
            return f"the model is {self.status}"
        # Some segment is nearly always too small to judge.
        segments = (
            effect.segments if isinstance(effect, Effect) and self.status != "hard to judge" else []
        )
        if count := sum(self._holds_for(each.final.diagnosis) for each in segments):
            return f"the model is {self.status} in {count:,} segment(s)"
        return None

    def _holds_for(self, found: Diagnosis) -> bool:
        """Uninformative scores may be miscalibrated too, and must not slip through."""
        return bool(found.faults) if self.status == "miscalibrated" else found.status == self.status


class PromiseGate:
    def failure(self, effect: Effect) -> str | None:
        if not (found := effect.decisions) or not (found.sets or found.auto_accept):
            raise InputError(
                "There is no promise to gate on: see --coverage and --max-error of `fit`."
            )
        if found.is_withdrawn:
            return "the thresholds are withdrawn"
        return "a promise is broken" if found.is_broken else None


@dataclass(frozen=True)
class FigureGate:
    name: str
    sign: str
    limit: float

    def failure(self, effect: Findings) -> str | None:
        figures = {**effect.final.metrics, **dict(effect.final.risk or {})}
        if self.name not in figures:
            needs = "every class's score" if self.name in ("nll", "brier") else "two classes"
            raise InputError(f"There is no {self.name} to gate on: it needs {needs}.")
        if (figure := figures[self.name]) is None:
            return f"these rows give no {self.name}"
        if _SIGNS[self.sign](figure.value, self.limit):
            return f"{self.name} is {figure.value:.4g}, which is {self.sign} {self.limit:g}"
        return None


Gate: TypeAlias = StatusGate | PromiseGate | FigureGate


def failure_of_labels(gate: Gate, effect: LabelsEffect) -> str | None:
    """A gate fails if it does for any label, or for all of them together."""
    if isinstance(gate, PromiseGate):
        raise InputError("Several labels a row have no promise to gate on.")
    failed = [(each.value, text) for each in effect.labels if (text := gate.failure(each))]
    if failed:
        return f"for {len(failed):,} label(s), such as {failed[0][0]!r}, {failed[0][1]}"
    if gate == StatusGate("miscalibrated") and effect.total.is_off:
        return f"the labels together are miscalibrated: {describe_total(effect.total)}"
    return None


def parse_gate(given: str) -> Gate:
    text = " ".join(given.lower().split())
    if (status := re.sub("[-_]", " ", text)) in _STATUSES:
        return StatusGate(status)
    if status == _BROKEN:
        return PromiseGate()
    if not (parts := _COMPARISON.fullmatch(text)):
        choices = ", ".join(map(repr, [*_STATUSES, _BROKEN]))
        raise InputError(
            f"{given!r} is no gate. Give one of {choices}, or a comparison in quotes, such as "
            "'ece>0.03'."
        )
    name, sign, number, percent = parts.groups()
    if name not in _RANGES:
        raise InputError(f"{given!r}: there is no figure {name!r}. {suggest(name, _RANGES)}")
    limit, (least, most) = float(number) / (100 if percent else 1), _RANGES[name]
    if not least <= limit <= most:
        raise InputError(f"{given!r}: {name} lies from {least:g} to {most:g}. Is a % missing?")
    return FigureGate(name, sign, limit)
