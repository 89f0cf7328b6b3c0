"""A calibrator as an ONNX graph or a torch module."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.inputs import check_fitted, masked_logits
from calibayes.calibrators.methods import METHODS
from calibayes.calibrators.offsets import OFFSETS
from calibayes.calibrators.predicting import predict_logits
from calibayes.data.arrays import softmax, to_logits, two_columns
from calibayes.errors import InputError
from calibayes.extras import require_torch

if TYPE_CHECKING:
    import torch


def to_onnx(
    calibrator: Calibrator,
    further: Callable[[Any, Any], dict[str, Any]] = lambda *_: {},
    about: Mapping[str, str] | None = None,
) -> tuple[bytes, float]:
    """The file's content, and its largest difference from `predict_proba` on trial rows.

    `further` gives other outputs, from the probabilities and the logits.
    """
    _check_traceable(calibrator)
    from calibayes.storage import onnx

    def outputs(probs: Any, logits: Any) -> dict[str, Any]:
        return {onnx.OUTPUT: probs, **further(probs, logits)}

    def graph(scores: Any) -> dict[str, Any]:
        if calibrator.n_features_in_ == 1:
            scores = two_columns(scores, calibrator.scores)
        logits = to_logits(scores, calibrator.scores)
        return outputs(predict_logits(calibrator, logits), logits)

    own = {"method": calibrator._traits.method, "scores": calibrator.scores, **(about or {})}
    own["classes"], rows = json.dumps(calibrator.classes_.tolist()), _trial_rows(calibrator)
    expected = outputs(calibrator.predict_proba(rows), masked_logits(calibrator, rows))
    return onnx.checked(graph, rows, expected, own)


def to_torch(calibrator: Calibrator) -> "torch.nn.Module":
    _check_traceable(calibrator)
    require_torch("to_torch")
    from calibayes.storage.torch_module import Traced, trace

    classes = len(calibrator.classes_)
    lone = trace(partial(two_columns, kind=calibrator.scores)) if classes == 2 else None
    return Traced(partial(_of_all_columns, calibrator), classes, lone)


def _check_traceable(calibrator: Calibrator) -> None:
    check_fitted(calibrator)
    if not (traits := calibrator._traits).is_traceable:
        able = ", ".join(key for key, method in METHODS.items() if method._traits.is_traceable)
        raise InputError(f"The method {traits.method} cannot be exported. These can: {able}.")


def _of_all_columns(calibrator: Calibrator, scores: Any) -> Any:
    return predict_logits(calibrator, to_logits(scores, calibrator.scores))


def _trial_rows(calibrator: Calibrator) -> NDArray[np.float32]:
    """Scores from timid to extreme, with a tie and a class that is ruled out."""
    scales = np.geomspace(0.01, 100, 200)[:, None]
    logits = scales * np.random.default_rng(0).standard_normal((200, len(calibrator.classes_)))
    if OFFSETS in calibrator._state:  # where its real scores lie
        logits[::2] += calibrator._state[OFFSETS] - calibrator._state[OFFSETS][0]
    logits[0], logits[1::50, -1] = 0, -np.inf
    if calibrator.scores == "probabilities":
        return softmax(logits)[:, -calibrator.n_features_in_ :].astype(np.float32)
    return logits[:, -calibrator.n_features_in_ :].astype(np.float32)
