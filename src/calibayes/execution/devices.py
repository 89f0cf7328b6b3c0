"""Choosing the device on which torch computes. torch is imported only when it is needed."""

import re
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator

from calibayes.errors import InputError
from calibayes.extras import require_torch

if TYPE_CHECKING:
    import torch


def _as_name(value: object) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(value)):
        raise ValueError("must be auto, cpu, mps, cuda, or one GPU such as cuda:1")
    return str(value)


Device = Annotated[str, BeforeValidator(_as_name)]


def resolve_device(name: str) -> "torch.device":
    """Return the named torch device. "auto" prefers CUDA, then MPS, and then the CPU."""
    require_torch(f"The device {name}")
    import torch

    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    counts["cuda"] *= torch.cuda.is_available()
    if name == "auto":
        return torch.device(next((kind for kind in counts if counts[kind]), "cpu"))
    device = torch.device(name)
    if (count := counts.get(device.type, 1)) <= (device.index or 0):
        raise InputError(
            f"The device {name} is not available: torch {torch.__version__} finds {count} "
            "device(s) of that type. Set `device: auto` to use the best available device."
        )
    return device


def to_device(values: Any, device: "torch.device") -> "torch.Tensor":
    """Return an array or a tensor as a tensor on the device. A copy to CUDA does not block."""
    import torch

    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
