"""The task "confidence": one number for each answer, and whether that answer was right."""

from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Declared, Floats, Indices, ScoreKind, namespace, two_columns
from calibayes.data.containers import ArrayLike, Table, per_row, refuse_rows
from calibayes.data.score_kinds import MAX_PROBABILITY, as_floats, sums_to_one
from calibayes.data.spellings import SIDES
from calibayes.data.tasks import Classification, Fitted
from calibayes.errors import InputError

#: Only a column's name can show the last two. In a reversed rating, higher means less sure.
Scale: TypeAlias = Literal[
    "probability", "percentage", "log-probability", "rating", "reversed rating", "logit"
]

#: Maps a lower-case label to 0 for a wrong answer, and to 1 for a right one.
VERDICTS = SIDES | {"0.0": 0, "wrong": 0, "incorrect": 0, "fail": 0}
VERDICTS |= {"right": 1, "correct": 1, "pass": 1}

MISSING_ADVICE = " Leave out the answers without a confidence, or give them the least sure one."

_MAX_RATING = 1e29  # The logit of a larger rating would pass for a mask.
_BOUNDS: dict[Scale, tuple[float, float]] = {
    "probability": (0, MAX_PROBABILITY),
    "percentage": (0, 100 * MAX_PROBABILITY),
    "log-probability": (-np.inf, MAX_PROBABILITY - 1),
    "rating": (-_MAX_RATING, _MAX_RATING),
    "reversed rating": (-_MAX_RATING, _MAX_RATING),
    "logit": (-_MAX_RATING, _MAX_RATING),
}
_MARKERS = (-1, -9, -99, -100, -999, -9999, 999, 9999)  # These often stand for a missing number.
_MIN_FRACTIONS = 8
_MIN_MARKS = 0.8  # Percentages rarely have such a share of at most 10, and none from 11 to 50.
_MIN_ROWS_TO_COMPARE = 20


@dataclass(frozen=True)
class Confidence(Classification):
    """Each row is an answer, which is wrong (class 0) or right (class 1).

    The user's numbers lie on any scale where higher means surer. They are converted once, to the
    (n, 2) scores of the two classes. The prediction is always that the answer is right, so an
    answer that is surely wrong has a low confidence, and is never accepted.
    """

    scale: Scale = "probability"
    min_accepted, has_fixed_prediction = 0.5, True

    @classmethod
    def of(cls, scores: ArrayLike) -> Self:
        """Infer the scale of a user's confidences from their range."""
        if not len(values := as_column(scores)):
            raise InputError("There are no rows.")
        _refuse_mixed_scales(values)
        if cls("probability").holds(values).all():
            return cls("probability")
        if cls("percentage").holds(values).all() and values.max() > 50:
            return cls("percentage")
        # The log-probability of a long text is far too low to be a claim about being right.
        is_logarithm = cls("log-probability").holds(values).all()
        is_claim = is_logarithm and (np.median(values) > -10 or values.min() == -np.inf)
        task = cls("log-probability" if is_claim else "rating")
        task.refuse_markers(values)
        return task

    @property
    def name(self) -> str:  # type: ignore[override]
        """The task's name, which includes any scale other than a probability."""
        return "confidence" if self.scale == "probability" else f"confidence as a {self.scale}"

    @property
    def kind(self) -> ScoreKind:
        """The kind of scores that the user's numbers are converted to."""
        return "logits" if self.is_rating or self.scale == "logit" else "probabilities"

    @property
    def is_rating(self) -> bool:
        """Whether the numbers only rank the answers, and claim no probability."""
        return self.scale in ("rating", "reversed rating")

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest number on the scale."""
        return _BOUNDS[self.scale]

    def holds(self, values: Floats) -> NDArray[np.bool_]:
        """Return flags that mark the numbers that lie on the scale."""
        return (self.bounds[0] <= values) & (values <= self.bounds[1])

    def widened(self, column: Floats, kind: ScoreKind) -> Floats:
        """Convert (n, 1) numbers on the scale to the (n, 2) scores of a wrong and a right answer.

        A rating becomes its signed logarithm, which keeps the order and bounds the size.
        """
        xp = namespace(column)
        if self.scale == "logit":
            return two_columns(column, "logits")
        if self.is_rating:
            size = xp.log(1 + xp.abs(column))
            size = size if self.scale == "rating" else -size
            return two_columns(xp.where(column < 0, -size, size), "logits")
        if self.scale == "percentage":
            column = column / 100
        elif self.scale == "log-probability":
            column = xp.exp(xp.maximum(column, -700.0))
        return two_columns(xp.minimum(column, 1.0), "probabilities")

    def narrowed(self, scores: Floats) -> Floats:
        """Return the (n, 1) numbers on the scale that `widened` converts to the given scores."""
        second = scores[:, 1:]
        if self.kind == "logits":
            log_odds = (second - scores[:, :1]).clip(-60, 60)
            signs = np.sign(log_odds if self.scale == "rating" else -log_odds)
            return np.asarray(signs * np.expm1(np.abs(log_odds)) if self.is_rating else log_odds)
        if self.scale == "log-probability":
            return np.asarray(np.log(second.clip(1e-300)))
        return second * (100 if self.scale == "percentage" else 1)

    def checked(
        self, scores: ArrayLike, labels: ArrayLike, kind: ScoreKind, classes: ArrayLike
    ) -> tuple[Floats, NDArray[Any], NDArray[Any]]:
        """Validate one confidence for each answer, and whether the answer was right."""
        if classes is not None and np.asarray(classes).tolist() != [0, 1]:
            raise InputError(
                "classes: a confidence has the classes 0 for a wrong answer and 1 for a right one, "
                "so leave this out."
            )
        matrix = self.converted(scores)
        return matrix, checked_verdicts(labels, len(matrix)), np.arange(2)

    def refuse_markers(self, values: Floats) -> None:
        """Refuse a marker for a missing rating, such as an entropy of -1, that ranks as surest."""
        is_marker = np.isin(values, _MARKERS)
        if len(others := values[~is_marker & np.isfinite(values)]):
            is_stray = self._are_strays(values, *np.quantile(others, [0, 0.5, 1]))
            rule = "Ratings cannot contain a marker for a missing confidence"
            refuse_rows(is_marker & is_stray, values, rule, MISSING_ADVICE)

    def refuse_another_scale(self, values: Floats, span: list[float] | None) -> None:
        """Refuse a batch of fractions for a model of larger numbers, and one far from the fit's."""
        if not span or len(values) < _MIN_ROWS_TO_COMPARE:
            return
        low, median, high = span
        fractions = values[(values > 0) & (values < 1)]
        are_fractions = len(fractions) >= _MIN_FRACTIONS and values.min() >= 0 and values.max() <= 1
        reach = 2 * (high - low) if self.is_rating and low < high else np.inf
        is_far = not low - reach <= np.median(values) <= high + reach
        if is_far or (are_fractions and median > 2):
            raise InputError(
                f"The calibrator was fitted on confidences from {low:g} to {high:g}, but these lie "
                f"between {values.min():g} and {values.max():g}. Give them on the scale of the fit."
            )

    def refuse_strays(self, values: Floats, span: list[float] | None) -> None:
        """Refuse new ratings that are far surer than the fitted ones, which have the given span."""
        if span:
            rule = f"The calibrator was fitted on confidences from {span[0]:g} to {span[2]:g}"
            hint = " Use the scale of the fit, and leave out the answers without a confidence."
            refuse_rows(self._are_strays(values, *span), values, rule, hint)

    def converted(self, scores: ArrayLike) -> Floats:
        """Refuse any number that is not on the scale, and return the (n, 2) scores."""
        values = as_column(scores)
        limits = {"probability": "[0, 1]", "percentage": "[0, 100]", "log-probability": "[-inf, 0]"}
        where = f"lie in {limits[self.scale]}" if self.scale in limits else "be finite"
        rule = f"Each confidence is taken as a {self.scale}, so it must {where}"
        refuse_rows(~self.holds(values), values, rule, " Use one scale for all rows and files.")
        return self.widened(values[:, None], self.kind)

    def new_scores(self, scores: ArrayLike, fit: Fitted) -> Floats:
        """Validate confidences on the fitted scale. A batch never changes the scale."""
        matrix = self.converted(values := as_column(scores))
        self.refuse_another_scale(values, fit.span)
        self.refuse_strays(values, fit.span)
        return matrix

    def new_labels(self, scores: Floats, labels: ArrayLike, fit: Fitted) -> NDArray[Any]:
        """Return 1 for each right answer, and 0 for each wrong one."""
        return checked_verdicts(labels, len(scores))

    def declared(self, kind: ScoreKind) -> Declared:
        """Return "confidence", whichever kind of scores the numbers were converted to."""
        return "confidence"

    def span(self, scores: Floats) -> list[float] | None:
        """Return the lowest, the median and the highest of the user's numbers."""
        return list(np.quantile(self.narrowed(scores), [0, 0.5, 1], method="nearest").tolist())

    def top_class(self, probs: Floats) -> tuple[Indices, Floats]:
        """Return class 1 for every row, and the probability that the answer is right."""
        return np.ones(len(probs), np.int64), self.confidence(probs)

    def confidence(self, probs: Floats) -> Floats:
        """Return the probability that each answer is right."""
        return probs[:, 1]

    def probability_columns(self, probs: Floats, classes: NDArray[Any]) -> dict[str, Floats]:
        """Return the one column `prob_correct`."""
        return {"prob_correct": probs[:, 1]}

    def predictions(self, probs: Floats, classes: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Return no column, because the prediction is the answer that the user already has."""
        return {}

    def _are_strays(
        self, values: Floats, low: float, median: float, high: float
    ) -> NDArray[np.bool_]:
        """Mark the whole numbers that lie far beyond the sure end of the usual ratings.

        Such a number is a marker or is on another scale, and auto-accept would take it first.
        """
        if not self.is_rating or low == high:
            return np.zeros(len(values), bool)
        sign, surest = (1, high) if self.scale == "rating" else (-1, low)
        is_far = sign * (values - surest) > max(1, 2 * (abs(surest - median) or high - low))
        is_negative = (values < 0) & (sign < 0 <= low)
        return np.asarray((is_far | is_negative) & (values == values.round()))


def as_column(scores: ArrayLike) -> Floats:
    """Return one confidence for each row, from one column or from the two of `predict_proba`."""
    values = as_floats(scores.values if isinstance(scores, Table) else scores)
    if values.ndim == 2 and values.shape[1] == 2 and sums_to_one(values).all():
        values = values[:, 1]
    if values.shape[1:] not in ((), (1,)) or not values.ndim:
        raise InputError(
            f"A confidence is one number for each answer, so its shape is (rows,), not "
            f"{values.shape}. Pass further signals as features."
        )
    values = values.reshape(-1)
    refuse_rows(np.isnan(values), values, "A confidence cannot be missing", MISSING_ADVICE)
    return values


def checked_verdicts(labels: ArrayLike, rows: int) -> Indices:
    """Return 1 for each right answer and 0 for each wrong one, given flags, numbers or words."""
    given = per_row(labels, "labels")
    if len(given) != rows:
        raise InputError(f"There are {rows} confidences but {len(given)} labels.")
    distinct, places = np.unique(given, return_inverse=True)
    words = [str(each).strip().lower() for each in distinct.tolist()]
    # The label -1 often marks an answer that nobody has graded.
    found = np.array([-1 if x.startswith("-") else VERDICTS.get(x, -1) for x in words], np.int64)
    rule = "A confidence's label says whether the answer was right, as 1 or 0, or as True or False"
    refuse_rows(found[places] < 0, given, rule)
    return found[places]


def _refuse_mixed_scales(values: Floats) -> None:
    """Refuse probabilities or ratings among percentages, and a marker for a missing confidence.

    Either would make the numbers pass for another scale, and would put rows in the wrong order.
    """
    is_fraction, is_unit = (values > 0.5) & (values < 1), Confidence().holds(values)
    is_near = ~is_unit & (values > -1) & (values < 2)
    hint = " Put them all on one scale, and leave out rows that mark a missing confidence."
    if is_fraction.sum() >= _MIN_FRACTIONS and not is_near.any():
        is_odd = ~is_unit if is_unit.mean() > 0.5 else is_fraction
        rule = "The confidences mix probabilities with other numbers"
        refuse_rows(is_odd, values, rule, hint)
    others = values[~(is_marker := np.isin(values, _MARKERS))]
    if len(others) and others.min() >= 0 and 50 < others.max() <= 100:
        rule = "Percentages cannot contain a marker for a missing confidence"
        refuse_rows(is_marker, values, rule, " Leave out such rows.")
        marks, is_high = values[values <= 10], values > 50
        are_marks = len(marks) > _MIN_MARKS * len(values) and np.median(marks) >= 2
        if are_marks and len(marks) + is_high.sum() == len(values):
            rule = "The confidences mix ratings up to 10 with far higher numbers"
            refuse_rows(is_high, values, rule, hint)


CONFIDENCES = [Confidence(scale) for scale in get_args(Scale)]
