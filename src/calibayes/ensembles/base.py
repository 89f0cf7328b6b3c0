"""The base class of both deep ensembles: feature scaling, the forward pass, saving and loading."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted, validate_data

from calibayes.data.arrays import Floats, row_blocks
from calibayes.data.containers import ArrayLike, to_numpy
from calibayes.data.row_columns import SAMPLING_REQUESTS
from calibayes.data.sampling import Sampling
from calibayes.ensembles.options import Adversary, Epsilon, HeldOut
from calibayes.ensembles.outliers import compress, find_limits
from calibayes.errors import InputError
from calibayes.execution.devices import Device
from calibayes.extras import require_torch
from calibayes.settings import (
    Count,
    Epochs,
    Members,
    Positive,
    Seed,
    Widths,
    schema_of,
    settings_of,
    validate,
)
from calibayes.storage.model_file import Arrays, Format, json_names, reporting_damage

ENSEMBLE_FILE = Format("ensemble", version=2)

_NUMBERS_AT_ONCE = 2**14


class DeepEnsemble(BaseEstimator):  # type: ignore[misc]
    """Base class of the deep ensembles, whose fitted state is a set of named arrays.

    Prediction runs in NumPy, so only `fit` needs torch.
    """

    __metadata_request__fit: ClassVar = SAMPLING_REQUESTS
    _task: ClassVar[str]
    _state: Arrays

    def __init__(
        self,
        members: Members = 5,
        *,
        hidden: Widths = (64, 64),
        loss: str = "nll",
        adversarial: Adversary = "none",
        epsilon: Epsilon = 0.01,
        epochs: Epochs | None = None,
        batch_size: Count = 100,
        learning_rate: Positive = 0.003,
        validation_share: HeldOut = 0.1,
        random_state: Seed | None = 0,
        device: Device = "cpu",
    ) -> None:
        self.members = members
        self.hidden = hidden
        self.loss = loss
        self.adversarial = adversarial
        self.epsilon = epsilon
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.validation_share = validation_share
        self.random_state = random_state
        self.device = device

    def save(self, path: str | PathLike[str]) -> None:
        """Save the fitted ensemble as one safetensors file, which `calibayes.load` reads.

        Parameters
        ----------
        path : str or path-like
            The file to write. An existing file is replaced.
        """
        check_is_fitted(self)
        settings = settings_of(self).model_dump(mode="json", exclude={"device"})
        header = {"task": self._task, "settings": settings}
        for key, name in (("classes", "classes_"), ("columns", "feature_names_in_")):
            if hasattr(self, name):
                header[key] = json_names(getattr(self, name))
        ENSEMBLE_FILE.write(Path(path).expanduser(), header, self._state)

    def _adopt(self, state: Arrays) -> None:
        self._state = state
        self.n_features_in_, self.epochs_ = len(state["centre"]), state["epochs"]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def _start_fit(self, X: ArrayLike, y: ArrayLike, **checks: bool) -> Any:
        """Discard any earlier fit, and return the validated features and targets."""
        require_torch("Fitting an ensemble")
        self.__dict__.pop("_state", None)  # so that a failed fit leaves the estimator unfitted
        return validate_data(self, *map(_without_tensors, (X, y)), dtype=np.float64, **checks)

    def _train(self, X: Floats, targets: NDArray[Any], sampling: Sampling, outputs: int) -> Arrays:
        """Standardise the features, train the members, and return the fitted arrays."""
        from calibayes.ensembles.training import train

        X = compress(X, limits := find_limits(X))
        scaler = StandardScaler().fit(X)
        # The weights of a constant feature are never trained, so that feature is multiplied by 0.
        factor = (np.ptp(X, axis=0) > 0) / scaler.scale_
        state = train((X - scaler.mean_) * factor, targets, sampling, outputs, settings_of(self))
        state |= {} if limits is None else {"limits": limits}
        return {"centre": scaler.mean_, "factor": factor, **state}

    def _outputs(self, X: ArrayLike) -> Floats:
        """Return the raw outputs of every member, with shape (members, rows, outputs)."""
        check_is_fitted(self)
        X = validate_data(self, _without_tensors(X), dtype=np.float64, reset=False)
        blocks = row_blocks(X, max(_NUMBERS_AT_ONCE, 256 * X.shape[1]))
        return np.concatenate([self._forward(X[rows]) for rows in blocks], axis=1)

    def _forward(self, X: Floats) -> Floats:
        state = self._state
        values = (compress(X, state.get("limits")) - state["centre"]) * state["factor"]
        for layer in range(sum(name.startswith("weight.") for name in state)):
            values = np.maximum(values, 0) if layer else values
            values = values @ state[f"weight.{layer}"] + state[f"bias.{layer}"]
        return np.asarray(values)


def load_ensemble_file(path: Path, kinds: Sequence[type[DeepEnsemble]]) -> DeepEnsemble:
    """Load a saved ensemble as whichever of the estimator classes `kinds` wrote the file."""
    header, arrays = ENSEMBLE_FILE.read(path)
    with reporting_damage(path):
        kind: Any = {each._task: each for each in kinds}[header["task"]]
        settings = validate(schema_of(kind), header["settings"], "settings")
        ensemble: DeepEnsemble = kind(**dict(settings))
        ensemble._adopt(arrays)
        if "classes" in header:
            ensemble.classes_ = np.array(header["classes"])
            if ensemble.classes_.ndim != 1:
                raise InputError("The stored classes are not a list of names.")
        if "columns" in header:
            ensemble.feature_names_in_ = np.array(header["columns"], dtype=object)
        _check_layers(arrays)
    return ensemble


def _check_layers(arrays: Arrays) -> None:
    """Raise InputError unless the shapes of an ensemble's stored arrays match exactly.

    Shapes that only broadcast could make a prediction use far more memory than the file's size.
    """
    (members,), (width,) = arrays["epochs"].shape, arrays["centre"].shape
    if arrays["factor"].shape != (width,):
        raise InputError("The number of feature scales differs from the number of features.")
    if "limits" in arrays and arrays["limits"].shape != (2, width):
        raise InputError("The number of outlier limits differs from the number of features.")
    for layer in range(max(1, sum(name.startswith("weight.") for name in arrays))):
        weight, bias = arrays[f"weight.{layer}"], arrays[f"bias.{layer}"]
        inputs, width = width, weight.shape[-1]
        shapes = (members, inputs, width), (members, 1, width)
        if (weight.shape, bias.shape) != shapes or not weight.size:
            raise InputError(f"The shape of layer {layer} does not match the other layers.")


def _without_tensors(values: ArrayLike) -> ArrayLike:
    return to_numpy(values) if hasattr(values, "detach") else values
