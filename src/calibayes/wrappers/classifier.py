"""`calibayes.CalibratedClassifier`: a scikit-learn classifier followed by a calibrator."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import check_cv, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_random_state, get_tags, indexable
from sklearn.utils import metadata_routing as routing
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from calibayes.calibrators.base import Calibrator, fit_rows
from calibayes.calibrators.methods import METHODS, new_calibrator
from calibayes.data.arrays import Floats, Indices, ScoreKind, to_logits
from calibayes.data.containers import ArrayLike
from calibayes.data.feature_copies import find_copies
from calibayes.data.row_columns import (
    SAMPLING_REQUESTS,
    checked_groups,
    checked_times,
    checked_weights,
)
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.data.scores import checked_scores
from calibayes.data.training_rows import refuse_training_rows
from calibayes.errors import InputError, quote, suggest, warn
from calibayes.wrappers.alignment import Alignment, find_alignment
from calibayes.wrappers.folds import Split, dependent_splits, without_unseen_labels
from calibayes.wrappers.held_out import class_weights, held_out_rows
from calibayes.wrappers.routing import Params, from_fit_to, route

_SCIKIT_LEARNS_NAMES = {"sigmoid": "platt"}
_MAX_ROWS_TO_ALIGN = 1000


class _Fold(NamedTuple):
    """A fitted estimator, with the rows that it was trained on and those that it holds out."""

    estimator: Any
    train: Indices
    test: Indices


class CalibratedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """A drop-in replacement for scikit-learn's `CalibratedClassifierCV`.

    One calibrator is fitted on the held-out scores of all the folds together: those of
    `decision_function` if the estimator has one, and else those of `predict_proba`. If the folds'
    estimators score on different scales, as with `TimeSeriesSplit`, their scores are first brought
    to the scale of the last one in `estimators_`.

    Parameters
    ----------
    estimator : classifier, optional
        The default is `LogisticRegression()`. A classifier in a `FrozenEstimator` is not fitted
        again. The calibrator then gets all rows, or those that `cv` holds out, and the classifier
        must not have been trained on them.
    method : str or calibrator
        A method's name, such as "temperature", "sigmoid" or "isotonic", or an unfitted calibrator.
    cv : int, splitter or iterable of splits, optional
        The folds, as in `cross_validate`. The default is five stratified folds. The default and a
        number keep each group and the copies of each row in one fold, and hold out later rows if
        `fit` gets `times`.
    n_jobs : int, optional
        The number of folds to fit in parallel.
    ensemble : bool or "auto"
        Whether to average the folds' estimators, or to fit one more on all rows. "auto" averages,
        except on a precomputed kernel or with `times`. Only estimators that have seen every class
        are averaged.
    random_state : int, RandomState or None
        The seed of a calibrator that is given by its name.

    Attributes
    ----------
    classes_ : array of shape (C,)
        The names of the classes.
    estimators_ : list of classifiers
        The fitted classifiers whose calibrated probabilities are averaged.
    calibrator_ : calibrator
        The fitted calibrator, which can be saved and exported alone. Storing the whole
        `CalibratedClassifier` needs pickle, as storing its estimator does.

    Examples
    --------
    >>> import calibayes as cb
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_wine(return_X_y=True)
    >>> cb.CalibratedClassifier(GaussianNB(), cv=5).fit(X, y).predict_proba(X[:1]).round(1)
    array([[1., 0., 0.]])
    """

    __metadata_request__fit: ClassVar = SAMPLING_REQUESTS | {"held_out": True}
    #: The alignment of each estimator that needs one, by its position in `estimators_`.
    _alignments: Mapping[int, Alignment] = MappingProxyType({})

    def __init__(
        self,
        estimator: Any = None,
        *,
        method: str | Calibrator = "anchored",
        cv: Any = None,
        n_jobs: int | None = None,
        ensemble: bool | Literal["auto"] = "auto",
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.cv = cv
        self.n_jobs = n_jobs
        self.ensemble = ensemble
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike = None,
        groups: ArrayLike = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the estimator on each fold, and one calibrator on all the held-out scores.

        Parameters
        ----------
        X, y
            The features and the labels, in the form that the estimator takes.
        sample_weight : array of shape (n,), optional
            How much each row matters, to the estimator and to the calibrator. If the estimator
            takes no weights, the calibrator makes up for their effect on the mix of classes.
        groups : array of shape (n,), optional
            The patient, user or other unit that each row belongs to, for `cv` and the calibrator.
            Without groups, rows of `X` that are copies of each other form a group.
        **fit_params
            `times` gives each row's date, time or number in a sequence. `held_out=True` confirms
            that a frozen estimator was not trained on these rows, if their scores look as if it
            was. All other arguments go to the estimator's `fit`.

        Returns
        -------
        self
        """
        self._check_settings()
        times, held_out = fit_params.pop("times", None), fit_params.pop("held_out", False)
        estimator, y = self._estimator(), column_or_1d(y, warn=True)
        check_classification_targets(y)
        X, y = indexable(X, y)
        is_frozen = isinstance(estimator, FrozenEstimator) or self._is_prefit()
        if is_frozen:
            check_is_fitted(estimator)
        self.classes_ = np.asarray(estimator.classes_) if is_frozen else np.unique(y)
        if len(self.classes_) < 2:
            count = len(self.classes_)
            raise InputError(f"The labels need two classes, and have {count} class(es).")
        given = self._unscored_rows(X, y, sample_weight, groups, times)
        weights = None if sample_weight is None else given.weights
        own = {"sample_weight": weights, "groups": groups, "times": times}
        params = route(self, estimator, own, fit_params)
        self._alignments = {}
        if is_frozen:
            self.estimators_, numbers = [estimator], self._rows_for_frozen(X, y, given, params)
            scores = self._scores(estimator, X)[numbers]
        else:
            numbers, scores = self._fit_folds(estimator, X, y, given, params)
        if params.lacks_weights and not is_frozen:
            self.calibrator_ = self._reweighting_calibrator(given, numbers, scores)
        else:
            rows = held_out_rows(given, numbers, scores, self._kind())
            refuse_training_rows(rows, held_out or not is_frozen)
            self.calibrator_ = fit_rows(self._new_calibrator(rows), rows)
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        if hasattr(self.estimators_[0], "n_features_in_"):
            self.n_features_in_ = self.estimators_[0].n_features_in_
        # A pipeline that starts with "passthrough" does not record the names itself.
        names = getattr(self.estimators_[0], "feature_names_in_", getattr(X, "columns", ()))
        if len(names) and all(isinstance(each, str) for each in names):
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return calibrated (n, C) probabilities, in the order of `classes_`."""
        check_is_fitted(self, "calibrator_")
        kind, total = self._kind(), np.zeros(())
        for place, fitted in enumerate(self.estimators_):
            scores = self._scores(fitted, X)
            if alignment := self._alignments.get(place):
                scores = alignment.apply(scores, kind)
            total = total + self.calibrator_.model_.predict(to_logits(scores, kind))
        return np.asarray(total / len(self.estimators_))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the most probable class of each row, after calibration."""
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def get_metadata_routing(self) -> routing.MetadataRouter:
        """Return how the arguments of `fit` are routed if metadata routing is enabled."""
        router = routing.MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(estimator=self._estimator(), method_mapping=from_fit_to("fit"))
        return router.add(splitter=self.cv, method_mapping=from_fit_to("split"))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._estimator()).input_tags
        return tags

    def _estimator(self) -> Any:
        if self.estimator is not None:
            return self.estimator
        if get_config()["enable_metadata_routing"]:
            return LogisticRegression().set_fit_request(sample_weight=True)
        return LogisticRegression()

    def _is_prefit(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "prefit"

    def _check_settings(self) -> None:
        method, ensemble, names = self.method, self.ensemble, [*METHODS, *_SCIKIT_LEARNS_NAMES]
        if not isinstance(method, Calibrator) and method not in names:
            raise InputError(f"method: {quote(method)} is unknown. {suggest(method, names)}")
        if ensemble not in (True, False, "auto"):
            raise InputError(f"ensemble: must be True, False or 'auto', not {quote(ensemble)}.")

    def _unscored_rows(
        self, X: ArrayLike, y: ArrayLike, weights: ArrayLike, groups: ArrayLike, times: ArrayLike
    ) -> Rows:
        """Return the labels, weights, groups and times as rows that have no scores yet."""
        count, labels = len(y), _columns_of(y, self.classes_)
        sampling = Sampling(checked_weights(weights, count), times=checked_times(times, count))
        if (units := checked_groups(groups, count)) is not None:
            sampling = sampling.grouped(units)
        elif (units := find_copies(X, labels)) is not None:
            sampling = sampling.grouped(units, "duplicates")
        return Rows(np.empty((count, 0)), "logits", labels, self.classes_, sampling)

    def _splits(self, X: ArrayLike, y: ArrayLike, given: Rows, params: Params) -> list[Split]:
        """Return each fold's training and held-out row indices, even if `cv` yields booleans."""
        is_dependent = given.sampling.groups is not None or given.sampling.times is not None
        if is_dependent and (self.cv is None or isinstance(self.cv, Integral)):
            return dependent_splits(given, None if self.cv is None else int(self.cv))
        numbers, splitter = np.arange(len(y)), check_cv(self.cv, y, classifier=True)
        return [(numbers[a], numbers[b]) for a, b in splitter.split(X, y, **params.split)]

    def _rows_for_frozen(self, X: ArrayLike, y: ArrayLike, given: Rows, params: Params) -> Indices:
        if self.cv is None or isinstance(self.cv, Integral | str):
            return np.arange(len(y))
        return np.unique(np.concatenate([test for _, test in self._splits(X, y, given, params)]))

    def _fit_folds(
        self, estimator: Any, X: ArrayLike, y: ArrayLike, given: Rows, params: Params
    ) -> tuple[Indices, Floats]:
        """Fit an estimator on each fold, and return the held-out row indices and their scores.

        This also sets `estimators_`.
        """
        is_kernel = get_tags(estimator).input_tags.pairwise
        # An estimator without weights would learn from the rows of weight 0, so they are removed.
        is_used = (given.weights > 0) | (is_kernel or not params.lacks_weights)
        splits = [(a[is_used[a]], b) for a, b in self._splits(X, y, given, params)]
        folds = self._fitted_folds(estimator, X, y, without_unseen_labels(splits, y), params)
        _kind_of(folds[0].estimator)  # This refuses an estimator without scores.
        kept = [fold for fold in folds if len(fold.estimator.classes_) == len(self.classes_)]
        # No fold of rows in time order has been trained on the latest rows.
        is_outdated = self.ensemble == "auto" and given.sampling.times is not None
        if is_kernel or is_outdated or not self.ensemble or not kept:
            used = np.flatnonzero(is_used)
            kept = self._fitted_folds(estimator, X, y, [(used, used[:1])], params)
        self.estimators_ = [fold.estimator for fold in kept]
        scores = self._aligned_scores(folds, kept[-1], X, given.weights)
        return np.concatenate([fold.test for fold in folds]), np.concatenate(scores)

    def _fitted_folds(
        self, estimator: Any, X: ArrayLike, y: ArrayLike, splits: list[Split], params: Params
    ) -> list[_Fold]:
        options = {"cv": splits, "n_jobs": self.n_jobs, "params": params.cross_validate}
        only_fits = {"scoring": _no_score, "error_score": "raise", "return_estimator": True}
        fitted = cross_validate(estimator, X, y, **options, **only_fits)["estimator"]
        return [_Fold(each, *split) for each, split in zip(fitted, splits, strict=True)]

    def _reweighting_calibrator(self, given: Rows, numbers: Indices, scores: Floats) -> Calibrator:
        """Calibrate an unweighted estimator on its own mix of classes, and then correct the mix.

        A weighted fit alone is not enough, because a method such as temperature scaling cannot
        change the mix of classes.
        """
        last = self.estimators_[0]
        name = type(last[-1] if isinstance(last, Pipeline) else last).__name__
        warn(f"{name} takes no sample_weight, so the calibrator applies the weights in its place.")
        factors = class_weights(given)
        evened = replace(given.sampling, weights=given.weights / factors[given.labels])
        rows = held_out_rows(replace(given, sampling=evened), numbers, scores, self._kind())
        calibrator = fit_rows(self._new_calibrator(rows), rows)
        mix = calibrator.model_.class_mix
        assert mix  # Every fit on rows of one class each records the mix.
        return calibrator.adapt_priors(priors=mix.priors * factors)

    def _aligned_scores(
        self, folds: list[_Fold], target: _Fold, X: ArrayLike, weights: Floats
    ) -> list[Floats]:
        """Return each fold's held-out scores, rescaled to match the `target` fold's estimator.

        This also sets `_alignments`.
        """
        rows = np.sort(np.random.default_rng(0).permutation(len(weights))[:_MAX_ROWS_TO_ALIGN])
        wanted, kind = self._scores_of_rows(target, X, rows), self._kind()
        scores, by_id = [], {}
        for fold in folds:
            # A model is surer of its training rows, so both or neither must have seen a row.
            is_alike = np.isin(rows, fold.train) == np.isin(rows, target.train)
            shares = weights[rows] * is_alike if is_alike.any() else weights[rows]
            given, held_out = (self._scores_of_rows(fold, X, each) for each in (rows, fold.test))
            by_id[id(fold.estimator)] = alignment = find_alignment(given, wanted, kind, shares)
            scores.append(alignment.apply(held_out, kind) if alignment else held_out)
        own = enumerate(by_id.get(id(each)) for each in self.estimators_)
        self._alignments = {place: alignment for place, alignment in own if alignment}
        return scores

    def _scores_of_rows(self, fold: _Fold, X: ArrayLike, rows: Indices) -> Floats:
        features = _safe_indexing(X, rows)
        if get_tags(fold.estimator).input_tags.pairwise:
            features = _safe_indexing(features, fold.train, axis=1)
        return self._scores(fold.estimator, features)

    def _kind(self) -> ScoreKind:
        return _kind_of(self.estimators_[0])

    def _scores(self, fitted: Any, X: ArrayLike) -> Floats:
        """Return an estimator's (n, C) scores, in which a class that it never saw is ruled out."""
        kind = self._kind()
        columns = _columns_of(fitted.classes_, self.classes_)
        if len(columns) > 2 and _scores_pairs(fitted):
            raise InputError("Each class needs its own score: set decision_function_shape='ovr'.")
        given = fitted.decision_function(X) if kind == "logits" else fitted.predict_proba(X)
        if len(columns) > 1:
            given = checked_scores(given, kind, range(len(columns)), is_sure=True)
        scores = np.full((len(given), len(self.classes_)), -np.inf if kind == "logits" else 0.0)
        scores[:, columns] = given
        return scores

    def _new_calibrator(self, data: Rows) -> Calibrator:
        if isinstance(self.method, Calibrator):
            given: Calibrator = clone(self.method)
            return given.set_params(scores=data.kind, classes=data.classes.tolist())  # type: ignore[no-any-return]
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        method = _SCIKIT_LEARNS_NAMES.get(self.method, self.method)
        return new_calibrator(method, data, int(seed), {})


def _kind_of(estimator: Any) -> ScoreKind:
    if hasattr(estimator, "decision_function"):
        return "logits"
    if not hasattr(estimator, "predict_proba"):
        name = type(estimator).__name__
        raise InputError(f"{name} has neither decision_function nor predict_proba.")
    return "probabilities"


def _scores_pairs(estimator: Any) -> bool:
    """Return whether an estimator's `decision_function` is one-vs-one, looking inside wrappers."""
    if isinstance(estimator, Pipeline):
        return _scores_pairs(estimator[-1])
    if isinstance(estimator, FrozenEstimator):
        return _scores_pairs(estimator.estimator)
    for name in ("best_estimator_", "final_estimator_", "estimator_"):
        if hasattr(estimator, name):
            return _scores_pairs(getattr(estimator, name))
    return getattr(estimator, "decision_function_shape", "") == "ovo"


def _no_score(estimator: Any, X: ArrayLike, y: ArrayLike) -> float:
    return 0


def _columns_of(labels: NDArray[Any], classes: NDArray[Any]) -> NDArray[np.int64]:
    distinct, index = np.unique(labels, return_inverse=True)
    places = {name: column for column, name in enumerate(classes.tolist())}
    if unknown := [name for name in distinct.tolist() if name not in places]:
        raise InputError(f"The label {quote(unknown[0])} is not among the estimator's classes.")
    return np.array([places[name] for name in distinct.tolist()])[index]
