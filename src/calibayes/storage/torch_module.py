"""A calibrator traced into a torch module. Saved networks import this file by name."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, fx, nn

from calibayes.data.arrays import Declared
from calibayes.data.containers import short_list
from calibayes.data.flattening import flattened_scores
from calibayes.data.misalignment import MOVE_CLASSES
from calibayes.errors import InputError
from calibayes.storage.transformers_models import is_inside_transformers, label_orders

_Function = Callable[[Any], Any]


class Traced(nn.Module):
    """A module from (..., C) scores to probabilities or logits, in the scores' dtype and device.

    The module computes in float64, even if a network around it is cast to another dtype. MPS has no
    float64, so there the module stays on the CPU. The fitted numbers are buffers, and gradients
    pass through the module.
    """

    place: Tensor
    # A module that an earlier release pickled has none of these four attributes.
    output = "probabilities"
    declared: Declared | None = None
    is_exclusive = True
    classes: Sequence[str] = ()

    def __init__(
        self,
        function: _Function,
        widen: _Function | None,
        *,
        output: str,
        declared: Declared,
        is_exclusive: bool,
        classes: Sequence[str],
    ) -> None:
        """Trace `function` into a torch graph, and `widen`, which expands a single score column."""
        super().__init__()
        self.columns, self.steps = len(classes), _trace(function)
        self.lone = _trace(widen) if widen else None
        self.output, self.declared = output, declared
        self.is_exclusive, self.classes = is_exclusive, classes
        self.register_buffer("place", torch.zeros((), dtype=torch.float64), persistent=False)

    def forward(self, scores: Any) -> Tensor:
        """Calibrate a tensor of scores, or the `logits` of a transformers model's output.

        For two classes, one column of scores is enough. Its calibrated logits are one column too.
        """
        gives_logits = self.output == "logits" or (
            self.output == "auto" and is_inside_transformers()
        )
        is_model_output = not isinstance(scores, Tensor)
        scores = _logits_of(scores) if is_model_output else scores
        rows = scores.to(self.place.device).double()
        is_lone = self.lone is not None and (rows.ndim == 1 or rows.shape[-1] == 1)
        if is_model_output:
            rows = self._as_declared(rows, is_lone)
        is_traced = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        if not (is_traced or torch.compiler.is_compiling() or rows.is_meta):
            self._refuse_misreading(rows, is_model_output, gives_logits)
        if is_lone and self.lone is not None:
            rows = rows if rows.ndim > 1 else rows[:, None]
            rows = self.lone(rows.reshape(-1, 1)).reshape(*rows.shape[:-1], self.columns)
        if rows.ndim == 0 or rows.shape[-1] != self.columns:
            hint = f" {MOVE_CLASSES}" if rows.ndim > 2 and rows.shape[1] == self.columns else ""
            shape = tuple(scores.shape)
            raise InputError(f"Expected {self.columns} scores per row, not {shape}.{hint}")
        result: Tensor = self.steps(rows.reshape(-1, self.columns)).reshape(rows.shape)
        if gives_logits:
            result = result.log() if self.is_exclusive else result.logit()
            result = result.diff().reshape(scores.shape) if is_lone else result
        dtype = scores.dtype if scores.is_floating_point() else torch.float32
        return result.to(dtype).to(scores.device)

    def extra_repr(self) -> str:
        """Return the settings that a printed network shows."""
        return f"output={self.output!r}"

    def _as_declared(self, logits: Tensor, is_lone: bool) -> Tensor:
        """Convert a model's logits to the kind of scores that the calibrator was fitted on."""
        if self.declared == "probabilities":
            return logits.softmax(-1) if self.is_exclusive and not is_lone else logits.sigmoid()
        if self.declared != "logits":
            raise InputError(
                "This module does not know how to get its scores from a model's output. Pass it a "
                "tensor, or call to_torch() on a calibrator of logits or probabilities."
            )
        return logits

    def _refuse_misreading(self, rows: Tensor, is_model_output: bool, gives_logits: bool) -> None:
        """Raise InputError if the scores have a valid shape, but not the meaning of the fit."""
        if rows.ndim > 3 and rows.shape[1] == rows.shape[-1] == self.columns:
            flattened_scores(rows[:1], (self.columns,))
        if gives_logits and self.declared == "probabilities" and bool((rows < 0).any()):
            raise InputError(
                "The calibrator was fitted on probabilities, but these scores are logits. Fit it "
                "on the model's logits, or put a softmax before the module."
            )
        for names in label_orders() if is_model_output or gives_logits else ():
            if names != list(self.classes) and sorted(names) == sorted(self.classes):
                raise InputError(
                    f"The model's logits are in the order {short_list(names)}, but the "
                    f"calibrator's classes in the order {short_list(self.classes)}. Fit the "
                    "calibrator with the model's order as `classes`."
                )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Move the module when `to` or `cuda` changes its device, but ignore a change of dtype."""
        device = fn(torch.empty(0, device=self.place.device)).device
        device = torch.device("cpu") if device.type == "mps" else device
        super()._apply(lambda tensor: tensor.to(device), recurse)  # type: ignore[no-untyped-call]
        return self


def _logits_of(output: Any) -> Tensor:
    """Return the logits of a model's output, which is an object or a dict with that entry."""
    logits = output.get("logits") if isinstance(output, dict) else getattr(output, "logits", None)
    if not isinstance(logits, Tensor):
        raise InputError(
            f"Expected a tensor of scores, or a model's output with `logits`, but got a "
            f"{type(output).__name__} without them."
        )
    return logits


class _Tracer(fx.Tracer):
    def create_arg(self, a: Any) -> Any:
        """Turn arrays and floats into buffers, so that the state dict holds every fitted number."""
        if isinstance(a, np.ndarray | np.floating | float):
            a = torch.tensor(np.array(a))
        return super().create_arg(a)


def _trace(function: _Function) -> fx.GraphModule:
    """Trace a function into a torch graph that works on any device and any number of rows."""
    tracer = _Tracer()
    with torch.inference_mode(False):
        graph = tracer.trace(lambda scores: function(scores))
    return fx.GraphModule(tracer.root, graph)
