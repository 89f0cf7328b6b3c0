"""Training a group of decoupled networks in one pass."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from calibayes.calibrators.decoupled.costs import epochs_of, training_cost
from calibayes.calibrators.decoupled.prediction import DecoupledNetwork
from calibayes.data.rows import Rows
from calibayes.errors import DivergedError, InputError
from calibayes.execution.devices import resolve_device, to_device
from calibayes.gvi.backprop import LocalReparameterisation, by_autograd
from calibayes.gvi.network import ReluNetwork
from calibayes.gvi.posterior import MeanField
from calibayes.gvi.training import DataTerm, Objective, TrainingRows, train
from calibayes.settings import seed_of

_MAX_MEGABYTES = 100_000


@torch.inference_mode(False)  # Callers often compute their logits in inference mode.
def fit_networks(group: Sequence[Any], data: Rows) -> list[DecoupledNetwork | DivergedError]:
    """Train networks whose settings differ only in alpha, beta and the starting variance."""
    shared = group[0]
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
    mean, log_variance, loss, divergence = (each.cpu().numpy() for each in parts)
    return [
        _divergence_error(settings, data)
        if history.diverged[model]
        else DecoupledNetwork(
            np.array(network.widths),
            mean[model].copy(),
            log_variance[model].copy(),
            seed,
            settings.samples,
            history_nll=loss[model].copy(),
            history_divergence=divergence[model].copy(),
        )
        for model, settings in enumerate(group)
    ]


def _divergence_error(settings: Any, data: Rows) -> DivergedError:
    names = ("hidden", "alpha", "beta", "learning_rate", "initial_log_variance")
    listed = ", ".join(f"{name}={getattr(settings, name)!r}" for name in names)
    return DivergedError(
        f"DecoupledBNN({listed}) diverged: its objective or gradient overflowed. Lower "
        f"learning_rate or beta, or scale the logits, which reach {np.abs(data.logits).max():.3g}."
    )
