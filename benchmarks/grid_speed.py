"""Compare `fit_many` on 19 values of beta with a plain loop that fits one model at a time.

python benchmarks/grid_speed.py [THREADS]

The plain loop uses 10 Monte Carlo samples per step. Both sides use THREADS threads. The default is
one thread, as in each task of a study.
"""

import sys
import time
from itertools import pairwise

import numpy as np
import torch
from printing import heading, row
from torch import nn
from torch.nn.functional import cross_entropy, linear

import calibayes as cb

BETAS = [0, 0.1, 0.5, 1, 2, 10, 20, 40, 100, 200, 450, 1e3, 2e3, 4e3, 8e3, 1e4, 2e4, 4.5e4, 9e4]
ROWS, BATCH = 4000, 100
torch.set_num_threads(int(sys.argv[1]) if sys.argv[1:] else 1)


class BayesianLinear(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        shapes = (outputs, inputs), (outputs,)
        self.means, self.log_variances = (nn.ParameterList(map(torch.randn, shapes)) for _ in "mv")

    def forward(self, x):
        variance = linear(x**2, *(each.exp() for each in self.log_variances))
        return linear(x, *self.means) + variance.sqrt() * torch.randn_like(variance)

    def kl(self):
        pairs = zip(self.means, self.log_variances, strict=True)
        return sum((m**2 + v.exp() - 1 - v).sum() for m, v in pairs) / 2


def plain_fit(logits, labels, widths, beta, epochs, samples=10):
    first, second = (BayesianLinear(*pair) for pair in pairwise(widths))
    optimiser = torch.optim.Adam([*first.parameters(), *second.parameters()], lr=0.01)
    for _ in range(epochs):
        for rows in torch.randperm(len(labels)).split(BATCH):
            outputs = second(first(logits[rows].repeat(samples, 1)).relu())
            nll = cross_entropy(outputs, labels[rows].repeat(samples))
            optimiser.zero_grad()
            (len(labels) * nll + beta * (first.kl() + second.kl())).backward()
            optimiser.step()


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def multiply_rate():
    """Return the highest floating-point operations per second of square matrix products."""
    squares = [torch.randn(size, size) for size in (256, 512, 1024, 2048)]
    return max(2 * len(a) ** 3 / seconds(torch.mm, a, a) for a in squares for _ in range(5))


def milliseconds(classes, hidden, epochs):
    """Return four times per model, in milliseconds.

    They are one step of the plain loop, one step of `fit_many` with 10 samples and with 1 sample,
    and the fixed cost of a fit with `fit_many`.
    """
    rng = np.random.default_rng(0)
    logits = 3 * rng.standard_normal((ROWS, classes), np.float32)
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    data = *map(torch.tensor, (logits, labels)), (classes, hidden, classes)

    def ours(samples, epochs):
        settings = {"hidden": hidden, "epochs": epochs, "train_samples": samples}
        grid = [cb.DecoupledBNN(beta=beta, **settings) for beta in BETAS]
        return seconds(cb.fit_many, grid, logits, labels)

    def turn():
        """Time each method once, and subtract a short fit from a long one to isolate the steps."""
        plain = sum(seconds(plain_fit, *data, beta, epochs) for beta in BETAS)
        ten, one = ours(10, 1 + epochs) - ours(10, 1), ours(1, 1 + epochs) - (short := ours(1, 1))
        return *np.divide([plain, ten, one], epochs * ROWS / BATCH), short - one / epochs

    return 1000 * np.median([turn() for _ in range(3)], axis=0) / len(BETAS)


cb.DecoupledBNN(epochs=1).fit([[2, 0], [0, 2]], [0, 1])  # Keep imports out of the timing.
plain_fit(torch.ones(1, 2), torch.zeros(1).long(), (2, 2, 2), 1, 1)
OURS = "10 samples, ms", "Speed-up", "1 sample, ms", "Speed-up", "Fixed cost per fit, ms"
heading("Classes, hidden units", "Plain loop, ms", *OURS)
for classes, hidden, epochs in ((10, 32, 10), (100, 128, 5)):
    plain, ten, one, once = milliseconds(classes, hidden, epochs)
    cells = (cell for each in (ten, one) for cell in (f"{each:.3f}", f"{plain / each:.1f}"))
    row(f"{classes}, ({hidden},)", f"{plain:.2f}", *cells, f"{once:.0f}")
# Each layer needs two matrix products in the forward pass, and two for its weights' gradients.
# The second layer needs two more for the gradient of its input.
rate, peak = 2 * BATCH * classes * hidden * (4 + 6 * 10) / (ten / 1000), multiply_rate()
print(
    f"\nThe last row at 10 samples: {rate / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s, {rate / peak:.0%}"
)
