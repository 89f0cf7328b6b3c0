"""What both estimators share: standardised inputs, the members' outputs, and saving."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted, validate_data

from calibayes.data.arrays import Floats, row_blocks
from calibayes.data.containers import ArrayLike, to_numpy
from calibayes.ensembles.options import Adversary, Epsilon, HeldOut
from calibayes.ensembles.outliers import compress, find_limits
from calibayes.errors import InputError, quote, suggest
from calibayes.execution.devices import Device
from calibayes.settings import (
    Count,
    Epochs,
    Members,
    Positive,
    Seed,
    Widths,
    schema_of,
    seed_of,
    settings_of,
    validate,
)
from calibayes.storage.model_file import Arrays, Format, json_names, reporting_damage

if TYPE_CHECKING:
    from calibayes.ensembles.objectives import Score

ENSEMBLE_FILE = Format("ensemble", version=2)

_NUMBERS_AT_ONCE = 2**14


class DeepEnsemble(BaseEstimator):  # type: ignore[misc]
    """A fit is a set of named arrays. It predicts in NumPy, so only `fit` needs torch."""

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
        """Write one safetensors file, which `calibayes.load` reads."""
        check_is_fitted(self)
        header = {
            "task": self._task,
            "settings": settings_of(self).model_dump(mode="json", exclude={"device"}),
            **{
                key: json_names(getattr(self, name))
                for key, name in (("classes", "classes_"), ("columns", "feature_names_in_"))
                if hasattr(self, name)
            },
        }
        ENSEMBLE_FILE.write(Path(path).expanduser(), header, self._state)

    def _adopt(self, state: Arrays) -> None:
        self._state = state
        self.n_features_in_, self.epochs_ = len(state["centre"]), state["epochs"]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def _score(self, choices: Mapping[str, "Score"]) -> "Score":
        if (loss := settings_of(self).loss) not in choices:
            where = f"{type(self).__name__}.loss"
            raise InputError(f"{where}: there is no {quote(loss)}. {suggest(loss, choices)}")
        return choices[loss]

    def _start_fit(self, X: ArrayLike, y: ArrayLike, **checks: bool) -> tuple[Floats, NDArray[Any]]:
        self.__dict__.pop("_state", None)  # a fit that fails leaves no mix of old and new
        X, y = validate_data(self, _plain(X), _plain(y), dtype=np.float64, **checks)
        return X, y

    def _train(self, X: Floats, targets: NDArray[Any], outputs: int, score: "Score") -> Arrays:
        from calibayes.ensembles.training import Problem, train

        settings, limits = settings_of(self), find_limits(X)
        X = compress(X, limits)
        scaler = StandardScaler().fit(X)
        # A column that never varied taught nothing, so its untrained weights must see nothing.
        factor = (np.ptp(X, axis=0) > 0) / scaler.scale_
        problem = Problem((X - scaler.mean_) * factor, targets, outputs, score)
        parts, epochs = train(problem, settings, seed_of(settings))
        keys = [f"{part}.{i}" for i in range(len(parts) // 2) for part in ("weight", "bias")]
        layers = dict(zip(keys, parts, strict=True))
        layers |= {} if limits is None else {"limits": limits}
        return {"centre": scaler.mean_, "factor": factor, "epochs": epochs, **layers}

    def _outputs(self, X: ArrayLike) -> Floats:
        """(M, n, outputs)."""
        check_is_fitted(self)
        X = validate_data(self, _plain(X), dtype=np.float64, reset=False)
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
    header, arrays = ENSEMBLE_FILE.read(path)
    with reporting_damage(path):
        kind: Any = {each._task: each for each in kinds}[header["task"]]
        ensemble: DeepEnsemble = kind(
            **dict(validate(schema_of(kind), header["settings"], "settings"))
        )
        ensemble._adopt(arrays)
        if "classes" in header:
            ensemble.classes_ = np.array(header["classes"])
            if ensemble.classes_.ndim != 1:
                raise InputError("Its classes are no list of names.")
        if "columns" in header:
            ensemble.feature_names_in_ = np.array(header["columns"], dtype=object)
        _check_layers(arrays)
    return ensemble


def _check_layers(arrays: Arrays) -> None:
    """Shapes that merely broadcast could make a prediction far larger than the file."""
    (members,), (width,) = arrays["epochs"].shape, arrays["centre"].shape
    if arrays["factor"].shape != (width,):
        raise InputError("The columns' scales do not fit their centres.")
    if "limits" in arrays and arrays["limits"].shape != (2, width):
        raise InputError("The columns' limits do not fit their centres.")
    for layer in range(max(1, sum(name.startswith("weight.") for name in arrays))):
        weight, bias = arrays[f"weight.{layer}"], arrays[f"bias.{layer}"]
        inputs, width = width, weight.shape[-1]
        shapes = (members, inputs, width), (members, 1, width)
        if (weight.shape, bias.shape) != shapes or not weight.size:
            raise InputError(f"Layer {layer} does not fit the others.")


def _plain(values: ArrayLike) -> ArrayLike:
    return to_numpy(values) if hasattr(values, "detach") else values
