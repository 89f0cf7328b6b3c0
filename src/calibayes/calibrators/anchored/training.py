"""Training of `AnchoredBNN`'s network, with a schedule that needs no tuning."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from calibayes.calibrators.anchored.gradient import MirroredSamples
from calibayes.calibrators.anchored.inputs import TrainingInputs
from calibayes.calibrators.anchored.prediction import SAMPLES_AT_ONCE, AnchoredNetwork
from calibayes.calibrators.anchored.weights import FEW_CLASSES, SUMMARY, Weights
from calibayes.data.arrays import Array, Floats, Indices, namespace
from calibayes.data.containers import to_numpy
from calibayes.data.rows import Rows
from calibayes.errors import DivergedError, warn
from calibayes.execution.devices import resolve_device, to_device
from calibayes.gvi.posterior import MeanField
from calibayes.gvi.training import Objective, TrainingRows, train
from calibayes.settings import seed_of

_STEPS = 100
_MIN_LOGITS_PER_STEP = 8000  # A smaller training step is no faster, so it gets more samples.
_MIN_ROWS_FOR_MEAN = 200  # With fewer rows, averaging over samples beats the posterior mean.
_LOGITS_FOR_MEAN_SCALE, _ROWS_FOR_MEAN_SCALE = 10_000, (16, 400)
_MAX_GAIN = 0.02  # A fit that is more nats per row from an optimum has not converged.
#: The noise of the batches makes each labelled class's bias seem up to this many nats from its
#: optimum, times the batches in an epoch: (1 - b) / (1 + b) / 2, where b is Adam's momentum.
_NOISE, _DECAYS = 0.04, (0.85, 0.99)
#: Training also continues if it would still gain this share of the loss, and this many nats.
_WORTHWHILE_SHARE, _WORTHWHILE_NATS = 0.02, 8
_EVEN_SHARE = 0.6  # Every row gets this share of the mean priority, in case it only seems easy.


def fit_network(settings: Any, data: Rows) -> AnchoredNetwork:
    """Train the network. Warn if it has not converged, and raise DivergedError if it overflows."""
    step = _train(settings, data, TrainingInputs.of(data))
    if not step.converged:
        warn(
            f"AnchoredBNN has not converged after {len(step.history_nll)} epoch(s). Raise `epochs`."
        )
    if data.weights.sum() < _MIN_ROWS_FOR_MEAN:
        return step
    count = np.clip(_LOGITS_FOR_MEAN_SCALE // len(data.classes), *_ROWS_FOR_MEAN_SCALE)
    few = data.take(np.random.default_rng(0).permutation(len(data))[:count]).with_finite_scores()
    scale = replace(step, samples=SAMPLES_AT_ONCE).best_mean_scale(few.logits, few.weights)
    return replace(step, mean_scale=scale)


def _placement(device: str) -> Callable[[Any], Array]:
    """Return the function that moves an array to the device on which the network trains."""
    if device in ("cpu", "auto"):  # Importing torch would take longer than most fits in NumPy.
        return np.asarray
    return partial(to_device, device=resolve_device(device))


def _schedule(rows: int, classes: int) -> tuple[int, int]:
    """Return the batch size and the number of epochs for rows of so many (sampled) classes."""
    size = max(1, rows / 5000)
    batch_size = math.ceil(np.clip(15_000 / classes, 128, 400) * size**0.5)
    steps = _STEPS * min((1 if classes <= FEW_CLASSES else 2) * size**0.5, 4)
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
    hidden_input, shared_input = (
        layout.places.get("hidden_input", slice(0)),
        layout.shared_input(mean),
    )
    mean[hidden_input] = random.standard_normal(hidden_input.stop)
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


def _train(settings: Any, data: Rows, inputs: TrainingInputs) -> AnchoredNetwork:
    """Train the network in up to three rounds, each of which is twice as long as the one before."""
    seed, width, labels = seed_of(settings), len(inputs.counts), inputs.labels
    batch_size, usual = _schedule(len(data), width)
    place, count = _placement(settings.device), float(data.weights.sum())
    layout, random = Weights(len(data.classes), not inputs.is_sampled), np.random.default_rng(seed)
    visits = visits_of(inputs.matrix[np.arange(len(data)), labels], data.weights, batch_size)
    with np.errstate(over="ignore"):  # Weights too large for float32 are reported as a divergence.
        rows = TrainingRows.of(inputs.matrix, labels, data.weights / visits, place)
    posterior = MeanField(*map(place, _start(layout, count, random)))
    pairs = int(np.clip(_MIN_LOGITS_PER_STEP // (min(batch_size, len(data)) * width), 1, 8))
    data_term = MirroredSamples(inputs, layout, pairs, settings.robustness, random, place)
    objective, losses, divergences = (
        Objective(data_term, [settings.alpha], [1], posterior.mean),
        [],
        [],
    )
    noise = _NOISE * math.ceil(len(data) / batch_size) * len(np.unique(data.labels))
    for epochs in [settings.epochs] if settings.epochs else [usual, 2 * usual, 4 * usual]:
        history = train(
            posterior,
            objective,
            rows,
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=_learning_rate,
            shuffle=lambda: place(sample_epoch(visits, random)),
            decays=_DECAYS,
        )
        if history.diverged[0]:
            raise DivergedError(
                f"AnchoredBNN(alpha={settings.alpha}) diverged: its objective or gradient "
                "overflowed. Use an alpha nearer to 1, or scale down the sample weights, which "
                f"reach {data.weights.max():.3g}."
            )
        losses.append(history.loss)
        divergences.append(history.divergence)
        gain = _remaining_gain(posterior, history.gradient, layout) - noise
        worthwhile = max(_WORTHWHILE_SHARE * float(history.loss[0, -1]), _WORTHWHILE_NATS)
        if gain < _MAX_GAIN * count and (epochs > usual or gain < worthwhile):
            break
    xp = namespace(posterior.mean)
    parts = *posterior, xp.concat(losses, axis=1) / count, xp.concat(divergences, axis=1)
    arrays: list[Array] = [to_numpy(each[0]).astype(np.float32) for each in parts]
    mean, log_variance, nll, divergence = arrays
    return AnchoredNetwork(
        inputs.standardiser,
        mean,
        log_variance,
        seed,
        settings.samples,
        smoothing=1 / (count + 1),
        has_hidden=not inputs.is_sampled,
        history_nll=nll,
        history_divergence=divergence,
        converged=gain < _MAX_GAIN * count,
        preserve_predictions=settings.preserve_predictions,
    )


def visits_of(log_probs: Array, weights: Floats, batch_size: int) -> Floats:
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
