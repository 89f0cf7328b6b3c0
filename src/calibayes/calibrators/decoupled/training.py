"""Training several `DecoupledBNN` networks together in one pass."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from calibayes.calibrators.anchor import find_offsets
from calibayes.calibrators.base import Outcome
from calibayes.calibrators.decoupled.costs import epochs_of, training_cost
from calibayes.calibrators.decoupled.prediction import DecoupledNetwork
from calibayes.data.rows import Rows
from calibayes.errors import DivergedError, InputError
from calibayes.execution.devices import resolve_device, to_device
from calibayes.gvi.backprop import LocalReparameterisation, by_autograd
from calibayes.gvi.network import ReluNetwork
from calibayes.gvi.posterior import MeanField
from calibayes.gvi.training import DataTerm, Objective, TrainingRows, train
from calibayes.model.steps import Rescale, Step, transformed
from calibayes.settings import seed_of

_MAX_MEGABYTES = 100_000
# A range is the distance from a row's smallest logit to its largest.
_USUAL_RANGE, _MIN_RANGE, _MAX_RANGE = 8.0, 0.1, 200.0
_MAX_UNIT = 1e12


@torch.inference_mode(False)  # Callers often compute their logits in inference mode.
def fit_networks(group: Sequence[Any], data: Rows) -> list[Outcome]:
    """Train networks whose settings differ only in alpha, beta and the starting variance."""
    shared, data = group[0], transformed(data, scaling := _find_scaling(data))
    if (needed := training_cost(shared, *data.logits.shape).megabytes) > _MAX_MEGABYTES:
        raise InputError(
            f"DecoupledBNN would need about {needed / 1000:,.0f} GB to train, and the limit is "
            f"{_MAX_MEGABYTES // 1000} GB. Lower hidden, train_samples or batch_size."
        )
    seed = seed_of(shared)
    generator = torch.Generator().manual_seed(seed)
    network = ReluNetwork((len(data.classes), *shared.hidden, len(data.classes)))
    device = resolve_device(shared.device)
    place = partial(to_device, device=device)

    start = torch.randn(2, network.size, generator=generator, dtype=torch.float32).to(device)
    posterior = MeanField(*(part.repeat(len(group), 1) for part in start))
    for model, settings in enumerate(group):
        if settings.initial_log_variance is not None:
            posterior.log_variance[model] = settings.initial_log_variance
        elif settings.alpha != 1:
            posterior.log_variance[model] = -10

    samples, robustness = shared.train_samples, shared.robustness
    data_term: DataTerm = LocalReparameterisation(network, samples, robustness, generator)
    if shared.sampling == "weights":
        sample = partial(network.sample_weights, samples=samples, generator=generator)
        data_term = by_autograd(sample, robustness)
    alphas, betas = [each.alpha for each in group], [each.beta for each in group]
    rows = TrainingRows.of(data.logits, data.labels, data.weights, place)
    history = train(
        posterior,
        Objective(data_term, alphas, betas, posterior.mean),
        rows,
        epochs=epochs_of(shared),
        batch_size=shared.batch_size,
        learning_rate=lambda _: shared.learning_rate,
        shuffle=lambda: place(torch.randperm(len(data), generator=generator)),
    )
    parts = *posterior, history.loss / rows.weights.sum(), history.divergence
    widths = np.array(network.widths)
    outcomes: list[Outcome] = []
    for model, settings in enumerate(group):
        mean, log_variance, nll, divergence = (each[model].cpu().numpy().copy() for each in parts)
        curves = {"history_nll": nll, "history_divergence": divergence}
        last = DecoupledNetwork(widths, mean, log_variance, seed, settings.samples, **curves)
        steps = [*scaling, last]
        outcomes.append(_divergence_error(settings, data) if history.diverged[model] else steps)
    return outcomes


def _divergence_error(settings: Any, data: Rows) -> DivergedError:
    names = ("hidden", "alpha", "beta", "learning_rate", "initial_log_variance")
    listed = ", ".join(f"{name}={getattr(settings, name)!r}" for name in names)
    return DivergedError(
        f"DecoupledBNN({listed}) diverged: its objective or gradient overflowed. Lower "
        f"learning_rate or beta, or scale the logits, which reach {np.abs(data.logits).max():.3g}."
    )


def _find_scaling(rows: Rows) -> list[Step]:
    """Return a rescaling of unusually large, small or offset logits to suit the network's prior."""
    logits, classes = rows.logits, len(rows.classes)
    if (offsets := find_offsets(rows)) is not None:  # This network also sees a row's overall level.
        offsets = offsets + np.median(logits - offsets)
    typical = float(np.median(np.ptp(logits if offsets is None else logits - offsets, axis=1)))
    unit = typical / _USUAL_RANGE
    if _MIN_RANGE <= typical <= _MAX_RANGE or not 1 / _MAX_UNIT < unit < _MAX_UNIT:
        return [] if offsets is None else [Rescale(offsets)]
    offsets = np.full(classes, np.median(logits)) if offsets is None else offsets
    return [Rescale(offsets, np.full(classes, unit))]
