"""Initial weights for DenseNet-121, from ImageNet pretraining, Hugging Face or a user's file."""

import re
from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from calibayes.errors import InputError
from calibayes.execution.progress import log
from calibayes.storage.downloads import Remote, fetch, local_copy
from calibayes.vision.network import Network
from calibayes.vision.recipe import IMAGENET, Recipe

REMOTE = Remote(
    "https://download.pytorch.org/models/densenet121-a639ec97.pth",
    "a639ec97d7c33b07ae66f0b5fb7d0192f95a3b11b7576c66c0126c2a727c4395",
    "sha256",
)

_IMAGENET_PIXELS = {"pixel_mean": (0.485, 0.456, 0.406), "pixel_std": (0.229, 0.224, 0.225)}
_DAMAGE = SafetensorError, UnpicklingError, RuntimeError, EOFError, LookupError, AttributeError


def initial_weights(recipe: Recipe, project: Path) -> Path | None:
    """Return the file of initial weights, after any download, or None for random weights."""
    if (own := recipe.weights_file(project)) or recipe.weights == "random":
        return own
    return imagenet_file() if recipe.weights == IMAGENET else _hub_file(recipe.weights)


def _hub_file(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "model.safetensors"))
    except (OSError, ValueError) as error:
        raise InputError(
            f"train.weights: {name} is no file, and its model.safetensors could not be downloaded "
            f"from Hugging Face ({str(error).strip().splitlines()[0]}) Check the name, or download "
            "that file yourself and give its path."
        ) from None


def imagenet_file() -> Path:
    """Return the path of the ImageNet weights, and download them if there is no local copy."""
    for folder in (local_copy(IMAGENET), Path(torch.hub.get_dir(), "checkpoints")):
        if folder and (folder / REMOTE.name).is_file():
            return folder / REMOTE.name
    return fetch(IMAGENET, [REMOTE]) / REMOTE.name


def start_from(network: Network, path: Path) -> None:
    """Load pretrained weights from a file into a DenseNet-121.

    The classifier layer starts at zero, so that its first gradients do not disturb the pretrained
    layers. The first layer keeps its random weights if its shape differs from that in the file.
    """
    given = {name: torch.tensor(values)[:, None, None] for name, values in _IMAGENET_PIXELS.items()}
    given |= {_our_name(name): tensor for name, tensor in _tensors(path).items()}
    state = network.state_dict()
    for name, own in state.items():
        if name.startswith("body.classifier") or name.endswith("num_batches_tracked"):
            own.zero_()
        elif name in given and given[name].shape == own.shape:
            own.copy_(given[name])
        elif name == "body.features.conv0.weight" and name in given:
            log.info("The initial weights have another stem, so the first layer starts at random")
        else:
            missing = name.removeprefix("body.")
            raise InputError(f"{path} holds no DenseNet-121: {missing} is missing or misshapen.")


def _tensors(path: Path) -> Mapping[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
        content = content.get("state_dict", content.get("model", content))
        return {name: each for name, each in content.items() if isinstance(each, Tensor)}
    except _DAMAGE:
        raise InputError(
            f"{path} is damaged or is not a state dict. Pickled models are never loaded, so save "
            "the weights with torch.save(model.state_dict(), path)."
        ) from None


def _our_name(name: str) -> str:
    """Convert a weight's name in a user's file to its name in `Network`.

    This removes any wrapper's prefix, and renames torchvision's "norm.1" to "norm1".
    """
    name = re.sub(r"(norm|conv)\.([12])\.", r"\1\2.", name)
    return re.sub(r"^(.*\.)?(?=features\.)", "body.", name)
