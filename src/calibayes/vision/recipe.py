"""The settings for training an image classifier: the `train` block of params.yaml."""

import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from numpy.random import SeedSequence
from pydantic import AfterValidator, Field, model_validator

from calibayes.ensembles.options import Adversary, Epsilon, Loss
from calibayes.errors import InputError
from calibayes.settings import Epochs, Members, NonNegative, Positive, Processes, Settings, Whole
from calibayes.vision.own_code import is_own

IMAGENET = "imagenet"

_MIN_SIDE = {"3x3": 8, "7x7": 29}  # DenseNet's pooling reduces smaller images to nothing
_MAX_SIDE_FOR_3X3 = 64
_ADAMW_RATE = 3e-4  # This suits fine-tuning. SGD's default would destroy pretrained weights.
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_WEIGHT_FILES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")


def _is_architecture(name: str) -> str:
    is_named = re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*", name)
    if name not in ("densenet121", "mlp", "vgg") and (not is_named or ".py:" in name):
        raise ValueError("must be densenet121, mlp, vgg, or module:function as in nets.small:build")
    return name


class Recipe(Settings):
    """The architecture and the training settings of an image classifier or an ensemble of them.

    The field names and values are part of the keys under which trained networks are cached. A new
    field must therefore be left out of a dump while it has its default.
    """

    architecture: Annotated[str, AfterValidator(_is_architecture)] = "densenet121"
    members: Members = 1
    mc_dropout: Annotated[NonNegative, Field(lt=1)] = 0.0
    loss: Loss = "nll"
    adversarial: Adversary = "none"
    epsilon: Epsilon = 0.01
    epochs: Epochs = 6
    batch_size: Annotated[Whole, Field(ge=2)] = 64  # batch normalisation needs two images
    optimizer: Literal["sgd", "adamw"] = Field("sgd", exclude_if=lambda name: name == "sgd")
    learning_rate: Positive = 0.05
    warm_up: Annotated[NonNegative, Field(lt=1)] = 0.2
    momentum: Annotated[NonNegative, Field(lt=1)] = 0.9
    weight_decay: NonNegative = 5e-4
    stem: Literal["auto", "3x3", "7x7"] = "auto"
    # The network enlarges each image until its shorter side has this many pixels.
    input_size: Annotated[Whole, Field(ge=0, le=4096)] = Field(0, exclude_if=lambda size: not size)
    weights: str = "random"  # "random", "imagenet", a name on Hugging Face or the path of a file
    crop: Annotated[Whole, Field(ge=0)] = 0
    flip: bool = False
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    deterministic: bool = False  # makes CUDA repeatable, by disabling cuDNN's tuning and TF32
    processes: Processes = 1

    @model_validator(mode="before")
    @classmethod
    def _with_the_optimizers_rate(cls, given: Any) -> Any:
        is_adamw = isinstance(given, dict) and given.get("optimizer") == "adamw"
        return {"learning_rate": _ADAMW_RATE} | given if is_adamw else given

    def seeds(self, seed: int) -> list[int]:
        """Return a seed for each network of an ensemble. Adding networks keeps earlier seeds."""
        others = range(1, 1 if self.mc_dropout else self.members)
        return [seed, *(int(SeedSequence([seed, each]).generate_state(1)[0]) for each in others)]

    def check(self) -> None:
        """Raise InputError if the training settings contradict each other."""
        if self.weights != "random" and self.architecture != "densenet121":
            raise InputError("train.weights: must be random, except for densenet121.")
        if self.mc_dropout and is_own(self.architecture):
            raise InputError("train.mc_dropout: must be 0 for a network of your own.")
        if self.mc_dropout and self.members == 1:
            raise InputError("train.mc_dropout: set `members` to the number of masks to average.")

    def learning_rate_at(self, done: float) -> float:
        """Return the learning rate after the fraction `done` of all training steps.

        The rate rises linearly during the warm-up, and then falls to 0 on a cosine schedule.
        """
        if done < self.warm_up:
            return self.learning_rate * done / self.warm_up
        decayed = (done - self.warm_up) / (1 - self.warm_up)
        return self.learning_rate * (1 + math.cos(math.pi * decayed)) / 2

    def weights_file(self, project: Path) -> Path | None:
        """Return the user's file of initial weights, or None for random or published weights."""
        if self.weights in ("random", IMAGENET):
            return None
        if not (path := project / Path(self.weights).expanduser()).is_file():
            is_local = path.parent.exists() or path.suffix in _WEIGHT_FILES
            if _HUB_NAME.fullmatch(self.weights) and not is_local:
                return None
            raise InputError(
                "train.weights: must be random, imagenet, a name on Hugging Face such as "
                f"timm/densenet121.tv_in1k, or a file, not {path}."
            )
        return path

    def for_images(self, count: int, height: int, width: int) -> Self:
        """Return the training settings with DenseNet's first layer chosen for this image size.

        Raises InputError if the recipe cannot be used for `count` images of this size.
        """
        stem, stored = self.stem, min(height, width)
        side = max(stored, self.input_size)
        if stem == "auto":
            stem = "3x3" if side <= _MAX_SIDE_FOR_3X3 else "7x7"
        if self.architecture == "densenet121" and side < _MIN_SIDE[stem]:
            raise InputError(
                f"train.stem: {stem} needs images with sides of at least {_MIN_SIDE[stem]} pixels, "
                f"but these images have {side}. Raise train.input_size or the data set's `size`."
            )
        if self.crop >= stored:
            raise InputError(f"train.crop: must be less than the images' side of {stored} pixels.")
        if min(self.batch_size, count) < 2 * self.processes:
            raise InputError("train.processes: batch_size must give each process 2 images or more.")
        return self.model_copy(update={"stem": stem})
