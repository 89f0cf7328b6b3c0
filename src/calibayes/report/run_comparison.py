"""Which of two pipeline runs is better: one sentence, and a table of paired differences."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from calibayes.metrics.bootstrap import ERRORS_TO_RANK, Interval
from calibayes.metrics.row_losses import RowLosses
from calibayes.report.evaluation_json import intervals_as_json
from calibayes.report.tables import HEADINGS, TextTable, format_measure, with_interval

#: As with a fault in a verdict, a difference must be significant and also large enough to matter.
#: The limit is this share of the higher NLL or CRPS.
NEGLIGIBLE_LOSS = 0.01

_HEADINGS = HEADINGS | {"raw_nll": "NLL before calibration", "auc": "AUC"}
_HEADINGS |= {"raw_crps": "CRPS before calibration"}


class ComparedRun(NamedTuple):
    """One of two runs, with its test rows in the same order as those of the other run."""

    name: str
    id: str
    losses: RowLosses
    verdict: str
    calibrator: str


@dataclass(frozen=True)
class RunComparison:
    """Two runs' selected calibrators on the same test rows."""

    first: ComparedRun
    second: ComparedRun
    #: Whether the runs have the same data, code and params, apart from their seeds.
    differ_only_in_seed: bool = False

    @cached_property
    def differences(self) -> dict[str, Interval]:
        """Each metric of the second run minus that of the first."""
        return self.second.losses.minus(self.first.losses)

    @property
    def outcome(self) -> str:
        """Either "better", or the reason why neither run is the winner."""
        loss = self.differences[self._loss]
        accuracy = self.differences.get("accuracy", Interval(0, 0, 0))  # Forecasts have none.
        ahead, behind = self._ranked
        is_more_accurate = accuracy.low > 0 if ahead is self.second else accuracy.high < 0
        if loss.low == loss.high == 0:
            return "identical"
        if loss.low <= 0 <= loss.high:
            return "not significant"
        if abs(loss.value) < NEGLIGIBLE_LOSS * behind.losses.mean(self._loss):
            return "negligible"
        if ahead.losses.errors < ERRORS_TO_RANK and not is_more_accurate:
            return "too few errors"
        return "only the seed" if self.differ_only_in_seed else "better"

    @property
    def winner(self) -> ComparedRun | None:
        """The better run, or None if neither is better."""
        return self._ranked[0] if self.outcome == "better" else None

    @property
    def _loss(self) -> str:
        return self.first.losses.loss

    @property
    def _ranked(self) -> tuple[ComparedRun, ComparedRun]:
        is_second_ahead = self.differences[self._loss].value < 0
        return (self.second, self.first) if is_second_ahead else (self.first, self.second)

    @property
    def sentence(self) -> str:
        """One sentence that names the better run, or says why neither is better."""
        (ahead, behind), loss = self._ranked, self.differences[self._loss]
        scale = (-1 if ahead is self.second else 1) / max(behind.losses.mean(self._loss), 1e-300)
        value, (low, high) = abs(loss.value * scale), sorted([loss.low * scale, loss.high * scale])
        high = min(high, 1)  # A loss cannot be negative.
        name = _HEADINGS[self._loss]
        units = "independent row(s)" if self._loss == "crps" else "error(s)"
        form = ".1%" if value >= NEGLIGIBLE_LOSS else ".2%"
        lower = f"{value:{form}} lower (95% interval {low:{form}} to {high:{form}})"
        figure, neither = f"the test {name} of {ahead.name} is {lower}", "Neither run is better"
        return {
            "better": f"{ahead.name} is better than {behind.name}: its test {name} is {lower}.",
            "identical": f"{neither}: their losses are equal on every test row.",
            "not significant": f"Neither run is significantly better: {figure}.",
            "negligible": (
                f"{neither}: {figure}, and less than {NEGLIGIBLE_LOSS:.0%} is too small to matter."
            ),
            "too few errors": (
                f"Neither run is clearly better: {figure}, but that run's "
                f"{ahead.losses.errors:.0f} {units} are too few to rank by."
            ),
            "only the seed": (
                f"{neither} by more than chance: {figure}, but the runs differ only in their seed."
            ),
        }[self.outcome]

    def table(self) -> TextTable:
        """Return both runs' metrics and verdicts, with the paired differences."""
        both = self.first, self.second
        rows = [
            [
                _HEADINGS[name],
                *(format_measure(name, each.losses.mean(name)) for each in both),
                with_interval(name, difference, "+"),
            ]
            for name, difference in self.differences.items()
        ]
        rows.append(["Verdict", *(each.verdict for each in both), ""])
        rows.append(["Calibrator", *(each.calibrator for each in both), ""])
        evidence = min((each.losses.sampling for each in both), key=lambda each: each.size).name
        names = (each.name for each in both)
        return TextTable([f"Tested on {evidence}", *names, "Second - first [95% interval]"], rows)

    def as_json(self) -> dict[str, Any]:
        """Return an entry of what `calibayes compare-runs --json` prints. Its keys are public."""
        return {
            "sentence": self.sentence,
            "outcome": self.outcome,
            "winner": self.winner.id if self.winner else None,
            "rows": self.first.losses.sampling.rows,
            "first": _run_as_json(self.first),
            "second": _run_as_json(self.second),
            "differences": intervals_as_json(self.differences),
        }


def _run_as_json(run: ComparedRun) -> dict[str, Any]:
    metrics = {name: run.losses.mean(name) for name in run.losses.terms}
    return {k: v for k, v in run._asdict().items() if k != "losses"} | {"metrics": metrics}


def params_table(names: list[str], changed: Mapping[str, list[str | None]]) -> TextTable:
    """Return a table of the params in which two runs differ."""
    rows = [[key, *("not set" if x is None else x for x in both)] for key, both in changed.items()]
    return TextTable(["Params that differ", *names], rows)
