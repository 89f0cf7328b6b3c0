"""The metrics and test results of some rows, such as a segment or a label."""

from pydantic import BaseModel

from calibayes.metrics.bootstrap import Interval
from calibayes.metrics.diagnosis import Diagnosis, Status
from calibayes.metrics.ratios import Ratios
from calibayes.metrics.risk import Risk, RiskCurve
from calibayes.metrics.search.candidates import Condition


class ForecastFigures(BaseModel, defer_build=True):
    """What a report on forecasts needs besides the metrics."""

    description: str  # the form of the forecasts, such as "a mean and a standard deviation"
    levels: list[float] = []  # the levels that the forecasts state, and that were tested
    #: The share of the outcomes below the first level, between each two, and above the last.
    shares: list[Interval] = []
    tied: float = 0  # the share of the outcomes that equal one of their quantiles
    has_variances: bool = False  # whether the square roots of the spreads would be calibrated


class Assessment(BaseModel, defer_build=True):
    """The metrics and the calibration test results of one set of predictions."""

    #: "accuracy", "ece", "nll" and "brier". Ratings have only the first, and multi-label
    #: rows have only "nll". The fields below `diagnosis` do not apply to multi-label rows.
    #: Forecasts have the metrics of `metrics/forecasts.py`.
    metrics: dict[str, Interval]
    diagnosis: Diagnosis
    confidence: float | None = None  # the mean probability of the top class, or of being right
    ece_floor: float | None = None
    ruled_out: int = 0  # the number of rows whose true class has a probability of 0
    risk: Risk | None = None  # for two classes only
    answers: Risk | None = None  # for answers only, with a right answer as the event
    forecast: ForecastFigures | None = None  # for forecasts only

    @property
    def states_probabilities(self) -> bool:
        """Whether the scores claim probabilities, which ratings and point predictions do not."""
        return "nll" in self.metrics or "interval_score" in self.metrics


class Findings(BaseModel, defer_build=True):
    """The metrics and calibration tests of some rows, before and after any calibration."""

    rows: int
    before: Assessment
    after: Assessment | None = None
    #: Each metric after calibration minus before it, paired by row. It is empty for ratings.
    change: dict[str, Interval] = {}
    changed: float = 0  # the share of rows whose prediction the calibrator changes

    @property
    def sides(self) -> list[Assessment]:
        """The metrics and test results before calibration, followed by any after calibration."""
        return [self.before, self.after] if self.after else [self.before]

    @property
    def final(self) -> Assessment:
        """The metrics and test results after calibration, or before it without a calibrator."""
        return self.after or self.before

    @property
    def loss_change(self) -> Interval | None:
        """The change of the NLL, or of the CRPS, that calibration causes."""
        return self.change.get("nll", self.change.get("crps"))

    @property
    def status(self) -> Status:
        """The status, such as "miscalibrated", after calibration if there is a calibrator."""
        return self.final.diagnosis.status


class Segment(Findings):
    """The evaluation of one segment (rows where `column` has `value`), or of the label `value`."""

    column: str | None = None
    value: str
    conditions: list[Condition] = []  # the definition of a segment that the search found
    curves: list[RiskCurve] = []  # one curve per assessment, for the worst labels only
    ratios: Ratios | None = None  # for the worst segments only

    @property
    def name(self) -> str:
        """The label, or the segment's definition, such as "region = north and age >= 65"."""
        if self.conditions:
            return " and ".join(map(str, self.conditions))
        return self.value if self.column is None else f"{self.column} = {self.value}"

    @property
    def columns(self) -> list[str]:
        """The names of the columns that define the segment."""
        return [each.column for each in self.conditions] or [self.column or ""]
