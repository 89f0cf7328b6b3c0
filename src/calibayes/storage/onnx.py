"""ONNX files, traced from code that keeps to the array API."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.errors import DivergedError
from calibayes.extras import NotInstalledError

try:
    import ndonnx
    import onnx
    import onnxruntime
except ImportError as error:
    raise NotInstalledError(
        f"ONNX needs {error.name}. Install calibayes with its extra `onnx`, or run: "
        "pip install ndonnx onnxruntime"
    ) from None

INPUT, OUTPUT = "scores", "probs"
TOLERANCE, _TIES = 1e-5, 0.02


def trace(
    function: Callable[[Any], Mapping[str, Any]],
    inputs: int,
    like: Mapping[str, NDArray[Any]],
    about: Mapping[str, str],
) -> bytes:
    """A graph from float32 (rows, inputs) to outputs `like` those. It works in float64."""
    scores = ndonnx.argument(shape=("rows", inputs), dtype=ndonnx.float32)
    outputs = {
        name: each.astype(ndonnx.float32) if like[name].dtype.kind == "f" else each
        for name, each in function(scores.astype(ndonnx.float64)).items()
    }
    model = ndonnx.build({INPUT: scores}, outputs)
    # Shape inference loses the sizes on the way, and servers read them from here.
    for output in model.graph.output:
        kind, shape = output.type.tensor_type.elem_type, ["rows", *like[output.name].shape[1:]]
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, kind, shape))
    model.producer_name = "calibayes"
    onnx.helper.set_model_props(model, dict(about))
    return bytes(model.SerializeToString())


def run(model: bytes, scores: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(names, {INPUT: scores}), strict=True))


def checked(
    function: Callable[[Any], Mapping[str, Any]],
    rows: NDArray[np.float32],
    expected: Mapping[str, NDArray[Any]],
    about: Mapping[str, str],
) -> tuple[bytes, float]:
    """The graph, once it gives what is `expected` of these rows, and its largest difference."""
    found = run(model := trace(function, rows.shape[1], expected, about), rows)
    difference = float(np.abs(found[OUTPUT] - expected[OUTPUT]).max())
    if not difference <= TOLERANCE:
        raise DivergedError(
            f"ONNX Runtime's probabilities differ from the calibrator's by {difference:.2g}, and "
            f"may by {TOLERANCE:g}. Nothing was written."
        )
    for name in expected:  # rounding may settle a tie the other way
        if np.mean(~np.isclose(found[name], expected[name], TOLERANCE, TOLERANCE)) > _TIES:
            raise DivergedError(f"ONNX Runtime gives another `{name}`. Nothing was written.")
    return model, difference
