"""The methods that every public estimator gets from its fitted `Model`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

import calibayes.adapt.fitting
import calibayes.model.features  # noqa: F401 (It also needs the classes of feature tables.)
from calibayes.calibrators.scikit_learn import in_callers_order, takes_x_and_y
from calibayes.data.arrays import Floats
from calibayes.data.containers import ArrayLike
from calibayes.data.layout import Layout
from calibayes.errors import InputError, suggest, warn
from calibayes.extras import require_torch
from calibayes.migrations.calibrators import upgrade_attributes
from calibayes.model.model import MODEL_FILE, Model
from calibayes.model.policies import WITHDRAWN
from calibayes.model.sql import Dialect
from calibayes.storage.atomic import write_bytes
from calibayes.storage.model_file import check_version
from calibayes.storage.tree import Stored, from_tree, to_tree

if TYPE_CHECKING:
    import torch

TorchOutput: TypeAlias = Literal["auto", "probabilities", "logits"]


class ModelEstimator(ABC):
    """An estimator whose fit produces a `Model`."""

    _exports_decisions = True

    @property
    @abstractmethod
    def model_(self) -> Model:
        """The fitted model. Its class is internal, and may change between releases."""

    @property
    def classes_(self) -> NDArray[Any]:
        """The names of the classes, in the order of the columns of `predict_proba`."""
        return self.model_.classes

    @property
    def n_features_in_(self) -> int:
        """The number of score columns that the estimator was fitted on."""
        return self.model_.input.width

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        """The names of the fitted score columns. The attribute is absent if they had no names."""
        if not (names := self.model_.input.feature_names):
            raise AttributeError("The fitted scores had no column names.")
        return np.array(names, dtype=object)

    @takes_x_and_y
    def predict_proba(self, scores: ArrayLike, *, features: ArrayLike = None) -> Floats:
        """Return calibrated probabilities. A row gets the same answer alone and in any batch.

        Parameters
        ----------
        scores : array of shape (n, C) or (n, ..., C), or a list of n arrays
            Scores of the same kind as in the fit. Columns with names are matched by name.
        features : data frame or dict of columns of shape (n,), optional
            The rows' features, for a model that was fitted with some. Other columns are ignored.

        Returns
        -------
        probs : array of shape (n, C) or (n, ..., C), or a list of n arrays
            The columns are in the order of `classes_`. A probability is exactly 0 only for a
            missing option, or for a logit of -inf if no fitted row had its label on such a class.
            Sequences of different lengths give a list. A position whose scores are all NaN is
            padding, and gets NaN.
        """
        self.model_.require_classes("predict_proba")
        logits, layout = self._logits(scores, features)
        probs = (model := self.model_).predict(logits)
        probs = in_callers_order(probs, model.classes) if model.task.is_exclusive else probs
        return layout.restored(probs)

    def columns(self, scores: ArrayLike, *, features: ArrayLike = None) -> dict[str, NDArray[Any]]:
        """Return the decision columns that `calibayes apply` writes, as (n,) arrays by name.

        The result is empty if the model has no prediction sets, auto-accept threshold or costs.
        """
        model = self._deciding_model()
        inputs, layout = self._decision_inputs(scores, features)
        return {name: layout.restored(x) for name, x in model.decision_columns(*inputs).items()}

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, which `calibayes.load` and every command can read."""
        self.model_.save(Path(path).expanduser())

    def to_onnx(self, path: str | PathLike[str]) -> None:
        """Write an ONNX graph from float32 `scores` to `probs` and any decisions.

        Each feature that the model needs is a further input, of float64 numbers or of strings.
        This needs the extra `onnx`. ONNX Runtime first runs the graph on trial rows. If its result
        differs from `predict_proba` by more than 1e-5, `DivergedError` is raised and no file is
        written.
        """
        from calibayes.model.onnx import to_onnx

        write_bytes(Path(path).expanduser(), to_onnx(self._exported_model()).content)

    def to_sql(
        self,
        path: str | PathLike[str] | None = None,
        *,
        dialect: Dialect,
        table: str = "scores",
        columns: str | Sequence[str] = (),
        keep: str | Sequence[str] = (),
        scores: Literal["logits", "probabilities", "percentages"] | None = None,
    ) -> str:
        """Return one SELECT of a table's columns, followed by those that `calibayes apply` adds.

        The model must have two classes or be multi-label. SQLite first runs the query on trial
        rows, and `DivergedError` is raised if the result differs from the model's.

        Parameters
        ----------
        path : path, optional
            A file to write the query to.
        dialect : {"sqlite", "duckdb", "postgres", "bigquery", "snowflake", "spark"}
            The engine that will run the query.
        table : str
            The table or view with the scores and features. The name may include a schema.
        columns : str or list of str, optional
            The score columns, which are matched to the classes as in `predict_proba`. By default
            they have the names that they had in the fit. Scores that had no names are read from
            `score`, from `confidence`, or from one column `score_<class>` for each class.
        keep : str or list of str, optional
            The table's columns to return. By default, all are returned.
        scores : {"logits", "probabilities", "percentages"}, optional
            The kind of scores in the table, which by default is that of the fit. A model of
            probabilities can also take percentages.

        Examples
        --------
        >>> import calibayes as cb
        >>> calibrator = cb.TemperatureScaling().fit([-2.0, 1.0, -1.0, 2.0], [0, 0, 1, 1])
        >>> query = calibrator.to_sql(dialect="duckdb", table="visits", columns="log_odds")
        >>> '"log_odds"' in query and '"prob_1"' in query
        True
        """
        from calibayes.model.sql.export import to_sql

        columns, keep = ([x] if isinstance(x, str) else list(x) for x in (columns, keep))
        query = to_sql(self._exported_model(), dialect, table, columns, keep, scores).text
        if path is not None:
            write_bytes(Path(path).expanduser(), query.encode())
        return query

    def to_torch(self, *, output: TorchOutput = "auto") -> "torch.nn.Module":
        """Return a torch module that calibrates scores of the kind that was fitted.

        The module takes a tensor with any leading axes, or a transformers model's output, and
        returns a tensor in the dtype of the scores. It works in `nn.Sequential`, with `.to(device)`
        and with `torch.export`. It is a copy of the model, and unlike `predict_proba` it does not
        validate the values of the scores.

        Parameters
        ----------
        output : {"auto", "probabilities", "logits"}
            "logits" is for a model whose caller applies the softmax. The softmax of the result is
            then the calibrated probabilities, as is its sigmoid for a single column or multi-label
            scores. "auto" gives logits while the module runs as a layer of a transformers model,
            whose pipelines and losses expect them, and probabilities everywhere else.

        Examples
        --------
        >>> import calibayes as cb
        >>> import torch
        >>> calibrator = cb.TemperatureScaling().fit([-2.0, 1.0, -1.0, 2.0], [0, 0, 1, 1])
        >>> calibrator.to_torch()(torch.zeros(1, 2))
        tensor([[0.5000, 0.5000]])
        """
        if output not in get_args(TorchOutput):
            raise InputError(f"output: {suggest(output, get_args(TorchOutput))}")
        self.model_.require_classes("to_torch")
        if needed := self.model_.input.feature_columns:
            raise InputError(
                f"A torch module takes only scores, and this model also needs the feature "
                f"{needed[0]!r}. Use to_onnx or to_sql, which take features."
            )
        require_torch("to_torch")
        from calibayes.storage.torch_module import Traced

        model, kind, columns = self.model_, self.model_.input.kind, len(self.classes_)
        widen = (
            partial(model.task.widened, kind=kind)
            if model.task.is_exclusive and columns == 2
            else None
        )

        def calibrate(scores: Any) -> Any:
            logits = model.task.logits(scores, kind)
            # A fit whose features showed no effect has a front that needs no feature.
            return model.predict(model.input.front(logits, []) if model.input.front else logits)

        names = list(map(str, model.classes.tolist()))
        return Traced(
            calibrate,
            widen,
            output=output,
            classes=names,
            declared=model.input.declared,
            is_exclusive=model.task.is_exclusive,
        )

    def _logits(self, scores: ArrayLike, features: ArrayLike = None) -> tuple[Floats, Layout]:
        """Validate new scores, and return their (n, C) logits and the layout of those rows."""
        scores, layout = (like := self.model_.input).flattened_scores(scores)
        with layout.locating():
            return like.logits(scores, layout.columns(self._used(features), "features")), layout

    def _decision_inputs(
        self, scores: ArrayLike, features: ArrayLike
    ) -> tuple[tuple[Any, ...], Layout]:
        """Validate new scores, and return the arguments of `Model.decide` and the rows' layout."""
        scores, layout = (model := self.model_).input.flattened_scores(scores)
        features = layout.columns(self._used(features), "features")
        with layout.locating():
            return model.decision_inputs(scores, features), layout

    def _used(self, features: ArrayLike) -> ArrayLike:
        """Return a user's features, and warn if the model has no use for any.

        This is not an error, because a pipeline may select a model with or without features.
        """
        if features is not None and not self.model_.takes_features:
            warn(
                "The model was fitted without features, so it ignores `features`. To calibrate by "
                "features, fit a FeatureAware."
            )
        return features

    def _exported_model(self) -> Model:
        return self._deciding_model() if self._exports_decisions else self.model_.with_policies([])

    def _deciding_model(self) -> Model:
        """Return the fitted model, and warn if its decision thresholds are no longer valid."""
        if (model := self.model_).is_withdrawn:
            warn(WITHDRAWN)
        return model

    def __getstate__(self) -> dict[str, Any]:
        # Fitted parts are pickled in the versioned form of a saved file, which names no module.
        trees = {name: to_tree(x) for name, x in vars(self).items() if isinstance(x, Stored)}
        others = {name: each for name, each in vars(self).items() if name not in trees}
        return others | {"_stored": (MODEL_FILE.version, trees)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes = upgrade_attributes(state, type(self).__name__)
        version, trees = attributes.pop("_stored")
        check_version("The pickle", version, MODEL_FILE.version)
        vars(self).update(attributes | {name: from_tree(each) for name, each in trees.items()})


def model_of(
    estimator: object, argument: str, kind: str | None = None, classes: ArrayLike = None
) -> Model:
    """Return the fitted model of a user's estimator, which was passed as the named argument.

    If the user also stated the `kind` of scores or the `classes`, they must be the model's.
    """
    if not isinstance(estimator, ModelEstimator):
        given = type(estimator).__name__
        raise InputError(f"{argument} must be a fitted calibrator, not a {given}.")
    if kind not in (None, (model := estimator.model_).input.declared):
        fitted = model.input.declared
        raise InputError(f"scores: the {argument} was fitted on {fitted}, not on {kind}.")
    if classes is not None and not np.array_equal(classes, model.classes):
        raise InputError("classes: a fitted calibrator has its own classes, so leave this out.")
    return model
