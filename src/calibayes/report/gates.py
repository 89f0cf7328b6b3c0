"""The conditions of `calibayes evaluate --fail-if`, which make an evaluation fail a CI job."""

import operator
import re
from typing import NamedTuple

from calibayes.errors import InputError, suggest
from calibayes.metrics.automation import ERROR_RATES
from calibayes.metrics.decisions import DecisionFigures
from calibayes.metrics.effect import Effect
from calibayes.metrics.findings import Assessment
from calibayes.metrics.forecasts import COVERAGES, IN_OUTCOME_UNITS

_NAMED_CONDITIONS = ("miscalibrated", "uninformative", "hard to judge", "broken promise")
_NEED_PROBABILITIES: tuple[str, ...] = ("miscalibrated", "ece", "nll", "brier", "ratio", "slope")
_NEED_PROBABILITIES += ("width", "interval_score", *COVERAGES)
_SIGNS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_INF = float("inf")
#: Maps a name such as "guaranteed_at_5" to the field and the place of a level of automation.
_SHARES = {
    f"{field}_at_{100 * rate:g}": (field, place)
    for field in ("guaranteed", "observed")
    for place, rate in enumerate(ERROR_RATES)
}
_RANGES = {
    **dict.fromkeys(_SHARES, (0, 1)),
    **dict.fromkeys(("accuracy", "ece", "auc", "average_precision", "rate"), (0, 1)),
    **dict.fromkeys(COVERAGES, (0, 1)),
    **dict.fromkeys(("nll", "ratio", *IN_OUTCOME_UNITS), (0, _INF)),
    "brier": (0, 2),
    "slope": (-_INF, _INF),
}
_COMPARISON = re.compile(
    r"([a-z_][a-z_0-9]*) ?(>=|<=|>|<) ?(-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?) ?(%?)"
)


class Gate(NamedTuple):
    """A `--fail-if` condition: a status such as "miscalibrated", or a limit on a metric."""

    name: str
    sign: str = ""  # empty for a named condition
    limit: float = 0

    def failure(self, effect: Effect) -> str | None:
        """Return why an evaluation triggers this `--fail-if` condition, or None if it does not.

        A multi-label evaluation fails if any label does. Only the conditions "miscalibrated" and
        "uninformative" also apply to segments, because some segment is usually too small to judge.
        """
        if self.name == "broken promise":
            return _broken_promise(effect.decisions)
        if self.name in _SHARES:
            return self._compared(_automated_share(effect, self.name))
        if failed := [(x.value, why) for x in effect.labels if (why := self._reason(x.final))]:
            return f"for {len(failed):,} label(s), such as {failed[0][0]!r}, {failed[0][1]}"
        if self.sign:
            return None if effect.labels else self._reason(effect.final)
        if (why := self._reason(effect.final)) or self.name == "hard to judge":
            return why
        count = sum(self._reason(each.final) is not None for each in effect.segments)
        return f"the model is {self.name} in {count:,} segment(s)" if count else None

    def _reason(self, measures: Assessment) -> str | None:
        if self.name in _NEED_PROBABILITIES and not measures.states_probabilities:
            cause = "ratings are not probabilities"
            cause = "point predictions have no spread" if measures.forecast else cause
            raise InputError(
                f"{self.name} cannot be checked, because {cause}. Fit a calibrator (calibayes "
                "fit), and pass it as --model."
            )
        if not self.sign:
            # Scores with the status "uninformative" can have faults too, and then must also fail.
            found = measures.diagnosis
            holds = found.faults if self.name == "miscalibrated" else found.status == self.name
            return f"the model is {self.name}" if holds else None
        figures = {**measures.metrics, **dict(measures.risk or measures.answers or {})}
        if self.name not in figures:
            needs = "classes" if measures.forecast else "two classes"
            needs = "forecasts" if self.name in (*COVERAGES, *IN_OUTCOME_UNITS) else needs
            raise InputError(f"The metric {self.name} cannot be checked: it needs {needs}.")
        if (figure := figures[self.name]) is None:
            return f"{self.name} cannot be computed from these rows"
        return self._compared(figure.value)

    def _compared(self, value: float) -> str | None:
        if _SIGNS[self.sign](value, self.limit):
            return f"{self.name} is {value:.4g}, which is {self.sign} {self.limit:g}"
        return None


def _automated_share(effect: Effect, name: str) -> float:
    if not effect.automation:
        raise InputError(
            f"The metric {name} cannot be checked: it needs answers with a confidence, and whether "
            "each one was right."
        )
    field, place = _SHARES[name]
    return float(getattr(effect.automation[-1].levels[place], field))


def _broken_promise(found: DecisionFigures | None) -> str | None:
    if not found or not (found.sets or found.auto_accept):
        raise InputError(
            "There is no promise to check. The condition broken-promise needs a model that was "
            "fitted with --coverage or --max-error."
        )
    if found.is_withdrawn:
        return "the model's decision thresholds are withdrawn"
    return "the promised coverage or error rate is not met" if found.is_broken else None


def parse_gate(given: str) -> Gate:
    """Parse a condition such as "miscalibrated" or "ece>3%". Raise InputError if it is invalid."""
    text = " ".join(given.lower().split())
    if (name := re.sub("[-_]", " ", text)) in _NAMED_CONDITIONS:
        return Gate(name)
    if not (parts := _COMPARISON.fullmatch(text)):
        raise InputError(
            f"{given!r} is not a valid condition. Give a comparison in quotes, such as 'ece>0.03', "
            f"or one of {', '.join(map(repr, _NAMED_CONDITIONS))}."
        )
    name, sign, number, percent = parts.groups()
    if name not in _RANGES:
        raise InputError(f"{given!r}: there is no metric {name!r}. {suggest(name, _RANGES)}")
    limit, (low, high) = float(number) / (100 if percent else 1), _RANGES[name]
    if not low <= limit <= high:
        raise InputError(f"{given!r}: {name} ranges from {low:g} to {high:g}. Is a % missing?")
    return Gate(name, sign, limit)
