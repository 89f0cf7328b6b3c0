"""How a network is trained: the `train` block of params.yaml."""

import math
from typing import Annotated

from pydantic import Field

from calibayes._settings import Count, NonNegative, Positive, Settings, Whole

_WARM_UP_SHARE = 0.2


class Recipe(Settings):
    epochs: Count = 6
    batch_size: Annotated[Whole, Field(ge=2)] = 64  # batch normalisation needs two images
    learning_rate: Positive = 0.05
    momentum: Annotated[NonNegative, Field(lt=1)] = 0.9
    weight_decay: NonNegative = 5e-4

    def learning_rate_at(self, done: float) -> float:
        """The rate once the share `done` of all steps is over: a linear rise, then a cosine."""
        if done < _WARM_UP_SHARE:
            return self.learning_rate * done / _WARM_UP_SHARE
        decayed = (done - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE)
        return self.learning_rate * (1 + math.cos(math.pi * decayed)) / 2
