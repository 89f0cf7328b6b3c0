"""A network, from raw pixels to logits."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from calibayes.errors import InputError, quote
from calibayes.execution.devices import to_device
from calibayes.storage.model_file import Arrays, Format, reporting_damage
from calibayes.vision.backbones import build
from calibayes.vision.images import VALUES_AT_ONCE, Images, Pixels, Shape
from calibayes.vision.own_code import CODE_FILE, is_own

NETWORK_FILE = Format("network", version=1)

_LONGEST_SIDE = 100_000


class Design(NamedTuple):
    """What a network's file says beside its weights."""

    architecture: str
    stem: str
    shape: Shape = ()  # of an image. DenseNet takes any, and its older files name none.
    dropout: float = 0.0


class Network(nn.Module):
    """A backbone that takes (n, 1 or 3, height, width) pixels in [0, 1].

    It normalises them itself, so that a saved network needs nothing beside it.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(
        self, design: Design, classes: int, seed: int = 0, code: Path | None = None
    ) -> None:
        super().__init__()
        self.design = design
        #: Draws dropout's masks while it is set.
        self.masks: torch.Generator | None = None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            backbone = build(design.architecture, design.shape, classes, design.stem, code)
        self.body = backbone.body
        self.register_buffer("pixel_mean", torch.zeros(backbone.channels, 1, 1))
        self.register_buffer("pixel_std", torch.ones(backbone.channels, 1, 1))
        self.on(self.pixel_mean.device)
        for layer in backbone.dropped if design.dropout else ():
            layer.register_forward_hook(self._apply_dropout)

    def _apply_dropout(self, layer: nn.Module, inputs: object, values: Tensor) -> Tensor:
        """Outside training all images share a mask, so none depends on its batch."""
        if self.masks is None:
            return values
        shape, rate = values.shape[0 if self.training else 1 :], self.design.dropout
        draws = torch.rand(shape, generator=self.masks, device=self.masks.device)
        return values * to_device(draws >= rate, values.device).to(values.dtype) / (1 - rate)

    def forward(self, pixels: Tensor) -> Tensor:
        normalised = (pixels - self.pixel_mean) / self.pixel_std
        logits: Tensor = self.body(normalised.contiguous(memory_format=self._layout(pixels.device)))
        return logits

    def on(self, device: torch.device) -> Self:
        self.body.to(memory_format=self._layout(device))
        return self.to(device)

    def _layout(self, device: torch.device) -> torch.memory_format:
        """Channels last is faster. But a user's `view` fails on it, as does some torch on MPS."""
        is_plain = device.type == "mps" or is_own(self.design.architecture)
        return torch.contiguous_format if is_plain else torch.channels_last

    def normalise_for(self, images: Images) -> None:
        step = len(images) * math.prod(images.shape) // (8 * VALUES_AT_ONCE) + 1
        sample = torch.from_numpy(images.pixels(slice(None, None, step)))
        std, mean = torch.std_mean(as_input(sample), dim=(0, 2, 3))
        self.pixel_mean.copy_(mean[:, None, None])
        self.pixel_std.copy_(std[:, None, None].clamp(min=1 / 255))

    @torch.no_grad()
    def score(self, pixels: Pixels, draw: int | None = None) -> Tensor:
        """(n, classes) logits in float32, without dropout or with its `draw`-th mask."""
        self.eval()
        self.masks = None if draw is None else torch.Generator().manual_seed(draw)
        with cuda_arithmetic(self.pixel_mean.device, exact=True):
            logits: Tensor = self(as_input(to_device(pixels, self.pixel_mean.device)))
        return logits

    def logits(self, images: Images) -> Tensor:
        return torch.cat([self.score(pixels) for pixels in images.batches()]).cpu()

    def arrays(self) -> Arrays:
        return {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}

    def restore(self, arrays: Arrays) -> None:
        _check_shapes(self, arrays)
        self.load_state_dict({name: torch.from_numpy(arrays[name]) for name in self.state_dict()})

    def save(self, path: Path, classes: NDArray[np.str_]) -> None:
        header = {**self.design._asdict(), "classes": classes.tolist()}
        NETWORK_FILE.write(path, header, self.arrays())

    @classmethod
    def load(cls, path: Path) -> Self:
        header, arrays = NETWORK_FILE.read(path)
        with reporting_damage(path):
            design = Design(**{name: header[name] for name in Design._fields if name in header})
            _check_design(design, len(header["classes"]), arrays)
            network = cls(design, len(header["classes"]), code=path.with_name(CODE_FILE))
            network.restore(arrays)
        return network


def _check_design(design: Design, classes: int, arrays: Arrays) -> None:
    """Before any memory is taken: a header can describe a network far larger than its file."""
    if not all(0 < side <= _LONGEST_SIDE for side in design.shape):
        raise InputError(f"An image's sides are 1 to {_LONGEST_SIDE:,}, not {quote(design.shape)}.")
    if not is_own(design.architecture):
        with torch.device("meta"):
            outline = Network(design, classes)
        _check_shapes(outline, arrays)


def _check_shapes(network: nn.Module, arrays: Arrays) -> None:
    for name, tensor in network.state_dict().items():
        if arrays[name].shape != tensor.shape:
            raise InputError(f"The array {name} does not fit the network.")


def as_input(pixels: Tensor) -> Tensor:
    """(n, height, width, channels) bytes as (n, channels, height, width) in [0, 1]."""
    return pixels.permute(0, 3, 1, 2).float() / 255


@contextmanager
def cuda_arithmetic(device: torch.device, *, exact: bool) -> Iterator[None]:
    """Exact: convolutions repeat bit for bit, in true float32. Else cuDNN tunes them, with TF32.

    torch has an older and a newer interface for TF32. The older one's getters, which Inductor
    calls, raise unless the two agree. So this sets both, and restores both.
    """
    if device.type != "cuda":
        yield
        return
    backends: Any = torch.backends
    cudnn = backends.cudnn
    operations = (cudnn.conv, cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul)
    flags: list[tuple[Any, str, object]] = [
        (cudnn, "benchmark", not exact),
        (cudnn, "deterministic", exact),
    ]
    flags += [(each, "fp32_precision", "ieee" if exact else "tf32") for each in operations]
    matmul_precision, allows_tf32 = "highest", True  # torch's defaults
    with suppress(RuntimeError):  # The user has set only the newer interface.
        matmul_precision = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        allows_tf32 = cudnn.allow_tf32
    with ExitStack() as restoring:
        for owner, name, _ in flags:
            restoring.callback(setattr, owner, name, getattr(owner, name))
        # torch's two older settings are restored first, because they overwrite the newer flags.
        restoring.callback(torch.set_float32_matmul_precision, matmul_precision)
        restoring.callback(setattr, cudnn, "allow_tf32", allows_tf32)
        torch.set_float32_matmul_precision("highest" if exact else "high")
        cudnn.allow_tf32 = not exact
        for owner, name, value in flags:
            setattr(owner, name, value)
        yield
