"""torchvision's DenseNet-121, from raw pixels to logits."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torchvision.models import densenet121

from calibayes._progress import Progress
from calibayes.files.model_file import Arrays, Format
from calibayes.vision.datasets import Images

NETWORK_FILE = Format("network", version=1)
_BATCH_SIZE = 256


class DenseNet(nn.Module):
    """DenseNet-121 with the stem for small images: one 3x3 convolution and no pooling.

    It takes (n, 1 or 3, height, width) pixels in [0, 1] and normalises them itself, so that a
    saved network needs nothing beside it.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, classes: int, seed: int = 0) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.body = densenet121(num_classes=classes)
            self.body.features.conv0 = nn.Conv2d(3, 64, kernel_size=3, padding=1, bias=False)
            self.body.features.pool0 = nn.Identity()
            nn.init.kaiming_normal_(self.body.features.conv0.weight)
        self.register_buffer("pixel_mean", torch.zeros(3, 1, 1))
        self.register_buffer("pixel_std", torch.ones(3, 1, 1))
        self.body.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> Tensor:
        normalised = (pixels - self.pixel_mean) / self.pixel_std
        logits: Tensor = self.body(normalised.contiguous(memory_format=torch.channels_last))
        return logits

    def normalise_for(self, images: Images) -> None:
        std, mean = torch.std_mean(as_input(images.pixels), dim=(0, 2, 3))
        self.pixel_mean.copy_(mean[:, None, None])
        self.pixel_std.copy_(std[:, None, None].clamp(min=1 / 255))

    @torch.no_grad()
    def logits(self, images: Images) -> Tensor:
        """(n, classes) logits in float32, in evaluation mode."""
        self.eval()
        progress = Progress("Scoring image", len(images))
        batches = []
        for start in range(0, len(images), _BATCH_SIZE):
            progress.update(start)
            batches.append(self(as_input(images.pixels[start : start + _BATCH_SIZE])))
        return torch.cat(batches)

    def arrays(self) -> Arrays:
        return {name: tensor.numpy() for name, tensor in self.state_dict().items()}

    def restore(self, arrays: Arrays) -> None:
        self.load_state_dict({name: torch.from_numpy(arrays[name]) for name in self.state_dict()})

    def save(self, path: Path, classes: NDArray[np.str_]) -> None:
        header = {"architecture": "densenet121", "stem": "3x3", "classes": classes.tolist()}
        NETWORK_FILE.write(path, header, self.arrays())

    @classmethod
    def load(cls, path: Path) -> Self:
        header, arrays = NETWORK_FILE.read(path)
        network = cls(len(header["classes"]))
        network.restore(arrays)
        return network


def as_input(pixels: NDArray[np.uint8]) -> Tensor:
    """(n, height, width, channels) bytes as (n, channels, height, width) in [0, 1]."""
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).float() / 255
