"""Export of a model to ONNX, by tracing its array API code with ndonnx."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import two_columns
from calibayes.errors import DivergedError, InputError
from calibayes.extras import NotInstalledError
from calibayes.model.model import Model
from calibayes.model.policies import Acceptance, Costs, Sets

try:
    import ndonnx
    import onnx
    import onnxruntime
except ImportError as error:
    raise NotInstalledError(
        f"Exporting to ONNX needs the package {error.name}. Install calibayes with its extra "
        "`onnx`, or run: pip install ndonnx onnxruntime"
    ) from None

_TOLERANCE = 1e-5
_MAX_TIED_SHARE = 0.02  # Rounding may settle a tie between two decisions the other way.


class Graph(NamedTuple):
    """An exported ONNX graph that was verified against its model on synthetic scores."""

    content: bytes
    difference: float  # The largest difference between the graph's and the model's probabilities.
    outputs: Mapping[str, NDArray[Any]]  # The graph's outputs for the synthetic scores.


def to_onnx(model: Model) -> Graph:
    """Export the model to ONNX, or raise DivergedError if ONNX Runtime gives other answers."""
    if model.input.front:
        raise InputError("A model that takes features cannot be exported to ONNX.")
    rows = _trial_rows(model)
    content = _trace(model, _outputs(model, rows[:0].astype(np.float64)))
    expected = _outputs(model, rows.astype(np.float64))
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    found = dict(zip(expected, session.run(list(expected), {"scores": rows}), strict=True))
    difference = float(np.abs(found["probs"] - expected["probs"]).max())
    if not difference <= _TOLERANCE:
        raise DivergedError(
            f"ONNX Runtime's probabilities differ from the calibrator's by {difference:.2g}, and "
            f"the limit is {_TOLERANCE:g}. Nothing was written."
        )
    for name, values in expected.items():
        if np.mean(~np.isclose(found[name], values, _TOLERANCE, _TOLERANCE)) > _MAX_TIED_SHARE:
            raise DivergedError(
                f"ONNX Runtime's output `{name}` differs from the model's. Nothing was written."
            )
    return Graph(content, difference, found)


def _outputs(model: Model, scores: Any) -> dict[str, Any]:
    if model.input.width < len(model.classes):
        scores = two_columns(scores, model.input.kind)
    probs = model.predict(logits := model.task.logits(scores, model.input.kind))
    return {"probs": probs, **model.decide(probs, logits)}


def _trace(model: Model, like: Mapping[str, NDArray[Any]]) -> bytes:
    """Return an ONNX graph that takes float32 scores and has the output shapes of `like`.

    The graph computes in float64.
    """
    scores = ndonnx.argument(shape=("rows", model.input.width), dtype=ndonnx.float32)
    outputs = {
        name: each.astype(ndonnx.float32) if like[name].dtype.kind == "f" else each
        for name, each in _outputs(model, scores.astype(ndonnx.float64)).items()
    }
    graph = ndonnx.build({"scores": scores}, outputs)
    # Shape inference loses the outputs' sizes, and model servers need them.
    for output in graph.graph.output:
        kind, shape = output.type.tensor_type.elem_type, ["rows", *like[output.name].shape[1:]]
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, kind, shape))
    graph.producer_name = "calibayes"
    onnx.helper.set_model_props(graph, _metadata(model))
    return bytes(graph.SerializeToString())


def _metadata(model: Model) -> dict[str, str]:
    about = {"method": model.method, "task": model.task.name, "scores": model.input.kind}
    about["classes"] = json.dumps(model.classes.tolist())
    promises: dict[str, object] = {}
    if sets := model.policy(Sets):
        promises |= {"coverage": sets.coverage, "per_class": sets.per_class}
    if gate := model.policy(Acceptance):
        promises |= {"max_error": gate.max_error, "confidence": gate.confidence}
    if costs := model.policy(Costs):
        about["actions"] = json.dumps(costs.actions)
    return about | ({"decisions": json.dumps(promises)} if model.policies else {})


def _trial_rows(model: Model) -> NDArray[np.float32]:
    """Return synthetic scores for testing an export, including extremes, a tie and a -inf logit."""
    scales = np.geomspace(0.01, 300, 200)[:, None]
    logits = scales * np.random.default_rng(0).standard_normal((200, len(model.classes)))
    logits[0], logits[1::50, -1] = 0, -np.inf
    scores = logits if model.input.kind == "logits" else model.task.probabilities(logits)
    return scores[:, -model.input.width :].astype(np.float32)
