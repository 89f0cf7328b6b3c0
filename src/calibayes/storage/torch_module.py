"""A calibrator traced into a torch module. Saved networks import this file by name."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, fx, nn

from calibayes.errors import InputError

_Function = Callable[[Any], Any]


class Traced(nn.Module):
    """A module from (..., C) scores to probabilities, in the dtype and on the device of the scores.

    The module computes in float64, even if a network around it is cast to another dtype. MPS has no
    float64, so there the module stays on the CPU. The fitted numbers are buffers, and gradients
    pass through the module.
    """

    place: Tensor

    def __init__(self, function: _Function, columns: int, widen: _Function | None) -> None:
        """Trace `function` into a torch graph, and `widen`, which expands a single score column."""
        super().__init__()
        self.columns, self.steps = columns, _trace(function)
        self.lone = _trace(widen) if widen else None
        self.register_buffer("place", torch.zeros((), dtype=torch.float64), persistent=False)

    def forward(self, scores: Tensor) -> Tensor:
        """Return the calibrated probabilities. For two classes, one column of scores is enough."""
        rows = scores.to(self.place.device).double()
        if self.lone is not None and (rows.ndim == 1 or rows.shape[-1] == 1):
            rows = rows if rows.ndim > 1 else rows[:, None]
            rows = self.lone(rows.reshape(-1, 1)).reshape(*rows.shape[:-1], self.columns)
        if rows.ndim == 0 or rows.shape[-1] != self.columns:
            raise InputError(f"Expected {self.columns} scores per row, not {tuple(scores.shape)}.")
        probs: Tensor = self.steps(rows.reshape(-1, self.columns)).reshape(rows.shape)
        dtype = scores.dtype if scores.is_floating_point() else torch.float32
        return probs.to(dtype).to(scores.device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Move the module when `to` or `cuda` changes its device, but ignore a change of dtype."""
        device = fn(torch.empty(0, device=self.place.device)).device
        device = torch.device("cpu") if device.type == "mps" else device
        super()._apply(lambda tensor: tensor.to(device), recurse)  # type: ignore[no-untyped-call]
        return self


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
