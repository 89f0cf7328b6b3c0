"""The estimator `calibayes.ShiftAware`, which adapts a calibrator to a shifted batch."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from calibayes.adapt.fitting import with_response
from calibayes.calibrators.base import Calibrator, with_model
from calibayes.calibrators.estimator import ModelEstimator, model_of
from calibayes.calibrators.features.calibrator import estimator_of
from calibayes.calibrators.features.choice import calibrator_for
from calibayes.data.arrays import Declared
from calibayes.data.containers import ArrayLike
from calibayes.data.row_columns import SAMPLING_REQUESTS
from calibayes.data.training_rows import refuse_training_rows
from calibayes.errors import InputError, explaining
from calibayes.model.model import Model


class _ShiftedSet(NamedTuple):
    scores: ArrayLike
    labels: ArrayLike
    sample_weight: ArrayLike = None
    groups: ArrayLike = None
    times: ArrayLike = None
    features: ArrayLike = None


class ShiftAware(ModelEstimator, BaseEstimator):  # type: ignore[misc]
    """Lower a calibrator's confidence on a shifted batch, and estimate the batch's accuracy.

    Only `adapt` looks at a batch as a whole. `predict_proba`, `calibayes.evaluate` and the exports
    use the calibrator for clean rows, so they give a row the same answer in any batch.

    With `scores="confidence"`, it moves the log-odds that each answer of the batch is right.

    Parameters
    ----------
    calibrator : calibrator, PredictionSets or AutoAccept, optional
        The default is `AnchoredBNN()`, or `FeatureAware()` if `fit` gets features. A fitted
        estimator is used as it is. Otherwise a copy is fitted on the clean rows. Thresholds hold
        only for a batch that `adapt` leaves unchanged.
    scores, classes, random_state : optional
        If given, these replace the settings of the same names in that copy.

    Attributes
    ----------
    calibrator_ : calibrator
        The fitted calibrator for clean rows.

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

    __metadata_request__fit: ClassVar = SAMPLING_REQUESTS | {"features": True}

    def __init__(
        self,
        calibrator: ModelEstimator | None = None,
        *,
        scores: Declared | None = None,
        classes: ArrayLike = None,
        random_state: int | None = None,
    ) -> None:
        self.calibrator = calibrator
        self.scores = scores
        self.classes = classes
        self.random_state = random_state

    @classmethod
    def holding(cls, model: Model, unfitted: ModelEstimator) -> Self:
        """Wrap a loaded model in a `ShiftAware`, which uses `unfitted` if it is fitted again."""
        aware = cls(unfitted)
        aware.calibrator_ = estimator_of(replace(model, adapter=None))
        aware._response = model.adapter
        return aware

    @property
    def model_(self) -> Model:
        """The fitted model. Its class is internal, and may change between releases."""
        check_is_fitted(self)
        return replace(self.calibrator_.model_, adapter=self._response)

    def fit(
        self,
        scores: ArrayLike,
        labels: ArrayLike,
        shifted: Iterable[Sequence[ArrayLike] | Mapping[str, ArrayLike]],
        sample_weight: ArrayLike = None,
        groups: ArrayLike = None,
        *,
        features: ArrayLike = None,
        times: ArrayLike = None,
        held_out: bool = False,
    ) -> Self:
        """Fit on clean rows and on shifted rows, none of which the classifier was trained on.

        Parameters
        ----------
        scores, labels
            The clean rows, in the form that a calibrator's `fit` takes.
        shifted : iterable of (scores, labels)
            One set of at least 50 rows for each kind and strength of shift. A set may continue with
            its own weights, groups and times, as in `(scores, labels, sample_weight)`. A set may
            also be a dict with this method's argument names as keys, which is how it gets
            features, as in `{"scores": scores, "labels": labels, "features": frame}`.
        sample_weight, groups, times : array of shape (n,), optional
            How the clean rows were sampled, as in a calibrator's `fit`.
        features : data frame or dict of columns of shape (n,), optional
            The clean rows' features, for a `FeatureAware` or for thresholds with `within`.
        held_out : bool, default=False
            Confirm that the classifier was not trained on these rows. Otherwise, scores that look
            like those of its training rows are refused.

        Returns
        -------
        self
        """
        given = calibrator_for(self.calibrator, features)
        with explaining("shifted: must be a list of (scores, labels)", TypeError, ValueError):
            parts = [
                _ShiftedSet(**x) if isinstance(x, Mapping) else _ShiftedSet(*x) for x in shifted
            ]
        try:
            model = model_of(given, "calibrator", self.scores)
        except NotFittedError:
            own = {k: v for k, v in self.get_params(deep=False).items() if v is not None}
            new = clone(given)
            names = (own.keys() & new.get_params().keys()) - {"calibrator"}
            new.set_params(**{key: own[key] for key in names})
            extra = {} if features is None else {"features": features}
            new.fit(scores, labels, sample_weight, groups, times=times, held_out=held_out, **extra)
            model = model_of(new, "calibrator", self.scores)

        flat = (like := model.input).flattened(scores, labels)
        clean = flat.sampled(like.rows, sample_weight, groups, times, features=features)
        refuse_training_rows(clean, held_out)
        sets = []
        for place, part in enumerate(parts, start=1):
            with explaining(f"Shifted set {place}", InputError):
                rows = like.flattened(part.scores, part.labels).sampled(
                    like.rows, *part[2:5], features=part.features
                )
                if missing := [x for x in model.input.feature_columns if x not in rows.features]:
                    raise InputError(
                        f"The model needs the feature {missing[0]!r}. Give the set as a dict with "
                        'the keys "scores", "labels" and "features".'
                    )
                sets.append(rows)
        self._response = with_response(model, clean, sets).adapter
        self.calibrator_ = estimator_of(replace(model, adapter=None))
        return self

    def adapt(self, scores: ArrayLike, *, features: ArrayLike = None) -> Calibrator:
        """Return a calibrator adapted to one unlabelled batch, which changes no row's prediction.

        Parameters
        ----------
        scores : array of shape (n, C)
            The scores of the whole batch.
        features : data frame or dict of columns of shape (n,), optional
            The batch's features, if the calibrator is a `FeatureAware`.

        Returns
        -------
        calibrator
            Its `adaptation_` has `applied`, the `reason`, and the batch's estimated `accuracy`,
            which has a `value` and the bounds `low` and `high` of a 95% interval. The interval runs
            from 0 to 1 if the batch has fewer than 50 rows, or if `is_familiar` is false. That
            means that the batch is unlike every set in the fit, or that it was selected by
            confidence or by predicted class.
        """
        model = self.model_
        assert model.adapter  # Every fit of `ShiftAware` sets the adapter.
        logits, _ = self._logits(scores, features)
        return with_model(self.calibrator_, *model.adapter.adapt(model, logits))
