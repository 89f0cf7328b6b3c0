"""Estimates of `DecoupledBNN`'s time and memory on one core, from timings on an AMD EPYC."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from calibayes.calibrators.base import Cost

# The next five constants are durations in seconds.
_STEP_PER_LAYER = 2.5e-4  # The overhead of one layer in a training step, for a whole group.
_PRODUCT = 2.5e-11  # One multiplication and addition within a matrix product.
_ACTIVATION = 4e-9
_WEIGHT = 1.2e-8
_SAMPLED_WEIGHT = 1.5e-8
_TRIAL_STEPS = 2000


def epochs_of(settings: Any) -> int:
    """Return the number of training epochs: by default 1,000 for KL, and 2,000 otherwise."""
    return int(settings.epochs or (1000 if settings.alpha == 1 else 2000))


def training_cost(settings: Any, rows: int, classes: int) -> Cost:
    """Estimate the memory and the time of training one network."""
    widths = (classes, *settings.hidden, classes)
    steps = epochs_of(settings) * math.ceil(rows / settings.batch_size)
    batch = min(rows, settings.batch_size)
    weights, samples = weight_count(widths), settings.train_samples
    first, activations = weight_count(widths[:2]), sum(widths[1:]) * samples * batch
    products = batch * (4 * first + 6 * samples * (weights - first))
    # Training holds this many arrays of the weights' size.
    copies = 14 + (3 * samples if settings.sampling == "weights" else 0)
    return Cost(
        megabytes=4 * (copies * weights + 8 * activations) / 1e6,
        seconds=steps * (products * _PRODUCT + activations * _ACTIVATION + weights * _WEIGHT),
        shared_seconds=steps * (len(widths) * _STEP_PER_LAYER + activations * _ACTIVATION),
    )


def sample_seconds(settings: Mapping[str, Any], rows: int, classes: int) -> float:
    """Estimate the seconds to predict all rows with one sample of the weights."""
    widths = (classes, *settings["hidden"], classes)
    per_row = weight_count(widths) * _PRODUCT + sum(widths[1:]) * _ACTIVATION / 4
    return rows * per_row + weight_count(widths) * _SAMPLED_WEIGHT


def trial_settings(rows: int) -> dict[str, Any]:
    """Return settings that limit training to about 2,000 steps."""
    return {"epochs": min(1000, math.ceil(_TRIAL_STEPS / (rows / 100)))}


def weight_count(widths: Sequence[int]) -> int:
    """Return the number of weights and biases in a network with layers of these widths."""
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
