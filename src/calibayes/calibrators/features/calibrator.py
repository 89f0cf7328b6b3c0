"""The estimator `calibayes.FeatureAware`, which calibrates within the segments of other columns."""

from dataclasses import replace
from typing import ClassVar, Self

from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from calibayes.calibrators.anchored.calibrator import AnchoredBNN
from calibayes.calibrators.base import Calibrator, calibrator_of, fit_rows, rows_to_fit, with_model
from calibayes.calibrators.features.training import fit_tables
from calibayes.calibrators.methods import identity_model
from calibayes.calibrators.scikit_learn import takes_x_and_y
from calibayes.data.arrays import Declared
from calibayes.data.containers import ArrayLike
from calibayes.data.dependence import as_independent
from calibayes.data.flattening import flattened
from calibayes.data.multilabel import is_label_matrix
from calibayes.data.row_columns import SAMPLING_REQUESTS
from calibayes.data.rows import Rows
from calibayes.errors import InputError
from calibayes.model.feature_effects import FeatureEffect, ranked_effects
from calibayes.model.features import FeatureTables
from calibayes.model.input import Input
from calibayes.model.model import Model
from calibayes.model.row_hashes import RowHashes


class FeatureAware(Calibrator):
    """Correct a calibrator in the segments where other columns show that it is wrong.

    The correction is Bayesian, needs no tuning, and shrinks to nothing where the rows show no
    difference. It can change the ranking of the rows. Using a protected attribute, such as sex or
    age, may be regulated.

    Parameters
    ----------
    calibrator : calibrator, optional
        The calibrator of the scores alone. The default is `AnchoredBNN()`, and multi-label rows
        need `MultiLabel()`. A fitted calibrator is used as it is. Otherwise a copy is fitted.
    scores, classes, random_state : optional
        If given, these replace the settings of the same names in that copy.

    Attributes
    ----------
    classes_ : array of shape (C,)
        The names of the classes.
    effects_ : list of FeatureEffect
        What the correction learned, with the most important effect first. Each one prints as a
        line such as "region = north: odds x1.3 [1.1, 1.5]", and has the attributes `segment`,
        `factor`, `low`, `high`, `is_slope`, `outcome` and `share`.

    Examples
    --------
    >>> import numpy as np
    >>> import calibayes as cb
    >>> random = np.random.default_rng(0)
    >>> risks, region = random.random(4000) / 2, random.choice(["north", "south"], 4000)
    >>> labels = random.random(4000) < np.where(region == "north", 1.5, 0.5) * risks
    >>> aware = cb.FeatureAware(scores="probabilities")
    >>> aware = aware.fit(risks, labels, features={"region": region})
    >>> aware.predict_proba([0.2, 0.2], features={"region": ["north", "south"]})[:, 1].round(1)
    array([0.3, 0.1])
    """

    __metadata_request__fit: ClassVar = SAMPLING_REQUESTS | {"features": True}
    __metadata_request__predict: ClassVar = {"features": True}
    __metadata_request__predict_proba: ClassVar = {"features": True}
    __metadata_request__score: ClassVar = {"features": True}

    def __init__(
        self,
        calibrator: Calibrator | None = None,
        *,
        scores: Declared | None = None,
        classes: ArrayLike = None,
        random_state: int | None = None,
    ) -> None:
        self.calibrator = calibrator
        self.scores = scores  # type: ignore[assignment]
        self.classes = classes
        self.random_state = random_state

    @property
    def model_(self) -> Model:
        """The fitted model. Its class is internal, and may change between releases."""
        check_is_fitted(self)
        return self._model

    @property
    def calibrator_(self) -> Calibrator:
        """The fitted calibrator of the scores alone."""
        return calibrator_of(_tables_of(self.model_).calibrator)

    @property
    def effects_(self) -> list[FeatureEffect]:
        """The segments whose odds the correction changes, with the most important first."""
        return ranked_effects(_tables_of(self.model_))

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
        """Fit the calibrator and its correction on rows that the classifier was not trained on.

        Parameters
        ----------
        scores, labels, sample_weight, groups, times, held_out
            The rows, in the form that a calibrator's `fit` takes.
        features : data frame or dict of columns of shape (n,)
            Numeric and categorical columns, which may have missing values.

        Returns
        -------
        self
        """
        if self.calibrator is None and is_label_matrix(
            flattened(scores, labels, self.classes).labels
        ):
            raise InputError("For multi-label rows, use FeatureAware(MultiLabel()).")
        given = sample_weight, groups, times, held_out
        return fit_rows(self, *rows_to_fit(self, scores, labels, *given, features=features))

    def _of_scores(self) -> Calibrator:
        given = AnchoredBNN() if self.calibrator is None else self.calibrator
        if not isinstance(given, Calibrator) or isinstance(given, FeatureAware):
            raise InputError(
                f"calibrator: must calibrate the scores alone, and cannot be {type(given).__name__}"
                ". Nest the other way, as in AutoAccept(calibrator=FeatureAware())."
            )
        new: Calibrator = clone(given)
        own = {name: getattr(self, name) for name in ("scores", "classes", "random_state")}
        own = {name: x for name, x in own.items() if x is not None and name in new.get_params()}
        if given.__sklearn_is_fitted__():
            if self.scores not in (None, given.scores):
                raise InputError(f"scores: the calibrator was fitted on {given.scores}.")
            own = {"classes": given.classes_.tolist()}
        return new.set_params(**own)  # type: ignore[no-any-return]

    def _fit_rows(self, rows: Rows, like: Input) -> None:
        if not rows.features:
            raise InputError("FeatureAware needs feature columns. Pass them with features=.")
        given = self.calibrator
        if given is None or not given.__sklearn_is_fitted__():
            given = fit_rows(self._of_scores(), rows, like)
        self._model, self.failure_ = with_features(given.model_, rows), None


def with_features(calibrator: Model, rows: Rows) -> Model:
    """Return a model that adjusts a fitted calibrator by the rows' features."""
    calibrator.require_classes("A correction by features")
    if calibrator.settings.get("preserve_predictions"):
        raise InputError(
            "A correction by features changes predictions, so it cannot be combined with "
            "preserve_predictions. Leave one of them out."
        )
    tables = fit_tables(replace(calibrator.with_policies([]), adapter=None), rows)
    described = replace(calibrator.input, front=tables)
    model = identity_model(described.prepared(rows))
    return replace(model, input=described, row_hashes=RowHashes.of(rows, as_independent(rows)))


def estimator_of(model: Model) -> Calibrator:
    """Return the public calibrator for a model, which is a `FeatureAware` if it has features."""
    if model.input.front is None:
        return calibrator_of(model)
    return with_model(FeatureAware(clone(calibrator_of(_tables_of(model).calibrator))), model)


def _tables_of(model: Model) -> FeatureTables:
    assert isinstance(model.input.front, FeatureTables)
    return model.input.front
