"""Training of `AnchoredBNN`'s network, with a schedule that needs no tuning."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from calibayes.calibrators.anchored.gradient import MirroredSamples
from calibayes.calibrators.anchored.inputs import Standardiser, training_inputs
from calibayes.calibrators.anchored.prediction import SAMPLES_AT_ONCE, AnchoredNetwork
from calibayes.calibrators.anchored.weights import SUMMARY, Weights
from calibayes.data.arrays import Array, Floats, Indices, namespace
from calibayes.data.containers import to_numpy
from calibayes.data.rows import Rows
from calibayes.errors import DivergedError, warn
from calibayes.execution.devices import resolve_device, to_device
from calibayes.gvi.posterior import MeanField
from calibayes.gvi.training import Objective, TrainingRows, train
from calibayes.settings import seed_of

_STEPS = 200
_MIN_LOGITS_PER_STEP = 8000  # A smaller training step is no faster, so it gets more samples.
_MIN_ROWS_FOR_MEAN = 200  # With fewer rows, averaging over samples beats the posterior mean.
_ROWS_FOR_MEAN_SCALE = 400
_MAX_GAIN = 0.02  # A fit that is more nats per row from an optimum has not converged.
_EVEN_SHARE = 0.3  # Every row gets this share of the mean priority, in case it only seems easy.


def fit_network(settings: Any, data: Rows) -> AnchoredNetwork:
    """Train the network. Warn if it has not converged, and raise DivergedError if it overflows."""
    inputs, standardiser = training_inputs(data)
    usual = _schedule(*data.scores.shape)[1]
    for epochs in [settings.epochs] if settings.epochs else [usual, 3 * usual]:
        if (step := _train(standardiser, settings, data, inputs, epochs)).converged:
            break
    else:
        warn(f"AnchoredBNN has not converged after {epochs} epoch(s). Raise `epochs`.")
    if data.weights.sum() < _MIN_ROWS_FOR_MEAN:
        return step
    few = data.take(np.random.default_rng(0).permutation(len(data))[:_ROWS_FOR_MEAN_SCALE])
    scale = replace(step, samples=SAMPLES_AT_ONCE).best_mean_scale(few.logits, few.weights)
    return replace(step, mean_scale=scale)


def _placement(device: str) -> Callable[[Any], Array]:
    """Return the function that moves an array to the device on which the network trains."""
    if device in ("cpu", "auto"):  # Importing torch would take longer than most fits in NumPy.
        return np.asarray
    return partial(to_device, device=resolve_device(device))


def _schedule(rows: int, classes: int) -> tuple[int, int]:
    """Return the batch size and the number of epochs for a training set of the given size."""
    size = max(1, rows / 5000)
    batch_size = math.ceil(np.clip(15_000 / classes, 128, 400) * size**0.5)
    steps = _STEPS * min(size**0.25, 2)
    return batch_size, max(3, round(steps / math.ceil(rows / batch_size)))


def _learning_rate(done: float) -> float:
    """Return the learning rate: it rises for 10% of training, and falls to 0 in the last 60%."""
    return 0.12 * min(done / 0.1, 1, (1 - done) / 0.6)


def _start(layout: Weights, rows: float, random: np.random.Generator) -> MeanField:
    """Return an initial posterior over the weights, whose mean network is temperature scaling.

    A group whose weights start as noise, or whose units bend in the wrong places, has its scale
    shrunk before it can learn. So the variances start lower with more rows, and the units of
    `shared` face in all directions.
    """
    mean, log_variance = np.zeros((2, layout.size), np.float32)
    hidden_input, shared_input = slice(layout.sizes[0]), layout.shared_input(mean)
    mean[hidden_input] = random.standard_normal(layout.sizes[0])
    angles = 2 * np.pi * (np.arange(layout.units) + 0.5) / layout.units
    shared_input[:, :2] = 1.5 * np.column_stack([np.cos(angles), np.sin(angles)])
    shared_input[:, 2:] = random.normal(0, 0.7, (layout.units, SUMMARY))
    # A point estimate's variance is unused, and stays at the prior's, where it costs nothing.
    log_variance[: layout.random] = np.clip(-2 - 2 * np.log(rows / 100), -5, -2)
    log_variance[hidden_input] = -5
    return MeanField(mean[None], log_variance[None])


def _remaining_gain(posterior: MeanField, gradient: MeanField, layout: Weights) -> float:
    """Estimate how far training is from an optimum, as the nats a natural-gradient step gains.

    The gain is 0 at an optimum, where each variance is the reciprocal of its weight's curvature.
    """
    variance = namespace(posterior.mean).exp(posterior.log_variance)
    gains = gradient.mean**2 * variance / 2 + gradient.log_variance**2
    return float(gains[:, : layout.random].sum())


def _train(
    standardiser: Standardiser, settings: Any, data: Rows, inputs: Array, epochs: int
) -> AnchoredNetwork:
    """Train the network from its initial weights for the given number of epochs."""
    seed, classes = seed_of(settings), len(data.classes)
    batch_size = _schedule(len(data), classes)[0]
    place, count = _placement(settings.device), float(data.weights.sum())
    layout, random = Weights(classes), np.random.default_rng(seed)
    visits = visits_of(inputs[np.arange(len(data)), data.labels], data.weights, batch_size)
    with np.errstate(over="ignore"):  # Weights too large for float32 are reported as a divergence.
        rows = TrainingRows.of(inputs, data.labels, data.weights / visits, place)
    posterior = MeanField(*map(place, _start(layout, count, random)))
    pairs = int(
        np.clip(_MIN_LOGITS_PER_STEP // (min(batch_size, len(rows.labels)) * classes), 1, 8)
    )
    data_term = MirroredSamples(standardiser, pairs, settings.robustness, random, place)
    history = train(
        posterior,
        Objective(data_term, [settings.alpha], [1], posterior.mean),
        rows,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=_learning_rate,
        shuffle=lambda: place(sample_epoch(visits, random)),
        second_moment_decay=0.99,
    )
    if history.diverged[0]:
        raise DivergedError(
            f"AnchoredBNN(alpha={settings.alpha}) diverged: its objective or gradient overflowed. "
            f"Use an alpha nearer to 1, or scale down the sample weights, which reach "
            f"{data.weights.max():.3g}."
        )
    parts = *posterior, history.loss / count, history.divergence
    arrays: list[Array] = [to_numpy(each[0]).astype(np.float32) for each in parts]
    mean, log_variance, nll, divergence = arrays
    return AnchoredNetwork(
        standardiser,
        mean,
        log_variance,
        seed,
        settings.samples,
        smoothing=1 / (count + 1),
        history_nll=nll,
        history_divergence=divergence,
        converged=_remaining_gain(posterior, history.gradient, layout) / count < _MAX_GAIN,
        preserve_predictions=settings.preserve_predictions,
    )


def visits_of(log_probs: Floats, weights: Floats, batch_size: int) -> Floats:
    """Return how often an epoch should sample each row, which is more often for harder rows.

    `log_probs` holds each label's log-probability. The method is importance sampling. Most
    rows are classified correctly with high confidence, and have almost no gradient, so an epoch
    visits the other rows more often. Dividing a row's weight by its visits keeps the gradient
    unbiased.
    """
    if len(weights) <= 2 * batch_size:  # With so few rows, visiting each once has less noise.
        return np.ones(len(weights))
    misses = 1e-3 - np.expm1(log_probs.astype(np.float64))
    needs: Floats = weights * (misses + _EVEN_SHARE * np.average(misses, weights=weights))
    return needs / float(needs.mean())


def sample_epoch(visits: Floats, random: np.random.Generator) -> Indices:
    """Return one epoch's shuffled row indices, in which row i occurs about `visits[i]` times."""
    order = random.permutation(len(visits))
    points = np.arange(len(visits)) + random.random()
    return random.permutation(order[np.searchsorted(np.cumsum(visits[order][:-1]), points)])
