"""The interface of every calibrator, and what a method has to provide for it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin

from calibayes.calibrators import adapting, fitting, inputs, predicting, saving
from calibayes.calibrators.offsets import check_offsets
from calibayes.calibrators.priors import PRIOR_WEIGHTS, reweight
from calibayes.calibrators.repairs import check_repairs
from calibayes.calibrators.scikit_learn import in_callers_order, set_feature_names, takes_x_and_y
from calibayes.calibrators.zeros import check_share
from calibayes.data.arrays import Floats, ScoreKind
from calibayes.data.containers import ArrayLike
from calibayes.data.rows import Rows
from calibayes.errors import DivergedError, InputError
from calibayes.metrics.scores import nll
from calibayes.settings import settings_of
from calibayes.storage.atomic import write_bytes
from calibayes.storage.model_file import Arrays

if TYPE_CHECKING:
    import torch


class Cost(NamedTuple):
    """Roughly what a fit takes on one core."""

    megabytes: float  # for each member of a group that is fitted together
    seconds: float  # likewise
    shared_seconds: float  # once for the group


class Traits(NamedTuple):
    """A method's name, and what it can do."""

    method: str
    is_traceable: bool = False  # `_trace` keeps to the array API, so it can be exported
    counts_weights: bool = True  # weights are scaled to their effective number of rows
    fits_with_torch: bool = False
    selects_samples: bool = False  # it averages K draws in torch, and has `select_samples`
    #: The cost of a fit, from the settings and the numbers of rows and classes.
    fit_cost: Callable[[Any, int, int], Cost] = lambda _, n, c: Cost(1, 0, 0.1 + 5e-7 * n * c)
    #: The seconds of one draw's prediction, from the same.
    draw_seconds: Callable[[Mapping[str, Any], int, int], float] = lambda *_: 0
    #: Settings for a quick trial on so many rows, where the defaults would take minutes.
    trial_settings: Callable[[int], dict[str, Any]] = lambda _: {}


def traits_of(calibrator: "Calibrator | type[Calibrator]") -> Traits:
    return calibrator._traits


class Calibrator(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A map from a classifier's scores to calibrated probabilities.

    A method's constructor only stores its arguments. Their annotations are the one statement of
    what is valid, for `fit`, params.yaml and saved files alike. A fit is a set of named arrays:
    `_fit_together` returns them, `save` writes them, and `_predict` reads them from `_state`.
    """

    _traits: ClassVar[Traits]
    _state: Arrays
    _columns: list[str] | None

    classes_: NDArray[Any]
    adaptation_: Any  # what `adapt_priors` or `ShiftAware.adapt` found

    def __init__(self, *, scores: ScoreKind = "logits", classes: ArrayLike = None) -> None:
        self.scores = scores
        self.classes = classes

    @takes_x_and_y
    def fit(self, scores: ArrayLike, labels: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Learn from rows that the classifier was not trained on.

        Here and in `predict_proba`, `predict` and `score`, `X=` and `y=` do as well as the names.

        Parameters
        ----------
        scores : array of shape (n, C)
            With two classes, one column will do: the second class's probability or log-odds.
        labels : array of shape (n,)
        sample_weight : array of shape (n,), optional
            Whole numbers count rows. Other weights are relative: their scale is ignored.
        """
        return fitting.fit_rows(self, *inputs.rows_to_fit(self, scores, labels, sample_weight))

    @takes_x_and_y
    def predict_proba(self, scores: ArrayLike) -> Floats:
        """Calibrated (n, C) probabilities, in the order of `classes_`.

        Only a class whose logit is -inf gets exactly 0, and not if one was a label in the fit.
        """
        return in_callers_order(self._probabilities(scores), self.classes_)

    @takes_x_and_y
    def predict(self, scores: ArrayLike) -> NDArray[Any]:
        """The most probable class of each row, shape (n,)."""
        best = self._probabilities(scores).argmax(axis=1)
        return np.asarray(self.classes_[best])

    @takes_x_and_y
    def score(self, scores: ArrayLike, labels: ArrayLike, sample_weight: ArrayLike = None) -> float:
        """Return minus the NLL, which `GridSearchCV` maximises. Accuracy ignores calibration."""
        rows = predicting.calibrate(self, inputs.labelled_rows(self, scores, labels))
        return -nll(rows.scores, rows.labels, sample_weight=sample_weight)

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
            significantly. Nothing is corrected either, with a warning, if the scores changed in
            some other way, or if the classes are too few to tell: five or fewer always are.
        priors
            Or the mix itself, which is not checked: shares or counts, as a dict by class or in the
            order of `classes_`.
        reference : (scores, labels), optional
            Rows of the old mix, for a calibrator from a file of format version 1.

        Returns
        -------
        calibrator
            Its `adaptation_` has `applied`, the `reason` and the `priors` that it assumes.

        Examples
        --------
        >>> import calibayes as cb
        >>> calibrator = cb.TemperatureScaling().fit([-2.0, 1.0, -1.0, 2.0], [0, 0, 1, 1])
        >>> calibrator.adapt_priors(priors=[9, 1]).predict_proba([[0.0, 0.0]]).round(2)
        array([[0.9, 0.1]])
        """
        inputs.check_fitted(self)
        if (scores is None) == (priors is None):
            raise InputError("adapt_priors takes either unlabelled scores, or priors.")
        base = self
        if reference is not None:
            base = fitting.with_source(self, inputs.labelled_rows(self, *reference))
        logits = None if scores is None else inputs.masked_logits(self, scores)
        return adapting.adapt(base, logits, priors)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, which `calibayes.load` reads."""
        saving.CALIBRATOR_FILE.write(Path(path).expanduser(), *saving.to_stored(self))

    def to_onnx(self, path: str | PathLike[str]) -> None:
        """Write an ONNX graph from float32 `scores` to `probs`, as `calibayes export` does.

        It needs the extra `onnx`. ONNX Runtime first runs the graph on trial rows: if that differs
        from `predict_proba` by more than 1e-5, `DivergedError` is raised and nothing is written.
        """
        from calibayes.calibrators.export import to_onnx  # it imports every method

        write_bytes(Path(path).expanduser(), to_onnx(self)[0])

    def to_torch(self) -> "torch.nn.Module":
        """A module from scores, of the kind that was fitted, to probabilities.

        It takes any leading axes, and answers in the scores' dtype. It can follow a model in
        `nn.Sequential`, through `.to(device)` and into `torch.export`. It is a copy, and unlike
        `predict_proba` it does not check the scores' values.

        Examples
        --------
        >>> import calibayes as cb
        >>> import torch
        >>> calibrator = cb.TemperatureScaling().fit([-2.0, 1.0, -1.0, 2.0], [0, 0, 1, 1])
        >>> calibrator.to_torch()(torch.zeros(1, 2))
        tensor([[0.5000, 0.5000]])
        """
        from calibayes.calibrators.export import to_torch

        return to_torch(self)

    def _probabilities(self, scores: ArrayLike) -> Floats:
        return predicting.predict_logits(self, inputs.masked_logits(self, scores))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    # What a method provides. Only the first two have no default.

    @classmethod
    @abstractmethod
    def _fit_together(cls, settings: Sequence[Any], data: Rows) -> Sequence[Arrays | DivergedError]:
        """Fit one model for each of the validated settings."""

    @abstractmethod
    def _predict(self, logits: Floats) -> Floats:
        """Map finite (n, C) logits to (n, C) probabilities."""

    def _adopt(self, state: Arrays, layout: inputs.InputLayout) -> None:
        """Take the arrays of a fit or a file. A method checks them, and sets its attributes."""
        check_offsets(state, len(layout.classes))
        check_share(state)
        check_repairs(state, len(layout.classes))
        self._state = state
        self.classes_, self.n_features_in_, self._columns, names = layout
        set_feature_names(self, names)
        self.failure_: str | None = None
        self.__dict__.pop("adaptation_", None)

    def _group(self) -> Hashable:
        """A key that is equal among calibrators that `_fit_together` may get in one call."""
        return tuple(settings_of(self).model_dump(exclude={"classes"}).items())

    def _trace(self, logits: Floats) -> Floats:
        """`_predict`, without a loop over rows or a branch on values."""
        return self._predict(logits)

    def _predict_roughly(self, logits: Floats) -> Floats:
        """`_predict`, where only its mean over many rows matters."""
        return self._predict(logits)

    def _constrain(self, changed: Floats, probs: Floats) -> Floats:
        """A change to the method's own `probs`, held to whatever it promises of them."""
        return changed

    def _correct_priors(self, probs: Floats) -> Floats:
        """Apply any correction that `adapt_priors` made. It keeps to the array API."""
        weights = self._state.get(PRIOR_WEIGHTS)
        return probs if weights is None else reweight(probs, weights)
