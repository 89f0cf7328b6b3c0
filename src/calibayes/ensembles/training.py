"""Training all members of an ensemble of small ReLU networks together, in batched operations."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from calibayes.data.arrays import Floats, Indices
from calibayes.data.sampling import Sampling
from calibayes.ensembles import objectives
from calibayes.ensembles.options import MIN_VARIANCE
from calibayes.ensembles.sampling import split_members
from calibayes.errors import DivergedError, InputError, quote, suggest
from calibayes.execution.devices import resolve_device, to_device
from calibayes.settings import seed_of

_EPOCHS, _MIN_STEPS, _MAX_STEPS = 40, 3000, 30_000
# How often the held-out loss is measured. Most measurements come early in training, because a small
# data set is overfitted quickly.
_VALIDATIONS = 80
_MAX_VALUES = 10**9  # the limit on the weights and one batch's activations, over all members
_AVERAGE_DECAY = 0.98  # the decay rate of the moving average of the weights


def train(
    X: Floats, y: NDArray[Any], sampling: Sampling, n_outputs: int, settings: Any
) -> dict[str, NDArray[Any]]:
    """Train M networks on standardised features, and return their weights as named arrays.

    `y` holds class numbers, or standardised floats for regression. The result has `weight.<layer>`
    of the shape (M, inputs, outputs), `bias.<layer>` of the shape (M, 1, outputs), and `epochs`.

    The members differ in their initial weights, their batches and their held-out rows. Each keeps
    the moving average of its weights from the epoch with the lowest loss on its held-out rows.
    """
    is_regression, seed = y.dtype.kind == "f", seed_of(settings)
    scores = objectives.REGRESSION_SCORES if is_regression else objectives.CLASS_SCORES
    if (score := scores.get(name := settings.loss)) is None:
        where = f"{type(settings).__name__}.loss"
        raise InputError(f"{where}: there is no loss {quote(name)}. {suggest(name, scores)}")
    device, random = resolve_device(settings.device), np.random.default_rng(seed)
    inputs = torch.tensor(X, dtype=torch.float32, device=device)
    targets = torch.tensor(y, dtype=torch.float32 if is_regression else None, device=device)
    importance = torch.tensor(sampling.weights, dtype=torch.float32, device=device)
    widths = [inputs.shape[1], *settings.hidden, n_outputs]
    shapes = [shape for a, b in pairwise(widths) for shape in ((a, b), (1, b))]
    activations = min(settings.batch_size, len(inputs)) * sum(widths)
    if (size := settings.members * (sum(map(math.prod, shapes)) + activations)) > _MAX_VALUES:
        raise InputError(
            f"The ensemble would hold {size:,} weights and activations, and the limit is "
            f"{_MAX_VALUES:,}. Lower members, hidden or batch_size."
        )
    fitted, held = split_members(sampling, settings.members, settings.validation_share, random)
    per_epoch = math.ceil(fitted.shape[1] / settings.batch_size)
    steps = int(np.clip(_EPOCHS * per_epoch, _MIN_STEPS, _MAX_STEPS))
    steps = settings.epochs * per_epoch if settings.epochs else steps

    weights = torch.tensor(_initial_weights(shapes, settings.members, random), device=device)
    optimiser = torch.optim.Adam([weights.requires_grad_()], fused=True)
    step_size = settings.epsilon * (inputs.amax(0) - inputs.amin(0))
    objective = objectives.AdversarialObjective(score, settings.adversarial, step_size)
    noise = torch.Generator(device).manual_seed(seed)

    average, best = weights.detach().clone(), weights.detach().clone()
    lowest, stopped = (torch.full((settings.members,), math.inf, device=device) for _ in range(2))
    checks = set(np.ceil(steps * np.linspace(0, 1, _VALIDATIONS + 1) ** 2).astype(int).tolist())
    batches = islice(_batches(fitted, per_epoch, random), steps)
    for step, batch in enumerate(batches, start=1):
        rows = to_device(batch, device)
        model = partial(_forward, _parts(weights, shapes), is_regression)
        outputs = model(objective.inputs(model, inputs[rows], targets[rows], noise))
        optimiser.zero_grad()
        (objective.losses(outputs, targets[rows]) * importance[rows]).mean(dim=1).sum().backward()
        done = (step - 1) / steps
        optimiser.param_groups[0]["lr"] = settings.learning_rate * math.cos(math.pi * done / 2) ** 2
        optimiser.step()
        average.lerp_(weights.detach(), max(1 - _AVERAGE_DECAY, 9 / (step + 8)))
        if held.size and step in checks:
            rows = to_device(held, device)
            outputs = _forward(_parts(average, shapes), is_regression, inputs[rows])
            loss = (score.loss(outputs, targets[rows]) * importance[rows]).mean(dim=1)
            better = loss < lowest
            # Indexing with a mask instead of `where` would make the CPU wait for the GPU.
            best = torch.where(better[:, None], average, best)
            lowest, stopped = torch.where(better, loss, lowest), torch.where(better, step, stopped)
    if not held.size:
        best, stopped[:] = average, steps
    if not (best.isfinite().all() and stopped.isfinite().all()):
        raise DivergedError(f"Training diverged. Lower learning_rate={settings.learning_rate}.")
    names = [f"{part}.{layer}" for layer in range(len(widths) - 1) for part in ("weight", "bias")]
    layers = {k: part.cpu().numpy() for k, part in zip(names, _parts(best, shapes), strict=True)}
    return layers | {"epochs": stopped.cpu().numpy().astype(np.float64) / per_epoch}


def _batches(rows: Indices, per_epoch: int, random: np.random.Generator) -> Iterator[Indices]:
    while True:
        yield from np.array_split(random.permuted(rows, axis=1), per_epoch, axis=1)


def _initial_weights(
    shapes: Sequence[tuple[int, int]], members: int, random: np.random.Generator
) -> NDArray[np.float32]:
    """Return (members, weights) initial values, drawn as torch draws those of a linear layer."""
    inputs = np.repeat([a for a, _ in shapes[::2]], 2)
    bounds = np.repeat(inputs**-0.5, list(map(math.prod, shapes)))
    return random.uniform(-bounds, bounds, (members, len(bounds))).astype(np.float32)


def _parts(weights: Tensor, shapes: Sequence[tuple[int, int]]) -> list[Tensor]:
    parts = weights.split(list(map(math.prod, shapes)), dim=1)
    return [part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)]


def _forward(parts: Sequence[Tensor], is_regression: bool, values: Tensor) -> Tensor:
    """Return each member's class logits or, for regression, its means and log-variances."""
    for layer, (weight, bias) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
        values = torch.baddbmm(bias, values.relu() if layer else values, weight)
    if not is_regression:
        return values
    mean, raw = values.unbind(-1)
    variance = torch.nn.functional.softplus(raw) + MIN_VARIANCE
    return torch.stack([mean, variance.log()], dim=-1)
