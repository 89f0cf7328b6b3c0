"""ONNX files, traced from code that keeps to the array API."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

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


def trace(
    function: Callable[[Any], Any], inputs: int, outputs: int, about: Mapping[str, str]
) -> bytes:
    """A graph from float32 (rows, inputs) to float32 (rows, outputs). It works in float64."""
    scores = ndonnx.argument(shape=("rows", inputs), dtype=ndonnx.float32)
    probs = function(scores.astype(ndonnx.float64)).astype(ndonnx.float32)
    model = ndonnx.build({INPUT: scores}, {OUTPUT: probs})
    # Shape inference loses the sizes on the way, and servers read them from here.
    described = onnx.helper.make_tensor_value_info(
        OUTPUT, onnx.TensorProto.FLOAT, ["rows", outputs]
    )
    model.graph.output[0].CopyFrom(described)
    model.producer_name = "calibayes"
    onnx.helper.set_model_props(model, dict(about))
    return bytes(model.SerializeToString())


def run(model: bytes, scores: NDArray[np.float32]) -> NDArray[np.float32]:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return np.asarray(session.run([OUTPUT], {INPUT: scores})[0])
