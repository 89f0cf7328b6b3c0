"""Draw the deep ensembles paper's toy problem: 20 points of y = x^3 + N(0, 3^2) in [-4, 4].

python benchmarks/cubic.py docs/figures/cubic.png
"""

import sys
from pathlib import Path

import numpy as np
from printing import heading, row
from scipy.stats import norm

import calibayes as cb
from calibayes.report import figures
from calibayes.report.diagrams import AFTER, BEFORE

PANELS = {
    "Five networks, squared error": {"loss": "mse"},
    "One network, NLL": {"members": 1},
    "One network, NLL, adversarial": {"members": 1, "adversarial": "fgsm"},
    "Five networks, NLL": {},
}
# The network and the epochs are the paper's. Its learning rate of 0.1 makes some fits diverge.
SHARED = {"hidden": (100,), "epochs": 40, "learning_rate": 0.03, "validation_share": 0}
GRID = np.linspace(-6, 6, 241)


def fitted(settings, seed):
    random = np.random.default_rng(seed)
    x = random.uniform(-4, 4, 20)
    y = x**3 + random.normal(0, 3, 20)
    ensemble = cb.DeepEnsembleRegressor(**SHARED, **settings, random_state=seed).fit(x[:, None], y)
    return x, y, *ensemble.predict(GRID[:, None], return_std=True)


def expected_nll(mean, std):
    """Return the NLL at each grid point, averaged over the noise of the target."""
    return -norm.logpdf(GRID**3, mean, std) + 4.5 / std**2


fits = {title: [fitted(each, seed) for seed in range(20)] for title, each in PANELS.items()}
nlls = np.array([[expected_nll(*fit[2:]) for fit in some] for some in fits.values()])
inside = abs(GRID) <= 4
typical = np.argsort(nlls[1][:, inside].mean(axis=1))[10]  # The median for a single network.

figure, axes = figures.panels(4, "The mean, within three standard deviations", size=(3, 3.2))
heading(
    "Median of 20 training sets",
    "NLL within ±4",
    "NLL from 4 to 6",
    "Predicted standard deviation at ±6",
)
for axis, (title, some), nll in zip(axes, fits.items(), nlls, strict=True):
    x, y, mean, std = some[typical]
    axis.fill_between(GRID, mean - 3 * std, mean + 3 * std, color="0.5", alpha=0.3, linewidth=0)
    axis.plot(GRID, mean, color="0.3", label="Prediction")
    axis.plot(GRID, GRID**3, color=AFTER, label="Truth")
    axis.plot(x, y, ".", color=BEFORE, label="Training points")
    axis.set(ylim=(-230, 230), xlabel="x")
    axis.set_title(title, fontsize="medium")
    parts = nll[:, inside], nll[:, ~inside], [std[[0, -1]] for *_, std in some]
    row(title, *(f"{np.median(np.mean(each, axis=1)):.1f}" for each in parts))
figures.legend_below(figure)
Path(sys.argv[1]).write_bytes(figures.as_png(figure))
