"""What all calibrators share: checked input, the scikit-learn interface, and saving."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from calibayes._errors import DivergedError, InputError, warn
from calibayes._settings import Settings, schema_of, validate
from calibayes.calibrators.priors import (
    WEIGHTS,
    Adaptation,
    Source,
    adaptation,
    reweighted,
    sample,
    stated,
)
from calibayes.files.model_file import Arrays, Format, for_a_header
from calibayes.metrics import nll
from calibayes.predictions import (
    PROBABILITY_FLOOR,
    ArrayLike,
    Floats,
    Predictions,
    Reference,
    ScoreKind,
    checked_scores,
    column_names,
    to_logits,
)

CALIBRATOR_FILE = Format("calibrator", version=2)


class Layout(NamedTuple):
    """The input that a calibrator was fitted on."""

    classes: NDArray[Any]
    features: int  # C, or 1 for a single column of two classes
    columns: list[str] | None  # a frame's column names, unless they are the classes


class Cost(NamedTuple):
    """Roughly what a fit takes on one core."""

    megabytes: float  # for each member of a group
    seconds: float  # likewise
    shared_seconds: float  # once for the group


class Calibrator(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A map from a classifier's scores to calibrated probabilities.

    A method's constructor only stores its arguments. Their annotations are the one statement of
    what is valid, for `fit`, params.yaml and saved files alike. A fit is a set of named arrays:
    `_fit_together` returns them, `save` writes them, and `_predict` reads them from `_state`.
    """

    _method: ClassVar[str]
    #: Whether weights that are not whole numbers are scaled to their effective number of rows.
    _counts_weights: ClassVar[bool] = True
    #: Whether `_traced` keeps to the array API, so that it can be exported to ONNX.
    _is_traceable: ClassVar[bool] = False

    scores: ScoreKind
    classes: ArrayLike
    classes_: NDArray[Any]
    adaptation_: Adaptation
    _state: Arrays
    _columns: list[str] | None

    @classmethod
    @abstractmethod
    def _fit_together(
        cls, settings: Sequence[Any], data: Predictions
    ) -> Sequence[Arrays | DivergedError]:
        """Fit one model for each of the validated settings."""

    @abstractmethod
    def _predict(self, logits: Floats) -> Floats:
        """Map finite (n, C) logits to (n, C) probabilities."""

    def _group(self) -> Hashable:
        """Equal among calibrators of one class that `_fit_together` may get in one call."""
        return tuple(self._settings().model_dump(exclude={"classes"}).items())

    def _cost(self, rows: int, classes: int) -> Cost:
        return Cost(megabytes=1, seconds=0, shared_seconds=0.1 + 5e-7 * rows * classes)

    def _traced(self, logits: Floats) -> Floats:
        """`_predict`, without a loop over rows or a branch on values."""
        return self._predict(logits)

    def _predict_in_full(self, logits: Floats) -> tuple[Floats, dict[str, Floats]]:
        """What `predict_proba` gives, and each row's "uncertainty": its entropy."""
        probs = self._finished(self._predict(logits))
        return probs, {"uncertainty": entr(probs).sum(axis=1)}

    def _of_logits(self, logits: Floats) -> Floats:
        return self._finished(self._predict(logits))

    def _roughly(self, logits: Floats) -> Floats:
        """`_predict`, where only its mean over many rows matters."""
        return self._predict(logits)

    def _calibrated(self, data: Predictions) -> Predictions:
        """For rows that are checked, and in the order of `classes_`. They may be of either kind."""
        return data.with_probabilities(self._of_logits(data.logits))

    def _reference(self, name: str) -> Reference:
        return Reference(name, self.classes_, self.scores)

    def _fit_checked(self, data: Predictions, features: int) -> Self:
        for failure in fit_group([self], data, Layout(data.classes, features, None)):
            raise failure
        return self

    def fit(self, scores: ArrayLike, labels: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Learn from (n, C) scores and (n,) labels.

        Weights that are all whole numbers count rows. Others are relative: their scale is ignored.
        With two classes, one column will do: the second class's probability or log-odds.
        """
        for failure in fit_group([self], *checked_for(self, scores, labels, sample_weight)):
            raise failure
        return self

    def predict_proba(self, scores: ArrayLike) -> Floats:
        """Calibrated (n, C) probabilities, in the order of `classes_`. None is exactly zero."""
        return self._of_logits(self._logits(scores))

    def predict(self, scores: ArrayLike) -> NDArray[Any]:
        """The most probable class of each row, shape (n,)."""
        best = self.predict_proba(scores).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def score(self, scores: ArrayLike, labels: ArrayLike, sample_weight: ArrayLike = None) -> float:
        """Minus the NLL, which `GridSearchCV` then maximises: accuracy is blind to calibration.

        Prefer it to scoring="neg_log_loss", which is wrong unless `classes_` happens to be sorted.
        """
        probs = self.predict_proba(scores)
        return -nll(probs, labels, classes=self.classes_, sample_weight=sample_weight)

    def adapt_priors(
        self,
        scores: ArrayLike = None,
        *,
        priors: ArrayLike = None,
        reference: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> Self:
        """A new calibrator for a changed mix of classes. It replaces any earlier correction.

        Parameters
        ----------
        scores
            Unlabelled rows to estimate the mix from. Nothing is corrected if it has not moved
            beyond noise. Nor if the scores changed in some other way, which gives a warning.
        priors
            Or the mix itself, which is not checked: shares or counts, as a dict by class or in the
            order of `classes_`.
        reference : (scores, labels), optional
            Rows of the old mix, for a calibrator from a file of format version 1.

        The result's `adaptation_` has `applied`, the `reason` and the `priors` that it assumes.
        """
        self._check_fitted()
        if (scores is None) == (priors is None):
            raise InputError("adapt_priors takes either unlabelled scores, or priors.")
        base = self if reference is None else self._remembering(self._labelled(*reference))
        return base._adapted(None if scores is None else self._logits(scores), priors)

    def _adapted(self, logits: Floats | None, priors: ArrayLike) -> Self:
        plain = self._weighted(None)
        if (source := Source.stored_in(plain._state)) is None:
            raise InputError(
                "This calibrator's file has format version 1, which lacks the mix of classes that "
                "it was fitted on. Fit it again, or in Python pass reference=(scores, labels)."
            )
        if logits is None:
            found = Adaptation(True, "The priors were stated.", stated(priors, self.classes_))
        elif len(logits):
            found = adaptation(source, plain._of_logits(logits), logits)
        else:
            raise InputError("There are no rows.")
        if found.refused:
            warn(f"{found.reason} Refit the calibrator on new labels.")
        adapted = plain._weighted(found.priors / source.source_priors if found.applied else None)
        adapted.adaptation_ = found
        return adapted

    def _weighted(self, weights: Floats | None) -> Self:
        """A copy with that correction of the priors, or with none."""
        new = copy(self)
        new._state = {name: each for name, each in self._state.items() if name != WEIGHTS}
        if weights is not None:
            new._state[WEIGHTS] = np.maximum(weights, PROBABILITY_FLOOR)
        return new

    def _remembering(self, data: Predictions) -> Self:
        new, rows = copy(self), sample(data)
        probs = np.maximum(self._roughly(rows.logits), PROBABILITY_FLOOR)
        new._state = {**self._state, **Source.of(rows, probs)._asdict()}
        return new

    def _reweighted(self, probs: Floats) -> Floats:
        """It keeps to the array API."""
        return reweighted(probs, self._state[WEIGHTS]) if WEIGHTS in self._state else probs

    def _labelled(self, scores: ArrayLike, labels: ArrayLike) -> Predictions:
        logits = self._logits(scores)
        return replace(
            Predictions.checked(0 * logits, labels, kind="logits", classes=self.classes_),
            scores=logits,
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, which `calibayes.load` reads."""
        self._check_fitted()
        CALIBRATOR_FILE.write(Path(path).expanduser(), self._header(), self._state)

    def _header(self) -> dict[str, Any]:
        return {
            "method": self._method,
            "settings": self._settings().model_dump(mode="json", exclude={"classes", "device"}),
            "classes": for_a_header(self.classes_),
            "classes_given": self.classes is not None,
            "features": self.n_features_in_,
            "columns": self._columns,
        }

    @classmethod
    def _from_file(cls, header: Mapping[str, Any], arrays: Arrays) -> Self:
        settings = dict(validate(cls._schema(), header["settings"], "settings"))
        settings["classes"] = header["classes"] if header["classes_given"] else None
        calibrator = cls(**settings)
        layout = Layout(np.array(header["classes"]), header["features"], header["columns"])
        calibrator._adopt(arrays, layout)
        return calibrator

    @classmethod
    @cache
    def _schema(cls) -> type[Settings]:
        return schema_of(cls)

    def _settings(self) -> Any:
        return validate(self._schema(), self.get_params(), type(self).__name__)

    def _adopt(self, state: Arrays, layout: Layout) -> None:
        self._state = state
        self.classes_, self.n_features_in_, self._columns = layout
        self.failure_: str | None = None
        self.__dict__.pop("adaptation_", None)

    def _fail(self, error: DivergedError) -> None:
        self.__dict__.pop("_state", None)
        self.failure_ = str(error)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def _check_fitted(self) -> None:
        if failure := getattr(self, "failure_", None):
            raise DivergedError(failure)
        check_is_fitted(self)

    def _logits(self, scores: ArrayLike) -> Floats:
        self._check_fitted()
        given = column_names(scores)
        as_fitted = self._columns and given and not _are_classes(given, self.classes_)
        names = self._columns if as_fitted else self.classes_
        kind = self._settings().scores
        if self.n_features_in_ == len(self.classes_) and _is_one_flat_row(scores, self.classes_):
            raise InputError(
                f"Scores must have the shape (rows, classes), not {(self.n_features_in_,)}. "
                "For one row, pass [row]; for one column, column[:, None]."
            )
        return to_logits(checked_scores(scores, kind, names), kind)

    def _finished(self, probs: Floats) -> Floats:
        if (overflowed := np.isnan(probs).any(axis=1)).any():
            raise InputError(f"The scores of row {overflowed.argmax()} are too large to work with.")
        return np.maximum(self._reweighted(probs), PROBABILITY_FLOOR)


def checked_for(
    calibrator: Calibrator, scores: ArrayLike, labels: ArrayLike, weights: ArrayLike
) -> tuple[Predictions, Layout]:
    kind, classes = calibrator._settings().scores, calibrator.classes
    data = Predictions.checked(scores, labels, kind=kind, classes=classes, weights=weights)
    return data, _layout(scores, data)


def fit_group(
    group: Sequence[Calibrator], data: Predictions, layout: Layout
) -> list[DivergedError]:
    data = data if data.weights.all() else data.take(data.weights > 0)
    _warn_of_unseen_classes(data)
    data = data.counted() if group[0]._counts_weights else data
    outcomes = group[0]._fit_together([member._settings() for member in group], data)
    for member, outcome in zip(group, outcomes, strict=True):
        if isinstance(outcome, DivergedError):
            member._fail(outcome)
        else:
            member._adopt(outcome, layout)
            if Source.stored_in(outcome) is None:
                member._state = member._remembering(data)._state
    return [outcome for outcome in outcomes if isinstance(outcome, DivergedError)]


def _layout(scores: ArrayLike, data: Predictions) -> Layout:
    if np.shape(scores)[1:] in ((), (1,)):
        return Layout(data.classes, 1, None)
    given = column_names(scores)
    own_names = given if given and not _are_classes(given, data.classes) else None
    return Layout(data.classes, len(data.classes), own_names)


def _is_one_flat_row(scores: ArrayLike, classes: NDArray[Any]) -> bool:
    if isinstance(scores, list | tuple):
        return len(scores) == len(classes) and np.isscalar(scores[0])
    return np.shape(scores) == classes.shape


def _are_classes(columns: list[str], classes: NDArray[Any]) -> bool:
    return set(columns) == set(map(str, classes))


def _warn_of_unseen_classes(data: Predictions) -> None:
    unseen = np.delete(data.classes, np.unique(data.labels)).tolist()
    if unseen:
        warn(
            f"{len(unseen)} of {len(data.classes)} classes never appear as a label, such as "
            f"{unseen[0]!r}. Their probabilities rest on no evidence."
        )
