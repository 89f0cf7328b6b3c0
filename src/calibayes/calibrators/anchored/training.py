"""The one recipe by which every `AnchoredBNN` is trained."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from calibayes.calibrators.anchored.inputs import training_inputs
from calibayes.calibrators.anchored.network import AnchoredNetwork
from calibayes.calibrators.anchored.weights import SUMMARY
from calibayes.errors import DivergedError, warn
from calibayes.execution.devices import resolve_device
from calibayes.gvi.training import Objective, TensorRows, by_autograd, train
from calibayes.predictions import Predictions
from calibayes.settings import seed_of
from calibayes.storage.model_file import Arrays

_STEPS = 250
_NUMBERS_FOR_FREE = 12_000  # in a step's logits; below that, a step is all overhead
_MOST_SLACK = 0.02  # nats per row; a fit that is further from an optimum has not converged


@torch.inference_mode(False)  # callers often hold logits inside that mode
def fitted_state(settings: Any, data: Predictions) -> Arrays:
    """Raises DivergedError, and warns if the fit has not converged."""
    inputs, state = training_inputs(data)
    device = resolve_device(settings.device)
    rows = TensorRows.of(inputs, data.labels, data.weights, device)
    batch_size, usual = _schedule(*data.scores.shape)
    for epochs in [settings.epochs] if settings.epochs else [usual, 3 * usual]:
        state |= _train(AnchoredNetwork(state, device), settings, rows, batch_size, epochs)
        if state["converged"]:
            break
    else:
        warn(f"AnchoredBNN has not converged after {epochs} epoch(s). Raise `epochs`.")
    return state | {"smoothing": np.array(1 / (data.weights.sum() + 1))}


def _schedule(rows: int, classes: int) -> tuple[int, int]:
    """The batch size and the number of epochs. Both steps and batches grow slowly with the rows."""
    size = max(1, rows / 5000)
    batch_size = math.ceil(np.clip(25_600 / classes, 128, 512) * size**0.5)
    steps = _STEPS * min(size**0.25, 2)
    return batch_size, max(5, round(steps / math.ceil(rows / batch_size)))


def _learning_rate(done: float) -> float:
    """It rises for a tenth of the steps, holds, and falls to 0 over the last 60%."""
    return 0.12 * min(done / 0.1, 1, (1 - done) / 0.6)


def _train(
    network: AnchoredNetwork, settings: Any, rows: TensorRows, batch_size: int, epochs: int
) -> Arrays:
    seed = seed_of(settings)
    generator = torch.Generator().manual_seed(seed)
    posterior = network.start(generator)
    per_draw = min(batch_size, len(rows.labels)) * (rows.inputs.shape[1] - SUMMARY)
    pairs = int(np.clip(_NUMBERS_FOR_FREE // per_draw, 1, 8))
    sample = partial(network.sample_logits, pairs=pairs, generator=generator)
    objective = Objective(
        by_autograd(sample, settings.robustness),
        alpha=rows.inputs.new_tensor([[settings.alpha]]),
        beta=rows.inputs.new_ones(1, 1),
    )
    history = train(
        posterior,
        objective,
        rows,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=_learning_rate,
        generator=generator,
        second_moment_decay=0.99,
    )
    if history.diverged[0]:
        raise DivergedError(
            f"AnchoredBNN(alpha={settings.alpha}) diverged: its objective or gradient overflowed. "
            f"Bring alpha, and the sample weights, which reach {rows.weights.max():.3g}, nearer 1."
        )
    slack = network.slack(posterior, history.gradient) / float(rows.weights.sum())
    return {
        "seed": np.array(seed),
        "converged": np.array(slack < _MOST_SLACK),
        "mean": posterior.mean[0].cpu().numpy(),
        "log_variance": posterior.log_variance[0].cpu().numpy(),
        "history_nll": history.loss[0].cpu().numpy(),
        "history_divergence": history.divergence[0].cpu().numpy(),
    }
