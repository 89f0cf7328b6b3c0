"""Training an ensemble of small ReLU networks in one pass, with a leading axis of members."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from calibayes.data.arrays import Floats, Indices
from calibayes.ensembles.objectives import AdversarialObjective, Score
from calibayes.ensembles.options import LEAST_VARIANCE
from calibayes.errors import DivergedError, InputError
from calibayes.execution.devices import resolve_device, to_device

_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 40, 3000, 30_000
_LOOKS = 80  # at the held-out rows, more of them early, when few rows are soon learned
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 15, 2000
_MOST_NUMBERS = 10**9  # weights and a batch's activations, of all members
_MEMORY = 0.98  # of the running mean of the weights


class Problem(NamedTuple):
    inputs: Floats  # (n, d), standardised
    targets: NDArray[Any]  # (n,), class numbers or standardised values
    outputs: int
    score: Score


def train(problem: Problem, settings: Any, seed: int) -> tuple[list[NDArray[Any]], Floats]:
    """Each layer's (M, in, out) weights and (M, 1, out) biases, and each member's last epoch.

    Members differ in their start, their batches and the rows that they hold out. Each ends with the
    running mean of its weights from the time when that did best on those rows.
    """
    device, random = resolve_device(settings.device), np.random.default_rng(seed)
    inputs = torch.tensor(problem.inputs, dtype=torch.float32, device=device)
    is_real = problem.targets.dtype.kind == "f"
    targets = torch.tensor(problem.targets, dtype=torch.float32 if is_real else None, device=device)
    widths = [inputs.shape[1], *settings.hidden, problem.outputs]
    _check_size(widths, settings.members, min(settings.batch_size, len(inputs)))
    fitted, held = _split(len(inputs), settings, random)
    per_epoch = math.ceil(fitted.shape[1] / settings.batch_size)
    steps = int(np.clip(_EPOCHS * per_epoch, _FEWEST_STEPS, _MOST_STEPS))
    steps = settings.epochs * per_epoch if settings.epochs else steps

    shapes = _shapes(widths)
    weights = torch.tensor(_start(shapes, settings.members, random), device=device)
    optimiser = torch.optim.Adam([weights.requires_grad_()], fused=True)
    step_size = settings.epsilon * (inputs.amax(0) - inputs.amin(0))
    objective = AdversarialObjective(problem.score, settings.adversarial, step_size)
    noise = torch.Generator(device).manual_seed(seed)

    average, best = weights.detach().clone(), weights.detach().clone()
    lowest, stopped = (torch.full((settings.members,), math.inf, device=device) for _ in range(2))
    looks = set(np.ceil(steps * np.linspace(0, 1, _LOOKS + 1) ** 2).astype(int).tolist())
    batches = islice(_batches(fitted, per_epoch, random), steps)
    for step, batch in enumerate(batches, start=1):
        rows, model = to_device(batch, device), _model(weights, shapes, is_real)
        outputs = model(objective.inputs(model, inputs[rows], targets[rows], noise))
        optimiser.zero_grad()
        objective.losses(outputs, targets[rows]).mean(dim=1).sum().backward()
        done = (step - 1) / steps
        optimiser.param_groups[0]["lr"] = settings.learning_rate * math.cos(math.pi * done / 2) ** 2
        optimiser.step()
        average.lerp_(weights.detach(), max(1 - _MEMORY, 9 / (step + 8)))
        if held.size and step in looks:
            rows = to_device(held, device)
            outputs = _model(average, shapes, is_real)(inputs[rows])
            loss = problem.score.loss(outputs, targets[rows]).mean(dim=1)
            better = loss < lowest
            best = torch.where(better[:, None], average, best)  # a mask as an index would wait
            lowest, stopped = torch.where(better, loss, lowest), torch.where(better, step, stopped)
    if not held.size:
        best, stopped[:] = average, steps
    if not (best.isfinite().all() and stopped.isfinite().all()):
        raise DivergedError(f"A member diverged. Lower learning_rate={settings.learning_rate}.")
    layers = [part.cpu().numpy() for part in _parts(best, shapes)]
    return layers, stopped.cpu().numpy().astype(np.float64) / per_epoch


def _split(rows: int, settings: Any, random: np.random.Generator) -> tuple[Indices, Indices]:
    """(M, ...) rows to fit, and rows to hold out. Those differ between members, if they can."""
    count = int(np.clip(settings.validation_share * rows, _FEWEST_HELD_OUT, _MOST_HELD_OUT))
    count = min(count, max(rows // 3, int(settings.validation_share * rows)))
    count *= settings.validation_share > 0
    order = random.permutation(rows)
    orders = np.stack([np.roll(order, -member * count) for member in range(settings.members)])
    return orders[:, count:], orders[:, :count]


def _batches(rows: Indices, per_epoch: int, random: np.random.Generator) -> Iterator[Indices]:
    while True:
        yield from np.array_split(random.permuted(rows, axis=1), per_epoch, axis=1)


def _check_size(widths: Sequence[int], members: int, batch: int) -> None:
    numbers = members * (sum(map(math.prod, _shapes(widths))) + batch * sum(widths))
    if numbers > _MOST_NUMBERS:
        raise InputError(
            f"The ensemble would hold {numbers:,} weights and activations, and the limit is "
            f"{_MOST_NUMBERS:,}. Lower members, hidden or batch_size."
        )


def _shapes(widths: Sequence[int]) -> list[tuple[int, int]]:
    return [shape for a, b in pairwise(widths) for shape in ((a, b), (1, b))]


def _start(
    shapes: Sequence[tuple[int, int]], members: int, random: np.random.Generator
) -> NDArray[np.float32]:
    """(M, weights), uniform within 1 / sqrt(the layer's inputs), as torch starts a layer."""
    inputs = np.repeat([a for a, _ in shapes[::2]], 2)
    bounds = np.repeat(inputs**-0.5, list(map(math.prod, shapes)))
    return random.uniform(-bounds, bounds, (members, len(bounds))).astype(np.float32)


def _parts(weights: Tensor, shapes: Sequence[tuple[int, int]]) -> list[Tensor]:
    parts = weights.split(list(map(math.prod, shapes)), dim=1)
    return [part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)]


def _model(
    weights: Tensor, shapes: Sequence[tuple[int, int]], is_real: bool
) -> Callable[[Tensor], Tensor]:
    parts = _parts(weights, shapes)

    def outputs(values: Tensor) -> Tensor:
        for layer, (weight, bias) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
            values = torch.baddbmm(bias, values.relu() if layer else values, weight)
        if not is_real:
            return values
        mean, raw = values.unbind(-1)
        variance = torch.nn.functional.softplus(raw) + LEAST_VARIANCE
        return torch.stack([mean, variance.log()], dim=-1)

    return outputs
