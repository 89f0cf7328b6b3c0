"""What is known of each candidate. fit, select_k and evaluate each add to it."""

from pydantic import BaseModel

from calibayes.metrics.bootstrap import ERRORS_TO_RANK, Interval
from calibayes.metrics.effect import Effect
from calibayes.metrics.groups import Groups
from calibayes.storage.json_file import JsonFile
from calibayes.study.candidate import SELECTED, UNCALIBRATED, Candidate

_MOST_SHOWN = 40

Measures = dict[str, float]  # accuracy, ece, mce, nll and brier; on test rows also ece_floor
Curves = dict[str, list[float]]  # columns of equal length


class Record(BaseModel):
    """One row of the results. The uncalibrated model has one too, without a candidate."""

    candidate: Candidate | None = None
    failure: str | None = None
    fit_rows: int | None = None
    history: Curves = {}  # epoch, nll, divergence
    k: int | None = None  # K*, or the K that params.yaml fixes
    selection: Curves = {}  # samples, ece, nll
    holdout: Measures = {}
    behind: Interval | None = None  # its holdout NLL minus the selected calibrator's
    test: Measures = {}  # at k
    test_large_k: Measures = {}
    reliability: Groups | None = None

    def add(self, **fields: object) -> None:
        checked = Record.model_validate(fields)
        for name in fields:
            setattr(self, name, getattr(checked, name))

    @property
    def name(self) -> str:
        return self.candidate.name if self.candidate else UNCALIBRATED

    @property
    def grid(self) -> str:
        return self.candidate.grid if self.candidate else UNCALIBRATED

    @property
    def selects_samples(self) -> bool:
        """Whether it averages K draws, as the networks of the thesis's study do."""
        return bool(
            self.candidate and (self.candidate.selects_k or self.candidate.fixes_k or self.k)
        )

    @property
    def method(self) -> str:
        return self.candidate.method if self.candidate else UNCALIBRATED


class Choice(BaseModel):
    """The selected record, and why. Under the thesis's rule there is no favourite."""

    winner: str
    favourite: str | None = None
    errors: int = 0  # the favourite's, on the holdout
    refit_rows: int = 0  # of validation, if the winner was fitted again: all but the next
    threshold_rows: int = 0  # that were kept for the thresholds of its decisions


class Results(JsonFile):
    """The records of one data set, the uncalibrated model's first."""

    records: list[Record]
    choice: Choice | None = None
    holdout_rows: int = 0
    test_rows: int = 0
    large_k: int = 0
    effect: Effect | None = None  # of the selected calibrator, on test rows

    @property
    def succeeded(self) -> list[Record]:
        return [record for record in self.records if record.failure is None]

    @property
    def selected(self) -> Record:
        if self.choice is None:  # the outputs of a frozen stage may be of a release without it
            return min(self.succeeded, key=lambda record: record.holdout["nll"])
        return next(record for record in self.records if record.name == self.choice.winner)

    @property
    def shown(self) -> list[Record]:
        """All, or of a large study only the best of each grid."""
        if len(self.records) <= _MOST_SHOWN:
            return self.records
        leaders = self.leaders()
        return [record for record in self.records if record is leaders.get(record.grid)]

    @property
    def holdout_errors(self) -> int:
        return round(self.holdout_rows * (1 - self.selected.holdout["accuracy"]))

    @property
    def within_noise(self) -> list[Record]:
        """The others that the holdout cannot tell from the selected one."""
        selected, too_few = self.selected, self.holdout_errors < ERRORS_TO_RANK
        others = (record for record in self.succeeded if record is not selected)
        return [each for each in others if too_few or not each.behind or each.behind.low <= 0]

    def leaders(self) -> dict[str, Record]:
        """The selected one, and each other grid's lowest holdout NLL. ECE rewards a collapse."""
        leaders = {SELECTED: self.selected, self.selected.grid: self.selected}
        for record in sorted(self.succeeded, key=lambda record: record.holdout["nll"]):
            leaders.setdefault(record.grid, record)
        return leaders
