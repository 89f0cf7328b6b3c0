"""Export of a model to ONNX, by tracing its array API code with ndonnx."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats
from calibayes.data.features import Cut, Features, Ranges, is_numeric
from calibayes.data.quantiles import LEVELS
from calibayes.errors import DivergedError
from calibayes.extras import NotInstalledError
from calibayes.model.exporting import MAX_TIED_SHARE, cuts_of, spellings, trial_rows
from calibayes.model.model import Model
from calibayes.model.policies import Acceptance, Costs, Sets

try:
    import ndonnx
    import onnx
    import onnxruntime
    from ndonnx.extensions import static_map
    from spox.opset.ai.onnx.v20 import string_split
except ImportError as error:
    raise NotInstalledError(
        f"Exporting to ONNX needs the package {error.name}. Install calibayes with its extra "
        "`onnx`, or run: pip install ndonnx onnxruntime"
    ) from None

_TOLERANCE = 1e-5
_OWN_NAMES = {"scores", "probs", "in_set", "accepted", "action", "expected_cost"}
_OWN_NAMES |= {"quantiles", "lower", "upper"}


class Graph(NamedTuple):
    """An exported ONNX graph that was verified against its model on synthetic rows."""

    content: bytes
    difference: float  # The largest error of a probability or a quantile, relative if it exceeds 1.
    outputs: Mapping[str, NDArray[Any]]  # The graph's outputs for the synthetic rows.
    features: Features  # Those rows' features, under the names of the graph's inputs.


def to_onnx(model: Model) -> Graph:
    """Export the model to ONNX, or raise DivergedError if ONNX Runtime gives other answers."""
    scores, features = trial_rows(model)
    dtype, names = _precision(model, scores), _input_names(features)
    rows = scores[:, -model.input.width :].astype(dtype.unwrap_numpy())
    inputs, traced = _trace(model, names, dtype)  # This comes first, as it refuses a large network.
    expected = _outputs(model, rows.astype(np.float64), lambda cut: cut.cells(features))
    about = _metadata(model) | ({"features": json.dumps(names)} if names else {})
    content = _build(inputs, traced, expected, about, dtype)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    given = {names[name]: each for name, each in features.items()}
    found = dict(zip(expected, session.run(list(expected), {"scores": rows, **given}), strict=True))
    main = next(iter(expected))
    difference = float(np.max(abs(found[main] - expected[main]) / abs(expected[main]).clip(1)))
    if not difference <= _TOLERANCE:
        raise DivergedError(
            f"ONNX Runtime's predictions differ from the calibrator's by {difference:.2g}, and "
            f"the limit is {_TOLERANCE:g}. Nothing was written."
        )
    for name, values in expected.items():
        if np.mean(~np.isclose(found[name], values, _TOLERANCE, _TOLERANCE)) > MAX_TIED_SHARE:
            raise DivergedError(
                f"ONNX Runtime's output `{name}` differs from the model's. Nothing was written."
            )
    return Graph(content, difference, found, given)


def _precision(model: Model, scores: Floats) -> Any:
    """Return float32, or float64 for forecasts whose intervals float32 would round too coarsely."""
    if not model.task.is_forecast:
        return ndonnx.float32
    quantiles = model.predict(model.task.logits(scores, model.input.kind))
    with np.errstate(over="ignore"):
        error = np.median(abs(quantiles.astype(np.float32) - quantiles))
    return (
        ndonnx.float32 if error <= 1e-4 * np.median(np.ptp(quantiles, axis=1)) else ndonnx.float64
    )


def _input_names(features: Features) -> dict[str, str]:
    """Return the name of each feature's input, with the prefix input_ if its own name is taken."""
    names = {}
    for feature in features:
        name = feature
        while not name or name in _OWN_NAMES or (name != feature and name in features):
            name = f"input_{name}"
        names[feature] = name
    return names


def _outputs(model: Model, scores: Any, cells: Callable[[Cut], Any]) -> dict[str, Any]:
    if model.input.width < len(model.classes):
        scores = model.task.widened(scores, model.input.kind)
    logits = model.task.logits(scores, model.input.kind)
    if front := model.input.front:
        logits = front(logits, list(map(cells, front.cuts)))
    probs, segments = model.predict(logits), cells(model.within) if model.within else None
    return {
        "quantiles" if model.task.is_forecast else "probs": probs,
        **model.decide(probs, logits, segments),
    }


def _cells(cut: Cut, column: Any) -> Any:
    """Trace `cut.cells` on an input of the graph."""
    if isinstance(cut, Ranges):
        edges = ndonnx.asarray(np.append(cut.edges, np.nan))  # ONNX Runtime cannot sum no columns.
        below = ndonnx.sum((column[:, None] >= edges).astype(ndonnx.int64), axis=1)
        return ndonnx.where(ndonnx.isnan(column), cut.size - 1, below)
    cells = spellings(cut) or {0.0 if is_numeric(cut) else "": cut.size - 1}
    return static_map(column if is_numeric(cut) else _trimmed(column), cells, cut.size - 1)


def _trimmed(texts: Any) -> Any:
    """Remove the spaces around strings, by splitting each into one part.

    A row is added meanwhile, because a batch of blank strings would be split into no parts.
    """
    padded = ndonnx.concat([texts, ndonnx.asarray(np.array(["text"]))])
    return ndonnx.asarray(string_split(padded.unwrap_spox(), maxsplit=0)[0])[:-1, 0]


def _trace(
    model: Model, names: Mapping[str, str], dtype: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the inputs and outputs of a graph that takes `dtype` scores, and features by `names`.

    The graph computes in float64. Numeric features are float64 too, because rounding would move a
    value that lies on the edge of a range into the range below.
    """
    scores = ndonnx.argument(shape=("rows", model.input.width), dtype=dtype)
    kinds = {x.name: ndonnx.float64 if is_numeric(x) else ndonnx.utf8 for x in cuts_of(model)}
    features = {name: ndonnx.argument(shape=("rows",), dtype=x) for name, x in kinds.items()}
    traced = _outputs(model, scores.astype(ndonnx.float64), lambda x: _cells(x, features[x.name]))
    return {"scores": scores} | {names[name]: each for name, each in features.items()}, traced


def _build(
    inputs: dict[str, Any],
    traced: Mapping[str, Any],
    like: Mapping[str, NDArray[Any]],
    about: dict[str, str],
    dtype: Any,
) -> bytes:
    """Return an ONNX file with the metadata `about`, whose outputs have the shapes of `like`."""
    outputs = {
        name: each.astype(dtype) if like[name].dtype.kind == "f" else each
        for name, each in traced.items()
    }
    graph = ndonnx.build(inputs, outputs, drop_unused=False)
    # Shape inference loses the outputs' sizes, and model servers need them.
    for output in graph.graph.output:
        kind, shape = output.type.tensor_type.elem_type, ["rows", *like[output.name].shape[1:]]
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, kind, shape))
    graph.producer_name = "calibayes"
    onnx.helper.set_model_props(graph, about)
    return bytes(graph.SerializeToString())


def _metadata(model: Model) -> dict[str, str]:
    about = {"method": model.method, "task": model.task.name, "scores": model.input.declared}
    about["classes"] = json.dumps(model.classes.tolist())
    if model.task.is_forecast:
        about["levels"] = json.dumps(LEVELS.tolist())
    promises: dict[str, object] = {}
    if sets := model.policy(Sets):
        promises |= {"coverage": sets.coverage, "per_class": sets.per_class}
    if gate := model.policy(Acceptance):
        promises |= {"max_error": gate.max_error, "confidence": gate.confidence}
    if model.within:
        promises["within"] = model.within.name
    if costs := model.policy(Costs):
        about["actions"] = json.dumps(costs.actions)
    return about | ({"decisions": json.dumps(promises)} if model.policies else {})
