"""An image classifier that maps raw pixels to logits, its file format, and ensembles of them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from calibayes.errors import InputError, quote
from calibayes.execution.devices import to_device
from calibayes.execution.progress import Progress
from calibayes.storage.model_file import Arrays, Format, reporting_damage
from calibayes.vision.backbones import build
from calibayes.vision.images import VALUES_AT_ONCE, Images, Pixels, Shape
from calibayes.vision.own_code import CODE_FILE, is_own

NETWORK_FILE = Format("network", version=1)

_MAX_SIDE, _MAX_INPUT_SIZE = 100_000, 4096


class Design(NamedTuple):
    """An image network's architecture and input shape, as stored in the file with its weights."""

    architecture: str
    stem: str
    shape: Shape = ()  # the shape of one image; optional for DenseNet, which accepts any size
    dropout: float = 0.0
    input_size: int = 0  # The network enlarges an image whose shorter side is less than this.

    def enlarged(self, height: int, width: int) -> tuple[int, int]:
        """Return the height and the width at which the network's layers see an image."""
        factor = max(1, self.input_size / min(height, width))
        return round(factor * height), round(factor * width)


class Network(nn.Module):
    """An image classifier for (n, 1 or 3, height, width) pixels with values in [0, 1].

    The network normalises and enlarges the pixels itself, so a saved network needs no separate
    preprocessing.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(
        self, design: Design, classes: int, seed: int = 0, code: Path | None = None
    ) -> None:
        super().__init__()
        self.design = design
        #: The random generator for dropout masks. Dropout is off while this is None.
        self.masks: torch.Generator | None = None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            shape = design.shape and (*design.enlarged(*design.shape[:2]), design.shape[2])
            backbone = build(design.architecture, shape, classes, design.stem, code)
        self.body = backbone.body
        self.register_buffer("pixel_mean", torch.zeros(backbone.channels, 1, 1))
        self.register_buffer("pixel_std", torch.ones(backbone.channels, 1, 1))
        self.on(self.pixel_mean.device)
        for layer in backbone.dropped if design.dropout else ():
            layer.register_forward_hook(self._apply_dropout)

    def _apply_dropout(self, layer: nn.Module, inputs: object, values: Tensor) -> Tensor:
        """Apply dropout to a layer's output.

        In evaluation mode all images share one mask, so an image's logits do not depend on its
        batch.
        """
        if self.masks is None:
            return values
        shape, rate = values.shape[0 if self.training else 1 :], self.design.dropout
        draws = torch.rand(shape, generator=self.masks, device=self.masks.device)
        return values * to_device(draws >= rate, values.device).to(values.dtype) / (1 - rate)

    def forward(self, pixels: Tensor) -> Tensor:
        """Normalise a batch of pixels, and return its logits."""
        normalised = (pixels - self.pixel_mean) / self.pixel_std
        if (size := self.design.enlarged(*pixels.shape[2:])) != pixels.shape[2:]:
            normalised = nn.functional.interpolate(normalised, size, mode="bilinear")
        logits: Tensor = self.body(normalised.contiguous(memory_format=self._layout(pixels.device)))
        return logits

    def on(self, device: torch.device) -> Self:
        """Move the network to a device, in the memory layout that suits the device."""
        self.body.to(memory_format=self._layout(device))
        return self.to(device)

    def _layout(self, device: torch.device) -> torch.memory_format:
        """Return the faster channels-last memory layout wherever that layout is safe.

        It is not safe on MPS, or in a user's network, whose calls to `view` could fail.
        """
        is_plain = device.type == "mps" or is_own(self.design.architecture)
        return torch.contiguous_format if is_plain else torch.channels_last

    def normalise_for(self, images: Images) -> None:
        """Set the pixel mean and standard deviation from a sample of the training images."""
        step = len(images) * math.prod(images.shape) // (8 * VALUES_AT_ONCE) + 1
        sample = torch.from_numpy(images.pixels(slice(None, None, step)))
        std, mean = torch.std_mean(as_input(sample), dim=(0, 2, 3))
        self.pixel_mean.copy_(mean[:, None, None])
        self.pixel_std.copy_(std[:, None, None].clamp(min=1 / 255))

    @torch.no_grad()
    def score(self, pixels: Pixels, draw: int | None = None) -> Tensor:
        """Return (n, classes) float32 logits for a batch of images.

        Dropout is off, unless `draw` gives the seed of a dropout mask.
        """
        self.eval()
        given, size = to_device(pixels, self.pixel_mean.device), self.design.input_size
        parts = []  # Enlarged images take more memory, so fewer are scored at once.
        with cuda_arithmetic(given.device, exact=True):
            for part in given.split(VALUES_AT_ONCE // max(3 * size**2, 1) + 1):
                self.masks = None if draw is None else torch.Generator().manual_seed(draw)
                parts.append(self(as_input(part)))
        return torch.cat(parts)

    def logits(self, images: Images) -> Tensor:
        """Return the logits of all images in a split, on the CPU."""
        return torch.cat([self.score(pixels) for pixels in images.batches()]).cpu()

    def arrays(self) -> Arrays:
        """Return the network's weights and buffers as named NumPy arrays."""
        return {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}

    def restore(self, arrays: Arrays) -> None:
        """Load the network's weights and buffers from named NumPy arrays."""
        _check_shapes(self, arrays)
        self.load_state_dict({name: torch.from_numpy(arrays[name]) for name in self.state_dict()})

    def save(self, path: Path, classes: NDArray[np.str_]) -> None:
        """Write the network's design, class names and weights to a safetensors file."""
        header = {**self.design._asdict(), "classes": classes.tolist()}
        NETWORK_FILE.write(path, header, self.arrays())

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a network from a file that `save` wrote."""
        header, arrays = NETWORK_FILE.read(path)
        with reporting_damage(path):
            design = Design(**{name: header[name] for name in Design._fields if name in header})
            _check_design(design, len(header["classes"]), arrays)
            network = cls(design, len(header["classes"]), code=path.with_name(CODE_FILE))
            network.restore(arrays)
        return network


class Ensemble:
    """Several trained networks, or several dropout masks of one network, that score images.

    `draws` is the number of Monte Carlo dropout masks. With 0, each network is one member and
    dropout is off.
    """

    def __init__(self, files: Sequence[Path], draws: int, device: torch.device) -> None:
        networks = [Network.load(file).on(device) for file in files]
        self._members = [(each, draw) for each in networks for draw in range(draws) or [None]]

    def logits(self, batches: Iterable[Pixels], count: int) -> NDArray[np.float32]:
        """Return the (members, count, classes) logits for `count` images that come in batches."""
        progress, done, parts = Progress("Scoring image", count, seconds=30), 0, []
        for pixels in batches:
            parts.append(torch.stack([each.score(pixels, draw) for each, draw in self._members]))
            progress.update(done := done + len(pixels))
        return torch.cat(parts, dim=1).cpu().numpy()


def _check_design(design: Design, classes: int, arrays: Arrays) -> None:
    """Check that a network file's header matches its arrays, before memory is allocated.

    A damaged header could otherwise describe a network that is far larger than the file.
    """
    if not all(0 < side <= _MAX_SIDE for side in design.shape):
        raise InputError(f"Image sides must be 1 to {_MAX_SIDE:,}, not {quote(design.shape)}.")
    if not 0 <= design.input_size <= _MAX_INPUT_SIZE:
        raise InputError(f"The input size cannot be {quote(design.input_size)}.")
    if not is_own(design.architecture):
        with torch.device("meta"):
            outline = Network(design, classes)
        _check_shapes(outline, arrays)


def _check_shapes(network: nn.Module, arrays: Arrays) -> None:
    for name, tensor in network.state_dict().items():
        if arrays[name].shape != tensor.shape:
            raise InputError(f"The array {name} has the wrong shape for this network.")


def as_input(pixels: Tensor) -> Tensor:
    """Convert (n, height, width, channels) bytes to (n, channels, height, width) in [0, 1]."""
    return pixels.permute(0, 3, 1, 2).float() / 255


@contextmanager
def cuda_arithmetic(device: torch.device, *, exact: bool) -> Iterator[None]:
    """Set CUDA's precision flags inside a `with` block, and restore them afterwards.

    With `exact`, convolutions use true float32 and give repeatable results. Otherwise cuDNN picks
    the fastest algorithms and may use TF32.

    torch has an older and a newer interface for TF32. The older interface's getters, which torch's
    compiler calls, raise an error unless the two agree. This function therefore sets and restores
    both.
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
    with suppress(RuntimeError):  # raised if the user has set only torch's newer TF32 flags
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
