"""The fast, batched paths against slow and obvious ones."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy
from torch.nn.functional import cross_entropy

from calibayes.gvi import prediction, renyi_divergence
from calibayes.gvi.network import Network
from calibayes.gvi.posterior import MeanField
from calibayes.gvi.training import Objective, Rows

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


def draws_of_weights(mean, variance, widths, x, samples, generator):
    noise = normal(samples, len(mean), generator=generator)
    return [forward(mean + variance.sqrt() * each, widths, x) for each in noise]


def draws_of_activations(mean, variance, widths, x, samples, generator):
    noises = [normal(width, samples, len(x), generator=generator) for width in widths[1:]]
    for sample in range(samples):
        h = x
        layers = zip(split(mean, widths), split(variance, widths), noises, strict=True)
        for depth, ((w, b), (w_var, b_var), noise) in enumerate(layers):
            h = h.relu() if depth else h
            h = h @ w.T + b + (h**2 @ w_var.T + b_var).sqrt() * noise[:, sample].T
        yield h


@pytest.mark.parametrize("widths", WIDTHS)
@pytest.mark.parametrize(
    ("method", "oracle"),
    [("sample_activations", draws_of_activations), ("sample_weights", draws_of_weights)],
)
def test_loss_and_gradient_match_one_model_at_a_time(widths, method, oracle):
    network, rows, samples = Network(widths), 70, 4
    alphas, betas = [1.0, 0.5, 2.0], [3.0, 0.0, 7.0]
    posterior = random_posterior(network, 3)
    batch = Rows(normal(7, 3, generator=seeded(2)), torch.arange(7) % 3, torch.arange(7.0) + 1)
    objective = Objective(
        partial(getattr(network, method), samples=samples, generator=seeded()),
        *(torch.tensor(values, dtype=torch.float64)[:, None] for values in (alphas, betas)),
    )
    nll, gradient = objective.gradient(posterior, batch, rows)

    for model, (alpha, beta) in enumerate(zip(alphas, betas, strict=True)):
        mean, log_variance = (part[model].clone().requires_grad_() for part in posterior)
        draws = oracle(mean, log_variance.exp(), widths, batch.inputs, samples, seeded())
        losses = [cross_entropy(z, batch.labels, reduction="none") * batch.weights for z in draws]
        expected_nll = sum(losses).sum() / samples
        divergence = renyi_divergence(mean, log_variance.exp(), 0.0, 1.0, alpha).sum()
        (rows / 7 * expected_nll + beta * divergence).backward()
        torch.testing.assert_close(nll[model], expected_nll)
        torch.testing.assert_close(objective.divergence(posterior)[model], divergence)
        torch.testing.assert_close(gradient.mean[model], mean.grad)
        torch.testing.assert_close(gradient.log_variance[model], log_variance.grad)


def test_sampling_activations_and_weights_give_the_same_distribution():
    network = Network((3, 5, 3))
    arguments = random_posterior(network, 1), normal(3, 2, generator=seeded(2)), 100_000
    local = network.sample_activations(*arguments, seeded(3))
    plain = network.sample_weights(*arguments, seeded(4))
    torch.testing.assert_close(local.mean(dim=2), plain.mean(dim=2), atol=0.05, rtol=0)
    torch.testing.assert_close(local.std(dim=2), plain.std(dim=2), atol=0, rtol=0.02)


@pytest.mark.parametrize("widths", WIDTHS)
@pytest.mark.parametrize(("rows_at_once", "numbers_at_once"), [(1024, 2**19), (4, 150), (1, 1)])
def test_running_average_matches_a_loop(widths, rows_at_once, numbers_at_once, monkeypatch):
    monkeypatch.setattr(prediction, "_ROWS_AT_ONCE", rows_at_once)
    monkeypatch.setattr(prediction, "_NUMBERS_AT_ONCE", numbers_at_once)
    network, counts = Network(widths), [1, 4, 13]
    posterior, x = random_posterior(network, 1), normal(9, 3, generator=seeded(2))
    noise = torch.from_numpy(np.random.RandomState(5).standard_normal((13, network.size)))
    weights = posterior.mean + posterior.log_variance.exp().sqrt() * noise
    each = [softmax(forward(flat, widths, x).numpy(), axis=1) for flat in weights]

    averages = list(prediction.running_average(network, posterior, x, counts, 5, entropy=True))
    for count, average in zip(counts, averages, strict=True):
        np.testing.assert_allclose(average.probs, np.mean(each[:count], axis=0), atol=1e-12)
        expected = entropy(each[:count], axis=2).mean(axis=0)
        np.testing.assert_allclose(average.entropy, expected, atol=1e-12)
