"""The results of a study, which the stages `fit`, `select_k` and `evaluate` fill in one by one."""

import numpy as np
from pydantic import BaseModel

from calibayes.data.rows import Rows
from calibayes.metrics.bootstrap import ERRORS_TO_RANK, Interval
from calibayes.metrics.effect import Effect
from calibayes.metrics.events import Events
from calibayes.metrics.forecasts import terms_of
from calibayes.metrics.groups import BINS, Groups
from calibayes.metrics.risk import Risk
from calibayes.metrics.rows import Scored
from calibayes.storage.json_file import JsonFile
from calibayes.study.candidate import SELECTED, UNCALIBRATED, Candidate

_MAX_SHOWN = 40

Measures = dict[str, float]  # metrics by name, such as accuracy, ece, mce, nll and brier
Curves = dict[str, list[float]]  # named columns of equal length


def measures(scored: Scored) -> Measures:
    """Return a study's five metrics. For multi-label rows, each one is over all known labels."""
    shares, gaps = scored.calibration.gaps(BINS)
    calibration = {"ece": float(shares @ gaps), "mce": float(gaps.max())}
    mean = scored.forecasts.sampling.mean
    losses = {name: mean(each) for name, each in scored.losses.items()}
    return {"accuracy": mean(scored.forecasts.correct), **calibration, **losses}


def event_measures(scored: Scored) -> Measures:
    """Return those metrics of the event of two-class rows that the rows determine."""
    risk = Risk.of(Events.of(scored), None)
    found = {name: getattr(risk, name) for name in ("auc", "average_precision", "ratio", "slope")}
    return {name: each.value for name, each in found.items() if each}


def count_errors(scored: Scored) -> int:
    """Return the number of wrong predictions, or of groups with one if the rows are dependent.

    For independent multi-label rows, each known label counts.
    """
    sampling = scored.forecasts.sampling
    errors = sampling.sums(1 - scored.forecasts.correct)
    return int(errors.sum() if sampling.is_independent else np.count_nonzero(errors))


def measure_rows(rows: Rows) -> tuple[Measures, int]:
    """Return a study's metrics and its number of errors. Every forecast counts as an error."""
    if rows.task.is_forecast:
        means = {name: rows.sampling.mean(each) for name, each in terms_of(rows).items()}
        return means, round(rows.sampling.size)
    return measures(scored := Scored.of(rows)), count_errors(scored)


class Record(BaseModel, defer_build=True):
    """One calibrator's results in a study. For the uncalibrated model, `candidate` is None."""

    candidate: Candidate | None = None
    failure: str | None = None
    fit_rows: int | None = None
    history: Curves = {}  # the training curves: epoch, nll and divergence
    k: int | None = None  # the number of weight samples, as chosen (K*) or as set in params.yaml
    selection: Curves = {}  # the ECE and the NLL for each number of samples that was tried
    holdout: Measures = {}
    cv_loss: float | None = None  # the loss in cross-validation, if the calibrator took part in one
    # The next two fields are measured in that cross-validation, or else on the holdout.
    errors: int = 0  # the number of wrong predictions
    behind: Interval | None = None  # this calibrator's loss minus the selected one's
    test: Measures = {}  # measured with `k` weight samples
    test_large_k: Measures = {}
    reliability: Groups | None = None

    def add(self, **fields: object) -> None:
        """Validate the given fields, and set them on this calibrator's result record."""
        checked = Record.model_validate(fields)
        for name in fields:
            setattr(self, name, getattr(checked, name))

    @property
    def name(self) -> str:
        """The calibrator's name in a study's results, or "uncalibrated"."""
        return self.candidate.name if self.candidate else UNCALIBRATED

    @property
    def grid(self) -> str:
        """The name of the hyperparameter grid that the calibrator comes from, or "uncalibrated"."""
        return self.candidate.grid if self.candidate else UNCALIBRATED

    @property
    def loss(self) -> str:
        """The name of the metric by which the calibrator is compared with others."""
        return "crps" if "crps" in self.holdout else "nll"

    @property
    def selects_samples(self) -> bool:
        """Whether the calibrator averages K weight samples, as a decoupled network does."""
        return bool(self.candidate and (self.candidate.selects_k or self.candidate.fixes_k))

    @property
    def file_name(self) -> str:
        """The calibrator's file name. The uncalibrated model has a file only for decision rules."""
        return f"{self.name.replace(' ', '_')}.safetensors"

    @property
    def method(self) -> str:
        """The name of the calibration method, or "uncalibrated"."""
        return self.candidate.method if self.candidate else UNCALIBRATED


class Choice(BaseModel, defer_build=True):
    """Which calibrator a study selected, and how that calibrator was selected and refitted.

    `favourite` names the default choice. `baseline` names what the other calibrators had to beat:
    the default choice if it improved on the raw scores, and otherwise the raw scores. Both are None
    under the rule "lowest", which simply takes the lowest holdout loss.
    """

    winner: str
    favourite: str | None = None
    baseline: str | None = None
    rows: int = 0  # the validation rows on which the winner was judged
    refit_rows: int = 0  # the validation rows that the winner was refitted on, if it was refitted
    threshold_rows: int = 0  # the validation rows that were reserved for decision thresholds


class Results(JsonFile):
    """A study's results on one data set: the uncalibrated model's, then each calibrator's.

    Ratings and point predictions state no probabilities, so a study of them has no record of the
    uncalibrated model.
    """

    records: list[Record]
    has_answers: bool = False  # whether the rows are answers, each with a confidence
    choice: Choice | None = None
    holdout_rows: int = 0
    test_rows: int = 0
    large_k: int = 0
    effect: Effect | None = None  # the evaluation of the selected calibrator on the test rows

    @property
    def uncalibrated(self) -> Record | None:
        """The results of the raw scores, or None if those are not probabilities."""
        return next((record for record in self.records if not record.candidate), None)

    @property
    def has_forecasts(self) -> bool:
        """Whether the rows are forecasts of a number."""
        return self.selected.loss == "crps"

    @property
    def raw_test(self) -> Measures:
        """The test metrics before calibration. Ratings and point predictions have only a few."""
        if self.uncalibrated or not self.effect:
            return self.uncalibrated.test if self.uncalibrated else {}
        return {name: each.value for name, each in self.effect.before.metrics.items()}

    @property
    def succeeded(self) -> list[Record]:
        """The results of the calibrators whose fit did not fail, and of the uncalibrated model."""
        return [record for record in self.records if record.failure is None]

    @property
    def selected(self) -> Record:
        """The selected calibrator's results, or if none is stored, those with the lowest loss.

        The loss is the one on the holdout.
        """
        if self.choice is None:
            return min(self.succeeded, key=lambda record: record.holdout[record.loss])
        return next(record for record in self.records if record.name == self.choice.winner)

    @property
    def shown(self) -> list[Record]:
        """The calibrator results to display: all or, in a large study, the best of each grid."""
        if len(self.records) <= _MAX_SHOWN:
            return self.records
        leaders = self.leaders()
        return [record for record in self.records if record is leaders.get(record.grid)]

    @property
    def within_noise(self) -> list[Record]:
        """The results of calibrators that are not significantly worse than the winner."""
        selected = self.selected
        return [
            each
            for each in self.succeeded
            if each is not selected
            if min(each.errors, selected.errors) < ERRORS_TO_RANK
            or not each.behind
            or each.behind.low <= 0
        ]

    def leaders(self) -> dict[str, Record]:
        """Return the best result of each hyperparameter grid, and the winner as "selected".

        Records are compared by holdout loss, because the ECE favours a model that predicts the same
        probabilities for every row. The selected record always represents its own grid.
        """
        leaders = {SELECTED: self.selected, self.selected.grid: self.selected}
        for record in sorted(self.succeeded, key=lambda record: record.holdout[record.loss]):
            leaders.setdefault(record.grid, record)
        return leaders
