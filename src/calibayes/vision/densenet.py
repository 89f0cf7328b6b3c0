"""torchvision's DenseNet-121, from raw pixels to logits."""

import math
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torchvision.models import densenet121

from calibayes._progress import Progress
from calibayes.files.model_file import Arrays, Format
from calibayes.vision.images import Images

NETWORK_FILE = Format("network", version=1)
_VALUES_AT_ONCE = 2**22


class DenseNet(nn.Module):
    """DenseNet-121, with its 7x7 stem or that for small images: a 3x3 convolution and no pooling.

    It takes (n, 1 or 3, height, width) pixels in [0, 1] and normalises them itself, so that a
    saved network needs nothing beside it.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, classes: int, seed: int = 0, stem: str = "3x3") -> None:
        super().__init__()
        self.stem = stem
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.body = densenet121(num_classes=classes)
            if stem == "3x3":
                self.body.features.conv0 = nn.Conv2d(3, 64, kernel_size=3, padding=1, bias=False)
                self.body.features.pool0 = nn.Identity()
                nn.init.kaiming_normal_(self.body.features.conv0.weight)
        self.register_buffer("pixel_mean", torch.zeros(3, 1, 1))
        self.register_buffer("pixel_std", torch.ones(3, 1, 1))
        self.body.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> Tensor:
        normalised = (pixels - self.pixel_mean) / self.pixel_std
        logits: Tensor = self.body(normalised.contiguous(memory_format=_layout(pixels.device)))
        return logits

    def on(self, device: torch.device) -> Self:
        self.body.to(memory_format=_layout(device))
        return self.to(device)

    def normalise_for(self, images: Images) -> None:
        step = len(images) * math.prod(images.shape) // (8 * _VALUES_AT_ONCE) + 1
        sample = torch.from_numpy(images.pixels(slice(None, None, step)))
        std, mean = torch.std_mean(as_input(sample), dim=(0, 2, 3))
        self.pixel_mean.copy_(mean[:, None, None])
        self.pixel_std.copy_(std[:, None, None].clamp(min=1 / 255))

    @torch.no_grad()
    def logits(self, images: Images) -> Tensor:
        """(n, classes) logits on the CPU, computed in float32 and in evaluation mode."""
        self.eval()
        size = min(_VALUES_AT_ONCE // math.prod(images.shape) + 1, 256)
        progress, batches = Progress("Scoring image", len(images), seconds=30), []
        with exactly():
            for start in range(0, len(images), size):
                progress.update(start)
                pixels = to_device(
                    images.pixels(slice(start, start + size)), self.pixel_mean.device
                )
                batches.append(self(as_input(pixels)))
        return torch.cat(batches).cpu()

    def arrays(self) -> Arrays:
        return {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}

    def restore(self, arrays: Arrays) -> None:
        self.load_state_dict({name: torch.from_numpy(arrays[name]) for name in self.state_dict()})

    def save(self, path: Path, classes: NDArray[np.str_]) -> None:
        header = {"architecture": "densenet121", "stem": self.stem, "classes": classes.tolist()}
        NETWORK_FILE.write(path, header, self.arrays())

    @classmethod
    def load(cls, path: Path) -> Self:
        header, arrays = NETWORK_FILE.read(path)
        network = cls(len(header["classes"]), stem=header["stem"])
        network.restore(arrays)
        return network


def _layout(device: torch.device) -> torch.memory_format:
    """Channels last is faster, but on MPS some releases of torch fail in its backward pass."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def as_input(pixels: Tensor) -> Tensor:
    """(n, height, width, channels) bytes as (n, channels, height, width) in [0, 1]."""
    return pixels.permute(0, 3, 1, 2).float() / 255


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """From pinned memory, a copy to a GPU does not wait for the work before it."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def exactly() -> AbstractContextManager[None]:
    """On CUDA, convolutions that repeat bit for bit, and whose float32 is not TF32."""
    flags: AbstractContextManager[None] = torch.backends.cudnn.flags(
        enabled=True, benchmark=False, deterministic=True, allow_tf32=False
    )
    return flags
