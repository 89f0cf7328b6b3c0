"""`Calibrator`, the base class of every calibration method."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from calibayes.adapt.priors import adapt_priors
from calibayes.calibrators.estimator import ModelEstimator
from calibayes.calibrators.ratings import fit_rating_line
from calibayes.calibrators.scikit_learn import takes_x_and_y
from calibayes.data.arrays import MASK_DEPTH, Declared
from calibayes.data.column_matching import other_names
from calibayes.data.containers import ArrayLike, feature_names, is_one_column
from calibayes.data.dependence import as_independent
from calibayes.data.flattening import flattened
from calibayes.data.forecasts import FORECAST, Forecast, as_forecast
from calibayes.data.row_columns import SAMPLING_REQUESTS
from calibayes.data.rows import Rows
from calibayes.data.tasks import CLASSES, Task
from calibayes.data.training_rows import refuse_training_rows
from calibayes.errors import DivergedError, InputError, quote, warn
from calibayes.model.input import Input
from calibayes.model.model import Model
from calibayes.model.row_hashes import RowHashes
from calibayes.model.steps import PerLabel, Step, Temperature, transformed
from calibayes.settings import names_of, schema_of, settings_of, validate

Outcome: TypeAlias = Sequence[Step] | DivergedError

#: Every calibrator class by its method's name and its task. Defining a class adds it here.
CALIBRATORS: dict[tuple[str, Task], type["Calibrator"]] = {}

# A model's `input` already stores the score kind and classes.
_NOT_SAVED = {"scores", "classes", "device"}
_MIN_SINGLE_LABELS, _MIN_SINGLE_SHARE = 20, 0.01
_PLAIN = int, float, str, type(None)


class _NoModelError(DivergedError, AttributeError):
    """The error from using a calibrator whose fit diverged; it is also an AttributeError."""


class Cost(NamedTuple):
    """The approximate memory and time that fitting a calibrator takes on one core."""

    megabytes: float  # The memory of each calibrator in a group that is fitted together.
    seconds: float  # The time of each calibrator in the group.
    shared_seconds: float  # The time that the whole group takes once.


class Traits(NamedTuple):
    """The capabilities and the costs of a calibration method, which commands and studies use."""

    task: Task = CLASSES
    shrinks_weights: bool = (
        False  # Whether weights that only add noise are moved towards their mean.
    )
    fits_with_torch: bool = False
    floors_masks: bool = False  # Whether `_fit` replaces logits of -inf itself, to save a copy.
    selects_samples: bool = False  # Whether it averages K samples and has `select_samples`.
    #: The cost of a fit, given the settings and the numbers of rows and classes.
    fit_cost: Callable[[Any, int, int], Cost] = lambda _, n, c: Cost(1, 0, 0.1 + 5e-7 * n * c)
    #: The seconds to predict with one sample of the weights, given the same three arguments.
    sample_seconds: Callable[[Mapping[str, Any], int, int], float] = lambda *_: 0
    #: Settings for a quick fit on a given number of rows, where the defaults would take minutes.
    trial_settings: Callable[[int], dict[str, Any]] = lambda _: {}
    #: With more classes, or more labels of multi-label rows, the method's fits take minutes, so
    #: `compare` ranks the method only on request.
    max_compared_classes: float = np.inf
    max_compared_labels: float = np.inf


class Calibrator(ModelEstimator, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A map from a classifier's scores to calibrated probabilities.

    A subclass states its name, as in `class Platt(Calibrator, method="platt")`, and implements
    `_fit`. Its constructor only stores its arguments, whose annotations validate them in `fit`, in
    params.yaml and in saved files.
    """

    method: ClassVar[str]
    traits: ClassVar[Traits] = Traits()
    __metadata_request__fit: ClassVar = SAMPLING_REQUESTS
    _exports_decisions = False  # The `calibrator_` of a wrapper exports only probabilities.
    _model: Model
    failure_: str | None
    adaptation_: Any  # The outcome of `adapt_priors` or of `ShiftAware.adapt`.

    def __init_subclass__(cls, method: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if method:
            cls.method, CALIBRATORS[method, cls.traits.task] = method, cls

    def __init__(self, *, scores: Declared = "logits", classes: ArrayLike = None) -> None:
        self.scores = scores
        self.classes = classes

    @property
    def model_(self) -> Model:
        """The fitted model. Its class is internal, and may change between releases."""
        if not self.__sklearn_is_fitted__():
            if failure := getattr(self, "failure_", None):
                raise _NoModelError(failure)
            check_is_fitted(self)
        if not self._matches(model := self._model):  # The user has called `set_params`.
            settings = settings_of(self)
            if _saved(settings) != model.settings or settings.scores != model.input.declared:
                model = replace(model, input=model.input.taking(settings.scores))
                self._model = model.with_settings(_saved(settings))
        return self._model

    @takes_x_and_y
    def fit(
        self,
        scores: ArrayLike,
        labels: ArrayLike,
        sample_weight: ArrayLike = None,
        groups: ArrayLike = None,
        *,
        times: ArrayLike = None,
        held_out: bool = False,
    ) -> Self:
        """Fit the calibrator on labelled rows that the classifier was not trained on.

        Here and in `predict_proba`, `predict` and `score`, the arguments `scores` and `labels` may
        also be passed as `X` and `y`.

        Parameters
        ----------
        scores : array of shape (n, C) or (n, ..., C), or a list of n arrays
            With two classes, one column is enough: the second class's probability or log-odds.
            Rows may have different numbers of options. With more axes, as for tokens and pixels,
            each position is a row, and each of the n sequences or images is a group.
            With `scores="confidence"`, each answer has one number, where higher means surer.
        labels : array of shape (n,) or (n, ...)
            The true classes, as names or as column numbers, or whether each answer was right. A row
            with the label -100 is left out. For a `Forecast`, these are the outcomes.
        sample_weight : array of shape (n,), optional
            How much each row matters. The scale of the weights is ignored, unless the rows are a
            table of counts, in which each score occurs with several labels.
        groups : array of shape (n,), optional
            The patient, user or other unit that each row belongs to. The rows of a group may depend
            on each other. Without groups, duplicated rows and serial dependence are detected.
        times : array of shape (n,), optional
            Each row's date, time or number in a sequence. Rows that are close in time may depend on
            each other.
        held_out : bool, default=False
            Confirm that the classifier was not trained on these rows. Otherwise, scores that look
            like those of its training rows are refused.

        Returns
        -------
        self
        """
        rows, like = rows_to_fit(self, scores, labels, sample_weight, groups, times, held_out)
        return fit_rows(self, rows, like)

    @takes_x_and_y
    def predict(self, scores: ArrayLike, *, features: ArrayLike = None) -> NDArray[Any]:
        """Return each row's most probable class, or for multi-label scores its (n, L) flags."""
        model, (logits, layout) = self.model_, self._logits(scores, features)
        return layout.restored(model.task.predicted(model.predict(logits), model.classes))

    @takes_x_and_y
    def score(
        self,
        scores: ArrayLike,
        labels: ArrayLike,
        sample_weight: ArrayLike = None,
        *,
        features: ArrayLike = None,
    ) -> float:
        """Return the mean log-likelihood of the labels, which `GridSearchCV` maximises.

        This is minus the NLL. Accuracy, scikit-learn's usual score, would ignore calibration.
        """
        model = self.model_
        flat = model.input.flattened(scores, labels)
        rows = flat.weighted(model.input.rows, sample_weight, self._used(features))
        return -model.calibrate(rows).mean_loss()

    def adapt_priors(
        self,
        scores: ArrayLike = None,
        *,
        priors: ArrayLike = None,
        reference: Sequence[ArrayLike] | None = None,
        features: ArrayLike = None,
    ) -> Self:
        """Return a new calibrator for a changed mix of classes, without any earlier correction.

        Parameters
        ----------
        scores : array of shape (n, C), optional
            Unlabelled rows from which the new mix is estimated. Nothing is corrected if the mix has
            not changed significantly. Nothing is corrected either, and a warning is given, if the
            scores changed in some other way or if there are too few distinct classes to rule that
            out. Five or fewer classes are always too few.
        priors : sequence or dict, optional
            The new mix itself, in place of `scores`: shares or counts, by class name or in the
            order of `classes_`. The mix is not checked against any data.
        reference : (scores, labels) or (scores, labels, features), optional
            Rows with the old mix, for a calibrator whose file does not record that mix.
        features : data frame or dict of columns, optional
            The features of the rows in `scores`, for a `FeatureAware`.

        Returns
        -------
        calibrator
            Its `adaptation_` has `applied`, the `reason`, and the `priors` that it assumes.

        Examples
        --------
        >>> import calibayes as cb
        >>> calibrator = cb.TemperatureScaling().fit([-2.0, 1.0, -1.0, 2.0], [0, 0, 1, 1])
        >>> calibrator.adapt_priors(priors=[9, 1]).predict_proba([[0.0, 0.0]]).round(2)
        array([[0.9, 0.1]])
        """
        model = self.model_
        if (scores is None) == (priors is None):
            raise InputError("adapt_priors takes either unlabelled scores, or priors.")
        if reference is not None:
            flat = model.input.flattened(*reference[:2])
            old = flat.weighted(model.input.rows, None, (*reference, None)[2])
            model = model.with_class_mix(model.input.prepared(old))
        logits = None if scores is None else self._logits(scores, features)[0]
        return with_model(self, *adapt_priors(model, logits, priors))

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def _of_scores(self) -> "Calibrator":
        """Return the calibrator whose settings say which scores this one takes."""
        return self

    def _fit_rows(self, rows: Rows, like: Input) -> None:
        if failures := fit_group([self], rows, like):
            raise failures[0]

    def _matches(self, model: Model) -> bool:
        """Check quickly, without validation, whether the settings equal the fitted model's."""
        return self.scores == model.input.declared and all(
            isinstance(value := getattr(self, name), _PLAIN)
            and value == model.settings.get(name, ...)
            for name in names_of(type(self))
            if name not in _NOT_SAVED
        )

    @classmethod
    def _fit(cls, settings: Any, rows: Rows) -> Sequence[Step]:
        """Fit the calibration method, and return its steps. Each subclass implements this.

        The settings are validated, and the scores are finite unless the method `floors_masks`.
        """
        raise NotImplementedError

    @classmethod
    def _fit_together(cls, settings: Sequence[Any], rows: Rows) -> Sequence[Outcome]:
        """Fit several compatible calibrators on the same rows, and return each one's steps.

        The settings belong to calibrators with equal `_group`.
        """
        return [cls._fit(settings[0], rows)] * len(settings)

    def _group(self) -> Hashable:
        """Return a key that is equal for calibrators that can be fitted together in one call."""
        return tuple(settings_of(self).model_dump(exclude={"classes"}).items())


C = TypeVar("C", bound=Calibrator)


def rows_to_fit(
    calibrator: Calibrator,
    scores: ArrayLike,
    labels: ArrayLike,
    weights: ArrayLike = None,
    groups: ArrayLike = None,
    times: ArrayLike = None,
    held_out: bool = False,
    features: ArrayLike = None,
) -> tuple[Rows, Input]:
    """Validate a user's rows against a calibrator's settings, and describe their columns."""
    calibrator = calibrator._of_scores()
    kind, classes, task = settings_of(calibrator).scores, calibrator.classes, calibrator.traits.task
    if task.is_forecast:
        scores = as_forecast(scores)
    elif kind == "forecast" or isinstance(scores, Forecast):
        name = type(calibrator).__name__
        raise InputError(
            f"{name} needs the scores of classes. For forecasts, use ForecastCalibrator."
        )
    flat = flattened(scores, labels, classes, is_multi_label=not task.is_exclusive)
    check = partial(Rows.checked, kind=kind, classes=classes, task=task)
    rows, scores = flat.sampled(check, weights, groups, times, features=features), flat.scores
    refuse_training_rows(rows, held_out)
    width = 1 if task.is_exclusive and is_one_column(scores) else Input.of(rows).width
    names = other_names(scores, rows.classes.tolist()), feature_names(scores)
    return rows, Input(rows.task.name, rows.kind, rows.classes, width, *names, classes is not None)


def fit_rows(calibrator: C, rows: Rows, like: Input | None = None) -> C:
    """Fit a calibrator in place on validated rows. `like` describes the scores it will take."""
    calibrator._fit_rows(rows, like or Input.of(rows))
    return calibrator


def fit_group(group: Sequence[Calibrator], rows: Rows, like: Input) -> list[DivergedError]:
    """Fit calibrators that can train in one pass, and return the errors of any that diverged."""
    method, settings = type(group[0]), list(map(settings_of, group))
    if rows.declared == "confidence" and any(dict(x).get("preserve_predictions") for x in settings):
        raise InputError(
            "preserve_predictions: calibrating a confidence never changes the answer, and this "
            "setting would only stop a probability from crossing 0.5. Leave it out."
        )
    given = rows if rows.weights.all() else rows.take(rows.weights > 0)
    rows = as_independent(given, method.traits.shrinks_weights)
    if rows.task.is_exclusive:
        _warn_of_unseen_classes(rows)
    is_own = rows.task.is_exclusive == method.traits.task.is_exclusive
    fit = method._fit_together if is_own else partial(_fit_labels, method)
    first, like = fit_rating_line(rows), like.observing(rows)
    keeps_masks = method.traits.floors_masks and not first and like.mask_depth == MASK_DEPTH
    finite = rows if keeps_masks else rows.with_finite_scores(like.mask_depth)
    try:
        outcomes = fit(settings, transformed(finite, first))
    except DivergedError as error:
        outcomes = [error] * len(group)
    hashes = RowHashes.of(given, merged=rows)
    for member, own, outcome in zip(group, settings, outcomes, strict=True):
        for name in ("_model", "adaptation_", "selection_"):
            member.__dict__.pop(name, None)
        member.failure_ = str(outcome) if isinstance(outcome, DivergedError) else None
        if not isinstance(outcome, DivergedError):
            model = Model(like, method.method, _saved(own), [*first, *outcome], row_hashes=hashes)
            member._model = model.with_class_mix(rows) if rows.task.is_exclusive else model
    return [each for each in outcomes if isinstance(each, DivergedError)]


def with_model(calibrator: C, model: Model, adaptation: object = None) -> C:
    """Return a new calibrator with the given calibrator's settings and the given fitted model."""
    new = type(calibrator)(**calibrator.get_params(deep=False))
    new._model, new.failure_ = model, None
    if adaptation:
        new.adaptation_ = adaptation
    return new


def calibrator_of(model: Model) -> Calibrator:
    """Return a calibrator that holds the model and has the model's settings."""
    method = calibrator_class(model.method, model.task)
    settings = dict(validate(schema_of(method), model.settings, "settings"))
    classes = model.classes.tolist() if model.input.has_given_classes else None
    settings |= {"scores": model.input.declared, "classes": classes}
    return with_model(method(**settings), model)


def calibrator_class(method: str, task: Task) -> type[Calibrator]:
    """Return a named method's calibrator class for a problem type, or its single-label class."""
    task = FORECAST if task.is_forecast else task
    if task.is_forecast and (method, task) not in CALIBRATORS:
        raise InputError(
            f"The method {method} needs classes. Forecasts have only the method anchored."
        )
    if (found := CALIBRATORS.get((method, task), CALIBRATORS.get((method, CLASSES)))) is None:
        raise InputError(f"the model uses the unknown method {quote(method)}. Upgrade calibayes.")
    return found


def _fit_labels(method: type[Calibrator], settings: Sequence[Any], rows: Rows) -> list[Outcome]:
    """Fit a calibrator to each label of multi-label rows, skipping labels that are never known."""
    if method.traits.fits_with_torch:
        raise InputError(
            f"The method {method.method} cannot be fitted on multi-label scores, because it would "
            "train one network for each label. Use the method anchored."
        )
    rows = replace(rows, scores=rows.logits, kind="logits")
    labels = map(rows.of_label, range(len(rows.classes)))
    chains = [method._fit(settings[0], x) if len(x) else [Temperature()] for x in labels]
    return [[PerLabel(chains)]] * len(settings)


def _saved(settings: Any) -> dict[str, Any]:
    return dict(settings.model_dump(mode="json", exclude=_NOT_SAVED))


def _warn_of_unseen_classes(rows: Rows) -> None:
    """Warn of classes without a label, unless the labels show that they are missing by chance.

    By the estimate of Good and Turing, the share of labels that occur once is the chance that a new
    row has an unseen class. If that share is large, as in a vocabulary, a fit does not conclude
    that the unseen classes are absent.
    """
    counts = np.bincount(rows.labels, minlength=len(rows.classes))
    has_long_tail = np.sum(counts == 1) >= max(_MIN_SINGLE_LABELS, _MIN_SINGLE_SHARE * len(rows))
    if not has_long_tail and (unseen := rows.classes[counts == 0].tolist()):
        warn(
            f"{len(unseen)} of {len(rows.classes)} classes never appear as a label, such as "
            f"{unseen[0]!r}. New rows are assumed to have the same mix of classes, so those "
            "classes may get almost no probability. If they will be common, fit on rows that "
            "include them, or state the mix with adapt_priors (--priors in calibayes apply)."
        )
