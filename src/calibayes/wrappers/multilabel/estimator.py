"""`calibayes.MultiLabel`."""

import json
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from calibayes.calibrators.scikit_learn import set_feature_names, takes_x_and_y
from calibayes.data.arrays import Floats, ScoreKind, row_blocks, softmax
from calibayes.data.column_matching import other_names
from calibayes.data.containers import ArrayLike, as_table, feature_names
from calibayes.data.multilabel import checked_label_rows, label_scores_as_fitted
from calibayes.data.rows import Rows, checked_weights, count_weights
from calibayes.data.score_kinds import refuse_probabilities, share_in_unit_range
from calibayes.data.tasks import MULTI_LABEL
from calibayes.extras import require_torch
from calibayes.metrics.labels import label_losses
from calibayes.settings import Seed, schema_of, settings_of, validate
from calibayes.storage.atomic import write_bytes
from calibayes.storage.hashing import content_hash
from calibayes.storage.model_file import Format, json_names, reporting_damage
from calibayes.wrappers.multilabel.curves import Curves
from calibayes.wrappers.multilabel.training import fit_curves

if TYPE_CHECKING:
    import torch

MULTI_LABEL_FILE = Format("multi-label calibrator", version=2)


class MultiLabel(BaseEstimator):  # type: ignore[misc]
    """Calibrate rows that may each have any number of several labels.

    Each label gets a rising curve of its own score. The curves are drawn towards a shared one, as
    far as the labels turn out to be alike. So a label with a handful of events, or none, is
    calibrated by the others.

    Parameters
    ----------
    scores : "logits" or "probabilities"
        What the input is: each label's log-odds, or its probability.
    classes : sequence, optional
        The names of the columns, in order. By default a data frame's.
    random_state : int or None
        It has no effect, since the fit draws nothing.

    Attributes
    ----------
    classes_ : array of shape (L,)
    scales_ : dict
        The learnt deviations of the labels' own "bias" and "slope" from the shared curve.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 4.0]] * 50 + [[-4.0, -4.0]] * 50  # 98% sure
    >>> first = [1] * 40 + [0] * 10 + [0] * 40 + [1] * 10  # and 80% right
    >>> labels = [[each, None] for each in first]  # the second was never labelled
    >>> cb.MultiLabel().fit(logits, labels).predict_proba([[4.0, 4.0]]).round(1)
    array([[0.8, 0.8]])
    """

    # Pickles and files of format version 1 lack these two.
    _columns: list[str] | None = None  # the fitted frame's names, unless they are the classes
    _unit_share = 0.0

    def __init__(
        self,
        *,
        scores: ScoreKind = "logits",
        classes: ArrayLike = None,
        random_state: Seed | None = 0,
    ) -> None:
        self.scores = scores
        self.classes = classes
        self.random_state = random_state

    @takes_x_and_y
    def fit(self, scores: ArrayLike, labels: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Learn from rows that the classifier was not trained on.

        Parameters
        ----------
        scores : array of shape (n, L)
            Or a list of L arrays of shape (n, 2), as `MultiOutputClassifier` gives.
        labels : array of shape (n, L)
            1 or 0. A label that is not known is NaN, None, masked, or -1 beside zeros.
        sample_weight : array of shape (n,), optional
            Whole numbers count rows. Other weights are relative.
        """
        kind, names, scores = settings_of(self).scores, self.classes, as_table(scores)
        data = Rows.checked(
            scores, labels, task=MULTI_LABEL, kind=kind, classes=names, weights=sample_weight
        )
        self._fit_rows(data)
        self._columns = other_names(scores, data.classes.tolist())
        set_feature_names(self, feature_names(scores))
        return self

    @takes_x_and_y
    def predict_proba(self, scores: ArrayLike) -> Floats:
        """Each label's calibrated probability, shape (n, L), in the order of `classes_`."""
        matrix = self._checked_scores(scores)
        probs = np.empty(matrix.shape)
        for rows in row_blocks(matrix, 2**16):
            probs[rows] = self._curves.probabilities(matrix[rows], self.scores)
        return probs

    @takes_x_and_y
    def predict(self, scores: ArrayLike) -> NDArray[np.bool_]:
        """(n, L) flags of the labels that are more likely than not."""
        return self.predict_proba(scores) > 0.5

    @takes_x_and_y
    def score(self, scores: ArrayLike, labels: ArrayLike, sample_weight: ArrayLike = None) -> float:
        """Minus the mean NLL of the labels that are known."""
        data = labelled_rows(self, scores, labels, sample_weight)
        losses, counts = label_losses(data.with_probabilities(self.predict_proba(data.scores)))
        return -float(data.weights @ losses / (data.weights @ counts))

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, which `calibayes.load` reads."""
        check_is_fitted(self)
        header = {
            "settings": settings_of(self).model_dump(mode="json", exclude={"classes"}),
            "classes": json_names(self.classes_),
            "classes_given": self.classes is not None,
            "scales": self.scales_,
            "rows": self._rows_hash,
            "columns": self._columns,
            "unit_share": self._unit_share,
        }
        MULTI_LABEL_FILE.write(Path(path).expanduser(), header, self._curves.arrays())

    def to_onnx(self, path: str | PathLike[str]) -> None:
        """Write an ONNX graph from float32 `scores` to `probs`, as `calibayes export` does."""
        write_bytes(Path(path).expanduser(), to_onnx(self)[0])

    def to_torch(self) -> "torch.nn.Module":
        """A module from (..., L) scores to probabilities, as a calibrator's `to_torch` gives."""
        check_is_fitted(self)
        require_torch("to_torch")
        from calibayes.storage.torch_module import Traced

        return Traced(
            partial(self._curves.probabilities, kind=self.scores), len(self.classes_), None
        )

    def _checked_scores(self, scores: ArrayLike) -> Floats:
        check_is_fitted(self)
        matrix = label_scores_as_fitted(scores, self.scores, self.classes_, self._columns)
        if self.scores == "logits":
            refuse_probabilities(matrix, self._unit_share, are_exclusive=False)
        return matrix

    def _fit_rows(self, data: Rows) -> Self:
        self._curves, scales = fit_curves(replace(data, weights=count_weights(data.weights)))
        self.classes_, self.n_features_in_ = data.classes, len(data.classes)
        self.scales_ = dict(zip(("bias", "slope"), scales.tolist(), strict=True))
        self._rows_hash, self._unit_share = _hash_rows(data), share_in_unit_range(data.scores)
        return self


def fit_labels(data: Rows) -> MultiLabel:
    """On rows that have been checked."""
    return MultiLabel(scores=data.kind, classes=data.classes.tolist())._fit_rows(data)


def labelled_rows(
    model: MultiLabel, scores: ArrayLike, labels: ArrayLike, weights: ArrayLike = None
) -> Rows:
    scores, kind, names = model._checked_scores(scores), model.scores, model.classes_
    scores, labels, names = checked_label_rows(scores, labels, kind, names, is_sure=True)
    return Rows(scores, kind, labels, names, checked_weights(weights, len(scores)), MULTI_LABEL)


def was_fitted_on(model: MultiLabel, data: Rows) -> bool:
    """On just these rows, in any order."""
    return model._rows_hash == _hash_rows(data)


def to_onnx(model: MultiLabel) -> tuple[bytes, float]:
    """The file's content, and its largest difference from `predict_proba` on trial rows."""
    check_is_fitted(model)
    from calibayes.storage import onnx

    logits = np.linspace(-40, 40, 200)[:, None] + np.linspace(0, 1, len(model.classes_))
    if (scaling := model._curves.scaling) is not None:
        logits = scaling[0] + scaling[1] * logits
    probs = softmax(np.stack([0 * logits, logits], axis=1))[:, 1]
    rows = (logits if model.scores == "logits" else probs).astype(np.float32)
    names = json.dumps(model.classes_.tolist())
    return onnx.checked(
        lambda scores: {onnx.OUTPUT: model._curves.probabilities(scores, model.scores)},
        rows,
        {onnx.OUTPUT: model.predict_proba(rows)},
        {"method": "multi-label", "scores": model.scores, "classes": names},
    )


def load_multi_label(path: Path) -> MultiLabel:
    header, arrays = MULTI_LABEL_FILE.read(path)
    with reporting_damage(path):
        settings = dict(validate(schema_of(MultiLabel), header["settings"], "settings"))
        settings["classes"] = header["classes"] if header["classes_given"] else None
        model = MultiLabel(**settings)
        model.classes_, model.n_features_in_ = np.array(header["classes"]), len(header["classes"])
        model.scales_, model._rows_hash = header["scales"], header["rows"]
        model._columns, model._unit_share = (
            header.get("columns"),
            float(header.get("unit_share", 0)),
        )
        model._curves = Curves(**arrays)
        model._curves.check(len(model.classes_))
    return model


def _hash_rows(data: Rows) -> str:
    return content_hash(np.sort(data.scores[:, -1].clip(-1e30, 1e30).astype(np.float32)))
