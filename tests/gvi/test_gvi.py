"""Compare the fast, batched computations of `gvi` with slow and simple reference versions."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy
from torch.nn.functional import cross_entropy

from calibayes.gvi import backprop, prediction, renyi_divergence
from calibayes.gvi.adam import Adam
from calibayes.gvi.network import ReluNetwork
from calibayes.gvi.posterior import MeanField
from calibayes.gvi.training import Objective, TrainingRows

WIDTHS = [(3, 3), (3, 5, 3), (3, 4, 6, 3)]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def normal(*shape, generator):
    return torch.randn(shape, generator=generator, dtype=torch.float64)


def random_posterior(network, models):
    mean, log_variance = normal(2, models, network.size, generator=seeded(1))
    return MeanField(mean, log_variance / 4 - 2)


def split(flat, widths):
    for inputs, outputs in pairwise(widths):
        count = inputs * outputs
        yield flat[:count].reshape(outputs, inputs), flat[count : count + outputs]
        flat = flat[count + outputs :]


def forward(flat, widths, x):
    for depth, (weight, bias) in enumerate(split(flat, widths)):
        x = (x.relu() if depth else x) @ weight.T + bias
    return x


def samples_of_weights(mean, variance, widths, x, samples, generator):
    noise = normal(samples, len(mean), generator=generator)
    return [forward(mean + variance.sqrt() * each, widths, x) for each in noise]


def samples_of_activations(mean, variance, widths, x, samples, generator):
    noises = [normal(width, samples, len(x), generator=generator) for width in widths[1:]]
    for sample in range(samples):
        h = x
        layers = zip(split(mean, widths), split(variance, widths), noises, strict=True)
        for depth, ((w, b), (w_var, b_var), noise) in enumerate(layers):
            h = h.relu() if depth else h
            h = h @ w.T + b + (h**2 @ w_var.T + b_var).sqrt() * noise[:, sample].T
        yield h


def data_term(sampling, network, samples, robustness):
    if sampling == "activations":
        return backprop.LocalReparameterisation(network, samples, robustness, seeded())
    return backprop.by_autograd(
        partial(network.sample_weights, samples=samples, generator=seeded()), robustness
    )


def loss_of(logits, labels, r):
    if r == 0:
        return cross_entropy(logits, labels, reduction="none")
    p = logits.softmax(dim=1)
    return (1 - p[range(len(p)), labels] ** r) / r + ((p ** (1 + r)).sum(dim=1) - 1) / (1 + r)


@pytest.mark.parametrize("widths", WIDTHS)
@pytest.mark.parametrize(
    ("samples", "robustness", "alphas", "cache"),
    [(4, 0, [1.0, 0.5, 2.0], 2**17), (1, 0, [1.0] * 3, 70), (4, 0.5, [1.0, 0.1, 2.5], 1)],
)
@pytest.mark.parametrize(
    ("sampling", "oracle"),
    [("activations", samples_of_activations), ("weights", samples_of_weights)],
)
def test_loss_and_gradient_match_one_model_at_a_time(
    widths, samples, robustness, alphas, cache, sampling, oracle, monkeypatch
):
    monkeypatch.setattr(backprop, "_NUMBERS_IN_THE_CACHE", cache)
    network, rows, betas = ReluNetwork(widths), 70, [3.0, 0.0, 7.0]
    posterior = random_posterior(network, 3)
    batch = TrainingRows(
        normal(7, 3, generator=seeded(2)), torch.arange(7) % 3, torch.arange(7.0).double()
    )
    term = data_term(sampling, network, samples, robustness)
    objective = Objective(term, alphas, betas, posterior.mean)
    nll, gradient = objective.gradient(posterior, batch, rows)

    for model, (alpha, beta) in enumerate(zip(alphas, betas, strict=True)):
        mean, log_variance = (part[model].clone().requires_grad_() for part in posterior)
        draws = oracle(mean, log_variance.exp(), widths, batch.inputs, samples, seeded())
        losses = [loss_of(z, batch.labels, robustness) * batch.weights for z in draws]
        expected_nll = sum(losses).sum() / samples
        divergence = renyi_divergence(mean, log_variance.exp(), 0.0, 1.0, alpha).sum()
        (rows / 7 * expected_nll + beta * divergence).backward()
        torch.testing.assert_close(nll[model], expected_nll)
        torch.testing.assert_close(objective.divergence(posterior)[model], divergence)
        torch.testing.assert_close(gradient.mean[model], mean.grad)
        torch.testing.assert_close(gradient.log_variance[model], log_variance.grad)


def test_sampling_activations_and_weights_give_the_same_distribution():
    network = ReluNetwork((3, 5, 3))
    batch = TrainingRows(normal(2, 3, generator=seeded(2)), torch.arange(2), torch.ones(2).double())
    local, plain = (
        data_term(sampling, network, 200_000, 0)(random_posterior(network, 1), batch, 1)
        for sampling in ("activations", "weights")
    )
    torch.testing.assert_close(local, plain, atol=0.03, rtol=0.01)


@pytest.mark.parametrize("widths", WIDTHS)
@pytest.mark.parametrize(("rows_at_once", "numbers_at_once"), [(1024, 2**19), (4, 150), (1, 1)])
def test_running_average_matches_a_loop(widths, rows_at_once, numbers_at_once, monkeypatch):
    monkeypatch.setattr(prediction, "_ROWS_AT_ONCE", rows_at_once)
    monkeypatch.setattr(prediction, "_NUMBERS_AT_ONCE", numbers_at_once)
    network, counts = ReluNetwork(widths), [1, 4, 13]
    posterior, x = random_posterior(network, 1), normal(9, 3, generator=seeded(2))
    noise = torch.from_numpy(np.random.RandomState(5).standard_normal((13, network.size)))
    weights = posterior.mean + posterior.log_variance.exp().sqrt() * noise
    each = [softmax(forward(flat, widths, x).numpy(), axis=1) for flat in weights]

    averages = list(prediction.running_average(network, posterior, x, counts, 5, entropy=True))
    for count, average in zip(counts, averages, strict=True):
        np.testing.assert_allclose(average.probs, np.mean(each[:count], axis=0), atol=1e-12)
        expected = entropy(each[:count], axis=2).mean(axis=0)
        np.testing.assert_allclose(average.entropy, expected, atol=1e-12)


def test_adam_takes_the_same_steps_in_numpy_and_in_torch():
    start, *gradients = np.random.default_rng(0).normal(size=(30, 2, 1, 5)).astype(np.float32)
    ends = []
    for place in (np.array, torch.tensor):
        posterior = MeanField(*place(start))
        optimiser = Adam(posterior, (0.9, 0.99))
        for gradient in gradients:
            optimiser.step(MeanField(*place(gradient)), 0.1)
        ends.append(np.vstack([*posterior, *optimiser.recent_gradient()]))
    np.testing.assert_allclose(*ends, atol=1e-5)
