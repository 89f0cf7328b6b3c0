"""How a network is trained: the `train` block of params.yaml."""

import math
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from numpy.random import SeedSequence
from pydantic import AfterValidator, Field

from calibayes.ensembles.options import Adversary, Epsilon, Loss
from calibayes.errors import InputError
from calibayes.settings import Epochs, Members, NonNegative, Positive, Processes, Settings, Whole
from calibayes.vision.own_code import is_own

IMAGENET = "imagenet"

_SMALLEST_IMAGE = {"3x3": 8, "7x7": 29}  # below that, the poolings leave no pixel
_LARGEST_FOR_3X3 = 64


def _is_architecture(name: str) -> str:
    is_named = re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*", name)
    if name not in ("densenet121", "mlp", "vgg") and (not is_named or ".py:" in name):
        raise ValueError("must be densenet121, mlp, vgg, or module:function as in nets.small:build")
    return name


class Recipe(Settings):
    architecture: Annotated[str, AfterValidator(_is_architecture)] = "densenet121"
    members: Members = 1
    mc_dropout: Annotated[NonNegative, Field(lt=1)] = 0.0
    loss: Loss = "nll"
    adversarial: Adversary = "none"
    epsilon: Epsilon = 0.01
    epochs: Epochs = 6
    batch_size: Annotated[Whole, Field(ge=2)] = 64  # batch normalisation needs two images
    learning_rate: Positive = 0.05
    warm_up: Annotated[NonNegative, Field(lt=1)] = 0.2
    momentum: Annotated[NonNegative, Field(lt=1)] = 0.9
    weight_decay: NonNegative = 5e-4
    stem: Literal["auto", "3x3", "7x7"] = "auto"
    weights: str = "random"  # or IMAGENET, or a file
    crop: Annotated[Whole, Field(ge=0)] = 0
    flip: bool = False
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    deterministic: bool = False  # on CUDA, at the price of cuDNN's tuning and TF32
    processes: Processes = 1

    def seeds(self, seed: int) -> list[int]:
        """One for each network to train. More members add to the list, and change none."""
        others = range(1, 1 if self.mc_dropout else self.members)
        return [seed, *(int(SeedSequence([seed, each]).generate_state(1)[0]) for each in others)]

    def check(self) -> None:
        """Refuse keys that do not go together."""
        if self.weights != "random" and self.architecture != "densenet121":
            raise InputError(f"train.weights: must be random for the {self.architecture}.")
        if self.mc_dropout and is_own(self.architecture):
            raise InputError("train.mc_dropout: must be 0 for a network of your own.")
        if self.mc_dropout and self.members == 1:
            raise InputError("train.mc_dropout: set `members` to the number of masks to average.")

    def learning_rate_at(self, done: float) -> float:
        """The rate once the share `done` of all steps is over: a linear rise, then a cosine."""
        if done < self.warm_up:
            return self.learning_rate * done / self.warm_up
        decayed = (done - self.warm_up) / (1 - self.warm_up)
        return self.learning_rate * (1 + math.cos(math.pi * decayed)) / 2

    def weights_file(self, project: Path) -> Path | None:
        """The user's own starting weights, if there are any."""
        if self.weights in ("random", IMAGENET):
            return None
        if not (path := project / Path(self.weights).expanduser()).is_file():
            raise InputError(f"train.weights: must be random, imagenet or a file, not {path}.")
        return path

    def for_images(self, count: int, height: int, width: int) -> Self:
        """With the stem chosen. Raises InputError if such images cannot be trained on."""
        stem, side = self.stem, min(height, width)
        if stem == "auto":
            stem = "3x3" if side <= _LARGEST_FOR_3X3 else "7x7"
        if self.architecture == "densenet121" and side < _SMALLEST_IMAGE[stem]:
            raise InputError(
                f"train.stem: {stem} needs images of at least {_SMALLEST_IMAGE[stem]} pixels, and "
                f"these have {side}. Raise the data set's `size`."
            )
        if self.crop >= side:
            raise InputError(
                f"train.crop: it is the padding, and must be below the images' {side}."
            )
        if min(self.batch_size, count) < 2 * self.processes:
            raise InputError("train.processes: each needs two images of a batch. Raise batch_size.")
        return self.model_copy(update={"stem": stem})
