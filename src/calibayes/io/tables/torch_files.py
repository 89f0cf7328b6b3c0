"""Loading the arrays of a torch file, without running any code that the file names.

`Trainer.predict` in transformers returns NumPy arrays, which torch's restricted loader refuses.
The classes here take the place of NumPy's. They only keep the bytes, the shape and the name of the
type, from which an array of plain numbers or text is then made.
"""

import pickle
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calibayes.data.containers import to_numpy
from calibayes.errors import InputError
from calibayes.extras import require_torch

_FAULTS = TypeError, ValueError, RuntimeError, LookupError, AttributeError


class _Pickled:
    """The arguments and the state of a pickled NumPy array or type."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Prediction(NamedTuple):
    """The result of `Trainer.predict`."""

    predictions: Any
    label_ids: Any
    metrics: Any


_NUMPY = ["ndarray", "dtype"]
_NUMPY += [f"{x}.multiarray.{y}" for x in ("core", "_core") for y in ("_reconstruct", "scalar")]
_SUBSTITUTES: list[Any] = [(_Pickled, f"numpy.{name}") for name in _NUMPY]
_SUBSTITUTES += [(_Prediction, "transformers.trainer_utils.PredictionOutput")]


def load_arrays(path: Path) -> dict[str, NDArray[Any] | None]:
    """Return each named value of a torch file as an array, or as None if it is not one array."""
    require_torch("Reading a torch file")
    import torch

    try:
        with torch.serialization.safe_globals(_SUBSTITUTES):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, EOFError, OSError, *_FAULTS):
        raise InputError(
            "The file is damaged, or holds objects other than arrays and lists. Pickled objects "
            "are never loaded. Write it with torch.save({'logits': ..., 'labels': ...}, path)."
        ) from None
    if isinstance(content, _Prediction):
        content = content._asdict()
    elif isinstance(content, tuple | list) and len(content) == 2:
        content = {"scores": content[0], "labels": content[1]}
    named = content if isinstance(content, Mapping) else {"scores": content}
    return {str(name): _as_array(value) for name, value in named.items()}


def _as_array(value: Any) -> NDArray[Any] | None:
    # A list of tensors holds batches or several outputs, and stacking it would invent an axis.
    first = value[0] if isinstance(value, list | tuple) and value else None
    if isinstance(value, Mapping) or isinstance(first, _Pickled) or getattr(first, "ndim", 0) > 1:
        return None
    with suppress(*_FAULTS):
        if not isinstance(value, _Pickled):
            return to_numpy(value)
        _, shape, kind, is_by_column, content = value.state
        dtype = np.dtype(str(kind.arguments[0])).newbyteorder(kind.state[1])
        if dtype.kind in "biufSU":
            return np.frombuffer(content, dtype).reshape(shape, order="F" if is_by_column else "C")
    return None
