"""`calibayes.ShiftAware`."""

from collections.abc import Iterable
from os import PathLike
from typing import Self

from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from calibayes.calibrators.anchored.calibrator import AnchoredBNN
from calibayes.calibrators.aware import attaching
from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.inputs import labelled_rows, masked_logits
from calibayes.calibrators.scikit_learn import WrapsCalibrator
from calibayes.data.arrays import Floats, ScoreKind
from calibayes.data.containers import ArrayLike
from calibayes.errors import InputError, explaining


class ShiftAware(WrapsCalibrator, BaseEstimator):  # type: ignore[misc]
    """Soften a calibrator for a batch whose inputs have shifted, and estimate its accuracy.

    Parameters
    ----------
    calibrator
        By default `AnchoredBNN()`. One that is fitted is used as it is; any other, in a copy.
    scores, classes, random_state : optional
        For that copy, in place of its own settings.

    Attributes
    ----------
    calibrator_
        The fitted calibrator, for clean rows.

    Examples
    --------
    >>> import numpy as np
    >>> import calibayes as cb
    >>> random = np.random.default_rng(0)
    >>> def rows(fog):
    ...     labels = random.integers(4, size=1000)
    ...     signal = (1 - fog) * 3 * np.eye(4)[labels] + [2 * fog, 0, 0, 0]
    ...     return signal + random.normal(size=signal.shape), labels
    >>> aware = cb.ShiftAware(cb.TemperatureScaling())
    >>> aware = aware.fit(*rows(0), shifted=[rows(0.3), rows(0.8)])
    >>> logits, labels = rows(0.6)
    >>> value, low, high = aware.adapt(logits).adaptation_.accuracy
    >>> bool(low < np.mean(logits.argmax(axis=1) == labels) < high and value < 0.6)
    True
    """

    def __init__(
        self,
        calibrator: Calibrator | None = None,
        *,
        scores: ScoreKind | None = None,
        classes: ArrayLike = None,
        random_state: int | None = None,
    ) -> None:
        self.calibrator = calibrator
        self.scores = scores
        self.classes = classes
        self.random_state = random_state

    def fit(
        self, scores: ArrayLike, labels: ArrayLike, shifted: Iterable[tuple[ArrayLike, ArrayLike]]
    ) -> Self:
        """Learn from clean rows, and from (scores, labels) of each kind and strength of shift.

        The classifier must not have been trained on any of them. Each set needs 50 rows.
        """
        given = AnchoredBNN() if self.calibrator is None else self.calibrator
        if not isinstance(given, Calibrator):
            raise InputError(f"calibrator: must be one of calibayes's, not {type(given).__name__}.")
        with explaining("shifted: it must be a list of (scores, labels)", TypeError, ValueError):
            pairs = [(some, theirs) for some, theirs in shifted]
        if not given.__sklearn_is_fitted__():
            own = {k: v for k, v in self.get_params(deep=False).items() if v is not None}
            settings = {key: own[key] for key in own.keys() & given.get_params().keys()}
            given = clone(given).set_params(**settings).fit(scores, labels)
        elif self.scores not in (None, given.scores):
            raise InputError(f"scores: the calibrator was fitted on {given.scores}.")
        fitted, sets = attaching.detach(given)[0], []
        for place, pair in enumerate(pairs, start=1):
            with explaining(f"Shifted set {place}", InputError):
                sets.append(labelled_rows(fitted, *pair))
        self._response = attaching.fit_response(fitted, labelled_rows(fitted, scores, labels), sets)
        self.calibrator_, self.classes_ = fitted, fitted.classes_
        return self

    def adapt(self, scores: ArrayLike) -> Calibrator:
        """An ordinary calibrator for this unlabelled batch. It keeps `calibrator_`'s top classes.

        Its `adaptation_` has `applied`, the `reason`, and the batch's estimated `accuracy`, with a
        `value` and the `low` and `high` of a 95% interval. That is from 0 to 1 if the batch has
        under 50 rows, or if `is_familiar` is false: the batch is unlike anything in the fit, or was
        chosen by its confidence or its predicted class.
        """
        check_is_fitted(self)
        logits = masked_logits(self.calibrator_, scores)
        return attaching.adapt(self.calibrator_, self._response, logits)

    def predict_proba(self, scores: ArrayLike) -> Floats:
        """`calibrator_`'s answer, the same in any batch. To follow a shift, `adapt` first."""
        check_is_fitted(self)
        return self.calibrator_.predict_proba(scores)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, for `calibayes.load`, `apply --adapt` and `watch`."""
        unwrap(self).save(path)


def unwrap(model: Calibrator | ShiftAware) -> Calibrator:
    """A calibrator that carries any response, as its file would."""
    if not isinstance(model, ShiftAware):
        return model
    check_is_fitted(model)
    return attaching.attach(model.calibrator_, model._response)


def wrap(calibrator: Calibrator) -> Calibrator | ShiftAware:
    plain, response = attaching.detach(calibrator)
    if response is None:
        return plain
    aware = ShiftAware(plain)
    aware.calibrator_, aware.classes_, aware._response = plain, plain.classes_, response
    return aware
