"""The task "forecast", in which each row predicts a number, and the user's `Forecast`."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.data import quantiles as curves
from calibayes.data.arrays import Declared, Floats, ScoreKind, namespace
from calibayes.data.containers import ArrayLike, count_axes, refuse_rows, short_list, to_numpy
from calibayes.data.tasks import Event, Fitted, Summary, Task
from calibayes.errors import InputError, explaining

Form: TypeAlias = Literal["point", "normal", "quantiles", "members"]

MAX_NUMBER = 1e100  # The squares of larger numbers could overflow.
#: Numbers such as -999 often stand for a missing outcome.
_MARKERS = [sign * (10**digits - 1) for sign in (-1, 1) for digits in range(3, 8)]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Forecast:
    """Forecasts of a number, one for each of n rows.

    Give `mean` with or without `std`, or `quantiles` with `levels`, or `members`. Indexing selects
    rows, as in `forecast[:1000]`.

    Parameters
    ----------
    mean : array of shape (n,), optional
        The mean of a normal distribution or, without `std`, a point prediction.
    std : array of shape (n,) or float, optional
        The standard deviation, which is the square root of the variance.
    quantiles : array of shape (n, L), optional
        The predicted quantiles. Quantiles that cross are put in order.
    levels : sequence of L floats, optional
        The level of each column of `quantiles`, such as [0.05, 0.5, 0.95] or [5, 50, 95].
    members : array of shape (n, M), optional
        The predictions of an ensemble's members, or samples from the predictive distribution.

    Examples
    --------
    >>> import calibayes as cb
    >>> cb.Forecast(quantiles=[[1, 2, 4], [0, 3, 5]], levels=[0.05, 0.5, 0.95])
    <Forecast of 2 rows: quantiles at 0.05, 0.5, 0.95>
    """

    mean: ArrayLike = None
    std: ArrayLike = None
    quantiles: ArrayLike = None
    levels: ArrayLike = None
    members: ArrayLike = None

    def __post_init__(self) -> None:
        given = {x.name: getattr(self, x.name) for x in fields(self)}
        given = {name: each for name, each in given.items() if each is not None}
        if list(given) not in (["mean"], ["mean", "std"], ["quantiles", "levels"], ["members"]):
            raise InputError(
                "A Forecast takes mean with or without std, or quantiles with levels, or members, "
                f"but it got {' and '.join(given) or 'none of them'}."
            )
        for name, values in given.items():
            if name == "std" and not count_axes(values):
                values = np.full(len(self.mean), values)
            axes = 2 if name in ("quantiles", "members") else 1
            object.__setattr__(self, name, _numbers(values, name, axes))
        if self.std is not None and len(self.std) != len(self.mean):
            raise InputError(
                f"There are {len(self.mean)} values of mean but {len(self.std)} of std."
            )
        if self.levels is not None and len(self.levels) != self.quantiles.shape[1]:
            raise InputError(
                f"The quantiles must have the shape (rows, {len(self.levels)}), with a column for "
                f"each level, not {self.quantiles.shape}."
            )
        self.task.validated(self.matrix)

    @property
    def task(self) -> "Forecasting":
        """The internal description of the forecast's form."""
        if self.levels is not None:
            return Forecasting.of_levels(self.levels)
        if self.members is not None:
            return Forecasting.of_members(self.members.shape[1])
        return POINT if self.std is None else NORMAL

    @property
    def matrix(self) -> Floats:
        """The forecast's (n, C) columns, as an ONNX export takes them."""
        if self.levels is not None:
            return np.asarray(self.quantiles[:, np.argsort(self.levels)])
        return np.column_stack([x for x in (self.mean, self.std, self.members) if x is not None])

    @property
    def shape(self) -> tuple[int]:
        """The number of rows, which scikit-learn needs to split the forecasts."""
        return (len(self),)

    def __len__(self) -> int:
        return len(next(x for x in (self.mean, self.quantiles, self.members) if x is not None))

    def __getitem__(self, rows: Any) -> Self:
        numbers = np.atleast_1d(np.arange(len(self))[rows])
        columns = {x: getattr(self, x) for x in ("mean", "std", "quantiles", "members")}
        taken = {name: each[numbers] for name, each in columns.items() if each is not None}
        return type(self)(**taken, levels=self.levels)

    def __repr__(self) -> str:
        return f"<Forecast of {len(self):,} rows: {self.task.description}>"


@dataclass(frozen=True)
class Forecasting(Task):
    """Each row forecasts a number. The labels are the (n,) outcomes.

    The forecast's own `columns` take the place of both the classes and the logits. The
    probabilities of a row are its predictive distribution, as the quantiles at `LEVELS`.
    """

    columns: tuple[str, ...] = ()
    name, is_exclusive, is_forecast = "forecast", False, True

    @classmethod
    def of_levels(cls, levels: ArrayLike) -> Self:
        """Describe quantiles at the given levels or percentages, with the columns in order."""
        given = np.sort(levels)
        shares = (given / 100 if given.max(initial=0) > 1 else given).round(7)
        if len(shares) < 2 or not (np.diff(shares, prepend=0, append=1) > 0).all():
            raise InputError(
                "Quantiles need at least two levels, which all differ and lie strictly between 0 "
                f"and 1, not {short_list(given.tolist())}. A lone median is a point prediction."
            )
        return cls(tuple(f"q{each:.7g}" for each in shares))

    @classmethod
    def of_members(cls, count: int) -> Self:
        """Describe an ensemble with the given number of members."""
        if count < 2:
            raise InputError("An ensemble needs two members. Give one as a point prediction.")
        return cls(tuple(f"member_{number}" for number in range(1, count + 1)))

    @property
    def form(self) -> Form:
        """What the columns hold."""
        if self.columns[0] == "mean":
            return "normal" if len(self.columns) == 2 else "point"
        return "quantiles" if self.columns[0].startswith("q") else "members"

    @cached_property
    def levels(self) -> Floats:
        """The levels of the sorted columns of quantiles or members.

        An outcome that is like one more of M members lies below the k-th with the probability
        k / (M + 1).
        """
        if self.form == "quantiles":
            return np.array([float(each[1:]) for each in self.columns])
        return np.arange(1.0, len(self.columns) + 1) / (len(self.columns) + 1)

    @property
    def description(self) -> str:
        """A phrase that names the form of the forecasts, for messages."""
        if self.form == "quantiles":
            return f"quantiles at {short_list(self.levels.tolist())}"
        phrases = {"point": "a point prediction", "normal": "a mean and a standard deviation"}
        return phrases.get(self.form, f"{len(self.columns):,} ensemble members")

    def validated(self, matrix: Floats) -> Floats:
        """Refuse impossible forecasts, and return the (n, C) columns with quantiles in order."""
        _refuse_missing(matrix, "A forecast")
        if self.form == "normal":
            hint = " If these are logarithms of variances, take exp(x / 2)."
            refuse_rows(matrix[:, 1] < 0, matrix[:, 1], "A spread cannot be negative", hint)
        crossings = np.count_nonzero(np.diff(matrix) < 0, axis=0)
        by_noise = len(matrix) / 2 + 2 * np.sqrt(len(matrix))
        if self.form == "quantiles" and crossings.max() > by_noise:
            low, high = self.levels[np.argmax(crossings) :][:2]
            raise InputError(
                f"In most rows, the quantile at {low:g} exceeds the one at {high:g}. Check each "
                "column's level, which is the probability of an outcome below the quantile."
            )
        return self.logits(matrix, "logits")

    def checked(
        self, scores: ArrayLike, labels: ArrayLike, kind: ScoreKind, classes: ArrayLike
    ) -> tuple[Floats, NDArray[Any], NDArray[Any]]:
        """Validate forecasts of this form with their outcomes."""
        if classes is not None and tuple(classes) != self.columns:
            raise InputError("classes: a forecast has no classes, so leave this out.")
        fit = Fitted(kind, np.array(self.columns), None, len(self.columns))
        if not len(matrix := self.new_scores(scores, fit)):
            raise InputError("There are no rows.")
        return matrix, self.new_labels(matrix, labels, fit), fit.classes

    def new_scores(self, scores: ArrayLike, fit: Fitted) -> Floats:
        """Return the columns of a `Forecast`, which must have the fitted form."""
        if (forecast := as_forecast(scores)).task != self:
            raise InputError(
                f"The calibrator was fitted on {self.description}, but this forecast has "
                f"{forecast.task.description}. Give forecasts in the form of the fit."
            )
        return self.logits(forecast.matrix, "logits")

    def new_labels(self, scores: Floats, labels: ArrayLike, fit: Fitted) -> NDArray[Any]:
        """Return one outcome for each forecast."""
        outcomes = _numbers(labels, "outcomes", 1)
        if len(outcomes) != len(scores):
            hint = " The members belong on the last axis." * (len(outcomes) == scores.shape[1] > 2)
            raise InputError(
                f"There are {len(scores)} forecasts but {len(outcomes)} outcomes.{hint}"
            )
        _refuse_missing(outcomes, "An outcome")
        self.refuse_markers(scores, outcomes)
        return outcomes

    def refuse_markers(self, scores: Floats, outcomes: Floats) -> None:
        """Refuse an outcome such as -999 whose error is far larger than that of any other."""
        if 0 < (is_marker := np.isin(outcomes, _MARKERS)).sum() < len(outcomes) - 10:
            errors = np.abs(outcomes - scores[:, 0])
            is_stray = is_marker & (errors > 10 * errors[~is_marker].max())
            rule = "An outcome cannot be a marker for a missing value"
            refuse_rows(is_stray, outcomes, rule, " Leave out such rows.")

    def logits(self, scores: Floats, kind: ScoreKind) -> Floats:
        """Sort each row's quantiles or members. In an export, a negative spread becomes NaN."""
        xp = namespace(scores)
        if self.form in ("quantiles", "members"):
            scores = xp.sort(scores, axis=1)
        lowest = np.array([-MAX_NUMBER, 0] if self.form == "normal" else [-MAX_NUMBER])
        valid: Floats = xp.where(scores >= lowest, scores, xp.nan)
        return valid

    def probabilities(self, logits: Floats) -> Floats:
        """Return the quantiles at `LEVELS` that the forecast's columns state or imply."""
        if self.form in ("quantiles", "members"):
            knots = curves.probits(self.levels)
            found: Floats = curves.interpolate(logits, knots, curves.PROBITS)
            return found
        return logits[:, :1] + logits[:, -1:] * (curves.PROBITS * (self.form == "normal"))

    def losses(self, probs: Floats, labels: NDArray[Any]) -> tuple[Floats, Floats]:
        """Return each row's CRPS, and a count of 1 for each row."""
        return curves.crps(probs, labels), np.ones(len(labels))

    def summary(self, probs: Floats, labels: NDArray[Any]) -> Summary:
        """Summarise whether the outcome exceeds the median, and how far out in a tail it lies."""
        levels = [
            np.interp(x, curves.PROBITS, curves.LEVELS) for x in curves.probits_of(probs, labels)
        ]
        observed = np.stack([labels > probs[:, curves.MEDIAN], np.abs(levels[0] + levels[1] - 1)])
        return Summary(np.full(observed.shape, 0.5), observed)

    def declared(self, kind: ScoreKind) -> Declared:
        """Return "forecast", for raw and for calibrated forecasts."""
        return "forecast"

    def span(self, scores: Floats) -> list[float] | None:
        """Return the lowest and the highest median, and the mean distance between the quartiles."""
        low, middle, high = curves.at_levels(self.probabilities(scores), [0.25, 0.5, 0.75]).T
        return [float(each) for each in (middle.min(), middle.max(), np.mean(high - low))]

    def probability_columns(self, probs: Floats, classes: NDArray[Any]) -> dict[str, Floats]:
        """Return a column such as `quantile_0.05` for each of the usual levels."""
        pairs = zip(curves.LEVELS[curves.USUAL], probs.T[curves.USUAL], strict=True)
        return {f"quantile_{level:g}": column for level, column in pairs}

    def predicted(self, probs: Floats, classes: NDArray[Any]) -> NDArray[Any]:
        """Return each row's median."""
        return probs[:, curves.MEDIAN]

    def predictions(self, probs: Floats, classes: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Return the median, and the ends of the central 95% interval."""
        lower, upper = curves.at_levels(probs, [0.025, 0.975]).T
        return {"median": self.predicted(probs, classes), "lower": lower, "upper": upper}

    def event(self, scores: Floats, kind: ScoreKind, labels: NDArray[Any], column: int) -> Event:
        """Refuse, because a forecast gives no probability to a class."""
        _refuse_classes()

    def outcomes(self, classes: NDArray[Any]) -> list[Any]:
        """Refuse, because a table of costs cannot list the outcomes."""
        _refuse_classes()

    def distributions(self, probs: Floats) -> Floats:
        """Refuse, because a table of costs cannot list the outcomes."""
        _refuse_classes()


def as_forecast(given: ArrayLike) -> Forecast:
    """Return a user's `Forecast`, or one for a single column of point predictions."""
    if isinstance(given, Forecast):
        return given
    if isinstance(given, tuple) or to_numpy(given).shape[1:] not in ((), (1,)):
        raise InputError(
            "Say what the forecast's columns hold, as in Forecast(mean=m, std=s), "
            "Forecast(quantiles=q, levels=l) or Forecast(members=e)."
        )
    return Forecast(mean=given)


def _numbers(values: ArrayLike, name: str, axes: int) -> Floats:
    with explaining(f"The {name} must be numbers, in rows of equal length", TypeError, ValueError):
        is_masked = isinstance(values, np.ma.MaskedArray)
        array = (values.astype(float).filled(np.nan) if is_masked else to_numpy(values)).astype(
            float
        )
    array = array[:, 0] if axes == 1 and array.shape[1:] == (1,) else array
    if array.ndim != axes:
        shape = "(rows,)" if axes == 1 else "(rows, columns)"
        raise InputError(f"The {name} must have the shape {shape}, not {array.shape}.")
    return np.asarray(array)


def _refuse_missing(values: Floats, what: str) -> None:
    rule = f"{what} must be a finite number"
    refuse_rows(~(np.abs(values) <= MAX_NUMBER), values, rule, " Leave out the rows that lack one.")


def _refuse_classes() -> NoReturn:
    raise InputError("This needs the probabilities of classes, and the rows are forecasts.")


#: `FORECAST` stands for forecasts whose form is not known yet.
FORECAST, POINT, NORMAL = Forecasting(), Forecasting(("mean",)), Forecasting(("mean", "std"))
