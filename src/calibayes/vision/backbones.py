"""Network architectures that map normalised (n, channels, height, width) pixels to logits."""

import inspect
import math
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from calibayes.errors import InputError, explaining, quote
from calibayes.vision.images import Shape
from calibayes.vision.own_code import CODE_FILE, is_own, own_function

_UNITS = 200  # the width of each fully connected layer, as in the deep ensembles paper


class Backbone(NamedTuple):
    """A network's layers, its number of input channels, and where dropout is applied."""

    body: nn.Module
    channels: int  # the number of input channels; a grey image is repeated to fill them
    dropped: list[nn.Module]  # the layers whose outputs dropout is applied to


def build(architecture: str, shape: Shape, classes: int, stem: str, code: Path | None) -> Backbone:
    """Create an untrained network of the named architecture, for images of the given shape."""
    if is_own(architecture):
        return Backbone(_own(architecture, shape, classes, code), shape[2], [])
    if architecture == "densenet121":
        return _densenet(classes, stem)
    hidden = {"mlp": _mlp, "vgg": _vgg}[architecture](shape)
    body = nn.Sequential(*hidden, nn.Linear(_UNITS, classes))
    return Backbone(body, shape[2], [layer for layer in hidden if isinstance(layer, nn.ReLU)])


def _own(architecture: str, shape: Shape, classes: int, code: Path | None) -> nn.Module:
    """Build a user's network, and check it by running it on two blank images.

    That run also initialises any lazy layers.
    """
    if code is None or not code.exists():
        raise InputError(f"The network {architecture} needs {CODE_FILE} beside its weights.")
    size = shape[2], shape[0], shape[1]
    with own_function(architecture, code) as function:
        with explaining(f"{architecture} must take (shape, classes)", TypeError):
            inspect.signature(function).bind(size, classes)
        if not isinstance(body := function(size, classes), nn.Module):
            raise InputError(f"{architecture} must return a torch.nn.Module, not {quote(body)}.")
        with explaining(f"{architecture} fails on two images of the shape {size}", RuntimeError):
            logits = body.eval()(torch.zeros(2, *size))
    if (found := tuple(getattr(logits, "shape", ()))) != (2, classes):
        raise InputError(
            f"For two images, {architecture} must give (2, {classes}) logits, not {found}."
        )
    return body.train()


def _densenet(classes: int, stem: str) -> Backbone:
    """Build torchvision's DenseNet-121.

    The "3x3" stem, for small images, replaces the first 7x7 convolution and removes the pooling
    after it.
    """
    from torchvision.models import densenet121  # imported here, because the import takes seconds

    body = densenet121(num_classes=classes)
    if stem == "3x3":
        body.features.conv0 = nn.Conv2d(3, 64, kernel_size=3, padding=1, bias=False)
        body.features.pool0 = nn.Identity()
        nn.init.kaiming_normal_(body.features.conv0.weight)
    return Backbone(body, 3, [each for name, each in body.named_modules() if "conv2" in name])


def _mlp(shape: Shape) -> list[nn.Module]:
    return [nn.Flatten(), *_dense(math.prod(shape)), *_dense(_UNITS), *_dense(_UNITS)]


def _vgg(shape: Shape) -> list[nn.Module]:
    """Return VGG-style layers, which halve the image until its shorter side is at most 4 pixels."""
    (height, width, channels), wide = shape, 32
    layers: list[nn.Module] = []
    while min(height, width) > 4:
        for inputs in (channels, wide):
            convolution = nn.Conv2d(inputs, wide, kernel_size=3, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(wide), nn.ReLU()]
        layers.append(nn.MaxPool2d(2))
        height, width, channels, wide = height // 2, width // 2, wide, min(2 * wide, 256)
    return [*layers, nn.Flatten(), *_dense(height * width * channels)]


def _dense(inputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, _UNITS, bias=False), nn.BatchNorm1d(_UNITS), nn.ReLU()]
