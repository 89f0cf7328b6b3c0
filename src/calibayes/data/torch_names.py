"""torch functions under their array API names, so that one formula serves arrays and tensors.

The package array-api-compat does the same, but it inspects shapes and dtypes, which the proxies of
`torch.fx` do not have. Any name that is not defined here is taken from torch.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

array_split, permute_dims = torch.tensor_split, torch.permute


def __getattr__(name: str) -> Any:
    return getattr(torch, name)


def asarray(values: Any, **like: Any) -> Tensor:
    """Return a tensor. A NumPy array is copied, because it may be read-only."""
    return values if isinstance(values, Tensor) else torch.tensor(values, **like)


def astype(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype)


def _reduction(function: Any) -> Callable[..., Tensor]:
    """Return a torch reduction that takes the array API's arguments `axis` and `keepdims`."""
    return lambda x, axis, keepdims=False: function(x, axis, keepdims)


sum, mean, argmax = map(_reduction, (torch.sum, torch.mean, torch.argmax))
max, min = map(_reduction, (torch.amax, torch.amin))


def maximum(x: Tensor, least: Any) -> Tensor:
    return torch.clamp(x, min=least)


def minimum(x: Tensor, most: Any) -> Tensor:
    return torch.clamp(x, max=most)


def sort(x: Tensor, axis: int) -> Tensor:
    return torch.sort(x, axis)[0]


def cumulative_sum(x: Tensor, axis: int) -> Tensor:
    return torch.cumsum(x, axis)


def concat(parts: list[Tensor], axis: int = 0) -> Tensor:
    return torch.cat(parts, axis)


def stack(parts: list[Tensor], axis: int = 0) -> Tensor:
    return torch.stack(parts, axis)


def matrix_transpose(x: Tensor) -> Tensor:
    return torch.transpose(x, -2, -1)


def take(x: Tensor, index: Tensor, axis: int) -> Tensor:
    return torch.index_select(x, axis, index)


def take_along_axis(x: Tensor, index: Tensor, axis: int) -> Tensor:
    return x.gather(axis, index)


def put_along_axis(x: Tensor, index: Tensor, values: Tensor, axis: int) -> None:
    x.scatter_(axis, index, values)
