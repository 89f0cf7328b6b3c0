"""torch modules, traced from code that keeps to the array API."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, fx, nn

from calibayes.errors import InputError


class Traced(nn.Module):
    """From (..., columns) scores to probabilities, in the scores' dtype and on their device.

    It works in float64, whatever a model around it is cast to. MPS has none, so there it stays on
    the CPU. Its numbers are buffers, and gradients pass through it.
    """

    place: Tensor

    def __init__(self, function: Callable[[Any], Any], columns: int, lone: fx.GraphModule | None):
        """`lone` turns one column into all, where that has a meaning."""
        super().__init__()
        self.columns, self.steps, self.lone = columns, trace(function), lone
        self.register_buffer("place", torch.zeros((), dtype=torch.float64), persistent=False)

    def forward(self, scores: Tensor) -> Tensor:
        rows = scores.to(self.place.device).double()
        if self.lone is not None and (rows.ndim == 1 or rows.shape[-1] == 1):
            rows = rows if rows.ndim > 1 else rows[:, None]
            rows = self.lone(rows.reshape(-1, 1)).reshape(*rows.shape[:-1], self.columns)
        if rows.ndim == 0 or rows.shape[-1] != self.columns:
            raise InputError(f"Expected {self.columns} scores a row, not {tuple(scores.shape)}.")
        probs: Tensor = self.steps(rows.reshape(-1, self.columns)).reshape(rows.shape)
        dtype = scores.dtype if scores.is_floating_point() else torch.float32
        return probs.to(dtype).to(scores.device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to`, `half` and their like end here. Only the device is taken from them."""
        device = fn(torch.empty(0, device=self.place.device)).device
        device = torch.device("cpu") if device.type == "mps" else device
        super()._apply(lambda tensor: tensor.to(device), recurse)  # type: ignore[no-untyped-call]
        return self


class _Tracer(fx.Tracer):
    def create_arg(self, a: Any) -> Any:
        """Arrays and floats become buffers, so that a state dict holds all that was fitted."""
        if isinstance(a, np.ndarray | np.floating | float):
            a = torch.tensor(np.array(a))
        return super().create_arg(a)


def trace(function: Callable[[Any], Any]) -> fx.GraphModule:
    """The graph names no device and no number of rows."""
    tracer = _Tracer()
    with torch.inference_mode(False):
        graph = tracer.trace(lambda scores: function(scores))
    return fx.GraphModule(tracer.root, graph)
