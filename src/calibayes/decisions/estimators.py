"""The estimators that make decisions: `calibayes.PredictionSets` and `calibayes.AutoAccept`."""

from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from calibayes.calibrators.base import Calibrator, fit_rows, rows_to_fit, with_model
from calibayes.calibrators.estimator import ModelEstimator, model_of
from calibayes.calibrators.features.calibrator import estimator_of
from calibayes.calibrators.features.choice import calibrator_for
from calibayes.calibrators.forecasts.calibrator import ForecastCalibrator, Forecaster
from calibayes.calibrators.scikit_learn import takes_x_and_y
from calibayes.data.arrays import Declared, Floats
from calibayes.data.containers import ArrayLike
from calibayes.data.features import as_text
from calibayes.data.forecasts import Forecast
from calibayes.data.row_columns import SAMPLING_REQUESTS
from calibayes.data.training_rows import refuse_training_rows
from calibayes.decisions.checking import check_decisions
from calibayes.decisions.fitting import add_policies, fit_with_policies
from calibayes.decisions.settings import DecisionSettings
from calibayes.errors import InputError, explaining, warn
from calibayes.model.input import Input
from calibayes.model.model import Model, P
from calibayes.model.policies import Acceptance, Sets, Threshold
from calibayes.settings import Seed, Settings, seed_of, validate

T = TypeVar("T", bound=Threshold)
V = TypeVar("V")


class _Seeded(Settings):
    random_state: Seed | None


def _refuse_verdicts_as_classes(like: Input, labels: ArrayLike) -> None:
    """Refuse auto-accept for one class score, if the labels are a series called correct."""
    name = str(getattr(labels, "name", ""))
    is_stated = like.declared == "confidence" or like.has_given_classes
    if like.width == 1 and not is_stated and name.lower() in ("correct", "is_correct"):
        raise InputError(
            f"Auto-accept takes the rows that are surely of either class. If {name!r} says whether "
            "each answer was right, that includes the surely wrong answers, so pass "
            "scores='confidence'. If it holds two classes, list them in `classes`."
        )


class Decisions(ModelEstimator):
    """A fitted calibrator with costs or several decision rules, as `calibayes fit` saves it.

    Attributes
    ----------
    calibrator_ : calibrator
        The fitted calibrator.
    """

    calibrator_: Calibrator

    @property
    def model_(self) -> Model:
        """The fitted model. Its class is internal, and may change between releases."""
        if not hasattr(self, "calibrator_"):
            check_is_fitted(self)
        return self.calibrator_.model_

    def __repr__(self) -> str:
        return f"Decisions({self.calibrator_!r})"


class _Thresholded(Decisions, BaseEstimator):  # type: ignore[misc]
    __repr__ = BaseEstimator.__repr__
    __metadata_request__fit: ClassVar = SAMPLING_REQUESTS | {"features": True}
    __metadata_request__predict: ClassVar = {"features": True}
    __metadata_request__predict_proba: ClassVar = {"features": True}
    calibrator: ModelEstimator | None

    @takes_x_and_y
    def fit(
        self,
        scores: ArrayLike,
        labels: ArrayLike,
        sample_weight: ArrayLike = None,
        groups: ArrayLike = None,
        *,
        features: ArrayLike = None,
        times: ArrayLike = None,
        held_out: bool = False,
    ) -> Self:
        """Fit the calibrator and its threshold on labelled rows that the classifier has not seen.

        The rows must be like the future rows.

        Parameters
        ----------
        scores : array of shape (n, C), or (n,) for the second of two classes
            The classifier's scores.
        labels : array of shape (n,)
            The true classes, as names or as column numbers.
        sample_weight, groups, times : array of shape (n,), optional
            Each row's weight, its group and its time, as for a calibrator. The guarantee then holds
            for the weighted rows of new groups. With times, the later rows set the threshold.
        features : data frame or dict of columns of shape (n,), optional
            The columns for a `FeatureAware` calibrator, and the column that `within` names.
        held_out : bool, default=False
            Confirm that the classifier was not trained on these rows. Otherwise, scores that look
            like those of its training rows are refused.

        Returns
        -------
        self
        """
        name, own = type(self).__name__, self.get_params(deep=False)
        asked = {key: own[key] for key in own.keys() & DecisionSettings.model_fields.keys()}
        settings = validate(DecisionSettings, asked, name)
        if not settings.has_thresholds:
            raise InputError(f"{name}: its first argument must be a number, not None.")
        seed = seed_of(validate(_Seeded, {"random_state": own["random_state"]}, name))
        is_forecast = isinstance(scores, Forecast) or own["scores"] == "forecast"
        default = ForecastCalibrator(random_state=seed) if is_forecast else None
        given = calibrator_for(self.calibrator or default, features, settings.within, seed)
        if isinstance(given, Calibrator) and not given.__sklearn_is_fitted__():
            stated = {key: own[key] for key in ("scores", "classes") if own[key] is not None}
            new = clone(given).set_params(**stated)
            rows, like = rows_to_fit(
                new, scores, labels, sample_weight, groups, times, held_out, features
            )
            if settings.max_error is not None:
                _refuse_verdicts_as_classes(like, labels)
            model, held = fit_with_policies(
                lambda some: fit_rows(new, some, like).model_, rows, settings, seed
            )
            self.calibrator_ = with_model(new, model)
        else:
            cause = f"Fit the calibrator first, or nest the other way, as in ShiftAware({name}())"
            with explaining(cause, NotFittedError):
                model = model_of(given, "calibrator", own["scores"], own["classes"])
            flat = model.input.flattened(scores, labels)
            held = flat.sampled(model.input.rows, sample_weight, groups, times, features=features)
            refuse_training_rows(held, held_out)
            model = add_policies(model, held, settings, seed)
            self.calibrator_ = estimator_of(model)
        figures = check_decisions(model, held) if settings.coverage else None
        if figures and figures.sets and (sentences := figures.sets.describe_undercovered()):
            warn(" ".join(sentences))
        return self

    def _policy(self, kind: type[P]) -> P:
        if (policy := self._deciding_model().policy(kind)) is None:
            raise InputError(
                "`calibrator_` was fitted again, which removed its threshold. Call `fit` on this "
                f"{type(self).__name__} instead."
            )
        return policy

    def _by_segment(self, kind: type[T], value_of: Callable[[T], V]) -> V | dict[str, V]:
        """Return a value of the fitted policy, or with `within` a dict of each segment's value."""
        if (policy := self._policy(kind)).within is None:
            return value_of(policy)
        names = as_text(policy.within.values).tolist()
        return dict(zip(names, map(value_of, policy.of_segments[:-1]), strict=True))

    def _decide(self, scores: ArrayLike, features: ArrayLike, kind: type[P]) -> NDArray[np.bool_]:
        self._policy(kind)
        inputs, layout = self._decision_inputs(scores, features)
        decisions = self.model_.decide(*inputs)
        return layout.restored(np.asarray(decisions["in_set" if kind is Sets else "accepted"]))


class PredictionSets(_Thresholded, Forecaster):
    """Conformal prediction sets, which contain the true class with a guaranteed probability.

    A third of the rows fit the calibrator, and the other rows set the threshold. The probability is
    taken over those rows and the new row, and assumes that all come from one distribution, so a
    shift voids the guarantee. If the sets often miss some class, as they can when the class is
    rare, `fit` warns and names the class.

    For a `Forecast` and its outcomes, the sets are intervals. The default calibrator is then
    `ForecastCalibrator()`, and half of the rows fit it.

    Parameters
    ----------
    coverage : float from 0.5 to below 1
        The probability that a new row's set contains its true class.
    per_class : bool
        Whether the coverage holds within each true class. Each class then needs
        1 / (1 - coverage) - 1 rows, the sets are larger, and a fifth of the rows fit the
        calibrator.
    within : str, optional
        The name of a column of `features`. Each of its values gets its own threshold, so that the
        guarantee holds in each of those segments. A row gets every class if its segment had too
        few rows, or if its value is new. `fit` warns of such segments.
    calibrator : calibrator, optional
        The default is `AnchoredBNN()`, or `FeatureAware()` if `fit` gets any features besides the
        column `within`. A calibrator or `ShiftAware` that was fitted on other rows is used as it
        is, but scikit-learn's `clone` discards that fit.
    scores, classes : optional
        If given, these replace the calibrator's settings of the same names.
    random_state : int or None
        The seed of the split and of the default calibrator.

    Attributes
    ----------
    calibrator_ : calibrator
        The fitted calibrator.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[6.0, 0.0]] * 200 + [[0.0, 0.5]] * 200
    >>> sets = cb.PredictionSets(0.95).fit(logits, [0] * 200 + [0, 1] * 100)
    >>> sets.predict([[6.0, 0.0], [0.0, 0.5]]).tolist()
    [[True, False], [True, True]]
    """

    def __init__(
        self,
        coverage: float = 0.95,
        *,
        per_class: bool = False,
        within: str | None = None,
        calibrator: ModelEstimator | None = None,
        scores: Declared | None = None,
        classes: ArrayLike = None,
        random_state: int | None = 0,
    ) -> None:
        self.coverage = coverage
        self.per_class = per_class
        self.within = within
        self.calibrator = calibrator
        self.scores = scores
        self.classes = classes
        self.random_state = random_state

    @property
    def threshold_(self) -> float | Floats | dict[str, float | Floats]:
        """The probability at which a class joins a prediction set.

        With `per_class`, this is an array with one threshold for each class. The top class is
        always in the set. If that alone gives the coverage, this is infinite. With `within`, this
        is a dict that maps each segment's value, as text, to its thresholds.
        """

        def thresholds(sets: Sets) -> float | Floats:
            found = np.where(sets.thresholds > 1, np.inf, sets.thresholds)
            return float(found[0]) if len(found) == 1 else found

        return self._by_segment(Sets, thresholds)

    @takes_x_and_y
    def predict(self, scores: ArrayLike, *, features: ArrayLike = None) -> NDArray[Any]:
        """Return (n, C) flags of the classes in each row's set, or (n, 2) intervals of forecasts.

        No set is empty.
        """
        if self.model_.task.is_forecast:
            return self.predict_interval(scores, features=features)
        return self._decide(scores, features, Sets)


class AutoAccept(_Thresholded):
    """Accept as many predictions as possible at a guaranteed error rate, and defer the rest.

    The prediction of an accepted row is that of `calibrator_.predict`. A third of the rows fit the
    calibrator, and the other rows prove the threshold. With the stated confidence, the error rate
    among accepted rows from the same distribution is at most `max_error`. A shift voids the
    guarantee. If the rate cannot be proven, no row is accepted, and `fit` warns and names a rate
    that can be proven.

    For a confidence and whether each answer was right, pass `scores="confidence"`. Otherwise the
    labels are two classes, and the answers that are surely wrong are accepted too.

    Parameters
    ----------
    max_error : float above 0, and at most 0.5
        The highest allowed share of wrong predictions among the accepted rows.
    confidence : float between 0.5 and 1
        The confidence level of the guarantee, taken over the fitted rows.
    within : str, optional
        The name of a column of `features`. Each of its values gets its own threshold. With the
        stated confidence, the error rate then holds in all of those segments at once. A row is not
        accepted if the rate could not be proven in its segment, or if its value is new.
    calibrator, scores, classes, random_state
        These have the same meaning as for `PredictionSets`.

    Attributes
    ----------
    calibrator_ : calibrator
        The fitted calibrator.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[6.0, 0.0]] * 400 + [[0.0, 0.5]] * 400
    >>> gate = cb.AutoAccept(max_error=0.02).fit(logits, [0] * 400 + [0, 1] * 200)
    >>> gate.predict([[6.0, 0.0], [0.0, 0.5]]).tolist()
    [True, False]
    """

    def __init__(
        self,
        max_error: float = 0.02,
        confidence: float = 0.95,
        *,
        within: str | None = None,
        calibrator: ModelEstimator | None = None,
        scores: Declared | None = None,
        classes: ArrayLike = None,
        random_state: int | None = 0,
    ) -> None:
        self.max_error = max_error
        self.confidence = confidence
        self.within = within
        self.calibrator = calibrator
        self.scores = scores
        self.classes = classes
        self.random_state = random_state

    @property
    def threshold_(self) -> float | dict[str, float]:
        """The lowest confidence of an accepted row, or infinity if no row is accepted.

        The threshold applies to the probabilities before any repairs by a monitor. With `within`,
        this is a dict that maps each segment's value, as text, to its threshold.
        """
        return self._by_segment(Acceptance, lambda x: np.inf if x.accepts_none else x.threshold)

    @property
    def rows_needed_(self) -> int | dict[str, int]:
        """The approximate number of rows needed to guarantee `max_error`, or 0 if it is met.

        With `within`, this is a dict with the number for each segment.
        """
        return self._by_segment(Acceptance, lambda gate: gate.rows_needed)

    @property
    def provable_error_(self) -> float | None:
        """A higher `max_error` that the rows can guarantee if no row is accepted, or else None.

        No such rate is sought with `within`.
        """
        return self._policy(Acceptance).provable_error

    @property
    def provable_share_(self) -> float | None:
        """The share of rows that auto-accept would accept at the error rate `provable_error_`.

        It is 0 if no rate can be proven. It is None if the requested `max_error` could be
        guaranteed.
        """
        return self._policy(Acceptance).provable_share

    @takes_x_and_y
    def predict(self, scores: ArrayLike, *, features: ArrayLike = None) -> NDArray[np.bool_]:
        """Return (n,) flags that mark the rows whose prediction is accepted automatically."""
        return self._decide(scores, features, Acceptance)


def as_estimator(model: Model) -> Calibrator | Decisions:
    """Wrap a model in the public estimator for its decision policies, such as `AutoAccept`."""
    calibrator, found = estimator_of(model), Decisions()
    own: dict[str, Any] = {"calibrator": clone(calibrator)} if model.thresholds else {}
    own["within"] = model.within.name if model.within else None
    match model.thresholds:
        case [Sets(coverage, per_class, seed=seed)]:
            found = PredictionSets(coverage, per_class=per_class, random_state=seed, **own)
        case [Acceptance(max_error, confidence, seed=seed)]:
            found = AutoAccept(max_error, confidence, random_state=seed, **own)
    found.calibrator_ = calibrator
    return found if model.policies else calibrator
