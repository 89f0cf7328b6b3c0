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
#: The limit is this share of the higher NLL.
NEGLIGIBLE_NLL = 0.01

_HEADINGS = HEADINGS | {"raw_nll": "NLL before calibration", "auc": "AUC"}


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
        nll, accuracy = self.differences["nll"], self.differences["accuracy"]
        ahead, behind = self._ranked
        is_more_accurate = accuracy.low > 0 if ahead is self.second else accuracy.high < 0
        if nll.low == nll.high == 0:
            return "identical"
        if nll.low <= 0 <= nll.high:
            return "not significant"
        if abs(nll.value) < NEGLIGIBLE_NLL * behind.losses.mean("nll"):
            return "negligible"
        if ahead.losses.errors < ERRORS_TO_RANK and not is_more_accurate:
            return "too few errors"
        return "only the seed" if self.differ_only_in_seed else "better"

    @property
    def winner(self) -> ComparedRun | None:
        """The better run, or None if neither is better."""
        return self._ranked[0] if self.outcome == "better" else None

    @property
    def _ranked(self) -> tuple[ComparedRun, ComparedRun]:
        is_second_ahead = self.differences["nll"].value < 0
        return (self.second, self.first) if is_second_ahead else (self.first, self.second)

    @property
    def sentence(self) -> str:
        """One sentence that names the better run, or says why neither is better."""
        (ahead, behind), nll = self._ranked, self.differences["nll"]
        scale = (-1 if ahead is self.second else 1) / max(behind.losses.mean("nll"), 1e-300)
        value, (low, high) = abs(nll.value * scale), sorted([nll.low * scale, nll.high * scale])
        high = min(high, 1)  # An NLL cannot be negative.
        form = ".1%" if value >= NEGLIGIBLE_NLL else ".2%"
        lower = f"{value:{form}} lower (95% interval {low:{form}} to {high:{form}})"
        figure, neither = f"the test NLL of {ahead.name} is {lower}", "Neither run is better"
        return {
            "better": f"{ahead.name} is better than {behind.name}: its test NLL is {lower}.",
            "identical": f"{neither}: their losses are equal on every test row.",
            "not significant": f"Neither run is significantly better: {figure}.",
            "negligible": (
                f"{neither}: {figure}, and less than {NEGLIGIBLE_NLL:.0%} is too small to matter."
            ),
            "too few errors": (
                f"Neither run is clearly better: {figure}, but that run's "
                f"{ahead.losses.errors:.0f} error(s) are too few to rank by."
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
